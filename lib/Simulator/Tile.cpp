//===- Tile.cpp - The simulator's tile registers --------------------------===//

#include "Tile.h"

#include <algorithm>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;

void Tile::reset(int64_t newRows, int64_t newColumns) {
  rows = newRows;
  columns = newColumns;
  if (std::ssize(elements) < rows * columns)
    elements.resize(rows * columns);
}

void Tile::fill(int64_t newRows, int64_t newColumns, Element value) {
  reset(newRows, newColumns);
  std::fill_n(elements.begin(), rows * columns, value);
}

void Tile::read(int64_t row, int64_t column,
                MutableArrayRef<Element> run) const {
  const Element *stored = getRow(std::min(row, rows - 1));
  column = std::min(column, columns);
  Element *rest = std::copy_n(
      stored + column, std::min(columns - column, std::ssize(run)), run.data());
  std::fill(rest, run.end(), stored[columns - 1]);
}

void Tile::copy(const Tile &source, int64_t newRows, int64_t newColumns,
                int64_t column) {
  assert(&source != this && "expected another tile");
  reset(newRows, newColumns);
  for (int64_t row = 0; row < rows; ++row)
    source.read(row, column, MutableArrayRef(getRow(row), columns));
}

void Tile::trim() {
  while (rows > 1 &&
         std::equal(getRow(rows - 2), getRow(rows - 1), getRow(rows - 1)))
    --rows;

  int64_t needed = 1;
  for (int64_t row = 0; row < rows && needed < columns; ++row) {
    const Element *stored = getRow(row);
    int64_t count = columns;
    while (count > needed && stored[count - 2] == stored[count - 1])
      --count;
    needed = count;
  }
  if (needed == columns)
    return;
  for (int64_t row = 1; row < rows; ++row)
    std::copy(getRow(row), getRow(row) + needed, &elements[row * needed]);
  columns = needed;
}

bool Tile::hasAnySet() const {
  return std::any_of(elements.begin(), elements.begin() + (rows * columns),
                     [](Element element) { return element != 0; });
}

void sim::readElements(ElementType type, const uint8_t *memory, int64_t stride,
                       MutableArrayRef<Element> elements) {
  specialize(type, [=](ElementType known) {
    int64_t step = stride * getByteWidth(known);
    for (int64_t i = 0; i < std::ssize(elements); ++i)
      elements.data()[i] =
          toElement(known, loadBits(known, memory + (i * step)));
  });
}

void sim::writeElements(ElementType type, uint8_t *memory, int64_t stride,
                        ArrayRef<Element> elements) {
  specialize(type, [=](ElementType known) {
    int64_t step = stride * getByteWidth(known);
    for (int64_t i = 0; i < std::ssize(elements); ++i)
      storeBits(known, memory + (i * step), elements.data()[i]);
  });
}
