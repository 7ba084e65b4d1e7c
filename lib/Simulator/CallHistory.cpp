//===- CallHistory.cpp - The moments and accesses of one call -------------===//

#include "CallHistory.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;
using llvm::Error;

/// The streams of all ranks are numbered stream by stream, so that clocks can
/// leave out the second ones when no rank has any.
static size_t getStreamId(const Program &program, int rank, int stream) {
  return (static_cast<size_t>(stream) * program.worldSize) + rank;
}

static size_t countStreams(const Program &program) {
  bool usesBoth = llvm::any_of(
      program.plans, [](const Plan &plan) { return !plan[1].empty(); });
  return getStreamId(program, 0, usesBoth ? 2 : 1);
}

CallHistory::CallHistory(const Program &program)
    : program(program), ordering(countStreams(program)),
      ranks(program.worldSize) {
  for (int rank = 0; rank < program.worldSize; ++rank) {
    ranks[rank].stepEnds.fill(
        {ordering.addStepEnd(getStreamId(program, rank, 0), {})});
    ranks[rank].signals.resize(program.numFlags);
    ranks[rank].footprints.resize(program.buffers.size());
  }
}

int64_t CallHistory::getLinkBytes() const {
  return std::ranges::max_element(ranks, {}, &RankHistory::receivedBytes)
      ->receivedBytes;
}

//===----------------------------------------------------------------------===//
// Steps
//===----------------------------------------------------------------------===//

void CallHistory::startStep(int rank, int stream, const Step &step) {
  RankHistory &history = ranks[rank];
  history.running[stream] = {ordering.add(
      {history.stepEnds[stream].back(), history.stepEnds[0][step.after[0]],
       history.stepEnds[1][step.after[1]]})};
}

void CallHistory::endStep(int rank, int stream, const Step &step) {
  RankHistory &history = ranks[rank];
  Moment start = history.running[stream].front();
  Moment end = ordering.addStepEnd(getStreamId(program, rank, stream),
                                   history.running[stream]);
  history.stepEnds[stream].push_back(end);

  auto touch = [&](unsigned buffer, Rectangle runs, bool isWrite) {
    forEachRectangle(runs.begin, runs.width, {{runs.pitch, runs.height}},
                     [&](Rectangle bytes) {
                       addFootprint(rank, {bytes, start, end, isWrite, false,
                                           step.op, buffer, rank});
                     });
  };
  if (const auto *copy = std::get_if<Copy>(&step.action)) {
    touch(copy->sourceBuffer, copy->source, false);
    touch(copy->targetBuffer, copy->target, true);
  } else if (const auto *transfer = std::get_if<Transfer>(&step.action)) {
    for (const Message &message : transfer->sends)
      touch(message.buffer, message.bytes, false);
    for (const Message &message : transfer->receives) {
      touch(message.buffer, message.bytes, true);
      if (message.peer != rank)
        history.receivedBytes += message.bytes.width;
    }
  }
}

//===----------------------------------------------------------------------===//
// Items
//===----------------------------------------------------------------------===//

/// Adds the strands of an item whose flags have all been signalled. Each strand
/// goes as far as the arrivals of the others let it.
class CallHistory::ItemLinker {
public:
  ItemLinker(CallHistory &history, int rank, const Kernel &kernel,
             const Item &item)
      : history(history), own(history.ranks[rank]), rank(rank), kernel(kernel),
        item(item) {
    Moment start = own.running[0].front();
    for (const Strand &strand : item.strands) {
      Role &role = roles.emplace_back(Role{strand, start, start, start, start});
      role.barriers.resize(kernel.barriers.size());
    }
  }

  Error run() {
    if (Error error = countRounds())
      return error;
    for (bool hasMoved = true; std::exchange(hasMoved, false);) {
      for (Role &role : roles) {
        for (; !role.rest.empty() && !isBlocked(role); hasMoved = true)
          if (Error error = add(role, role.rest.consume_front()))
            return error;
      }
    }
    for (Role &role : roles) {
      if (!role.rest.empty())
        return makeError(role.rest.front().op,
                         "on rank {0} in item {1} waits for a role that cannot "
                         "arrive first",
                         rank, item.number);
      if (!role.unended.empty())
        advance(role);
      own.running[0].push_back(role.latest);
    }
    return endCopies();
  }

private:
  /// One role's use of some barriers in this item.
  struct BarrierUse {
    int64_t totalArrivals = 0, totalAwaits = 0;
    /// After each arrival, how many there have been.
    SmallVector<std::pair<int64_t, Moment>, 2> arrivals;
    int64_t awaits = 0;
    Moment lastAwait;
  };

  struct Role {
    ArrayRef<Event> rest;
    Moment latest;
    /// What signals publish to this rank and to others, and what copies see.
    Moment released, releasedToPeers, proxied;
    SmallVector<BarrierUse, 4> barriers;
    /// The accesses since `latest`.
    SmallVector<const Event *> unended;
  };

  /// Checks that the item awaits just the rounds that it completes. Then the
  /// next item finds the barriers as this one did.
  Error countRounds() {
    SmallVector<int64_t> warps(kernel.barriers.size());
    SmallVector<Operation *> users(kernel.barriers.size());
    for (Role &role : roles) {
      for (const Event &event : role.rest) {
        if (const auto *arrived = event.getIf<Arrived>()) {
          role.barriers[arrived->barriers].totalArrivals += arrived->times;
          warps[arrived->barriers] += arrived->times * arrived->warps;
          users[arrived->barriers] = event.op;
        } else if (const auto *awaited = event.getIf<Awaited>()) {
          role.barriers[awaited->barriers].totalAwaits += awaited->times;
          users[awaited->barriers] = event.op;
        }
      }
    }
    for (auto [index, barriers] : llvm::enumerate(kernel.barriers)) {
      int64_t rounds = 0;
      for (Role &role : roles)
        rounds = std::max(rounds, role.barriers[index].totalAwaits);
      auto isInStep = [&](const Role &role) {
        const BarrierUse &use = role.barriers[index];
        return rounds == 0 || (use.totalArrivals % rounds == 0 &&
                               use.totalAwaits % rounds == 0);
      };
      if (warps[index] != rounds * barriers.arrivals ||
          !llvm::all_of(roles, isInStep))
        return makeError(users[index],
                         "on rank {0} in item {1} uses barriers with {2} "
                         "awaited rounds of {3} warps, at which {4} warps "
                         "arrive",
                         rank, item.number, rounds, barriers.arrivals,
                         warps[index]);
    }
    return Error::success();
  }

  /// The arrivals that an await follows, if they have all been added.
  std::optional<SmallVector<Moment>>
  findArrivals(const Role &role, const Awaited &awaited) const {
    const BarrierUse &use = role.barriers[awaited.barriers];
    SmallVector<Moment> moments;
    for (const Role &other : roles) {
      const BarrierUse &theirs = other.barriers[awaited.barriers];
      int64_t needed =
          theirs.totalArrivals / use.totalAwaits * (use.awaits + awaited.times);
      if (needed == 0)
        continue;
      const auto *arrival = llvm::partition_point(
          theirs.arrivals, [&](auto entry) { return entry.first < needed; });
      if (arrival == theirs.arrivals.end())
        return std::nullopt;
      moments.push_back(arrival->second);
    }
    return moments;
  }

  bool isBlocked(const Role &role) const {
    const auto *awaited = role.rest.front().getIf<Awaited>();
    return awaited && !findArrivals(role, *awaited);
  }

  void addFootprint(const Event &event, Moment start, Moment end) {
    const Touched &touched = *event.getIf<Touched>();
    history.addFootprint(touched.owner,
                         {touched.bytes, start, end, touched.isWrite,
                          !touched.barriers, event.op, touched.buffer, rank,
                          static_cast<int32_t>(item.number),
                          isa<tile::ScatterOp>(event.op)});
  }

  /// Moves a role to a new moment, which also follows `acquired`.
  Moment advance(Role &role, SmallVector<Moment> acquired = {}) {
    acquired.push_back(role.latest);
    Moment next = history.ordering.add(acquired);
    for (const Event *event : role.unended)
      addFootprint(*event, role.latest, next);
    role.unended.clear();
    return role.latest = next;
  }

  void acquire(Role &role, Moment signalled) {
    if (!role.unended.empty()) {
      advance(role, {signalled});
      return;
    }
    auto [meet, isNew] = own.meets.try_emplace({role.latest, signalled});
    if (isNew)
      meet->second = advance(role, {signalled});
    role.latest = meet->second;
  }

  /// A moment after all that a role has done.
  Moment getNow(Role &role) {
    return role.unended.empty() ? role.latest : advance(role);
  }

  Error add(Role &role, const Event &event) {
    if (const auto *touched = event.getIf<Touched>()) {
      if (touched->barriers)
        copies.emplace_back(&event, role.proxied);
      else
        role.unended.push_back(&event);
    } else if (const auto *arrived = event.getIf<Arrived>()) {
      auto &arrivals = role.barriers[arrived->barriers].arrivals;
      int64_t before = arrivals.empty() ? 0 : arrivals.back().first;
      arrivals.emplace_back(before + arrived->times, getNow(role));
    } else if (const auto *awaited = event.getIf<Awaited>()) {
      BarrierUse &use = role.barriers[awaited->barriers];
      use.lastAwait = advance(role, *findArrivals(role, *awaited));
      use.awaits += awaited->times;
    } else if (const auto *waited = event.getIf<Waited>()) {
      acquire(role, own.joins.at({waited->wait, waited->box}));
    } else if (const auto *fence = event.getIf<Fence>()) {
      bool isProxy = fence->kind == tile::FenceKind::AsyncProxy;
      (isProxy ? role.proxied : role.released) = getNow(role);
      if (fence->kind == tile::FenceKind::ReleaseSystem)
        role.releasedToPeers = role.released;
    } else {
      return addSignal(role, event.op, *event.getIf<Signalled>());
    }
    return Error::success();
  }

  Error addSignal(const Role &role, Operation *op, const Signalled &signal) {
    const Flags &flags = history.program.flags[signal.flags];
    SentSignal &sent =
        history.ranks[signal.owner].signals[flags.first + signal.index];
    if (sent.op)
      return makeError(
          {{op,
            "on rank {0} in item {1} sets @{2}[{3}] of rank {4} "
            "for the second time in a call",
            rank, item.number, flags.name, signal.index, signal.owner},
           {sent.op, "set it first"}});
    sent = {op, signal.owner == rank ? role.released : role.releasedToPeers};
    return Error::success();
  }

  /// A copy has surely landed once its barriers' last round has been awaited.
  Error endCopies() {
    std::optional<Moment> itemEnd;
    for (auto [event, start] : copies) {
      if (event->getIf<Touched>()->endsWithItem) {
        if (!itemEnd)
          itemEnd = own.running[0].emplace_back(history.ordering.add(
              llvm::map_to_vector(roles, std::mem_fn(&Role::latest))));
        addFootprint(*event, start, *itemEnd);
        continue;
      }
      unsigned barriers = *event->getIf<Touched>()->barriers;
      const Role *reader = llvm::find_if(roles, [&](const Role &role) {
        return role.barriers[barriers].awaits > 0;
      });
      if (reader == roles.end() ||
          reader->barriers[barriers].lastAwait <= start)
        return makeError(event->op, "on rank {0} is not awaited in item {1}",
                         rank, item.number);
      addFootprint(*event, start, reader->barriers[barriers].lastAwait);
    }
    return Error::success();
  }

  CallHistory &history;
  RankHistory &own;
  int rank;
  const Kernel &kernel;
  const Item &item;
  SmallVector<Role, 3> roles;
  /// Each asynchronous copy, and the moment that it is sure to see.
  SmallVector<std::pair<const Event *, Moment>> copies;
};

llvm::Expected<std::optional<MissingFlag>>
CallHistory::joinWaits(int rank, const Item &item) {
  RankHistory &history = ranks[rank];
  for (const Strand &strand : item.strands) {
    for (const Event &event : strand) {
      const auto *waited = event.getIf<Waited>();
      if (!waited || history.joins.contains({waited->wait, waited->box}))
        continue;
      auto indices = program.getAwaited(event.op, *waited->wait, waited->box[0],
                                        ArrayRef(waited->box).drop_front());
      if (!indices)
        return indices.takeError();
      SmallVector<Moment> published;
      for (int64_t index : *indices) {
        const SentSignal &signal =
            history.signals[program.flags[waited->wait->flags].first + index];
        if (!signal.op)
          return MissingFlag{event.op, waited->wait, index};
        published.push_back(signal.published);
      }
      history.joins[{waited->wait, waited->box}] = ordering.add(published);
    }
  }
  return std::nullopt;
}

llvm::Expected<std::optional<MissingFlag>>
CallHistory::tryAddItems(int rank, const Kernel &kernel, ArrayRef<Item> items) {
  for (const Item &item : items)
    if (auto missing = joinWaits(rank, item); !missing || *missing)
      return missing;
  for (const Item &item : items) {
    if (Error error = ItemLinker(*this, rank, kernel, item).run())
      return error;
    for (auto [receiver, bytes] : item.crossings)
      ranks[receiver].receivedBytes += bytes;
  }
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Races
//===----------------------------------------------------------------------===//

Remark CallHistory::describe(const Footprint &footprint, int owner,
                             StringRef problem) const {
  return {footprint.op,
          "on rank {0}{1} {2} @{3}{4}{5}",
          footprint.rank,
          footprint.item ? " in item " + std::to_string(*footprint.item) : "",
          footprint.isWrite ? "writes" : "reads",
          program.buffers[footprint.buffer].name,
          owner != footprint.rank ? " of rank " + std::to_string(owner) : "",
          problem};
}

Error CallHistory::checkWithinCall(int owner, Moment callEnd) const {
  for (ArrayRef<Footprint> footprints : ranks[owner].footprints) {
    for (const Footprint &access : footprints) {
      if (access.rank == owner)
        continue;
      if (!ordering.passesStepEnd(ranks[owner].stepEnds[0][0], access.start))
        return makeError({describe(access, owner,
                                   ", whose previous call may still use "
                                   "the workspace")});
      if (!ordering.passesStepEnd(access.end, callEnd))
        return makeError(
            {describe(access, owner, ", whose call may have ended by then")});
    }
  }
  return Error::success();
}

std::vector<std::pair<unsigned, unsigned>>
CallHistory::findRivals(int owner) const {
  std::vector<unsigned> used;
  std::vector<Period> periods;
  for (auto [buffer, footprints] : llvm::enumerate(ranks[owner].footprints)) {
    Period &period = periods.emplace_back(ordering.getEmptyPeriod());
    for (const Footprint &footprint : footprints)
      ordering.extend(period, footprint.start, footprint.end);
    if (!footprints.empty())
      used.push_back(buffer);
  }

  // Sweeps over the owner's launches, with the buffers that are in use.
  size_t stream = getStreamId(program, owner, 0);
  auto getStart = [&](unsigned buffer) {
    return periods[buffer].endedBefore[stream];
  };
  std::ranges::sort(used, {}, getStart);
  std::vector<std::pair<unsigned, unsigned>> rivals;
  std::vector<unsigned> live;
  for (unsigned next : used) {
    std::erase_if(live, [&](unsigned buffer) {
      return periods[buffer].endedAfter[stream] <= getStart(next);
    });
    for (unsigned buffer : live)
      if (program.buffers[buffer].overlaps(program.buffers[next]) &&
          !periods[buffer].precedes(periods[next]) &&
          !periods[next].precedes(periods[buffer]))
        rivals.emplace_back(buffer, next);
    live.push_back(next);
  }
  return rivals;
}

Error CallHistory::checkRaces(int owner, ArrayRef<Footprint> footprints) {
  auto race = findRace(footprints, ordering);
  if (!race)
    return Error::success();
  return makeError(
      {describe(race->second, owner,
                ", which races with another access to the same bytes"),
       describe(race->first, owner)});
}

Error CallHistory::checkRaces() {
  std::vector<Moment> callEnds;
  for (int rank = 0; rank < program.worldSize; ++rank)
    callEnds.push_back(ordering.addStepEnd(
        getStreamId(program, rank, 0),
        {ranks[rank].stepEnds[0].back(), ranks[rank].stepEnds[1].back()}));
  ordering.finish();

  for (int owner = 0; owner < program.worldSize; ++owner) {
    std::vector<std::vector<Footprint>> &footprints = ranks[owner].footprints;
    for (const std::vector<Footprint> &own : footprints)
      if (Error error = checkRaces(owner, own))
        return error;
    if (Error error = checkWithinCall(owner, callEnds[owner]))
      return error;
    for (auto [first, second] : findRivals(owner)) {
      std::vector<Footprint> both = footprints[first];
      llvm::append_range(both, footprints[second]);
      if (Error error = checkRaces(owner, both))
        return error;
    }
  }
  return Error::success();
}
