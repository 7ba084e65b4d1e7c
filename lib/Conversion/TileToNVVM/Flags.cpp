//===- Flags.cpp - Signals, and waits with deadlines ----------------------===//
//
// A signal stores the number of the current call, which Calls.cpp counts.
//
//===----------------------------------------------------------------------===//

#include "KernelLowering.h"

#include "pkb/kernel_abi.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;
using LLVM::AtomicOrdering;
using ::pkb::abi::Fault;
using ::pkb::abi::LaunchHeader;

static Scope getScope(FlagsOp flags) {
  return flags.getGroups() ? Scope::System : Scope::Device;
}

//===----------------------------------------------------------------------===//
// Sending
//===----------------------------------------------------------------------===//

void KernelLowering::lower(FenceOp op) {
  if (op.getKind() == FenceKind::AsyncProxy) {
    // Only TMA reads through another proxy.
    if (!target.isAmpere())
      NVVM::FenceProxyOp::create(*this, NVVM::ProxyKind::async_global, nullptr);
    return;
  }
  // The leader's fence covers the other threads' writes through the barrier.
  syncRole();
  onLeader([&] {
    fence(op.getKind() == FenceKind::ReleaseSystem ? Scope::System
                                                   : Scope::Device);
  });
}

void KernelLowering::lower(SignalOp op) {
  auto flags = members.lookup<FlagsOp>(op.getFlagsAttr());
  onLeader([&] {
    when(isHealthy(), [&] {
      Int rank = op.getPeer() ? getInt(op.getPeer()) : getRank();
      Int word = getSmallConstant(getParameter(op)) + getInt(op.getIndex());
      storeWord(getCallNumber(), getStateWord(rank, word), getScope(flags));
    });
  });
}

void KernelLowering::lower(PaceOp op) {
  // A gigabyte a second is a byte a nanosecond.
  constexpr int64_t kScale = 1 << 16;
  int64_t scaledNsPerByte =
      std::llround(kScale / program.getPaceAttr().getValueAsDouble());
  Int duration = getInt(op.getBytes()).widen() * scaledNsPerByte / kScale;
  onLeader([&] {
    when(both(less(0, duration), isHealthy()), [&] {
      Value clock = getStateWord(getRank(), ProgramInterface::kLinkClockWord);
      update(LLVM::AtomicBinOp::umax, clock, i64(getTime()));
      Int end = update(LLVM::AtomicBinOp::add, clock, i64(duration)) + duration;
      repeatWhile([&] { return less(getTime(), end); });
    });
  });
  syncWarp();
}

void KernelLowering::lower(StampOp op) {
  onLeader([&] {
    Int sm = wrap(NVVM::SmIdOp::create(*this, getI32Type())).widen();
    Value time =
        LLVM::ShlOp::create(*this, i64(getTime()), i64(StampOp::kSmBits));
    Int index = getInt(op.getItem()).widen() * op.getStrideAttr().getInt() +
                op.getOffsetAttr().getInt();
    LLVM::StoreOp::create(*this, LLVM::OrOp::create(*this, time, i64(sm)),
                          advance(getParameter(op), getI64Type(), index));
  });
  syncWarp();
}

//===----------------------------------------------------------------------===//
// Waiting
//===----------------------------------------------------------------------===//

/// Each warp polls all the flags for itself, a lane for each, which spares a
/// barrier across the role.
void KernelLowering::lower(WaitOp op) {
  constexpr int64_t kBitsInWord = 32;
  auto flags = members.lookup<FlagsOp>(op.getFlagsAttr());
  bool remembers = flags.getPrompt() && flags.getCount() <= kBitsInWord;
  Int total = 1;
  for (Value count : op.getCounts())
    total = total * getInt(count);

  forRange(0, ceilDiv(total, kWarpSize), [&](Int batch) {
    Int rest = batch * kWarpSize + lane;
    when(less(rest, total), [&] {
      Int index = getInt(op.getFirst());
      for (auto [count, stride] :
           llvm::zip_equal(op.getCounts(), op.getStrides())) {
        index = index + rest % getInt(count) * stride;
        rest = rest / getInt(count);
      }
      remembers ? awaitFlagOnce(op, index) : awaitFlag(op, index);
    });
  });
  syncWarp();
}

/// Every item that puts waits for the same few announcements. A flag stays set
/// for the rest of the call, so only a thread's first look costs a round trip.
void KernelLowering::awaitFlagOnce(WaitOp op, Int index) {
  Value &variable = seenFlags[op.getFlagsAttr()];
  if (!variable)
    variable = createVariable();
  Value seen = LLVM::LoadOp::create(*this, getI32Type(), variable);
  Value bit = LLVM::ShlOp::create(*this, i32(1), i32(index));
  when(equal(wrap(LLVM::AndOp::create(*this, seen, bit)), 0),
       [&] { awaitFlag(op, index); });
  LLVM::StoreOp::create(*this, LLVM::OrOp::create(*this, seen, bit), variable);
}

void KernelLowering::awaitFlag(WaitOp op, Int index) {
  constexpr int64_t kPollIntervalNs = 20, kGraceDivisor = 8;
  auto flags = members.lookup<FlagsOp>(op.getFlagsAttr());
  Value flag =
      getStateWord(getRank(), getSmallConstant(getParameter(op)) + index);
  // The sign of the difference is right even when the numbers wrap.
  auto isPending = [&] {
    Int signalled = loadWord(flag, AtomicOrdering::acquire, getScope(flags));
    return less(signalled - getCallNumber(), 0);
  };
  when(isPending(), [&] {
    Int timeout =
        getHeaderField(offsetof(LaunchHeader, timeoutNs), getI64Type());
    Int grace = flags.getPrompt() ? 0 : timeout / kGraceDivisor;
    Int deadline = getTime() + timeout + grace;
    repeatWhile([&] {
      NVVM::NanosleepOp::create(*this, i32(kPollIntervalNs));
      Int abort = loadAbortWord();
      // The time is read first, so a thread that was not running cannot blame
      // a flag that has arrived meanwhile.
      Value isLate = less(deadline, getTime());
      Value pending = isPending(), isCalm = equal(abort, 0);
      when(pending, [&] {
        when(
            isCalm, [&] { when(isLate, [&] { giveUp(op, index); }); },
            [&] { markUnhealthy(abort); });
      });
      return both(pending, isCalm);
    });
  });
}

void KernelLowering::giveUp(WaitOp op, Int index) {
  reportFault(offsetof(Fault, flag),
              1 + getSmallConstant(getParameter(op)) + index);

  auto flags = members.lookup<FlagsOp>(op.getFlagsAttr());
  int64_t size = flags.getGroupSize();
  SmallVector<int32_t> aborts;
  for (int64_t rank : llvm::seq(program.getWorldSizeAttr().getInt())) {
    SmallVector<int64_t> senders = flags.getSenders(rank);
    senders.resize(size, rank);
    for (int64_t sender : senders)
      aborts.push_back(
          static_cast<int32_t>(::pkb::abi::encodeAbort(rank, sender)));
  }
  abortGroup(lookUp(aborts, getRank() * size +
                                index / flags.getPerSenderAttr().getInt()));
}
