//===- IntegerRanges.cpp - Which random integers suit a graph -------------===//

#include "pkb/Evaluator.h"

#include "Exactness.h"
#include "Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;

/// Larger integers would overflow f16, or drown the errors of the floats that
/// they meet.
static constexpr int64_t kLargestConverted = 100;

/// Returns the inputs of `step` whose numbers may show in its first result.
static ArrayRef<Slot> getCarriedInputs(const Step &step) {
  ArrayRef<Slot> inputs = step.inputs;
  if (isa<arith::SelectOp>(step.op))
    return inputs.drop_front();
  if (isa<RequireOp, TakeOp, PutOp>(step.op))
    return inputs.drop_back();
  if (isMove(step.op) || isa<CollectiveOpInterface, arith::ExtSIOp,
                             arith::ExtUIOp, arith::TruncIOp>(step.op))
    return inputs;
  return {};
}

/// Returns how large the inputs of `step` may be for a result up to `most`.
static int64_t getLargestInput(const Step &step, int64_t most) {
  std::optional<Reduction> reduction = getCombiner(step.op);
  if (reduction == Reduction::Sum)
    return most / std::ssize(step.inputs);
  return reduction == Reduction::Product ? std::min<int64_t>(most, 1) : most;
}

DenseMap<Value, IntegerRange> mlir::pkb::findIntegerRanges(ModuleOp graph) {
  DenseMap<Value, IntegerRange> ranges;
  // Whoever compiles or evaluates the graph will say what is wrong with it.
  std::optional<Plan> plan = llvm::expectedToOptional(Plan::create(graph));
  if (!plan)
    return ranges;

  DenseMap<Value, int64_t> largestIndices;
  DenseSet<Value> converted, packed;
  auto limit = [&](Value value, int64_t most) {
    std::optional<ElementType> type = toElementType(value.getType());
    if (!type || isFloat(*type))
      return;
    int bits = getInfo(*type).bits;
    most = std::min(most, bits == 1 ? 1 : llvm::maxIntN(bits));
    int64_t &known = largestIndices.try_emplace(value, most).first->second;
    known = std::min(known, most);
  };
  for (const Step &step : llvm::reverse(plan->steps)) {
    Operation *op = step.op;
    if (op->getNumResults() == 0)
      continue;
    if (isa<TakeOp, PutOp>(op)) {
      Value table = op->getOperands().drop_back().back();
      int64_t axis = op->getAttrOfType<IntegerAttr>("axis").getInt();
      limit(op->getOperands().back(),
            cast<ShapedType>(table.getType()).getDimSize(axis) - 1);
    }
    llvm::TypeSwitch<Operation *>(op).Case<GroupedGemmOp, ScaledGemmOp>(
        [&](auto gemm) {
          if (auto sizes = gemm.getSizes())
            limit(sizes, gemm.getCapacity() / sizes.getType().getNumElements());
        });
    llvm::TypeSwitch<Operation *>(op).Case<AttentionOp, AttentionBackwardOp>(
        [&](auto attention) {
          if (auto lengths = attention.getLengths())
            limit(lengths, attention.getKey().getType().getDimSize(2));
        });
    if (auto exchange = dyn_cast<RaggedAllToAllOp>(op))
      limit(exchange.getSizes(),
            std::min(exchange.getInput().getType().getDimSize(0),
                     exchange.getResult().getType().getDimSize(0)) /
                exchange.getSizes().getType().getNumElements());
    if (auto most = largestIndices.find(op->getResult(0));
        most != largestIndices.end())
      for (int64_t largest = most->second; Slot input : getCarriedInputs(step))
        limit(input.first, getLargestInput(step, largest));
    if (isa<arith::SIToFPOp, arith::UIToFPOp>(op) ||
        converted.contains(op->getResult(0)))
      converted.insert_range(llvm::make_first_range(step.inputs));
    if (isa<ScaledGemmOp>(op))
      packed.insert_range(op->getOperands().take_front(2));
    else if (packed.contains(op->getResult(0)))
      packed.insert_range(llvm::make_first_range(getCarriedInputs(step)));
  }

  for (Value value : packed)
    if (toElementType(value.getType()) == ElementType::I8)
      ranges[value] = {INT8_MIN, INT8_MAX};
  for (Value value : converted)
    ranges[value] = {-kLargestConverted, kLargestConverted};
  for (auto [value, most] : largestIndices)
    ranges[value] = {0, std::max<int64_t>(most, 0)};
  return ranges;
}
