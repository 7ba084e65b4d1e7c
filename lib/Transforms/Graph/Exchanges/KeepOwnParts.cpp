//===- KeepOwnParts.cpp - Spares copies of a rank's own part of a gather --===//

#include "pkb/Arrival.h"
#include "pkb/Passes.h"
#include "pkb/TileGrid.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_KEEPOWNPARTSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// Whether only GEMMs read `receive`, each tile from one part.
static bool readsWholeParts(ReceiveOp receive, int64_t part) {
  auto phase = receive->getParentOfType<PhaseOp>();
  std::optional<int64_t> axis = getArrivalAxis(phase, receive);
  return axis && phase.getTile() &&
         llvm::all_of(receive->getUsers(), llvm::IsaPred<GemmOp>) &&
         part % TileGrid(phase).tile[*axis] == 0;
}

static void keepOwnPart(PhaseOp relay) {
  SendOp send = *relay.getOps<SendOp>().begin();
  SmallVector<ReceiveOp> receivers = send.getReceivers();
  auto local = send.getInput().getDefiningOp<ReceiveOp>();
  ArrayRef<int64_t> shape = send.getInput().getType().getShape();
  bool isPadded = send.getPartSize() * send.getGroupSize() !=
                  send.getType().getTensor().getDimSize(static_cast<unsigned>(*getAxis(send)));
  if (isPadded || (!local && shape.back() % hopper::kVectorElements != 0))
    return;
  for (ReceiveOp receive : receivers) {
    // A local channel is visible only in the relay's kernel.
    bool seesSource = !local || relay->getParentOp()->isAncestor(receive);
    if (!seesSource || !readsWholeParts(receive, send.getPartSize()))
      return;
  }

  send.setSkipSelf(true);
  for (ReceiveOp receive : receivers)
    receive.getOwnMutable().assign(
        local ? OpBuilder(receive).clone(*local)->getResult(0)
              : Value(send.getInput()));
}

namespace {
struct KeepOwnParts : pkb::impl::KeepOwnPartsPassBase<KeepOwnParts> {
  void runOnOperation() override {
    getOperation().walk([](SendOp send) {
      auto phase = send->getParentOfType<PhaseOp>();
      if (phase && phase.getAnchor() == Anchor::Relay)
        keepOwnPart(phase);
      else if (phase && findReturningPhase(send))
        send.setInPlace(true);
    });
  }
};
} // namespace
