//===- Pairs.cpp - Blocks that run in clusters of two ---------------------===//
//
// A kernel with a paired queue prefers clusters of two blocks, and falls back
// to clusters of one. A grid may hold both, so each block asks which it is in.
//
//===----------------------------------------------------------------------===//

#include "KernelLowering.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

Int KernelLowering::getClusterSize() {
  return wrap(NVVM::ClusterDim::create(*this, getI32Type()));
}

Int KernelLowering::getPlaceInCluster() {
  return wrap(NVVM::ClusterId::create(*this, getI32Type()));
}

Value KernelLowering::mapToBlock(Value pointer, Int place) {
  auto type = getType<LLVM::LLVMPointerType>(
      static_cast<unsigned>(NVVM::NVVMMemorySpace::SharedCluster));
  return NVVM::MapaOp::create(*this, type, pointer, i32(place));
}

/// A block's barriers must be there from before its partner first arrives at
/// them until after it last has. Every thread comes here, at the start and at
/// the end, and all that it does in between is bounded.
void KernelLowering::syncPair() {
  if (!kernel.hasPairs())
    return;
  when(hasPartner(), [&] {
    NVVM::ClusterArriveOp::create(*this, /*aligned=*/nullptr);
    NVVM::ClusterWaitOp::create(*this, /*aligned=*/nullptr);
  });
}

/// Arrives once for the warp. An arrival that only hands back a slot publishes
/// nothing, and so is spared the fence of one that `releases`.
void KernelLowering::arriveAtPartner(Value barrier, bool releases) {
  syncWarp();
  onOneLane([&] {
    NVVM::MBarrierArriveOp::create(
        *this, Type(), mapToBlock(barrier, getPlaceInCluster() ^ 1), Value(),
        releases ? NVVM::MemScopeKind::CLUSTER : NVVM::MemScopeKind::CTA);
  });
}

/// Gives both blocks the `ticket` that the first has for their item number
/// `turn`.
Int KernelLowering::sharePairTicket(QueueOp queue, Int turn, Int ticket) {
  QueueSlot slot(queue, QueueOp::kLookahead);
  when(equal(getPlaceInCluster(), 0), [&] {
    await(getShared(slot.empty), (turn % 2) ^ 1, /*acquiresPair=*/true);
    onOneLane([&] {
      LLVM::StoreOp::create(*this, i32(ticket),
                            mapToBlock(getShared(slot.item), 1));
    });
    arriveAtPartner(getShared(slot.full), /*releases=*/true);
  });
  return wrap(replaceIf(equal(getPlaceInCluster(), 1), i32(ticket), [&] {
    await(getShared(slot.full), turn % 2, /*acquiresPair=*/true);
    Int given = getUniform(
        LLVM::LoadOp::create(*this, getI32Type(), getShared(slot.item)));
    arriveAtPartner(getShared(slot.empty), /*releases=*/true);
    return Values{i32(given)};
  })[0]);
}

/// The place in the queue of the block's item number `turn`. Whoever does the
/// even item of a pair draws a new `ticket`, which is good for both.
Int KernelLowering::claimOfPair(QueueOp queue, Int turn, Int &ticket) {
  Int place = select(hasPartner(), getPlaceInCluster(), turn % 2);
  Values drawn = replaceIf(equal(place, 0), i32(ticket), [&] {
    return Values{i32(drawTicket(getCounterIndex(queue)))};
  });
  ticket = wrap(replaceIf(hasPartner(), drawn, [&] {
    return Values{i32(sharePairTicket(queue, turn, wrap(drawn[0])))};
  })[0]);
  return 2 * ticket + place;
}
