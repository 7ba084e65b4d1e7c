//===- GemmStages.cpp - Copies a GEMM's factors into shared memory --------===//

#include "GemmPipeline.h"

#include "pkb/GraphBuilder.h"
#include "pkb/Machine.h"

using namespace mlir;
using namespace mlir::pkb;
using hopper::kSwizzleElements;

/// The shared memory that a factor streams through. The terms of a sum take
/// turns in it.
GemmPipeline::Shared GemmPipeline::getStages(const InnerLoop &loop,
                                             const Factor &factor,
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
int64_t GemmPipeline::countLines(const Factor &factor) const {
  if (factor.side == 1)
    return columns;
  ArrayRef<int64_t> shape = getShape(factor.value);
  bool endsInK = factor.innerAxis + 1 == std::ssize(shape);
  return endsInK ? std::min(rows, shape.end()[-2]) : rows;
}

Int GemmPipeline::loadStages(const InnerLoop &loop, const Footprint &tile,
                             const Band &band, Int turn) {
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
