//===- Exactness.h - How far sound evaluations may differ -------*- C++ -*-===//

#ifndef PKB_LIB_EVALUATOR_EXACTNESS_H
#define PKB_LIB_EVALUATOR_EXACTNESS_H

#include "Plan.h"

namespace mlir::pkb::eval {

/// What all sound evaluations that make the same choices agree on.
enum class Exactness : uint8_t {
  /// Every bit: integers and moved data.
  Bits,
  /// The number, but not which NaN: a widened float, or a maximum.
  Number,
  /// Nothing, since it depends on roundings.
  Rounded,
};

/// Whether each element of the first result of `op` is zero, a constant, or a
/// copy of an element of an input.
bool isMove(Operation *op);

class ExactnessAnalysis {
public:
  explicit ExactnessAnalysis(const Plan &plan);

  Exactness get(Slot slot) const { return exactness.lookup(slot); }

  /// Returns the result of `step` that is a choice (see Accuracy.h), if any.
  Value getChoice(const Step &step) const {
    Value last = step.op->getResults().back();
    return choices.contains({last, step.rank}) ? last : Value();
  }

private:
  DenseMap<Slot, Exactness> exactness;
  DenseSet<Slot> choices;
};

} // namespace mlir::pkb::eval

#endif // PKB_LIB_EVALUATOR_EXACTNESS_H
