//===- Group.cpp - This process's part of a world -------------------------===//
//
// Sets a group up, lets its ranks agree, and takes it down without hanging.
//
//===----------------------------------------------------------------------===//

#include "Group.h"

#include "Error.h"
#include "Rendezvous.h"

#include <charconv>
#include <cstring>
#include <fstream>
#include <numeric>
#include <unistd.h>
#include <utility>

namespace pkb::runtime {

/// The driver packs smaller allocations into one block, and an IPC handle
/// stands for a whole block.
static constexpr size_t kSegmentBytes = size_t{2} << 20;
static constexpr size_t kStateAlignment = 256;
static constexpr size_t kMostSpareBytes = size_t{1} << 30;

static size_t alignUp(size_t value, size_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

/// The same for processes under one running kernel, in any container.
static uint64_t getHostHash() {
  std::string bootId;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> bootId;
  if (!bootId.empty())
    return std::hash<std::string>()(bootId);
  std::array<char, 256> name = {};
  gethostname(name.data(), name.size() - 1);
  return std::hash<std::string>()(name.data());
}

/// PKB_RANKS_PER_HOST has each run of so many ranks pass for a host of its own.
static uint64_t getPretendedHost(int rank) {
  const char *given = std::getenv("PKB_RANKS_PER_HOST");
  std::string_view text = given ? given : "";
  if (text.empty())
    return 0;
  int length = 0;
  if (std::from_chars(text.begin(), text.end(), length).ptr != text.end() ||
      length < 1)
    fail("expected PKB_RANKS_PER_HOST to be a positive number, but it is '",
         text, "'");
  return rank / length;
}

/// The longest runs of one length that each lie on one host.
static int countRanksPerHost(const std::vector<Vote> &hosts) {
  size_t length = hosts.size();
  for (size_t rank = 1; rank < hosts.size(); ++rank)
    if (hosts[rank].value != hosts[rank - 1].value)
      length = std::gcd(length, rank);
  return static_cast<int>(length);
}

static void checkWorldSize(int worldSize) {
  if (worldSize < 1 || worldSize > kMaxWorldSize)
    fail("expected a world of 1 to ", kMaxWorldSize, " ranks, but got ",
         worldSize);
}

void Vote::setText(const std::string &words) {
  text = {};
  words.copy(text.data(), text.size() - 1);
}

//===----------------------------------------------------------------------===//
// Set-up
//===----------------------------------------------------------------------===//

Group::Group(int worldSize, const GroupOptions &options)
    : worldSize(worldSize), options(options),
      hasPeerMemory(options.transport != PKB_TRANSPORT_NCCL),
      mappedRanks(hasPeerMemory ? worldSize : 1), faults(options.timeout) {}

std::shared_ptr<Group> Group::createLocal(int worldSize,
                                          const GroupOptions &options) {
  checkWorldSize(worldSize);
  if (options.transport == PKB_TRANSPORT_NCCL && worldSize > 1)
    fail("the nccl transport needs a process for each rank; start them with "
         "torchrun or mpirun");
  auto group = std::make_shared<Group>(worldSize, options);
  group->isLocal = true;
  group->ranks = Rank::createAll(worldSize);
  group->abortWord = group->allocateState(sizeof(Closing));
  return group;
}

std::shared_ptr<Group> Group::create(const pkb_unique_id *id,
                                     pkb_internal_all_gather hostGather,
                                     int rank, int worldSize, int device,
                                     const GroupOptions &options) {
  checkWorldSize(worldSize);
  if (rank < 0 || rank >= worldSize)
    fail("there is no rank ", rank, " in a world of ", worldSize);
  if (!id && !hostGather && worldSize > 1)
    fail("a world of ", worldSize, " ranks needs a unique id");
  if (int count = getDeviceCount(); device < 0 || device >= count)
    fail("there is no GPU ", device, ": this process sees ", count);

  auto group = std::make_shared<Group>(worldSize, options);
  group->ranks.push_back(std::make_unique<Rank>(rank, device));
  group->hostGather = hostGather;
  if (worldSize > 1)
    group->join(id);
  group->abortWord = group->allocateState(sizeof(Closing));
  return group;
}

std::shared_ptr<Group>
Group::createFromEnvironment(const GroupOptions &options) {
  std::optional<Launcher> launcher = Launcher::fromEnvironment();
  if (!launcher)
    fail("this process was not started by torchrun or mpirun: none of "
         "WORLD_SIZE, OMPI_COMM_WORLD_SIZE and PMI_SIZE is set");
  int device = launcher->localRank % getDeviceCount();
  pkb_unique_id id = {};
  if (launcher->worldSize > 1) {
    const Nccl &nccl = getNccl();
    if (launcher->rank == 0)
      checkNccl(nccl.getUniqueId(&id), "set-up");
    rendezvous(*launcher, options.timeout, id);
  }
  return create(&id, nullptr, launcher->rank, launcher->worldSize, device,
                options);
}

void Group::join(const pkb_unique_id *id) {
  imports = std::make_unique<Resources>(ranks.front()->context.handle);
  if (!hostGather)
    createCommunicator(*id);
  agree(kInSetUp, [&](Vote &own) {
    static constexpr std::array kNames = {"auto", "peer", "nccl"};
    own.value = (uint64_t{options.firstEpoch} << 32) | options.transport;
    own.setText(concat("transport ", kNames[options.transport],
                       " and first epoch ", options.firstEpoch));
  });
  if (hasPeerMemory)
    tryPeerMemory();
  if (!hasPeerMemory && !communicator)
    createCommunicator(shareUniqueId());
}

void Group::createCommunicator(const pkb_unique_id &id) {
  communicate([&] {
    communicator = std::make_unique<Communicator>(id, *ranks.front(), worldSize,
                                                  options.timeout);
  });
}

pkb_unique_id Group::shareUniqueId() {
  pkb_unique_id id = {};
  static_assert(sizeof(id) <= sizeof(Vote::text));
  std::vector<Vote> votes = vote(kInSetUp, [&](Vote &own) {
    const Nccl &nccl = getNccl();
    if (findRank(0))
      checkNccl(nccl.getUniqueId(&id), "set-up");
    std::memcpy(own.text.data(), &id, sizeof(id));
  });
  std::memcpy(&id, votes.front().text.data(), sizeof(id));
  return id;
}

void Group::tryPeerMemory() {
  std::vector<Vote> hosts = vote(kInSetUp, [&](Vote &own) {
    own.value = getHostHash() + getPretendedHost(ranks.front()->index);
  });
  mappedRanks = countRanksPerHost(hosts);
  // NCCL may have been told that ranks on one GPU are on separate hosts, so the
  // only way to know is to try. Each step fails on all ranks or on none.
  try {
    auto other = std::ranges::find_if(hosts, [&](const Vote &host) {
      return host.value != hosts.front().value;
    });
    if (options.transport == PKB_TRANSPORT_PEER && other != hosts.end())
      fail("rank 0 and rank ", other - hosts.begin(),
           " are on different hosts");
    freeState = allocate(kSegmentBytes, 0, kInSetUp);
    freeStateBytes = kSegmentBytes;
  } catch (const std::runtime_error &error) {
    faults.check();
    if (options.transport == PKB_TRANSPORT_PEER)
      fail("the peer transport needs ranks that can map each other's memory: ",
           error.what());
    mappedRanks = 1;
  }
  hasPeerMemory = mappedRanks == worldSize;
}

Rank *Group::findRank(int index) const {
  int first = ranks.front()->index;
  if (index < first || index - first >= std::ssize(ranks))
    return nullptr;
  return ranks[index - first].get();
}

Rank &Group::getRank(int index) const {
  Rank *rank = findRank(index);
  if (!rank)
    fail("this process does not hold rank ", index);
  return *rank;
}

//===----------------------------------------------------------------------===//
// Agreement
//===----------------------------------------------------------------------===//

void Group::communicate(const std::function<void()> &step) {
  try {
    step();
  } catch (const std::exception &error) {
    faults.record(error.what());
    throw;
  }
}

std::vector<Vote> Group::gather(const Vote &own, const char *step) {
  if (!hostGather)
    return communicator->allGather(own, step);
  std::vector<Vote> votes(worldSize);
  if (!hostGather(&own, votes.data(), sizeof(own)))
    fail("rank ", ranks.front()->index, " lost its peers ", step);
  return votes;
}

std::vector<Vote> Group::vote(const char *step,
                              const std::function<void(Vote &)> &cast) {
  Vote own;
  std::string_view(step).copy(own.step.data(), own.step.size() - 1);
  if (!imports) {
    cast(own);
    return {own};
  }
  try {
    cast(own);
  } catch (const std::exception &error) {
    own.failed = true;
    own.setText(error.what());
  }

  std::vector<Vote> votes;
  communicate([&] {
    votes = gather(own, step);
    for (int rank = 1; rank < worldSize; ++rank)
      if (votes[rank].step != votes[0].step)
        fail("the ranks are out of step: rank 0 waits ", votes[0].step.data(),
             ", but rank ", rank, " ", votes[rank].step.data());
  });
  for (int rank = 0; rank < worldSize; ++rank)
    if (votes[rank].failed)
      fail("rank ", rank, ": ", votes[rank].text.data());
  return votes;
}

void Group::agree(const char *step, const std::function<void(Vote &)> &cast) {
  std::vector<Vote> votes = vote(step, cast);
  for (size_t rank = 1; rank < votes.size(); ++rank)
    if (votes[rank].value != votes[0].value)
      fail("the ranks disagree: rank 0 has ", votes[0].text.data(),
           ", but rank ", rank, " has ", votes[rank].text.data());
}

void Group::connect(const artifact::PlanT &plan) {
  if (communicator)
    communicate([&] { communicator->connect(plan, kInLoad); });
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

Symmetric Group::allocate(size_t bytes, uint8_t fill, const char *step) {
  Symmetric memory(worldSize);
  try {
    allocateAndMap(memory, bytes, fill, step);
  } catch (const std::exception &) {
    // The ranks that did get their part must not keep it.
    if (!faults.hasFailed())
      release(memory, step);
    throw;
  }
  return memory;
}

void Group::allocateAndMap(Symmetric &memory, size_t bytes, uint8_t fill,
                           const char *step) {
  bool exchange = imports && mappedRanks > 1;
  std::vector<Vote> votes = vote(step, [&](Vote &own) {
    for (const auto &rank : ranks) {
      memory[rank->index] = rank->allocate(rank->resources, bytes, fill);
      ContextScope scope = rank->enter();
      if (exchange)
        PKB_CUDA(cuIpcGetMemHandle, &own.handle, memory[rank->index]);
    }
  });
  if (!exchange)
    return;

  vote(step, [&](Vote &) {
    ContextScope scope = ranks.front()->enter();
    int first = ranks.front()->index / mappedRanks * mappedRanks;
    for (int peer = first; peer < first + mappedRanks; ++peer) {
      if (findRank(peer))
        continue;
      PKB_CUDA(cuIpcOpenMemHandle, &memory[peer], votes[peer].handle,
               CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
      imports->own(getDriver().cuIpcCloseMemHandle, memory[peer]);
    }
  });
}

void Group::release(const Symmetric &memory, const char *step) {
  // Memory may be freed only once no other process has it mapped.
  vote(step, [&](Vote &) {
    for (int peer = 0; peer < worldSize; ++peer)
      if (memory[peer] && !findRank(peer))
        imports->release(memory[peer]);
  });
  for (const auto &rank : ranks)
    if (memory[rank->index])
      rank->resources.release(memory[rank->index]);
}

Workspace &Group::getWorkspace(size_t bytes) {
  if (!workspaces.empty() && bytes <= workspaces.back().bytes)
    return workspaces.back();
  bool staysBehind =
      !workspaces.empty() &&
      std::ranges::any_of(
          vote(kInLoad,
               [&](Vote &own) { own.value = workspaces.back().isPinned; }),
          &Vote::value);
  if (staysBehind) {
    // A rising series of sizes must not leave a workspace behind for each.
    size_t last = workspaces.back().bytes;
    bytes =
        std::max(bytes, std::min(last + (last / 2), bytes + kMostSpareBytes));
  }
  bytes = alignUp(std::max(bytes, size_t{1}), kSegmentBytes);
  // These bytes read as NaN, so that a read of what was never written shows.
  Workspace larger{allocate(bytes, 0xFF, kInLoad), bytes};
  if (workspaces.empty() || staysBehind)
    return workspaces.emplace_back(larger);
  release(std::exchange(workspaces.back(), larger).memory, kInLoad);
  return workspaces.back();
}

size_t Group::countWorkspaceBytes() const {
  size_t bytes = 0;
  for (const Workspace &workspace : workspaces)
    bytes += workspace.bytes;
  return bytes;
}

Symmetric Group::allocateState(size_t bytes) {
  bytes = alignUp(bytes, kStateAlignment);
  if (bytes > freeStateBytes) {
    size_t segmentBytes = alignUp(bytes, kSegmentBytes);
    freeState =
        allocate(segmentBytes, 0, abortWord.empty() ? kInSetUp : kInLoad);
    freeStateBytes = segmentBytes;
  }
  Symmetric state = freeState;
  for (CUdeviceptr &address : freeState)
    address += address ? bytes : 0;
  freeStateBytes -= bytes;
  return state;
}

//===----------------------------------------------------------------------===//
// Failure and the end
//===----------------------------------------------------------------------===//

Watchdog &Group::getWatchdog() {
  if (!watchdog) {
    Rank &rank = *ranks.front();
    abortStream = rank.createStream(/*priority=*/0);
    watchdog = std::make_unique<Watchdog>(
        rank.resources.allocateMapped<std::atomic<uint32_t>>(), options.timeout,
        [this](const Watchdog::Wait &wait) { stopTransfers(wait); });
  }
  return *watchdog;
}

void Group::stopTransfers(const Watchdog::Wait &wait) {
  const Rank &rank = *ranks.front();
  faults.record(describeTimeout(rank.index, options.timeout, wait.description,
                                communicator->explainStall()));

  // The kernels behind the transfer are about to run on data that never came.
  // The abort word makes them return NaN, and so those of peers that wait for
  // them.
  runWithin(std::chrono::milliseconds(500),
            [context = rank.context.handle, words = abortWord,
             value = abi::encodeAbort(rank.index, wait.peer),
             stream = abortStream] {
              const Driver &driver = getDriver();
              driver.cuCtxPushCurrent(context);
              for (CUdeviceptr word : words)
                if (word)
                  driver.cuStreamWriteValue32(stream, word, value,
                                              CU_STREAM_WRITE_VALUE_DEFAULT);
              driver.cuStreamSynchronize(stream);
            });
  communicator->abort();
}

/// Returns a function that waits for `ranks` and can outlive them.
static auto makeWait(const std::vector<std::unique_ptr<Rank>> &ranks) {
  // A rank with a whole GPU may have been called on any stream.
  std::vector<std::pair<CUcontext, CUstream>> targets;
  targets.reserve(ranks.size());
  for (const auto &rank : ranks)
    targets.emplace_back(rank->context.handle,
                         rank->context.green ? rank->stream : nullptr);
  return [targets] {
    for (auto [context, stream] : targets) {
      ContextScope scope(context);
      checkCuda(stream ? getDriver().cuStreamSynchronize(stream)
                       : getDriver().cuCtxSynchronize(),
                "a kernel");
    }
  };
}

void Group::check() {
  faults.check();
  try {
    makeWait(ranks)();
  } catch (const std::exception &error) {
    if (!faults.hasFailed())
      faults.record(error.what());
  }
  faults.check();
}

bool Group::drain() noexcept {
  try {
    if (faults.hasFailed())
      return runWithin(kGracePeriod, makeWait(ranks));
    makeWait(ranks)();
    return true;
  } catch (const std::exception &error) {
    faults.record(error.what());
    return false;
  }
}

bool Group::leave() noexcept {
  try {
    faults.check();
    imports->release();
    if (hostGather)
      return mappedRanks == 1;
    vote("while destroying the group", [](Vote &) {});
    return true;
  } catch (const std::exception &) {
    return false;
  }
}

Group::~Group() {
  if (communicator && faults.hasFailed())
    communicator->abort();
  bool isUnused = drain();
  watchdog.reset();
  if (imports && !leave()) {
    isUnused = false;
    imports->abandon();
    if (communicator)
      communicator->abort();
  }
  communicator.reset();
  if (!isUnused)
    for (const auto &rank : ranks)
      rank->abandon();
}

} // namespace pkb::runtime
