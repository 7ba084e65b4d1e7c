//===- Sources.cpp - Waits for what an item reads -------------------------===//

#include "Expression.h"
#include "Operands.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <set>

using namespace mlir;
using namespace mlir::pkb;

namespace {
/// Follows a footprint as Expression follows a box.
class SourceFinder {
public:
  SourceFinder(KernelEmitter &b, Footprint footprint)
      : b(b), footprint(std::move(footprint)) {}

  void await(Value value, IndexMap map);
  void await(Value value) {
    await(value, IndexMap::identity(footprint.size()));
  }

private:
  struct Read {
    Value value;
    IndexMap map;
    /// What reads the value, if that is a view.
    ViewOp view = {};
  };

  void visit(const Read &read);
  void visitConcat(tensor::ConcatOp concat, const Footprint &whole);

  KernelEmitter &b;
  Footprint footprint;
  SmallVector<Read, 0> pending;
  std::set<std::pair<Operation *, IndexMap>> visited;
};
} // namespace

void SourceFinder::await(Value value, IndexMap map) {
  pending.emplace_back(value, std::move(map));
  while (!pending.empty()) {
    Read next = pending.pop_back_val();
    Operation *op = next.value.getDefiningOp();
    if (op && isa<RankedTensorType>(next.value.getType()) &&
        visited.emplace(op, next.map).second)
      visit(next);
  }
}

void SourceFinder::visit(const Read &read) {
  Operation *op = read.value.getDefiningOp();
  const IndexMap &map = read.map;
  if (auto receive = dyn_cast<ReceiveOp>(op)) {
    b.memory.getChannel(receive).await(
        b, receive, unflatten(map.apply(footprint), getShape(receive)),
        read.view);
  } else if (isa<ViewOp, ReshapeOp>(op)) {
    pending.emplace_back(op->getOperand(0), map.through(op),
                         dyn_cast<ViewOp>(op));
  } else if (auto shard = dyn_cast<ShardOp>(op)) {
    Footprint own = map.apply(footprint);
    own[shard.getAxis()] = own[shard.getAxis()].shift(getShardStart(b, shard));
    SourceFinder(b, own).await(shard.getSource());
  } else if (auto concat = dyn_cast<tensor::ConcatOp>(op)) {
    visitConcat(concat, map.apply(footprint));
  } else if (isa<ReduceAxisOp>(op)) {
    pending.emplace_back(op->getOperand(0),
                         IndexMap::identity(footprint.size()));
  } else if (auto gemm = dyn_cast<GemmOp>(op)) {
    for (int64_t side : llvm::seq(gemm.isScaled() ? 2 : 0))
      awaitBase(b, gemm.getScales(side));
  } else if (!isa<AttendOp, RecurrenceOp>(op)) {
    for (OpOperand &use : op->getOpOperands()) {
      if (readsFromMemory(use))
        awaitBase(b, use.get());
      else
        pending.emplace_back(use.get(), map);
    }
  }
}

void SourceFinder::visitConcat(tensor::ConcatOp concat,
                               const Footprint &whole) {
  int64_t axis = concat.getDimAttr().getInt(), end = 0;
  for (Value part : concat.getInputs()) {
    int64_t begin = std::exchange(end, end + getShape(part)[axis]);
    Footprint inPart = whole;
    inPart[axis] = whole[axis].clip(begin, end).shift(-begin);
    b.when(b.less(0, inPart[axis].size),
           [&] { SourceFinder(b, inPart).await(part); });
  }
}

void pkb::awaitSources(KernelEmitter &b, Value value,
                       const Footprint &footprint) {
  SourceFinder(b, footprint).await(value);
}

void pkb::awaitSources(KernelEmitter &b, PhaseOp phase, const Footprint &item) {
  if (phase.getOps<ReceiveOp>().empty())
    return;
  for (OverwriteOp overwrite : phase.getOps<OverwriteOp>())
    awaitBase(b, overwrite.getIndices());
  SourceFinder finder(b, item);
  for (unsigned result : llvm::seq(phase.getNumResults()))
    finder.await(phase.getRoot(result), IndexMap::toRoot(phase, result));
}
