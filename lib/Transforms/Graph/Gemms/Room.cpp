//===- Room.cpp - The shared memory that products can use -----------------===//

#include "Room.h"

#include "Tile/TileOps.h"
#include "pkb/Architecture.h"
#include "pkb/Machine.h"

using namespace mlir;
using namespace mlir::pkb;

/// In how many areas of shared memory the warps of `kernel` may pass each other
/// values: along rows, along columns, and in sorts. A sort fills an area, and
/// there is one for teams of 2, of 4 and of 8 warps.
static int64_t countAreas(Operation *kernel) {
  constexpr size_t kTeamSizes = 3;
  std::array<bool, 2> isUsed{};
  size_t sorts = 0;
  kernel->walk([&](Operation *op) {
    if (auto reduce = dyn_cast<ReduceAxisOp>(op))
      isUsed[reduce.isAlongRows()] = true;
    else if (isa<ArgsortOp>(op))
      ++sorts;
    else if (isa<CumsumOp, PutSortedOp>(op))
      isUsed[1] = true;
  });
  return static_cast<int64_t>(
      std::min(llvm::count(isUsed, true) + sorts, kTeamSizes));
}

int64_t pkb::getRoomForOperands(PhaseOp phase, int64_t rows) {
  constexpr int64_t kBarrierBytes = 2048, kScratchBytesPerWarp = 2048;
  int64_t epilogueBytes = rows * hopper::kSwizzleBytes;
  int64_t scratchBytes = countAreas(phase->getParentOp()) * rows /
                         hopper::kRowsPerGemmWarp * kScratchBytesPerWarp;
  if (llvm::any_of(phase.getOps<GemmOp>(), std::mem_fn(&GemmOp::isMicroscaled)))
    scratchBytes +=
        tile::MmaOp::getScratchType(phase.getContext()).getNumElements();
  return Architecture::of(phase).sharedBytes - epilogueBytes - scratchBytes -
         kBarrierBytes;
}
