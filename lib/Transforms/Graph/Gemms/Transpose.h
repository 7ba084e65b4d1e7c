//===- Transpose.h - Turns an operand of a GEMM round -----------*- C++ -*-===//

#ifndef PKB_TRANSFORMS_GRAPH_GEMMS_TRANSPOSE_H
#define PKB_TRANSFORMS_GRAPH_GEMMS_TRANSPOSE_H

#include "pkb/GraphBuilder.h"

namespace mlir::pkb {

/// Transposes the left (0) or right (1) operand, and keeps the product.
inline void transposeOperand(GemmOp gemm, int64_t side) {
  Value operand = gemm->getOperand(side);
  GraphBuilder b(operand.getLoc(), gemm);
  gemm->setOperand(side, b.transpose(operand));
  if (side == 0)
    gemm.setTransposeLhs(!gemm.getTransposeLhs());
  else
    gemm.setTransposeRhs(!gemm.getTransposeRhs());
}

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_GEMMS_TRANSPOSE_H
