//===- ComposeTakes.cpp - Moves rows once, however often they are taken ---===//

#include "../Simplify/Simplify.h"
#include "Rows.h"

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_COMPOSETAKESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using Predicate = arith::CmpIPredicate;

static Value isBelow(GraphBuilder &b, Value numbers, Value bound) {
  Value wide = b.convert(numbers, b.getI64Type());
  return arith::CmpIOp::create(
      b, Predicate::ult, wide,
      b.broadcast(b.convert(bound, b.getI64Type()), getShape(wide)));
}

/// The indices of `take`, which fail the call even if their rows are not read.
static Value getCheckedIndices(TakeOp take) {
  auto b = GraphBuilder::decomposing(take);
  Value indices = getColumn(b, take.getIndices());
  Value rows = arith::ConstantOp::create(
      b, DenseElementsAttr::get(RankedTensorType::get({}, b.getI64Type()),
                                getShape(take.getInput()).front()));
  return RequireOp::create(b, indices, isBelow(b, indices, rows),
                           "index out of range");
}

/// Whether `view` only cuts a matrix's rows into runs.
static bool splitsRows(ViewOp view) {
  ArrayRef<int64_t> source = getShape(view.getSource());
  return view.isReshape() && source.size() == 2 && getShape(view).size() > 2 &&
         getShape(view).back() == source.back();
}

namespace {
/// Gives what an op reads of a matrix, from as far up as it can.
class Reader {
public:
  explicit Reader(TakeOp take)
      : b(GraphBuilder::decomposing(take)), shape(getShape(take)),
        indices(getColumn(b, take.getIndices())) {}
  explicit Reader(ViewOp view)
      : b(view.getLoc(), view), shape(getShape(view)) {}

  /// Returns null if there is nothing to gain.
  Value read(Value matrix);

private:
  /// The same, of a list with an element for each row.
  Value pick(Value list) {
    return indices ? takeRows(b, list, indices)
                   : b.reshape(list, shape.drop_back());
  }
  Value readMasked(arith::SelectOp select);
  Value readGroups(GemmOp gemm);

  GraphBuilder b;
  ArrayRef<int64_t> shape;
  /// Null for a view.
  Value indices;
};
} // namespace

Value Reader::read(Value matrix) {
  Operation *op = matrix.getDefiningOp();
  // A result would have to be stored a second time to be read.
  if (!op || llvm::count_if(op->getUsers(), [](Operation *user) {
               return !isa<func::ReturnOp>(user);
             }) != 1)
    return nullptr;
  if (auto limit = dyn_cast<LimitOp>(op))
    return read(limit.getSource());
  if (auto take = dyn_cast<TakeOp>(op); take && findMatrix(take))
    return takeRows(b, take.getInput(), pick(getCheckedIndices(take)));
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return readMasked(select);
  auto gemm = dyn_cast<GemmOp>(op);
  return gemm && gemm.groupsRows() && gemm->hasOneUse() && indices
             ? readGroups(gemm)
             : nullptr;
}

/// For a select between a matrix's rows and one row that stands in for them.
Value Reader::readMasked(arith::SelectOp select) {
  Value mask = select.getCondition();
  std::array<Value, 2> sides{select.getTrueValue(), select.getFalseValue()};
  bool fillsFirst = !variesAlong(sides[0], 0);
  Value &rows = sides[fillsFirst], &filler = sides[!fillsFirst];
  if (!isTensor(mask) || variesAlong(mask, 1) || variesAlong(filler, 0))
    return nullptr;
  rows = read(rows);
  if (!rows)
    return nullptr;
  mask = repeatAfter(b, pick(getColumn(b, mask)), shape);
  filler = b.broadcast(b.slice(filler, 0, 0, 1), shape);
  return arith::SelectOp::create(b, mask, sides[0], sides[1]);
}

/// The rows past the last group are zero, so they need not be stored.
Value Reader::readGroups(GemmOp gemm) {
  Value count = getLast(b, gemm.getEnds());
  Value rows = takeRows(b, LimitOp::create(b, gemm, count), indices);
  Value mask = repeatAfter(b, isBelow(b, indices, count), shape);
  return arith::SelectOp::create(b, mask, rows, b.fill(rows, 0));
}

static Value compose(Operation *op) {
  if (auto take = dyn_cast<TakeOp>(op))
    if (Value matrix = findMatrix(take))
      return Reader(take).read(matrix);
  auto view = dyn_cast<ViewOp>(op);
  return view && splitsRows(view) ? Reader(view).read(view.getSource())
                                  : nullptr;
}

/// Erases `op` if it is dead, and then what only it has used. That would
/// otherwise seem to be needed in memory.
static void eraseIfDead(Operation *op) {
  SetVector<Operation *> pending;
  pending.insert(op);
  while (!pending.empty()) {
    op = pending.pop_back_val();
    if (!isOpTriviallyDead(op))
      continue;
    for (Value operand : op->getOperands())
      if (Operation *source = operand.getDefiningOp())
        pending.insert(source);
    op->erase();
  }
}

namespace {
struct ComposeTakes : pkb::impl::ComposeTakesPassBase<ComposeTakes> {
  void runOnOperation() override {
    Block &body = getOperation().front();
    for (Operation &op : llvm::make_early_inc_range(body)) {
      if (Value rows = compose(&op)) {
        op.getResult(0).replaceAllUsesWith(rows);
        eraseIfDead(&op);
      }
    }
    eraseDeadOps(body);
  }
};
} // namespace
