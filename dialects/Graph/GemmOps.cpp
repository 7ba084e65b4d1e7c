//===- GemmOps.cpp - The product of matrices ------------------------------===//

#include "Graph/GraphOps.h"

#include "Graph/Verifiers.h"

using namespace mlir;
using namespace mlir::pkb;

LogicalResult GemmOp::verify() {
  RankedTensorType lhs = getLhs().getType(), rhs = getRhs().getType();
  for (RankedTensorType type : {lhs, rhs})
    if (type.getRank() < 2)
      return emitOpError("expected a matrix, but found ") << type;

  Type element = lhs.getElementType(), result = getType().getElementType();
  if (rhs.getElementType() != element)
    return emitOpError("expected operands of one element type, but found ")
           << element << " and " << rhs.getElementType();
  if (result != element)
    return emitOpError("expected a result of ")
           << element << ", but found " << result;

  int64_t rhsK = getMatrixShape(1)[getTransposeRhs()];
  if (getK() != rhsK)
    return emitOpError("expected one contracted size, but lhs has ")
           << getK() << " and rhs has " << rhsK;
  SmallVector<int64_t> shape(
      (isBatched(0) ? lhs : rhs).getShape().drop_back(2));
  if (isBatched(1) && rhs.getShape().drop_back(2) != ArrayRef(shape))
    return emitOpError("expected batch axes that are equal, or absent on one "
                       "side, but found ")
           << lhs << " and " << rhs;
  if (getPlus() && !getPlus().getDefiningOp<GemmOp>())
    return emitOpError("expected 'plus' to be the result of a gemm");
  if (std::optional<ArrayRef<int32_t>> starts = getStarts())
    if (std::ssize(*starts) != getWorldSize(*this) ||
        *llvm::min_element(*starts) < 0)
      return emitOpError("expected an index along K to start at for each rank");
  shape.append({getM(), getN()});
  return verifyResultShape(*this, shape);
}
