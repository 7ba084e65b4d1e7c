//===- Lines.h - The lines along which ops index ----------------*- C++ -*-===//

#ifndef PKB_TRANSFORMS_GRAPH_INDEXING_LINES_H
#define PKB_TRANSFORMS_GRAPH_INDEXING_LINES_H

#include "pkb/GraphBuilder.h"

namespace mlir::pkb {

/// Makes the lines along `axis` rows, or turns those back.
Value swapWithLast(GraphBuilder &b, Value tensor, int64_t axis);

/// The indices of `put`, with size 1 on the other axes along which they repeat.
Value getDistinctIndices(GraphBuilder &b, PutOp put);

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_INDEXING_LINES_H
