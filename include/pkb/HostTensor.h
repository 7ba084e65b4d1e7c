//===- HostTensor.h - Dense tensors in host memory --------------*- C++ -*-===//
//
// The arguments and results of a program as the host holds them.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_HOSTTENSOR_H
#define PKB_HOSTTENSOR_H

#include "pkb/ElementType.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

namespace mlir::pkb {

/// The element type and static shape of a tensor.
struct TensorSpec {
  ElementType elementType;
  llvm::SmallVector<int64_t, 4> shape;

  int64_t getNumElements() const {
    return std::accumulate(shape.begin(), shape.end(), int64_t{1},
                           std::multiplies<>());
  }
  int64_t getNumBytes() const {
    return getNumElements() * getByteWidth(elementType);
  }

  /// Spells the type as MLIR does: `4x8xbf16`.
  std::string str() const {
    std::string text;
    for (int64_t size : shape)
      text += std::to_string(size) + "x";
    return text + getInfo(elementType).name.str();
  }

  bool operator==(const TensorSpec &) const = default;
};

/// A row-major tensor that owns its bytes.
class HostTensor {
public:
  /// A byte that, repeated, is a NaN in every float type.
  static constexpr uint8_t kNaNByte = 0xff;

  /// Makes a tensor of NaNs, so that an element that nobody writes shows.
  explicit HostTensor(TensorSpec spec)
      : spec(std::move(spec)), bytes(this->spec.getNumBytes(), kNaNByte) {}

  const TensorSpec &getSpec() const { return spec; }
  ElementType getElementType() const { return spec.elementType; }
  llvm::ArrayRef<int64_t> getShape() const { return spec.shape; }
  int64_t getNumElements() const { return spec.getNumElements(); }

  llvm::ArrayRef<uint8_t> getBytes() const { return bytes; }
  llvm::MutableArrayRef<uint8_t> getBytes() { return bytes; }

  /// Accesses the bits of the element at a row-major `index`.
  uint64_t getBits(int64_t index) const {
    return loadBits(spec.elementType,
                    &bytes[index * getByteWidth(spec.elementType)]);
  }
  void setBits(int64_t index, uint64_t bits) {
    storeBits(spec.elementType, &bytes[index * getByteWidth(spec.elementType)],
              bits);
  }

  /// Accesses an element of a float type. Setting rounds it.
  double get(int64_t index) const {
    return decodeFloat(spec.elementType, getBits(index));
  }
  void set(int64_t index, double value) {
    setBits(index, encodeFloat(spec.elementType, value));
  }

  /// Accesses an element of an integer type. Setting wraps it.
  int64_t getInteger(int64_t index) const {
    return wrapInteger(spec.elementType, getBits(index));
  }
  void setInteger(int64_t index, int64_t value) { setBits(index, value); }

private:
  TensorSpec spec;
  std::vector<uint8_t> bytes;
};

/// The arguments, or the results, of one rank in one call: those of the
/// program's that this rank has, in the program's order. There may be none.
using RankTensors = std::vector<HostTensor>;

/// The arguments, or the results, of one call: an entry for each rank.
using CallTensors = std::vector<RankTensors>;

} // namespace mlir::pkb

#endif // PKB_HOSTTENSOR_H
