//===- Arrival.h - How a phase meets the parts of an exchange ----*- C++
//-*-===//

#ifndef PKB_ARRIVAL_H
#define PKB_ARRIVAL_H

#include "pkb/TileGrid.h"

namespace mlir::pkb {

enum class Delivery : uint8_t { Local, Gather, Scatter, All };

inline Delivery getDelivery(SendOp send) {
  return send.isLocal()    ? Delivery::Local
         : send.gathers()  ? Delivery::Gather
         : send.getSplit() ? Delivery::Scatter
                           : Delivery::All;
}

inline std::optional<int64_t> getAxis(SendOp send) {
  return send.getSplit() ? send.getSplit() : send.getConcat();
}

inline SmallVector<int32_t> getMembers(SendOp send) {
  SmallVector<int32_t> members(getWorldSize(send));
  for (ArrayRef<int64_t> group : resolveGroups(send, send.getGroupsAttr()))
    for (auto [member, rank] : llvm::enumerate(group))
      members[rank] = static_cast<int32_t>(member);
  return members;
}

inline SmallVector<int64_t> getPieceBounds(SendOp send) {
  SmallVector<int64_t> bounds{0};
  llvm::append_range(bounds, send.getCuts().value_or(ArrayRef<int64_t>()));
  bounds.push_back(send.getType().getTensor().getDimSize(0));
  return bounds;
}

/// The axis of `phase`'s root along which the gather that `receive` reads
/// arrives, if it is one of the root's axes.
std::optional<int64_t> getArrivalAxis(PhaseOp phase, ReceiveOp receive);

/// The one phase that receives a gather over peer memory, if it is in the
/// sender's kernel, only returns the tensor, and visits the rank's own part
/// first, in whole tiles. Otherwise null.
PhaseOp findReturningPhase(SendOp send);

} // namespace mlir::pkb

#endif // PKB_ARRIVAL_H
