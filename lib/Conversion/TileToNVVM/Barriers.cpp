//===- Barriers.cpp - Barriers between the roles of a block ---------------===//

#include "KernelLowering.h"

#include "pkb/kernel_abi.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

void KernelLowering::initializeBarriers() {
  auto initialize = [&](Value barrier, Int arrivals) {
    NVVM::MBarrierInitOp::create(*this, barrier, i32(arrivals), Value());
  };
  for (BarriersOp barriers : kernel.getOps<BarriersOp>())
    for (int64_t slot : llvm::seq(barriers.getSlotsAttr().getInt()))
      initialize(getBarrier(barriers, slot),
                 barriers.getArrivalsAttr().getInt() *
                     (barriers.getPaired() ? getClusterSize() : 1));

  for (QueueOp queue : kernel.getOps<QueueOp>()) {
    if (!isHandedOn(queue))
      continue;
    int64_t warps = 0;
    for (WorkOp loop : queue.getLoops())
      if (!claimsItems(loop))
        warps += loop.getParentOp().getWarpsAttr().getInt();
    for (int64_t index : llvm::seq(QueueOp::kLookahead)) {
      QueueSlot slot(queue, index);
      initialize(getShared(slot.full), 1);
      initialize(getShared(slot.empty), warps);
    }
    if (queue.getPaired()) {
      QueueSlot slot(queue, QueueOp::kLookahead);
      initialize(getShared(slot.full), 1);
      initialize(getShared(slot.empty), 1);
    }
  }

  if (target.kind == Architecture::Kind::Blackwell)
    for (int64_t index : llvm::seq(blackwell::kProductBarriers))
      initialize(getProductBarrier(index), 1);

  // TMA completes barriers through the asynchronous proxy.
  if (!kernel.getOps<BarriersOp>().empty() && !target.isAmpere()) {
    NVVM::FenceMbarrierInitOp::create(*this);
    NVVM::FenceProxyOp::create(
        *this, NVVM::ProxyKind::async_shared,
        getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
  }
}

Value KernelLowering::getBarrier(Value barriers, Int slot) {
  return getShared(
      barriers.getDefiningOp<BarriersOp>().getOffsetAttr().getInt() +
      slot * QueueSlot::kBarrierBytes);
}

void KernelLowering::arrive(Value barrier, int64_t bytes) {
  syncWarp();
  onOneLane([&] {
    if (bytes == 0)
      NVVM::MBarrierArriveOp::create(*this, Type(), barrier, Value());
    else
      NVVM::MBarrierArriveExpectTxOp::create(*this, Type(), barrier, i32(bytes),
                                             NVVM::MemScopeKind::CTA,
                                             /*relaxed=*/false, Value());
  });
}

/// Another role of the block or its pair is behind this barrier, and its waits
/// for flags end by their deadlines. Only a fault in the compiler can take many
/// deadlines, and then the kernel traps, so that it never hangs the GPU.
void KernelLowering::await(Value barrier, Int parity, bool acquiresPair) {
  constexpr int64_t kDeadlines = 16, kGraceNs = 1'000'000'000;
  auto isPending = [&] {
    if (target.isAmpere())
      return negate(NVVM::MBarrierTestWaitOp::create(*this, getI1Type(),
                                                     barrier, i32(parity)));
    return negate(NVVM::MBarrierTryWaitOp::create(
        *this, getI1Type(), barrier, i32(parity), Value(),
        acquiresPair ? NVVM::MemScopeKind::CLUSTER : NVVM::MemScopeKind::CTA));
  };
  when(isPending(), [&] {
    Int start = getTime();
    repeatWhile([&] {
      Int timeout = getHeaderField(
          offsetof(::pkb::abi::LaunchHeader, timeoutNs), getI64Type());
      when(less((timeout + kGraceNs) * kDeadlines, getTime() - start),
           [&] { LLVM::Trap::create(*this); });
      return isPending();
    });
  });
}

void KernelLowering::lower(ArriveOp op) {
  if (op.getBytes() && target.isAmpere())
    return arriveAfterCopies(op);
  Value barrier = getBarrier(op.getBarriers(), getInt(op.getSlot()));
  arrive(barrier, static_cast<int64_t>(op.getBytes().value_or(0)));
  if (op.getBarriers().getDefiningOp<BarriersOp>().getPaired())
    when(hasPartner(), [&] { arriveAtPartner(barrier, /*releases=*/false); });
}

void KernelLowering::lower(AwaitOp op) {
  await(getBarrier(op.getBarriers(), getInt(op.getSlot())),
        getInt(op.getParity()));
}

Value KernelLowering::getNote(Value notes, Value slot, int64_t word) {
  auto declaration = notes.getDefiningOp<NotesOp>();
  return getShared(declaration.getOffsetAttr().getInt() +
                   (getInt(slot) * declaration.getWordsAttr().getInt() + word) *
                       NotesOp::kAlignment);
}

void KernelLowering::lower(WriteNoteOp op) {
  onLeader([&] {
    for (int64_t word : llvm::seq(std::ssize(op.getWords())))
      LLVM::StoreOp::create(*this, get(op.getWords()[word]),
                            getNote(op.getNotes(), op.getSlot(), word));
  });
}

void KernelLowering::lower(ReadNoteOp op) {
  for (OpResult word : op.getWords()) {
    Value address =
        getNote(op.getNotes(), op.getSlot(), word.getResultNumber());
    mapping.map(word, i32(getUniform(
                          LLVM::LoadOp::create(*this, getI32Type(), address))));
  }
}

/// Hands on the block's item number `turn`, which is past the queue's end if
/// there is none.
void KernelLowering::sendItem(QueueOp queue, Int turn, Int item) {
  QueueSlot slot(queue, turn % QueueOp::kLookahead);
  when(equal(warpInRole, 0), [&] {
    await(getShared(slot.empty), (turn / QueueOp::kLookahead % 2) ^ 1);
    onOneLane(
        [&] { LLVM::StoreOp::create(*this, i32(item), getShared(slot.item)); });
    arrive(getShared(slot.full));
  });
}

Int KernelLowering::receiveItem(QueueOp queue, Int turn) {
  QueueSlot slot(queue, turn % QueueOp::kLookahead);
  await(getShared(slot.full), turn / QueueOp::kLookahead % 2);
  Int item = getUniform(
      LLVM::LoadOp::create(*this, getI32Type(), getShared(slot.item)));
  arrive(getShared(slot.empty));
  return item;
}
