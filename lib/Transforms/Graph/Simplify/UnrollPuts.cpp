//===- UnrollPuts.cpp - Puts of a few updates, as pointwise ops -----------===//
//
// A put in general sorts its indices, and each element searches them. If a line
// gets just a few updates, as for a one-hot row, an element can compare its own
// index with each.
//
//===----------------------------------------------------------------------===//

#include "Simplify.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::pkb;

constexpr int64_t kFewUpdates = 4;

Value pkb::unrollPut(GraphBuilder &b, PutOp put) {
  int64_t axis = put.getAxisAttr().getInt();
  int64_t count = getShape(put.getUpdates())[axis];
  if (count > kFewUpdates)
    return nullptr;

  ArrayRef<int64_t> shape = getShape(put);
  Value own =
      countAlong(b, shape, axis, put.getIndices().getType().getElementType());

  std::optional<Reduction> kind = put.getReduction();
  auto prepare = [&](Value tensor) { return kind ? widen(b, tensor) : tensor; };
  Value result = prepare(put.getInput());
  for (int64_t turn : llvm::seq(count)) {
    auto spread = [&](Value tensor) {
      return b.broadcast(b.slice(tensor, axis, turn, 1), shape);
    };
    // This gives each index back, but fails the call if it is out of range.
    Value index = spread(put.getIndices());
    index = TakeOp::create(b, index.getType(), index, index, axis);
    Value isDue =
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, own, index);
    Value update = prepare(spread(put.getUpdates()));
    result = arith::SelectOp::create(
        b, isDue, kind ? combine(b, *kind, result, update) : update, result);
  }
  return b.convert(result, put.getType().getElementType());
}
