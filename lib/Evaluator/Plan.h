//===- Plan.h - What each rank evaluates, and in which order ----*- C++ -*-===//
//
// Unrolls a graph over its ranks. Matching the collectives of different
// functions makes each of them an ordinary step whose inputs lie on other
// ranks, so nothing after this knows of functions or groups.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_LIB_EVALUATOR_PLAN_H
#define PKB_LIB_EVALUATOR_PLAN_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/Support/Error.h"

#include <vector>

namespace mlir::pkb::eval {

/// A value on one rank.
using Slot = std::pair<Value, int>;

/// An op on one rank.
struct Step {
  Operation *op;
  int rank;
  /// What it reads: not an operand that only gives a shape. For a collective,
  /// the operands of each member that sends to this rank, in the group's order.
  SmallVector<Slot> inputs;
  /// The rank's place in its group.
  int64_t place = 0;
};

struct Plan {
  /// Fails on ranks that disagree or wait for each other.
  static llvm::Expected<Plan> create(ModuleOp graph);

  ValueRange getResults(int rank) const;

  /// The steps that some result needs, and then the others.
  ArrayRef<Step> getLiveSteps() const {
    return ArrayRef(steps).take_front(numLiveSteps);
  }

  /// The function of each rank.
  SmallVector<func::FuncOp> functions;
  /// Each comes after those that it reads.
  std::vector<Step> steps;
  size_t numLiveSteps = 0;
  /// How many live steps and results read each slot.
  DenseMap<Slot, int64_t> readers;
};

/// As in "take at a.mlir:3:8".
std::string describe(Operation *op);

} // namespace mlir::pkb::eval

#endif // PKB_LIB_EVALUATOR_PLAN_H
