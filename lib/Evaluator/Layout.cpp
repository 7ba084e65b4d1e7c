//===- Layout.cpp - The plain meaning of constants and layout ops ---------===//

#include "Ops.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;

static void fill(Array &result, const Array &scalar) {
  for (int64_t i : llvm::seq(result.size()))
    result.copy(i, scalar, 0);
}

static LogicalResult fill(Array &result, Value constant) {
  Array scalar(TensorSpec{result.getType(), {}});
  APFloat real(0.0);
  APInt integer;
  if (matchPattern(constant, m_ConstantFloat(&real)))
    integer = real.bitcastToAPInt();
  else if (!matchPattern(constant, m_ConstantInt(&integer)))
    return failure();
  scalar.setBits(0, integer.getZExtValue());
  fill(result, scalar.convert(result.isWide()));
  return success();
}

/// Fills `result` from the elements of `input` that these strides reach.
static LogicalResult readStrided(const Array &input, ArrayRef<int64_t> strides,
                                 Array &result) {
  Strided from(input.getShape());
  from.strides.assign(strides);
  result.copy(Strided(result.getShape()), input, from, result.getShape());
  return success();
}

/// Finds a box in an array of `shape`, unless it is dynamic or sticks out.
static std::optional<Strided> locate(ArrayRef<int64_t> shape,
                                     ArrayRef<OpFoldResult> offsets,
                                     ArrayRef<int64_t> sizes,
                                     ArrayRef<OpFoldResult> steps = {}) {
  Strided box(shape);
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    std::optional<int64_t> first = getConstantIntValue(offsets[axis]);
    std::optional<int64_t> step =
        steps.empty() ? 1 : getConstantIntValue(steps[axis]);
    if (!first || !step || size < 0)
      return std::nullopt;
    for (int64_t end : {*first, *first + ((size - 1) * *step)})
      if (size > 0 && (end < 0 || end >= shape[axis]))
        return std::nullopt;
    box.offset += *first * box.strides[axis];
    box.strides[axis] *= *step;
  }
  return box;
}

static std::optional<Strided> locate(ArrayRef<int64_t> shape,
                                     OffsetSizeAndStrideOpInterface slice) {
  return locate(shape, slice.getMixedOffsets(), slice.getStaticSizes(),
                slice.getMixedStrides());
}

LogicalResult eval::evaluateLayout(Operation *op, Inputs inputs,
                                   Array &result) {
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](arith::ConstantOp op) { return fill(result, op.getResult()); })
      .Case<tensor::SplatOp, linalg::FillOp>([&](auto) {
        if (inputs[0]->getType() != result.getType())
          return failure();
        fill(result, *inputs[0]);
        return success();
      })
      .Case<tensor::CollapseShapeOp, tensor::ExpandShapeOp, tensor::ReshapeOp>(
          [&](auto) {
            result.copy(0, *inputs[0], 0, result.size());
            return success();
          })
      .Case([&](linalg::BroadcastOp op) {
        SmallVector<int64_t> strides = Strided(inputs[0]->getShape()).strides;
        SmallVector<int64_t> added(op.getDimensions());
        llvm::sort(added);
        for (int64_t axis : added)
          strides.insert(strides.begin() + axis, 0);
        return readStrided(*inputs[0], strides, result);
      })
      .Case([&](linalg::TransposeOp op) {
        Strided whole(inputs[0]->getShape());
        auto strides =
            llvm::map_to_vector(op.getPermutation(), [&](int64_t axis) {
              return whole.strides[axis];
            });
        return readStrided(*inputs[0], strides, result);
      })
      .Case([&](tensor::ConcatOp op) {
        int64_t end = 0;
        for (const Array *input : inputs)
          end = result.place(op.getDim(), end, *input);
        return success();
      })
      .Case([&](tensor::ExtractSliceOp op) {
        std::optional<Strided> box = locate(inputs[0]->getShape(), op);
        if (!box)
          return failure();
        ArrayRef<int64_t> sizes = op.getStaticSizes();
        result.copy(Strided(sizes), *inputs[0], *box, sizes);
        return success();
      })
      .Case([&](tensor::InsertSliceOp op) {
        std::optional<Strided> box = locate(result.getShape(), op);
        if (!box)
          return failure();
        result = *inputs[1];
        ArrayRef<int64_t> sizes = op.getStaticSizes();
        result.copy(*box, *inputs[0], Strided(sizes), sizes);
        return success();
      })
      .Case([&](tensor::PadOp op) {
        ArrayRef<int64_t> sizes = inputs[0]->getShape();
        std::optional<Strided> box =
            locate(result.getShape(), op.getMixedLowPad(), sizes);
        if (!box)
          return failure();
        if (inputs.size() > 1)
          fill(result, *inputs[1]);
        else if (failed(fill(result, op.getBody()->back().getOperand(0))))
          return failure();
        result.copy(*box, *inputs[0], Strided(sizes), sizes);
        return success();
      })
      .Default(failure());
}
