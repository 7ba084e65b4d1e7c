//===- AttentionPhase.cpp - A phase anchored on attention -----------------===//
//
// The roles are a GEMM's. The load role puts an item's own rows in shared
// memory once, and then streams two operands past them, each through a ring:
//
//           ---- held ----->
//   load    ---- first ---->    compute ---- stored ----> courier
//           ---- second --->
//
// In each step the compute role multiplies held by streamed rows, turns those
// scores into weights in its registers, and multiplies them by streamed rows
// again, into sums that it keeps to the end.
//
// If data decides how many keys there are, the load role reads that, and leaves
// it in a note beside the held rows.
//
// If a tile is narrower than a head, the operands lie in blocks of its width.
// The scores go through all blocks, from the tile's own, and the sums take only
// that one.
//
//===----------------------------------------------------------------------===//

#include "Expression.h"
#include "Operands.h"
#include "Padding.h"
#include "Ring.h"
#include "Scores.h"

#include "pkb/GraphBuilder.h"
#include "pkb/Machine.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::pkb;
using Values = Emitter::Values;

namespace {
/// An operand, and the blocks of shared memory that it passes through.
struct Operand {
  Value value;
  Values blocks;
};

/// A role's places in the rings.
struct Turns {
  explicit Turns(MutableArrayRef<Int> all) : held(all[0]), streamed(all[1]) {}

  Int &held, &streamed;
};

/// What the softmax knows of each row so far: its greatest score, and the sum
/// of the weights, which are relative to that.
struct RunningSoftmax {
  /// Takes in a step's scores. Returns their weights, and the factor that makes
  /// earlier weights relative to the new peaks.
  std::pair<Value, Value> add(Emitter &b, const Scores &scores, Value tile);

  Value peaks, totals;
};

class AttentionEmitter {
public:
  AttentionEmitter(KernelEmitter &b, PhaseOp phase);

  void emit();

private:
  Operand declare(Value value, int64_t slots, int64_t tokens);
  int64_t countBytes(int64_t tokens) const {
    return tokens * blocks * columns * 2;
  }
  Type getSumType(int64_t width) const {
    return b.getType<tile::AccumulatorType>(rows, width);
  }
  RankedTensorType getTileType(int64_t width, Type of) const {
    return RankedTensorType::get({rows, width}, of, layout);
  }

  void copy(const Operand &operand, Footprint at, const Ring &ring, Int turn);
  void load(const Footprint &item, Turns turns);

  std::optional<Int> readKeys();
  /// Starts the product of a held and a streamed operand, once that has landed.
  /// It is added to `sum`, if there is one.
  Value startScores(int side, Int turn, Value sum = nullptr);
  /// Starts to add `weights` times a streamed operand to `sums`.
  Value startSums(Value weights, int side, Int turn, Value sums);
  /// Waits for a product, but not for `pending` later ones.
  Value finish(Value product, int64_t pending = 0);
  Value getZeroSums(const Scores &scores) {
    return widenTile(b, scores.getNumber(0), getTileType(columns, element));
  }

  /// Each returns a tile in f32 for each result.
  Values computeOutput(const Scores &scores, Turns turns);
  Values computeGradients(const Scores &scores, Turns turns);
  void write(const Footprint &item, ValueRange tiles);

  KernelEmitter &b;
  PhaseOp phase;
  AttendOp attend;
  Type element;
  int64_t rows, columns, length, blocks, warps;
  tile::LayoutAttr layout;

  Ring heldRing;
  std::array<Ring, 2> rings;
  SmallVector<Operand, 2> held, streamed;
  Value note;
};
} // namespace

AttentionEmitter::AttentionEmitter(KernelEmitter &b, PhaseOp phase)
    : b(b), phase(phase), attend(getAttend(phase)),
      element(getElementTypeOrSelf(attend.getQuery())),
      rows(phase.getTileAttr()[0]), columns(phase.getTileAttr()[1]),
      length(phase.getStepAttr()[1]),
      blocks(llvm::divideCeilSigned(attend.getHeadSize(), columns)),
      warps(getWarps(phase)),
      layout(tile::LayoutAttr::getAccumulator(b.getContext(), warps)),
      heldRing(b, 1, 1, warps),
      rings{Ring(b, phase.getStagesAttr().getInt(), 1, warps),
            Ring(b, phase.getStagesAttr().getInt(), 1, warps)} {
  for (Value value : attend.getHeld())
    held.push_back(declare(value, 1, rows));
  for (Value value : attend.getStreamed())
    streamed.push_back(declare(value, phase.getStagesAttr().getInt(), length));
  if (attend.getLengths())
    note = b.declare<tile::NotesOp>(1, 1, IntegerAttr());
}

Operand AttentionEmitter::declare(Value value, int64_t slots, int64_t tokens) {
  Operand operand{value, Values(blocks)};
  for (Value &block : operand.blocks)
    block = b.declare<tile::SharedOp>(
        MemRefType::get({slots, tokens, columns}, element), IntegerAttr());
  return operand;
}

//===----------------------------------------------------------------------===//
// The load role
//===----------------------------------------------------------------------===//

void AttentionEmitter::copy(const Operand &operand, Footprint at,
                            const Ring &ring, Int turn) {
  for (Value block : operand.blocks) {
    copyTile(b, locateOperand(b.memory, operand.value), at, block,
             ring.getSlot(turn), ring.getFull());
    at.back().first = (at.back().first + columns) % (blocks * columns);
  }
}

void AttentionEmitter::load(const Footprint &item, Turns turns) {
  std::optional<Int> keys;
  if (Value lengths = attend.getLengths()) {
    awaitBase(b, lengths);
    keys = loadCount(b, lengths, {item.front()}, 1);
  }
  Scores scores(b, phase, item, keys);
  Sinks(b, phase, item).awaitRoom();
  awaitSources(b, phase, item);
  scores.awaitSources();

  // What different ranks send along the tokens is awaited part by part, unless
  // data decides the loop.
  int64_t tokens = attend.getStreamedTokens();
  std::array<int64_t, 2> parts{};
  if (!keys && !hasUnevenLoops(phase))
    parts = {getPartSize(b.memory, {attend, 0}),
             getPartSize(b.memory, {attend, 1})};
  Footprint ownRows = item;
  ownRows.back() = Span::whole(attend.getHeadSize());
  bool waits = false;
  for (const Operand &operand : held)
    waits |= awaitOperand(b, operand.value, ownRows);
  for (auto [operand, part] : llvm::zip_equal(streamed, parts))
    if (part == 0)
      waits |= awaitOperand(b, operand.value,
                            scores.getStreamed(Span::whole(tokens)));
  if (waits)
    tile::FenceOp::create(b, tile::FenceKind::AsyncProxy);

  heldRing.awaitEmpty(turns.held);
  if (keys)
    tile::WriteNoteOp::create(b, note, b.i32(0), b.i32(*keys));
  heldRing.markFull(turns.held, std::ssize(held) * countBytes(rows));
  for (const Operand &operand : held)
    copy(operand, item, heldRing, turns.held);
  turns.held = heldRing.next(turns.held);

  auto loadStep = [&](Int count, ValueRange carried) {
    Int turn = b.wrap(carried[0]);
    Scores::Step step = scores.getStep(count);
    for (auto [operand, ring, part] : llvm::zip_equal(streamed, rings, parts)) {
      if (part > 0)
        enterParts(b, count, step.tokens, part, tokens, [&](Span whole) {
          awaitOperand(b, operand.value, scores.getStreamed(whole));
          tile::FenceOp::create(b, tile::FenceKind::AsyncProxy);
        });
      ring.awaitEmpty(turn);
      ring.markFull(turn, countBytes(length));
      copy(operand, {item.front(), {step.head, 1, 1}, step.tokens, item.back()},
           ring, turn);
    }
    return Values{b.i32(rings[0].next(turn))};
  };
  turns.streamed = b.wrap(
      b.forRange(0, scores.countSteps(), b.i32(turns.streamed), loadStep)[0]);
}

//===----------------------------------------------------------------------===//
// The compute role
//===----------------------------------------------------------------------===//

std::optional<Int> AttentionEmitter::readKeys() {
  if (!note)
    return std::nullopt;
  return b.wrap(
      tile::ReadNoteOp::create(b, b.getI32Type(), note, b.i32(0)).getResult(0));
}

Value AttentionEmitter::startScores(int side, Int turn, Value sum) {
  rings[side].awaitFull(turn);
  for (auto [lhs, rhs] :
       llvm::zip_equal(held[side].blocks, streamed[side].blocks))
    sum = tile::MmaOp::create(b, getSumType(length), lhs,
                              /*transpose_lhs=*/false, rhs,
                              /*transpose_rhs=*/true, rings[side].getSlot(turn),
                              sum);
  return sum;
}

Value AttentionEmitter::startSums(Value weights, int side, Int turn,
                                  Value sums) {
  Type type = getSumType(columns);
  Value sum = tile::MmaSumOp::create(b, type, sums);
  return tile::MmaOp::create(
      b, type, weights, /*transpose_lhs=*/false, streamed[side].blocks.front(),
      /*transpose_rhs=*/false, rings[side].getSlot(turn), sum);
}

Value AttentionEmitter::finish(Value product, int64_t pending) {
  int64_t width = cast<tile::AccumulatorType>(product.getType()).getColumns();
  return tile::MmaResultOp::create(b, getTileType(width, b.getF32Type()),
                                   product, pending);
}

std::pair<Value, Value> RunningSoftmax::add(Emitter &b, const Scores &scores,
                                            Value tile) {
  auto reduce = [&](tile::Combiner combiner, Value source) -> Value {
    return tile::ReduceOp::create(b, combiner, tile::Lines::Rows, source);
  };
  Value earlier = peaks;
  peaks = combineTiles<arith::MaximumFOp>(b, peaks,
                                          reduce(tile::Combiner::Max, tile));
  Value factors = scores.rescale(earlier, peaks);
  Value weights = scores.weigh(tile, peaks);
  Value added = reduce(tile::Combiner::Sum, weights);
  totals = combineTiles<arith::AddFOp>(
      b, combineTiles<arith::MulFOp>(b, totals, factors), added);
  return {weights, factors};
}

/// The tensor cores add one step's values to the sums while the next step's
/// scores become weights.
Values AttentionEmitter::computeOutput(const Scores &scores, Turns turns) {
  // A peak that is finite spares the rows without a visible key a case.
  RunningSoftmax softmax{scores.getNumber(Scores::kLowest),
                         scores.getNumber(0)};
  auto weigh = [&](Int count, Int turn, Value products) {
    rings[0].markEmpty(turn);
    auto result =
        softmax.add(b, scores, scores.mask(products, scores.getStep(count)));
    // The values are awaited here, a step early, because ptxas would otherwise
    // move the wait for the last ones' product in front of the softmax.
    rings[1].awaitFull(turn);
    return result;
  };
  auto finishValues = [&](Int turn, Value product) {
    Value sums = finish(product);
    rings[1].markEmpty(turn);
    return sums;
  };
  auto carry = [&](Int turn, Value weights, Value sums) {
    return Values{b.i32(turn), castTile(b, weights, element), sums,
                  softmax.peaks, softmax.totals};
  };

  auto advance = [&](Int count, ValueRange carried) {
    Int previous = b.wrap(carried[0]), turn = rings[0].next(previous);
    softmax = {carried[3], carried[4]};
    Value products = startScores(0, turn);
    Value values = startSums(carried[1], 1, previous, carried[2]);
    auto [weights, factors] = weigh(count, turn, finish(products, 1));
    return carry(turn, weights,
                 combineTiles<arith::MulFOp>(b, finishValues(previous, values),
                                             factors));
  };
  Int turn = turns.streamed;
  Value first = weigh(0, turn, finish(startScores(0, turn))).first;
  Values last = b.forRange(1, scores.countSteps(),
                           carry(turn, first, getZeroSums(scores)), advance);
  heldRing.markEmpty(turns.held);
  turn = b.wrap(last[0]);
  Value sums = finishValues(turn, startSums(last[1], 1, turn, last[2]));
  turns.streamed = rings[0].next(turn);

  // Only a row that sees no key has a total of 0, and so are its sums.
  Value totals = last[4];
  Value shares = combineTiles<arith::DivFOp>(
      b, scores.getNumber(1),
      combineTiles<arith::MaximumFOp>(
          b, totals, scores.getNumber(std::numeric_limits<float>::min())));
  Value logarithms = math::LogOp::create(b, totals);
  Value peaks = scores.times(last[3], scores.getUnit());
  return {combineTiles<arith::MulFOp>(b, sums, shares),
          arith::AddFOp::create(b, peaks, logarithms)};
}

Values AttentionEmitter::computeGradients(const Scores &scores, Turns turns) {
  // The statistics are the item's own, or else each step's.
  auto prepare = [&](Value statistic) {
    Value own = attend.holdsKeys() ? nullptr
                                   : scores.load(statistic, scores.getStep(0));
    return [=, &scores](const Scores::Step &step) {
      return own ? own : scores.load(statistic, step);
    };
  };
  auto readLogSumExp = prepare(attend.getLogSumExp());
  auto readMeans = prepare(attend.getMeans());
  // As the start of a sum, a step's means need no registers of their own. But
  // the products then have to wait for them.
  bool startsFromMeans =
      attend.holdsKeys() && columns > hopper::kSwizzleElements;

  auto addStep = [&](Int count, ValueRange carried) {
    Int turn = b.wrap(carried[0]);
    Scores::Step step = scores.getStep(count);
    Value means = arith::NegFOp::create(b, readMeans(step)), start;
    if (startsFromMeans)
      start = tile::MmaSumOp::create(
          b, getSumType(length),
          widenTile(b, means, getTileType(length, element)));
    Value products = startScores(0, turn);
    Value differences = startScores(1, turn, start);
    Value logSumExp = readLogSumExp(step);
    Value weights = scores.normalize(
        scores.mask(finish(products, blocks), step), logSumExp);
    differences = finish(differences);
    if (!startsFromMeans)
      differences = combineTiles<arith::AddFOp>(b, differences, means);
    Value slopes = arith::MulFOp::create(b, weights, differences);

    Values sums{startSums(castTile(b, slopes, element), 0, turn, carried[1])};
    if (attend.holdsKeys())
      sums.push_back(
          startSums(castTile(b, weights, element), 1, turn, carried[2]));
    Values next{b.i32(rings[0].next(turn))};
    for (Value sum : sums)
      next.push_back(finish(sum));
    for (const Ring &ring : rings)
      ring.markEmpty(turn);
    return next;
  };
  Values sums(attend.getNumResults(), getZeroSums(scores));
  sums.insert(sums.begin(), b.i32(turns.streamed));
  sums = b.forRange(0, scores.countSteps(), sums, addStep);
  heldRing.markEmpty(turns.held);
  turns.streamed = b.wrap(sums.front());
  sums.erase(sums.begin());
  sums.front() =
      scores.times(sums.front(), attend.getScale().convertToDouble());
  return sums;
}

/// As in a GEMM's epilogue, slices of the sums change layout to fill cache
/// lines. No root takes both those and the log-sum-exp, which stays where it
/// is.
void AttentionEmitter::write(const Footprint &item, ValueRange tiles) {
  constexpr int64_t kSlice = hopper::kSwizzleElements;
  SmallVector<unsigned> ofSums, ofRows;
  for (unsigned result : llvm::seq(phase.getNumResults()))
    (llvm::is_contained(phase.getFrame(result), AttendOp::kSizeAxis) ? ofSums
                                                                     : ofRows)
        .push_back(result);
  Sinks sinks(b, phase, item);
  Box box(item, {rows, kSlice}, layout);
  if (!attend.isBackward()) {
    Expression expression(b, box);
    expression.bind(attend.getResult(1), tiles.back());
    sinks.write(ofRows, expression);
    tiles = tiles.drop_back();
  }

  Value scratch = b.declare<tile::SharedOp>(
      MemRefType::get({1, rows, kSlice}, element), IntegerAttr());
  box.layout = tile::LayoutAttr::getCoalesced(b.getContext(), warps);
  for (int64_t slice : llvm::seq(columns / kSlice)) {
    Expression expression(b, box.advance(1, slice, phase.getShape()));
    for (auto [result, sums] : llvm::zip(attend.getResults(), tiles)) {
      Value part = tile::SliceOp::create(b, getTileType(kSlice, b.getF32Type()),
                                         sums, slice * kSlice);
      expression.bind(result, tile::RelayoutOp::create(
                                  b, box.getType(element),
                                  castTile(b, part, element), scratch));
    }
    sinks.write(ofSums, expression);
  }
}

void AttentionEmitter::emit() {
  Value queue = b.addQueue(TileGrid(phase).getItems());
  std::optional<Courier> courier = Courier::hire(b, phase);

  Values counters(2);
  b.work(Job::Load, 1, queue, counters,
         [&](Int item, MutableArrayRef<Int> turns) {
           load(locateItem(b, phase, item), Turns(turns));
         });

  counters.assign(courier ? 3 : 2, nullptr);
  b.work(Job::Compute, warps, queue, counters,
         [&](Int number, MutableArrayRef<Int> all) {
           Footprint item = locateItem(b, phase, number);
           Turns turns(all);
           heldRing.awaitFull(turns.held);
           Scores scores(b, phase, item, readKeys());
           Values tiles = attend.isBackward() ? computeGradients(scores, turns)
                                              : computeOutput(scores, turns);
           unlessPadding(b, phase, item, [&] { write(item, tiles); });
           turns.held = heldRing.next(turns.held);
           if (courier)
             courier->handOver(all.back());
         });
  if (courier)
    courier->emit(queue);
}

void pkb::emitAttentionPhase(KernelEmitter &b, PhaseOp phase) {
  AttentionEmitter(b, phase).emit();
}
