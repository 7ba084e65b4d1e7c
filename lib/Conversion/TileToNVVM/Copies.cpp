//===- Copies.cpp - Asynchronous copies into shared memory ----------------===//

#include "KernelLowering.h"
#include "Panels.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

Int KernelLowering::getSlotOffset(Value shared, Int slot) {
  auto declaration = shared.getDefiningOp<SharedOp>();
  return declaration.getOffsetAttr().getInt() +
         slot * (declaration.getBytes() / declaration.getType().getDimSize(0));
}

void KernelLowering::copyPartByTma(CopyAsyncOp op, Int part, bool isForBoth) {
  Int slot = getInt(op.getSlot());
  Int skipped = part * (op.countRows() / op.countParts());
  int64_t columns = countElements(op.getShared().getType(), kRowBytes);
  int64_t panels = op.getShared().getType().getDimSize(2) / columns;
  Value blocks;
  if (isForBoth)
    blocks = arith::ConstantIntOp::create(*this, getI16Type(), 0b11);
  for (int64_t panel : llvm::seq(panels)) {
    Value into =
        getShared(getSlotOffset(op.getShared(), slot) +
                  panel * getPanelBytes(op.getShared()) + skipped * kRowBytes);
    if (isForBoth)
      into = mapToBlock(into, getPlaceInCluster());
    Values corner{i32(getInt(op.getColumn()) + panel * columns),
                  i32(getInt(op.getRow()) + skipped)};
    if (op.getBatch())
      corner.push_back(get(op.getBatch()));
    NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
        *this, into, getParameter(op), corner,
        getBarrier(op.getBarriers(), slot), /*im2colOffsets=*/ValueRange(),
        blocks, /*l2CacheHint=*/Value(), NVVM::TMALoadMode::TILE,
        /*isCTAOnly=*/!isForBoth, /*group=*/nullptr, /*predicate=*/Value());
  }
}

void KernelLowering::copyByTma(CopyAsyncOp op) {
  auto copyAll = [&] {
    for (int64_t part : llvm::seq(op.countParts()))
      copyPartByTma(op, part, /*isForBoth=*/false);
  };
  auto copyHalf = [&] {
    copyPartByTma(op, getPlaceInCluster(), /*isForBoth=*/true);
  };
  onOneLane([&] {
    op.getMulticast() ? when(hasPartner(), copyHalf, copyAll) : copyAll();
  });
}

/// Does with `cp.async` what TMA would. Eight lanes take a row of a panel.
void KernelLowering::copyByLanes(CopyAsyncOp op) {
  constexpr int64_t kRowsAtOnce = kWarpSize / kPiecesInRow;
  auto buffer = members.lookup<BufferOp>(op.getBufferAttr());
  int64_t bytes = buffer.getElementBytes(), columns = kRowBytes / bytes;
  int64_t panels = op.getShared().getType().getDimSize(2) / columns;
  auto isBelow = [&](Int index, IntegerAttr end) {
    return both(less(-1, index), less(index, end.getInt()));
  };
  Value matrix = advance(getBuffer(op, buffer, getRank()), getI8Type(),
                         static_cast<int64_t>(op.getOffset()) * bytes);
  Value isInBatch = equal(0, 0);
  Int first = 0;
  if (op.getBatch()) {
    isInBatch = isBelow(getInt(op.getBatch()), op.getBatchesAttr());
    first = getInt(op.getBatch()).widen() * op.getBatchPitchAttr().getInt();
  }

  Int slot = getInt(op.getSlot()), piece = lane % kPiecesInRow;
  forRange(0, ceilDiv(op.countRows(), kRowsAtOnce), [&](Int step) {
    Int own = step * kRowsAtOnce + lane / kPiecesInRow;
    Int row = getInt(op.getRow()) + own;
    for (int64_t panel : llvm::seq(panels)) {
      Int column = getInt(op.getColumn()) + panel * columns +
                   piece * (kVectorBytes / bytes);
      Value isInside = both(both(isInBatch, isBelow(row, op.getRowsAttr())),
                            isBelow(column, op.getColumnsAttr()));
      Int left =
          min(op.getColumnsAttr().getInt() - column, kVectorBytes / bytes);
      Int offset = first + row.widen() * op.getPitchAttr().getInt() + column;
      // What it does not read of a piece, it fills with zeros.
      NVVM::CpAsyncOp::create(
          *this,
          getShared(getSlotOffset(op.getShared(), slot) +
                    panel * getPanelBytes(op.getShared()) + own * kRowBytes +
                    (piece ^ (own % kPiecesInRow)) * kVectorBytes),
          advance(matrix, getI8Type(), select(isInside, offset * bytes, 0)),
          kVectorBytes, NVVM::LoadCacheModifierKind::CG,
          i32(select(isInside, left * bytes, 0)));
    }
  });

  Int missing = wrap(LLVM::LoadOp::create(*this, getI32Type(), missingBytes)) -
                op.countRows() * panels * kRowBytes;
  LLVM::StoreOp::create(*this, i32(missing), missingBytes);
  when(equal(missing, 0), [&] {
    Value barrier = getBarrier(op.getBarriers(), slot);
    NVVM::CpAsyncMBarrierArriveOp::create(*this, barrier);
    arrive(barrier);
  });
}

/// These barriers count no bytes. So the warp that copies arrives only once it
/// has started all that were announced, and each of its lanes holds the round
/// open until its own have landed.
void KernelLowering::arriveAfterCopies(ArriveOp op) {
  LLVM::StoreOp::create(
      *this, i32(op.getBytesAttr().getInt() * role.getWarpsAttr().getInt()),
      missingBytes);
  when(less(0, warpInRole),
       [&] { arrive(getBarrier(op.getBarriers(), getInt(op.getSlot()))); });
}

void KernelLowering::lower(CopyAsyncOp op) {
  when(equal(warpInRole, 0),
       [&] { target.isAmpere() ? copyByLanes(op) : copyByTma(op); });
}
