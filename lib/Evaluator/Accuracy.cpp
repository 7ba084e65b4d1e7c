//===- Accuracy.cpp - The accuracy rule -----------------------------------===//

#include "pkb/Accuracy.h"

#include "ErrorPool.h"
#include "pkb/Evaluator.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;
using llvm::Error;
using llvm::Expected;
using llvm::formatv;

/// Equality that holds between NaNs, and tells the two zeros apart.
static bool isSame(Widest a, Widest b) {
  return std::isnan(a) ? std::isnan(b)
                       : a == b && std::signbit(a) == std::signbit(b);
}

static Error refuse(int64_t element, const HostTensor &result,
                    const Array &expected) {
  HostTensor wanted = expected.toTensor();
  auto spell = [&](const HostTensor &tensor) -> std::string {
    ElementType type = tensor.getElementType();
    if (!isFloat(type))
      return type == ElementType::I1
                 ? std::to_string(tensor.getBytes()[element])
                 : std::to_string(tensor.getInteger(element));
    if (std::isnan(tensor.get(element)))
      return formatv("nan ({0:x})", tensor.getBits(element));
    return formatv("{0}",
                   llvm::format("%.*g", type == ElementType::F64 ? 17 : 9,
                                tensor.get(element)));
  };
  return llvm::createStringError(
      formatv("element {0} is {1}, and should be {2}", element, spell(result),
              spell(wanted)));
}

namespace {

/// One result of one rank.
struct ResultCheck {
  Error add(const HostTensor &result, const Evaluation &expected);

  std::string name;
  Exactness exactness;
  ErrorPool pool;
  /// How many values were rightly NaN or infinite, and so measured nothing.
  int64_t numNonFinite = 0;
};

/// Where a program shows a choice.
struct Observation {
  bool isProbed;
  size_t result;
};

class Checker final : public ResultChecker {
public:
  Checker(ModuleOp graph, Plan givenPlan, ArrayRef<int> ranks);

  OwningOpRef<ModuleOp> createProbe() const override;
  int64_t getCallsToFillPools() const override;
  Error add(const CallTensors &arguments, const CallTensors &results,
            const CallTensors &probeResults) override;
  Error finish(raw_ostream &os) override;

private:
  using Results = std::vector<std::vector<Evaluation>>;

  Error countCalls(const CallTensors &arguments, const Results &expected);

  static Error blame(const Twine &what, int rank, Error error) {
    return llvm::createStringError(
        what + " on rank " + Twine(rank) +
        " fails the accuracy rule: " + llvm::toString(std::move(error)));
  }
  static Error blame(const ResultCheck &check, int rank, Error error) {
    return blame("result '" + check.name + "'", rank, std::move(error));
  }
  static Error blame(Slot choice, Error error) {
    return blame("the choice of " + describe(choice.first.getDefiningOp()),
                 choice.second, std::move(error));
  }

  ModuleOp graph;
  Plan plan;
  ExactnessAnalysis exactness;
  SmallVector<int> ranks;
  /// For each of `ranks`, a check of each result.
  std::vector<std::vector<ResultCheck>> checks;
  llvm::MapVector<Value, Observation> observations;
  llvm::MapVector<Slot, ErrorPool> choicePools;
  /// The calls that fill each pool with values, and with independent ones.
  int64_t callsToFill = 1, callsToSettle = 1;
  bool hasSeenCall = false;
};

} // namespace

Error ResultCheck::add(const HostTensor &result, const Evaluation &expected) {
  ElementType type = result.getElementType();
  if (exactness == Exactness::Bits) {
    HostTensor wanted = expected.baseline.toTensor();
    const uint8_t *first =
        llvm::mismatch(result.getBytes(), wanted.getBytes()).first;
    if (first == result.getBytes().end())
      return Error::success();
    return refuse((first - result.getBytes().begin()) / getByteWidth(type),
                  result, expected.baseline);
  }

  auto addAll = [&](const auto &truths) -> Error {
    for (auto [i, wide] : llvm::enumerate(truths)) {
      // However it was computed, the truth is an f64.
      auto truth = static_cast<double>(wide);
      double value = result.get(i);
      double baseline = decodeFloat(type, expected.baseline.getBits(i));
      bool isFinite = std::isfinite(value) && std::isfinite(truth);
      if (isFinite && exactness == Exactness::Rounded)
        pool.add(value - truth, baseline - truth,
                 getUnitInLastPlace(type, truth));
      else if (!isSame(value, baseline) && !isSame(value, roundTo(type, truth)))
        return refuse(i, result, expected.getTruth());
      numNonFinite += !isFinite;
    }
    return pool.endCall(
        exactness == Exactness::Rounded ? countIndependent(expected) : 0);
  };
  if (type == ElementType::F64)
    return addAll(expected.getTruth().read<Widest>());
  return addAll(expected.getTruth().read<double>());
}

Checker::Checker(ModuleOp graph, Plan givenPlan, ArrayRef<int> ranks)
    : graph(graph), plan(std::move(givenPlan)), exactness(plan), ranks(ranks) {
  for (int rank : ranks) {
    std::vector<ResultCheck> &own = checks.emplace_back();
    for (auto [index, result] : llvm::enumerate(plan.getResults(rank)))
      own.push_back({getResultName(plan.functions[rank], index),
                     exactness.get({result, rank})});
  }

  // All ranks' choices count, so that every process makes the same probe.
  DenseMap<Operation *, size_t> numProbed;
  for (const Step &step : plan.getLiveSteps()) {
    Value choice = exactness.getChoice(step);
    if (!choice || observations.contains(choice))
      continue;
    ValueRange results = plan.getResults(step.rank);
    size_t index = llvm::find(results, choice) - results.begin();
    bool isProbed = index == results.size();
    if (isProbed)
      index += numProbed[plan.functions[step.rank]]++;
    observations.insert({choice, {isProbed, index}});
  }
}

OwningOpRef<ModuleOp> Checker::createProbe() const {
  OwningOpRef<ModuleOp> probe;
  IRMapping copies;
  for (auto [choice, observation] : observations) {
    if (!observation.isProbed)
      continue;
    if (!probe)
      probe = cast<ModuleOp>(graph->clone(copies));
    Value value = copies.lookup(choice);
    auto function = value.getDefiningOp()->getParentOfType<func::FuncOp>();
    Operation *terminator = function.front().getTerminator();
    OpBuilder builder(terminator);
    if (!isa<TensorType>(value.getType()))
      value =
          tensor::SplatOp::create(builder, value.getLoc(), value,
                                  RankedTensorType::get({}, value.getType()));
    terminator->insertOperands(observation.result, value);
    (void)function.insertResult(
        observation.result, value.getType(),
        builder.getDictionaryAttr(builder.getNamedAttr(
            kNameAttrName,
            builder.getStringAttr("pkb.choice" + Twine(observation.result)))));
  }
  return probe;
}

static void makeRoom(int64_t &calls, int64_t valuesInCall) {
  if (valuesInCall > 0)
    calls =
        std::max(calls, llvm::divideCeilSigned(ErrorPool::kSize, valuesInCall));
}

/// Few independent errors may fail by chance, so only more of them can convict.
/// A process that checks just some ranks cannot know whether another doubts.
int64_t Checker::getCallsToFillPools() const {
  bool isInDoubt = ranks.size() < plan.functions.size();
  for (const std::vector<ResultCheck> &own : checks)
    for (const ResultCheck &check : own)
      isInDoubt |= llvm::errorToBool(ErrorPool(check.pool).finish());
  return isInDoubt ? std::max(callsToFill, callsToSettle) : callsToFill;
}

/// Looks at the results of all ranks, so that every process makes as many
/// calls. Those must not depend on the choices that only one has observed.
Error Checker::countCalls(const CallTensors &arguments,
                          const Results &expected) {
  std::optional<Results> common;
  if (!observations.empty() && ranks.size() < plan.functions.size()) {
    auto choose = [](const Step &, const Choice &, const Choice &baseline) {
      return Expected<Array>(baseline.outcome);
    };
    if (Error error =
            interpret(plan, exactness, arguments, choose).moveInto(common))
      return error;
  }
  for (int rank = 0; rank < std::ssize(plan.functions); ++rank)
    for (auto [result, value] : llvm::zip_equal(
             plan.getResults(rank), (common ? *common : expected)[rank]))
      if (exactness.get({result, rank}) == Exactness::Rounded) {
        makeRoom(callsToFill, value.baseline.size());
        makeRoom(callsToSettle, countIndependent(value));
      }
  for (Value choice : llvm::make_first_range(observations))
    makeRoom(callsToFill,
             getTensorSpec(choice.getDefiningOp()->getOperand(0).getType())
                 ->getNumElements());
  return Error::success();
}

Error Checker::add(const CallTensors &arguments, const CallTensors &results,
                   const CallTensors &probeResults) {
  auto choose = [&](const Step &step, const Choice &truth,
                    const Choice &baseline) -> Expected<Array> {
    size_t place = llvm::find(ranks, step.rank) - ranks.begin();
    if (place == ranks.size())
      return baseline.outcome;
    Slot slot = {exactness.getChoice(step), step.rank};
    auto [isProbed, index] = observations.lookup(slot.first);
    Array outcome((isProbed ? probeResults : results)[place][index]);
    // A boolean that was never written must not vouch for itself.
    if (outcome.getType() == ElementType::I1)
      outcome.write(outcome.read<int64_t>());
    ErrorPool &pool = choicePools[slot];
    if (Error error = addChoice(step.op, outcome, truth, baseline, pool))
      return blame(slot, std::move(error));
    if (Error error = pool.endCall())
      return blame(slot, std::move(error));
    return outcome;
  };
  auto expected = interpret(plan, exactness, arguments, choose);
  if (!expected)
    return expected.takeError();
  if (!std::exchange(hasSeenCall, true))
    if (Error error = countCalls(arguments, *expected))
      return error;

  for (auto [place, rank] : llvm::enumerate(ranks)) {
    for (auto [index, check] : llvm::enumerate(checks[place])) {
      const HostTensor &result = results[place][index];
      Error error = check.add(result, (*expected)[rank][index]);
      if (!error)
        continue;
      if (!probeResults.empty() &&
          probeResults[place][index].getBytes() != result.getBytes())
        error = llvm::createStringError(
            llvm::toString(std::move(error)) +
            "; the copy of the graph that showed its choices gave other bits");
      return blame(check, rank, std::move(error));
    }
  }
  return Error::success();
}

Error Checker::finish(raw_ostream &os) {
  for (auto &[slot, pool] : choicePools)
    if (Error error = pool.finish())
      return blame(slot, std::move(error));

  struct Summary {
    bool isExact = true;
    double share = 0;
    int64_t numNonFinite = 0;
  };
  llvm::MapVector<StringRef, Summary> summaries;
  for (auto [rank, own] : llvm::zip_equal(ranks, checks)) {
    for (ResultCheck &check : own) {
      if (Error error = check.pool.finish())
        return blame(check, rank, std::move(error));
      Summary &summary = summaries[check.name];
      summary.isExact &= check.exactness != Exactness::Rounded;
      summary.share = std::max(summary.share, check.pool.getWorstShare());
      summary.numNonFinite += check.numNonFinite;
    }
  }

  for (auto &[name, summary] : summaries) {
    os << "  " << name << ": ";
    if (summary.isExact)
      os << "exact";
    else
      os << formatv("the worst error is {0:f2} of its limit", summary.share);
    if (summary.numNonFinite > 0)
      os << "; NaN or infinite, as expected: " << summary.numNonFinite;
    os << "\n";
  }
  if (!observations.empty())
    os << "  ops whose choices were valid within rounding, and replayed: "
       << observations.size() << "\n";
  return Error::success();
}

Expected<std::unique_ptr<ResultChecker>>
ResultChecker::create(ModuleOp graph, ArrayRef<int> ranks) {
  Expected<Plan> plan = Plan::create(graph);
  if (!plan)
    return plan.takeError();
  return std::make_unique<Checker>(graph, std::move(*plan), ranks);
}
