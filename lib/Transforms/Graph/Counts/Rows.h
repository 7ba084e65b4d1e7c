//===- Rows.h - Takes of whole rows -----------------------------*- C++ -*-===//

#ifndef PKB_TRANSFORMS_GRAPH_COUNTS_ROWS_H
#define PKB_TRANSFORMS_GRAPH_COUNTS_ROWS_H

#include "pkb/GraphBuilder.h"

namespace mlir::pkb {

/// Repeats each element of `tensor` along the further axes of `shape`.
Value repeatAfter(GraphBuilder &b, Value tensor, ArrayRef<int64_t> shape);

/// For each of `indices`, that row of a matrix or that element of a vector.
Value takeRows(GraphBuilder &b, Value table, Value indices);

/// The matrix that `take` takes whole rows of, or null. Narrow rows cost no
/// more to move than their indices.
Value findMatrix(TakeOp take);

/// A tensor that does not vary along its last axis, without that axis.
Value getColumn(GraphBuilder &b, Value tensor);

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_COUNTS_ROWS_H
