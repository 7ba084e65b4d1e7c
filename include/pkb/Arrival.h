//===- Arrival.h - How a phase meets the parts of an exchange ---*- C++ -*-===//

#ifndef PKB_ARRIVAL_H
#define PKB_ARRIVAL_H

#include "pkb/Links.h"
#include "pkb/TileGrid.h"

namespace mlir::pkb {

/// An exchange of more than this is bound by memory, not by its rounds.
constexpr int64_t kMemoryBoundBytes = int64_t{8} << 20;

/// The axis of `phase`'s domain along which the parts that `receive` joins
/// arrive, if there is one. Then an item that covers some fraction of that axis
/// reads no more than the same fraction of the joined one.
std::optional<int64_t> getArrivalAxis(PhaseOp phase, ReceiveOp receive);

/// The axis of its phase's domain that `axis` of a send's input runs along, if
/// it has that axis's size.
std::optional<int64_t> getDomainAxis(SendOp send, std::optional<int64_t> axis);

/// Whether the items of its phase surely read all of `receive` between them.
bool isReadWhole(ReceiveOp receive);

/// Whether a reshape may read `receive`, which needs it dense in memory.
bool isReadFlat(ReceiveOp receive);

/// The one phase that receives a joined tensor, if it is in the sender's
/// kernel, only returns the tensor, and visits the rank's own part first, in
/// whole tiles. Otherwise null.
PhaseOp findReturningPhase(SendOp send);

/// The result of its phase that can hold what a local `send` hands over, in
/// place of the workspace, or null.
Value findHoldingResult(SendOp send);

/// The one phase that receives a gather over peer memory, if it could load that
/// from the senders: on all ranks, each item reads its own tile of one part.
/// Otherwise null.
PhaseOp findPullingPhase(SendOp send);

/// The items of a map that have work to do. Those of a rank's own part have
/// none if it is placed by its sender, or is read where it already lies.
Interval getNeededItems(PhaseOp phase);

} // namespace mlir::pkb

#endif // PKB_ARRIVAL_H
