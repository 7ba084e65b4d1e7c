//===- Schedule.cpp - One order for the ops of all ranks ------------------===//

#include "Schedule.h"

#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/MapVector.h"

#include <map>
#include <set>

using namespace mlir;
using namespace mlir::pkb;

//===----------------------------------------------------------------------===//
// Steps
//===----------------------------------------------------------------------===//

Schedule::Schedule(std::vector<Part> ownParts, const Matches &matches)
    : parts(std::move(ownParts)),
      partOfRank(getWorldSize(parts.front().function)),
      stepsOfPart(parts.size()) {
  for (auto [index, part] : llvm::enumerate(parts))
    for (int64_t rank : part.ranks)
      partOfRank[rank] = index;
  for (const Matches::Collective &collective : matches.collectives)
    addCollective(collective);
  for (unsigned part : llvm::seq(parts.size())) {
    for (Operation &op : parts[part].function.front().without_terminator()) {
      if (!stepOf.contains({part, &op}))
        addOwnOp({part, &op}, matches);
      stepsOfPart[part].push_back(stepOf.at({part, &op}));
    }
  }
  for (unsigned step : llvm::seq(steps.size()))
    addInputs(step);
  findOrder();
}

unsigned Schedule::addStep(Step step) {
  for (auto [part, op] : step.members)
    stepOf[{part, op}] = steps.size();
  steps.push_back(std::move(step));
  return steps.size() - 1;
}

/// Groups that share no part stay apart, as one may need another's result.
void Schedule::addCollective(const Matches::Collective &collective) {
  llvm::EquivalenceClasses<unsigned> meeting;
  std::set<unsigned> involved;
  for (ArrayRef<int64_t> list : collective.lists) {
    for (int64_t rank : list) {
      meeting.unionSets(partOfRank[list.front()], partOfRank[rank]);
      involved.insert(partOfRank[rank]);
    }
  }
  llvm::MapVector<unsigned, Step> meetings;
  for (unsigned part : involved)
    meetings[meeting.getLeaderValue(part)].members.push_back(
        {part, collective.ops.at(parts[part].function)});
  for (const SmallVector<int64_t> &list : collective.lists)
    meetings[meeting.getLeaderValue(partOfRank[list.front()])].lists.push_back(
        list);
  for (Step &step : llvm::make_second_range(meetings))
    addStep(std::move(step));
}

void Schedule::addOwnOp(Instance instance, const Matches &matches) {
  Step step{{instance}};
  if (auto receive = dyn_cast<ReceiveFromOp>(instance.op)) {
    for (auto [pair, send] :
         llvm::zip(receive.getRankLists(), matches.sends.at(receive))) {
      if (partOfRank[pair[1]] != instance.part)
        continue;
      step.lists.push_back(pair);
      step.sends.push_back({partOfRank[pair[0]], send});
    }
  }
  addStep(std::move(step));
}

void Schedule::addInputs(unsigned index) {
  Step &step = steps[index];
  auto add = [&](unsigned part, Operation *op) {
    auto input = stepOf.find({part, op});
    if (input == stepOf.end())
      return;
    step.inputs.push_back(input->second);
    steps[input->second].users.push_back(index);
  };
  for (auto [part, op] : step.sends)
    add(part, op);
  // A collective that leaves out the part's ranks does not read its input.
  if (step.lists.empty() && isCollective(step.members.front().op))
    return;
  for (Instance member : step.members)
    member.op->walk([&](Operation *user) {
      for (Value operand : user->getOperands())
        add(member.part, operand.getDefiningOp());
    });
}

//===----------------------------------------------------------------------===//
// The order
//===----------------------------------------------------------------------===//

/// Each part in turn runs until it has to wait for another. Only when all wait
/// does an op overtake those before it.
void Schedule::findOrder() {
  std::vector<size_t> missing;
  std::set<unsigned> ready;
  for (auto [index, step] : llvm::enumerate(steps)) {
    missing.push_back(step.inputs.size());
    if (step.inputs.empty())
      ready.insert(index);
  }
  std::vector<ArrayRef<unsigned>> rest(stepsOfPart.begin(), stepsOfPart.end());

  auto take = [&](unsigned index) {
    Step &step = steps[index];
    int64_t depth = 0;
    for (unsigned input : step.inputs)
      depth = std::max(depth, *steps[input].depth);
    step.depth = depth + !step.lists.empty();
    order.push_back(index);
    ready.erase(index);
    for (unsigned user : step.users)
      if (--missing[user] == 0)
        ready.insert(user);
    for (Instance member : step.members)
      rest[member.part] = rest[member.part].drop_while(
          [&](unsigned next) { return steps[next].depth.has_value(); });
  };
  auto isDue = [&](unsigned index) {
    return missing[index] == 0 &&
           llvm::all_of(steps[index].members, [&](Instance member) {
             return rest[member.part].front() == index;
           });
  };

  while (!ready.empty()) {
    size_t before = order.size();
    for (const ArrayRef<unsigned> &own : rest)
      while (!own.empty() && isDue(own.front()))
        take(own.front());
    if (order.size() == before)
      take(*ready.begin());
  }
}

std::vector<Schedule::Part> Schedule::splitUnfinished() const {
  std::vector<Part> split;
  for (auto [part, own] : llvm::zip(parts, stepsOfPart)) {
    if (llvm::all_of(own, [&](unsigned step) { return steps[step].depth; }))
      split.push_back(part);
    else
      for (int64_t rank : part.ranks)
        split.push_back({part.function, {rank}});
  }
  return split;
}

/// Depths rise along every path through a message, and joining steps of one
/// depth keeps that so. The result therefore has no cycle.
std::vector<Schedule::Part> Schedule::joinAlike() const {
  std::vector<Part> joined;
  std::map<std::pair<Operation *, std::vector<int64_t>>, size_t> places;
  for (auto [part, own] : llvm::zip(parts, stepsOfPart)) {
    std::vector<int64_t> depths;
    for (unsigned step : own)
      depths.push_back(*steps[step].depth);
    auto [place, isNew] =
        places.try_emplace({part.function, std::move(depths)}, joined.size());
    if (isNew)
      joined.push_back({part.function});
    llvm::append_range(joined[place->second].ranks, part.ranks);
  }
  return joined;
}

LogicalResult Schedule::reportCycle() const {
  // Every step outside the order waits for another such step.
  auto isHeld = [&](unsigned step) { return !steps[step].depth; };
  std::vector<unsigned> path;
  std::vector<bool> isOnPath(steps.size());
  unsigned next = *llvm::find_if(llvm::seq<unsigned>(steps.size()), isHeld);
  for (; !isOnPath[next]; next = *llvm::find_if(steps[next].inputs, isHeld)) {
    isOnPath[next] = true;
    path.push_back(next);
  }

  std::optional<InFlightDiagnostic> error;
  for (unsigned index : llvm::make_range(llvm::find(path, next), path.end())) {
    const Step &step = steps[index];
    Operation *op = step.members.front().op;
    if (step.lists.empty() && !isa<SendToOp>(op))
      continue;
    SmallVector<int64_t> ranks;
    for (Instance member : step.members)
      llvm::append_range(ranks, parts[member.part].ranks);
    llvm::sort(ranks);
    std::string name =
        ("'" + op->getName().getStringRef() + "' on " + describeRanks(ranks))
            .str();
    if (error)
      error->attachNote(op->getLoc()) << "it waits for " << name;
    else
      error.emplace(emitError(op->getLoc()) << "ranks wait for each other: "
                                            << name << " needs its own result");
  }
  return failure();
}

FailureOr<Schedule> Schedule::create(ModuleOp module, const Matches &matches) {
  std::vector<Part> functions;
  for (auto function : module.getOps<func::FuncOp>())
    functions.push_back({function, getFunctionRanks(function)});
  Schedule whole(std::move(functions), matches);
  if (whole.isComplete())
    return whole;

  Schedule byRank(whole.splitUnfinished(), matches);
  if (!byRank.isComplete())
    return byRank.reportCycle();
  Schedule byStage(byRank.joinAlike(), matches);
  assert(byStage.isComplete() && "joining parts made a cycle");
  return byStage;
}
