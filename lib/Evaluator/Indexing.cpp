//===- Indexing.cpp - The plain meaning of indexing and sorting -----------===//

#include "Ops.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;

llvm::Error eval::checkIndices(const Step &step, Inputs inputs) {
  if (!isa<TakeOp, PutOp>(step.op))
    return llvm::Error::success();
  int64_t axis = step.op->getAttrOfType<IntegerAttr>("axis").getInt();
  int64_t size = inputs.drop_back().back()->getShape()[axis];
  for (int64_t index : inputs.back()->read<int64_t>())
    if (index < 0 || index >= size)
      return llvm::createStringError(
          llvm::formatv("index out of range in {0} on rank {1}: expected 0 to "
                        "{2}, but found {3}",
                        describe(step.op), step.rank, size - 1, index));
  return llvm::Error::success();
}

/// Calls `visit` with the position of each index, in the order of its line, and
/// the position in `table` that it points to.
static void forEachIndex(const Array &indices, const Array &table, int64_t axis,
                         function_ref<void(int64_t, int64_t)> visit) {
  std::vector<int64_t> numbers = indices.read<int64_t>();
  Lines own(indices.getShape(), axis), theirs(table.getShape(), axis);
  for (int64_t line : llvm::seq(own.count))
    for (int64_t i : llvm::seq(own.length))
      visit(own.at(line, i), theirs.at(line, numbers[own.at(line, i)]));
}

void eval::take(const Array &input, const Array &indices, int64_t axis,
                Array &result) {
  forEachIndex(indices, input, axis,
               [&](int64_t to, int64_t from) { result.copy(to, input, from); });
}

static void put(PutOp op, const Array &updates, const Array &input,
                const Array &indices, Array &result) {
  std::optional<Reduction> reduction = op.getReduction();
  if (!reduction) {
    result = input;
    return forEachIndex(indices, input, op.getAxis(), [&](auto from, auto to) {
      result.copy(to, updates, from);
    });
  }
  withNumber(result, [&]<typename Number>(Number) {
    auto totals = input.read<Number>(), terms = updates.read<Number>();
    forEachIndex(indices, input, op.getAxis(), [&](int64_t from, int64_t to) {
      totals[to] = combine(*reduction, totals[to], terms[from]);
    });
    result.write(totals);
  });
}

std::optional<Ordering> Ordering::of(Operation *op) {
  if (auto sort = dyn_cast<SortOp>(op))
    return Ordering{sort.getAxisAttr().getInt(), sort.getDescending()};
  if (auto top = dyn_cast<TopKOp>(op))
    return Ordering{top.getAxisAttr().getInt(), /*descending=*/true};
  return std::nullopt;
}

static void sortLines(Ordering ordering, const Array &input, Array &indices) {
  std::vector<Widest> keys = input.read<Widest>();
  Lines lines(input.getShape(), ordering.axis);
  Lines kept(indices.getShape(), ordering.axis);
  for (int64_t line : llvm::seq(lines.count)) {
    auto order = llvm::to_vector(llvm::seq(lines.length));
    llvm::sort(order, [&](int64_t a, int64_t b) {
      Widest x = keys[lines.at(line, a)], y = keys[lines.at(line, b)];
      return ordering.precedes(x, y) || (!ordering.precedes(y, x) && a < b);
    });
    for (int64_t i : llvm::seq(kept.length))
      indices.setBits(kept.at(line, i), order[i]);
  }
}

LogicalResult eval::evaluateIndexing(Operation *op, Inputs inputs,
                                     Results results) {
  if (auto iota = dyn_cast<IotaOp>(op)) {
    Lines lines(results[0].getShape(), iota.getAxis());
    for (int64_t i : llvm::seq(results[0].size()))
      results[0].setBits(i, i / lines.stride % lines.length);
  } else if (auto takeOp = dyn_cast<TakeOp>(op)) {
    take(*inputs[0], *inputs[1], takeOp.getAxis(), results[0]);
  } else if (auto putOp = dyn_cast<PutOp>(op)) {
    put(putOp, *inputs[0], *inputs[1], *inputs[2], results[0]);
  } else if (std::optional<Ordering> ordering = Ordering::of(op)) {
    sortLines(*ordering, *inputs[0], results[1]);
    take(*inputs[0], results[1], ordering->axis, results[0]);
  } else {
    return failure();
  }
  return success();
}
