//===- Pointwise.cpp - The plain meaning of pointwise ops -----------------===//

#include "Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;

//===----------------------------------------------------------------------===//
// Floats
//===----------------------------------------------------------------------===//

/// Returns the function of `op` from floats to a float or a boolean, if it has
/// one. It ignores the operands that `op` lacks.
template <typename T>
static auto getFloatFunction(Operation *op) {
  using namespace arith;
  using namespace math;
#define PKB_CASE(Op, value)                                                    \
  if (isa<Op>(op))                                                             \
  return +[](T a, T b, T c) -> T { return value; }
  PKB_CASE(AddFOp, a + b);
  PKB_CASE(SubFOp, a - b);
  PKB_CASE(MulFOp, (a * b));
  PKB_CASE(DivFOp, a / b);
  PKB_CASE(RemFOp, std::fmod(a, b));
  PKB_CASE(NegFOp, -a);
  PKB_CASE(MaximumFOp, combine(Reduction::Max, a, b));
  PKB_CASE(MinimumFOp, combine(Reduction::Min, a, b));
  PKB_CASE(MaxNumFOp, std::fmax(a, b));
  PKB_CASE(MinNumFOp, std::fmin(a, b));
  PKB_CASE(ExtFOp, a);
  PKB_CASE(TruncFOp, a);
  PKB_CASE(AbsFOp, std::abs(a));
  PKB_CASE(CopySignOp, std::copysign(a, b));
  PKB_CASE(FmaOp, std::fma(a, b, c));
  PKB_CASE(ExpOp, std::exp(a));
  PKB_CASE(Exp2Op, std::exp2(a));
  PKB_CASE(ExpM1Op, std::expm1(a));
  PKB_CASE(LogOp, std::log(a));
  PKB_CASE(Log2Op, std::log2(a));
  PKB_CASE(Log10Op, std::log10(a));
  PKB_CASE(Log1pOp, std::log1p(a));
  PKB_CASE(SqrtOp, std::sqrt(a));
  PKB_CASE(RsqrtOp, 1 / std::sqrt(a));
  PKB_CASE(PowFOp, std::pow(a, b));
  PKB_CASE(SinOp, std::sin(a));
  PKB_CASE(CosOp, std::cos(a));
  PKB_CASE(TanOp, std::tan(a));
  PKB_CASE(TanhOp, std::tanh(a));
  PKB_CASE(AsinOp, std::asin(a));
  PKB_CASE(AcosOp, std::acos(a));
  PKB_CASE(AtanOp, std::atan(a));
  PKB_CASE(Atan2Op, std::atan2(a, b));
  PKB_CASE(SinhOp, std::sinh(a));
  PKB_CASE(CoshOp, std::cosh(a));
  PKB_CASE(AsinhOp, std::asinh(a));
  PKB_CASE(AcoshOp, std::acosh(a));
  PKB_CASE(AtanhOp, std::atanh(a));
  PKB_CASE(ErfOp, std::erf(a));
  PKB_CASE(ErfcOp, std::erfc(a));
  PKB_CASE(FloorOp, std::floor(a));
  PKB_CASE(CeilOp, std::ceil(a));
  PKB_CASE(RoundOp, std::round(a));
  PKB_CASE(RoundEvenOp, std::nearbyint(a));
  PKB_CASE(TruncOp, std::trunc(a));
  PKB_CASE(IsNaNOp, std::isnan(a));
  PKB_CASE(IsInfOp, std::isinf(a));
  PKB_CASE(IsFiniteOp, std::isfinite(a));
#undef PKB_CASE
  return static_cast<T (*)(T, T, T)>(nullptr);
}

static bool compare(arith::CmpFPredicate predicate, Widest a, Widest b) {
  // Only the order matters, and APFloat is quick to give it for these.
  double order = std::isunordered(a, b) ? NAN : (a > b) - (a < b);
  return applyCmpPredicate(predicate, APFloat(order), APFloat(0.0));
}

/// Saturates, and makes NaN zero.
static int64_t convertToInteger(Widest value, int bits) {
  if (std::isnan(value))
    return 0;
  return static_cast<int64_t>(
      std::clamp<Widest>(value, llvm::minIntN(bits), llvm::maxIntN(bits)));
}

template <typename T>
static LogicalResult evaluateOnFloats(Operation *op, Inputs inputs,
                                      Array &result) {
  auto operands = llvm::map_to_vector(
      inputs, [](const Array *input) { return input->read<T>(); });
  std::vector<T> &a = operands.front(), &c = operands.back();
  std::vector<T> &b = operands[operands.size() > 1];
  if (auto comparison = dyn_cast<arith::CmpFOp>(op)) {
    for (size_t i = 0; i < a.size(); ++i)
      result.setBits(i, compare(comparison.getPredicate(), a[i], b[i]));
  } else if (isa<arith::FPToSIOp>(op)) {
    for (size_t i = 0; i < a.size(); ++i)
      result.setBits(i, convertToInteger(a[i], getInfo(result.getType()).bits));
  } else if (auto wide = getFloatFunction<double>(op);
             wide && std::is_same_v<T, float> && !isa<math::FmaOp>(op) &&
             isa<math::MathDialect>(op->getDialect())) {
    // The host's functions of floats may round the wrong way, and so by chance
    // undo an earlier error, which a right result would then exceed.
    for (size_t i = 0; i < a.size(); ++i)
      a[i] = static_cast<T>(wide(a[i], b[i], c[i]));
    result.write(a);
  } else if (auto function = getFloatFunction<T>(op)) {
    for (size_t i = 0; i < a.size(); ++i)
      a[i] = function(a[i], b[i], c[i]);
    result.write(a);
  } else {
    return failure();
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Integers
//===----------------------------------------------------------------------===//

using IntegerFunction = APInt (*)(const APInt &, const APInt &);

/// The result is sign-extended or truncated to its type.
static IntegerFunction getIntegerFunction(Operation *op) {
  using namespace arith;
#define PKB_CASE(Op, value)                                                    \
  if (isa<Op>(op))                                                             \
  return [](const APInt &a, const APInt &b) -> APInt { return value; }
  PKB_CASE(AddIOp, a + b);
  PKB_CASE(SubIOp, a - b);
  PKB_CASE(MulIOp, (a * b));
  PKB_CASE(DivSIOp, b.isZero() ? b : a.sdiv(b));
  PKB_CASE(RemSIOp, b.isZero() ? b : a.srem(b));
  PKB_CASE(MinSIOp, llvm::APIntOps::smin(a, b));
  PKB_CASE(MaxSIOp, llvm::APIntOps::smax(a, b));
  PKB_CASE(AndIOp, (a & b));
  PKB_CASE(OrIOp, a | b);
  PKB_CASE(XOrIOp, a ^ b);
  PKB_CASE(ShLIOp, a.shl(b.urem(a.getBitWidth())));
  PKB_CASE(ShRSIOp, a.ashr(b.urem(a.getBitWidth())));
  PKB_CASE(ShRUIOp, a.lshr(b.urem(a.getBitWidth())));
  PKB_CASE(math::AbsIOp, a.abs());
  PKB_CASE(ExtSIOp, a);
  PKB_CASE(ExtUIOp, a.zext(64));
  PKB_CASE(TruncIOp, a);
#undef PKB_CASE
  return nullptr;
}

static LogicalResult evaluateOnIntegers(Operation *op, Inputs inputs,
                                        Array &result) {
  auto at = [&](const Array *input, int64_t i) {
    return APInt(getInfo(input->getType()).bits, input->getBits(i));
  };
  const Array *a = inputs.front(), *b = inputs.back();
  if (auto comparison = dyn_cast<arith::CmpIOp>(op)) {
    for (int64_t i : llvm::seq(result.size()))
      result.setBits(
          i, applyCmpPredicate(comparison.getPredicate(), at(a, i), at(b, i)));
  } else if (isa<arith::SIToFPOp, arith::UIToFPOp>(op)) {
    auto convert = [&](auto integer) -> Widest {
      return result.isWide() ? static_cast<Widest>(integer)
                             : roundIntegerTo(result.getType(), integer);
    };
    std::vector<Widest> numbers;
    for (int64_t i : llvm::seq(result.size()))
      numbers.push_back(isa<arith::SIToFPOp>(op)
                            ? convert(at(a, i).getSExtValue())
                            : convert(at(a, i).getZExtValue()));
    result.write(numbers);
  } else if (IntegerFunction function = getIntegerFunction(op)) {
    for (int64_t i : llvm::seq(result.size()))
      result.setBits(i, function(at(a, i), at(b, i)).getSExtValue());
  } else {
    return failure();
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Any type
//===----------------------------------------------------------------------===//

LogicalResult eval::evaluatePointwise(Operation *op, Inputs inputs,
                                      Array &result) {
  if (!op->hasTrait<OpTrait::Elementwise>() || inputs.empty())
    return failure();
  const Array &first = *inputs.front();
  if (isa<arith::SelectOp>(op)) {
    for (int64_t i : llvm::seq(result.size())) {
      bool condition = first.getBits(first.getShape().empty() ? 0 : i);
      result.copy(i, *inputs[condition ? 1 : 2], i);
    }
    return success();
  }
  if (isa<arith::BitcastOp>(op)) {
    result.copy(0, first.convert(/*isWide=*/false), 0, result.size());
    return success();
  }
  if (!isFloat(first.getType()))
    return evaluateOnIntegers(op, inputs, result);

  LogicalResult known = failure();
  withReal(first, [&]<typename T>(T) {
    known = evaluateOnFloats<T>(op, inputs, result);
  });
  return known;
}
