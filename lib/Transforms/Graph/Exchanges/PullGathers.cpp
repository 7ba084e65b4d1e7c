//===- PullGathers.cpp - Has receivers load a gather from its senders -----===//

#include "pkb/Arrival.h"
#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_PULLGATHERSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

static bool isBesideGemm(Operation *op) {
  return llvm::any_of(
      op->getParentOfType<KernelOp>().getOps<PhaseOp>(),
      [](PhaseOp phase) { return !phase.getOps<GemmOp>().empty(); });
}

/// Lines that outgrow a step are loaded again for each sweep.
static bool loadsOnce(PhaseOp phase) {
  return phase.getAnchor() == Anchor::Map ||
         (phase.getAnchor() == Anchor::Rows && phase.getStep() &&
          phase.getStepAttr()[1] >= phase.getShape().back());
}

namespace {
struct PullGathers : pkb::impl::PullGathersPassBase<PullGathers> {
  void runOnOperation() override {
    getOperation().walk([](SendOp send) {
      PhaseOp phase = findPullingPhase(send);
      if (phase && loadsOnce(phase) && !isBesideGemm(phase) &&
          !isBesideGemm(send) &&
          countBytes(send.getType().getTensor()) > kOneExchangeBytes)
        send.setPull(true);
    });
  }
};
} // namespace
