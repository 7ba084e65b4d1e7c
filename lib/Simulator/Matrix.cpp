//===- Matrix.cpp - Operands and sums of the tensor cores -----------------===//

#include "Matrix.h"

#include <algorithm>
#include <array>
#include <cstring>

using namespace mlir::pkb;
using namespace mlir::pkb::sim;

// Wider vectors only do more sums at once, so every clone gives the same bits.
#ifdef __x86_64__
#define PKB_VECTOR_CLONES [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define PKB_VECTOR_CLONES
#endif

void Matrix::clear() {
  elements.resize(rows * columns);
  // Products write whole patches of 4 rows.
  int64_t used = std::min((filledRows + 3) / 4 * 4, rows);
  std::fill_n(elements.begin(), used * columns, 0.0F);
  filledRows = filledColumns = 0;
}

void Matrix::clearRows(int64_t first, int64_t count) {
  elements.resize(rows * columns);
  std::fill_n(&elements[first * columns], count * columns, 0.0F);
}

void Matrix::read(ElementType type, const uint8_t *memory, int64_t row,
                  int64_t column, int64_t count) {
  float *run = &elements[(row * columns) + column];
  if (type == ElementType::I8)
    std::copy_n(memory, count, run);
  else
    specialize(type, [=](ElementType known) {
      for (int64_t i = 0; i < count; ++i)
        run[i] = loadElement(known, memory + (i * getByteWidth(known)));
    });
  filledRows = std::max(filledRows, row + 1);
  filledColumns = std::max(filledColumns, column + count);
}

void Matrix::copyFrom(const Tile &tile, ElementType type) {
  clear();
  // The corner's last row and column repeat, which costs nothing if they are 0.
  auto isZero = [](Element element) { return element == 0; };
  ArrayRef lastRow(tile.getRow(tile.getRows() - 1), tile.getColumns());
  filledRows = llvm::all_of(lastRow, isZero) ? tile.getRows() - 1 : rows;
  filledColumns = tile.getColumns() - 1;
  for (int64_t row = 0; row < tile.getRows(); ++row)
    if (!isZero(tile.get(row, columns - 1)))
      filledColumns = columns;

  specialize(type, [&](ElementType known) {
    for (int64_t row = 0; row < filledRows; ++row) {
      for (int64_t column = 0; column < filledColumns; ++column)
        elements[(row * columns) + column] =
            decodeFloat<float>(known, tile.get(row, column));
    }
  });
}

void Matrix::copyTo(Tile &tile) const {
  tile.fill(std::min(filledRows + 1, rows),
            std::min(filledColumns + 1, columns), 0);
  for (int64_t row = 0; row < filledRows; ++row)
    for (int64_t column = 0; column < filledColumns; ++column)
      tile.getRow(row)[column] =
          std::bit_cast<uint32_t>(elements[(row * columns) + column]);
}

/// The 4-bit float in the low (0) or high (1) half of a byte. A slot that was
/// never written holds NaN instead.
static float decodeHalf(float byte, int64_t half) {
  constexpr std::array<float, 8> kMagnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
  if (std::isnan(byte))
    return byte;
  unsigned bits = static_cast<unsigned>(byte) >> (4 * half);
  return bits & 8U ? -kMagnitudes[bits & 7U] : kMagnitudes[bits & 7U];
}

void sim::applyScales(const Matrix &source, bool isPacked, const Tile &scales,
                      Matrix &result) {
  int64_t perByte = isPacked ? 2 : 1, block = isPacked ? 16 : 32;
  // A scale that is NaN spoils zeros too, so all of the matrix is filled.
  result.rows = result.filledRows = source.rows;
  result.columns = result.filledColumns = source.columns * perByte;
  result.elements.resize(result.rows * result.columns);
  for (int64_t row = 0; row < result.rows; ++row) {
    const float *from = &source.elements[row * source.columns];
    float *to = &result.elements[row * result.columns];
    for (int64_t first = 0; first < result.columns; first += block) {
      Element bits = scales.get(row, first / block);
      float scale =
          isPacked ? std::abs(decodeF8E4M3FN(bits)) : decodeF8E8M0FNU(bits);
      for (int64_t k = first; k < first + block; ++k)
        to[k] = scale * (isPacked ? decodeHalf(from[k / 2], k % 2) : from[k]);
    }
  }
}

void sim::transpose(const Matrix &source, Matrix &result) {
  result.clear();
  result.rows = source.columns;
  result.columns = source.rows;
  result.filledRows = source.filledColumns;
  result.filledColumns = source.filledRows;
  result.elements.resize(source.elements.size());
  for (int64_t column = 0; column < source.filledColumns; ++column)
    for (int64_t row = 0; row < source.filledRows; ++row)
      result.elements[(column * source.rows) + row] =
          source.elements[(row * source.columns) + column];
}

/// Adds to 4 rows by `Width` columns of `sum`, which stay in registers.
template <int Width>
[[gnu::always_inline]] static inline void
addPatch(const float *lhs, int64_t lhsPitch, const float *rhs, float *sum,
         int64_t pitch, int64_t depth) {
  using Vector [[gnu::vector_size(Width * sizeof(float))]] = float;
  std::array<Vector, 4> sums;
  for (int row = 0; row < 4; ++row)
    std::memcpy(&sums[row], sum + (row * pitch), sizeof(Vector));
  for (int64_t k = 0; k < depth; ++k) {
    Vector factors;
    std::memcpy(&factors, rhs + (k * pitch), sizeof(Vector));
    for (int row = 0; row < 4; ++row)
      sums[row] += lhs[(row * lhsPitch) + k] * factors;
  }
  for (int row = 0; row < 4; ++row)
    std::memcpy(sum + (row * pitch), &sums[row], sizeof(Vector));
}

PKB_VECTOR_CLONES static void addPatches(const Matrix &lhs, const Matrix &rhs,
                                         float *sum) {
  // Zeros in only one operand still meet the other's NaNs.
  int64_t depth = std::max(lhs.filledColumns, rhs.filledRows);
  for (int64_t column = 0; column < rhs.filledColumns;) {
    bool isWide = column + 16 <= rhs.columns;
    for (int64_t row = 0; row < lhs.filledRows; row += 4) {
      const float *left = &lhs.elements[row * lhs.columns];
      const float *right = &rhs.elements[column];
      float *patch = sum + (row * rhs.columns) + column;
      if (isWide)
        addPatch<16>(left, lhs.columns, right, patch, rhs.columns, depth);
      else
        addPatch<8>(left, lhs.columns, right, patch, rhs.columns, depth);
    }
    column += isWide ? 16 : 8;
  }
}

void sim::addProduct(const Matrix &lhs, const Matrix &rhs, Matrix &sum) {
  addPatches(lhs, rhs, sum.elements.data());
  sum.filledRows = std::max(sum.filledRows, lhs.filledRows);
  sum.filledColumns = std::max(sum.filledColumns, rhs.filledColumns);
}
