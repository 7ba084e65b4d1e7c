//===- Verifiers.h - Checks that a kernel's ops share -----------*- C++ -*-===//

#ifndef PKB_TILE_VERIFIERS_H
#define PKB_TILE_VERIFIERS_H

#include "Tile/TileOps.h"

namespace mlir::pkb::tile {

inline int64_t getRoleWarps(Operation *op) {
  return op->getParentOfType<RoleOp>().getWarps();
}

/// Checks that an op's result has the only type that its operands allow.
inline LogicalResult verifyType(Operation *op, Type found, Type expected) {
  if (found == expected)
    return success();
  return op->emitOpError("expected ") << expected << ", found " << found;
}

} // namespace mlir::pkb::tile

#endif // PKB_TILE_VERIFIERS_H
