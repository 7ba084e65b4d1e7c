//===- Calls.cpp - A call's start, its failure and its end ----------------===//
//
// Each kernel counts its calls in an epoch word. So nothing is ever reset
// across ranks, and a launch needs no argument that changes from call to call.
//
// A missed deadline or a failed check sets the abort word of every rank. A
// block that has seen an abort word is unhealthy: it runs on without waiting,
// but neither puts nor signals, as what it computes is not to be trusted. The
// last role to leave a kernel overwrites the kernel's results.
//
//===----------------------------------------------------------------------===//

#include "KernelLowering.h"

#include "pkb/kernel_abi.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;
using LLVM::AtomicOrdering;
using ::pkb::abi::Fault;
using ::pkb::abi::LaunchHeader;
using ::pkb::abi::PeerMemory;

/// The block's own state in shared memory: the call's number, and the abort
/// word as the block last saw it.
constexpr int64_t kCallOffset = 0, kAbortOffset = 4;

//===----------------------------------------------------------------------===//
// The block's state
//===----------------------------------------------------------------------===//

/// No result is used before all are asked for, so they take one round trip.
void KernelLowering::readState() {
  Int epoch = wrap(getParameter(interface.getEpochIndex()));
  Int ended = loadWord(getStateWord(getRank(), epoch),
                       AtomicOrdering::monotonic, Scope::Device);
  Int abort = loadAbortWord();
  if (WorkOp loop = findLoopToClaimAtStart()) {
    Int counter = getCounterIndex(loop.getQueue().getDefiningOp<QueueOp>());
    Int ticket = update(LLVM::AtomicBinOp::add, getCounter(counter), i32(1));
    LLVM::StoreOp::create(*this, i32(ticket), getTicketWord(roles.front()));
  }
  LLVM::StoreOp::create(*this, i32(ended + 1), getShared(kCallOffset));
  LLVM::StoreOp::create(*this, i32(abort), getShared(kAbortOffset));
}

Int KernelLowering::getCallNumber() {
  return wrap(
      LLVM::LoadOp::create(*this, getI32Type(), getShared(kCallOffset)));
}

Int KernelLowering::loadAbortWord() {
  return loadWord(getPeerPointer(getRank(), offsetof(PeerMemory, abort)),
                  AtomicOrdering::monotonic, Scope::System);
}

Value KernelLowering::isHealthy() {
  return equal(
      wrap(LLVM::LoadOp::create(*this, getI32Type(), getShared(kAbortOffset),
                                sizeof(int32_t), /*isVolatile=*/true)),
      0);
}

void KernelLowering::markUnhealthy(Int abort) {
  LLVM::StoreOp::create(*this, i32(abort), getShared(kAbortOffset),
                        sizeof(int32_t), /*isVolatile=*/true);
}

//===----------------------------------------------------------------------===//
// Failing
//===----------------------------------------------------------------------===//

void KernelLowering::reportFault(size_t field, Int word) {
  Value fault =
      toPointer(getHeaderField(offsetof(LaunchHeader, fault), getI64Type()));
  storeWord(word, advance(fault, getI8Type(), static_cast<int64_t>(field)),
            Scope::System);
}

void KernelLowering::abortGroup(Int abort) {
  auto tell = [&](Int rank) {
    storeWord(abort, getPeerPointer(rank, offsetof(PeerMemory, abort)),
              Scope::System);
  };
  // Over NCCL, no peer's memory is mapped.
  if (program.getTransport() == Transport::Nccl)
    tell(getRank());
  else
    forRangeOnFailure(0, program.getWorldSizeAttr().getInt(), 1, tell);
}

void KernelLowering::lower(CheckOp op) {
  Value isBad;
  for (Value element : unpack(get(op.getBad())))
    isBad = isBad ? arith::OrIOp::create(*this, isBad, element) : element;
  when(isBad, [&] {
    // After a failure, indices may be bad through no fault of the caller's.
    when(isHealthy(), [&] {
      reportFault(offsetof(Fault, check),
                  1 + getSmallConstant(getParameter(op)));
      Int abort =
          getRank() + static_cast<int32_t>(::pkb::abi::encodeIndexAbort(0));
      // The host must find the cause by the time that it hears of the effect.
      fence(Scope::System);
      abortGroup(abort);
      markUnhealthy(abort);
    });
  });
}

//===----------------------------------------------------------------------===//
// The end of a kernel
//===----------------------------------------------------------------------===//

/// Only what an unhealthy block stored must land before the last role
/// overwrites it. A healthy block's results are right, so it need not wait for
/// its stores.
void KernelLowering::releaseIfUnhealthy() {
  when(negate(isHealthy()), [&] { fence(Scope::Device); });
}

void KernelLowering::exitRole() {
  // Each block draws one ticket past the last item, once it has done its own.
  if (claims && roles.size() == 1) {
    Value isLast = equal(claims->ticket + 1, claims->items + getBlocks());
    return when(both(isLast, equal(warpInRole, 0)), [&] { endCall(); });
  }
  syncRole();
  when(equal(warpInRole, 0), [&] {
    Values before = replaceIf(equal(lane, 0), i32(0), [&] {
      releaseIfUnhealthy();
      return Values{i32(update(LLVM::AtomicBinOp::add, getCounter(0), i32(1)))};
    });
    when(equal(getUniform(before[0]) + 1, getBlocks() * std::ssize(roles)),
         [&] { endCall(); });
  });
}

void KernelLowering::endCall() {
  syncWarp();
  fence(Scope::Device, AtomicOrdering::acquire);
  Int seen = loadAbortWord();

  int64_t counters = 1 + llvm::range_size(kernel.getOps<QueueOp>());
  for (int64_t first = 0; first < counters; first += kWarpSize)
    when(less(lane, counters - first),
         [&] { storeWord(0, getCounter(lane + first), Scope::Device); });
  onOneLane([&] {
    Int epoch = wrap(getParameter(interface.getEpochIndex()));
    storeWord(getCallNumber(), getStateWord(getRank(), epoch), Scope::Device);
  });

  Int abort = getUniform(i32(seen));
  when(negate(equal(abort, 0)), [&] {
    reportFault(offsetof(Fault, abort), abort);
    for (auto [index, parameter] : llvm::enumerate(interface.getParameters()))
      if (BufferOp buffer = parameter.buffer)
        if (buffer.getSpace() == Space::Result && !parameter.matrix)
          poison(getParameter(index), buffer);
  });
}

/// Ones in all bits are a NaN in every float type. A bool has only one bit.
void KernelLowering::poison(Value result, BufferOp buffer) {
  Value ones = arith::ConstantIntOp::create(
      *this, getI8Type(), buffer.getElementType().isInteger(1) ? 1 : -1);
  auto store = [&](Value value, Int offset, unsigned alignment) {
    LLVM::StoreOp::create(*this, value, advance(result, getI8Type(), offset),
                          alignment);
  };
  int64_t rest = buffer.getBytes() % kVectorBytes;
  int64_t whole = buffer.getBytes() - rest;
  // A rank that lacks the result passes a null pointer.
  Int address = wrap(LLVM::PtrToIntOp::create(*this, getI64Type(), result));
  when(negate(equal(address, 0)), [&] {
    forRangeOnFailure(
        lane.widen() * kVectorBytes, whole, kWarpSize * kVectorBytes,
        [&](Int at) { store(splat(ones, kVectorBytes), at, kVectorBytes); });
    if (rest > 0)
      when(less(lane, rest), [&] { store(ones, lane.widen() + whole, 1); });
  });
}
