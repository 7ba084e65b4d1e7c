//===- Plan.cpp - What each rank evaluates, and in which order ------------===//

#include "Plan.h"

#include "Graph/GraphOps.h"
#include "pkb/Evaluator.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <map>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::eval;
using llvm::Error;

template <typename... Parts>
static Error fail(const char *format, Parts &&...parts) {
  return llvm::createStringError(llvm::formatv(format, parts...));
}

std::string eval::describe(Operation *op) {
  std::string text = op->getName().stripDialect().str();
  if (auto place = op->getLoc()->findInstanceOf<FileLineColLoc>())
    text += llvm::formatv(" at {0}:{1}:{2}",
                          llvm::sys::path::filename(place.getFilename()),
                          place.getLine(), place.getColumn());
  return text;
}

ValueRange Plan::getResults(int rank) const {
  return func::FuncOp(functions[rank]).front().getTerminator()->getOperands();
}

/// Returns the values of its own rank that `op` reads.
static SmallVector<Value> getLocalInputs(Operation *op) {
  using Values = SmallVector<Value>;
  return TypeSwitch<Operation *, Values>(op)
      .Case<CollectiveOpInterface, RaggedAllToAllOp>(
          [](auto) { return Values(); })
      .Case<linalg::BroadcastOp, linalg::FillOp, linalg::SoftmaxOp,
            linalg::TransposeOp, tensor::ExpandShapeOp, tensor::ExtractSliceOp,
            tensor::ReshapeOp>([&](auto) { return Values{op->getOperand(0)}; })
      .Case([](tensor::InsertSliceOp insert) {
        return Values{insert.getSource(), insert.getDest()};
      })
      .Case([](tensor::PadOp pad) {
        Value filler = pad.getBody()->getTerminator()->getOperand(0);
        if (filler.getParentBlock() == pad.getBody())
          return Values{pad.getSource()};
        return Values{pad.getSource(), filler};
      })
      .Default([&](auto) { return Values(op->getOperands()); });
}

/// Whether two collectives of the same groups do the same.
static bool agree(Operation *a, Operation *b) {
  if (a->getName() != b->getName())
    return false;
  if (isa<BarrierOp>(a))
    return true;
  if (isa<RaggedAllToAllOp>(a))
    return a->getOperand(0).getType() == b->getOperand(0).getType() &&
           a->getResult(0).getType() == b->getResult(0).getType();
  for (StringRef name : {"axis", "split_axis", "concat_axis", "sizes", "root"})
    if (a->getAttr(name) != b->getAttr(name))
      return false;
  auto first = cast<CollectiveOpInterface>(a);
  auto second = cast<CollectiveOpInterface>(b);
  std::optional<TensorSpec> x = getTensorSpec(first.getInput().getType());
  std::optional<TensorSpec> y = getTensorSpec(second.getInput().getType());
  // Along the axis of an uneven exchange, each function has its own capacity.
  if (auto uneven = dyn_cast<AllToAllOp>(a);
      uneven && uneven.getSizes() && x && y)
    x->shape[uneven.getSplitAxis()] = y->shape[uneven.getSplitAxis()];
  return x == y && first.getCombiner() == second.getCombiner();
}

namespace {

using RankLists = SmallVector<SmallVector<int64_t>>;

class Planner {
public:
  llvm::Expected<Plan> run(ModuleOp graph);

private:
  Error assignRanks(ModuleOp graph);
  void addSteps(int rank);
  Error matchCollectives(const RankLists &lists,
                         std::map<int64_t, SmallVector<Operation *>> &held);
  void connect(ArrayRef<int64_t> list, ArrayRef<Operation *> ops);
  Error matchSends();
  Error appendInOrder(Step *last);

  Step &getStep(Operation *op, int64_t rank) {
    return unordered[indices.at({op, rank})];
  }
  Step *getProducer(Slot slot) {
    Operation *op = slot.first.getDefiningOp();
    return op ? &getStep(op, slot.second) : nullptr;
  }

  Plan plan;
  std::vector<Step> unordered;
  DenseMap<std::pair<Operation *, int>, size_t> indices;

  /// Each rank's collectives, by whether they have pairs and by their lists.
  std::map<std::pair<bool, RankLists>,
           std::map<int64_t, SmallVector<Operation *>>>
      collectives;
  /// The ops of each source and target.
  struct Link {
    SmallVector<Operation *> sends, receives;
  };
  std::map<std::pair<int, int>, Link> links;

  /// Whether each step that the ordering has reached is in the plan yet.
  DenseMap<Step *, bool> isPlaced;
};

} // namespace

Error Planner::assignRanks(ModuleOp graph) {
  plan.functions.resize(getWorldSize(graph));
  for (auto function : graph.getOps<func::FuncOp>()) {
    if (!function.getBody().hasOneBlock())
      return fail("expected @{0} to have one block", function.getName());
    SmallVector<int64_t> ranks = getFunctionRanks(function);
    for (int64_t rank : ranks)
      if (std::exchange(plan.functions[rank], function))
        return fail("rank {0} runs two functions", rank);
    auto isOnAll = [&](unsigned count, auto getRanks) {
      return llvm::all_of(llvm::seq(count), [&](unsigned index) {
        return getRanks(function, index) == ranks;
      });
    };
    if (!isOnAll(function.getNumArguments(), getArgumentRanks) ||
        !isOnAll(function.getNumResults(), getResultRanks))
      return fail("cannot evaluate functions that are already joined");
  }
  for (auto [rank, function] : llvm::enumerate(plan.functions))
    if (!function)
      return fail("rank {0} runs no function", rank);
  return Error::success();
}

void Planner::addSteps(int rank) {
  for (Operation &op : plan.functions[rank].front().without_terminator()) {
    indices[{&op, rank}] = unordered.size();
    Step &step = unordered.emplace_back(Step{&op, rank});
    for (Value input : getLocalInputs(&op))
      step.inputs.emplace_back(input, rank);

    TypeSwitch<Operation *>(&op)
        .Case<CollectiveOpInterface, BarrierOp, RaggedAllToAllOp>(
            [&](auto collective) {
              collectives[{isa<PermuteOp>(op), collective.getRankLists()}][rank]
                  .push_back(&op);
            })
        .Case([&](SendToOp send) {
          for (ArrayRef<int64_t> pair : send.getRankLists())
            if (pair[0] == rank)
              links[{pair[0], pair[1]}].sends.push_back(send);
        })
        .Case([&](ReceiveFromOp receive) {
          for (ArrayRef<int64_t> pair : receive.getRankLists())
            if (pair[1] == rank)
              links[{pair[0], pair[1]}].receives.push_back(receive);
        });
  }
}

/// `ops` are what the ranks of one group, or one pair, run together.
void Planner::connect(ArrayRef<int64_t> list, ArrayRef<Operation *> ops) {
  Operation *op = ops.front();
  if (isa<BarrierOp>(op))
    return;
  auto root = op->getAttrOfType<IntegerAttr>("root");
  auto isSent = [&](int64_t from, int64_t to) {
    if (isa<PermuteOp>(op))
      return from == 0 && to == 1;
    if (isa<BroadcastOp, ScatterOp>(op))
      return from == root.getInt();
    return !root || to == root.getInt();
  };
  for (int64_t to : llvm::seq(std::ssize(list))) {
    Step &step = getStep(ops[to], list[to]);
    step.place = to;
    for (int64_t from : llvm::seq(std::ssize(list)))
      if (isSent(from, to))
        for (Value operand : ops[from]->getOperands())
          step.inputs.emplace_back(operand, list[from]);
  }
}

Error Planner::matchCollectives(
    const RankLists &lists, std::map<int64_t, SmallVector<Operation *>> &held) {
  int64_t first = lists.front().front();
  for (ArrayRef<int64_t> list : lists) {
    for (int64_t rank : list) {
      for (auto [ours, theirs] : llvm::zip_longest(held[rank], held[first])) {
        if (!ours || !theirs)
          return fail("{0} has no match on rank {1}",
                      describe(ours ? *ours : *theirs), ours ? first : rank);
        if (!agree(*ours, *theirs))
          return fail("{0} on rank {1} differs from its match on rank {2}, {3}",
                      describe(*ours), rank, first, describe(*theirs));
      }
    }
    for (size_t n : llvm::seq(held[first].size()))
      connect(list, llvm::map_to_vector(
                        list, [&](int64_t rank) { return held[rank][n]; }));
  }
  return Error::success();
}

Error Planner::matchSends() {
  for (auto &[pair, link] : links) {
    auto [source, target] = pair;
    for (auto [send, receive] : llvm::zip_longest(link.sends, link.receives)) {
      if (!send || !receive)
        return fail("{0} has no match on rank {1}",
                    describe(send ? *send : *receive), send ? target : source);
      Value sent = (*send)->getOperand(0);
      if (sent.getType() != (*receive)->getResult(0).getType())
        return fail("{0} on rank {1} differs from its match on rank {2}, {3}",
                    describe(*receive), target, source, describe(*send));
      getStep(*receive, target).inputs.emplace_back(sent, source);
    }
  }
  return Error::success();
}

/// Appends `last`, which may be null, after whatever it needs.
Error Planner::appendInOrder(Step *last) {
  // Each entry is a step and how many of its inputs are seen to.
  SmallVector<std::pair<Step *, size_t>> stack;
  if (last && isPlaced.try_emplace(last, false).second)
    stack.emplace_back(last, 0);
  while (!stack.empty()) {
    auto &[step, seen] = stack.back();
    if (seen == step->inputs.size()) {
      isPlaced[step] = true;
      plan.steps.push_back(*step);
      stack.pop_back();
    } else if (Step *producer = getProducer(step->inputs[seen++])) {
      auto [entry, isNew] = isPlaced.try_emplace(producer, false);
      if (isNew)
        stack.emplace_back(producer, 0);
      else if (!entry->second)
        return fail("deadlock: {0} on rank {1} needs its own result",
                    describe(producer->op), producer->rank);
    }
  }
  return Error::success();
}

llvm::Expected<Plan> Planner::run(ModuleOp graph) {
  if (Error error = assignRanks(graph))
    return error;
  auto ranks = llvm::seq<int>(static_cast<int>(plan.functions.size()));
  for (int rank : ranks)
    addSteps(rank);
  for (auto &[key, held] : collectives)
    if (Error error = matchCollectives(key.second, held))
      return error;
  if (Error error = matchSends())
    return error;

  for (int rank : ranks) {
    for (Value result : plan.getResults(rank)) {
      ++plan.readers[{result, rank}];
      if (Error error = appendInOrder(getProducer({result, rank})))
        return error;
    }
  }
  plan.numLiveSteps = plan.steps.size();
  for (const Step &step : plan.steps) {
    for (Slot input : step.inputs)
      ++plan.readers[input];
    if (!llvm::all_of(step.op->getResultTypes(), getTensorSpec))
      return fail("cannot evaluate the type of {0}", describe(step.op));
  }
  for (Step &step : unordered)
    if (Error error = appendInOrder(&step))
      return error;
  return std::move(plan);
}

llvm::Expected<Plan> Plan::create(ModuleOp graph) {
  return Planner().run(graph);
}
