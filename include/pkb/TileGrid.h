//===- TileGrid.h - How a phase cuts its tensor into items ------*- C++ -*-===//
//
// A tile spans the last two axes, and one index of each axis before them.
// A recurrence's also spans all of time.
//
// Items visit the tiles along one axis slowest, from a start that depends on
// the rank and wraps round. A run of neighbours along that axis advances
// together, so that the tiles in flight form a block and not a line. For 4x3
// tiles with axis 0, start 2 and runs of 2, the items are:
//
//    6  8 10
//    7  9 11
//    0  2  4
//    1  3  5
//
// With slabs, a GEMM does this for a few columns of tiles at a time, so that
// some of every part is complete long before the end.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_TILEGRID_H
#define PKB_TILEGRID_H

#include "Graph/GraphOps.h"

namespace mlir::pkb {

/// The last two sizes of `shape`, with 1 for an axis that it lacks.
std::array<int64_t, 2> getRowsAndColumns(ArrayRef<int64_t> shape);

/// The strides of a dense row-major array, and its size in front of them.
SmallVector<int64_t> getSuffixProducts(ArrayRef<int64_t> shape);

struct TileGrid {
  /// Expects a phase with a tile.
  explicit TileGrid(PhaseOp phase);
  /// The chunks of a send: its phase's tiles, on the axes of the sent tensor.
  explicit TileGrid(SendOp send);

  int64_t getItems() const { return getSuffixProducts(counts).front(); }

  /// For each axis: its size, a tile's size, and the number of tiles.
  SmallVector<int64_t> shape, tile, counts;
};

} // namespace mlir::pkb

#endif // PKB_TILEGRID_H
