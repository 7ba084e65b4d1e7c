//===- LowerScaledGemms.cpp - Chooses how narrow floats are multiplied ----===//

#include "../Counts/Runs.h"

#include "pkb/Architecture.h"
#include "pkb/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_LOWERSCALEDGEMMSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

static Value bitcast(GraphBuilder &b, Value tensor, Type element) {
  return arith::BitcastOp::create(
      b, RankedTensorType::get(getShape(tensor), element), tensor);
}

/// The 4-bit floats in the high halves of `bytes`, in f32. With their sign kept
/// apart, their bits are those of an f8E4M3FN that is 64 times smaller.
static Value decodeHighHalves(GraphBuilder &b, Value bytes) {
  constexpr auto kMask = static_cast<int8_t>(0b1001'1100);
  Value spread = b.apply<arith::AndIOp>(
      b.apply<arith::ShRSIOp>(bytes, b.constant(bytes, 2)),
      b.constant(bytes, kMask));
  Value small = b.convert(bitcast(b, spread, b.getType<Float8E4M3FNType>()),
                          b.getF32Type());
  return b.apply<arith::MulFOp>(small, b.constant(small, 64));
}

/// An f8E8M0FNU is the exponent of an f32. The least is subnormal there and the
/// greatest is NaN, and both take the fraction's first bit.
static Value decodePowers(GraphBuilder &b, Value powers) {
  Value exponents = arith::ExtUIOp::create(
      b, RankedTensorType::get(getShape(powers), b.getI32Type()),
      bitcast(b, powers, b.getI8Type()));
  auto number = [&](int64_t value) { return b.fill(exponents, value); };
  auto isExponent = [&](int64_t value) -> Value {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, exponents,
                                 number(value));
  };
  Value isEnd = b.apply<arith::OrIOp>(isExponent(0), isExponent(255));
  Value fraction = b.apply<arith::SelectOp>(isEnd, number(1 << 22), number(0));
  Value shifted = b.apply<arith::ShLIOp>(exponents, number(23));
  return bitcast(b, b.apply<arith::OrIOp>(shifted, fraction), b.getF32Type());
}

/// The scale of each byte of an operand of `shape`, in f32, or of each line
/// along the axes that have just one.
static Value spreadScales(GraphBuilder &b, Value scales,
                          ArrayRef<int64_t> shape) {
  Type element = getElementTypeOrSelf(scales);
  int64_t block = ScaledGemmOp::getBlock(scales);
  for (int64_t axis : llvm::seq(std::ssize(shape))) {
    SmallVector<int64_t> blocks(getShape(scales));
    if (blocks[axis] == 1 || blocks[axis] == shape[axis])
      continue;
    SmallVector<int64_t> flat = blocks;
    flat[axis] *= block;
    int64_t &within = *blocks.insert(blocks.begin() + axis + 1, 1);
    scales = b.reshape(scales, blocks);
    within = block;
    scales = b.slice(b.reshape(b.broadcast(scales, blocks), flat), axis, 0,
                     shape[axis]);
  }
  if (isa<Float8E8M0FNUType>(element))
    return decodePowers(b, scales);
  return element.isF32()
             ? scales
             : b.apply<math::AbsFOp>(b.convert(scales, b.getF32Type()));
}

/// The numbers that the left (0) or right (1) operand stands for. Of 4-bit
/// floats, all low halves come first: the order along K is free as long as both
/// operands agree.
static Value dequantize(GraphBuilder &b, ScaledGemmOp op, int64_t side,
                        Type element) {
  Value bytes = op->getOperand(side);
  Value scales = spreadScales(b, op->getOperand(2 + side), getShape(bytes));
  auto scale = [&](Value numbers) {
    return b.convert(b.apply<arith::MulFOp>(numbers, scales), element);
  };
  if (getElementTypeOrSelf(bytes).isFloat())
    return scale(b.convert(bytes, b.getF32Type()));
  Value low = b.apply<arith::ShLIOp>(bytes, b.constant(bytes, 4));
  bool endsInK = side == 0 ? !op.getTransposeLhs() : op.getTransposeRhs();
  return b.concat(
      {scale(decodeHighHalves(b, low)), scale(decodeHighHalves(b, bytes))},
      std::ssize(getShape(bytes)) - (endsInK ? 1 : 2));
}

static Value multiplyDequantized(GraphBuilder &b, ScaledGemmOp op, Value ends,
                                 Type element) {
  Value lhs = dequantize(b, op, 0, element);
  Value rhs = dequantize(b, op, 1, element);
  return GemmOp::create(b, op.getType().clone(element), lhs, rhs,
                        op.getTransposeLhs(), op.getTransposeRhs(),
                        /*plus=*/nullptr, ends);
}

static Value multiplyWithScales(GraphBuilder &b, ScaledGemmOp op, Value ends) {
  SmallVector<Value> tensors(op->getOperands().take_front(4));
  for (auto [index, tensor] : llvm::enumerate(tensors))
    if (index % 2 == 0 ? op.getTransposeLhs() : !op.getTransposeRhs())
      tensor = b.transpose(tensor);
  auto gemm = GemmOp::create(b, op.getType(), tensors[0], tensors[1],
                             /*transposeLhs=*/false,
                             /*transposeRhs=*/true, /*plus=*/nullptr, ends);
  gemm.getExtrasMutable().slice(0, 0).assign(ArrayRef(tensors).drop_front(2));
  return gemm;
}

static void lower(ScaledGemmOp op) {
  auto b = GraphBuilder::decomposing(op);
  Value ends =
      op.getSizes() ? findEnds(b, op.getSizes(), op.getCapacity()) : nullptr;
  Type element = op.getType().getElementType();
  Value product;
  if (element.isBF16()) {
    // A microscaled number has at most 6 significant bits, so bf16 holds it.
    product = op.isMicroscaled() && !Architecture::of(op).hasMicroscales()
                  ? multiplyDequantized(b, op, ends, element)
                  : multiplyWithScales(b, op, ends);
    product.getDefiningOp()->setDiscardableAttrs(
        op->getDiscardableAttrDictionary());
  } else {
    product =
        b.convert(multiplyDequantized(b, op, ends, b.getF32Type()), element);
  }
  op.replaceAllUsesWith(product);
  op.erase();
}

namespace {
struct LowerScaledGemms
    : pkb::impl::LowerScaledGemmsPassBase<LowerScaledGemms> {
  void runOnOperation() override { getOperation().walk(lower); }
};
} // namespace
