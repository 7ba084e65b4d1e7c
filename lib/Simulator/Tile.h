//===- Tile.h - The simulator's tile registers ------------------*- C++ -*-===//
//
// Much of a tile is often the same: the zeros outside a window, or the copies
// that a broadcast makes. So a register stores only a corner, whose last row
// and column repeat up to the tile's edges. A 4x5 tile that is loaded through a
// window of 2x2 costs 3x3 elements, and so does a function of it:
//
//   a b 0 | 0 0
//   c d 0 | 0 0
//   0 0 0 | 0 0
//   ------+
//   0 0 0   0 0
//
// The instructions know the true shapes.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_TILE_H
#define PKB_SIMULATOR_TILE_H

#include "pkb/ElementType.h"

#include <vector>

namespace mlir::pkb::sim {

/// The bits of a float, or an integer that is sign-extended, so that a true i1
/// is -1. Moving an element keeps every bit.
using Element = int64_t;

/// The element that the low bits of `bits` are in `type`.
inline Element toElement(ElementType type, uint64_t bits) {
  unsigned width = getInfo(type).bits;
  return isFloat(type) ? static_cast<Element>(
                             bits & llvm::maskTrailingOnes<uint64_t>(width))
                       : llvm::SignExtend64(bits, width);
}

/// Calls `body` with `type`, which is a constant in the usual cases, so that
/// its loops can be vectorised.
template <typename Body>
[[gnu::flatten]] void specialize(ElementType type, Body body) {
  if (type == ElementType::F32)
    body(ElementType::F32);
  else if (type == ElementType::BF16)
    body(ElementType::BF16);
  else
    body(type);
}

class Tile {
public:
  /// The size of the corner.
  int64_t getRows() const { return rows; }
  int64_t getColumns() const { return columns; }

  /// Makes room for a corner, whose elements the caller then sets.
  void reset(int64_t newRows, int64_t newColumns);
  /// The same, with every element `value`.
  void fill(int64_t newRows, int64_t newColumns, Element value);

  /// The rows of the corner, which follow each other in memory.
  Element *getRow(int64_t row) { return &elements[row * columns]; }
  const Element *getRow(int64_t row) const { return &elements[row * columns]; }

  /// Read any part of the whole tile.
  Element get(int64_t row, int64_t column) const {
    return getRow(std::min(row, rows - 1))[std::min(column, columns - 1)];
  }
  void read(int64_t row, int64_t column, MutableArrayRef<Element> run) const;

  /// Becomes a corner of `source` of the given size, from `column` on.
  void copy(const Tile &source, int64_t newRows, int64_t newColumns,
            int64_t column = 0);
  void copy(const Tile &source) { copy(source, source.rows, source.columns); }

  /// Drops the last rows and columns while they repeat the ones before.
  void trim();

  bool hasAnySet() const;

private:
  int64_t rows = 0, columns = 0;
  /// It never shrinks.
  std::vector<Element> elements;
};

/// Move elements that are `stride` elements apart in memory.
void readElements(ElementType type, const uint8_t *memory, int64_t stride,
                  MutableArrayRef<Element> elements);
void writeElements(ElementType type, uint8_t *memory, int64_t stride,
                   ArrayRef<Element> elements);

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_TILE_H
