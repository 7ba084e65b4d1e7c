//===- Verifiers.h - Checks that several ops share --------------*- C++ -*-===//

#ifndef PKB_GRAPH_VERIFIERS_H
#define PKB_GRAPH_VERIFIERS_H

#include "Graph/GraphOps.h"

namespace mlir::pkb {

/// Verifies that `type` has the axis `axis`.
LogicalResult verifyAxis(Operation *op, IntegerAttr axis,
                         RankedTensorType type);

/// Verifies that the first result of `op` has the shape `shape`.
LogicalResult verifyResultShape(Operation *op, ArrayRef<int64_t> shape);

/// Verifies that `reduction` applies to the elements of `op`'s first result.
LogicalResult verifyReduction(Operation *op, Reduction reduction);

} // namespace mlir::pkb

#endif // PKB_GRAPH_VERIFIERS_H
