//===- GraphBuilder.cpp - Writes graphs in the core ops -------------------===//

#include "pkb/GraphBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::pkb;

//===----------------------------------------------------------------------===//
// Origins
//===----------------------------------------------------------------------===//

/// The mark is the metadata of a location: the op's name, made distinct.
using MarkedLoc = FusedLocWith<DistinctAttr>;

Origin::Origin(Operation *op)
    : name(op->getName().stripDialect()), identity(op) {
  auto marked = dyn_cast<MarkedLoc>(op->getLoc());
  if (!marked)
    return;
  DistinctAttr mark = marked.getMetadata();
  if (auto text = dyn_cast<StringAttr>(mark.getReferencedAttr())) {
    name = text;
    identity = mark.getAsOpaquePointer();
  }
}

GraphBuilder GraphBuilder::decomposing(Operation *op) {
  Location loc = op->getLoc();
  if (Origin origin(op); origin.identity == op)
    loc = FusedLoc::get(
        op->getContext(), loc,
        DistinctAttr::create(StringAttr::get(op->getContext(), origin.name)));
  return {loc, op};
}

//===----------------------------------------------------------------------===//
// Layouts
//===----------------------------------------------------------------------===//

static RankedTensorType withShape(Value tensor, ArrayRef<int64_t> shape) {
  return RankedTensorType::get(shape, getElementTypeOrSelf(tensor));
}

/// A tensor that is the same everywhere, in another shape, or else null.
static Value reshapeSplat(GraphBuilder &b, Value source,
                          ArrayRef<int64_t> shape) {
  if (auto splat = source.getDefiningOp<tensor::SplatOp>())
    return b.splat(splat.getInput(), shape);
  auto constant = source.getDefiningOp<arith::ConstantOp>();
  auto elements =
      constant ? dyn_cast<SplatElementsAttr>(constant.getValue()) : nullptr;
  if (!elements)
    return nullptr;
  return arith::ConstantOp::create(
      b, elements.resizeSplat(withShape(source, shape)));
}

Value GraphBuilder::view(Value source, ArrayRef<int64_t> shape,
                         ArrayRef<int64_t> offsets, ArrayRef<int64_t> axes,
                         ArrayRef<int64_t> steps) {
  SmallVector<int64_t> first(offsets), along(axes), by(steps);
  if (auto inner = source.getDefiningOp<ViewOp>()) {
    source = inner.getSource();
    first.assign(inner.getOffsets());
    for (auto [offset, axis, step] :
         llvm::zip_equal(offsets, inner.getAxes(), inner.getSteps()))
      if (axis >= 0)
        first[axis] += offset * step;
    for (auto [axis, step] : llvm::zip_equal(along, by)) {
      if (axis >= 0) {
        step *= inner.getSteps()[axis];
        axis = inner.getAxes()[axis];
      }
    }
  }

  bool changesNothing = shape == getShape(source);
  for (auto [index, size, axis, step] : llvm::enumerate(shape, along, by)) {
    if (size == 1 || axis < 0 || step == 0) {
      axis = -1;
      step = 0;
    }
    changesNothing &= size == 1 || std::cmp_equal(axis, index);
  }
  if (changesNothing)
    return source;
  if (Value splat = reshapeSplat(*this, source, shape))
    return splat;
  return ViewOp::create(*this, withShape(source, shape), source, first, along,
                        by);
}

Value GraphBuilder::transpose(Value source, ArrayRef<int64_t> permutation) {
  auto shape = llvm::map_to_vector(
      permutation, [&](int64_t axis) { return getShape(source)[axis]; });
  return view(source, shape, SmallVector<int64_t>(shape.size(), 0), permutation,
              SmallVector<int64_t>(shape.size(), 1));
}

Value GraphBuilder::transpose(Value source) {
  auto axes = llvm::to_vector(llvm::seq(std::ssize(getShape(source))));
  std::swap(axes.end()[-2], axes.back());
  return transpose(source, axes);
}

Value GraphBuilder::slice(Value source, int64_t axis, int64_t begin,
                          int64_t size, int64_t step) {
  SmallVector<int64_t> shape(getShape(source));
  SmallVector<int64_t> offsets(shape.size(), 0), steps(shape.size(), 1);
  shape[axis] = size;
  offsets[axis] = begin;
  steps[axis] = step;
  return view(source, shape, offsets,
              llvm::to_vector(llvm::seq<int64_t>(std::ssize(shape))), steps);
}

Value GraphBuilder::broadcast(Value source, ArrayRef<int64_t> shape) {
  ArrayRef<int64_t> from = getShape(source);
  SmallVector<int64_t> axes(shape.size() - from.size(), -1);
  for (int64_t axis : llvm::seq<int64_t>(std::ssize(from)))
    axes.push_back(from[axis] == 1 ? -1 : axis);
  return view(source, shape, SmallVector<int64_t>(from.size(), 0), axes,
              SmallVector<int64_t>(shape.size(), 1));
}

Value GraphBuilder::reshape(Value source, ArrayRef<int64_t> shape) {
  while (true) {
    auto inner = source.getDefiningOp<ViewOp>();
    if (!source.getDefiningOp<ReshapeOp>() && !(inner && inner.isReshape()))
      break;
    source = source.getDefiningOp()->getOperand(0);
  }
  if (Value splat = reshapeSplat(*this, source, shape))
    return splat;

  // Each axis of the result must take a whole factor of one of the source.
  ArrayRef<int64_t> from = getShape(source);
  SmallVector<int64_t> axes, steps;
  int64_t axis = -1, left = 1;
  for (int64_t size : shape) {
    while (size > 1 && left == 1)
      left = from[++axis];
    if (left % size != 0)
      return ReshapeOp::create(*this, withShape(source, shape), source);
    left /= size;
    axes.push_back(axis);
    steps.push_back(left);
  }
  return view(source, shape, SmallVector<int64_t>(from.size(), 0), axes, steps);
}

Value GraphBuilder::concat(ValueRange parts, int64_t axis) {
  if (parts.size() == 1)
    return parts.front();
  return tensor::ConcatOp::create(*this, axis, parts);
}

//===----------------------------------------------------------------------===//
// Maths
//===----------------------------------------------------------------------===//

Value GraphBuilder::constant(Value like, double number) {
  Type element = getElementTypeOrSelf(like);
  Attribute scalar =
      isa<FloatType>(element)
          ? Attribute(getFloatAttr(element, number))
          : getIntegerAttr(element, static_cast<int64_t>(number));
  return arith::ConstantOp::create(
      *this, DenseElementsAttr::get(withShape(like, {}), scalar));
}

Value GraphBuilder::fill(Value like, int64_t number) {
  return broadcast(constant(like, static_cast<double>(number)), getShape(like));
}

Value GraphBuilder::splat(Value scalar, ArrayRef<int64_t> shape) {
  return tensor::SplatOp::create(*this, scalar, withShape(scalar, shape),
                                 ValueRange());
}

Value GraphBuilder::convert(Value source, Type element) {
  Type from = getElementTypeOrSelf(source);
  if (from == element)
    return source;
  Type type = RankedTensorType::get(getShape(source), element);
  unsigned bits = from.getIntOrFloatBitWidth();
  if (isa<IntegerType>(element)) {
    if (element.getIntOrFloatBitWidth() < bits)
      return arith::TruncIOp::create(*this, type, source);
    if (bits == 1)
      return arith::ExtUIOp::create(*this, type, source);
    return arith::ExtSIOp::create(*this, type, source);
  }
  if (element.getIntOrFloatBitWidth() == bits)
    return convert(convert(source, getF32Type()), element);
  if (element.getIntOrFloatBitWidth() < bits)
    return arith::TruncFOp::create(*this, type, source);
  return arith::ExtFOp::create(*this, type, source);
}

SmallVector<int64_t> GraphBuilder::getCommonShape(ArrayRef<Value> tensors) {
  SmallVector<int64_t> shape;
  for (Value tensor : tensors) {
    ArrayRef<int64_t> own = getShape(tensor);
    if (own.size() > shape.size())
      shape.insert(shape.begin(), own.size() - shape.size(), 1);
    for (auto [common, size] :
         llvm::zip(llvm::reverse(shape), llvm::reverse(own)))
      common = std::max(common, size);
  }
  return shape;
}

Value GraphBuilder::repeat(Operation *op, ValueRange operands, Type element) {
  Operation *copy = clone(*op);
  copy->setOperands(operands);
  Value result = copy->getResult(0);
  result.setType(
      RankedTensorType::get(getShape(operands.back()),
                            element ? element : getElementTypeOrSelf(result)));
  return result;
}

Value GraphBuilder::reduce(Reduction kind, Value source, int64_t axis,
                           std::optional<int64_t> chunk) {
  SmallVector<int64_t> shape(getShape(source));
  shape[axis] = chunk ? llvm::divideCeilSigned(shape[axis], *chunk) : 1;
  return ReduceAxisOp::create(*this, withShape(source, shape), kind, source,
                              axis,
                              chunk ? getI64IntegerAttr(*chunk) : nullptr);
}
