//===- OverwriteArguments.cpp - Puts that write only their updates --------===//

#include "../Simplify/Simplify.h"
#include "Lines.h"

#include "pkb/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_OVERWRITEARGUMENTSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using Predicate = arith::CmpIPredicate;

/// Whether only `put` reads the argument under its input.
static bool consumesArgument(PutOp put) {
  Value tensor = put.getInput(), base = getBase(tensor);
  while (tensor != base && tensor.hasOneUse())
    tensor = tensor.getDefiningOp()->getOperand(0);
  return isa<BlockArgument>(tensor) && tensor.hasOneUse();
}

/// The return of `put` in the layout of `argument`, in which its input lies at
/// `place`. Returns null if there is none.
static OpOperand *findReturn(PutOp put, BlockArgument argument,
                             const Placement &place) {
  auto function = put->getParentOfType<func::FuncOp>();
  Placement plain = Placement::rowMajor(getShape(argument));
  for (OpOperand &use : function.front().getTerminator()->getOpOperands()) {
    if (getBase(use.get()) != put ||
        use.get().getType() != argument.getType() ||
        getResultRanks(function, use.getOperandNumber()) !=
            getArgumentRanks(function, argument.getArgNumber()))
      continue;
    std::optional<Placement> returned = place.follow(use.get());
    if (returned && returned->strides == plain.strides && place.offset == 0)
      return &use;
  }
  return nullptr;
}

/// Sets the i32 `indices` to -1 where a later one along `axis` is the same.
static Value keepLast(GraphBuilder &b, Value indices, int64_t axis) {
  if (getShape(indices)[axis] == 1)
    return indices;
  Value rows = swapWithLast(b, indices, axis);
  SmallVector<int64_t> pairs(getShape(rows)), own(pairs), others(pairs);
  int64_t last = std::ssize(pairs);
  pairs.push_back(pairs.back());
  own.push_back(1);
  others.insert(others.end() - 1, 1);

  Value isSame = arith::CmpIOp::create(
      b, Predicate::eq, b.broadcast(b.reshape(rows, own), pairs),
      b.broadcast(b.reshape(rows, others), pairs));
  Value rivals = b.apply<arith::SelectOp>(
      isSame, countAlong(b, pairs, last, b.getI32Type()), b.constant(rows, 0));
  Value winners =
      b.reshape(b.reduce(Reduction::Max, rivals, last), getShape(rows));
  Value wins = arith::CmpIOp::create(
      b, Predicate::eq, winners,
      countAlong(b, getShape(rows), last - 1, b.getI32Type()));
  return swapWithLast(
      b, b.apply<arith::SelectOp>(wins, rows, b.constant(rows, -1)), axis);
}

/// The views and reshapes that lead to `tensor`, on another `base`.
static Value rebase(GraphBuilder &b, Value tensor, Value base) {
  Operation *layout = tensor.getDefiningOp();
  if (!layout)
    return base;
  Value source = rebase(b, layout->getOperand(0), base);
  Operation *copy = b.clone(*layout);
  copy->setOperand(0, source);
  return copy->getResult(0);
}

static void overwrite(PutOp put) {
  // A pair of indices takes less time to compare than an element to copy.
  constexpr int64_t kLeastShare = 4, kFewPairs = 1 << 20;
  int64_t axis = put.getAxisAttr().getInt(), size = getShape(put)[axis];
  ArrayRef<int64_t> shape = getShape(put.getUpdates());
  int64_t elements = put.getType().getNumElements();
  if (put.getReduction() || kLeastShare * shape[axis] > size ||
      !consumesArgument(put))
    return;
  auto argument = cast<BlockArgument>(getBase(put.getInput()));
  std::optional<Placement> place =
      Placement::rowMajor(getShape(argument)).follow(put.getInput());
  OpOperand *returned = place ? findReturn(put, argument, *place) : nullptr;
  if (!returned || elements != llvm::product_of(getShape(argument)))
    return;

  auto b = GraphBuilder::decomposing(put);
  Value indices = getDistinctIndices(b, put);
  if (llvm::product_of(getShape(indices)) >
      std::max(elements, kFewPairs) / shape[axis])
    return;
  Value isInside =
      arith::CmpIOp::create(b, Predicate::ult, indices, b.fill(indices, size));
  indices = RequireOp::create(b, indices, isInside, "index out of range");
  indices = keepLast(b, b.convert(indices, b.getI32Type()), axis);

  Value result = OverwriteOp::create(b, put.getUpdates(), argument,
                                     b.broadcast(indices, shape), axis, size,
                                     place->strides);
  returned->set(result);
  auto send = SendOp::create(b, result, "it is updated in place");
  send.setInPlace(true);
  put.replaceAllUsesWith(
      rebase(b, put.getInput(), ReceiveOp::create(b, send.getChannel())));
}

namespace {
struct OverwriteArguments
    : pkb::impl::OverwriteArgumentsPassBase<OverwriteArguments> {
  void runOnOperation() override {
    llvm::for_each(getOperation().getOps<PutOp>(), overwrite);
    eraseDeadOps(getOperation().front());
  }
};
} // namespace
