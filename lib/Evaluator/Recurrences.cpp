//===- Recurrences.cpp - The plain meaning of a recurrence ----------------===//
//
// Each scalar of the body stands for an array with all elements of one step.
//
//===----------------------------------------------------------------------===//

#include "Ops.h"

#include "pkb/Evaluator.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;

/// Repeats the axes of size 1 in `source` until they have the sizes of `shape`.
static Array repeat(const Array &source, ArrayRef<int64_t> shape) {
  Array result({source.getType(), llvm::to_vector(shape)}, source.isWide());
  Strided from(source.getShape());
  for (auto [stride, size] : llvm::zip_equal(from.strides, source.getShape()))
    if (size == 1)
      stride = 0;
  result.copy(Strided(shape), source, from, shape);
  return result;
}

template <typename Real>
static void reduceRows(Reduction kind, const Array &source, Array &result) {
  std::vector<Real> numbers = source.read<Real>();
  int64_t length = source.getShape().back();
  for (auto row = numbers.begin(); row != numbers.end(); row += length) {
    Real total = *row;
    for (int64_t i = 1; i < length; ++i)
      total = combine(kind, total, row[i]);
    std::fill_n(row, length, total);
  }
  result.write(numbers);
}

/// Takes an array for each argument of `body`, and leaves one for each operand
/// of its terminator.
static LogicalResult evaluateBody(Block &body, SmallVector<Array, 0> &arrays) {
  TensorSpec spec = arrays.front().getSpec();
  bool isTruth = arrays.front().isWide();
  DenseMap<Value, Array> values;
  for (auto [argument, array] : llvm::zip_equal(body.getArguments(), arrays))
    values.try_emplace(argument, std::move(array));

  for (Operation &op : body.without_terminator()) {
    auto inputs = llvm::map_to_vector(
        op.getOperands(),
        [&](Value operand) -> const Array * { return &values.at(operand); });
    std::optional<ElementType> element = toElementType(op.getResultTypes()[0]);
    if (!element)
      return failure();
    // The truth keeps bit patterns and quantisation.
    bool isWide = isTruth && isFloat(*element);
    bool isExact = isa<arith::BitcastOp>(op) || getInfo(*element).bits == 8;
    Array result({*element, spec.shape}, isWide && !isExact);
    if (auto reduce = dyn_cast<ReduceRowOp>(op))
      withReal(result, [&]<typename T>(T) {
        reduceRows<T>(reduce.getKind(), *inputs[0], result);
      });
    else if (failed(evaluatePointwise(&op, inputs, result)) &&
             failed(evaluateLayout(&op, inputs, result)))
      return failure();
    values.try_emplace(op.getResult(0), result.convert(isWide));
  }
  arrays.clear();
  for (Value yielded : body.back().getOperands())
    arrays.push_back(values.at(yielded));
  return success();
}

LogicalResult eval::evaluateRecurrence(Operation *operation, Inputs inputs,
                                       Results results) {
  auto op = dyn_cast<RecurrenceOp>(operation);
  if (!op)
    return failure();
  SmallVector<int64_t> shape(op.getDomain());
  shape.front() = 1;
  auto read = [&](const Array &array, int64_t time) {
    return repeat(array.slice(0, time % array.getShape().front(), 1), shape);
  };
  size_t states = op.getStates().size();
  SmallVector<Array, 0> arrays;
  for (const Array *state : inputs.take_front(states))
    arrays.push_back(read(*state, 0));

  for (int64_t count : llvm::seq(op.getSteps())) {
    int64_t time = op.getReverse() ? op.getSteps() - 1 - count : count;
    arrays.truncate(states);
    for (const Array *input : inputs.drop_front(states))
      arrays.push_back(read(*input, time));
    if (failed(evaluateBody(*op.getBody(), arrays)))
      return failure();
    for (auto [array, result] : llvm::zip_equal(arrays, results))
      result.place(
          0, time % result.getShape().front(),
          array.slice(std::ssize(shape) - 1, 0, result.getShape().back()));
  }
  return success();
}
