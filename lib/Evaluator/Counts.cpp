//===- Counts.cpp - The plain meaning of ops with sizes in data -----------===//

#include "Ops.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;
using llvm::Error;

static Error fail(const Step &step, const Twine &cause) {
  return llvm::createStringError(cause + " in " + describe(step.op) +
                                 " on rank " + Twine(step.rank));
}

static Error checkSizes(const Step &step, ArrayRef<int64_t> sizes,
                        int64_t capacity) {
  int64_t left = capacity;
  for (int64_t size : sizes) {
    if (size < 0 || size > left)
      return fail(step, llvm::formatv("the sizes [{0}] must not be negative or "
                                      "add up to more than {1}",
                                      llvm::iterator_range(sizes), capacity));
    left -= size;
  }
  return Error::success();
}

Error eval::checkCounts(const Step &step, Inputs inputs) {
  if (auto require = dyn_cast<RequireOp>(step.op))
    if (llvm::is_contained(inputs[1]->read<int64_t>(), 0))
      return fail(step, require.getMessage());
  if (auto gemm = dyn_cast<GroupedGemmOp>(step.op))
    return checkSizes(step, inputs[2]->read<int64_t>(), gemm.getCapacity());
  if (auto gemm = dyn_cast<ScaledGemmOp>(step.op); gemm && gemm.getSizes())
    return checkSizes(step, inputs[4]->read<int64_t>(), gemm.getCapacity());
  auto exchange = dyn_cast<RaggedAllToAllOp>(step.op);
  if (!exchange)
    return Error::success();

  int64_t arriving = 0, capacity = exchange.getResult().getType().getDimSize(0);
  for (; !inputs.empty(); inputs = inputs.drop_front(2)) {
    std::vector<int64_t> sizes = inputs[1]->read<int64_t>();
    if (Error error = checkSizes(step, sizes, inputs[0]->getShape()[0]))
      return error;
    arriving += sizes[step.place];
  }
  if (arriving > capacity)
    return fail(step,
                "more rows arrive than the capacity of " + Twine(capacity));
  return Error::success();
}

/// `inputs` has each member's rows and sizes in turn.
static void exchange(int64_t place, Inputs inputs, Results results) {
  int64_t end = 0;
  for (int64_t from : llvm::seq(std::ssize(inputs) / 2)) {
    std::vector<int64_t> sizes = inputs[(2 * from) + 1]->read<int64_t>();
    int64_t start = llvm::sum_of(ArrayRef(sizes).take_front(place));
    if (sizes[place] > 0)
      end = results[0].place(0, end,
                             inputs[2 * from]->slice(0, start, sizes[place]));
    results[1].setBits(from, sizes[place]);
  }
}

LogicalResult eval::evaluateCounts(const Step &step, Inputs inputs,
                                   Results results) {
  if (isa<RequireOp>(step.op))
    results[0] = *inputs[0];
  else if (isa<RaggedAllToAllOp>(step.op))
    exchange(step.place, inputs, results);
  else
    return failure();
  return success();
}
