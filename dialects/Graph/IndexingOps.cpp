//===- IndexingOps.cpp - What sorting and scattering are made of ----------===//

#include "Graph/GraphOps.h"

using namespace mlir;
using namespace mlir::pkb;

LogicalResult ArgsortOp::verify() {
  ArrayRef<int64_t> shape = getType().getShape();
  if (shape.empty() || shape.back() > kMaxColumns)
    return emitOpError("expected rows of at most ")
           << kMaxColumns << " keys, but found " << getKeys().getType();
  return success();
}

LogicalResult MergeRunsOp::verify() {
  SmallVector<int64_t> shape(getKeys().getType().getShape());
  int64_t run = getRunAttr().getInt(), keep = getKeepAttr().getInt();
  if (shape.empty() || run >= shape.back())
    return emitOpError("expected rows of more than one run, but found ")
           << getKeys().getType();
  if (keep > 2 * run)
    return emitOpError("expected to keep at most the ")
           << 2 * run << " keys of a pair of runs, but found " << keep;
  shape.back() = countKept(shape.back(), 2 * run, keep);
  if (getType().getShape() != ArrayRef(shape))
    return emitOpError("expected the result type ")
           << getType().clone(shape) << ", but found " << getType();
  return success();
}

LogicalResult PutSortedOp::verify() {
  SmallVector<int64_t> shape(getUpdates().getType().getShape());
  int64_t axis = getAxisAttr().getInt(), rank = getType().getRank();
  if (axis < 0 || axis >= rank)
    return emitOpError("expected an axis of ")
           << getType() << ", but found " << axis;
  if (std::ssize(shape) == rank)
    shape[axis] = getType().getDimSize(axis);
  if (getType().getShape() != ArrayRef(shape))
    return emitOpError("expected updates that differ from ")
           << getType() << " only on axis " << axis << ", but found "
           << getUpdates().getType();
  if (getKind() == Reduction::Mean)
    return emitOpError("expected a reduction other than mean");
  return success();
}

SmallVector<int64_t> OverwriteOp::getIndexedShape() {
  SmallVector<int64_t> shape(getUpdates().getType().getShape());
  shape[getAxis()] = getSizeAttr().getInt();
  return shape;
}

LogicalResult OverwriteOp::verify() {
  if (!isa<BlockArgument>(getTarget()))
    return emitOpError("expected its target to be an argument");
  size_t rank = getUpdates().getType().getRank();
  if (getAxis() >= rank || getStrides().size() != rank ||
      *llvm::min_element(getStrides()) < 0)
    return emitOpError("expected an axis of ")
           << getUpdates().getType() << ", and a stride for each";
  int64_t last = 0;
  for (auto [size, stride] : llvm::zip_equal(getIndexedShape(), getStrides()))
    last += (size - 1) * stride;
  if (last >= getType().getNumElements())
    return emitOpError("expected places within ") << getType();
  return success();
}
