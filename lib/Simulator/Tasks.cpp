//===- Tasks.cpp - What each work item costs ------------------------------===//

#include "Tasks.h"

#include "pkb/ThreadElements.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;
using llvm::Error;

// An SM, whatever the machine around it. Times are in microseconds.
constexpr double kCycleRate = 1700, kSchedulers = 4, kCyclesBetweenIssues = 2;
constexpr double kCopyRate = 82e3, kAccessRate = 60e3, kLoadLatency = 0.55;
/// The loads of a relay queue behind the copies of its GEMM.
constexpr double kRelayLatency = 2.2;

/// The instructions that a thread spends on an op on tiles in registers.
static double countInstructions(Operation *op) {
  constexpr double kFunction = 4, kExchange = 8, kSort = 40;
  bool isOnLines = isa<tile::ArgsortOp, tile::ReduceOp, tile::ScanOp>(op);
  Value tile = isOnLines ? op->getOperand(0) : op->getResult(0);
  tile::ThreadElements own(cast<RankedTensorType>(tile.getType()));
  auto elements = static_cast<double>(own.count);
  if (isOnLines)
    return (isa<tile::ArgsortOp>(op) ? kSort * elements : elements) +
           (kExchange * static_cast<double>(own.rows));
  bool isFunction =
      isa<arith::DivFOp>(op) ||
      (isa<math::MathDialect>(op->getDialect()) && !isa<math::FmaOp>(op));
  return isFunction ? kFunction * elements : elements;
}

/// Products of 8 bits count half, and those of 4 bits a quarter.
static double countFlops(tile::MmaOp op) {
  return static_cast<double>(op.getType().getRows() *
                             op.getType().getColumns() * op.getK() *
                             op.getLhsType().getElementTypeBitWidth()) /
         8;
}

namespace {

/// The bytes that the items of a call move, by kernel and buffer.
using Demand = DenseMap<std::pair<unsigned, unsigned>, double>;

/// Sums up the events between two that synchronise.
struct Effort {
  bool isEmpty() const { return flops + instructions + copied + accessed == 0; }

  double flops = 0, instructions = 0, copied = 0, accessed = 0, roundTrips = 0;
  /// The loads that follow one of the same loop travel with it.
  int64_t loadsInFlight = 0;
  Stretch stretch;
};

class TaskBuilder {
public:
  TaskBuilder(const Program &program, const Machine &machine,
              const Demand &demand, unsigned kernel, int rank,
              int64_t blocksOnSm)
      : program(program), machine(machine), demand(demand), kernel(kernel),
        rank(rank), blocksOnSm(static_cast<double>(blocksOnSm)) {}

  TimedItem build(const Item &item, const Code &loops);

private:
  void add(Effort &effort, Operation *op, const Moved &moved) const;
  void add(Effort &effort, Operation *op, const Computed &computed);
  Stretch finish(Effort effort, tile::RoleOp role) const;
  Task buildTask(const Strand &strand, tile::RoleOp role);

  const Program &program;
  const Machine &machine;
  const Demand &demand;
  unsigned kernel;
  int rank;
  double blocksOnSm;
  DenseMap<Operation *, double> costs;
};

} // namespace

void TaskBuilder::add(Effort &effort, Operation *op, const Moved &moved) const {
  const Buffer &buffer = program.buffers[moved.buffer];
  auto bytes = static_cast<double>(moved.bytes * moved.times);
  bool isCopy = isa<tile::CopyAsyncOp>(op);
  bool isWrite = isa<tile::StoreOp, tile::ScatterOp>(op);
  (isCopy ? effort.copied : effort.accessed) += bytes;
  if (!isCopy && !isWrite && effort.loadsInFlight != moved.times)
    effort.roundTrips += static_cast<double>(moved.times);
  effort.loadsInFlight = isWrite ? 0 : moved.times;

  if (moved.owner != rank) {
    auto &crossings = isWrite ? effort.stretch.puts : effort.stretch.pulls;
    if (crossings.empty() || crossings.back().first != moved.owner)
      crossings.emplace_back(moved.owner, 0);
    crossings.back().second += bytes;
  }
  // The order of a GEMM's tiles keeps what they share in L2.
  int64_t size = buffer.getEnd() - buffer.getStart();
  if (!isWrite && (isCopy || size <= hopper::kCachedBytes))
    bytes *= std::min(1.0, static_cast<double>(size) /
                               demand.at({kernel, moved.buffer}));
  effort.stretch.memoryBytes += bytes;
}

void TaskBuilder::add(Effort &effort, Operation *op, const Computed &computed) {
  auto product = dyn_cast<tile::MmaOp>(op);
  auto [cost, isNew] = costs.try_emplace(op);
  if (isNew)
    cost->second = product ? countFlops(product) : countInstructions(op);
  (product ? effort.flops : effort.instructions) +=
      cost->second * static_cast<double>(computed.times);
}

Stretch TaskBuilder::finish(Effort effort, tile::RoleOp role) const {
  double warps = static_cast<double>(role.getWarps()) * blocksOnSm;
  double issuing = effort.instructions / kCycleRate *
                   std::max(warps / kSchedulers, kCyclesBetweenIssues);
  double multiplying =
      effort.flops * static_cast<double>(machine.sms) / machine.flopRate;
  double latency = role.getKind() == tile::RoleKind::Communicate ? kRelayLatency
                                                                 : kLoadLatency;
  // Warps hide some of each other's work, the more so the less alike it is.
  effort.stretch.time = std::hypot(multiplying, issuing,
                                   effort.accessed * blocksOnSm / kAccessRate) +
                        (effort.copied / kCopyRate) +
                        (effort.flops > 0 ? 0 : effort.roundTrips * latency);
  effort.stretch.multiplies = effort.flops > 0;
  return std::move(effort.stretch);
}

static unsigned getIndex(tile::RoleOp role) {
  auto roles = role->getBlock()->getOps<tile::RoleOp>();
  return std::distance(roles.begin(), llvm::find(roles, role));
}

Task TaskBuilder::buildTask(const Strand &strand, tile::RoleOp role) {
  Task task{getIndex(role)};
  Effort effort;
  auto endStretch = [&] {
    if (!effort.isEmpty())
      task.actions.emplace_back(finish(std::exchange(effort, {}), role));
  };
  for (const Event &event : strand) {
    if (const auto *computed = event.getIf<Computed>()) {
      add(effort, event.op, *computed);
    } else if (const auto *moved = event.getIf<Moved>()) {
      // An epilogue starts once the products are done.
      if (effort.flops > 0 && isa<tile::StoreOp>(event.op))
        endStretch();
      add(effort, event.op, *moved);
    } else if (const auto *waited = event.getIf<Waited>()) {
      endStretch();
      task.actions.emplace_back(
          FlagWait{*waited, role.getKind() == tile::RoleKind::Load});
    } else if (const auto *signalled = event.getIf<Signalled>()) {
      endStretch();
      task.actions.emplace_back(*signalled);
    } else if (const auto *fence = event.getIf<Fence>();
               fence->kind != tile::FenceKind::AsyncProxy) {
      endStretch();
      task.actions.emplace_back(*fence);
    }
  }
  endStretch();
  return task;
}

/// Spreads the products of `task` over the stretches of the role that `loads`.
static void foldLoads(Task loads, Task &task) {
  double loading = 0;
  for (const auto &action : loads.actions)
    if (const auto *stretch = std::get_if<Stretch>(&action))
      loading += stretch->time;
  auto products = llvm::find_if(task.actions, [](const auto &action) {
    return std::holds_alternative<Stretch>(action) &&
           std::get<Stretch>(action).multiplies;
  });
  if (loading > 0 && products != task.actions.end()) {
    const Stretch &whole = std::get<Stretch>(*products);
    for (auto &action : loads.actions) {
      if (auto *stretch = std::get_if<Stretch>(&action)) {
        double share = stretch->time / loading;
        stretch->time = std::max(stretch->time, share * whole.time);
        stretch->memoryBytes += share * whole.memoryBytes;
        stretch->multiplies = true;
      }
    }
    task.actions.erase(products);
  }
  task.actions.insert(task.actions.begin(), loads.actions.begin(),
                      loads.actions.end());
}

static tile::RoleOp getRole(const Instruction &loop) {
  return cast<tile::RoleOp>(loop.op->getParentOp());
}

TimedItem TaskBuilder::build(const Item &item, const Code &loops) {
  TimedItem tasks;
  for (auto [strand, loop] : llvm::zip_equal(item.strands, loops))
    tasks.push_back(buildTask(strand, getRole(loop)));
  if (tasks.size() > 1 &&
      getRole(loops.front()).getKind() == tile::RoleKind::Load) {
    foldLoads(std::move(tasks[0]), tasks[1]);
    tasks.erase(tasks.begin());
  }
  return tasks;
}

static Error forEachItem(const Program &program, const Outline &outline,
                         const Launch &launch, int rank,
                         function_ref<void(const Item &)> visit) {
  ItemReader reader(program, outline, launch, rank);
  Item item;
  llvm::Expected<bool> hasItem = reader.read(item);
  for (; hasItem && *hasItem; hasItem = reader.read(item))
    visit(item);
  return hasItem.takeError();
}

/// As the runtime does, a launch beside a transfer leaves NCCL some SMs.
static int64_t countSMs(const Machine &machine, int64_t worldSize,
                        tile::LaunchOp launch) {
  int64_t sms = machine.getSMsPerRank(worldSize);
  auto left = static_cast<int64_t>(
      llvm::bit_floor<uint64_t>(std::clamp<int64_t>(sms / 8, 2, 16)));
  return launch.getLeaveRoom() ? std::max<int64_t>(sms - left, 1) : sms;
}

llvm::Expected<std::vector<TimedLaunch>>
sim::listTasks(const Program &program, ArrayRef<Outline> outlines,
               const Machine &machine, int rank) {
  Demand demand;
  for (const Step &step : program.plans[rank][0]) {
    const auto &launch = std::get<Launch>(step.action);
    auto count = [&](const Item &item) {
      for (const Strand &strand : item.strands)
        for (const Event &event : strand)
          if (const auto *moved = event.getIf<Moved>();
              moved && !isa<tile::StoreOp, tile::ScatterOp>(event.op))
            demand[{launch.kernel, moved->buffer}] +=
                static_cast<double>(moved->bytes * moved->times);
    };
    if (Error error =
            forEachItem(program, outlines[launch.kernel], launch, rank, count))
      return error;
  }

  std::vector<TimedLaunch> launches;
  for (const Step &step : program.plans[rank][0]) {
    const auto &launch = std::get<Launch>(step.action);
    const Kernel &kernel = program.kernels[launch.kernel];
    const Outline &outline = outlines[launch.kernel];
    int64_t sms =
        countSMs(machine, program.worldSize, cast<tile::LaunchOp>(step.op));
    int64_t blocks = std::clamp<int64_t>(
        launch.end - launch.begin, 1,
        sms * static_cast<int64_t>(tile::KernelOp(kernel.op).getBlocks()));
    TimedLaunch &timed = launches.emplace_back(TimedLaunch{blocks});
    timed.queues.resize(kernel.queues.size());
    TaskBuilder builder(program, machine, demand, launch.kernel, rank,
                        llvm::divideCeilSigned(blocks, sms));
    auto add = [&](const Item &item) {
      if (item.strands.empty())
        return;
      TimedQueue &queue = timed.queues[item.queue];
      queue.items.push_back(builder.build(item, outline.loops[item.queue]));
      queue.waitsForClaims = kernel.queues[item.queue].isClaimed &&
                             queue.items.back().size() == item.strands.size();
    };
    if (Error error = forEachItem(program, outline, launch, rank, add))
      return error;
  }
  return launches;
}
