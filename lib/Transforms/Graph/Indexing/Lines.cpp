//===- Lines.cpp - The lines along which ops index ------------------------===//

#include "Lines.h"

#include "../Simplify/Simplify.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::pkb;

Value pkb::swapWithLast(GraphBuilder &b, Value tensor, int64_t axis) {
  auto axes = llvm::to_vector(llvm::seq(std::ssize(getShape(tensor))));
  std::swap(axes[axis], axes.back());
  return b.transpose(tensor, axes);
}

/// The first slice of `tensor` along `axis`, if it is pointwise ops on tensors
/// that repeat along it. Those ops then run on that slice alone.
static Value dropRepeats(GraphBuilder &b, Value tensor, int64_t axis) {
  SetVector<Value> needed;
  SmallVector<Operation *> ops;
  IRMapping slices;
  needed.insert(tensor);
  for (size_t next = 0; next < needed.size(); ++next) {
    Value value = needed[next];
    Operation *op = value.getDefiningOp();
    if (!variesAlong(value, axis)) {
      slices.map(value, b.slice(value, axis, 0, 1));
    } else if (op && isPointwise(op) &&
               llvm::all_of(op->getOperands(), isTensor)) {
      ops.push_back(op);
      needed.insert_range(op->getOperands());
    } else {
      return nullptr;
    }
  }
  llvm::sort(ops, std::mem_fn(&Operation::isBeforeInBlock));
  for (Operation *op : ops)
    slices.map(
        op->getResult(0),
        b.repeat(op, llvm::map_to_vector(op->getOperands(), [&](Value in) {
                   return slices.lookup(in);
                 })));
  return slices.lookup(tensor);
}

Value pkb::getDistinctIndices(GraphBuilder &b, PutOp put) {
  Value indices = put.getIndices();
  for (int64_t other : llvm::seq(put.getType().getRank()))
    if (other != put.getAxisAttr().getInt())
      if (Value slice = dropRepeats(b, indices, other))
        indices = slice;
  return indices;
}
