//===- FormPhases.cpp - Wraps each sent or returned tensor in a phase -----===//

#include "pkb/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_FORMPHASESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// The ops that compute `root` from arguments and channels, in order.
static SmallVector<Operation *> getExpression(Value root) {
  SetVector<Operation *> ops;
  auto add = [&](Value value) {
    if (value.getDefiningOp() && !isa<ChannelType>(value.getType()))
      ops.insert(value.getDefiningOp());
  };
  add(root);
  for (size_t next = 0; next < ops.size(); ++next)
    llvm::for_each(ops[next]->getOperands(), add);

  SmallVector<Operation *> sorted = ops.takeVector();
  llvm::sort(sorted,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return sorted;
}

static Anchor getAnchor(ArrayRef<Operation *> ops) {
  if (llvm::any_of(ops, llvm::IsaPred<GemmOp>))
    return Anchor::Gemm;
  if (llvm::any_of(ops, llvm::IsaPred<LayerNormOp, RmsNormOp>))
    return Anchor::Rows;
  return Anchor::Map;
}

/// Builds a phase that computes the value of `sinks`, and hands its results to
/// their users.
static void formPhase(OpBuilder builder, ArrayRef<OpOperand *> sinks) {
  Value root = sinks.front()->get();
  auto getResult = [&](OpOperand *sink) -> Value {
    auto send = dyn_cast<SendOp>(sink->getOwner());
    return send ? send.getChannel() : root;
  };
  SmallVector<Value> results = llvm::map_to_vector(sinks, getResult);
  SmallVector<Operation *> ops = getExpression(root);
  auto phase = PhaseOp::create(builder, root.getLoc(),
                               ValueRange(results).getTypes(), getAnchor(ops));

  builder.setInsertionPointToStart(phase.getBody());
  IRMapping mapping;
  for (Operation *op : ops)
    builder.clone(*op, mapping);
  for (auto [sink, result] : llvm::zip_equal(sinks, phase.getResults())) {
    if (auto send = dyn_cast<SendOp>(sink->getOwner())) {
      builder.clone(*send, mapping);
      send.replaceAllUsesWith(result);
    } else {
      sink->set(result);
    }
  }
  for (Value &result : results)
    result = mapping.lookupOrDefault(result);
  YieldOp::create(builder, root.getLoc(), results);
}

namespace {
struct FormPhases : pkb::impl::FormPhasesPassBase<FormPhases> {
  void runOnOperation() override {
    Block &body = getOperation().front();
    auto ops = llvm::to_vector(llvm::make_pointer_range(body));

    llvm::MapVector<Value, SmallVector<OpOperand *>> sinks;
    for (Operation *op : ops)
      if (isa<SendOp, func::ReturnOp>(op))
        for (OpOperand &use : op->getOpOperands())
          sinks[use.get()].push_back(&use);

    // A phase stands where its root does, which keeps the user's order. One
    // that only passes an argument on stands where that is first needed.
    for (auto &[root, uses] : sinks) {
      Operation *place = root.getDefiningOp();
      formPhase(OpBuilder(place ? place : uses.front()->getOwner()), uses);
    }
    for (Operation *op : llvm::drop_begin(llvm::reverse(ops)))
      op->erase();
  }
};
} // namespace
