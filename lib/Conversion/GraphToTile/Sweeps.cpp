//===- Sweeps.cpp - The passes that a phase makes along its lines ---------===//

#include "Sweeps.h"

#include "pkb/Access.h"

using namespace mlir;
using namespace mlir::pkb;

/// Whether the root of a result has an element for each of the domain's along
/// a side of the tile.
static bool spansSide(PhaseOp phase, unsigned result, int side) {
  ArrayRef<int64_t> domain = phase.getShape();
  int64_t axis = std::ssize(domain) - 2 + side;
  return axis < 0 || domain[axis] == 1 || findInRoot(phase, result, axis);
}

Sweeps::Sweeps(PhaseOp phase) {
  auto reductions = phase.getOps<ReduceAxisOp>();
  if (phase.getAnchor() != Anchor::Rows && !reductions.empty() &&
      llvm::none_of(reductions,
                    [](ReduceAxisOp op) { return op.isAlongRows(); }))
    side = 0;
  auto getSweep = [&](size_t index) -> Sweep & {
    list.resize(std::max(list.size(), index + 1));
    return list[index];
  };

  // The first and last sweep in which each op is evaluated.
  DenseMap<Operation *, size_t> first, last;
  DenseSet<Operation *> combinesLines;
  auto need = [&](Value value, size_t sweep) {
    size_t &latest = last[value.getDefiningOp()];
    latest = std::max(latest, sweep);
  };
  for (Operation &op : phase.getOps()) {
    size_t ready = 0;
    for (Value operand : op.getOperands()) {
      ready = std::max(ready, first.lookup(operand.getDefiningOp()));
      if (combinesLines.contains(operand.getDefiningOp()))
        combinesLines.insert(&op);
    }
    if (auto reduce = dyn_cast<ReduceAxisOp>(op)) {
      need(reduce.getSource(), ready);
      if (reduce.isAlongRows() == (side == 1)) {
        getSweep(ready++).along.push_back(reduce);
      } else {
        getSweep(ready).across.push_back(reduce);
        combinesLines.insert(reduce);
      }
    }
    first[&op] = ready;
  }

  for (unsigned result : llvm::seq(phase.getNumResults())) {
    Value root = phase.getRoot(result);
    if (combinesLines.contains(root.getDefiningOp())) {
      perItem.push_back(result);
    } else if (!spansSide(phase, result, side)) {
      perLine.push_back(result);
    } else {
      size_t ready = first.lookup(root.getDefiningOp());
      getSweep(ready).results.push_back(result);
      need(root, ready);
    }
  }

  for (Operation &op : llvm::reverse(*phase.getBody()))
    if (!isa<ReduceAxisOp>(op))
      for (Value operand : op.getOperands())
        need(operand, last.lookup(&op));
  for (Operation &op : phase.getOps())
    if (isa<CumsumOp, ArgsortOp>(op))
      for (size_t index = first[&op]; index <= last.lookup(&op); ++index)
        getSweep(index).scans.push_back(&op);
}
