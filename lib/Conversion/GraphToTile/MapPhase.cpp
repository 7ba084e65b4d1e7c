//===- MapPhase.cpp - Phases that one role runs, from registers -----------===//

#include "MapPhase.h"

#include "pkb/Machine.h"
#include "pkb/Traffic.h"

using namespace mlir;
using namespace mlir::pkb;

static LogicalResult checkStep(PhaseOp phase, ArrayRef<int64_t> warps,
                               ArrayRef<int64_t> step) {
  ArrayRef<int64_t> lanes = *phase.getLanes();
  auto layout = tile::LayoutAttr::getChecked(
      [&] { return phase.emitOpError(); }, phase.getContext(), warps[0],
      warps[1], lanes[0], lanes[1], getVector(phase));
  if (!layout)
    return failure();
  if (step[0] % layout.getPatternRows() != 0 ||
      step[1] % layout.getPatternColumns() != 0)
    return phase.emitOpError("expected a step that is a multiple of the ")
           << layout.getPatternRows() << "x" << layout.getPatternColumns()
           << " elements that its threads hold side by side";
  return success();
}

LogicalResult pkb::checkMapDecisions(PhaseOp phase) {
  ArrayRef<int64_t> tile = *phase.getTile(), step = *phase.getStep();
  if (failed(checkStep(phase, *phase.getWarps(), step)) ||
      (phase.getEarlyStep() &&
       failed(checkStep(phase, {kRelayWarps, 1}, *phase.getEarlyStep()))))
    return failure();
  if (phase.getStages() > 2U)
    return phase.emitOpError("expected at most 2 stages without a GEMM");

  std::array<int64_t, 2> size = getRowsAndColumns(phase.getShape());
  if (phase.getAnchor() == Anchor::Recurrence &&
      (tile != step || step[1] < size[1]))
    return phase.emitOpError("expected a tile of one step, with whole rows");
  std::array<bool, 2> isReduced{phase.getAnchor() == Anchor::Columns,
                                phase.getAnchor() == Anchor::Rows};
  constexpr std::array kLines{"columns", "rows"};
  for (int side : {0, 1})
    if (isReduced[side] && tile[side] < size[side])
      return phase.emitOpError("expected a tile that holds whole ")
             << kLines[side] << " of " << size[side] << " elements";
  for (ReduceAxisOp op : phase.getOps<ReduceAxisOp>()) {
    int side = op.isAlongRows();
    isReduced[side] = true;
    if (op.getChunk() && op.getChunkAttr().getInt() != tile[side])
      return phase.emitOpError("expected a tile whose ")
             << kLines[side] << " are one chunk of " << *op.getChunk()
             << " elements, but they have " << tile[side];
  }

  bool sorts = !phase.getOps<ArgsortOp>().empty();
  if ((sorts || (isReduced[0] && isReduced[1])) &&
      step[1] < std::min(tile[1], size[1]))
    return phase.emitOpError("expected a step as wide as its tile, since it ")
           << (sorts ? "sorts" : "reduces both rows and columns");
  if (isReduced[0] && isReduced[1] && phase.getAnchor() == Anchor::Columns)
    return phase.emitOpError("expected only reductions of columns");
  if (sorts &&
      (!llvm::isPowerOf2_64(step[1]) || step[1] > tile::ArgsortOp::kMaxColumns))
    return phase.emitOpError("expected to sort a power of two of columns, "
                             "up to ")
           << tile::ArgsortOp::kMaxColumns << ", but its step has " << step[1];
  return success();
}

static void emitRelay(KernelEmitter &b, PhaseOp phase) {
  Sender &sender = b.memory.getSender(*phase.getOps<SendOp>().begin());
  b.work(Job::Relay, getWarps(phase), b.addQueue(sender.countRelayItems()),
         [&](Int item) {
           sender.forRelayItem(b, item, [&](Int chunk, Int target) {
             emitMapItem(b, phase, chunk, *phase.getWarps(), *phase.getStep(),
                         target);
           });
         });
}

void pkb::emitMapPhase(KernelEmitter &b, PhaseOp phase) {
  if (phase.getAnchor() == Anchor::Relay)
    return emitRelay(b, phase);

  // Its first items are another role's, or a part that the sender has placed.
  auto first = static_cast<int64_t>(phase.getEarlyItems().value_or(0));
  if (first > 0)
    b.work(Job::Relay, kRelayWarps, b.addQueue(first), [&](Int item) {
      emitMapItem(b, phase, item, {kRelayWarps, 1}, *phase.getEarlyStep());
    });
  Interval needed = getNeededItems(phase);
  first = std::max(first, needed.begin);
  b.work(Job::Compute, getWarps(phase), b.addQueue(needed.end - first),
         [&](Int item) {
           emitMapItem(b, phase, first + item, *phase.getWarps(),
                       *phase.getStep());
         });
}
