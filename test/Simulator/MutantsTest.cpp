//===- MutantsTest.cpp - The proof, on real plans with one fault ----------===//

#include "Mutants.h"
#include "Plans.h"
#include "Search.h"

#include "pkb/Protocol.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

static bool drop(Operation *op) {
  if (!isa<FenceOp, SignalOp, WaitOp>(op))
    return false;
  op->erase();
  return true;
}

static bool narrowFence(Operation *op) {
  auto fence = dyn_cast<FenceOp>(op);
  if (!fence || fence.getKind() != FenceKind::ReleaseSystem)
    return false;
  fence.setKind(FenceKind::ReleaseDevice);
  return true;
}

template <int kAmount>
static bool changeThreshold(Operation *op) {
  auto wait = dyn_cast<WaitOp>(op);
  return wait && add(wait.getCountsMutable(), kAmount);
}

static bool changeFlag(Operation *op) {
  return isa<SignalOp, WaitOp>(op) && add(op->getOpOperand(0), 1);
}

static bool changePeer(Operation *op) {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case<LoadOp, SignalOp, StoreOp>([&](auto access) {
        return add(access.getPeerMutable(), 1,
                   op->getParentOfType<ProgramOp>().getWorldSize());
      })
      .Default(false);
}

static bool changeBuffer(Operation *op) {
  auto buffer = dyn_cast<BufferOp>(op);
  if (!buffer || buffer.getSpace() != Space::Workspace ||
      buffer.getPosition() == 0U)
    return false;
  buffer.setPosition(0);
  return true;
}

/// A wait or a fence goes to the end of its block.
static bool delay(Operation *op) {
  if (!isa<FenceOp, WaitOp>(op) ||
      op->getNextNode()->hasTrait<OpTrait::IsTerminator>())
    return false;
  op->moveBefore(op->getBlock()->getTerminator());
  return true;
}

/// Two launches trade their work.
static bool swapLaunches(Operation *op) {
  auto first = dyn_cast<LaunchOp>(op);
  for (Operation *next = op; first && (next = next->getNextNode());) {
    if (auto second = dyn_cast<LaunchOp>(next)) {
      std::swap(first.getProperties(), second.getProperties());
      return true;
    }
  }
  return false;
}

static bool dropEvents(Operation *op) {
  if (!isa<CopyOp, LaunchOp, TransferOp>(op) || op->getNumOperands() == 0)
    return false;
  op->setOperands({});
  return true;
}

static bool swapMessages(Operation *op) {
  auto transfer = dyn_cast<TransferOp>(op);
  if (transfer)
    std::swap(transfer.getProperties().sends,
              transfer.getProperties().receives);
  return transfer;
}

constexpr std::array kMutations{
    drop,         narrowFence, changeThreshold<-1>, changeThreshold<1>,
    changeFlag,   changePeer,  changeBuffer,        delay,
    swapLaunches, dropEvents,  swapMessages};

/// The proof must accept just the mutants that no schedule breaks.
TEST_P(SmallPlans, HaveMutantsThatAreRefusedOrHarmless) {
  ModuleOp original = lower();
  ASSERT_EQ(searchSchedules(getProgram(original)), Finding::Nothing);

  int broken = 0, harmless = 0;
  forEachMutant(original, kMutations, [&](ModuleOp mutant, StringRef change) {
    bool isProved = succeeded(verifyProtocol(getProgram(mutant)));
    bool isSafe = searchSchedules(getProgram(mutant)) == Finding::Nothing;
    EXPECT_EQ(isProved, isSafe) << change.str();
    ++(isSafe ? harmless : broken);
  });
  EXPECT_GT(broken, 0);
  RecordProperty("broken", broken);
  RecordProperty("harmless", harmless);
}
