//===- TimeModel.cpp - Plays a call against the clock ---------------------===//

#include "pkb/TimeModel.h"

#include "Fabric.h"
#include "Rendezvous.h"
#include "Tasks.h"

#include "pkb/Passes.h"

#include <deque>
#include <map>

namespace mlir::pkb {
#define GEN_PASS_DEF_ESTIMATETIMEPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;
using llvm::Error;
using Track = TimeSpan::Track;

// Fixed costs, in microseconds.
constexpr double kCallTime = 1.5, kLaunchTime = 1.5, kTransferTime = 22;
constexpr double kRoundTrip = 0.4;
constexpr double kNever = std::numeric_limits<double>::infinity();
/// How many items a role may be ahead of the one that follows it.
constexpr size_t kMostHandedOn = 2;

namespace {

/// One role of one block.
struct Agent {
  /// An item whose next task is this role's.
  struct Handed {
    ArrayRef<Task> tasks;
    /// When its puts have all landed.
    double landed = 0;
  };

  int rank;
  int64_t track;
  Agent *firstOfBlock;
  unsigned role;
  /// The first is the item in hand.
  std::deque<Handed> items;
  size_t action = 0;
  /// The flags that its wait has yet to see, and since when it waits.
  SmallVector<int64_t> missing;
  std::optional<double> waitingSince;
  bool isIdle = false;
  /// A role that waits for this one to make room.
  Agent *heldUp = nullptr;
};

struct Flag {
  double arrival = kNever;
  SmallVector<Agent *, 0> waiters;
};

struct Rank {
  std::vector<TimedLaunch> launches;
  std::vector<Flag> flags;
  /// For each stream: its steps that have ended, and when the next started.
  std::array<size_t, kNumStreams> numEnded = {};
  std::array<std::optional<double>, kNumStreams> started;

  /// Of the running launch.
  std::vector<Agent> agents;
  std::vector<size_t> numClaimed;
  size_t numBusy = 0;
  /// When the messages so far of the running transfer are through.
  double delivered = 0;
  DenseMap<Operation *, double> kernelTimes;
};

class Player {
public:
  Player(const Program &program, const Machine &machine, bool keepsSpans)
      : program(program), machine(machine), keepsSpans(keepsSpans),
        fabric(machine, program.worldSize, getPace(program)),
        transfers(program.worldSize), ranks(program.worldSize) {}

  llvm::Expected<Estimate> run();

private:
  static double getPace(const Program &program) {
    FloatAttr pace = tile::ProgramOp(program.op).getPaceAttr();
    return pace ? pace.getValueAsDouble() * 1e3 : kNever;
  }

  void at(double time, std::function<void()> event) {
    events.emplace(time, std::move(event));
  }
  void resumeAt(double time, Agent &agent) {
    at(time, [this, &agent] { resume(agent); });
  }
  template <typename AnyTrack>
  void record(int rank, AnyTrack track, StringRef kind, StringRef name,
              double begin, double end) {
    if (keepsSpans && end > begin)
      estimate.timeline.spans.push_back(
          {rank, static_cast<int64_t>(track), kind, name, begin, end});
  }
  double send(int from, int to, double bytes);

  void startSteps(int rank);
  void endStep(int rank, int stream);
  void startLaunch(int rank, const Launch &launch);
  void startTransfer(int rank, const Step &step);

  void resume(Agent &agent);
  void claim(Agent &agent);
  void finishTask(Agent &agent);
  /// Each says when the agent goes on, or nothing if a signal will wake it.
  std::optional<double> perform(Agent &agent, const Stretch &stretch);
  std::optional<double> perform(Agent &agent, const FlagWait &wait);
  std::optional<double> perform(Agent &agent, const Fence &fence);
  std::optional<double> perform(Agent &agent, const Signalled &signal);

  const Program &program;
  const Machine &machine;
  bool keepsSpans;
  Fabric fabric;
  Rendezvous transfers;
  std::vector<Rank> ranks;
  /// Events of one time happen in the order in which they were added.
  std::multimap<double, std::function<void()>> events;
  double now = 0;
  size_t rolesInBlock = 1;
  Estimate estimate;
};

} // namespace

double Player::send(int from, int to, double bytes) {
  double end = fabric.send(from, to, bytes, now);
  record(from, Track::Link, "transfer", "send",
         end - fabric.getDuration(from, to, bytes), end);
  return end;
}

//===----------------------------------------------------------------------===//
// Steps
//===----------------------------------------------------------------------===//

void Player::startSteps(int rank) {
  Rank &own = ranks[rank];
  for (int stream = 0; stream < kNumStreams; ++stream) {
    ArrayRef<Step> rest =
        ArrayRef(program.plans[rank][stream]).drop_front(own.numEnded[stream]);
    if (own.started[stream] || rest.empty() ||
        own.numEnded[0] < rest[0].after[0] ||
        own.numEnded[1] < rest[0].after[1])
      continue;
    own.started[stream] = now;
    if (const auto *launch = std::get_if<Launch>(&rest[0].action)) {
      startLaunch(rank, *launch);
    } else if (const auto *copy = std::get_if<Copy>(&rest[0].action)) {
      auto bytes =
          static_cast<double>(copy->source.width * copy->source.height);
      at(fabric.access(rank, 2 * bytes, now) + kLaunchTime,
         [=, this] { endStep(rank, 1); });
    } else {
      startTransfer(rank, rest[0]);
    }
  }
}

void Player::endStep(int rank, int stream) {
  Rank &own = ranks[rank];
  const Step &step = program.plans[rank][stream][own.numEnded[stream]++];
  double begin = *std::exchange(own.started[stream], std::nullopt);
  if (const auto *launch = std::get_if<Launch>(&step.action)) {
    tile::KernelOp kernel = program.kernels[launch->kernel].op;
    double &longest = estimate.kernelTimes[kernel];
    longest = std::max(longest, own.kernelTimes[kernel] += now - begin);
    record(rank, Track::Launches, "launch", kernel.getSymName(), begin, now);
  } else {
    auto transfer = dyn_cast<tile::TransferOp>(step.op);
    record(rank, Track::Transfers, "transfer",
           transfer ? transfer.getDescription() : "copy", begin, now);
  }
  estimate.time = now;
  startSteps(rank);
}

void Player::startLaunch(int rank, const Launch &launch) {
  Rank &own = ranks[rank];
  const TimedLaunch &timed = own.launches[own.numEnded[0]];
  size_t roles =
      std::max<size_t>(program.kernels[launch.kernel].roles.size(), 1);
  own.numClaimed.assign(timed.queues.size(), 0);
  own.numBusy = timed.blocks * roles;
  own.agents.assign(own.numBusy, {});
  for (auto [index, agent] : llvm::enumerate(own.agents)) {
    agent.rank = rank;
    agent.role = index % roles;
    agent.firstOfBlock = &agent - agent.role;
    agent.track =
        static_cast<int64_t>(Track::FirstRole) +
        static_cast<int64_t>((index / roles * rolesInBlock) + agent.role);
    resumeAt(now + kLaunchTime, agent);
  }
}

void Player::startTransfer(int rank, const Step &step) {
  transfers.start(rank, step.op, std::get<Transfer>(step.action));
  ranks[rank].delivered = now;
  auto meet = [&](int from, int to) {
    auto deliver = [&](Rectangle message, Rectangle) {
      auto bytes = static_cast<double>(message.width);
      double end = std::max({fabric.access(from, bytes, now),
                             fabric.access(to, bytes, now),
                             from == to ? now : send(from, to, bytes)});
      for (int side : {from, to})
        ranks[side].delivered =
            std::max(ranks[side].delivered, end + fabric.getLatency(from, to));
    };
    while (llvm::cantFail(transfers.tryMeet(from, to, deliver)))
      ;
  };
  for (int peer = 0; peer < program.worldSize; ++peer) {
    meet(rank, peer);
    meet(peer, rank);
  }
  for (int peer = 0; peer < program.worldSize; ++peer)
    if (transfers.isRunning(peer) && transfers.tryEnd(peer))
      at(ranks[peer].delivered + kTransferTime,
         [=, this] { endStep(peer, 1); });
}

//===----------------------------------------------------------------------===//
// Roles
//===----------------------------------------------------------------------===//

void Player::resume(Agent &agent) {
  if (agent.items.empty())
    return claim(agent);
  const Task &task = agent.items.front().tasks.front();
  if (agent.action == task.actions.size())
    return finishTask(agent);
  std::optional<double> end =
      std::visit([&](const auto &action) { return perform(agent, action); },
                 task.actions[agent.action]);
  if (!end)
    return;
  ++agent.action;
  resumeAt(*end, agent);
}

void Player::claim(Agent &agent) {
  Rank &own = ranks[agent.rank];
  for (auto [queue, claimed] :
       llvm::zip_equal(own.launches[own.numEnded[0]].queues, own.numClaimed)) {
    if (claimed == queue.items.size() ||
        queue.items[claimed].front().role != agent.role)
      continue;
    agent.items.push_back({queue.items[claimed++]});
    return resumeAt(queue.waitsForClaims ? now + kRoundTrip : now, agent);
  }
  agent.isIdle = true;
  if (--own.numBusy == 0)
    at(now, [this, rank = agent.rank] { endStep(rank, 0); });
}

void Player::finishTask(Agent &agent) {
  auto [tasks, landed] = agent.items.front();
  if (tasks.size() > 1) {
    Agent &next = agent.firstOfBlock[tasks[1].role];
    if (next.items.size() >= kMostHandedOn) {
      next.heldUp = &agent;
      return;
    }
    next.items.push_back({tasks.drop_front(), landed});
    if (std::exchange(next.isIdle, false)) {
      ++ranks[agent.rank].numBusy;
      resumeAt(now, next);
    }
  }
  agent.items.pop_front();
  agent.action = 0;
  if (agent.heldUp)
    resumeAt(now, *std::exchange(agent.heldUp, nullptr));
  resumeAt(now, agent);
}

std::optional<double> Player::perform(Agent &agent, const Stretch &stretch) {
  double end = std::max(now + stretch.time,
                        fabric.access(agent.rank, stretch.memoryBytes, now));
  // A put does not hold its role up until the next fence.
  double &landed = agent.items.front().landed;
  for (auto [peer, bytes] : stretch.puts)
    landed = std::max(landed, send(agent.rank, peer, bytes));
  for (auto [peer, bytes] : stretch.pulls)
    end = std::max(end, send(peer, agent.rank, bytes) +
                            fabric.getLatency(peer, agent.rank));
  bool crosses = !stretch.puts.empty() || !stretch.pulls.empty();
  record(agent.rank, agent.track, crosses ? "transfer" : "compute",
         stretch.multiplies     ? "multiply"
         : !crosses             ? "compute"
         : stretch.puts.empty() ? "pull"
                                : "put",
         now, end);
  return end;
}

std::optional<double> Player::perform(Agent &agent, const FlagWait &wait) {
  const auto &[op, box] = wait.flags;
  const Flags &flags = program.flags[op->flags];
  if (!agent.waitingSince) {
    agent.waitingSince = now;
    agent.missing = llvm::cantFail(
        program.getAwaited(nullptr, *op, box[0], ArrayRef(box).drop_front()));
  }
  for (; !agent.missing.empty(); agent.missing.pop_back()) {
    Flag &flag = ranks[agent.rank].flags[flags.first + agent.missing.back()];
    if (flag.arrival <= now)
      continue;
    if (flag.arrival == kNever)
      flag.waiters.push_back(&agent);
    else
      resumeAt(flag.arrival, agent);
    return std::nullopt;
  }
  double begin = *std::exchange(agent.waitingSince, std::nullopt);
  record(agent.rank, agent.track, "wait", flags.description, begin, now);
  return wait.isHidden && begin == now ? now : now + kRoundTrip;
}

std::optional<double> Player::perform(Agent &agent, const Fence &fence) {
  bool isSystem = fence.kind == tile::FenceKind::ReleaseSystem;
  double end = std::max(now, agent.items.front().landed) +
               (isSystem ? machine.linkLatency : kRoundTrip);
  record(agent.rank, agent.track, isSystem ? "transfer" : "compute", "fence",
         now, end);
  return end;
}

std::optional<double> Player::perform(Agent &agent, const Signalled &signal) {
  Flag &flag = ranks[signal.owner]
                   .flags[program.flags[signal.flags].first + signal.index];
  flag.arrival = now + (signal.owner == agent.rank
                            ? kRoundTrip
                            : fabric.getLatency(agent.rank, signal.owner));
  for (Agent *waiter : std::exchange(flag.waiters, {}))
    resumeAt(flag.arrival, *waiter);
  return now;
}

//===----------------------------------------------------------------------===//
// A call
//===----------------------------------------------------------------------===//

llvm::Expected<Estimate> Player::run() {
  std::vector<Outline> outlines;
  for (const Kernel &kernel : program.kernels) {
    rolesInBlock = std::max(rolesInBlock, kernel.roles.size());
    if (Error error = Outline::create(kernel, Outline::Purpose::Timing)
                          .moveInto(outlines.emplace_back()))
      return error;
  }
  for (int rank = 0; rank < program.worldSize; ++rank) {
    if (Error error = listTasks(program, outlines, machine, rank)
                          .moveInto(ranks[rank].launches))
      return error;
    ranks[rank].flags.resize(program.numFlags);
    at(kCallTime, [=, this] { startSteps(rank); });
  }

  while (!events.empty()) {
    auto event = events.extract(events.begin());
    now = event.key();
    event.mapped()();
  }
  if (llvm::any_of(ranks, [](const Rank &rank) {
        return rank.started[0] || rank.started[1];
      }))
    return makeError(program.op, "never ends in the time model");

  auto &[isMeasured, tracks, spans] = estimate.timeline;
  for (const TimeSpan &span : spans) {
    while (std::ssize(tracks) <= span.track) {
      size_t index = tracks.size() - static_cast<size_t>(Track::FirstRole);
      tracks.push_back(llvm::formatv(
          "block {0}, role {1}", index / rolesInBlock, index % rolesInBlock));
    }
  }
  return std::move(estimate);
}

FailureOr<Estimate> pkb::estimateTime(tile::ProgramOp op,
                                      const Machine &machine, bool keepsSpans) {
  llvm::Expected<Program> program = Program::decode(op);
  return orDiagnose(program ? Player(*program, machine, keepsSpans).run()
                            : program.takeError());
}

namespace {

struct EstimateTime : pkb::impl::EstimateTimePassBase<EstimateTime> {
  using Base::Base;

  void runOnOperation() override {
    markAllAnalysesPreserved();
    FailureOr<Machine> found = Machine::get(machine, &getContext());
    if (failed(found))
      return signalPassFailure();
    for (auto program : getOperation().getOps<tile::ProgramOp>()) {
      FailureOr<Estimate> estimate = estimateTime(program, *found);
      if (failed(estimate))
        return signalPassFailure();
      emitRemark(program.getLoc(),
                 llvm::formatv("a call takes about {0:f1} us", estimate->time));
    }
  }
};

} // namespace
