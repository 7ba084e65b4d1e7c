//===- FormPhases.cpp - Wraps each group of ops in a phase ----------------===//

#include "Grouping.h"
#include "Results.h"

#include "pkb/GraphBuilder.h"
#include "pkb/Passes.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_FORMPHASESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// The ops that compute `results` from arguments and channels, in order.
static SmallVector<Operation *> getExpression(ValueRange results) {
  SetVector<Operation *> ops;
  for (Value result : results)
    if (Operation *op = result.getDefiningOp())
      ops.insert(op);
  for (size_t next = 0; next < ops.size(); ++next)
    for (Value operand : ops[next]->getOperands())
      if (operand.getDefiningOp() && !isa<ChannelType>(operand.getType()))
        ops.insert(operand.getDefiningOp());

  SmallVector<Operation *> sorted = ops.takeVector();
  llvm::sort(sorted,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return sorted;
}

/// A map may visit its axes in any order. Its tiles get the longest as their
/// rows.
static void lengthenRows(Group &group) {
  Loop &loop = group.loop;
  if (loop.multiplies() || loop.reduces() || !hasTinyMatrices(loop.domain))
    return;
  int64_t rows = std::ssize(loop.domain) - 2;
  int64_t longest =
      llvm::max_element(llvm::drop_end(loop.domain)) - loop.domain.begin();
  if (loop.domain[longest] < 2 * loop.domain[rows])
    return;
  std::swap(loop.domain[longest], loop.domain[rows]);
  for (Group::Sink &sink : group.sinks)
    for (int64_t &axis : sink.frame)
      if (axis == rows || axis == longest)
        axis = rows + longest - axis;
}

/// What is only returned comes last, but a large leaf would keep its factors
/// alive until then. So it follows the first product after it that others wait
/// for. In a backward pass, a weight's gradient then comes after the input's,
/// which hides the gathers of both.
static void advanceLeaves(SmallVectorImpl<Group> &groups) {
  auto isLeaf = [](const Group &group) {
    return group.loop.gemm && !group.loop.isSealed &&
           isLargeLeaf(group.loop.gemm);
  };
  for (Group *leaf = groups.begin(); leaf != groups.end(); ++leaf) {
    if (!isLeaf(*leaf))
      continue;
    Group *place = std::find_if(groups.begin(), leaf, [&](const Group &group) {
      return group.loop.gemm && group.loop.isSealed &&
             leaf->loop.gemm->isBeforeInBlock(group.loop.gemm);
    });
    if (place != leaf)
      std::rotate(std::find_if_not(place + 1, leaf, isLeaf), leaf, leaf + 1);
  }
}

/// Writes down what the phase's defaults do not say already.
static void setLoop(PhaseOp phase, const Group &group) {
  const Loop &loop = group.loop;
  Builder builder(phase.getContext());
  if (!loop.ranks.all())
    phase.setRanks(llvm::to_vector_of<int32_t>(loop.ranks.set_bits()));

  bool areAllWhole = true;
  SmallVector<Attribute> frames;
  for (auto [result, sink] : llvm::enumerate(group.sinks)) {
    frames.push_back(builder.getDenseI64ArrayAttr(sink.frame));
    areAllWhole &= sink.frame == getWholeFrame(loop.domain) &&
                   getShape(phase.getRoot(result)) == ArrayRef(loop.domain);
  }
  if (areAllWhole)
    return;
  phase.setDomain(loop.domain);
  phase.setFramesAttr(builder.getArrayAttr(frames));
}

/// Builds a phase that computes the sinks of `group`, and hands its results to
/// their users.
static void formPhase(OpBuilder builder, const Group &group) {
  auto results =
      llvm::map_to_vector(group.sinks, [](const Group::Sink &sink) -> Value {
        auto send = dyn_cast<SendOp>(sink.use->getOwner());
        return send ? send.getChannel() : sink.use->get();
      });
  // A result's reshape is no work, and so not what the phase came from.
  Value first = results.front();
  if (auto reshape = first.getDefiningOp<ReshapeOp>())
    first = reshape.getSource();
  auto phase =
      PhaseOp::create(builder, first.getLoc(), ValueRange(results).getTypes(),
                      group.loop.anchor);

  builder.setInsertionPointToStart(phase.getBody());
  IRMapping mapping;
  for (Operation *op : getExpression(results))
    builder.clone(*op, mapping);
  YieldOp::create(builder, phase.getLoc(),
                  llvm::map_to_vector(results, [&](Value result) {
                    return mapping.lookupOrDefault(result);
                  }));
  setLoop(phase, group);

  for (auto [sink, result] : llvm::zip_equal(group.sinks, phase.getResults())) {
    if (auto send = dyn_cast<SendOp>(sink.use->getOwner()))
      send.replaceAllUsesWith(result);
    else
      sink.use->set(result);
  }
}

namespace {
struct FormPhases : pkb::impl::FormPhasesPassBase<FormPhases> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<Group, 0> groups = groupOps(getOperation(), fuse);
    Block &body = getOperation().front();
    auto ops =
        llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
    llvm::for_each(groups, lengthenRows);
    advanceLeaves(groups);
    for (const Group &group : groups)
      formPhase(OpBuilder(body.getTerminator()), group);
    for (Operation *op : llvm::reverse(ops))
      op->erase();
    // A group may have joined one that reads from a later group.
    sortTopologically(&body);
  }
};
} // namespace
