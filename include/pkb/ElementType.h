//===- ElementType.h - Element types on the host ----------------*- C++ -*-===//
//
// The types that a tensor's elements can have, and the conversions between
// them and the host's numbers. The conversions are inline bit arithmetic
// because they sit in inner loops, where APFloat is too slow.
//
// Every rounding is to nearest, ties to even, and happens once: a `double` or
// an integer does not pass through a rounded `float` on its way down.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_ELEMENTTYPE_H
#define PKB_ELEMENTTYPE_H

#include "mlir/IR/BuiltinTypes.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/MathExtras.h"

#include <array>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <optional>

namespace mlir::pkb {

/// Integers are signed, except that an i1 is 0 or 1. It takes a byte.
enum class ElementType : uint8_t {
  BF16,
  F16,
  F32,
  F64,
  F8E4M3FN,
  F8E5M2,
  F8E8M0FNU,
  I1,
  I8,
  I16,
  I32,
  I64,
};

struct ElementTypeInfo {
  ElementType type;
  /// As MLIR and the runtime spell it.
  llvm::StringLiteral name;
  int bits;
  /// For a float, the significant bits and the least normal number's exponent.
  int precision = 0;
  int minExponent = 0;
};

/// Indexed by ElementType.
inline constexpr std::array<ElementTypeInfo, 12> kElementTypes = {{
    {ElementType::BF16, "bf16", 16, 8, -126},
    {ElementType::F16, "f16", 16, 11, -14},
    {ElementType::F32, "f32", 32, 24, -126},
    {ElementType::F64, "f64", 64, 53, -1022},
    {ElementType::F8E4M3FN, "f8E4M3FN", 8, 4, -6},
    {ElementType::F8E5M2, "f8E5M2", 8, 3, -14},
    {ElementType::F8E8M0FNU, "f8E8M0FNU", 8, 1, -127},
    {ElementType::I1, "i1", 1},
    {ElementType::I8, "i8", 8},
    {ElementType::I16, "i16", 16},
    {ElementType::I32, "i32", 32},
    {ElementType::I64, "i64", 64},
}};

constexpr const ElementTypeInfo &getInfo(ElementType type) {
  return kElementTypes[static_cast<size_t>(type)];
}
constexpr int64_t getByteWidth(ElementType type) {
  return (getInfo(type).bits + 7) / 8;
}
constexpr bool isFloat(ElementType type) { return type < ElementType::I1; }

inline std::optional<ElementType> parseElementType(llvm::StringRef name) {
  for (const ElementTypeInfo &info : kElementTypes)
    if (info.name == name)
      return info.type;
  return std::nullopt;
}

inline Type toType(ElementType type, MLIRContext *context) {
  switch (type) {
  case ElementType::BF16:
    return BFloat16Type::get(context);
  case ElementType::F16:
    return Float16Type::get(context);
  case ElementType::F32:
    return Float32Type::get(context);
  case ElementType::F64:
    return Float64Type::get(context);
  case ElementType::F8E4M3FN:
    return Float8E4M3FNType::get(context);
  case ElementType::F8E5M2:
    return Float8E5M2Type::get(context);
  case ElementType::F8E8M0FNU:
    return Float8E8M0FNUType::get(context);
  default:
    return IntegerType::get(context, getInfo(type).bits);
  }
}

/// Takes a scalar type or a shaped one. An index counts as an i64.
inline std::optional<ElementType> toElementType(Type type) {
  if (auto shaped = dyn_cast<ShapedType>(type))
    type = shaped.getElementType();
  if (type.isIndex())
    return ElementType::I64;
  for (const ElementTypeInfo &info : kElementTypes)
    if (type == toType(info.type, type.getContext()))
      return info.type;
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Floats narrower than f32
//===----------------------------------------------------------------------===//

inline float decodeBF16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

inline uint16_t encodeBF16(float value) {
  auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U)
    return (bits >> 16) | 0x40U;
  return (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
}

namespace detail {

/// Widens the bits of a finite number of `Type` that has no sign.
template <ElementType Type>
float decodeMagnitude(uint32_t magnitude) {
  constexpr ElementTypeInfo info = getInfo(Type);
  constexpr int fraction = info.precision - 1;
  constexpr auto unit =
      std::bit_cast<float>((127 + info.minExponent - fraction) << 23);
  // A subnormal counts in units; anything else only changes bias.
  if (magnitude < 1U << fraction)
    return static_cast<float>(magnitude) * unit;
  return std::bit_cast<float>((magnitude << (23 - fraction)) +
                              ((126 + info.minExponent) << 23));
}

/// The sign of `value`, and its magnitude in `Type` or else `overflow`.
template <ElementType Type>
uint32_t encodeFloat(float value, uint32_t overflow, uint32_t nan) {
  constexpr ElementTypeInfo info = getInfo(Type);
  constexpr int dropped = 24 - info.precision;
  auto bits = std::bit_cast<uint32_t>(value);
  uint32_t sign = (bits >> 31) << (info.bits - 1);
  bits &= 0x7fffffffU;
  if (bits > 0x7f800000U)
    return sign | nan;
  if (bits < (127U + info.minExponent) << 23) {
    // Floats next to `base` are as far apart as the subnormals of `Type`, so
    // the addition does the rounding.
    constexpr uint32_t base = (127 + info.minExponent + dropped) << 23;
    float sum = std::bit_cast<float>(bits) + std::bit_cast<float>(base);
    return sign | (std::bit_cast<uint32_t>(sum) - base);
  }
  bits -= (126U + info.minExponent) << 23;
  bits += (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1U);
  return sign | std::min(bits >> dropped, overflow);
}

/// Rounds towards zero, and sets the last bit if anything was lost. Rounding
/// that to a narrower type gives the same as rounding `value` to it.
inline float roundToOdd(double value) {
  auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value))
    return nearest;
  bool isFurther = std::abs(nearest) > std::abs(value);
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - isFurther) |
                              1U);
}

} // namespace detail

inline float decodeF16(uint16_t bits) {
  uint32_t magnitude = bits & 0x7fffU;
  float value = magnitude >= 0x7c00U
                    ? std::bit_cast<float>(0x7f800000U | (magnitude << 13))
                    : detail::decodeMagnitude<ElementType::F16>(magnitude);
  return bits & 0x8000U ? -value : value;
}

inline uint16_t encodeF16(float value) {
  return detail::encodeFloat<ElementType::F16>(value, 0x7c00U, 0x7e00U);
}

inline float decodeF8E4M3FN(uint8_t bits) {
  uint32_t magnitude = bits & 0x7fU;
  float value = magnitude == 0x7fU
                    ? NAN
                    : detail::decodeMagnitude<ElementType::F8E4M3FN>(magnitude);
  return bits & 0x80U ? -value : value;
}

/// The type has no infinity, so what overflows is NaN.
inline uint8_t encodeF8E4M3FN(float value) {
  return detail::encodeFloat<ElementType::F8E4M3FN>(value, 0x7fU, 0x7fU);
}

inline float decodeF8E5M2(uint8_t bits) { return decodeF16(bits << 8); }

inline uint8_t encodeF8E5M2(float value) {
  return detail::encodeFloat<ElementType::F8E5M2>(value, 0x7cU, 0x7fU);
}

/// The type is an f32's exponent alone, so it has no sign and no zero.
inline float decodeF8E8M0FNU(uint8_t bits) {
  return bits == 0xffU ? NAN : std::ldexp(1.0F, bits - 127);
}

/// No op rounds to the type, so this only has to keep its own numbers.
inline uint8_t encodeF8E8M0FNU(float value) {
  return std::bit_cast<uint32_t>(value) >> 23;
}

//===----------------------------------------------------------------------===//
// Any type
//===----------------------------------------------------------------------===//

/// Returns the number that `bits` are in the float type `type`. That is exact
/// unless it narrows an f64.
template <std::floating_point Host = double>
Host decodeFloat(ElementType type, uint64_t bits) {
  switch (type) {
  case ElementType::BF16:
    return decodeBF16(bits);
  case ElementType::F16:
    return decodeF16(bits);
  case ElementType::F32:
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  case ElementType::F64:
    return static_cast<Host>(std::bit_cast<double>(bits));
  case ElementType::F8E4M3FN:
    return decodeF8E4M3FN(bits);
  case ElementType::F8E5M2:
    return decodeF8E5M2(bits);
  case ElementType::F8E8M0FNU:
    return decodeF8E8M0FNU(bits);
  default:
    llvm_unreachable("expected a float type");
  }
}

/// Returns the bits of the number of the float type `type` nearest to `value`.
inline uint64_t encodeFloat(ElementType type, float value) {
  switch (type) {
  case ElementType::BF16:
    return encodeBF16(value);
  case ElementType::F16:
    return encodeF16(value);
  case ElementType::F32:
    return std::bit_cast<uint32_t>(value);
  case ElementType::F64:
    return std::bit_cast<uint64_t>(double{value});
  case ElementType::F8E4M3FN:
    return encodeF8E4M3FN(value);
  case ElementType::F8E5M2:
    return encodeF8E5M2(value);
  case ElementType::F8E8M0FNU:
    return encodeF8E8M0FNU(value);
  default:
    llvm_unreachable("expected a float type");
  }
}

inline uint64_t encodeFloat(ElementType type, double value) {
  if (type == ElementType::F64)
    return std::bit_cast<uint64_t>(value);
  return encodeFloat(type, type == ElementType::F32
                               ? static_cast<float>(value)
                               : detail::roundToOdd(value));
}

/// Returns the number of the float type `type` that is nearest to `value`.
template <std::floating_point Host>
Host roundTo(ElementType type, Host value) {
  return decodeFloat<Host>(type, encodeFloat(type, value));
}

/// The same for an int64_t or a uint64_t.
template <std::integral Host>
double roundIntegerTo(ElementType type, Host value) {
  // Bits that a double cannot hold only tell whether there is a tie.
  auto wide = static_cast<double>(value);
  if (type != ElementType::F64 && std::abs(wide) >= 0x1p53 && (value & 0x7ff))
    wide = static_cast<double>((value & ~Host{0x7ff}) | 0x800);
  return roundTo(type, wide);
}

/// Returns the number that the low bits of `bits` are in an integer type.
inline int64_t wrapInteger(ElementType type, uint64_t bits) {
  return type == ElementType::I1 ? static_cast<int64_t>(bits & 1)
                                 : llvm::SignExtend64(bits, getInfo(type).bits);
}

/// Reads one element's bits at `address`, which need not be aligned.
inline uint64_t loadBits(ElementType type, const uint8_t *address) {
  using namespace llvm::support::endian;
  switch (getByteWidth(type)) {
  case 1:
    return type == ElementType::I1 ? *address != 0 : *address;
  case 2:
    return read16le(address);
  case 4:
    return read32le(address);
  default:
    return read64le(address);
  }
}

/// Writes the low bits of `bits`.
inline void storeBits(ElementType type, uint8_t *address, uint64_t bits) {
  using namespace llvm::support::endian;
  switch (getByteWidth(type)) {
  case 1:
    *address = type == ElementType::I1 ? bits & 1 : bits;
    return;
  case 2:
    return write16le(address, bits);
  case 4:
    return write32le(address, bits);
  default:
    return write64le(address, bits);
  }
}

/// Reads one element of a float type.
template <std::floating_point Host = float>
Host loadElement(ElementType type, const uint8_t *address) {
  return decodeFloat<Host>(type, loadBits(type, address));
}

} // namespace mlir::pkb

#endif // PKB_ELEMENTTYPE_H
