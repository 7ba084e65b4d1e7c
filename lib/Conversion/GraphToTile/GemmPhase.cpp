//===- GemmPhase.cpp - A phase anchored on GEMMs --------------------------===//
//
// Up to three roles work on each tile, joined by rings of barriers:
//
//   load ---- stages ----> compute ---- stored ----> courier
//
// The load role makes all waits for flags, since it runs ahead and has time for
// them. The compute role multiplies, and then evaluates the rest of the phase
// on slices of the products. The courier fences and signals.
//
// The terms of a sum follow one another through the same stages, into the same
// accumulators. So do phases with the same tile and stages, each into its own.
//
//===----------------------------------------------------------------------===//

#include "Expression.h"
#include "Operands.h"

#include "pkb/GraphBuilder.h"
#include "pkb/Machine.h"
#include "pkb/Rounding.h"

#include <numeric>

using namespace mlir;
using namespace mlir::pkb;
using hopper::kSwizzleElements;

namespace {
/// Slots that one role fills and another drains, in turn. Each keeps a turn,
/// which counts twice round the ring and so gives both the slot and the parity.
class Ring {
public:
  Ring(KernelEmitter &b, int64_t slots, int64_t fillers, int64_t drainers)
      : b(b), slots(slots),
        full(b.declare<tile::BarriersOp>(slots, fillers, IntegerAttr())),
        empty(b.declare<tile::BarriersOp>(slots, drainers, IntegerAttr())) {}

  Int next(Int turn) const {
    return b.select(b.equal(turn, 2 * slots - 1), 0, turn + 1);
  }
  Value getSlot(Int turn) const {
    return b.i32(b.select(b.less(turn, slots), turn, turn - slots));
  }
  Value getFull() const { return full; }

  void awaitEmpty(Int turn) const { await(empty, turn, 1); }
  void awaitFull(Int turn) const { await(full, turn, 0); }
  void markEmpty(Int turn) const {
    tile::ArriveOp::create(b, empty, getSlot(turn), IntegerAttr());
  }
  /// The slot is full once `bytes` have landed too.
  void markFull(Int turn, int64_t bytes = 0) const {
    tile::ArriveOp::create(b, full, getSlot(turn),
                           bytes ? b.getI64IntegerAttr(bytes) : nullptr);
  }

private:
  void await(Value barriers, Int turn, int64_t firstParity) const {
    Int parity = b.select(b.less(turn, slots), firstParity, 1 - firstParity);
    tile::AwaitOp::create(b, barriers, getSlot(turn), b.i32(parity));
  }

  KernelEmitter &b;
  int64_t slots;
  Value full, empty;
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

  Shared getStages(const InnerLoop &loop, const Factor &factor);
  Int loadStages(const InnerLoop &loop, const Footprint &tile, Int turn);
  Emitter::Values multiply(Int &turn);
  void finish(const Footprint &tile, ValueRange products);

  KernelEmitter &b;
  /// The phase in hand.
  PhaseOp phase;
  SmallVector<InnerLoop, 0> loops;

  int64_t rows, columns, warps;
  Ring stages;
  /// Where the two roles are in that ring after the phases so far.
  Value loadTurn, computeTurn;
  /// By side, type and number among those of a loop.
  DenseMap<std::tuple<int64_t, Type, int64_t>, Shared> buffers;
  /// What the epilogue changes layout through, by element type.
  DenseMap<Type, Value> scratches;
};

static_assert(InnerLoop::kStep == kSwizzleElements);

GemmPhases::Pipeline::Pipeline(KernelEmitter &b, PhaseOp first)
    : b(b), phase(first), rows(first.getTileAttr()[0]),
      columns(first.getTileAttr()[1]), warps(getWarps(first)),
      stages(b, first.getStagesAttr().getInt(), 1, warps) {}

/// The shared memory that a factor streams through. The terms of a sum take
/// turns in it.
GemmPhases::Pipeline::Shared
GemmPhases::Pipeline::getStages(const InnerLoop &loop, const Factor &factor) {
  SmallVector<int64_t> shape{phase.getStagesAttr().getInt(), kSwizzleElements,
                             kSwizzleElements};
  bool endsInK = factor.innerAxis + 1 == std::ssize(getShape(factor.value));
  shape[endsInK ? 1 : 2] = factor.side == 0 ? rows : columns;
  auto type = MemRefType::get(shape, getElementTypeOrSelf(factor.value));
  ArrayRef<Factor> all = loop.getFactors();
  int64_t number = std::count_if(
      all.begin(), llvm::find(all, factor),
      [&](const Factor &other) { return other.side == factor.side; });
  Shared &buffer = buffers[{factor.side, type, number}];
  if (!buffer)
    buffer = b.declare<tile::SharedOp>(type, IntegerAttr());
  return buffer;
}

/// A tensor map has one axis for batches. All batch axes become that one, in
/// units that divide each of their strides.
static void copyTile(Emitter &b, Storage from, const Footprint &at, Value into,
                     Value slot, Value barriers) {
  size_t rowAxis = at.size() - 2;
  auto batchAxes =
      llvm::make_filter_range(llvm::seq(rowAxis), [&](size_t axis) {
        return from.shape[axis] > 1 && from.strides[axis] > 0;
      });
  int64_t batchPitch = 0, batches = 1;
  for (size_t axis : batchAxes)
    batchPitch = std::gcd(batchPitch, from.strides[axis]);
  Int batch = 0;
  for (size_t axis : batchAxes) {
    int64_t step = from.strides[axis] / batchPitch;
    batch = batch + at[axis].first * step;
    batches += (from.shape[axis] - 1) * step;
  }

  auto [rows, columns] = getRowsAndColumns(from.shape);
  int64_t pitch = rows > 1 ? from.strides[rowAxis]
                           : llvm::alignTo(columns, hopper::kVectorElements);
  Value row = b.i32(at[rowAxis].first), column = b.i32(at.back().first);
  tile::CopyAsyncOp::create(
      b, from.buffer.getSymName(), row, column, rows, columns, pitch, into,
      slot, barriers, *from.offset.getConstant(),
      batches > 1 ? b.i32(batch) : Value(), batches, batchPitch);
}

Int GemmPhases::Pipeline::loadStages(const InnerLoop &loop,
                                     const Footprint &tile, Int turn) {
  int64_t bytes = 0;
  for (const Factor &factor : loop.getFactors())
    bytes += 2 * kSwizzleElements * (factor.side == 0 ? rows : columns);

  auto loadStage = [&](Int count, ValueRange carried) {
    Int turn = b.wrap(carried[0]);
    Span step = loop.enterStep(tile, count);
    stages.awaitEmpty(turn);
    stages.markFull(turn, bytes);
    for (const Factor &factor : loop.getFactors()) {
      auto copy = [&](Value source, const Footprint &at) {
        copyTile(b, locateOperand(b.memory, source), at,
                 getStages(loop, factor), stages.getSlot(turn),
                 stages.getFull());
      };
      factor.forSource(b, factor.getFootprint(tile, step), copy);
    }
    return Emitter::Values{b.i32(stages.next(turn))};
  };
  loop.start(tile);
  return b.wrap(b.forRange(0, loop.getSteps(), b.i32(turn), loadStage)[0]);
}

/// The main loop. A stage is given back once the products of the next one are
/// under way, so the tensor cores never run dry.
Emitter::Values GemmPhases::Pipeline::multiply(Int &turn) {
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
    last = b.forRange(&loop == loops.begin() ? 1 : 0, loop.getSteps(), last,
                      advance);
  }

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

/// The epilogue. A thread holds only two neighbours of a product, so it
/// changes layout first, to be read and written in whole cache lines. Only
/// what leads to its rounding comes before that.
void GemmPhases::Pipeline::finish(const Footprint &tile, ValueRange products) {
  ArrayRef<GemmOp> gemms = loops.back().getGemms();
  Type element = getElementTypeOrSelf(gemms.front()->getResult(0));
  Box narrow(tile, {rows, kSwizzleElements},
             tile::LayoutAttr::getAccumulator(b.getContext(), warps));
  Box first = narrow;
  first.layout = tile::LayoutAttr::getCoalesced(b.getContext(), warps);
  Value &scratch = scratches[element];
  if (!scratch)
    scratch = b.declare<tile::SharedOp>(
        MemRefType::get({1, rows, kSwizzleElements}, element), IntegerAttr());

  Sinks sinks(b, phase, tile);
  ArrayRef<int64_t> shape = phase.getShape();
  for (int64_t column = 0; column < std::min(columns, shape.back());
       column += kSwizzleElements) {
    Expression sums(b, narrow.advance(1, column / kSwizzleElements, shape));
    for (auto [gemm, product] : llvm::zip_equal(gemms, products)) {
      Value part = tile::SliceOp::create(b, narrow.getType(b.getF32Type()),
                                         product, column);
      if (findLateRounding(gemm))
        sums.bind(findWidening(gemm)->getResult(0), part);
      else
        sums.bind(GemmOp(gemm), castTile(b, part, element));
    }
    Expression slice(b, first.advance(1, column / kSwizzleElements, shape));
    for (GemmOp gemm : gemms) {
      Operation *late = findLateRounding(gemm);
      Value rounded = (late ? late : gemm)->getResult(0);
      slice.bind(rounded,
                 tile::RelayoutOp::create(b, first.getType(element),
                                          sums.evaluate(rounded), scratch));
    }
    sinks.write(slice);
  }
}

void GemmPhases::Pipeline::emit(PhaseOp next) {
  phase = next;
  loops.clear();
  loops.append(getInnerLoops(b, phase));
  for (const InnerLoop &loop : loops)
    for (const Factor &factor : loop.getFactors())
      getStages(loop, factor);

  Value queue = b.addQueue(TileGrid(phase).getItems());
  std::optional<Ring> stored;
  if (llvm::any_of(phase.getOps<SendOp>(), [&](SendOp send) {
        return b.memory.getChannel(send).hasFlags();
      }))
    stored.emplace(b, 2, warps, 1);

  b.work(Job::Load, 1, queue, loadTurn,
         [&](Int item, MutableArrayRef<Int> turns) {
           Footprint tile = locateItem(b, phase, item);
           Sinks(b, phase, tile).awaitRoom();
           awaitSources(b, phase, tile);
           for (const InnerLoop &loop : loops)
             turns[0] = loadStages(loop, tile, turns[0]);
         });

  Emitter::Values counters{computeTurn};
  counters.resize(stored ? 2 : 1);
  b.work(Job::Compute, warps, queue, counters,
         [&](Int item, MutableArrayRef<Int> turns) {
           Emitter::Values products = multiply(turns[0]);
           finish(locateItem(b, phase, item), products);
           if (stored) {
             stored->awaitEmpty(turns[1]);
             stored->markFull(turns[1]);
             turns[1] = stored->next(turns[1]);
           }
         });
  computeTurn = counters.front();

  if (Value courierTurn; stored)
    b.work(Job::Courier, 1, queue, courierTurn,
           [&](Int item, MutableArrayRef<Int> turns) {
             stored->awaitFull(turns[0]);
             Sinks(b, phase, locateItem(b, phase, item)).publish();
             stored->markEmpty(turns[0]);
             turns[0] = stored->next(turns[0]);
           });
}

GemmPhases::GemmPhases(KernelEmitter &b) : b(b) {}

GemmPhases::~GemmPhases() = default;

void GemmPhases::emit(PhaseOp phase) {
  if (!pipeline || !pipeline->serves(phase))
    pipeline = std::make_unique<Pipeline>(b, phase);
  pipeline->emit(phase);
}
