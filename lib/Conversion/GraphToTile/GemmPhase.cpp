//===- GemmPhase.cpp - A phase anchored on GEMMs --------------------------===//
//
// Up to three roles work on each tile, joined by rings of barriers:
//
//   load ---- stages ----> compute ---- stored ----> courier
//
// The load role makes the waits for flags, since it runs ahead and has time for
// them. The compute role multiplies, and then evaluates the rest of the phase
// on slices of the products. The courier fences and signals.
//
// The terms of a sum follow one another through the same stages, into the same
// accumulators. So do phases with the same tile and stages, each into its own.
//
// If data decides a tile's bands, the load role finds them, and tells the
// compute role of each in a note. That role then waits for flags of its own,
// since it may get no stage at all. So it does where padding is skipped, as the
// protocol's proof does not count stages whose number is data.
//
//===----------------------------------------------------------------------===//

#include "Epilogue.h"
#include "Expression.h"
#include "Operands.h"
#include "Padding.h"
#include "Ring.h"
#include "Scales.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Machine.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::pkb;
using hopper::kSwizzleElements;

namespace {
/// What the compute role needs to know of each band. Both methods advance the
/// role's `turn`.
class BandNotes {
public:
  BandNotes(KernelEmitter &b, int64_t readers)
      : b(b), ring(b, kSlots, 1, readers),
        notes(b.declare<tile::NotesOp>(kSlots, kWords, IntegerAttr())) {}

  void write(Int &turn, const Band &band, Value hasNext) const {
    ring.awaitEmpty(turn);
    Emitter::Values words{b.i32(band.rows->first), b.i32(band.rows->second),
                          b.i32(band.group), b.i32(band.depth),
                          b.i32(b.select(hasNext, 1, 0))};
    tile::WriteNoteOp::create(b, notes, ring.getSlot(turn), words);
    ring.markFull(turn);
    turn = ring.next(turn);
  }

  std::pair<Band, Value> read(Int &turn) const {
    ring.awaitFull(turn);
    ValueRange words =
        tile::ReadNoteOp::create(b, SmallVector<Type>(kWords, b.getI32Type()),
                                 notes, ring.getSlot(turn))
            .getWords();
    ring.markEmpty(turn);
    turn = ring.next(turn);
    Band band{std::pair(b.wrap(words[0]), b.wrap(words[1]))};
    band.group = b.wrap(words[2]);
    band.depth = b.wrap(words[3]);
    return {band, b.less(0, b.wrap(words[4]))};
  }

private:
  static constexpr int64_t kSlots = 4, kWords = 5;

  KernelEmitter &b;
  Ring ring;
  Value notes;
};
} // namespace

class GemmPhases::Pipeline {
public:
  Pipeline(KernelEmitter &b, PhaseOp first);

  bool serves(PhaseOp other) {
    return other.getTile() == phase.getTile() &&
           other.getStages() == phase.getStages();
  }
  void emit(PhaseOp next);

private:
  using Shared = TypedValue<MemRefType>;

  /// The columns of one product. With scales of f32, a tile is a product for
  /// each block.
  int64_t getWidth() const {
    GemmOp gemm = loops.front().getGemms().front();
    return gemm.isScaled() && !gemm.isMicroscaled()
               ? std::min(columns, ScaledGemmOp::kBlock)
               : columns;
  }
  /// Whether the compute role waits for the receivers' announcements, so that
  /// the first tile need not wait for a late rank. The largest tiles leave it
  /// no registers for that.
  bool awaitsRoomLate() const {
    GemmOp gemm = loops.front().getGemms().front();
    return !notes && !gemm.isScaled() &&
           std::ssize(loops.front().getGemms()) * columns <= 128;
  }
  int64_t countBlocks(const Factor &factor) const {
    return factor.side == 0 ? 1 : columns / getWidth();
  }
  Shared getStages(const InnerLoop &loop, const Factor &factor,
                   int64_t block = 0);
  /// The first loop always takes a step, which starts the accumulators.
  int64_t getLeastSteps(const InnerLoop &loop) const {
    return &loop == loops.begin() ? 1 : 0;
  }
  Int countSteps(const InnerLoop &loop, const Band &band) const {
    return loop.countSteps(band, getLeastSteps(loop));
  }
  int64_t countLines(const Factor &factor) const;
  Int loadStages(const InnerLoop &loop, const Footprint &tile, const Band &band,
                 Int turn);
  Emitter::Values multiply(const Band &band, Int &turn);
  Emitter::Values multiplyScaled(const Footprint &tile, const Band &band,
                                 Int &turn);
  Emitter::Values multiplyMicroscaled(const Footprint &tile, const Band &band,
                                      Int &turn);
  Emitter::Values takeProducts(ValueRange last, Int &turn);
  void multiplyAndFinish(function_ref<Footprint()> locate, const Band &band,
                         Int &turn);
  void finish(const Footprint &tile, const Band &band, ValueRange products);

  /// A role's work on a tile. The first turn is in the stages, and the last in
  /// the notes.
  void load(const Footprint &tile, MutableArrayRef<Int> turns);
  void computeBands(const Footprint &tile, MutableArrayRef<Int> turns);
  /// Runs `body`, which advances `turn`, unless the band has no rows.
  void unlessEmpty(const Band &band, Int &turn, function_ref<void()> body);

  KernelEmitter &b;
  /// The phase in hand.
  PhaseOp phase;
  SmallVector<InnerLoop, 0> loops;
  std::optional<BandNotes> notes;

  int64_t rows, columns, warps;
  Ring stages;
  /// Where the two roles are in that ring after the phases so far.
  Value loadTurn, computeTurn;
  /// By side, type and number among those of a loop.
  DenseMap<std::tuple<int64_t, Type, int64_t>, Shared> buffers;
  /// What the epilogue changes layout through, by element type.
  DenseMap<Type, Value> scratches;
};

GemmPhases::Pipeline::Pipeline(KernelEmitter &b, PhaseOp first)
    : b(b), phase(first), rows(first.getTileAttr()[0]),
      columns(first.getTileAttr()[1]), warps(getWarps(first)),
      stages(b, first.getStagesAttr().getInt(), 1, warps) {}

/// The shared memory that a factor streams through. The terms of a sum take
/// turns in it.
GemmPhases::Pipeline::Shared
GemmPhases::Pipeline::getStages(const InnerLoop &loop, const Factor &factor,
                                int64_t block) {
  SmallVector<int64_t> shape{phase.getStagesAttr().getInt(), loop.getStep(),
                             loop.getStep()};
  bool endsInK = factor.innerAxis + 1 == std::ssize(getShape(factor.value));
  shape[endsInK ? 1 : 2] = factor.side == 0 ? rows : getWidth();
  auto type = MemRefType::get(shape, getElementTypeOrSelf(factor.value));
  ArrayRef<Factor> all = loop.getFactors();
  int64_t number = std::count_if(
      all.begin(), llvm::find(all, factor),
      [&](const Factor &other) { return other.side == factor.side; });
  Shared &buffer = buffers[{factor.side, type, number + block}];
  if (!buffer)
    buffer = b.declare<tile::SharedOp>(type, IntegerAttr());
  return buffer;
}

/// Copies only the rows of `at`, with zeros in the rest of the slot.
///
/// TMA clips at the edges of a matrix alone. So each run of a slot's worth of
/// rows counts as a matrix, and the box hangs over the edge of one that starts
/// or ends with the rows. Both factors are shifted alike, which keeps the sum.
static tile::CopyAsyncOp copyRows(Emitter &b, Storage from, const Footprint &at,
                                  Value into, Value slot, Value barriers) {
  constexpr int64_t kRows = kSwizzleElements;
  Span rows = at.front();
  int64_t runs = from.shape[0] - kRows + 1, pitch = from.strides[0];
  assert(runs >= kRows && "some rows neither start nor end a run");
  Value startsRun = b.less(rows.first, runs);
  Value run = b.i32(b.select(startsRun, rows.first, rows.getEnd() - kRows));
  Value row = b.i32(b.select(startsRun, rows.size - kRows, kRows - rows.size));
  return tile::CopyAsyncOp::create(
      b, from.buffer.getSymName(), row, b.i32(at.back().first), kRows,
      from.shape[1], pitch, into, slot, barriers, *from.offset.getConstant(),
      run, runs, pitch);
}

/// Has the factors of all terms count as a batch, whose matrices may overlap.
/// One tensor map then serves them all, and still clips each at its own edges.
static void stackTerms(Emitter &b, const Factor::Shifts &shifts, Int term,
                       Storage &from, Footprint &at) {
  from.offset = shifts.earliest;
  from.shape.insert(from.shape.begin(), *llvm::max_element(shifts.table) + 1);
  from.strides.insert(from.strides.begin(), shifts.unit);
  at.insert(at.begin(), {shifts.of(b, term), 1, 1});
}

/// How many rows or columns of the product a stage of `factor` is loaded for.
/// TMA would be slow to fill the rows that a short left operand lacks.
int64_t GemmPhases::Pipeline::countLines(const Factor &factor) const {
  if (factor.side == 1)
    return columns;
  ArrayRef<int64_t> shape = getShape(factor.value);
  bool endsInK = factor.innerAxis + 1 == std::ssize(shape);
  return endsInK ? std::min(rows, shape.end()[-2]) : rows;
}

Int GemmPhases::Pipeline::loadStages(const InnerLoop &loop,
                                     const Footprint &tile, const Band &band,
                                     Int turn) {
  int64_t bytes = 0;
  for (const Factor &factor : loop.getFactors())
    bytes += hopper::kSwizzleBytes * countLines(factor);

  auto loadStage = [&](Int count, ValueRange carried) {
    Int turn = b.wrap(carried[0]);
    Span step = loop.enterStep(tile, band, count);
    stages.awaitEmpty(turn);
    stages.markFull(turn, bytes);
    for (const Factor &factor : loop.getFactors()) {
      auto copy = [&](Value source, Footprint at) {
        Storage from = locateOperand(b.memory, source);
        if (factor.shifts)
          stackTerms(b, *factor.shifts, loop.getTerm(count), from, at);
        for (int64_t block : llvm::seq(countBlocks(factor))) {
          if (block > 0)
            at.end()[-2] = at.end()[-2].shift(getWidth());
          tile::CopyAsyncOp started =
              (factor.isCutAlongK ? copyRows : copyTile)(
                  b, from, at, getStages(loop, factor, block),
                  stages.getSlot(turn), stages.getFull());
          if (factor.side == 0 && countLines(factor) < rows)
            started.setHeight(countLines(factor));
          started.setMulticast(phase.getSharedSide() == factor.side);
        }
      };
      Footprint footprint = factor.getFootprint(tile, step);
      if (factor.isByGroup)
        footprint.front().first = band.group;
      factor.forSource(b, footprint, copy);
    }
    return Emitter::Values{b.i32(stages.next(turn))};
  };
  return b.wrap(
      loop.forEachStep(band, getLeastSteps(loop), b.i32(turn), loadStage)[0]);
}

/// The main loop. A stage is given back once the products of the next one are
/// under way, so the tensor cores never run dry.
Emitter::Values GemmPhases::Pipeline::multiply(const Band &band, Int &turn) {
  auto type = tile::AccumulatorType::get(b.getContext(), rows, columns);
  auto startProducts = [&](const InnerLoop &loop, Int turn, ValueRange sums) {
    stages.awaitFull(turn);
    Emitter::Values carried{b.i32(turn)};
    for (GemmOp gemm : loop.getGemms())
      carried.push_back(tile::MmaOp::create(
          b, type, getStages(loop, {gemm, 0}), gemm.getTransposeLhs(),
          getStages(loop, {gemm, 1}), gemm.getTransposeRhs(),
          stages.getSlot(turn),
          sums.empty() ? Value() : sums[carried.size() - 1]));
    return carried;
  };
  Emitter::Values last = startProducts(loops.front(), turn, {});
  for (const InnerLoop &loop : loops) {
    auto advance = [&](Int, ValueRange carried) {
      Int previous = b.wrap(carried[0]);
      auto next =
          startProducts(loop, stages.next(previous), carried.drop_front());
      tile::MmaWaitOp::create(b, loop.getGemms().size());
      stages.markEmpty(previous);
      return next;
    };
    last =
        b.forRange(getLeastSteps(loop), countSteps(loop, band), last, advance);
  }
  return takeProducts(last, turn);
}

/// Ends a main loop, whose `last` step gave its turn and then its sums.
Emitter::Values GemmPhases::Pipeline::takeProducts(ValueRange last, Int &turn) {
  auto tileType = RankedTensorType::get(
      {rows, columns}, b.getF32Type(),
      tile::LayoutAttr::getAccumulator(b.getContext(), warps));
  Emitter::Values products;
  for (Value sum : llvm::drop_begin(last))
    products.push_back(tile::MmaResultOp::create(b, tileType, sum));
  stages.markEmpty(b.wrap(last[0]));
  turn = stages.next(b.wrap(last[0]));
  return products;
}

/// A tensor core's sums of 8-bit products keep only about 14 bits. So each step
/// starts its own, which then join the totals in f32, times the step's scales.
/// The tensor cores serve one warpgroup while the other does that.
///
/// Returns the totals of each block of columns. The blocks take turns in the
/// registers of a step's sums, and share the left operand's stage.
Emitter::Values GemmPhases::Pipeline::multiplyScaled(const Footprint &tile,
                                                     const Band &band,
                                                     Int &turn) {
  const InnerLoop &loop = loops.front();
  GemmOp gemm = loop.getGemms().front();
  int64_t blocks = countBlocks({gemm, 1});
  Box box(tile, {rows, getWidth()},
          tile::LayoutAttr::getAccumulator(b.getContext(), warps));
  RankedTensorType type = box.getType(b.getF32Type());
  auto getScales = [&](int64_t block) {
    return Scales(b, gemm, box.advance(1, block, phase.getShape()), band.group);
  };

  auto addStep = [&](Int count, ValueRange carried) {
    Int turn = b.wrap(carried[0]);
    stages.awaitFull(turn);
    Emitter::Values next{b.i32(stages.next(turn))};
    for (int64_t block : llvm::seq(blocks)) {
      Value started = tile::MmaOp::create(
          b, tile::AccumulatorType::get(b.getContext(), rows, getWidth()),
          getStages(loop, {gemm, 0}), /*transpose_lhs=*/false,
          getStages(loop, {gemm, 1}, block), /*transpose_rhs=*/true,
          stages.getSlot(turn), /*sum=*/nullptr);
      Value factors = getScales(block).ofStep(count);
      Value sums = tile::MmaResultOp::create(b, type, started);
      if (block + 1 == blocks)
        stages.markEmpty(turn);
      Value totals = carried[1 + block];
      next.push_back(factors ? math::FmaOp::create(b, sums, factors, totals)
                             : Value(arith::AddFOp::create(b, sums, totals)));
    }
    return next;
  };
  Emitter::Values totals(
      blocks,
      widenTile(b, arith::ConstantOp::create(b, b.getF32FloatAttr(0)), type));
  totals.insert(totals.begin(), b.i32(turn));
  totals = b.forRange(0, countSteps(loop, band), totals, addStep);
  turn = b.wrap(totals.front());
  totals.erase(totals.begin());
  for (auto [block, total] : llvm::zip(llvm::seq(blocks), totals))
    if (Value factors = getScales(block).ofAllSteps())
      total = arith::MulFOp::create(b, total, factors);
  return totals;
}

/// The main loop again, but each product takes its scales along. Those of the
/// next step are on their way meanwhile. The first stage tells that the load
/// role has waited for them all.
Emitter::Values GemmPhases::Pipeline::multiplyMicroscaled(const Footprint &tile,
                                                          const Band &band,
                                                          Int &turn) {
  const InnerLoop &loop = loops.front();
  GemmOp gemm = loop.getGemms().front();
  Value scratch = b.declare<tile::SharedOp>(
      tile::MmaOp::getScratchType(b.getContext()), IntegerAttr());
  auto loadScales = [&](Int step) {
    return loadMicroscales(b, gemm, tile, band.group, step);
  };
  auto startProduct = [&](Int step, Int turn, Value sum, ValueRange scales) {
    Emitter::Values next = loadScales(step + 1);
    sum = tile::MmaOp::create(
        b, tile::AccumulatorType::get(b.getContext(), rows, columns),
        getStages(loop, {gemm, 0}), /*transpose_lhs=*/false,
        getStages(loop, {gemm, 1}), /*transpose_rhs=*/true,
        stages.getSlot(turn), sum, scales, scratch);
    return Emitter::Values{b.i32(turn), sum, next[0], next[1]};
  };
  auto advance = [&](Int step, ValueRange carried) {
    Int previous = b.wrap(carried[0]), turn = stages.next(previous);
    stages.awaitFull(turn);
    auto next = startProduct(step, turn, carried[1], carried.drop_front(2));
    tile::MmaWaitOp::create(b, 1);
    stages.markEmpty(previous);
    return next;
  };
  stages.awaitFull(turn);
  Emitter::Values last = startProduct(0, turn, nullptr, loadScales(0));
  last = b.forRange(1, countSteps(loop, band), last, advance);
  return takeProducts(ValueRange(last).take_front(2), turn);
}

/// A plain loop needs no tile, whose numbers would only take its registers.
void GemmPhases::Pipeline::multiplyAndFinish(function_ref<Footprint()> locate,
                                             const Band &band, Int &turn) {
  if (GemmOp gemm = loops.front().getGemms().front(); gemm.isScaled()) {
    Footprint tile = locate();
    return finish(tile, band,
                  gemm.isMicroscaled() ? multiplyMicroscaled(tile, band, turn)
                                       : multiplyScaled(tile, band, turn));
  }
  Emitter::Values products = multiply(band, turn);
  Footprint tile = locate();
  if (awaitsRoomLate())
    Sinks(b, phase, tile).awaitRoom();
  finish(tile, band, products);
}

void GemmPhases::Pipeline::finish(const Footprint &tile, const Band &band,
                                  ValueRange products) {
  ArrayRef<GemmOp> gemms = loops.back().getGemms();
  Type element = getElementTypeOrSelf(gemms.front()->getResult(0));
  Value &scratch = scratches[element];
  if (!scratch)
    scratch = b.declare<tile::SharedOp>(
        MemRefType::get({1, rows, kSwizzleElements}, element), IntegerAttr());
  unlessPadding(b, phase, tile,
                [&] { emitEpilogue(b, gemms, tile, band, products, scratch); });
}

void GemmPhases::Pipeline::unlessEmpty(const Band &band, Int &turn,
                                       function_ref<void()> body) {
  auto advance = [&] {
    body();
    return b.i32(turn);
  };
  Value before = b.i32(turn);
  turn = b.wrap(
      b.choose(b.less(band.rows->first, band.rows->second), advance, before));
}

void GemmPhases::Pipeline::load(const Footprint &tile,
                                MutableArrayRef<Int> turns) {
  if (!notes) {
    if (!awaitsRoomLate())
      Sinks(b, phase, tile).awaitRoom();
    awaitSources(b, phase, tile);
    Band band = getWholeBand(b, phase, [&] { return tile; });
    for (const InnerLoop &loop : loops) {
      loop.start(tile);
      turns[0] = loadStages(loop, tile, band, turns[0]);
    }
    return;
  }
  awaitBands(b, phase);
  closePastLimit(b, phase, tile);
  for (const InnerLoop &loop : loops)
    loop.start(tile);
  forEachBand(b, phase, tile, 1, turns, [&](const Band &band, Value hasNext) {
    notes->write(turns.back(), band, hasNext);
    unlessEmpty(band, turns[0], [&] {
      for (const InnerLoop &loop : loops)
        turns[0] = loadStages(loop, tile, band, turns[0]);
    });
  });
}

void GemmPhases::Pipeline::computeBands(const Footprint &tile,
                                        MutableArrayRef<Int> turns) {
  b.repeatWhile(turns, [&] {
    auto [band, hasNext] = notes->read(turns.back());
    unlessEmpty(band, turns[0], [&] {
      multiplyAndFinish([&] { return tile; }, band, turns[0]);
    });
    return hasNext;
  });
}

void GemmPhases::Pipeline::emit(PhaseOp next) {
  phase = next;
  loops.clear();
  loops.append(getInnerLoops(b, phase));
  for (const InnerLoop &loop : loops)
    for (const Factor &factor : loop.getFactors())
      for (int64_t block : llvm::seq(countBlocks(factor)))
        getStages(loop, factor, block);

  Value queue = b.addQueue(TileGrid(phase).getItems());
  if (phase.getSharedSide()) {
    queue.getDefiningOp<tile::QueueOp>().setPaired(true);
    stages.share();
  }
  std::optional<Courier> courier = Courier::hire(b, phase);

  notes.reset();
  if (hasBands(phase))
    notes.emplace(b, warps);

  Emitter::Values counters{loadTurn};
  counters.resize(notes ? 2 : 1);
  b.work(Job::Load, 1, queue, counters,
         [&](Int item, MutableArrayRef<Int> turns) {
           load(locateItem(b, phase, item), turns);
         });
  loadTurn = counters.front();

  bool waitsItself =
      llvm::any_of(phase->getBlock()->getOps<PhaseOp>(), [&](PhaseOp other) {
        return serves(other) && hasUnevenLoops(other);
      });
  counters = {computeTurn};
  counters.resize(1 + (courier ? 1 : 0) + (notes ? 1 : 0));
  b.work(Job::Compute, warps, queue, counters,
         [&](Int item, MutableArrayRef<Int> turns) {
           auto locate = [&] { return locateItem(b, phase, item); };
           if (waitsItself) {
             Footprint tile = locate();
             Sinks(b, phase, tile).awaitRoom();
             awaitSources(b, phase, tile);
           }
           if (notes)
             computeBands(locate(), turns);
           else
             multiplyAndFinish(locate, getWholeBand(b, phase, locate),
                               turns[0]);
           if (courier)
             courier->handOver(turns[1]);
         });
  computeTurn = counters.front();

  if (courier)
    courier->emit(queue);
}

GemmPhases::GemmPhases(KernelEmitter &b) : b(b) {}

GemmPhases::~GemmPhases() = default;

void GemmPhases::emit(PhaseOp phase) {
  if (!pipeline || !pipeline->serves(phase))
    pipeline = std::make_unique<Pipeline>(b, phase);
  pipeline->emit(phase);
}
