//===- Limits.h - The largest graphs that the tools take --------*- C++ -*-===//
//
// Past these, MLIR would overflow its stack, or a compile would seem to hang.
// docs/limits.md lists them for users.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_DRIVER_LIMITS_H
#define PKB_DRIVER_LIMITS_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::pkb {

/// Checks the size of a graph's file, and that the parser can descend into it.
LogicalResult checkLimits(const llvm::MemoryBuffer &file, Location place);

/// Checks what aliases and bytecode can hide from that. The graph need not have
/// been verified.
LogicalResult checkLimits(ModuleOp graph, Location place);

} // namespace mlir::pkb

#endif // PKB_DRIVER_LIMITS_H
