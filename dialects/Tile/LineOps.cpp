//===- LineOps.cpp - Ops along rows and columns ---------------------------===//

#include "Verifiers.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::pkb::tile;

/// The tile that has a value for each of the `lines` of `tile`.
static RankedTensorType onePerLine(RankedTensorType tile, Lines lines) {
  return lines == Lines::Rows ? tile.clone({tile.getDimSize(0), 1})
                              : tile.clone({1, tile.getDimSize(1)});
}

void IotaOp::build(OpBuilder &builder, OperationState &state, Lines lines,
                   int64_t count, LayoutAttr layout) {
  auto square =
      RankedTensorType::get({count, count}, builder.getI32Type(), layout);
  build(builder, state, onePerLine(square, lines), lines);
}

LogicalResult IotaOp::verify() {
  return verifyType(*this, getType(), onePerLine(getType(), getLines()));
}

void ReduceOp::build(OpBuilder &builder, OperationState &state,
                     Combiner combiner, Lines lines, Value source) {
  build(builder, state,
        onePerLine(cast<RankedTensorType>(source.getType()), lines), combiner,
        lines, source);
}

LogicalResult ReduceOp::verify() {
  return verifyType(*this, getType(),
                    onePerLine(getSource().getType(), getLines()));
}

void ArgsortOp::build(OpBuilder &builder, OperationState &state, Value keys) {
  build(builder, state,
        cast<ShapedType>(keys.getType()).clone(builder.getI32Type()), keys);
}

LogicalResult ArgsortOp::verify() {
  RankedTensorType keys = getKeys().getType();
  int64_t columns = keys.getDimSize(1);
  if (!llvm::isPowerOf2_64(columns) || columns > kMaxColumns)
    return emitOpError("expected columns that are a power of two up to ")
           << kMaxColumns << ", found " << columns;
  return verifyType(*this, getType(),
                    keys.clone(IntegerType::get(getContext(), 32)));
}
