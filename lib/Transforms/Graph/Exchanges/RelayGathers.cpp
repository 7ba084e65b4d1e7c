//===- RelayGathers.cpp - Moves gathers onto warps beside a GEMM ----------===//

#include "pkb/Arrival.h"
#include "pkb/Passes.h"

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
  result.replaceAllUsesWith(relay.getResult(0));
  result.setType(local.getType());

  builder.setInsertionPointToStart(relay.getBody());
  send.getInputMutable().set(ReceiveOp::create(builder, loc, result));
  send->moveBefore(YieldOp::create(builder, loc, send.getChannel()));
}

static void relayGathers(PhaseOp phase) {
  for (OpResult result : phase.getResults()) {
    auto send = getYieldedValue(result).getDefiningOp<SendOp>();
    if (!send || pkb::getDelivery(send) != Delivery::Gather ||
        send.getRoute() != Route::Peer)
      continue;
    if (isa<BlockArgument>(send.getInput()) && phase.getNumResults() == 1)
      phase.setAnchor(Anchor::Relay);
    else
      splitOffRelay(phase, result, send);
  }
}

namespace {
struct RelayGathers : pkb::impl::RelayGathersPassBase<RelayGathers> {
  void runOnOperation() override {
    for (KernelOp kernel : getOperation().getOps<KernelOp>()) {
      PhaseOp gemm = kernel.getGemmPhase();
      for (PhaseOp phase : llvm::to_vector(kernel.getOps<PhaseOp>()))
        if (gemm && phase->isBeforeInBlock(gemm))
          relayGathers(phase);
    }
  }
};
} // namespace
