//===- Recipe.cpp - What it costs to compute a value again ----------------===//

#include "Recipe.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Passes.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::pkb;

/// Costs count simple instructions for each element. An H100 runs about eight
/// in the time that it moves a byte.
constexpr int64_t kByteCost = 8, kFunctionCost = 12, kPreciseCost = 80;

/// No value floats that takes more than this.
constexpr int64_t kMaxFloatingOps = 48, kMaxFloatingLoads = 6;

int64_t pkb::getMoveCost(Value value) {
  return kByteCost *
         llvm::divideCeilSigned(
             getElementTypeOrSelf(value).getIntOrFloatBitWidth(), 8);
}

bool pkb::repeatsRows(Operation *op) {
  auto view = dyn_cast<ViewOp>(op);
  if (!view || view.getAxes().empty())
    return false;
  return llvm::any_of(llvm::zip(getShape(view), view.getAxes().drop_back()),
                      [](auto pair) {
                        auto [size, axis] = pair;
                        return size > 1 && axis < 0;
                      });
}

Recipe Recipe::load(Value tensor, int64_t terms) {
  Recipe recipe;
  recipe.ops = terms > 1 ? terms : 0;
  recipe.cost = getMoveCost(tensor) * terms;
  recipe.loads.insert(tensor);
  return recipe;
}

void Recipe::add(const Recipe &operand) {
  level = std::max(level, operand.level);
  ops += operand.ops;
  cost += operand.cost;
  loads.insert_range(operand.loads);
  isDense &= operand.isDense;
  hasConcat |= operand.hasConcat;
}

void Recipe::apply(Operation *op) {
  auto view = dyn_cast<ViewOp>(op);
  if (isPointwise(op)) {
    bool isFunction = isa<math::MathDialect>(op->getDialect()) ||
                      isa<arith::DivFOp, arith::DivSIOp, arith::RemSIOp>(op);
    ops += 1;
    cost += op->hasAttr(kPreciseAttrName) ? kPreciseCost
            : isFunction                  ? kFunctionCost
                                          : 1;
  } else if (isa<tensor::ConcatOp, ShardOp>(op)) {
    // An element comes from only one part.
    cost /= op->getNumOperands();
    ops += op->getNumOperands();
    hasConcat |= isa<tensor::ConcatOp>(op);
    isDense = false;
  } else if (view && !view.isReshape()) {
    isDense =
        llvm::all_of(view.getAxes(), [](int64_t axis) { return axis < 0; });
  } else {
    return;
  }
  if (isPointwise(op))
    return;

  // Other elements are other loads, and repeated ones come from a cache.
  bool repeats = view && view.getType().getNumElements() >
                             view.getSource().getType().getNumElements();
  bool loadsAnew = !loads.empty() && !repeats;
  loads.clear();
  if (loadsAnew)
    loads.insert(op->getResult(0));
  if (repeats &&
      (!repeatsRows(op) || view.getSource().getType().getNumElements() == 1))
    cost = 0;
}

/// How many ops read `tensor`. A slice counts for its share.
static double countReadings(Value tensor) {
  auto countElements = [](Value value) {
    return static_cast<double>(llvm::product_of(getShape(value)));
  };
  double readings = 0;
  for (Operation *user :
       SetVector<Operation *>(tensor.user_begin(), tensor.user_end()))
    readings += isa<ViewOp>(user)
                    ? std::min(1.0, countElements(user->getResult(0)) /
                                        countElements(tensor))
                    : 1;
  return readings;
}

bool Recipe::isWorthRepeating(Value value) const {
  // Each reading but the first would pay the cost again, and none would once
  // the value has been written.
  double readings = countReadings(value);
  return (readings - 1) * static_cast<double>(cost) <=
             (readings + 1) * static_cast<double>(getMoveCost(value)) &&
         mayFloat();
}

bool Recipe::mayFloat() const {
  return ops <= kMaxFloatingOps && loads.size() <= kMaxFloatingLoads;
}

bool Recipe::isWorthBroadcasting(ViewOp view) const {
  // A thread computes a lone number once for all its elements, and a small
  // tensor takes less time than one more phase would.
  constexpr int64_t kMaxMoves = 3, kFewOps = 12, kFewElements = 1 << 16;
  return cost <= kMaxMoves * getMoveCost(view) ||
         (view.getSource().getType().getNumElements() == 1 && ops <= kFewOps) ||
         view.getType().getNumElements() <= kFewElements;
}
