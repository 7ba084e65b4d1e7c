//===- Pointwise.cpp - The meaning of arith and math ops ------------------===//

#include "Pointwise.h"

#include "llvm/ADT/StringSwitch.h"

#include <algorithm>
#include <cmath>
#include <functional>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;

using Loop = PointwiseFunction::Loop;
using Operands = PointwiseFunction::Operands;
using Types = PointwiseFunction::Types;
using Loops = llvm::StringSwitch<Loop>;

template <typename Function, typename Operand>
constexpr int kArity = std::is_invocable_v<Function, Operand>            ? 1
                       : std::is_invocable_v<Function, Operand, Operand> ? 2
                                                                         : 3;

/// Calls a stateless function on as many operands as it takes.
template <typename Function, typename Get>
static auto call(Get get) {
  constexpr int arity = kArity<Function, decltype(get(0))>;
  if constexpr (arity == 1)
    return Function()(get(0));
  else if constexpr (arity == 2)
    return Function()(get(0), get(1));
  else
    return Function()(get(0), get(1), get(2));
}

//===----------------------------------------------------------------------===//
// Floats
//===----------------------------------------------------------------------===//

template <typename Host>
[[gnu::noinline]] static void decode(ElementType type, const Element *elements,
                                     Host *values, int64_t size) {
  specialize(type, [=](ElementType known) {
    for (int64_t i = 0; i < size; ++i)
      values[i] = decodeFloat<Host>(known, elements[i]);
  });
}

template <typename Host>
[[gnu::noinline]] static void encode(ElementType type, const Host *values,
                                     Element *elements, int64_t size) {
  specialize(type, [=](ElementType known) {
    for (int64_t i = 0; i < size; ++i)
      elements[i] = static_cast<Element>(encodeFloat(known, values[i]));
  });
}

static void encode(ElementType, const bool *values, Element *elements,
                   int64_t size) {
  for (int64_t i = 0; i < size; ++i)
    elements[i] = values[i] ? -1 : 0;
}

/// Converts a batch at a time, so that no loop is compiled for every pair of a
/// function and a type.
template <typename Host, typename Function>
static void computeFloats(Types types, Element *results, Operands operands,
                          int64_t size) {
  constexpr int64_t kBatch = 256;
  std::array<std::array<Host, kBatch>, kArity<Function, Host>> values;
  int64_t index = 0;
  auto get = [&](int operand) { return values[operand][index]; };
  std::array<decltype(call<Function>(get)), kBatch> computed;
  for (int64_t first = 0; first < size; first += kBatch) {
    int64_t count = std::min(kBatch, size - first);
    for (size_t i = 0; i < values.size(); ++i)
      decode(types.source, operands[i] + first, values[i].data(), count);
    for (index = 0; index < count; ++index)
      computed[index] = call<Function>(get);
    encode(types.result, computed.data(), results + first, count);
  }
}

/// Floats narrower than f32 are computed in f32, and rounded.
template <typename Function>
static Loop onFloats(Function /*stateless*/) {
  return [](Types types, Element *results, Operands operands, int64_t size) {
    if (types.source == ElementType::F64)
      computeFloats<double, Function>(types, results, operands, size);
    else
      computeFloats<float, Function>(types, results, operands, size);
  };
}

/// IEEE 754's maximum: a NaN wins, and +0 is above -0.
template <typename Host>
static Host maximum(Host a, Host b) {
  if (std::isunordered(a, b))
    return a + b;
  return a > b || (a == b && std::signbit(b)) ? a : b;
}

template <typename Host>
static Host maximumNumber(Host a, Host b) {
  return maximum(std::isnan(a) ? b : a, std::isnan(b) ? a : b);
}

// Each of these is generic, so that it serves both f32 and f64.
#define PKB_UNARY(expression) onFloats([](auto a) { return expression; })
#define PKB_BINARY(expression)                                                 \
  onFloats([](auto a, auto b) { return expression; })
// For functions that the C library gets more than a unit wrong in f32.
#define PKB_IN_F64(function)                                                   \
  PKB_UNARY(static_cast<decltype(a)>(function(double{a})))

static Loop getFloatComparison(StringRef predicate) {
  return Loops(predicate)
      .Case("false", PKB_UNARY(false))
      .Case("true", PKB_UNARY(true))
      .Case("oeq", PKB_BINARY(a == b))
      .Case("ogt", PKB_BINARY(a > b))
      .Case("oge", PKB_BINARY(a >= b))
      .Case("olt", PKB_BINARY(a < b))
      .Case("ole", PKB_BINARY(a <= b))
      .Case("one", PKB_BINARY(std::islessgreater(a, b)))
      .Case("ord", PKB_BINARY(!std::isunordered(a, b)))
      .Case("ueq", PKB_BINARY(!std::islessgreater(a, b)))
      .Case("ugt", PKB_BINARY(!(a <= b)))
      .Case("uge", PKB_BINARY(!(a < b)))
      .Case("ult", PKB_BINARY(!(a >= b)))
      .Case("ule", PKB_BINARY(!(a > b)))
      .Case("une", PKB_BINARY(a != b))
      .Case("uno", PKB_BINARY(std::isunordered(a, b)))
      .Default(nullptr);
}

static Loop getFloatLoop(StringRef name) {
  if (name.consume_front("arith.cmpf "))
    return getFloatComparison(name);
  return Loops(name)
      .Case("arith.addf", PKB_BINARY(a + b))
      .Case("arith.subf", PKB_BINARY(a - b))
      .Case("arith.mulf", PKB_BINARY(a * b))
      .Case("arith.divf", PKB_BINARY(a / b))
      .Case("arith.remf", PKB_BINARY(std::fmod(a, b)))
      .Case("arith.negf", PKB_UNARY(-a))
      .Case("arith.maximumf", PKB_BINARY(maximum(a, b)))
      .Case("arith.minimumf", PKB_BINARY(-maximum(-a, -b)))
      .Case("arith.maxnumf", PKB_BINARY(maximumNumber(a, b)))
      .Case("arith.minnumf", PKB_BINARY(-maximumNumber(-a, -b)))
      .Cases({"arith.extf", "arith.truncf"}, PKB_UNARY(a))
      .Case("math.absf", PKB_UNARY(std::fabs(a)))
      .Case("math.copysign", PKB_BINARY(std::copysign(a, b)))
      .Case("math.fma",
            onFloats([](auto a, auto b, auto c) { return std::fma(a, b, c); }))
      .Case("math.floor", PKB_UNARY(std::floor(a)))
      .Case("math.ceil", PKB_UNARY(std::ceil(a)))
      .Case("math.trunc", PKB_UNARY(std::trunc(a)))
      .Case("math.round", PKB_UNARY(std::round(a)))
      .Case("math.roundeven", PKB_UNARY(std::nearbyint(a)))
      .Case("math.isnan", PKB_UNARY(std::isnan(a)))
      .Case("math.isinf", PKB_UNARY(std::isinf(a)))
      .Case("math.isfinite", PKB_UNARY(std::isfinite(a)))
      .Case("math.sqrt", PKB_UNARY(std::sqrt(a)))
      .Case("math.rsqrt", PKB_UNARY(1 / std::sqrt(a)))
      .Case("math.cbrt", PKB_UNARY(std::cbrt(a)))
      .Case("math.powf", PKB_BINARY(std::pow(a, b)))
      .Case("math.exp", PKB_UNARY(std::exp(a)))
      .Case("math.exp2", PKB_UNARY(std::exp2(a)))
      .Case("math.expm1", PKB_IN_F64(std::expm1))
      .Case("math.log", PKB_UNARY(std::log(a)))
      .Case("math.log2", PKB_UNARY(std::log2(a)))
      .Case("math.log10", PKB_IN_F64(std::log10))
      .Case("math.log1p", PKB_UNARY(std::log1p(a)))
      .Case("math.erf", PKB_UNARY(std::erf(a)))
      .Case("math.erfc", PKB_IN_F64(std::erfc))
      .Case("math.sin", PKB_UNARY(std::sin(a)))
      .Case("math.cos", PKB_UNARY(std::cos(a)))
      .Case("math.tan", PKB_UNARY(std::tan(a)))
      .Case("math.asin", PKB_UNARY(std::asin(a)))
      .Case("math.acos", PKB_UNARY(std::acos(a)))
      .Case("math.atan", PKB_UNARY(std::atan(a)))
      .Case("math.atan2", PKB_BINARY(std::atan2(a, b)))
      .Case("math.sinh", PKB_IN_F64(std::sinh))
      .Case("math.cosh", PKB_IN_F64(std::cosh))
      .Case("math.tanh", PKB_IN_F64(std::tanh))
      .Case("math.asinh", PKB_IN_F64(std::asinh))
      .Case("math.acosh", PKB_IN_F64(std::acosh))
      .Case("math.atanh", PKB_IN_F64(std::atanh))
      .Default(nullptr);
}

#undef PKB_UNARY
#undef PKB_BINARY
#undef PKB_IN_F64

//===----------------------------------------------------------------------===//
// Integers
//===----------------------------------------------------------------------===//

namespace {
/// An operand, as either kind of number.
struct Integer {
  int64_t s;
  uint64_t u;
  unsigned bits;
};
} // namespace

/// What an op gives where the GPU's result means nothing. It is seldom right.
constexpr int64_t kUndefined = 0x5a5a5a5a5a5a5a5a;

template <typename Function>
static Loop onIntegers(Function /*stateless*/) {
  return [](Types types, Element *results, Operands operands, int64_t size) {
    unsigned bits = getInfo(types.source).bits;
    unsigned resultBits = getInfo(types.result).bits;
    auto mask = llvm::maskTrailingOnes<uint64_t>(bits);
    for (int64_t i = 0; i < size; ++i) {
      auto result = call<Function>([&](int operand) {
        Element element = operands[operand][i];
        return Integer{element, element & mask, bits};
      });
      results[i] = llvm::SignExtend64(result, resultBits);
    }
  };
}

/// The host traps on the least number divided by -1.
static int64_t divide(Integer a, Integer b) {
  if (b.s == 0)
    return kUndefined;
  return b.s == -1 ? static_cast<int64_t>(-a.u) : a.s / b.s;
}

static int64_t getRemainder(Integer a, Integer b) {
  if (b.s == 0)
    return kUndefined;
  return b.s == -1 ? 0 : a.s % b.s;
}

#define PKB_UNARY(expression) onIntegers([](Integer a) { return expression; })
#define PKB_BINARY(expression)                                                 \
  onIntegers([](Integer a, Integer b) { return expression; })

static Loop getIntegerLoop(StringRef name) {
  return Loops(name)
      .Case("arith.addi", PKB_BINARY(a.u + b.u))
      .Case("arith.subi", PKB_BINARY(a.u - b.u))
      .Case("arith.muli", PKB_BINARY(a.u * b.u))
      .Case("arith.divsi", PKB_BINARY(divide(a, b)))
      .Case("arith.remsi", PKB_BINARY(getRemainder(a, b)))
      .Case("arith.divui", PKB_BINARY(b.u ? a.u / b.u : kUndefined))
      .Case("arith.remui", PKB_BINARY(b.u ? a.u % b.u : kUndefined))
      .Case("arith.minsi", PKB_BINARY(std::min(a.s, b.s)))
      .Case("arith.maxsi", PKB_BINARY(std::max(a.s, b.s)))
      .Case("arith.minui", PKB_BINARY(std::min(a.u, b.u)))
      .Case("arith.maxui", PKB_BINARY(std::max(a.u, b.u)))
      .Case("arith.andi", PKB_BINARY(a.u & b.u))
      .Case("arith.ori", PKB_BINARY(a.u | b.u))
      .Case("arith.xori", PKB_BINARY(a.u ^ b.u))
      .Case("arith.shli", PKB_BINARY(b.u < a.bits ? a.u << b.u : kUndefined))
      .Case("arith.shrui", PKB_BINARY(b.u < a.bits ? a.u >> b.u : kUndefined))
      .Case("arith.shrsi", PKB_BINARY(b.u < a.bits ? a.s >> b.u : kUndefined))
      .Cases({"arith.extsi", "arith.trunci"}, PKB_UNARY(a.s))
      .Case("arith.extui", PKB_UNARY(a.u))
      .Case("arith.cmpi eq", PKB_BINARY(a.s == b.s))
      .Case("arith.cmpi ne", PKB_BINARY(a.s != b.s))
      .Case("arith.cmpi slt", PKB_BINARY(a.s < b.s))
      .Case("arith.cmpi sle", PKB_BINARY(a.s <= b.s))
      .Case("arith.cmpi sgt", PKB_BINARY(a.s > b.s))
      .Case("arith.cmpi sge", PKB_BINARY(a.s >= b.s))
      .Case("arith.cmpi ult", PKB_BINARY(a.u < b.u))
      .Case("arith.cmpi ule", PKB_BINARY(a.u <= b.u))
      .Case("arith.cmpi ugt", PKB_BINARY(a.u > b.u))
      .Case("arith.cmpi uge", PKB_BINARY(a.u >= b.u))
      .Case("math.absi", PKB_UNARY(a.s < 0 ? -a.u : a.u))
      .Case("math.ctpop", PKB_UNARY(std::popcount(a.u)))
      .Case("math.ctlz", PKB_UNARY(a.bits - std::bit_width(a.u)))
      .Case("math.cttz",
            PKB_UNARY(std::min<unsigned>(std::countr_zero(a.u), a.bits)))
      .Default(nullptr);
}

#undef PKB_UNARY
#undef PKB_BINARY

//===----------------------------------------------------------------------===//
// Between floats and integers
//===----------------------------------------------------------------------===//

template <Element (*Convert)(Types, Element)>
static void convert(Types types, Element *results, Operands operands,
                    int64_t size) {
  for (int64_t i = 0; i < size; ++i)
    results[i] = Convert(types, operands[0][i]);
}

static Element castBits(Types types, Element a) {
  return toElement(types.result, a);
}

template <typename Host>
static Element toFloat(Types types, Element a) {
  Host value = a;
  if constexpr (std::is_unsigned_v<Host>)
    value &= llvm::maskTrailingOnes<Host>(getInfo(types.source).bits);
  return static_cast<Element>(
      encodeFloat(types.result, roundIntegerTo(types.result, value)));
}

/// Saturates, and takes a NaN to 0.
template <typename Host>
static Element toInteger(Types types, Element a) {
  constexpr bool isSigned = std::is_signed_v<Host>;
  int digits = getInfo(types.result).bits - isSigned;
  auto most = llvm::maskTrailingOnes<uint64_t>(digits);
  double limit = std::ldexp(1.0, digits);
  double value = decodeFloat(types.source, a);
  if (std::isnan(value))
    return 0;
  if (value >= limit)
    return toElement(types.result, most);
  return toElement(types.result,
                   static_cast<Host>(std::max(value, isSigned ? -limit : 0)));
}

static void select(Types, Element *results, Operands operands, int64_t size) {
  for (int64_t i = 0; i < size; ++i)
    results[i] = operands[0][i] ? operands[1][i] : operands[2][i];
}

std::optional<PointwiseFunction> PointwiseFunction::get(StringRef name,
                                                        Types types) {
  Loop loop = Loops(name)
                  .Case("arith.select", select)
                  .Case("arith.bitcast", convert<castBits>)
                  .Case("arith.sitofp", convert<toFloat<int64_t>>)
                  .Case("arith.uitofp", convert<toFloat<uint64_t>>)
                  .Case("arith.fptosi", convert<toInteger<int64_t>>)
                  .Case("arith.fptoui", convert<toInteger<uint64_t>>)
                  .Default(isFloat(types.source) ? getFloatLoop(name)
                                                 : getIntegerLoop(name));
  return loop ? std::optional(PointwiseFunction(loop, types)) : std::nullopt;
}
