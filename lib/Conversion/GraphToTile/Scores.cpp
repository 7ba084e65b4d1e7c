//===- Scores.cpp - Attention's scores, a tile at a time ------------------===//

#include "Scores.h"

#include "Expression.h"
#include "Operands.h"
#include "Padding.h"

#include "pkb/GraphBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace mlir;
using namespace mlir::pkb;
using arith::CmpIPredicate;
using std::numbers::log2e;

constexpr int64_t kHeadAxis = AttendOp::kHeadAxis;
constexpr int64_t kRowAxis = 2, kColumnAxis = 3;

//===----------------------------------------------------------------------===//
// Steps
//===----------------------------------------------------------------------===//

Scores::Scores(KernelEmitter &b, PhaseOp phase, const Footprint &item,
               std::optional<Int> count)
    : b(b), phase(phase), attend(getAttend(phase)), item(item),
      shape{phase.getStepAttr()[0], phase.getStepAttr()[1]},
      layout(
          tile::LayoutAttr::getAccumulator(b.getContext(), getWarps(phase))) {
  // In this order, the protocol's proof takes the count to be all keys.
  if (count)
    keys = max(min(*count, getShape(attend.getKey())[AttendOp::kTokenAxis]), 0);

  Int head = item[kHeadAxis].first;
  int64_t sharing = attend.getSharingHeads();
  heads = attend.holdsKeys() ? Span{head * sharing, sharing, sharing}
                             : Span{head / sharing, 1, 1};

  int64_t length = shape[1];
  int64_t steps = llvm::divideCeilSigned(attend.getStreamedTokens(), length);
  stepsOfHead = steps;
  if (std::optional<ArrayRef<int32_t>> starts = attend.getStarts())
    firstStep = lookUpByRank(b, *starts) / length;
  IntegerAttr diagonal = attend.getDiagonalAttr();
  if (!diagonal)
    return;
  Span rows = item[kRowAxis];
  if (attend.holdsKeys()) {
    firstStep = min(max(rows.first - diagonal.getInt(), 0) / length, steps - 1);
    stepsOfHead = steps - firstStep;
  } else {
    stepsOfHead =
        min(ceilDiv(max(rows.getEnd() + diagonal.getInt(), 1), length), steps);
  }
}

Int Scores::countSteps() const {
  Int most = stepsOfHead * heads.bound;
  if (IntegerAttr unit = phase.getPaddedStepsAttr()) {
    Int end = ceilDiv(loadRunDepth(b, phase, unit.getInt()), shape[1]);
    most = min(most, max(end - firstStep, 1) * heads.bound);
  }
  if (phase.getPaddedAxis())
    most = min(most, b.select(hasTokens(b, phase, item), most, 1));
  if (!keys)
    return most;
  return min(most, attend.holdsKeys()
                       ? b.select(b.less(item[kRowAxis].first, *keys), most, 1)
                       : ceilDiv(max(*keys, 1), shape[1]));
}

Scores::Step Scores::getStep(Int count) const {
  Int head = heads.first;
  if (phase.getPaddedSteps()) {
    // The padding's steps then come last.
    head = head + count % heads.bound;
    count = count / heads.bound;
  } else if (heads.bound > 1) {
    head = head + count / stepsOfHead;
    count = count % stepsOfHead;
  }
  Int step = firstStep + count;
  if (attend.getStarts())
    step = step % stepsOfHead;
  return {head,
          Span::piece(step * shape[1], shape[1], attend.getStreamedTokens())};
}

Footprint Scores::getStreamed(Span tokens) const {
  return {item.front(), heads, tokens, Span::whole(attend.getHeadSize())};
}

//===----------------------------------------------------------------------===//
// Masks and statistics
//===----------------------------------------------------------------------===//

IndexMap Scores::getMap(Value operand) const {
  IndexMap map = IndexMap::identity(item.size());
  if (attend.holdsKeys())
    std::swap(map.axes[kRowAxis], map.axes[kColumnAxis]);
  for (int64_t &axis : map.axes)
    if (getShape(operand)[axis] == 1)
      axis = -1;
  return map;
}

Box Scores::getBox(Value operand, const Step &step) const {
  Span head = attend.holdsKeys() ? Span{step.head, 1, 1} : item[kHeadAxis];
  return getMap(operand).apply(
      Box({item.front(), head, item[kRowAxis], step.tokens}, shape, layout));
}

void Scores::awaitSources() const {
  Footprint all{item.front(), attend.holdsKeys() ? heads : item[kHeadAxis],
                item[kRowAxis], Span::whole(attend.getStreamedTokens())};
  if (Value mask = attend.getMask())
    pkb::awaitSources(b, mask, getMap(mask).apply(all));
  if (attend.isBackward())
    for (Value statistic : {attend.getLogSumExp(), attend.getMeans()})
      awaitOperand(b, statistic, getMap(statistic).apply(all));
}

Value Scores::load(Value statistic, const Step &step) const {
  return locateOperand(b.memory, statistic).load(b, getBox(statistic, step));
}

Value Scores::getNumber(double number) const {
  Type type = b.getF32Type();
  return widenTile(b,
                   arith::ConstantOp::create(b, b.getFloatAttr(type, number)),
                   RankedTensorType::get({1, 1}, type, layout));
}

bool Scores::addsMask() const {
  return attend.getMask() &&
         isa<FloatType>(getElementTypeOrSelf(attend.getMask()));
}

Value Scores::hideUnless(Value isVisible, Value scores) const {
  auto type = cast<RankedTensorType>(scores.getType());
  isVisible = widenTile(b, isVisible, type);
  return arith::SelectOp::create(b, isVisible, scores,
                                 widenTile(b, getNumber(-INFINITY), type));
}

Value Scores::mask(Value products, const Step &step) const {
  auto type = cast<RankedTensorType>(products.getType());
  Value scores = products;
  if (Value mask = attend.getMask()) {
    Value tile = Expression(b, getBox(mask, step)).evaluate(mask);
    if (addsMask()) {
      Value added = widenTile(b, castTile(b, tile, b.getF32Type()), type);
      Value scale = getNumber(attend.getScale().convertToDouble());
      scores = math::FmaOp::create(b, scores, widenTile(b, scale, type), added);
    } else {
      scores = hideUnless(tile, scores);
    }
  }

  // A column's number within its tile is compared with a bound for each row.
  auto hideIf = [&](Value isCrossed, CmpIPredicate keeps,
                    function_ref<Value()> getBounds) {
    auto hide = [&] {
      Value columns =
          tile::IotaOp::create(b, tile::Lines::Columns, shape[1], layout);
      return hideUnless(
          combineTiles<arith::CmpIOp>(b, getBounds(), columns, keeps), scores);
    };
    scores = b.choose(isCrossed, hide, scores);
  };
  auto getRows = [&]() -> Value {
    return tile::IotaOp::create(b, tile::Lines::Rows, shape[0], layout);
  };
  Int width = keys && !attend.holdsKeys() ? *keys - step.tokens.first
                                          : step.tokens.size;
  IntegerAttr diagonal = attend.getDiagonalAttr();
  if (!diagonal || attend.holdsKeys())
    hideIf(b.less(width, shape[1]), CmpIPredicate::sgt,
           [&] { return b.i32(width); });
  if (keys && attend.holdsKeys()) {
    Int height = *keys - item[kRowAxis].first;
    auto hide = [&] {
      return hideUnless(combineTiles<arith::CmpIOp>(b, b.i32(height), getRows(),
                                                    CmpIPredicate::sgt),
                        scores);
    };
    scores = b.choose(b.less(height, shape[0]), hide, scores);
  }
  if (diagonal) {
    // The diagonal meets row 0 of the tile in this column.
    Int meeting = item[kRowAxis].first - step.tokens.first +
                  diagonal.getInt() * (attend.holdsKeys() ? -1 : 1);
    auto getBounds = [&] {
      return combineTiles<arith::AddIOp>(b, b.i32(meeting), getRows());
    };
    if (attend.holdsKeys())
      hideIf(b.less(1 - shape[0], meeting), CmpIPredicate::sle, getBounds);
    else
      // The end of the keys bounds a row on the same side.
      hideIf(b.less(min(meeting, width - 1), shape[1] - 1), CmpIPredicate::sge,
             [&] {
               return combineTiles<arith::MinSIOp>(b, b.i32(width - 1),
                                                   getBounds());
             });
  }
  return scores;
}

//===----------------------------------------------------------------------===//
// Weights
//===----------------------------------------------------------------------===//

double Scores::getUnit() const {
  return addsMask() ? 1 : attend.getScale().convertToDouble();
}

Value Scores::times(Value tile, double number) const {
  return combineTiles<arith::MulFOp>(b, tile, getNumber(number));
}

static Value exp2(Emitter &b, Value exponents) {
  return math::Exp2Op::create(b, exponents, arith::FastMathFlags::afn);
}

/// `exp2(scores * factor - shift)`, with one rounding of the exponent.
static Value exp2(Emitter &b, Value scores, Value factor, Value shift) {
  auto type = cast<RankedTensorType>(scores.getType());
  return exp2(b, math::FmaOp::create(
                     b, scores, widenTile(b, factor, type),
                     widenTile(b, arith::NegFOp::create(b, shift), type)));
}

/// An added mask may be the lowest float, which only a difference cancels.
bool Scores::subtractsFirst() const {
  return addsMask() || getUnit() * log2e > 1;
}

/// The rounding of a peak's product is the same for its whole row, and so
/// cancels. But that of a huge peak could overflow the weights. Such a row's
/// scores lie so far apart that a factor of 1, which is exact, does as well.
Value Scores::getFactors(Value peaks) const {
  constexpr double kHuge = 1 << 28;
  double factor = getUnit() * log2e;
  auto type = cast<RankedTensorType>(peaks.getType());
  Value isHuge = combineTiles<arith::CmpFOp>(
      b, math::AbsFOp::create(b, times(peaks, factor)), getNumber(kHuge),
      arith::CmpFPredicate::OGE);
  return arith::SelectOp::create(b, isHuge, widenTile(b, getNumber(1), type),
                                 widenTile(b, getNumber(factor), type));
}

Value Scores::getShifts(Value peaks) const {
  return arith::MulFOp::create(b, peaks, getFactors(peaks));
}

Value Scores::weigh(Value scores, Value peaks) const {
  if (!subtractsFirst())
    return exp2(b, scores, getFactors(peaks), getShifts(peaks));
  return exp2(b, times(combineTiles<arith::SubFOp>(b, scores, peaks),
                       getUnit() * log2e));
}

Value Scores::rescale(Value earlier, Value peaks) const {
  if (subtractsFirst())
    return weigh(earlier, peaks);
  return exp2(
      b, combineTiles<arith::SubFOp>(b, getShifts(earlier), getShifts(peaks)));
}

Value Scores::normalize(Value scores, Value logSumExp) const {
  // A finite shift leaves hidden scores at minus infinity.
  Value shifts = combineTiles<arith::MaximumFOp>(
      b, times(logSumExp, addsMask() ? 1 : log2e), getNumber(kLowest));
  return addsMask() ? weigh(scores, shifts)
                    : exp2(b, scores, getNumber(getUnit() * log2e), shifts);
}
