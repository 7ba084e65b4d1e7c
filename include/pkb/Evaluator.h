//===- Evaluator.h - The plain meaning of a graph ---------------*- C++ -*-===//
//
// Evaluates a graph for all ranks, one whole op after another. Compiled
// programs are measured against it, so it shares no code with the passes or the
// simulator.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_EVALUATOR_H
#define PKB_EVALUATOR_H

#include "pkb/HostTensor.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

namespace mlir::pkb {

enum class Precision : uint8_t {
  /// Every float is an f64, and an f64 is a `long double`. Only an explicit
  /// quantisation rounds: a cast to an 8-bit float or to an integer.
  Truth,
  /// Each op works in f32, or in f64 for f64, sums in sequence, and rounds to
  /// its result's type.
  Baseline,
};

/// Returns the results of every rank, rounded to their types.
llvm::Expected<CallTensors>
evaluate(ModuleOp graph, const CallTensors &arguments, Precision precision);

/// The integers from `least` to `most`.
struct IntegerRange {
  int64_t least, most;
};

/// Returns where random values of integer arguments should lie: within the axis
/// if they are moved or cast into the indices of a take or put, near zero
/// if they reach a conversion to floats, and anywhere if they hold 4-bit
/// floats. Other arguments have no entry.
DenseMap<Value, IntegerRange> findIntegerRanges(ModuleOp graph);

/// Returns nothing unless `type` has a static shape and an ElementType. A
/// scalar has the empty shape.
std::optional<TensorSpec> getTensorSpec(Type type);

} // namespace mlir::pkb

#endif // PKB_EVALUATOR_H
