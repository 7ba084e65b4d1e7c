//===- GemmPipeline.h - The roles that work on a GEMM -----------*- C++ -*-===//
//
// Up to three roles work on each tile, joined by rings of barriers:
//
//   load ---- stages ----> compute ---- stored ----> courier
//
// The load role makes most waits for flags, since it runs ahead and has time
// for them. The compute role multiplies, and then evaluates the rest of the
// phase on slices of the products. The courier fences and signals.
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

#ifndef PKB_CONVERSION_GRAPHTOTILE_GEMMPIPELINE_H
#define PKB_CONVERSION_GRAPHTOTILE_GEMMPIPELINE_H

#include "Operands.h"
#include "Ring.h"

#include "pkb/Access.h"

namespace mlir::pkb {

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

class GemmPipeline {
public:
  GemmPipeline(KernelEmitter &b, PhaseOp first);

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
  /// The first loop always takes a step, which starts the accumulators.
  int64_t getLeastSteps(const InnerLoop &loop) const {
    return &loop == loops.begin() ? 1 : 0;
  }
  Int countSteps(const InnerLoop &loop, const Band &band) const {
    return loop.countSteps(band, getLeastSteps(loop));
  }

  // Filling the stages: GemmStages.cpp
  Shared getStages(const InnerLoop &loop, const Factor &factor,
                   int64_t block = 0);
  int64_t countLines(const Factor &factor) const;
  Int loadStages(const InnerLoop &loop, const Footprint &tile, const Band &band,
                 Int turn);

  // Draining them: GemmLoops.cpp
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

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_GEMMPIPELINE_H
