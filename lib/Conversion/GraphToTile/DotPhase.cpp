//===- DotPhase.cpp - A phase anchored on GEMMs of f32 or f64 -------------===//
//
// The tensor cores truncate as they add, which is too coarse for these types.
// So the compute role adds up outer products, of a column of one factor and a
// row of the other, which each thread loads for its own rows and columns.
//
// A step along K has sums of its own, which then join the totals. Errors thus
// grow far more slowly with K than those of one running sum. Where K is too
// short for that to tell, each round of a step has its own sums too. Where it
// is too short even for rounds, all is done in f64.
//
//===----------------------------------------------------------------------===//

#include "Expression.h"
#include "Operands.h"
#include "Padding.h"

#include "pkb/Access.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::pkb;

using Values = Emitter::Values;

/// The outer products whose loads are in flight together. A small tile has few
/// products to hide each trip to memory behind, but the registers for more
/// loads.
static int64_t countUnrolled(GemmOp gemm, const Box &box) {
  constexpr uint64_t kLoadedBytes = 384, kLeast = 4, kMost = 16, kRounds = 8;
  uint64_t elements =
      (box.shape[0] / box.layout.getPatternRows()) +
      (box.shape[1] * box.layout.getVector() / box.layout.getPatternColumns());
  uint64_t fitting =
      kLoadedBytes * 8 / (elements * gemm.getType().getElementTypeBitWidth());
  return static_cast<int64_t>(
      std::clamp(llvm::bit_floor(std::min(fitting, gemm.getK() / kRounds)),
                 kLeast, kMost));
}

/// Adds the outer product at `index` along K to `sums`. It is zero past the
/// end.
static Value addProduct(KernelEmitter &b, GemmOp gemm,
                        ArrayRef<Storage> operands, const Box &box,
                        const Band &band, Int index, Value sums) {
  auto load = [&](int64_t side) {
    Factor factor(gemm, side);
    Box line = factor.map.apply(box).shift(factor.innerAxis, index);
    if (factor.isByGroup)
      line = line.shift(0, band.group);
    if (factor.isCutAlongK)
      line = line.clip(b, factor.innerAxis, 0, band.firstK + band.depth);
    else if (gemm.getK() % countUnrolled(gemm, box) != 0)
      line = line.clip(b, factor.innerAxis, 0, gemm.getK());
    auto type = cast<RankedTensorType>(sums.getType());
    Value tile = operands[side].load(b, line);
    return widenTile(b, castTile(b, tile, type.getElementType()), type);
  };
  Value column = load(0), row = load(1);
  return math::FmaOp::create(b, column, row, sums);
}

/// Each unrolled load walks through its own share of the step. If they took
/// turns, the protocol check would have to follow each element by itself.
static Value multiplyStep(KernelEmitter &b, const InnerLoop &loop, Int count,
                          const Box &box, const Band &band, Span step,
                          Value zeros) {
  GemmOp gemm = loop.getGemms().front();
  auto operands =
      llvm::map_to_vector<2>(loop.getFactors(), [&](const Factor &factor) {
        Storage storage = locateOperand(b.memory, factor.value);
        if (const std::optional<Factor::Shifts> &shifts = factor.shifts)
          storage.offset =
              shifts->of(b, loop.getTerm(count)).widen() * shifts->unit +
              shifts->earliest;
        return storage;
      });
  bool isShort = gemm.getK() <= 2 * getStepAlongK(gemm) &&
                 getElementTypeOrSelf(zeros) == gemm.getType().getElementType();
  int64_t unrolled = countUnrolled(gemm, box);
  Int rounds = ceilDiv(step.size, unrolled);
  auto addProducts = [&](Int round, ValueRange carried) {
    Value sums = isShort ? zeros : carried[0];
    Int index = step.first + round;
    for (int64_t share : llvm::seq(unrolled))
      sums = addProduct(b, gemm, operands, box, band, index + rounds * share,
                        sums);
    return Values{isShort ? arith::AddFOp::create(b, carried[0], sums) : sums};
  };
  return b.forRange(0, rounds, zeros, addProducts)[0];
}

static Value multiply(KernelEmitter &b, PhaseOp phase, const Footprint &tile,
                      const Box &box, const Band &band, Type element) {
  constexpr int64_t kTinyK = 16;
  bool isTiny = llvm::hasSingleElement(phase.getOps<GemmOp>()) &&
                (*phase.getOps<GemmOp>().begin()).getK() <= kTinyK;
  Type wide = isTiny ? b.getF64Type() : element;
  Value zeros = widenTile(b, arith::ConstantOp::create(b, b.getZeroAttr(wide)),
                          box.getType(wide));
  Value totals = zeros;
  for (const InnerLoop &loop : getInnerLoops(b, phase)) {
    auto addStep = [&](Int count, ValueRange carried) {
      Value sums = multiplyStep(b, loop, count, box, band,
                                loop.enterStep(tile, band, count), zeros);
      return Values{isTiny ? sums : arith::AddFOp::create(b, carried[0], sums)};
    };
    if (!band.rows)
      loop.start(tile);
    totals = loop.forEachStep(band, 0, totals, addStep)[0];
  }
  return castTile(b, totals, element);
}

void pkb::emitDotPhase(KernelEmitter &b, PhaseOp phase) {
  GemmOp product = getProducts(*phase.getBody()).front();
  ArrayRef<int64_t> size = *phase.getTile();
  ArrayRef<int64_t> warps = *phase.getWarps(), lanes = *phase.getLanes();
  auto layout = tile::LayoutAttr::get(
      b.getContext(), warps[0], warps[1], lanes[0], lanes[1],
      static_cast<int64_t>(phase.getVector().value_or(8)));

  Value queue = b.addQueue(TileGrid(phase).getItems());
  b.work(Job::Compute, getWarps(phase), queue, [&](Int item) {
    Footprint tile = locateItem(b, phase, item);
    Box whole(tile, {size[0], size[1]}, layout);
    auto awaitEpilogue = [&] {
      Sinks(b, phase, tile).awaitRoom();
      awaitSources(b, phase, tile);
    };
    auto emitBand = [&](const Band &band) {
      Expression epilogue(b, band.clip(b, whole));
      epilogue.bind(product, multiply(b, phase, tile, whole, band,
                                      product.getType().getElementType()));
      if (!band.rows)
        awaitEpilogue();
      unlessPadding(b, phase, tile,
                    [&] { Sinks(b, phase, tile).write(epilogue); });
    };
    if (hasBands(phase)) {
      awaitBands(b, phase);
      for (const InnerLoop &loop : getInnerLoops(b, phase))
        loop.start(tile);
      awaitEpilogue();
      forEachBand(b, phase, tile, getWarps(phase), {},
                  [&](const Band &band, Value /*hasNext*/) {
                    b.when(b.less(band.rows->first, band.rows->second),
                           [&] { emitBand(band); });
                  });
    } else {
      emitBand(getWholeBand(b, phase, [&] { return tile; }));
    }
    Sinks(b, phase, tile).publish();
  });
}
