//===- Scores.h - Attention's scores, a tile at a time ----------*- C++ -*-===//
//
// The rows of a tile of scores are the tokens that an item holds, and its
// columns are a step's worth of those that stream by. So for the gradients of
// the keys and values, the tile is the scores' transpose.
//
// A causal item skips the steps in which all is hidden, and compares indices
// only in those that the diagonal crosses. With queries down and steps across:
//
//   item 0   ?  .  .        #  all is visible
//   item 1   #  ?  .        ?  compared
//   item 2   #  #  ?        .  skipped
//
//===----------------------------------------------------------------------===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_SCORES_H
#define PKB_CONVERSION_GRAPHTOTILE_SCORES_H

#include "Lowering.h"

namespace mlir::pkb {

/// A pointwise op on tiles, of which compact ones are first repeated.
template <typename Op, typename... Attributes>
Value combineTiles(Emitter &b, Value lhs, Value rhs, Attributes... attributes) {
  lhs = widenTile(b, lhs, cast<RankedTensorType>(rhs.getType()));
  rhs = widenTile(b, rhs, cast<RankedTensorType>(lhs.getType()));
  return Op::create(b, attributes..., lhs, rhs);
}

/// The scores of one item of an `attention` phase. They are held without their
/// scale, which rides in the exponent, unless a mask is added to them.
class Scores {
public:
  /// The head and the tokens of the streamed operands in one step.
  struct Step {
    Int head;
    Span tokens;
  };

  static constexpr double kLowest = std::numeric_limits<float>::lowest();

  /// If the op has lengths, `count` is that of the item's batch.
  Scores(KernelEmitter &b, PhaseOp phase, const Footprint &item,
         std::optional<Int> count);

  /// At least one.
  Int countSteps() const;
  Step getStep(Int count) const;
  /// All that the steps may read of a streamed operand, but for the `tokens`.
  Footprint getStreamed(Span tokens) const;

  /// Waits for the statistics, and for what the mask is computed from.
  void awaitSources() const;

  /// A statistic of each query, as a compact tile. It is 0 past the last.
  Value load(Value statistic, const Step &step) const;
  /// Turns a step's products into scores: minus infinity where they are hidden.
  Value mask(Value products, const Step &step) const;
  /// `exp(scores - peaks)`, but for a factor near 1 that a row's peak decides.
  Value weigh(Value scores, Value peaks) const;
  /// What makes such weights for `earlier` peaks relative to new `peaks`.
  Value rescale(Value earlier, Value peaks) const;
  /// `exp(scores - logSumExp)`, for true values of the latter.
  Value normalize(Value scores, Value logSumExp) const;
  /// What to multiply scores by to get their true values.
  double getUnit() const;

  /// A tile of one f32.
  Value getNumber(double number) const;
  Value times(Value tile, double number) const;

private:
  /// From the axes of a tile of scores to those of a statistic or the mask.
  IndexMap getMap(Value operand) const;
  Box getBox(Value operand, const Step &step) const;
  Value hideUnless(Value isVisible, Value scores) const;
  bool addsMask() const;

  /// Unless it does, an exponent is `score * factor - shift`: one instruction.
  bool subtractsFirst() const;
  Value getFactors(Value peaks) const;
  Value getShifts(Value peaks) const;

  KernelEmitter &b;
  mutable PhaseOp phase;
  mutable AttendOp attend;
  Footprint item;
  std::optional<Int> keys;
  std::array<int64_t, 2> shape;
  tile::LayoutAttr layout;
  /// The streamed heads, and the steps that are taken in each.
  Span heads;
  Int firstStep = 0, stepsOfHead;
};

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_SCORES_H
