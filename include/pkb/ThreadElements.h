//===- ThreadElements.h - One thread's share of a tile ----------*- C++ -*-===//

#ifndef PKB_THREADELEMENTS_H
#define PKB_THREADELEMENTS_H

#include "Tile/TileOps.h"

namespace mlir::pkb::tile {

/// Each thread holds a small matrix of a tile's elements. This numbers them as
/// the layout says, and tells where each lies relative to the thread's first.
struct ThreadElements {
  explicit ThreadElements(RankedTensorType tile)
      : layout(LayoutAttr::of(tile)),
        vector(tile.getDimSize(1) == 1 ? 1 : layout.getVector()),
        rows(llvm::divideCeilSigned(tile.getDimSize(0),
                                    layout.getPatternRows())),
        columns(vector * llvm::divideCeilSigned(tile.getDimSize(1),
                                                layout.getPatternColumns())),
        count(rows * columns) {}

  /// Between an element's number and its place in the thread's own matrix.
  int64_t getOwnRow(int64_t index) const { return index / vector % rows; }
  int64_t getOwnColumn(int64_t index) const {
    return index / (vector * rows) * vector + index % vector;
  }
  int64_t getIndex(int64_t ownRow, int64_t ownColumn) const {
    return (ownColumn / vector * rows + ownRow) * vector + ownColumn % vector;
  }

  /// How far an element is from the thread's first, in the tile.
  int64_t getRow(int64_t index) const {
    return getOwnRow(index) * layout.getLaneRows();
  }
  int64_t getColumn(int64_t index) const {
    return index / (vector * rows) * layout.getPatternColumns() +
           index % vector;
  }

  LayoutAttr layout;
  int64_t vector, rows, columns, count;
};

} // namespace mlir::pkb::tile

#endif // PKB_THREADELEMENTS_H
