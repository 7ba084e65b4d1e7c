//===- DecomposeIndexing.cpp - Sorts and puts, with static writes ---------===//

#include "../Simplify/Simplify.h"
#include "Lines.h"

#include "pkb/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_DECOMPOSEINDEXINGPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using llvm::divideCeilSigned;

/// Positions are i32, with room for the sum of two.
constexpr int64_t kMaxLength = int64_t{1} << 30;

static int64_t getLastAxis(Value tensor) {
  return std::ssize(getShape(tensor)) - 1;
}

/// The shape of `tensor`, with `sizes` in place of its last axis.
static SmallVector<int64_t> withRows(Value tensor, ArrayRef<int64_t> sizes) {
  SmallVector<int64_t> shape(getShape(tensor).drop_back());
  llvm::append_range(shape, sizes);
  return shape;
}

static Value take(GraphBuilder &b, Value table, Value indices, int64_t axis) {
  return TakeOp::create(
      b, RankedTensorType::get(getShape(indices), getElementTypeOrSelf(table)),
      table, indices, axis);
}

//===----------------------------------------------------------------------===//
// Keys
//===----------------------------------------------------------------------===//

static Value getGreatestKey(GraphBuilder &b, Value keys) {
  auto type = RankedTensorType::get({}, getElementTypeOrSelf(keys));
  return arith::ConstantOp::create(
      b, DenseElementsAttr::get(
             type, APInt::getSignedMaxValue(type.getElementTypeBitWidth())));
}

/// Integers of 32 or 64 bits that ascend in the order that `values` are to
/// have.
static Value makeKeys(GraphBuilder &b, Value values, bool descending) {
  Type element = getElementTypeOrSelf(values);
  unsigned bits = std::max(element.getIntOrFloatBitWidth(), 32U);
  Value keys;
  if (isa<IntegerType>(element)) {
    keys = b.convert(values, b.getIntegerType(bits));
  } else {
    // A float is a sign and a magnitude, so -0 and 0 get one key.
    Value wide = b.convert(values, bits == 32 ? b.getF32Type() : element);
    Value word = arith::BitcastOp::create(
        b, RankedTensorType::get(getShape(values), b.getIntegerType(bits)),
        wide);
    Value greatest = getGreatestKey(b, word);
    Value zero = b.fill(word, 0);
    Value negated =
        b.apply<arith::SubIOp>(zero, b.apply<arith::AndIOp>(word, greatest));
    Value isNegative =
        arith::CmpIOp::create(b, arith::CmpIPredicate::slt, word, zero);
    Value isNaN =
        arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, wide, wide);
    keys = b.apply<arith::SelectOp>(
        isNaN, greatest, b.apply<arith::SelectOp>(isNegative, negated, word));
  }
  return descending ? b.apply<arith::XOrIOp>(keys, b.constant(keys, -1)) : keys;
}

//===----------------------------------------------------------------------===//
// Sorting
//===----------------------------------------------------------------------===//

/// The columns of the `keep` least keys of each `run`, in order.
static Value sortRuns(GraphBuilder &b, Value keys, int64_t run, int64_t keep) {
  auto argsort = [&](Value rows) {
    Value order = ArgsortOp::create(
        b, RankedTensorType::get(getShape(rows), b.getI32Type()), rows);
    return b.slice(order, getLastAxis(rows), 0, keep);
  };
  int64_t axis = getLastAxis(keys), length = getShape(keys).back();
  if (length == run)
    return argsort(keys);

  // The sort is stable, so the padding stays last even among equal keys.
  int64_t runs = divideCeilSigned(length, run);
  if (int64_t padding = runs * run - length)
    keys = b.concat(
        {keys, b.broadcast(getGreatestKey(b, keys), withRows(keys, padding))},
        axis);
  Value order = argsort(b.reshape(keys, withRows(keys, {runs, run})));
  Value numbers =
      IotaOp::create(b, RankedTensorType::get({runs}, b.getI32Type()), 0);
  Value starts =
      b.apply<arith::MulIOp>(b.reshape(numbers, {runs, 1}),
                             b.constant(numbers, static_cast<double>(run)));
  order = b.reshape(b.apply<arith::AddIOp>(order, starts),
                    withRows(keys, runs * keep));
  return b.slice(order, axis, 0, MergeRunsOp::countKept(length, run, keep));
}

/// The positions along `axis` of the first `count` values in a stable sort.
static Value findOrder(GraphBuilder &b, Value values, int64_t axis,
                       bool descending, int64_t count) {
  Value rows = swapWithLast(b, values, axis);
  int64_t last = getLastAxis(rows);

  // The keys that are still in the race, and the columns that they came from.
  Value keys = makeKeys(b, rows, descending), order;
  auto rearrange = [&](Value columns) {
    // Fetching the values spares storing their keys before the first sort.
    keys = order ? take(b, keys, columns, last)
                 : makeKeys(b, take(b, rows, columns, last), descending);
    order = order ? take(b, order, columns, last) : columns;
  };
  auto getLength = [&] { return getShape(keys).back(); };

  int64_t run = 0;
  do {
    int64_t size = std::min(getLength(), ArgsortOp::kMaxColumns);
    run = std::min(size, count);
    rearrange(sortRuns(b, keys, size, run));
  } while (run < getLength() && 4 * count <= ArgsortOp::kMaxColumns);

  while (run < getLength()) {
    int64_t keep = std::min(2 * run, count);
    SmallVector<int64_t> shape =
        withRows(keys, MergeRunsOp::countKept(getLength(), 2 * run, keep));
    rearrange(MergeRunsOp::create(
        b, RankedTensorType::get(shape, b.getI32Type()), keys, run, keep));
    run = keep;
  }
  return swapWithLast(b, order, axis);
}

static void decomposeSort(Operation *op, int64_t axis, bool descending) {
  auto b = GraphBuilder::decomposing(op);
  Value input = op->getOperand(0), indices = op->getResult(1);
  if (getShape(input)[axis] == 1) {
    op->replaceAllUsesWith(ValueRange{input, b.fill(indices, 0)});
    return op->erase();
  }
  Value order = findOrder(b, input, axis, descending, getShape(indices)[axis]);
  op->replaceAllUsesWith(
      ValueRange{take(b, input, order, axis),
                 b.convert(order, getElementTypeOrSelf(indices))});
  op->erase();
}

static void decomposePut(PutOp put) {
  auto b = GraphBuilder::decomposing(put);
  int64_t axis = put.getAxisAttr().getInt();
  Value indices = getDistinctIndices(b, put);

  // Narrow keys sort faster. An index that is out of range stays so.
  auto size = static_cast<double>(put.getType().getDimSize(axis));
  if (getElementTypeOrSelf(indices).isInteger(64)) {
    indices = b.apply<arith::MaxSIOp>(indices, b.constant(indices, -1));
    indices = b.apply<arith::MinSIOp>(indices, b.constant(indices, size));
    indices = b.convert(indices, b.getI32Type());
  }

  ArrayRef<int64_t> shape = getShape(put.getUpdates());
  Value order = findOrder(b, indices, axis, false, shape[axis]);
  Value sorted = b.broadcast(take(b, indices, order, axis), shape);
  put.replaceAllUsesWith(Value(PutSortedOp::create(
      b, put.getInput(), put.getUpdates(), sorted, b.broadcast(order, shape),
      put.getAxisAttr(), put.getReductionAttr())));
  put.erase();
}

static LogicalResult decompose(Operation *op) {
  if (!isa<SortOp, TopKOp, PutOp>(op))
    return success();
  int64_t axis = op->getAttrOfType<IntegerAttr>("axis").getInt();
  for (Value operand : op->getOperands())
    if (getShape(operand)[axis] > kMaxLength)
      return op->emitOpError("expected at most 2^30 elements along its axis, "
                             "but found ")
             << operand.getType();
  if (auto put = dyn_cast<PutOp>(op))
    decomposePut(put);
  else
    decomposeSort(op, axis,
                  isa<TopKOp>(op) || cast<SortOp>(op).getDescending());
  return success();
}

namespace {
struct DecomposeIndexing
    : pkb::impl::DecomposeIndexingPassBase<DecomposeIndexing> {
  void runOnOperation() override {
    for (Operation &op : llvm::make_early_inc_range(getOperation().getOps()))
      if (failed(decompose(&op)))
        return signalPassFailure();
    eraseDeadOps(getOperation().front());
  }
};
} // namespace
