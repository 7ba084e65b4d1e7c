//===- AxisOps.cpp - Counting, indexing and ordering along an axis --------===//

#include "Graph/GraphOps.h"

#include "Graph/Verifiers.h"

using namespace mlir;
using namespace mlir::pkb;

/// Verifies that `other` has the shape of `input` on all axes but `axis`.
static LogicalResult verifyOtherAxes(Operation *op, IntegerAttr axis,
                                     RankedTensorType input, StringRef name,
                                     RankedTensorType other) {
  if (failed(verifyAxis(op, axis, input)))
    return failure();
  SmallVector<int64_t> shape(input.getShape());
  if (other.getRank() == input.getRank())
    shape[axis.getInt()] = other.getDimSize(axis.getInt());
  if (other.getShape() == ArrayRef(shape))
    return success();
  return op->emitOpError("expected ")
         << name << " with the shape of " << input << " on all axes but "
         << axis.getInt() << ", but found " << other;
}

LogicalResult IotaOp::verify() {
  return verifyAxis(*this, getAxisAttr(), getType());
}

LogicalResult TakeOp::verify() {
  RankedTensorType indices = getIndices().getType();
  if (failed(verifyOtherAxes(*this, getAxisAttr(), getInput().getType(),
                             "indices", indices)))
    return failure();
  return verifyResultShape(*this, indices.getShape());
}

LogicalResult PutOp::verify() {
  if (getReduction() == Reduction::Mean)
    return emitOpError("expected sum, product, min or max, but found mean");
  if (getReduction() && failed(verifyReduction(*this, *getReduction())))
    return failure();
  return verifyOtherAxes(*this, getAxisAttr(), getInput().getType(), "indices",
                         getIndices().getType());
}

LogicalResult CumsumOp::verify() {
  return verifyAxis(*this, getAxisAttr(), getInput().getType());
}

LogicalResult SortOp::verify() {
  return verifyAxis(*this, getAxisAttr(), getInput().getType());
}

LogicalResult TopKOp::verify() {
  RankedTensorType input = getInput().getType();
  if (failed(verifyOtherAxes(*this, getAxisAttr(), input, "results",
                             getValues().getType())))
    return failure();
  if (getK() > input.getDimSize(getAxis()))
    return emitOpError("takes ") << getK() << " elements of an axis of size "
                                 << input.getDimSize(getAxis());
  return success();
}
