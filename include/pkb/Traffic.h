//===- Traffic.h - The memory and registers that a phase uses ---*- C++ -*-===//

#ifndef PKB_TRAFFIC_H
#define PKB_TRAFFIC_H

#include "Graph/GraphOps.h"

namespace mlir::pkb {

/// A phase that reduces both ways keeps a sum for each column in registers.
constexpr int64_t kMaxCrossedColumns = 16384;

/// The chunk of a phase's reductions along its rows (1) or columns (0), which
/// is its tile's size on that side.
std::optional<int64_t> getChunk(PhaseOp phase, int side);

/// What a phase without products needs for each element of its domain, in
/// bytes. These are estimates, which steer choices and promise nothing.
struct Traffic {
  explicit Traffic(PhaseOp phase);

  int64_t loaded = 0, stored = 0;
  /// What it loads for one row alone, and what all rows share, such as weights.
  /// A sum over ranks counts once.
  int64_t streamed = 0, shared = 0;
  /// The most that it holds in registers at once.
  int64_t held = 0;
  /// The widest element that it streams along rows.
  int64_t widest = 0;
  /// The narrowest element that it streams down columns, or 0 for none.
  int64_t transposed = 0;
};

} // namespace mlir::pkb

#endif // PKB_TRAFFIC_H
