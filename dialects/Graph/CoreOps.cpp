//===- CoreOps.cpp - The few ops that passes reduce a graph to ------------===//

#include "Graph/GraphOps.h"

using namespace mlir;
using namespace mlir::pkb;

LogicalResult ViewOp::verify() {
  ArrayRef<int64_t> from = getSource().getType().getShape();
  ArrayRef<int64_t> to = getType().getShape();
  if (getOffsets().size() != from.size() || getAxes().size() != to.size() ||
      getSteps().size() != to.size())
    return emitOpError("expected an offset for each axis of its source, and an "
                       "axis and a step for each of its result");

  SmallVector<uint64_t> last(getOffsets());
  for (auto [size, axis, step] : llvm::zip_equal(to, getAxes(), getSteps())) {
    if (axis == -1 && step == 0)
      continue;
    if (axis < 0 || axis >= std::ssize(from) || step < 1 || size < 2)
      return emitOpError("expected either axis -1 and step 0, or an axis of "
                         "its source, a positive step and a size above 1");
    last[axis] =
        llvm::SaturatingMultiplyAdd<uint64_t>(size - 1, step, last[axis]);
  }
  for (auto [axis, index, size] : llvm::enumerate(last, from))
    if (std::cmp_greater_equal(index, size))
      return emitOpError("reaches index ")
             << index << " of axis " << axis << ", whose size is " << size;
  return success();
}

bool ViewOp::isReshape() {
  ArrayRef<int64_t> from = getSource().getType().getShape();
  int64_t stride = 1;
  for (auto [size, axis, step] : llvm::reverse(
           llvm::zip_equal(getType().getShape(), getAxes(), getSteps()))) {
    if (size > 1 &&
        step * llvm::product_of(from.drop_front(axis + 1)) != stride)
      return false;
    stride *= size;
  }
  return stride == llvm::product_of(from);
}

int64_t ViewOp::getLastIndex(int64_t axis) {
  int64_t last = getOffsets()[axis];
  for (auto [size, along, step] :
       llvm::zip_equal(getType().getShape(), getAxes(), getSteps()))
    if (along == axis)
      last += (size - 1) * step;
  return last;
}

LogicalResult ReshapeOp::verify() {
  int64_t elements = getSource().getType().getNumElements();
  if (getType().getNumElements() != elements)
    return emitOpError("expected a result of ")
           << elements << " elements, but found " << getType();
  return success();
}

LogicalResult ShardOp::verify() {
  RankedTensorType whole = getSource().getType();
  SmallVector<int64_t> shape(getType().getShape());
  if (std::ssize(shape) != whole.getRank() || getAxis() >= shape.size())
    return emitOpError("expected an axis of both its source and its result");
  int64_t part = std::exchange(shape[getAxis()], whole.getDimSize(getAxis()));
  if (whole.getShape() != ArrayRef(shape))
    return emitOpError("expected to keep the sizes of the other axes");
  if (std::ssize(getParts()) != getWorldSize(*this) ||
      llvm::any_of(getParts(), [&](int64_t index) {
        return index < 0 || (index + 1) * part > shape[getAxis()];
      }))
    return emitOpError("expected a part of its source for each rank");
  return success();
}

LogicalResult ReduceAxisOp::verify() {
  RankedTensorType source = getSource().getType();
  int64_t axis = getAxisAttr().getInt();
  if (axis < std::max<int64_t>(source.getRank() - 2, 0) ||
      axis >= source.getRank())
    return emitOpError("expected one of the last two axes of ") << source;
  if (source.getElementTypeBitWidth() < 32 || getKind() == Reduction::Mean)
    return emitOpError("expected elements of 32 or 64 bits, and no mean");

  SmallVector<int64_t> shape(source.getShape());
  shape[axis] =
      getChunk() ? llvm::divideCeilSigned(shape[axis], getChunkAttr().getInt())
                 : 1;
  if (getType() != source.clone(shape))
    return emitOpError("expected the result type ")
           << source.clone(shape) << ", but found " << getType();
  return success();
}

LogicalResult LimitOp::verify() {
  ArrayRef<int64_t> shape = getType().getShape();
  if (shape.empty() || shape.drop_back(std::min<size_t>(shape.size(), 2)) !=
                           getCounts().getType().getShape())
    return emitOpError("expected a count for each matrix of ")
           << getType() << ", but found " << getCounts().getType();
  return success();
}

LogicalResult ByRankOp::verify() {
  if (std::ssize(getTable()) != getWorldSize(*this))
    return emitOpError("expected an entry for each of ")
           << getWorldSize(*this) << " ranks";
  return success();
}
