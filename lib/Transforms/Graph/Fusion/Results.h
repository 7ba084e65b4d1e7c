//===- Results.h - The ops that only a result needs -------------*- C++ -*-===//

#ifndef PKB_TRANSFORMS_GRAPH_FUSION_RESULTS_H
#define PKB_TRANSFORMS_GRAPH_FUSION_RESULTS_H

#include "Graph/GraphOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::pkb {

/// Gives each reshaped result a `pkb.reshape` of its own, which then costs
/// nothing: the root is written to the result's memory in its own shape.
void separateReshapedResults(func::FuncOp function);

/// Whether `op` is a reshape that the function only returns.
bool renamesResult(Operation *op);

/// Whether the function only returns the product, and a factor takes much of
/// the workspace.
bool isLargeLeaf(GemmOp gemm);

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_FUSION_RESULTS_H
