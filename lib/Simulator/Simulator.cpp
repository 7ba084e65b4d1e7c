//===- Simulator.cpp - Ranks, streams and calls ---------------------------===//

#include "pkb/Simulator.h"

#include "Rendezvous.h"
#include "ThreadBlock.h"

#include <cstring>
#include <deque>
#include <sys/resource.h>
#include <unistd.h>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;
using llvm::Error;

namespace {

struct Rank {
  /// The calls that have not ended, of which the first may have started.
  std::deque<Call *> calls;
  bool hasStarted = false;
  int64_t moves = 0;
  /// How many steps of each stream have ended.
  std::array<size_t, kNumStreams> ended = {};

  /// The launch that is running.
  std::optional<Grid> grid;
  std::vector<std::unique_ptr<ThreadBlock>> blocks;
  int64_t startedBlocks = 0;
};

class Group {
public:
  Group(const SimulatorOptions &options, std::deque<LoadedProgram> loaded)
      : programs(std::move(loaded)), world(options),
        ranks(programs.front().worldSize),
        transfers(programs.front().worldSize) {
    int64_t bytes = 0;
    for (LoadedProgram &program : programs) {
      bytes = std::max(bytes, program.workspaceBytes);
      program.latestEpoch = options.firstEpoch;
      program.words.assign(
          ranks.size(),
          std::vector<uint32_t>(program.numFlags, options.firstEpoch));
    }
    world.workspaces.assign(ranks.size(), std::vector<uint8_t>(bytes));
  }

  void enqueue(Call call) {
    Call &kept = call.program->calls.emplace_back(std::move(call));
    for (Rank &rank : ranks)
      rank.calls.push_back(&kept);
  }

  /// Runs until every call has ended.
  Error run();

  std::deque<LoadedProgram> programs;

private:
  bool stepRank(int index);
  bool stepCall(int index);
  bool stepLaunch(int index, const Launch &launch);
  bool stepTransfer(int index, Operation *op, const Transfer &transfer);
  bool stepCopy(int index, const Copy &copy);
  Error explainStall() const;

  World world;
  std::vector<Rank> ranks;
  Rendezvous transfers;
};

} // namespace

bool Group::stepLaunch(int index, const Launch &launch) {
  Rank &rank = ranks[index];
  size_t resident = world.options.residentBlocks;
  if (!rank.grid) {
    Call &call = *rank.calls.front();
    const Kernel &kernel = call.program->kernels[launch.kernel];
    // Blocks beyond the resident ones start only as others end.
    int64_t numBlocks =
        std::min(launch.end - launch.begin,
                 static_cast<int64_t>(resident + world.choose(resident + 1)));
    if (numBlocks > 1 && tile::KernelOp(kernel.op).hasPairs())
      numBlocks -= numBlocks % 2;
    rank.grid.emplace(Grid{world, call, index, launch, kernel, numBlocks,
                           std::vector<int64_t>(kernel.queues.size())});
    rank.startedBlocks = 0;
  }
  auto hasRoom = [&] {
    return rank.blocks.size() < resident &&
           rank.startedBlocks < rank.grid->numBlocks;
  };
  auto start = [&]() -> ThreadBlock & {
    return *rank.blocks.emplace_back(
        std::make_unique<ThreadBlock>(*rank.grid, rank.startedBlocks++));
  };
  while (hasRoom()) {
    ThreadBlock &block = start();
    // A GPU may fall back to lone blocks at any time.
    if (rank.startedBlocks % 2 == 1 && hasRoom() &&
        tile::KernelOp(rank.grid->kernel.op).hasPairs() && world.choose(4) != 0)
      block.pairWith(start());
  }
  if (rank.blocks.empty()) {
    rank.grid.reset();
    ++rank.ended[0];
    return true;
  }

  return world.stepAny(rank.blocks.size(), [&](size_t chosen) {
    ThreadBlock &block = *rank.blocks[chosen];
    bool hasMoved = false;
    for (size_t burst = 1 + world.choose(16);
         burst > 0 && !block.isDone() && block.step(); --burst)
      hasMoved = true;
    if (!block.mayEnd())
      return hasMoved;
    const ThreadBlock *partner = block.getPartner();
    llvm::erase_if(rank.blocks, [&](const std::unique_ptr<ThreadBlock> &each) {
      return each.get() == &block || each.get() == partner;
    });
    return true;
  });
}

bool Group::stepTransfer(int index, Operation *op, const Transfer &transfer) {
  if (!transfers.isRunning(index)) {
    transfers.start(index, op, transfer);
    int64_t bytes = 0;
    for (const Message &message : transfer.sends)
      bytes += message.bytes.width;
    world.notify({SimulatorEvent::Kind::TransferStarted, index, op, bytes});
    return true;
  }
  if (transfers.tryEnd(index)) {
    ++ranks[index].ended[1];
    return true;
  }
  return world.stepAny(ranks.size(), [&](size_t peer) {
    auto deliver = [&](Rectangle sent, Rectangle received) {
      std::memmove(&world.workspaces[index][received.begin],
                   &world.workspaces[peer][sent.begin], sent.width);
    };
    bool hasMet = false;
    world.check(transfers.tryMeet(static_cast<int>(peer), index, deliver)
                    .moveInto(hasMet));
    return hasMet;
  });
}

bool Group::stepCopy(int index, const Copy &copy) {
  std::vector<uint8_t> &workspace = world.workspaces[index];
  for (int64_t row = 0; row < copy.source.height; ++row)
    std::memmove(&workspace[copy.target.begin + (row * copy.target.pitch)],
                 &workspace[copy.source.begin + (row * copy.source.pitch)],
                 copy.source.width);
  ++ranks[index].ended[1];
  return true;
}

bool Group::stepRank(int index) {
  Rank &rank = ranks[index];
  bool hasStopped = world.options.stoppedRank == index &&
                    rank.moves >= world.options.movesBeforeStop;
  if (rank.calls.empty() || hasStopped || !stepCall(index))
    return false;
  ++rank.moves;
  return true;
}

bool Group::stepCall(int index) {
  Rank &rank = ranks[index];
  if (!rank.hasStarted) {
    // Nothing in the workspace outlives a call, not even a put that came early.
    llvm::fill(world.workspaces[index], HostTensor::kNaNByte);
    rank.ended = {};
    rank.hasStarted = true;
    return true;
  }
  const Plan &plan = rank.calls.front()->program->plans[index];
  if (rank.ended[0] == plan[0].size() && rank.ended[1] == plan[1].size()) {
    rank.calls.pop_front();
    rank.hasStarted = false;
    return true;
  }

  return world.stepAny(kNumStreams, [&](size_t stream) {
    if (rank.ended[stream] == plan[stream].size())
      return false;
    const Step &step = plan[stream][rank.ended[stream]];
    if (rank.ended[0] < step.after[0] || rank.ended[1] < step.after[1])
      return false;
    if (const auto *launch = std::get_if<Launch>(&step.action))
      return stepLaunch(index, *launch);
    if (const auto *transfer = std::get_if<Transfer>(&step.action))
      return stepTransfer(index, step.op, *transfer);
    return stepCopy(index, std::get<Copy>(step.action));
  });
}

Error Group::explainStall() const {
  std::optional<int> stopped = world.options.stoppedRank;
  std::vector<Stall> stalls;
  for (int index : llvm::seq<int>(static_cast<int>(ranks.size())))
    if (index != stopped)
      for (const std::unique_ptr<ThreadBlock> &block : ranks[index].blocks)
        block->addStalls(stalls);
  transfers.addStalls(stalls);

  // A wait for a rank that will do no more is the cause of the other waits.
  auto getDistance = [&](const Stall &stall) {
    if (!stall.peer)
      return 2;
    return stall.peer == stopped || ranks[*stall.peer].calls.empty() ? 0 : 1;
  };
  int nearest = 2;
  for (const Stall &stall : stalls)
    nearest = std::min(nearest, getDistance(stall));
  constexpr size_t kMostRemarks = 4;
  std::vector<Remark> remarks;
  for (const Stall &stall : stalls)
    if (remarks.size() < kMostRemarks && getDistance(stall) == nearest &&
        (remarks.empty() || remarks.back().text != stall.remark.text))
      remarks.push_back(stall.remark);

  std::string text = stopped
                         ? llvm::formatv("rank {0} is stopped", *stopped).str()
                         : "deadlock";
  if (!remarks.empty())
    text += ": " + llvm::toString(makeError(std::move(remarks)));
  return llvm::createStringError(text);
}

Error Group::run() {
  std::optional<int> late = world.options.lateRank;
  auto stepPunctual = [&](size_t chosen) {
    int index = static_cast<int>(chosen);
    bool hasMoved = false;
    for (size_t burst = size_t{1} << world.choose(8);
         burst > 0 && index != late && stepRank(index); --burst)
      hasMoved = true;
    return hasMoved;
  };
  while (world.stepAny(ranks.size(), stepPunctual) ||
         (late && !world.failure && stepRank(*late))) {
  }

  if (llvm::any_of(ranks, [](Rank &rank) { return !rank.calls.empty(); }) &&
      !world.failure)
    world.check(explainStall());
  return world.failure ? llvm::createStringError(*world.failure)
                       : Error::success();
}

namespace {

class Simulator final : public Device {
public:
  Simulator(std::shared_ptr<Group> group, LoadedProgram &program)
      : group(std::move(group)), program(program) {}

  SmallVector<int> getLocalRanks() const override {
    return llvm::to_vector(llvm::seq(program.worldSize));
  }

  Error enqueue(CallTensors arguments) override {
    auto matches = [](const RankTensors &tensors, ArrayRef<TensorSpec> specs) {
      return llvm::equal(
          llvm::map_range(tensors, std::mem_fn(&HostTensor::getSpec)), specs);
    };
    if (!std::ranges::equal(arguments, program.argumentSpecs, matches))
      return makeError(program.op,
                       "expected the arguments of its signature for each of "
                       "{0} ranks",
                       program.worldSize);

    CallTensors results;
    for (ArrayRef<TensorSpec> specs : program.resultSpecs)
      results.emplace_back(specs.begin(), specs.end());
    for (const Buffer &buffer : program.buffers)
      for (auto [rank, place] : llvm::enumerate(buffer.places))
        if (buffer.updates && place >= 0)
          llvm::copy(
              arguments[rank][program.buffers[*buffer.updates].places[rank]]
                  .getBytes(),
              results[rank][place].getBytes().begin());
    group->enqueue({&program, ++program.latestEpoch, std::move(arguments),
                    std::move(results)});
    return Error::success();
  }

  llvm::Expected<std::vector<CallTensors>> wait() override {
    if (Error error = group->run())
      return error;
    std::vector<CallTensors> results;
    for (Call &call : std::exchange(program.calls, {}))
      results.push_back(std::move(call.results));
    return results;
  }

private:
  std::shared_ptr<Group> group;
  LoadedProgram &program;
};

} // namespace

static Error checkOptions(const SimulatorOptions &options, int worldSize) {
  if (options.residentBlocks < 1)
    return llvm::createStringError("expected at least one resident block");
  for (std::optional<int> rank : {options.lateRank, options.stoppedRank})
    if (rank && (*rank < 0 || *rank >= worldSize))
      return llvm::createStringError(
          "expected a late or stopped rank below %d, found %d", worldSize,
          *rank);
  return Error::success();
}

Error pkb::checkSimulatorMemory(double bytes) {
  rlimit limit{RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &limit);
  auto most = static_cast<double>(std::min<rlim_t>(
      limit.rlim_cur, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)));
  if (bytes <= most)
    return Error::success();
  return llvm::createStringError(
      "out of host memory: the simulator needs at least %.1f GB for all ranks, "
      "and this process can have %.1f GB",
      bytes / 1e9, most / 1e9);
}

static double countBytes(const Program &program) {
  double bytes = 0;
  for (int rank : llvm::seq(program.worldSize)) {
    bytes += static_cast<double>(program.workspaceBytes);
    for (const TensorSpec &spec : llvm::concat<const TensorSpec>(
             program.argumentSpecs[rank], program.resultSpecs[rank]))
      bytes += static_cast<double>(spec.getNumBytes());
  }
  return bytes;
}

llvm::Expected<std::vector<std::unique_ptr<Device>>>
pkb::createSimulators(ArrayRef<ModuleOp> modules,
                      const SimulatorOptions &options) {
  std::vector<std::unique_ptr<Device>> devices;
  if (modules.empty())
    return devices;

  std::deque<LoadedProgram> programs;
  for (ModuleOp module : modules) {
    auto ops = module.getOps<tile::ProgramOp>();
    if (!llvm::hasSingleElement(ops))
      return makeError(module, "expected to hold one pkb_tile.program");
    Program &program = programs.emplace_back();
    if (Error error = Program::decode(*ops.begin()).moveInto(program))
      return error;
    if (Error error = checkSimulatorMemory(countBytes(program)))
      return error;
    if (program.worldSize != programs.front().worldSize)
      return makeError(program.op, "expected its group's {0} ranks, found {1}",
                       programs.front().worldSize, program.worldSize);
  }
  if (Error error = checkOptions(options, programs.front().worldSize))
    return error;

  auto group = std::make_shared<Group>(options, std::move(programs));
  for (LoadedProgram &program : group->programs)
    devices.push_back(std::make_unique<Simulator>(group, program));
  return devices;
}

llvm::Expected<std::unique_ptr<Device>>
pkb::createSimulator(ModuleOp module, const SimulatorOptions &options) {
  auto devices = createSimulators(module, options);
  if (!devices)
    return devices.takeError();
  return std::move(devices->front());
}
