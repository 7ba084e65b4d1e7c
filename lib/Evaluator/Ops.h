//===- Ops.h - The plain meaning of each op ---------------------*- C++ -*-===//
//
// Each function here evaluates the ops of one subject on one rank, and fails on
// any other op. Results start as zeros. Whether the floats are wide says
// whether it is the truth or the baseline that is evaluated.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_LIB_EVALUATOR_OPS_H
#define PKB_LIB_EVALUATOR_OPS_H

#include "Array.h"
#include "Graph/GraphOps.h"
#include "Plan.h"

namespace mlir::pkb::eval {

/// The arrays of a step's inputs.
using Inputs = ArrayRef<const Array *>;
using Results = MutableArrayRef<Array>;

LogicalResult evaluatePointwise(Operation *op, Inputs inputs, Array &result);

/// Constants too.
LogicalResult evaluateLayout(Operation *op, Inputs inputs, Array &result);

LogicalResult evaluateCollective(const Step &step, Inputs inputs,
                                 Array &result);

/// Reductions, softmax, cumulative sums and norms.
LogicalResult evaluateSums(Operation *op, Inputs inputs, Results results);

/// Iota, take, put and sorts. Indices must have passed checkIndices.
LogicalResult evaluateIndexing(Operation *op, Inputs inputs, Results results);
llvm::Error checkIndices(const Step &step, Inputs inputs);

/// Ragged exchanges and requirements. They must have passed checkCounts.
LogicalResult evaluateCounts(const Step &step, Inputs inputs, Results results);
llvm::Error checkCounts(const Step &step, Inputs inputs);

/// Plain, grouped and scaled GEMMs. Sizes must have passed checkCounts.
LogicalResult evaluateProduct(Operation *op, Inputs inputs, Array &result);

/// Attention and its gradients.
LogicalResult evaluateAttention(Operation *op, Inputs inputs, Results results);

LogicalResult evaluateRecurrence(Operation *op, Inputs inputs, Results results);

/// Their `outs` must be zeros.
LogicalResult evaluateConvolution(Operation *op, Inputs inputs, Array &result);

void take(const Array &input, const Array &indices, int64_t axis,
          Array &result);

/// How a sort or a top-k orders its input.
struct Ordering {
  static std::optional<Ordering> of(Operation *op);

  /// Whether `a` must come before `b`.
  template <typename Number>
  bool precedes(Number a, Number b) const {
    if (descending)
      std::swap(a, b);
    return a < b || (!std::isnan(a) && std::isnan(b));
  }

  int64_t axis;
  bool descending;
};

/// Returns how a collective, a put or a linalg.reduce combines elements.
std::optional<Reduction> getCombiner(Operation *op);

/// A mean is a sum here. Minima and maxima pass NaN on, and put -0 below 0.
template <typename Number>
Number combine(Reduction reduction, Number a, Number b) {
  if (reduction == Reduction::Min || reduction == Reduction::Max) {
    if (std::isnan(a) || std::isnan(b))
      return a + b;
    bool isLess = a < b || (a == b && std::signbit(a));
    return isLess == (reduction == Reduction::Min) ? a : b;
  }
  using Wrapping = std::conditional_t<std::integral<Number>, uint64_t, Number>;
  Wrapping x = a, y = b;
  return reduction == Reduction::Product ? x * y : x + y;
}

} // namespace mlir::pkb::eval

#endif // PKB_LIB_EVALUATOR_OPS_H
