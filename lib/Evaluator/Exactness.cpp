//===- Exactness.cpp - How far sound evaluations may differ ---------------===//

#include "Exactness.h"

#include "Ops.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;

bool eval::isMove(Operation *op) {
  if (isa<CollectiveOpInterface, PutOp>(op))
    return !getCombiner(op);
  return isa<tensor::TensorDialect>(op->getDialect()) ||
         isa<arith::ConstantOp, arith::SelectOp, linalg::BroadcastOp,
             linalg::FillOp, linalg::TransposeOp, RaggedAllToAllOp,
             ReceiveFromOp, RequireOp, SortOp, TakeOp, TopKOp>(op);
}

/// Whether the last result of `op` jumps as its floats change.
static bool isDiscrete(Operation *op) {
  if (isa<arith::TruncFOp>(op))
    return getElementTypeOrSelf(op->getResult(0)).getIntOrFloatBitWidth() == 8;
  return isa<SortOp, TopKOp, arith::BitcastOp, arith::CmpFOp, arith::FPToSIOp,
             math::CeilOp, math::FloorOp, math::IsFiniteOp, math::IsInfOp,
             math::IsNaNOp, math::RoundEvenOp, math::RoundOp, math::TruncOp>(
      op);
}

static bool addsNoError(Operation *op) {
  std::optional<Reduction> reduction = getCombiner(op);
  return reduction == Reduction::Min || reduction == Reduction::Max ||
         isa<arith::ExtFOp, arith::MaximumFOp, arith::MinimumFOp, arith::NegFOp,
             math::AbsFOp>(op);
}

/// That of a float result of `step`, given the loosest of its inputs.
static Exactness propagate(const Step &step, Exactness inputs) {
  Operation *op = step.op;
  if (isMove(op) || step.inputs.empty())
    return inputs;
  if (isa<arith::BitcastOp>(op))
    return std::min(inputs, Exactness::Number);
  if (isDiscrete(op))
    return Exactness::Number;
  return addsNoError(op) ? std::max(inputs, Exactness::Number)
                         : Exactness::Rounded;
}

ExactnessAnalysis::ExactnessAnalysis(const Plan &plan) {
  for (const Step &step : plan.getLiveSteps()) {
    Exactness inputs = Exactness::Bits;
    for (Slot input : step.inputs)
      inputs = std::max(inputs, get(input));
    for (Value result : step.op->getResults())
      if (isa<FloatType>(getElementTypeOrSelf(result)))
        exactness[{result, step.rank}] = propagate(step, inputs);

    // A bitcast also shows which NaN it was given. And sorted values change
    // little when their order does, so only indices that are read count.
    Exactness visible =
        isa<arith::BitcastOp>(step.op) ? Exactness::Number : Exactness::Rounded;
    Slot last = {step.op->getResults().back(), step.rank};
    if (isDiscrete(step.op) && inputs >= visible && plan.readers.contains(last))
      choices.insert(last);
  }
}
