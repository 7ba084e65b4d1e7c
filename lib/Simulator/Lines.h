//===- Lines.h - Work along the rows or columns of a tile -------*- C++ -*-===//
//
// Reductions, scans and sorts, in exactly the order that the tile dialect gives
// them, so that the simulator's bits are the GPU's.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_LINES_H
#define PKB_SIMULATOR_LINES_H

#include "Pointwise.h"

namespace mlir::pkb::sim {

/// How threads share each row, or each column, of a tile.
struct Line {
  int64_t getOwn() const { return size / (warps * lanes); }

  /// The place in the line of a thread's `own`-th element.
  int64_t getPlace(int64_t warp, int64_t lane, int64_t own) const;

  bool isRow = true;
  int64_t size = 1, warps = 1, lanes = 1, vector = 1;
};

void reduceLines(const Line &line, PointwiseFunction combine,
                 const Tile &source, Tile &result);
void scanRows(const Line &line, PointwiseFunction add, const Tile &source,
              Tile &result);
void argsortRows(int64_t columns, const Tile &keys, Tile &result);

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_LINES_H
