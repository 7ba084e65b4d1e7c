//===- Masks.cpp - Masks that attention has a cheaper form for ------------===//

#include "Masks.h"

#include "../Simplify/Simplify.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::pkb;
using Predicate = arith::CmpIPredicate;

/// The op that computes `tensor`, unless it is of another kind. Layout ops on
/// its result move to its operands.
template <typename Op>
static Op findUnderViews(GraphBuilder &b, Value tensor) {
  auto view = tensor.getDefiningOp<ViewOp>();
  if (!view)
    return tensor.getDefiningOp<Op>();
  auto op = view.getSource().getDefiningOp<Op>();
  if (!op || !llvm::all_of(op->getOperands(), isTensor))
    return nullptr;
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return b.view(operand, getShape(view), view.getOffsets(), view.getAxes(),
                  view.getSteps());
  });
  return b.repeat(op, operands).template getDefiningOp<Op>();
}

namespace {
struct Visibility {
  Value isVisible;
  /// Whether all hidden keys are as good as visible if there are no others.
  bool isFinite = false;
};
} // namespace

/// Where a mask leaves keys visible, unless it also adds to their scores.
static Visibility findVisible(GraphBuilder &b, Value mask) {
  if (getElementTypeOrSelf(mask).isInteger(1))
    return {mask};
  while (auto widening = findUnderViews<arith::ExtFOp>(b, mask))
    mask = widening.getIn();
  auto select = findUnderViews<arith::SelectOp>(b, mask);
  APFloat added(0.0);
  if (!select || !isTensor(select.getCondition()) ||
      !matchPattern(select.getTrueValue(), m_AnyZeroFloat()) ||
      !matchPattern(select.getFalseValue(), m_ConstantFloat(&added)) ||
      !(added.convertToDouble() <= kHidingScore))
    return {};
  return {select.getCondition(), added.isFinite()};
}

/// Whether each element of `tensor` is its index along the last axis.
static bool countsKeys(Value tensor) {
  if (!getBase(tensor).getDefiningOp<IotaOp>())
    return false;
  std::optional<Placement> place =
      Placement::rowMajor(getShape(getBase(tensor))).follow(tensor);
  return place && place->offset == 0 &&
         ArrayRef(place->strides) == ArrayRef<int64_t>{0, 0, 0, 1} &&
         llvm::isIntN(getElementTypeOrSelf(tensor).getIntOrFloatBitWidth(),
                      getShape(tensor).back());
}

void pkb::replaceMaskByLengths(AttentionOp op) {
  if (!op.getMask() || op.getLengths())
    return;
  auto b = GraphBuilder::decomposing(op);
  auto [visible, isFinite] = findVisible(b, op.getMask());
  auto compare = visible ? findUnderViews<arith::CmpIOp>(b, visible) : nullptr;
  if (!compare || (isFinite && !op.getLogSumExp().use_empty()))
    return;
  Value keys = compare.getLhs(), bounds = compare.getRhs();
  Predicate predicate = compare.getPredicate();
  if (predicate == Predicate::sgt || predicate == Predicate::sge)
    std::swap(keys, bounds);
  else if (predicate != Predicate::slt && predicate != Predicate::sle)
    return;
  auto varies = [&](int64_t axis) {
    return getShape(bounds)[axis] > 1 && variesAlong(bounds, axis);
  };
  if (!countsKeys(keys) || varies(1) || varies(2) || varies(3))
    return;

  int64_t batches = getShape(op.getKey()).front();
  bounds = b.view(bounds, batches, {0, 0, 0, 0},
                  getShape(bounds)[0] > 1 ? 0 : -1, 1);
  bounds = b.apply<arith::MinSIOp>(
      b.apply<arith::MaxSIOp>(bounds, b.constant(bounds, -1)),
      b.constant(bounds, static_cast<double>(getShape(keys).back())));
  bounds = b.convert(bounds, b.getI32Type());
  if (predicate == Predicate::sle || predicate == Predicate::sge)
    bounds = b.apply<arith::AddIOp>(bounds, b.constant(bounds, 1));
  if (isFinite) {
    Value isEmpty =
        arith::CmpIOp::create(b, Predicate::sle, bounds, b.fill(bounds, 0));
    bounds = b.apply<arith::SelectOp>(
        isEmpty, b.fill(bounds, getShape(keys).back()), bounds);
  }
  op.getMaskMutable().clear();
  op.getLengthsMutable().assign(bounds);
}
