//===- Rows.h - Takes of whole rows -----------------------------*- C++ -*-===//

#ifndef PKB_TRANSFORMS_GRAPH_COUNTS_ROWS_H
#define PKB_TRANSFORMS_GRAPH_COUNTS_ROWS_H

#include "pkb/GraphBuilder.h"

namespace mlir::pkb {

/// Repeats each element of `tensor` along the further axes of `shape`.
inline Value repeatAfter(GraphBuilder &b, Value tensor,
                         ArrayRef<int64_t> shape) {
  SmallVector<int64_t> padded(getShape(tensor));
  padded.resize(shape.size(), 1);
  return b.broadcast(b.reshape(tensor, padded), shape);
}

/// For each of `indices`, that row of a matrix or that element of a vector.
inline Value takeRows(GraphBuilder &b, Value table, Value indices) {
  size_t axis = getShape(indices).size() - 1;
  SmallVector<int64_t> shape(getShape(indices).take_front(axis));
  llvm::append_range(shape, getShape(table));
  table = b.broadcast(table, shape);
  shape[axis] = getShape(indices).back();
  return TakeOp::create(b, cast<ShapedType>(table.getType()).clone(shape),
                        table, repeatAfter(b, indices, shape), axis);
}

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_COUNTS_ROWS_H
