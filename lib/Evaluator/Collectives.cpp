//===- Collectives.cpp - The plain meaning of collectives -----------------===//

#include "Ops.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;

/// Starting from the first part and not from zero keeps the sign of a sum of
/// negative zeros.
static void combineParts(Reduction reduction, Inputs inputs,
                         function_ref<Array(const Array &)> getPart,
                         Array &result) {
  withNumber(result, [&]<typename Number>(Number) {
    auto totals = getPart(*inputs.front()).read<Number>();
    for (const Array *input : inputs.drop_front())
      for (auto [total, term] :
           llvm::zip_equal(totals, getPart(*input).read<Number>()))
        total = combine(reduction, total, term);
    if (reduction == Reduction::Mean)
      for (Number &total : totals)
        total /= static_cast<Number>(inputs.size());
    result.write(totals);
  });
}

static void exchange(AllToAllOp op, int64_t place, Inputs inputs,
                     Array &result) {
  int64_t end = 0;
  for (auto [from, input] : llvm::enumerate(inputs)) {
    int64_t start = 0;
    for (int64_t earlier : llvm::seq(place))
      start += op.getPartSize(from, earlier);
    Array part =
        input->slice(op.getSplitAxis(), start, op.getPartSize(from, place));
    end = result.place(op.getConcatAxis(), end, part);
  }
}

LogicalResult eval::evaluateCollective(const Step &step, Inputs inputs,
                                       Array &result) {
  if (isa<RankOp>(step.op)) {
    result.setBits(0, step.rank);
    return success();
  }
  if (!isa<CollectiveOpInterface, ReceiveFromOp>(step.op))
    return failure();
  if (inputs.empty())
    return success();

  auto getShard = [&](int64_t axis) {
    return [&, axis](const Array &input) {
      int64_t size = result.getShape()[axis];
      return input.slice(axis, step.place * size, size);
    };
  };
  TypeSwitch<Operation *>(step.op)
      .Case<AllGatherOp, GatherOp>([&](auto op) {
        int64_t end = 0;
        for (const Array *input : inputs)
          end = result.place(op.getAxis(), end, *input);
      })
      .Case<AllReduceOp, ReduceOp>([&](auto op) {
        combineParts(op.getReduction(), inputs, std::identity(), result);
      })
      .Case([&](ReduceScatterOp op) {
        combineParts(op.getReduction(), inputs, getShard(op.getAxis()), result);
      })
      .Case([&](ScatterOp op) { result = getShard(op.getAxis())(*inputs[0]); })
      .Case([&](AllToAllOp op) { exchange(op, step.place, inputs, result); })
      .Case<BroadcastOp, PermuteOp, ReceiveFromOp>(
          [&](auto) { result = *inputs[0]; })
      .DefaultUnreachable("an unknown collective");
  return success();
}
