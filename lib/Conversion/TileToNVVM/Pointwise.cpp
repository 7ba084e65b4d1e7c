//===- Pointwise.cpp - Upstream maths that needs more than a new type -----===//
//
// LLVM has no 8-bit floats, so they are `i8` here, and its casts to integers
// leave what overflows undefined. All other pointwise ops stay as they are.
//
//===----------------------------------------------------------------------===//

#include "KernelLowering.h"

#include "pkb/Passes.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;
using arith::CmpFPredicate;

static bool isFP8(Type type) { return type.isFloat(8); }

static VectorType withElement(Value vector, Type element) {
  return cast<VectorType>(vector.getType()).clone(element);
}

bool tile::isHardwareExp2(Operation *op) {
  auto power = dyn_cast<math::Exp2Op>(op);
  return power && power.getFastmath() == arith::FastMathFlags::afn &&
         isRegisterTile(power.getType()) &&
         getElementTypeOrSelf(power.getType()).isF32();
}

void KernelLowering::lowerPointwise(Operation &op) {
  Value result = op.getResult(0);
  Type type = convertType(result.getType());
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    TypedAttr value = constant.getValue();
    if (auto all = dyn_cast<SplatElementsAttr>(value))
      value = all.getSplatValue<TypedAttr>();
    return mapping.map(result, getFilled(type, value));
  }
  if (isHardwareExp2(&op))
    return mapping.map(result, approximate("ex2.approx.ftz", op));
  if (isa<arith::DivFOp>(op) && op.hasAttr(kApproximateAttrName) &&
      isa<VectorType>(type) && getElementTypeOrSelf(type).isF32())
    return mapping.map(result, approximate("div.full", op));
  if (!isa<arith::ExtFOp, arith::FPToSIOp, arith::TruncFOp>(op)) {
    Operation *clone = lowerUpstream(op);
    if (clone->removeAttr(kPreciseAttrName))
      mapping.map(result, computeInF64(clone));
    return;
  }

  Type from = getElementTypeOrSelf(op.getOperand(0));
  Type to = getElementTypeOrSelf(result);
  bool isScalar = !isa<VectorType>(type);
  Value value = get(op.getOperand(0));
  if (isScalar)
    value = pack(value);
  if (isa<arith::FPToSIOp>(op)) {
    value = convertFloats(value, from, from.isF64() ? from : getF32Type());
    value = LLVM::CallIntrinsicOp::create(*this, withElement(value, to),
                                          getStringAttr("llvm.fptosi.sat"),
                                          ValueRange(value))
                .getResult(0);
  } else {
    value = convertFloats(value, from, to);
  }
  mapping.map(result, isScalar ? extract(value, 0) : value);
}

/// A scalar or a vector of `type`, all of whose elements are `element`.
Value KernelLowering::getFilled(Type type, TypedAttr element) {
  if (isFP8(element.getType()))
    element = getIntegerAttr(
        getI8Type(), cast<FloatAttr>(element).getValue().bitcastToAPInt());
  if (auto vector = dyn_cast<VectorType>(type))
    element = DenseElementsAttr::get(vector, Attribute(element));
  return arith::ConstantOp::create(*this, element);
}

Value KernelLowering::approximate(StringRef instruction, Operation &op) {
  auto operands = llvm::map_to_vector<2>(
      op.getOperands(), [&](Value tile) { return unpack(get(tile)); });
  Values results;
  for (size_t at : llvm::seq(operands.front().size()))
    results.push_back(
        LLVM::CallIntrinsicOp::create(
            *this, getF32Type(), getStringAttr("llvm.nvvm." + instruction),
            llvm::map_to_vector(operands,
                                [&](const Values &all) { return all[at]; }))
            .getResult(0));
  return pack(results);
}

Value KernelLowering::computeInF64(Operation *op) {
  Value result = op->getResult(0);
  Type narrow = result.getType(), wide = getF64Type();
  if (auto vector = dyn_cast<VectorType>(narrow))
    wide = vector.clone(wide);
  setInsertionPoint(op);
  for (OpOperand &operand : op->getOpOperands())
    operand.set(arith::ExtFOp::create(*this, wide, operand.get()));
  result.setType(wide);
  setInsertionPointAfter(op);
  return arith::TruncFOp::create(*this, narrow, result);
}

/// Rounds at most once.
Value KernelLowering::convertFloats(Value vector, Type from, Type to) {
  Type f32 = getF32Type();
  if (from == to)
    return vector;
  if (isFP8(from))
    return convertFloats(decodeFP8(vector, from), getF16Type(), to);
  if (isFP8(to))
    return encodeFP8(from.isF64() ? roundToOdd(vector)
                                  : convertFloats(vector, from, f32),
                     to);
  if (from.isBF16() && to.isF32() &&
      cast<VectorType>(vector.getType()).getNumElements() % 2 == 0)
    return widenBF16(vector);
  if (from.getIntOrFloatBitWidth() < to.getIntOrFloatBitWidth())
    return arith::ExtFOp::create(*this, withElement(vector, to), vector);
  if (from.getIntOrFloatBitWidth() > to.getIntOrFloatBitWidth())
    return arith::TruncFOp::create(*this, withElement(vector, to), vector);
  return convertFloats(convertFloats(vector, from, f32), f32, to);
}

/// A bf16 is the upper half of an f32. `cvt` would take two instructions for
/// the upper one of a pair, where a mask is enough.
Value KernelLowering::widenBF16(Value vector) {
  Value pairs = reinterpret(vector, getI32Type());
  auto type = cast<VectorType>(pairs.getType());
  Value lower = arith::ShLIOp::create(*this, pairs,
                                      getFilled(type, getI32IntegerAttr(16)));
  Value upper = arith::AndIOp::create(
      *this, pairs, getFilled(type, getI32IntegerAttr(-(1 << 16))));
  SmallVector<int32_t> order;
  for (int32_t pair : llvm::seq<int32_t>(type.getNumElements()))
    order.append({pair, pair + static_cast<int32_t>(type.getNumElements())});
  return reinterpret(LLVM::ShuffleVectorOp::create(*this, lower, upper, order),
                     getF32Type());
}

/// Takes f64 to f32 towards zero, and sets the last bit of what was not exact.
/// Rounding that to fewer bits gives what rounding the f64 would.
Value KernelLowering::roundToOdd(Value vector) {
  Value nearest = convertFloats(vector, getF64Type(), getF32Type());
  Value found = math::AbsFOp::create(
      *this, convertFloats(nearest, getF32Type(), getF64Type()));
  Value wanted = math::AbsFOp::create(*this, vector);
  Value bits = reinterpret(nearest, getI32Type());
  auto oneIf = [&](CmpFPredicate predicate) -> Value {
    return arith::ExtUIOp::create(
        *this, bits.getType(),
        arith::CmpFOp::create(*this, predicate, found, wanted));
  };
  bits = arith::SubIOp::create(*this, bits, oneIf(CmpFPredicate::OGT));
  bits = arith::OrIOp::create(*this, bits, oneIf(CmpFPredicate::ONE));
  return reinterpret(bits, getF32Type());
}

/// The hardware stops at the largest number. In both formats the next code is
/// what PyTorch gives for an overflow: NaN in e4m3, and infinity in e5m2.
Value KernelLowering::encodeFP8(Value vector, Type type) {
  Values elements = unpack(vector), pairs;
  int64_t count = std::ssize(elements);
  for (int64_t low = 0; low < count; low += 2)
    pairs.push_back(NVVM::ConvertF32x2ToF8x2Op::create(
        *this, getI16Type(), elements[std::min(low + 1, count - 1)],
        elements[low], NVVM::FPRoundingMode::RN,
        NVVM::SaturationMode::SATFINITE,
        /*relu=*/false, type));
  Value codes =
      rearrange(reinterpret(pack(pairs), getI8Type()), count, std::identity());

  // Half-way to the next number, a tie goes to the even one: e4m3's largest,
  // but not e5m2's.
  bool isE4M3 = isa<Float8E4M3FNType>(type);
  Value halfWay =
      getFilled(vector.getType(), getF32FloatAttr(isE4M3 ? 464 : 61440));
  Value overflows = arith::CmpFOp::create(
      *this, isE4M3 ? CmpFPredicate::OGT : CmpFPredicate::OGE,
      math::AbsFOp::create(*this, vector), halfWay);
  return arith::AddIOp::create(
      *this, codes, arith::ExtUIOp::create(*this, codes.getType(), overflows));
}

/// Gives f16, which holds every number of both formats.
Value KernelLowering::decodeFP8(Value vector, Type type) {
  int64_t count = cast<VectorType>(vector.getType()).getNumElements();
  Values elements;
  for (int64_t low = 0; low < count; low += 2) {
    Value pair = rearrange(
        vector, 2, [&](int64_t at) { return std::min(low + at, count - 1); });
    elements.append(unpack(NVVM::ConvertF8x2ToF16x2Op::create(
        *this, withElement(pair, getF16Type()), pair, /*relu=*/false, type)));
  }
  return pack(ArrayRef(elements).take_front(count));
}
