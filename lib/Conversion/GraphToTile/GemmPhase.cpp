//===- GemmPhase.cpp - A phase anchored on GEMMs --------------------------===//

#include "Epilogue.h"
#include "Expression.h"
#include "GemmPipeline.h"
#include "Padding.h"

#include "pkb/GraphBuilder.h"
#include "pkb/Machine.h"

using namespace mlir;
using namespace mlir::pkb;
using hopper::kSwizzleElements;

GemmPipeline::GemmPipeline(KernelEmitter &b, PhaseOp first)
    : b(b), phase(first), rows(first.getTileAttr()[0]),
      columns(first.getTileAttr()[1]), warps(getWarps(first)),
      stages(b, first.getStagesAttr().getInt(), 1, warps) {}

/// A plain loop needs no tile, whose numbers would only take its registers.
void GemmPipeline::multiplyAndFinish(function_ref<Footprint()> locate,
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

void GemmPipeline::finish(const Footprint &tile, const Band &band,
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

void GemmPipeline::unlessEmpty(const Band &band, Int &turn,
                               function_ref<void()> body) {
  auto advance = [&] {
    body();
    return b.i32(turn);
  };
  Value before = b.i32(turn);
  turn = b.wrap(
      b.choose(b.less(band.rows->first, band.rows->second), advance, before));
}

void GemmPipeline::load(const Footprint &tile, MutableArrayRef<Int> turns) {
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

void GemmPipeline::computeBands(const Footprint &tile,
                                MutableArrayRef<Int> turns) {
  b.repeatWhile(turns, [&] {
    auto [band, hasNext] = notes->read(turns.back());
    unlessEmpty(band, turns[0], [&] {
      multiplyAndFinish([&] { return tile; }, band, turns[0]);
    });
    return hasNext;
  });
}

void GemmPipeline::emit(PhaseOp next) {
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
    pipeline = std::make_unique<GemmPipeline>(b, phase);
  pipeline->emit(phase);
}
