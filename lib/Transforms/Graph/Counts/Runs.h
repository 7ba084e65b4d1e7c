//===- Runs.h - Checks and sums sizes that are data -------------*- C++ -*-===//

#ifndef PKB_TRANSFORMS_GRAPH_COUNTS_RUNS_H
#define PKB_TRANSFORMS_GRAPH_COUNTS_RUNS_H

#include "pkb/GraphBuilder.h"

namespace mlir::pkb {

/// Runs that lie one after another on an axis. The numbers are i32, and stay on
/// the axis even if the given sizes do not.
struct Runs {
  Runs(GraphBuilder &b, Value given, int64_t capacity);

  Value sizes, ends;
  /// Whether each run is as it was given.
  Value fit;
};

/// The error for `sizes` that do not fit, which names them if it can.
std::string describeMisfit(Value sizes, int64_t capacity);

/// The ends of the runs, which fail the call unless they fit.
Value findEnds(GraphBuilder &b, Value sizes, int64_t capacity);

Value atMost(GraphBuilder &b, Value numbers, int64_t most);

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_COUNTS_RUNS_H
