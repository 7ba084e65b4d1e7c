//===- PullGathers.cpp - Has receivers load a gather from its senders -----===//

#include "pkb/Access.h"
#include "pkb/Arrival.h"
#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_PULLGATHERSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

static bool sharesKernelWithGemm(Operation *op) {
  return llvm::any_of(op->getParentOfType<KernelOp>().getOps<PhaseOp>(),
                      multiplies);
}

/// Lines that outgrow a step are loaded again for each sweep.
static bool loadsOnce(PhaseOp phase) {
  return phase.getAnchor() == Anchor::Map ||
         (phase.getAnchor() == Anchor::Rows && phase.getStep() &&
          phase.getStepAttr()[1] >= phase.getShape().back());
}

/// Pulling saves a copy for each peer, and costs the `receiver` a fence for
/// each item. Until memory is the limit, that pays only for a map among many
/// members.
static bool savesEnough(SendOp send, PhaseOp receiver) {
  bool savesEarly =
      send.getGroupSize() > 2 && receiver.getAnchor() == Anchor::Map;
  return countBytes(send.getType().getTensor()) >
         (savesEarly ? kOneExchangeBytes : kMemoryBoundBytes);
}

namespace {
struct PullGathers : pkb::impl::PullGathersPassBase<PullGathers> {
  void runOnOperation() override {
    getOperation().walk([](SendOp send) {
      PhaseOp phase = findPullingPhase(send);
      if (phase && loadsOnce(phase) && !sharesKernelWithGemm(phase) &&
          !sharesKernelWithGemm(send) && savesEnough(send, phase))
        send.setPull(true);
    });
  }
};
} // namespace
