//===- Schedules.cpp - Two calls, spelled out for the search --------------===//

#include "Schedules.h"

#include "Simulator/ItemReader.h"

#include <map>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::search;
using Kind = Action::Kind;
using llvm::Error;

namespace {
/// A role on its way through an item.
struct Cursor {
  struct Arrival {
    size_t actions;
    Numbers seen;
  };

  ArrayRef<sim::Event> rest;
  size_t role;
  Numbers seen = {};
  /// Where its next copy starts to read: at that action, or with the launch.
  std::optional<size_t> proxyFence = std::nullopt;
  /// By barriers: an entry for each arrival so far, and how many are to come.
  std::map<unsigned, std::vector<Arrival>> arrivals = {};
  std::map<unsigned, int64_t> allArrivals = {}, allAwaits = {}, awaits = {};
};

class Unroller {
public:
  explicit Unroller(const sim::Program &program) : program(program) {}

  Error addRank(int index, int count);
  Error pairMessages();

  Calls calls;

private:
  size_t addUse(int owner, unsigned buffer, sim::Rectangle bytes, bool isWrite);
  void addOtherProgram(Numbers &latest);
  Error addStep(const sim::Step &step);
  Error addItem(const sim::Item &item);
  bool tryAwait(Cursor &cursor, const sim::Awaited &awaited);
  Error add(Cursor &cursor, const sim::Event &event);
  size_t getFlag(int owner, unsigned flags, int64_t index) const {
    return (owner * program.numFlags) + program.flags[flags].first + index;
  }

  const sim::Program &program;
  int rank = 0, call = 0;
  /// Those of the item in hand, and its copies by their barriers.
  std::vector<Cursor> cursors;
  std::map<unsigned, Numbers> copies;
  /// For each sender and receiver, the step and the bytes of each message.
  std::map<std::pair<int, int>, std::vector<std::pair<size_t, int64_t>>> sent,
      received;
};
} // namespace

size_t Unroller::addUse(int owner, unsigned buffer, sim::Rectangle bytes,
                        bool isWrite) {
  const sim::Buffer &in = program.buffers[buffer];
  calls.uses.push_back({rank, owner,
                        in.space == tile::Space::Workspace ? -1 : in.position,
                        bytes, isWrite});
  return *calls.steps.back().uses.insert(calls.uses.size() - 1).first;
}

void Unroller::addOtherProgram(Numbers &latest) {
  Numbers use{calls.uses.size()};
  calls.uses.push_back({rank, rank, -1, {0, program.workspaceBytes + 1}, true});
  calls.steps.push_back({latest, {}, use, use});
  latest = {calls.steps.size() - 1};
}

bool Unroller::tryAwait(Cursor &cursor, const sim::Awaited &awaited) {
  unsigned barriers = awaited.barriers;
  int64_t rounds = cursor.awaits[barriers] + awaited.times;
  Action await{Kind::Await};
  Numbers seen = cursor.seen;
  for (Cursor &other : cursors) {
    size_t needed =
        other.allArrivals[barriers] * rounds / cursor.allAwaits[barriers];
    if (needed > other.arrivals[barriers].size())
      return false;
    if (needed == 0)
      continue;
    const Cursor::Arrival &arrival = other.arrivals[barriers][needed - 1];
    await.arrivals.emplace_back(other.role, arrival.actions);
    seen.insert(arrival.seen.begin(), arrival.seen.end());
  }
  cursor.awaits[barriers] = rounds;
  if (rounds == cursor.allAwaits[barriers])
    seen.insert(copies[barriers].begin(), copies[barriers].end());
  cursor.seen = seen;
  calls.roles[cursor.role].actions.push_back(await);
  return true;
}

Error Unroller::add(Cursor &cursor, const sim::Event &event) {
  std::vector<Action> &actions = calls.roles[cursor.role].actions;
  if (const auto *touched = event.getIf<sim::Touched>()) {
    size_t use = addUse(touched->owner, touched->buffer, touched->bytes,
                        touched->isWrite);
    calls.uses[use].isScatter = isa<tile::ScatterOp>(event.op);
    if (!touched->barriers) {
      actions.push_back({Kind::Open, {use}, cursor.seen});
      cursor.seen.insert(use);
      return Error::success();
    }
    (cursor.proxyFence ? actions[*cursor.proxyFence].subjects
                       : calls.steps.back().early)
        .insert(use);
    if (!touched->endsWithItem)
      copies[*touched->barriers].insert(use);
  } else if (const auto *arrived = event.getIf<sim::Arrived>()) {
    auto &arrivals = cursor.arrivals[arrived->barriers];
    arrivals.insert(arrivals.end(), arrived->times,
                    {actions.size(), cursor.seen});
  } else if (const auto *fence = event.getIf<sim::Fence>()) {
    if (fence->kind == tile::FenceKind::AsyncProxy)
      cursor.proxyFence = actions.size();
    actions.push_back({fence->kind == tile::FenceKind::AsyncProxy ? Kind::Open
                       : fence->kind == tile::FenceKind::ReleaseSystem
                           ? Kind::SystemFence
                           : Kind::Fence,
                       {},
                       cursor.seen});
  } else if (const auto *signal = event.getIf<sim::Signalled>()) {
    actions.push_back(
        {Kind::Signal, {getFlag(signal->owner, signal->flags, signal->index)}});
  } else if (const auto *waited = event.getIf<sim::Waited>()) {
    auto indices = program.getAwaited(event.op, *waited->wait, waited->box[0],
                                      ArrayRef(waited->box).drop_front());
    if (!indices)
      return indices.takeError();
    actions.push_back({Kind::Wait});
    for (int64_t index : *indices)
      actions.back().subjects.insert(getFlag(rank, waited->wait->flags, index));
  }
  return Error::success();
}

Error Unroller::addItem(const sim::Item &item) {
  cursors.clear();
  copies.clear();
  Numbers &roles = calls.steps.back().items.emplace_back();
  for (const sim::Strand &strand : item.strands) {
    Cursor &cursor = cursors.emplace_back(Cursor{strand, calls.roles.size()});
    roles.insert(cursor.role);
    calls.roles.push_back({rank, call});
    for (const sim::Event &event : strand) {
      if (const auto *arrived = event.getIf<sim::Arrived>())
        cursor.allArrivals[arrived->barriers] += arrived->times;
      if (const auto *awaited = event.getIf<sim::Awaited>())
        cursor.allAwaits[awaited->barriers] += awaited->times;
    }
  }
  for (bool hasMoved = true; std::exchange(hasMoved, false);) {
    for (Cursor &cursor : cursors) {
      for (; !cursor.rest.empty(); hasMoved = true) {
        const auto *awaited = cursor.rest.front().getIf<sim::Awaited>();
        if (awaited && !tryAwait(cursor, *awaited))
          break;
        if (Error error = add(cursor, cursor.rest.consume_front()))
          return error;
      }
    }
  }
  if (llvm::any_of(cursors, [](Cursor &each) { return !each.rest.empty(); }))
    return llvm::createStringError("the roles of an item wait for each other");
  return Error::success();
}

Error Unroller::addStep(const sim::Step &step) {
  size_t number = calls.steps.size() - 1;
  auto touch = [&](unsigned buffer, sim::Rectangle runs, bool isWrite) {
    for (int64_t row : llvm::seq(runs.height))
      calls.steps[number].early.insert(
          addUse(rank, buffer, {runs.begin + (row * runs.pitch), runs.width},
                 isWrite));
  };
  if (const auto *copy = std::get_if<sim::Copy>(&step.action)) {
    touch(copy->sourceBuffer, copy->source, false);
    touch(copy->targetBuffer, copy->target, true);
    return Error::success();
  }
  if (const auto *transfer = std::get_if<sim::Transfer>(&step.action)) {
    for (const sim::Message &message : transfer->sends) {
      touch(message.buffer, message.bytes, false);
      sent[{rank, message.peer}].emplace_back(number, message.bytes.width);
    }
    for (const sim::Message &message : transfer->receives) {
      touch(message.buffer, message.bytes, true);
      received[{message.peer, rank}].emplace_back(number, message.bytes.width);
    }
    return Error::success();
  }

  const auto &launch = std::get<sim::Launch>(step.action);
  auto outline = sim::Outline::create(program.kernels[launch.kernel]);
  if (!outline)
    return outline.takeError();
  sim::ItemReader reader(program, *outline, launch, rank);
  for (sim::Item item;;) {
    llvm::Expected<bool> hasItem = reader.read(item);
    if (!hasItem || !*hasItem)
      return hasItem.takeError();
    if (Error error = addItem(item))
      return error;
  }
}

Error Unroller::addRank(int index, int count) {
  rank = index;
  Numbers latest;
  addOtherProgram(latest);
  for (call = 1; call <= count; ++call) {
    const sim::Plan &plan = program.plans[rank];
    size_t start = *latest.begin();
    std::array firsts{start + 1, start + 1 + plan[0].size()};
    for (int stream : {0, 1}) {
      for (auto [place, step] : llvm::enumerate(plan[stream])) {
        Numbers after{place == 0 ? start : calls.steps.size() - 1};
        for (auto [first, ended] : llvm::zip_equal(firsts, step.after))
          if (ended > 0)
            after.insert(first + ended - 1);
        latest.insert(calls.steps.size());
        calls.steps.push_back({after});
        if (Error error = addStep(step))
          return error;
      }
    }
    addOtherProgram(latest);
  }
  return Error::success();
}

Error Unroller::pairMessages() {
  for (int from : llvm::seq(program.worldSize)) {
    for (int to : llvm::seq(program.worldSize)) {
      auto &sends = sent[{from, to}], &receives = received[{from, to}];
      if (!llvm::equal(llvm::make_second_range(sends),
                       llvm::make_second_range(receives)))
        return llvm::createStringError("messages do not match");
      for (auto [send, receive] : llvm::zip_equal(sends, receives)) {
        calls.steps[send.first].partners.insert(receive.first);
        calls.steps[receive.first].partners.insert(send.first);
      }
    }
  }
  return Error::success();
}

llvm::Expected<Calls> Calls::unroll(const sim::Program &program, int calls) {
  Unroller unroller(program);
  unroller.calls.flags = program.worldSize * program.numFlags;
  for (int rank : llvm::seq(program.worldSize))
    if (Error error = unroller.addRank(rank, calls))
      return error;
  if (Error error = unroller.pairMessages())
    return error;
  return std::move(unroller.calls);
}
