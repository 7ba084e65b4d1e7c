//===- Scratch.cpp - Where a role's warps hand each other values ----------===//

#include "pkb/Scratch.h"

#include "pkb/ThreadElements.h"

using namespace mlir;
using namespace mlir::pkb::tile;

std::optional<Sharing> Sharing::of(Operation *op) {
  if (!isa<ArgsortOp, ReduceOp, ScanOp>(op))
    return std::nullopt;
  auto tile = cast<RankedTensorType>(op->getOperand(0).getType());
  ThreadElements own(tile);
  LayoutAttr layout = own.layout;
  auto share = [&](int64_t warps, int64_t values, int64_t writersPerWarp) {
    int64_t bytes = warps * writersPerWarp * tile.getElementTypeBitWidth() / 8;
    return Sharing{warps, values, std::max(bytes, ScratchLayout::kAlignment)};
  };

  auto reduce = dyn_cast<ReduceOp>(op);
  if (reduce && reduce.getLines() == Lines::Columns) {
    if (tile.getDimSize(0) == 1 || layout.getWarpRows() == 1)
      return std::nullopt;
    return share(layout.getWarps(), own.columns, layout.getLaneColumns());
  }
  int64_t warps = layout.getWarpColumns();
  if (tile.getDimSize(1) == 1 || warps == 1)
    return std::nullopt;
  // A sort moves each key and its column.
  if (isa<ArgsortOp>(op))
    return share(warps, 2 * own.count, kWarpSize);
  return share(warps, reduce ? own.rows : own.count / own.vector,
               layout.getLaneRows());
}

ScratchLayout::ScratchLayout(RoleOp role) {
  // Ops with more to share take several rounds.
  constexpr int64_t kMaxBytesPerThread = 32;

  // No round reaches across blocks.
  DenseMap<std::pair<Block *, int64_t>, int64_t> totals;
  role.walk([&](Operation *op) {
    std::optional<Sharing> sharing = Sharing::of(op);
    if (!sharing)
      return;
    int64_t &total = totals[{op->getBlock(), sharing->teamWarps}];
    total = std::min(total + sharing->values * sharing->bytesPerValue,
                     sharing->teamWarps * kWarpSize * kMaxBytesPerThread);
    int64_t &largest = areas[sharing->teamWarps].bytes;
    largest = std::max(largest, total);
  });

  if (llvm::any_of(role.getOps<WorkOp>(), claimsItems))
    bytes = kAlignment;
  for (auto &[teamWarps, area] : areas) {
    area.offset = bytes;
    bytes += role.getWarpsAttr().getInt() / teamWarps * 2 * area.bytes;
  }
}

bool mlir::pkb::tile::claimsItems(WorkOp loop) {
  auto queue = loop.getQueue().getDefiningOp<QueueOp>();
  return queue.isClaimed() && queue.getLoops().front() == loop;
}

bool mlir::pkb::tile::isHandedOn(QueueOp queue) {
  return queue.isClaimed() && queue.getResult().hasNUsesOrMore(2);
}
