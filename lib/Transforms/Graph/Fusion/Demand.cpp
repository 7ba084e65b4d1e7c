//===- Demand.cpp - Which ranks need each value ---------------------------===//

#include "Demand.h"

using namespace mlir;
using namespace mlir::pkb;

Demand::Demand(func::FuncOp function)
    : function(function), worldSize(getWorldSize(function)) {
  for (Operation &op : llvm::reverse(function.front())) {
    auto send = dyn_cast<SendOp>(op);
    if (send && (!send.isLocal() || send->use_empty()))
      ranks[&op] = toSet(send.getRanks());
    if (of(&op).none() && !isa<func::ReturnOp>(op))
      continue;
    for (OpOperand &use : op.getOpOperands())
      if (Operation *source = use.get().getDefiningOp())
        add(source, of(use));
  }
}

Ranks Demand::of(OpOperand &use) const {
  if (!isa<func::ReturnOp>(use.getOwner()))
    return of(use.getOwner());
  return toSet(llvm::to_vector_of<int32_t>(
      getResultRanks(function, use.getOperandNumber())));
}

Ranks Demand::toSet(std::optional<ArrayRef<int32_t>> list) const {
  Ranks set(worldSize, !list);
  for (int32_t rank : list.value_or(ArrayRef<int32_t>()))
    set.set(rank);
  return set;
}
