//===- Evaluator.cpp - The plain meaning of a graph -----------------------===//

#include "pkb/Evaluator.h"

#include "Interpreter.h"

#include <deque>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;
using llvm::Error;
using llvm::Expected;

std::optional<TensorSpec> mlir::pkb::getTensorSpec(Type type) {
  std::optional<ElementType> element = toElementType(type);
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!element ||
      (isa<ShapedType>(type) && !(tensor && tensor.hasStaticShape())))
    return std::nullopt;
  TensorSpec spec{*element, {}};
  if (tensor)
    spec.shape.assign(tensor.getShape());
  return spec;
}

static Error evaluateStep(const Step &step, Inputs inputs, Results results) {
  if (Error error = checkIndices(step, inputs))
    return error;
  if (Error error = checkCounts(step, inputs))
    return error;
  if (succeeded(evaluatePointwise(step.op, inputs, results.front())) ||
      succeeded(evaluateLayout(step.op, inputs, results.front())) ||
      succeeded(evaluateCollective(step, inputs, results.front())) ||
      succeeded(evaluateIndexing(step.op, inputs, results)) ||
      succeeded(evaluateCounts(step, inputs, results)) ||
      succeeded(evaluateProduct(step.op, inputs, results.front())) ||
      succeeded(evaluateAttention(step.op, inputs, results)) ||
      succeeded(evaluateConvolution(step.op, inputs, results.front())) ||
      succeeded(evaluateRecurrence(step.op, inputs, results)) ||
      succeeded(evaluateSums(step.op, inputs, results)))
    return Error::success();
  return llvm::createStringError("cannot evaluate " + describe(step.op));
}

namespace {

/// One step in the truth or in the baseline.
struct Side {
  /// Makes `outcome` the step's choice.
  void replay(const Step &step, const Array &outcome) {
    results.back() = outcome;
    if (std::optional<Ordering> ordering = Ordering::of(step.op))
      take(*inputs[0], outcome, ordering->axis, results.front());
  }

  SmallVector<const Array *> inputs;
  SmallVector<Array, 1> results;
};

} // namespace

static Error runStep(const Step &step, const ExactnessAnalysis &exactness,
                     Chooser choose, DenseMap<Slot, Evaluation> &values) {
  Side baseline, truth;
  for (Slot input : step.inputs)
    baseline.inputs.push_back(&values.at(input).baseline);
  for (Type type : step.op->getResultTypes())
    baseline.results.emplace_back(*getTensorSpec(type));
  if (Error error = evaluateStep(step, baseline.inputs, baseline.results))
    return error;

  auto isRounded = [&](Value result) {
    return exactness.get({result, step.rank}) == Exactness::Rounded;
  };
  std::deque<Array> widened;
  Value choice = exactness.getChoice(step);
  if (choice || llvm::any_of(step.op->getResults(), isRounded)) {
    for (Slot slot : step.inputs) {
      const Array *input = &values.at(slot).getTruth();
      if (isFloat(input->getType()) && !input->isWide())
        input = &widened.emplace_back(input->convert(/*isWide=*/true));
      truth.inputs.push_back(input);
    }
    for (Value result : step.op->getResults())
      truth.results.emplace_back(*getTensorSpec(result.getType()),
                                 isRounded(result));
    if (Error error = evaluateStep(step, truth.inputs, truth.results))
      return error;
  }

  if (choice) {
    Expected<Array> outcome =
        choose(step, {truth.inputs, truth.results.back()},
               {baseline.inputs, baseline.results.back()});
    if (!outcome)
      return outcome.takeError();
    truth.replay(step, *outcome);
    baseline.replay(step, *outcome);
  }
  for (auto [i, result] : llvm::enumerate(step.op->getResults())) {
    Evaluation value{std::move(baseline.results[i])};
    if (isRounded(result))
      value.truth = std::move(truth.results[i]);
    values.try_emplace({result, step.rank}, std::move(value));
  }
  return Error::success();
}

Expected<std::vector<std::vector<Evaluation>>>
eval::interpret(const Plan &plan, const ExactnessAnalysis &exactness,
                const CallTensors &arguments, Chooser choose) {
  DenseMap<Slot, Evaluation> values;
  for (auto [rank, function, tensors] :
       llvm::enumerate(plan.functions, arguments))
    for (auto [argument, tensor] :
         llvm::zip_equal(func::FuncOp(function).getArguments(), tensors))
      values.try_emplace({argument, rank}, Evaluation{Array(tensor)});

  // A large graph fits in memory only without its dead values.
  DenseMap<Slot, int64_t> readers = plan.readers;
  for (const Step &step : plan.getLiveSteps()) {
    if (Error error = runStep(step, exactness, choose, values))
      return error;
    for (Slot input : step.inputs)
      if (--readers[input] == 0)
        values.erase(input);
  }

  std::vector<std::vector<Evaluation>> results(arguments.size());
  for (int rank = 0; rank < std::ssize(results); ++rank) {
    for (Value result : plan.getResults(rank)) {
      Evaluation &value = values.find({result, rank})->second;
      if (--readers[{result, rank}] == 0)
        results[rank].push_back(std::move(value));
      else
        results[rank].push_back(value);
    }
  }
  return results;
}

Expected<CallTensors> mlir::pkb::evaluate(ModuleOp graph,
                                          const CallTensors &arguments,
                                          Precision precision) {
  Expected<Plan> plan = Plan::create(graph);
  if (!plan)
    return plan.takeError();
  bool isTruth = precision == Precision::Truth;
  auto ranks =
      interpret(*plan, ExactnessAnalysis(*plan), arguments,
                [&](const Step &, const Choice &truth, const Choice &baseline) {
                  return isTruth ? truth.outcome : baseline.outcome;
                });
  if (!ranks)
    return ranks.takeError();
  CallTensors tensors(ranks->size());
  for (auto [results, own] : llvm::zip_equal(*ranks, tensors))
    for (const Evaluation &result : results)
      own.push_back((isTruth ? result.getTruth() : result.baseline).toTensor());
  return tensors;
}
