//===- Arrival.cpp - How a phase meets the parts of an exchange -----------===//

#include "pkb/Arrival.h"

using namespace mlir;
using namespace mlir::pkb;

/// The axis of its user's result that `axis` of an operand runs along.
static std::optional<int64_t> followAxis(OpOperand &use, int64_t axis) {
  Operation *user = use.getOwner();
  auto gemm = dyn_cast<GemmOp>(user);
  if (!gemm) {
    auto result = user->getNumResults() == 1
                      ? dyn_cast<RankedTensorType>(user->getResultTypes()[0])
                      : nullptr;
    auto operand = cast<RankedTensorType>(use.get().getType());
    if (result && result.getRank() != operand.getRank())
      return std::nullopt;
    return axis;
  }
  int64_t side = use.getOperandNumber();
  if (axis != getOuterAxis(gemm, side))
    return std::nullopt;
  return side;
}

std::optional<int64_t> pkb::getArrivalAxis(PhaseOp phase, ReceiveOp receive) {
  SendOp sender = receive.getSender();
  if (pkb::getDelivery(sender) != Delivery::Gather)
    return std::nullopt;
  auto axes = llvm::map_to_vector(receive->getUses(), [&](OpOperand &use) {
    return followAxis(use, *getAxis(sender));
  });
  bool keepsRank =
      receive.getType().getRank() == phase.getRoot().getType().getRank();
  if (!keepsRank || axes.empty() || !llvm::all_equal(axes))
    return std::nullopt;
  return axes.front();
}

PhaseOp pkb::findReturningPhase(SendOp send) {
  if (pkb::getDelivery(send) != Delivery::Gather || send.getRoute() != Route::Peer)
    return nullptr;
  SmallVector<ReceiveOp> receivers = send.getReceivers();
  if (receivers.size() != 1)
    return nullptr;
  auto phase = receivers.front()->getParentOfType<PhaseOp>();
  if (!phase || phase->getParentOp() != send->getParentOfType<KernelOp>() ||
      !llvm::hasNItems(*phase.getBody(), 2) || !phase.getTile() ||
      !phase.getOrderStarts() || phase.getOrderAxis() != pkb::getAxis(send) ||
      phase.getOrderRun())
    return nullptr;

  TileGrid grid(phase);
  int64_t axis = *getAxis(send), part = send.getPartSize();
  auto ownStarts = llvm::map_to_vector(pkb::getMembers(send), [&](int64_t member) {
    return member * part / grid.tile[axis];
  });
  bool startsOnOwnPart = part % grid.tile[axis] == 0 &&
                         part * send.getGroupSize() == grid.shape[axis] &&
                         llvm::equal(*phase.getOrderStarts(), ownStarts);
  return startsOnOwnPart ? phase : nullptr;
}
