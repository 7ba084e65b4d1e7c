//===- Panels.h - How tiles lie in shared memory ----------------*- C++ -*-===//
//
// A slot is cut into panels whose rows are 128 bytes each. In row r, the
// 16-byte piece p lies at p ^ (r % 8): the 128-byte swizzle. One TMA box fills
// a panel.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_CONVERSION_TILETONVVM_PANELS_H
#define PKB_CONVERSION_TILETONVVM_PANELS_H

#include "KernelLowering.h"

#include "pkb/Machine.h"

namespace mlir::pkb::tile {

constexpr int64_t kRowBytes = hopper::kSwizzleBytes;
constexpr int64_t kPiecesInRow = kRowBytes / kVectorBytes;
/// How far one instruction of the tensor cores advances along K.
constexpr int64_t kInstructionBytes = 32;

inline int64_t getPanelBytes(Value shared) {
  return cast<MemRefType>(shared.getType()).getDimSize(1) * kRowBytes;
}

/// The columns of tensor memory that take a slot of a product's scales.
constexpr int64_t kScaleColumns = 48;

/// How wgmma and tcgen05 find an operand. Its fields count units of 16 bytes.
class Descriptor {
public:
  /// K runs either along the rows of one panel after another, or, with 16-bit
  /// elements, down the rows of all at once.
  Descriptor(Emitter &b, Value start, bool isKContiguous, int64_t panelBytes,
             Multiplier multiplier = Multiplier::Warpgroups)
      : b(b), isKContiguous(isKContiguous), panelBytes(panelBytes) {
    int64_t mode = kSwizzled;
    if (multiplier == Multiplier::TensorMemory)
      mode |= kTcgen05;
    int64_t leading = isKContiguous ? 1 : panelBytes / kUnit;
    int64_t stride = 8 * kRowBytes / kUnit;
    first = encode(b, start) + (mode | stride << 32 | leading << 16);
  }

  /// For tcgen05, rows of 16 bytes that follow one another with no swizzle.
  static Value ofNarrowRows(Emitter &b, Value start) {
    constexpr int64_t kStride = 8;
    return b.i64(encode(b, start) + (kTcgen05 | kStride << 32));
  }

  /// The operand of the instruction that follows `step` others along K.
  Value at(int64_t step) const {
    int64_t along = step * kInstructionBytes;
    int64_t bytes = isKContiguous
                        ? along / kRowBytes * panelBytes + along % kRowBytes
                        : along / 2 * kRowBytes;
    return b.i64(first + bytes / kUnit);
  }

private:
  static constexpr int64_t kUnit = 16;
  /// The 128-byte swizzle, and the format's version for tcgen05.
  static constexpr int64_t kSwizzled = int64_t{1} << 62,
                           kTcgen05 = int64_t{1} << 46;

  static Int encode(Emitter &b, Value start) {
    constexpr int64_t kAddressRange = 1 << 18;
    Int address = b.wrap(LLVM::PtrToIntOp::create(b, b.getI32Type(), start));
    return (address % kAddressRange / kUnit).widen();
  }

  Emitter &b;
  bool isKContiguous;
  int64_t panelBytes;
  Int first;
};

} // namespace mlir::pkb::tile

#endif // PKB_CONVERSION_TILETONVVM_PANELS_H
