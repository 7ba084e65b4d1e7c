//===- RelayGathers.cpp - Moves gathers onto warps beside a GEMM ----------===//

#include "pkb/Access.h"
#include "pkb/Passes.h"
#include "pkb/SmallProducts.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_RELAYGATHERSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// Moves the send of a phase's `result` into a relay after the phase, which
/// sends into a local channel in its place.
static void splitOffRelay(PhaseOp phase, OpResult result, SendOp send) {
  Location loc = send.getLoc();
  OpBuilder builder(send);
  Value local = SendOp::create(builder, loc, send.getInput());
  send.replaceAllUsesWith(local);

  builder.setInsertionPointAfter(phase);
  auto relay = PhaseOp::create(builder, loc, result.getType(), Anchor::Relay);
  relay.setRanksAttr(send.getRanksAttr());
  result.replaceAllUsesWith(relay.getResult(0));
  result.setType(local.getType());

  builder.setInsertionPointToStart(relay.getBody());
  send.getInputMutable().set(ReceiveOp::create(builder, loc, result));
  send->moveBefore(YieldOp::create(builder, loc, send.getChannel()));
}

/// Whether all that `phase` does is to send what lies in an argument.
static bool onlySendsArgument(PhaseOp phase) {
  return phase.getNumResults() == 1 && !phase.getFrames() &&
         llvm::all_of(phase.getOps(),
                      llvm::IsaPred<ViewOp, ReshapeOp, SendOp, YieldOp>);
}

static void relayGathers(PhaseOp phase, PhaseOp gemm) {
  for (OpResult result : phase.getResults()) {
    auto send = getYieldedValue(result).getDefiningOp<SendOp>();
    // A relay would copy what lies past a limit too.
    if (!send || send.sums() || send.getRoute() != Route::Peer ||
        findLimit(phase))
      continue;
    // What decides a GEMM's bands must be there before it, not beside it.
    if (hasBands(gemm) && llvm::none_of(send.getReceivers(), [&](ReceiveOp op) {
          return op->getParentOp() == gemm;
        }))
      continue;
    if (onlySendsArgument(phase))
      phase.setAnchor(Anchor::Relay);
    else if (!hasSmallProduct(gemm))
      splitOffRelay(phase, result, send);
  }
}

namespace {
struct RelayGathers : pkb::impl::RelayGathersPassBase<RelayGathers> {
  void runOnOperation() override {
    for (KernelOp kernel : getOperation().getOps<KernelOp>()) {
      auto phases = llvm::to_vector(kernel.getOps<PhaseOp>());
      auto *gemm = llvm::find_if(phases, multiplies);
      if (gemm != phases.end())
        for (PhaseOp phase : llvm::make_range(phases.begin(), gemm))
          relayGathers(phase, *gemm);
    }
  }
};
} // namespace
