//===- FoldCasts.cpp - Keeps floats narrow where that changes nothing -----===//

#include "Simplify.h"

#include "pkb/Passes.h"
#include "pkb/Rounding.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_FOLDCASTSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

static bool isLayout(Operation *op) {
  return isa_and_present<ViewOp, ReshapeOp, tensor::ConcatOp>(op);
}

/// The type that the first elements of `tensor` were widened from, or null.
static Type findNarrowType(Value tensor) {
  while (isLayout(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  auto widening = tensor.getDefiningOp<arith::ExtFOp>();
  return widening ? getElementTypeOrSelf(widening.getIn()) : nullptr;
}

/// The same numbers as `tensor` in a narrower type, or null unless they are
/// known to fit. It looks through `depth` layout ops, since concats fan out.
static Value narrow(GraphBuilder &b, Value tensor, Type element,
                    int depth = 3) {
  auto type = cast<RankedTensorType>(tensor.getType()).clone(element);
  APFloat number(0.0);
  if (matchPattern(tensor, m_ConstantFloat(&number))) {
    bool isRounded = false;
    number.convert(cast<FloatType>(element).getFloatSemantics(),
                   APFloat::rmNearestTiesToEven, &isRounded);
    if (isRounded || number.isNaN())
      return nullptr;
    return arith::ConstantOp::create(b, DenseElementsAttr::get(type, number));
  }
  Operation *op = tensor.getDefiningOp();
  if (isa_and_present<arith::ExtFOp>(op))
    return op->getOperand(0).getType() == type && !widensSums(op)
               ? op->getOperand(0)
               : nullptr;
  if (!isLayout(op) || depth == 0)
    return nullptr;
  SmallVector<Value> sources(op->getOperands());
  for (Value &source : sources)
    if (!(source = narrow(b, source, element, depth - 1)))
      return nullptr;
  Operation *layout = b.clone(*op);
  layout->setOperands(sources);
  layout->getResult(0).setType(type);
  return layout->getResult(0);
}

/// Whether doing `op` in a wider type and rounding gives the bits of the 16-bit
/// op. Rounding twice is harmless in these, as f32 has over twice the digits.
static bool roundsAsIfNarrow(Operation *op) {
  using namespace arith;
  return isa_and_present<AddFOp, SubFOp, MulFOp, NegFOp, MaximumFOp, MinimumFOp,
                         SelectOp, math::AbsFOp>(op);
}

static Value fold(GraphBuilder &b, arith::TruncFOp rounding) {
  Type element = getElementTypeOrSelf(rounding);
  if (Value same = narrow(b, rounding.getIn(), element))
    return same;
  Operation *op = rounding.getIn().getDefiningOp();
  if (element.getIntOrFloatBitWidth() != 16 || !roundsAsIfNarrow(op) ||
      !op->hasOneUse())
    return nullptr;
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return getElementTypeOrSelf(operand).isInteger(1)
               ? operand
               : narrow(b, operand, element);
  });
  if (llvm::is_contained(operands, Value()))
    return nullptr;
  return b.repeat(op, operands, element);
}

static Value fold(GraphBuilder &b, CollectiveOpInterface op) {
  auto merge = op.getInput().getDefiningOp<MergeOp>();
  SmallVector<Value> inputs((merge ? merge : op.getOperation())->getOperands());
  Type element = findNarrowType(inputs.front());
  if (!element || op.getCombiner())
    return nullptr;
  for (Value &input : inputs)
    if (!(input = narrow(b, input, element)))
      return nullptr;
  if (merge)
    inputs = {MergeOp::create(b, merge.getLoc(), merge.getType().clone(element),
                              inputs, merge.getRanks())};

  auto wide = cast<RankedTensorType>(op->getResult(0).getType());
  Operation *moved = b.clone(*op);
  moved->setOperands(inputs);
  moved->getResult(0).setType(wide.clone(element));
  return b.convert(moved->getResult(0), wide.getElementType());
}

namespace {
struct FoldCasts : pkb::impl::FoldCastsPassBase<FoldCasts> {
  void runOnOperation() override {
    Block &body = getOperation().front();
    for (Operation &op : body) {
      GraphBuilder b(op.getLoc(), &op);
      Value folded;
      if (auto collective = dyn_cast<CollectiveOpInterface>(op))
        folded = fold(b, collective);
      else if (isa<arith::TruncFOp>(op) && isPointwise(&op))
        folded = fold(b, cast<arith::TruncFOp>(op));
      if (folded)
        op.getResult(0).replaceAllUsesWith(folded);
    }
    eraseDeadOps(body);
  }
};
} // namespace
