//===- ChooseTiles.cpp - Chooses each phase's tile ------------------------===//

#include "pkb/Passes.h"
#include "pkb/TileGrid.h"
#include "pkb/Traffic.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_CHOOSETILESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using hopper::kVectorElements;
using llvm::divideCeilSigned;

/// The least power of two of `unit`s that covers `size`, but at most `limit`.
static int64_t cover(int64_t size, int64_t unit, int64_t limit) {
  auto units = static_cast<uint64_t>(divideCeilSigned(size, unit));
  return std::min(static_cast<int64_t>(llvm::PowerOf2Ceil(units)), limit);
}

/// The vectors that a thread handles in one step: as many as its registers can
/// have in flight.
static int64_t chooseVectors(PhaseOp phase, const Traffic &traffic,
                             int64_t warps) {
  // The order of a row's sum follows its step, so that depends on the row
  // alone.
  constexpr int64_t kRowVectors = 4, kMaxVectors = 8;
  if (phase.getAnchor() == Anchor::Rows)
    return phase.getRoot().getType().getShape().back() % kVectorElements == 0
               ? kRowVectors
               : 1;
  if (!traffic.isVectorised)
    return 1;
  bool hasManyRegisters = warps <= 8 && phase.getAnchor() != Anchor::Relay;
  int64_t bytesInFlight = hasManyRegisters ? 256 : 128;
  int64_t vectors =
      bytesInFlight / (kVectorElements * std::max<int64_t>(traffic.loaded, 2));
  bool onlyMoves = llvm::all_of(phase.getOps(), [](Operation &op) {
    return isa<ReceiveOp, SendOp, YieldOp>(op);
  });
  return std::clamp<int64_t>(
      static_cast<int64_t>(llvm::bit_floor<uint64_t>(vectors)), 1,
      onlyMoves ? kMaxVectors : bytesInFlight / 64);
}

static void chooseMapTile(PhaseOp phase, int64_t warps, int64_t sms) {
  RankedTensorType type = phase.getRoot().getType();
  auto [rows, columns] = getRowsAndColumns(type.getShape());
  bool needsWholeRows = phase.getAnchor() == Anchor::Rows;

  int64_t laneColumns = cover(columns, kVectorElements, tile::kWarpSize);
  int64_t laneRows = tile::kWarpSize / laneColumns;
  int64_t warpRows = needsWholeRows ? warps : cover(rows, laneRows, warps);
  phase.setLanes(ArrayRef{laneRows, laneColumns});
  phase.setWarps(ArrayRef{warpRows, warps / warpRows});

  Traffic traffic(phase);
  int64_t vectors = chooseVectors(phase, traffic, warps);
  std::array<int64_t, 2> step{warpRows * laneRows,
                              warps / warpRows * laneColumns * kVectorElements};
  int64_t across = cover(columns, step[1], vectors);
  step[0] *= needsWholeRows ? 1 : cover(rows, step[0], vectors / across);
  step[1] *= across;
  phase.setStep(step);

  // An item costs a claim, a wait and a fence. Grow it, along the rows first,
  // until that is negligible or SMs would stand idle.
  constexpr int64_t kItemBytes = int64_t{384} << 10, kItemsPerSM = 2;
  int64_t limit = std::min(kItemBytes / (traffic.loaded + traffic.stored),
                           type.getNumElements() / (kItemsPerSM * sms));
  std::array<int64_t, 2> tile = step;
  if (needsWholeRows)
    tile[1] *= divideCeilSigned(columns, step[1]);
  for (auto [axis, size] : {std::pair(1, columns), std::pair(0, rows)})
    while (tile[axis] < size && 2 * tile[0] * tile[1] <= limit)
      tile[axis] *= 2;
  phase.setTile(tile);
}

namespace {
struct ChooseTiles : pkb::impl::ChooseTilesPassBase<ChooseTiles> {
  using Base::Base;

  void runOnOperation() override {
    constexpr int64_t kWarpsWithoutGemm = 16;
    FailureOr<int64_t> sms = getSMsPerRank(machine, getOperation());
    if (failed(sms))
      return signalPassFailure();

    for (KernelOp kernel : getOperation().getOps<KernelOp>()) {
      int64_t warps = kWarpsWithoutGemm;
      if (PhaseOp gemm = kernel.getGemmPhase())
        warps = gemm.getTileAttr()[0] / hopper::kRowsPerGemmWarp;
      for (PhaseOp phase : kernel.getOps<PhaseOp>())
        if (phase.getAnchor() != Anchor::Gemm)
          chooseMapTile(
              phase, phase.getAnchor() == Anchor::Relay ? kRelayWarps : warps,
              *sms);
    }
  }
};
} // namespace
