//===- MapPhase.h - Phases without products ---------------------*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_MAPPHASE_H
#define PKB_CONVERSION_GRAPHTOTILE_MAPPHASE_H

#include "Sinks.h"

#include "pkb/Machine.h"

namespace mlir::pkb {

/// How many neighbouring columns a thread holds.
inline int64_t getVector(PhaseOp phase) {
  return static_cast<int64_t>(
      phase.getVector().value_or(hopper::kVectorElements));
}

/// Checks that the tile, step and layout of a phase without products suit each
/// other and its ops.
LogicalResult checkMapDecisions(PhaseOp phase);

/// Emits one item of such a phase, for a role of `warps`, in steps of `step`.
/// `target` narrows a gather to one member.
void emitMapItem(KernelEmitter &b, PhaseOp phase, Int item,
                 ArrayRef<int64_t> warps, ArrayRef<int64_t> step,
                 std::optional<Int> target = std::nullopt);

/// Takes an item of a `recurrence` phase through time. `first` is its tile in
/// the first step.
void emitRecurrence(KernelEmitter &b, PhaseOp phase, const Footprint &item,
                    Sinks &sinks, const Box &first);

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_MAPPHASE_H
