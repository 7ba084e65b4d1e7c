//===- Search.cpp - Tries every schedule of a small program ---------------===//

#include "Search.h"

#include "Schedules.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::search;
using Kind = Action::Kind;

namespace {
/// How far a use or a step has come. A use may be over only for its own rank.
enum Progress : uint8_t { Before, Open, OverOnRank, Over };

struct State {
  auto operator<=>(const State &) const = default;

  std::vector<uint8_t> steps, uses;
  /// The actions that each role has taken, and the call that each flag holds.
  std::vector<uint16_t> actions, flags;
};

class Search {
public:
  explicit Search(const Calls &calls);

  Finding run(size_t residentBlocks);

private:
  void open(State &state, const Numbers &uses, const Numbers &seen);
  const Action *getNext(const State &state, size_t role) const {
    ArrayRef<Action> all = calls.roles[role].actions;
    return state.actions[role] < all.size() ? &all[state.actions[role]]
                                            : nullptr;
  }
  /// The unfinished roles of the items that blocks hold.
  std::vector<size_t> findRunning(const State &state, size_t step) const;
  /// Takes the role's next action, unless that is blocked or a fence.
  bool advance(State &state, size_t role);
  void settle(State &state);
  void fence(State &state, size_t role) const;
  std::vector<State> findSuccessors(const State &state) const;

  const Calls &calls;
  /// For each use, the others that must not be open beside it.
  std::vector<std::vector<size_t>> rivals;
  size_t blocks = 0;
  bool hasRace = false;
};
} // namespace

Search::Search(const Calls &calls) : calls(calls), rivals(calls.uses.size()) {
  for (auto [first, a] : llvm::enumerate(calls.uses))
    for (auto [second, b] : llvm::enumerate(calls.uses))
      if (first != second && a.owner == b.owner && a.result == b.result &&
          (a.isWrite || b.isWrite) && !(a.isScatter && b.isScatter) &&
          a.bytes.overlaps(b.bytes))
        rivals[first].push_back(second);
}

void Search::open(State &state, const Numbers &uses, const Numbers &seen) {
  for (size_t use : uses) {
    for (size_t rival : rivals[use])
      hasRace |= state.uses[rival] == Open
                     ? !seen.contains(rival)
                     : state.uses[rival] == OverOnRank &&
                           calls.uses[rival].rank != calls.uses[use].rank;
    state.uses[use] = Open;
  }
}

std::vector<size_t> Search::findRunning(const State &state, size_t step) const {
  std::vector<size_t> running;
  size_t busy = 0;
  for (const Numbers &item : calls.steps[step].items) {
    if (state.steps[step] != Open || busy == blocks)
      break;
    size_t before = running.size();
    llvm::copy_if(item, std::back_inserter(running),
                  [&](size_t role) { return getNext(state, role) != nullptr; });
    busy += running.size() > before;
  }
  return running;
}

bool Search::advance(State &state, size_t role) {
  const Action *action = getNext(state, role);
  if (!action || action->kind == Kind::Fence ||
      action->kind == Kind::SystemFence)
    return false;
  int call = calls.roles[role].call;
  for (auto [other, taken] : action->arrivals)
    if (state.actions[other] < taken)
      return false;
  for (size_t flag : action->subjects) {
    if (action->kind == Kind::Wait && state.flags[flag] < call)
      return false;
    if (action->kind == Kind::Signal)
      state.flags[flag] = call;
  }
  if (action->kind == Kind::Open)
    open(state, action->subjects, action->seen);
  ++state.actions[role];
  return true;
}

void Search::settle(State &state) {
  for (bool hasMoved = true; std::exchange(hasMoved, false);) {
    for (auto [number, step] : llvm::enumerate(calls.steps)) {
      if (state.steps[number] == Before &&
          llvm::all_of(step.after, [&](size_t each) {
            return state.steps[each] == Over;
          })) {
        state.steps[number] = Open;
        open(state, step.early, {});
        hasMoved = true;
      }
      for (size_t role : findRunning(state, number))
        while (advance(state, role))
          hasMoved = true;
    }
  }
}

void Search::fence(State &state, size_t role) const {
  const Action &action = *getNext(state, role);
  ++state.actions[role];
  for (size_t use : action.seen)
    state.uses[use] = std::max<uint8_t>(state.uses[use], OverOnRank);
  if (action.kind == Kind::SystemFence)
    for (auto [use, progress] : llvm::zip_equal(calls.uses, state.uses))
      if (progress == OverOnRank && use.rank == calls.roles[role].rank)
        progress = Over;
}

std::vector<State> Search::findSuccessors(const State &state) const {
  std::vector<State> found;
  for (auto [number, step] : llvm::enumerate(calls.steps)) {
    std::vector<size_t> running = findRunning(state, number);
    for (size_t role : running)
      if (Kind kind = getNext(state, role)->kind;
          kind == Kind::Fence || kind == Kind::SystemFence)
        fence(found.emplace_back(state), role);
    if (state.steps[number] != Open || !running.empty() ||
        llvm::any_of(step.partners,
                     [&](size_t each) { return state.steps[each] == Before; }))
      continue;
    State &next = found.emplace_back(state);
    next.steps[number] = Over;
    for (size_t use : step.uses)
      next.uses[use] = Over;
  }
  return found;
}

Finding Search::run(size_t residentBlocks) {
  blocks = residentBlocks;
  std::set<State> visited;
  std::vector<State> pending{{std::vector<uint8_t>(calls.steps.size()),
                              std::vector<uint8_t>(calls.uses.size()),
                              std::vector<uint16_t>(calls.roles.size()),
                              std::vector<uint16_t>(calls.flags)}};
  while (!pending.empty()) {
    State state = std::move(pending.back());
    pending.pop_back();
    settle(state);
    if (hasRace)
      return Finding::Race;
    if (!visited.insert(state).second)
      continue;
    std::vector<State> next = findSuccessors(state);
    if (next.empty() &&
        llvm::count(state.steps, Over) < std::ssize(state.steps))
      return Finding::Deadlock;
    llvm::move(next, std::back_inserter(pending));
  }
  return Finding::Nothing;
}

Finding pkb::searchSchedules(tile::ProgramOp op) {
  llvm::Expected<sim::Program> program = sim::Program::decode(op);
  llvm::Expected<Calls> calls =
      program ? Calls::unroll(*program, 2) : program.takeError();
  if (llvm::errorToBool(calls.takeError()))
    return Finding::Invalid;
  Search search(*calls);
  for (size_t blocks : {size_t{1}, size_t{2}, SIZE_MAX})
    if (Finding finding = search.run(blocks); finding != Finding::Nothing)
      return finding;
  return Finding::Nothing;
}
