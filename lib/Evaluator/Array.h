//===- Array.h - One rank's value in the evaluator --------------*- C++ -*-===//
//
// An array holds its elements as the GPU would, so moving them keeps every bit.
// Only a *wide* array, a rounded value of the truth, holds more: doubles, or
// long doubles for f64.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_LIB_EVALUATOR_ARRAY_H
#define PKB_LIB_EVALUATOR_ARRAY_H

#include "pkb/HostTensor.h"

#include "mlir/Support/LLVM.h"

namespace mlir::pkb::eval {

/// Holds every element of every array exactly.
using Widest = long double;

/// Where the elements of a box lie in an array.
struct Strided {
  /// All of a row-major array.
  explicit Strided(ArrayRef<int64_t> shape);

  int64_t offset = 0;
  SmallVector<int64_t> strides;
};

class Array {
public:
  /// Makes an array of zeros.
  explicit Array(TensorSpec spec, bool isWide = false);
  explicit Array(const HostTensor &tensor);

  const TensorSpec &getSpec() const { return spec; }
  ElementType getType() const { return spec.elementType; }
  ArrayRef<int64_t> getShape() const { return spec.shape; }
  int64_t size() const { return spec.getNumElements(); }
  bool isWide() const { return wide; }

  /// Accesses an element of an array that is not wide.
  uint64_t getBits(int64_t index) const;
  void setBits(int64_t index, uint64_t bits);

  /// `Number` is int64_t for integers, or any float type. Writing rounds or
  /// wraps to what the array holds.
  template <typename Number>
  std::vector<Number> read() const;
  template <typename Number>
  void write(const std::vector<Number> &numbers);

  /// Returns the same numbers in a wide array, or in one that is not.
  Array convert(bool isWide) const;
  HostTensor toTensor() const;

  /// These copy from an array that holds its elements in the same way.
  void copy(int64_t to, const Array &source, int64_t from, int64_t count = 1);
  void copy(const Strided &to, const Array &source, const Strided &from,
            ArrayRef<int64_t> sizes);

  /// Returns `count` indices of `axis`, from `start` on.
  Array slice(int64_t axis, int64_t start, int64_t count) const;

  /// Copies `part` to index `start` of `axis`, and returns where it ends.
  int64_t place(int64_t axis, int64_t start, const Array &part);

private:
  TensorSpec spec;
  bool wide;
  int64_t cellBytes;
  std::vector<uint8_t> bytes;
};

/// Calls `body` with a zero of the type that an op on `array` computes in: one
/// step wider for f64, and one for the truth.
void withReal(const Array &array, auto body) {
  switch (array.isWide() + (array.getType() == ElementType::F64)) {
  case 0:
    return body(float());
  case 1:
    return body(double());
  default:
    return body(Widest());
  }
}

/// The same for floats and integers.
void withNumber(const Array &array, auto body) {
  if (isFloat(array.getType()))
    withReal(array, body);
  else
    body(int64_t());
}

/// The lines of a row-major array that run along one axis.
struct Lines {
  Lines(ArrayRef<int64_t> shape, int64_t axis);

  /// Where element `index` of a line is.
  int64_t at(int64_t line, int64_t index) const {
    return ((line / stride * length + index) * stride) + (line % stride);
  }

  int64_t length, stride, count;
};

} // namespace mlir::pkb::eval

#endif // PKB_LIB_EVALUATOR_ARRAY_H
