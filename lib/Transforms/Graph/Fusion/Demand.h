//===- Demand.h - Which ranks need each value -------------------*- C++ -*-===//

#ifndef PKB_TRANSFORMS_GRAPH_FUSION_DEMAND_H
#define PKB_TRANSFORMS_GRAPH_FUSION_DEMAND_H

#include "Graph/GraphOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/SmallBitVector.h"

namespace mlir::pkb {

using Ranks = llvm::SmallBitVector;

/// Only results and sends say which ranks they are on. Any other value is
/// computed wherever one of those needs it.
class Demand {
public:
  explicit Demand(func::FuncOp function);

  /// No ranks for an op that is dead.
  Ranks of(Operation *op) const { return ranks.lookup(op); }
  Ranks of(OpOperand &use) const;

  /// Records that `op` now does some of the work of `use`.
  void add(Operation *op, const Ranks &more) { ranks[op] |= more; }

private:
  Ranks toSet(std::optional<ArrayRef<int32_t>> list) const;

  func::FuncOp function;
  int64_t worldSize;
  DenseMap<Operation *, Ranks> ranks;
};

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_FUSION_DEMAND_H
