//===- Room.h - The shared memory that products can use ---------*- C++ -*-===//

#ifndef PKB_TRANSFORMS_GRAPH_GEMMS_ROOM_H
#define PKB_TRANSFORMS_GRAPH_GEMMS_ROOM_H

#include "Graph/GraphOps.h"

namespace mlir::pkb {

/// The bytes that are left for the operands of a phase on the tensor cores, in
/// tiles of so many `rows`, by its epilogue and its kernel's other phases.
int64_t getRoomForOperands(PhaseOp phase, int64_t rows);

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_GEMMS_ROOM_H
