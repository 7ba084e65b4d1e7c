//===- ChannelOps.cpp - The two halves of an exchange ---------------------===//

#include "Graph/GraphOps.h"

using namespace mlir;
using namespace mlir::pkb;

int64_t SendOp::getGroupSize() {
  return isLocal() ? 1 : resolveGroups(*this, getGroupsAttr()).front().size();
}

int64_t SendOp::getPartSize() {
  RankedTensorType part = getDelivery() == Delivery::Gather
                              ? getInput().getType()
                              : getType().getTensor();
  return part.getDimSize(getAxisAttr().getInt());
}

SmallVector<int32_t> SendOp::getMembers() {
  SmallVector<int32_t> members(getWorldSize(*this));
  for (ArrayRef<int64_t> group : resolveGroups(*this, getGroupsAttr()))
    for (auto [member, rank] : llvm::enumerate(group))
      members[rank] = static_cast<int32_t>(member);
  return members;
}

SmallVector<ReceiveOp> SendOp::getReceivers() {
  SmallVector<ReceiveOp> receivers;
  (*this)->getParentOfType<FunctionOpInterface>().walk([&](ReceiveOp receive) {
    if (receive.getSender() == *this)
      receivers.push_back(receive);
  });
  return receivers;
}

SmallVector<int64_t> SendOp::getPieceBounds() {
  SmallVector<int64_t> bounds{0};
  llvm::append_range(bounds, getCuts().value_or(ArrayRef<int64_t>()));
  bounds.push_back(getType().getTensor().getDimSize(0));
  return bounds;
}

LogicalResult SendOp::verify() {
  if (isLocal() ? getRoute() || getGroups()
                : !(getRoute() && getKind() && getId()))
    return emitOpError("expected a route, a kind and an id exactly if it "
                       "crosses ranks");
  if (!isLocal() && failed(verifyGroups(*this, getGroupsAttr())))
    return failure();

  bool gathers = getDelivery() == Delivery::Gather;
  RankedTensorType whole = getInput().getType(), part = getType().getTensor();
  if (gathers)
    std::swap(whole, part);
  SmallVector<int64_t> shape(whole.getShape());
  if (getAxis().has_value() !=
          (gathers || getDelivery() == Delivery::Scatter) ||
      getAxis() >= shape.size())
    return emitOpError("expected an axis of the tensor exactly if it gathers "
                       "or scatters");
  if (std::optional<uint64_t> axis = getAxis())
    shape[*axis] = llvm::divideCeilSigned(shape[*axis], getGroupSize());
  if (part != whole.clone(shape))
    return emitOpError("expected a member's part to be ")
           << whole.clone(shape) << ", found " << part;

  if (!getCuts())
    return success();
  if (getDelivery() != Delivery::Scatter || getRoute() != Route::Nccl)
    return emitOpError("expected cuts only on a scatter via nccl");
  SmallVector<int64_t> bounds = getPieceBounds();
  if (llvm::adjacent_find(bounds, std::greater_equal()) != bounds.end())
    return emitOpError("expected cuts that rise strictly between 0 and ")
           << bounds.back();
  return success();
}

SendOp ReceiveOp::getSender() {
  return getYieldedValue(getChannel()).getDefiningOp<SendOp>();
}

LogicalResult ReceiveOp::verify() {
  SendOp sender = getSender();
  if (!sender)
    return emitOpError("expected a channel that a pkb.send fills");
  if (sender.getSkipSelf() != static_cast<bool>(getOwn()))
    return emitOpError("expected 'own' exactly if its sender has 'skip_self'");
  return success();
}
