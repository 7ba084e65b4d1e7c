//===- Interpreter.h - Evaluates the truth and the baseline -----*- C++ -*-===//
//
// The two go step by step together, so that they share whatever is exact and
// make each choice alike.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_LIB_EVALUATOR_INTERPRETER_H
#define PKB_LIB_EVALUATOR_INTERPRETER_H

#include "Exactness.h"
#include "Ops.h"

namespace mlir::pkb::eval {

/// The value of a slot.
struct Evaluation {
  const Array &getTruth() const { return truth ? *truth : baseline; }

  Array baseline;
  /// A wide array, if the value is rounded.
  std::optional<Array> truth;
};

/// A choice as one of the two evaluations would make it.
struct Choice {
  Inputs inputs;
  const Array &outcome;
};

/// Returns the outcome that both evaluations go on with.
using Chooser = function_ref<llvm::Expected<Array>(
    const Step &step, const Choice &truth, const Choice &baseline)>;

/// Returns the results of each rank.
llvm::Expected<std::vector<std::vector<Evaluation>>>
interpret(const Plan &plan, const ExactnessAnalysis &exactness,
          const CallTensors &arguments, Chooser choose);

} // namespace mlir::pkb::eval

#endif // PKB_LIB_EVALUATOR_INTERPRETER_H
