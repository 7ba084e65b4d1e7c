//===- Indexing.h - Tiles of the ops that index and sort --------*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_INDEXING_H
#define PKB_CONVERSION_GRAPHTOTILE_INDEXING_H

#include "Expression.h"

namespace mlir::pkb {

/// The result of an op that `isIndexed`, on `box`. The bases of its operands in
/// memory must have arrived whole.
Value emitIndexed(Expression &expression, Operation *op, const Box &box);

/// The result of `sort` on a box that holds whole rows, from column 0, and has
/// a power of two of columns.
Value emitArgsort(Expression &expression, ArgsortOp sort, const Box &box);

/// Writes the `updates` in a box to their places in `result`. The base of the
/// indices must have arrived whole.
void emitOverwrite(KernelEmitter &b, OverwriteOp op, Value updates,
                   const Box &box, tile::BufferOp result);

/// Checks the condition in the box, and gives the input.
Value emitRequire(Expression &expression, RequireOp require);

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_INDEXING_H
