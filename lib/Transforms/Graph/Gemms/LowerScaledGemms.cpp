//===- LowerScaledGemms.cpp - Chooses how 8-bit floats are multiplied -----===//

#include "../Counts/Runs.h"

#include "pkb/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_LOWERSCALEDGEMMSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// The numbers that 8-bit `elements` stand for, in f32.
static Value dequantize(GraphBuilder &b, Value elements, Value scales) {
  ArrayRef<int64_t> shape = getShape(elements);
  for (int64_t axis : llvm::seq(std::ssize(shape))) {
    SmallVector<int64_t> blocks(getShape(scales));
    if (blocks[axis] == 1 || blocks[axis] == shape[axis])
      continue;
    SmallVector<int64_t> flat = blocks;
    flat[axis] *= ScaledGemmOp::kBlock;
    int64_t &within = *blocks.insert(blocks.begin() + axis + 1, 1);
    scales = b.reshape(scales, blocks);
    within = ScaledGemmOp::kBlock;
    scales = b.slice(b.reshape(b.broadcast(scales, blocks), flat), axis, 0,
                     shape[axis]);
  }
  return b.apply<arith::MulFOp>(b.convert(elements, b.getF32Type()), scales);
}

static void lower(ScaledGemmOp op) {
  auto b = GraphBuilder::decomposing(op);
  Value ends =
      op.getSizes() ? findEnds(b, op.getSizes(), op.getCapacity()) : nullptr;
  RankedTensorType type = op.getType();
  if (!type.getElementType().isBF16()) {
    Value lhs = dequantize(b, op.getLhs(), op.getLhsScales());
    Value rhs = dequantize(b, op.getRhs(), op.getRhsScales());
    Value sums = GemmOp::create(b, type.clone(b.getF32Type()), lhs, rhs,
                                op.getTransposeLhs(), op.getTransposeRhs(),
                                /*plus=*/nullptr, ends);
    op.replaceAllUsesWith(b.convert(sums, type.getElementType()));
    return op.erase();
  }

  SmallVector<Value> tensors(op->getOperands().take_front(4));
  for (auto [index, tensor] : llvm::enumerate(tensors))
    if (index % 2 == 0 ? op.getTransposeLhs() : !op.getTransposeRhs())
      tensor = b.transpose(tensor);
  auto gemm =
      GemmOp::create(b, type, tensors[0], tensors[1], /*transposeLhs=*/false,
                     /*transposeRhs=*/true, /*plus=*/nullptr, ends);
  gemm.getExtrasMutable().slice(0, 0).assign(ArrayRef(tensors).drop_front(2));
  gemm->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  op.replaceAllUsesWith(gemm.getResult());
  op.erase();
}

namespace {
struct LowerScaledGemms
    : pkb::impl::LowerScaledGemmsPassBase<LowerScaledGemms> {
  void runOnOperation() override { getOperation().walk(lower); }
};
} // namespace
