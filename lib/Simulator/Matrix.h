//===- Matrix.h - Operands and sums of the tensor cores ---------*- C++ -*-===//
//
// The simulator's slots of shared memory and its accumulators, as floats.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_MATRIX_H
#define PKB_SIMULATOR_MATRIX_H

#include "Tile.h"

namespace mlir::pkb::sim {

/// A matrix that is zero outside its first rows and columns.
struct Matrix {
  /// Makes every element zero.
  void clear();
  void clearRows(int64_t first, int64_t count);

  /// Sets `count` elements of a row from memory. An i8 becomes its unsigned
  /// value.
  void read(ElementType type, const uint8_t *memory, int64_t row,
            int64_t column, int64_t count);

  /// Takes the elements of a tile of the same size.
  void copyFrom(const Tile &tile, ElementType type);
  /// Gives the elements to a tile of f32.
  void copyTo(Tile &tile) const;

  int64_t rows = 0, columns = 0;
  int64_t filledRows = 0, filledColumns = 0;
  /// Row-major, or none before the first use.
  std::vector<float> elements;
};

/// Makes `result` the numbers that the rows of `source` stand for, in MXFP8 or,
/// if `isPacked`, in NVFP4.
void applyScales(const Matrix &source, bool isPacked, const Tile &scales,
                 Matrix &result);

/// Makes `result` the transpose of `source`.
void transpose(const Matrix &source, Matrix &result);

/// Adds `lhs` times `rhs` to `sum`, term by term in the order of k. The rows of
/// `lhs` are a multiple of 4.
void addProduct(const Matrix &lhs, const Matrix &rhs, Matrix &sum);

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_MATRIX_H
