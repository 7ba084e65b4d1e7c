//===- KeepOwnParts.cpp - Spares copies of a rank's own part --------------===//

#include "pkb/Access.h"
#include "pkb/Arrival.h"
#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_KEEPOWNPARTSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// Whether only GEMMs on the tensor cores read `receive`, and no box that they
/// load spans two parts.
static bool readsWholeParts(ReceiveOp receive, SendOp send) {
  auto phase = receive->getParentOfType<PhaseOp>();
  if (phase.getAnchor() != Anchor::Gemm || !phase.getTile())
    return false;
  return llvm::all_of(receive->getUses(), [&](OpOperand &use) {
    auto gemm = dyn_cast<GemmOp>(use.getOwner());
    if (!gemm || isAwaitedWhole(use))
      return false;
    std::optional<int64_t> axis = getProductAxis(gemm, use.getOperandNumber(),
                                                 send.getConcatAttr().getInt());
    // Where data decides what a tile does, it waits for all of K at once.
    if (!axis && hasUnevenLoops(phase))
      return false;
    int64_t box = axis ? TileGrid(phase).tile[*axis] : getStepAlongK(gemm);
    return send.getPartSize() % box == 0;
  });
}

/// Whether the GEMMs that a relay feeds can take its input where it lies.
static bool canMultiplyOwnPart(PhaseOp relay, SendOp send) {
  Value input = send.getInput();
  ArrayRef<int64_t> shape = send.getInput().getType().getShape();
  bool isLocal = input.getDefiningOp<ReceiveOp>();
  if (!send.gathers() || shape.size() < 2 ||
      !(isLocal || isa<BlockArgument>(input)))
    return false;
  bool isPadded = send.getPartSize() * send.getGroupSize() !=
                  send.getType().getTensor().getDimSize(*send.getConcat());
  if (isPadded || (!isLocal && shape.back() % getRowAlignment(input) != 0))
    return false;
  return llvm::all_of(send.getReceivers(), [&](ReceiveOp receive) {
    // A local channel is visible only in the relay's kernel.
    bool seesSource = !isLocal || relay->getParentOp()->isAncestor(receive);
    return seesSource && readsWholeParts(receive, send);
  });
}

/// Whether the receivers of a reduction can take one term from an argument.
static bool canAddOwnPart(SendOp send) {
  if (!send.sums() || !send.getSplit() || send.getSizes() ||
      !isa<BlockArgument>(send.getInput()))
    return false;
  // Only a whole part of the first axis is dense.
  return (send.getSplit() == 0U &&
          send.getInput().getType().getDimSize(0) % send.getGroupSize() == 0) ||
         llvm::none_of(send.getReceivers(), isReadFlat);
}

/// Whether the receivers of a local send should read a result that holds it.
static bool canReadResult(SendOp send) {
  // A small copy costs nothing, and a result has no room to pad its rows.
  constexpr int64_t kFewElements = 1 << 16;
  RankedTensorType type = send.getInput().getType();
  return type.getNumElements() > kFewElements &&
         type.getShape().back() % getRowAlignment(send.getInput()) == 0 &&
         findHoldingResult(send);
}

static void skipSelf(SendOp send) {
  send.setSkipSelf(true);
  Operation *local = send.getInput().getDefiningOp();
  for (ReceiveOp receive : send.getReceivers())
    receive.getOwnMutable().assign(
        local ? OpBuilder(receive).clone(*local)->getResult(0)
              : Value(send.getInput()));
}

namespace {
struct KeepOwnParts : pkb::impl::KeepOwnPartsPassBase<KeepOwnParts> {
  void runOnOperation() override {
    getOperation().walk([](SendOp send) {
      auto phase = send->getParentOfType<PhaseOp>();
      if (!phase || send.getRanks())
        return;
      if (phase.getAnchor() == Anchor::Relay) {
        if (canMultiplyOwnPart(phase, send))
          skipSelf(send);
      } else if (canAddOwnPart(send)) {
        skipSelf(send);
      } else if (findReturningPhase(send) || canReadResult(send)) {
        send.setInPlace(true);
      }
    });
  }
};
} // namespace
