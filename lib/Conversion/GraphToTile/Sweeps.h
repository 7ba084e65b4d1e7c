//===- Sweeps.h - The passes that a phase makes along its lines -*- C++ -*-===//
//
// A phase's *lines* are its rows or its columns, whichever it reduces. What
// needs a line's reduction can only be computed in a later *sweep* along the
// line. LayerNorm takes three, with everything in the earliest that it can be:
//
//   sweep 0 sums x;  sweep 1 sums (x - mean)^2;  sweep 2 writes the result.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_SWEEPS_H
#define PKB_CONVERSION_GRAPHTOTILE_SWEEPS_H

#include "Graph/GraphOps.h"

namespace mlir::pkb {

struct Sweep {
  /// The sums so far and sorts that it evaluates, in their order.
  SmallVector<Operation *> scans;
  /// The reductions of each line, and those that combine different lines.
  SmallVector<ReduceAxisOp> along, across;
  /// The results of the phase that it writes.
  SmallVector<unsigned> results;
};

struct Sweeps {
  explicit Sweeps(PhaseOp phase);

  /// The side of a tile that a sweep advances along: 1 if lines are rows.
  int side = 1;
  SmallVector<Sweep, 0> list;
  /// The results with one element for each line, and those that combine the
  /// lines of an item. No sweep writes them.
  SmallVector<unsigned> perLine, perItem;
};

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_SWEEPS_H
