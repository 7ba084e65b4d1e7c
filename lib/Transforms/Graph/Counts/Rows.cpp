//===- Rows.cpp - Takes of whole rows -------------------------------------===//

#include "Rows.h"

#include "../Simplify/Simplify.h"

using namespace mlir;
using namespace mlir::pkb;

Value pkb::repeatAfter(GraphBuilder &b, Value tensor, ArrayRef<int64_t> shape) {
  SmallVector<int64_t> padded(getShape(tensor));
  padded.resize(shape.size(), 1);
  return b.broadcast(b.reshape(tensor, padded), shape);
}

Value pkb::takeRows(GraphBuilder &b, Value table, Value indices) {
  size_t axis = getShape(indices).size() - 1;
  SmallVector<int64_t> shape(getShape(indices).take_front(axis));
  llvm::append_range(shape, getShape(table));
  table = b.broadcast(table, shape);
  shape[axis] = getShape(indices).back();
  return TakeOp::create(b, cast<ShapedType>(table.getType()).clone(shape),
                        table, repeatAfter(b, indices, shape), axis);
}

Value pkb::findMatrix(TakeOp take) {
  constexpr int64_t kLeastColumns = 8;
  ArrayRef<int64_t> shape = getShape(take.getInput());
  int64_t rank = std::ssize(shape);
  if (take.getAxisAttr().getInt() != rank - 2 || shape.back() < kLeastColumns ||
      variesAlong(take.getIndices(), rank - 1))
    return nullptr;
  if (rank == 2)
    return take.getInput();

  auto view = take.getInput().getDefiningOp<ViewOp>();
  SmallVector<int64_t> repeating(rank - 2, -1);
  repeating.append({0, 1});
  bool repeats = view && view->hasOneUse() &&
                 view.getAxes() == ArrayRef(repeating) &&
                 getShape(view.getSource()) == shape.take_back(2);
  return repeats ? view.getSource() : nullptr;
}

Value pkb::getColumn(GraphBuilder &b, Value tensor) {
  ArrayRef<int64_t> shape = getShape(tensor);
  return b.reshape(b.slice(tensor, std::ssize(shape) - 1, 0, 1),
                   shape.drop_back());
}
