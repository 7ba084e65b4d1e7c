//===- Planning.h - Lets the time model choose a plan -----------*- C++ -*-===//

#ifndef PKB_LIB_DRIVER_PLANNING_H
#define PKB_LIB_DRIVER_PLANNING_H

#include "pkb/Compiler.h"

namespace mlir::pkb {

bool isFused(ModuleOp graph);

/// `lowerToTile` without its checks.
FailureOr<TileModule> lowerPlan(ModuleOp graph, const CompileOptions &options,
                                ArtifactTransport transport);

} // namespace mlir::pkb

#endif // PKB_LIB_DRIVER_PLANNING_H
