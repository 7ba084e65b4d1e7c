//===- Arrival.h - How a phase meets the parts of an exchange ----*- C++
//-*-===//

#ifndef PKB_ARRIVAL_H
#define PKB_ARRIVAL_H

#include "pkb/TileGrid.h"

namespace mlir::pkb {

/// The axis of `phase`'s root along which the gather that `receive` reads
/// arrives, if it is one of the root's axes.
std::optional<int64_t> getArrivalAxis(PhaseOp phase, ReceiveOp receive);

/// The one phase that receives a gather over peer memory, if it is in the
/// sender's kernel, only returns the tensor, and visits the rank's own part
/// first, in whole tiles. Otherwise null.
PhaseOp findReturningPhase(SendOp send);

} // namespace mlir::pkb

#endif // PKB_ARRIVAL_H
