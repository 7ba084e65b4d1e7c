//===- MockNccl.cpp - A stand-in for libnccl.so.2 -------------------------===//
//
// As in NCCL, initialising blocks the thread until all ranks have come, and an
// all-gather blocks only its stream. Transfers are recorded and move no data.
//
//===----------------------------------------------------------------------===//

#include "Concat.h"
#include "Mock.h"
#include "Nccl.h"

#include <cstring>
#include <list>
#include <utility>

using namespace mock;
using pkb::runtime::NcclComm;
using pkb::runtime::NcclConfig;

namespace {

struct Contribution {
  const void *from;
  void *to;
  CUstream stream;
};

struct World {
  int size = 0;
  int joined = 0;
  /// The all-gather under way, by rank.
  std::map<int, Contribution> gather;
};

struct OpenGroup {
  NcclComm *comm = nullptr;
  CUstream stream = nullptr;
  std::vector<std::string> messages;
};

} // namespace

struct pkb::runtime::NcclComm {
  World *world;
  int rank;
  CUstream hung = nullptr;
};

// Never destroyed, because a thread that missed its deadline may still wait.
static std::list<World> &worlds = *new std::list<World>;
static thread_local OpenGroup openGroup;

static int addMessage(NcclComm *comm, CUstream stream, std::string message) {
  openGroup.comm = comm;
  openGroup.stream = stream;
  openGroup.messages.push_back(std::move(message));
  return 0;
}

extern "C" {

int ncclGetVersion(int *version) {
  *version = machine.ncclVersion;
  return 0;
}

const char *ncclGetErrorString(int) { return "mock error"; }
const char *ncclGetLastError(NcclComm *) { return ""; }

int ncclGetUniqueId(pkb_unique_id *id) {
  auto world = reinterpret_cast<uintptr_t>(&worlds.emplace_back());
  std::memcpy(id, &world, sizeof(world));
  return 0;
}

int ncclCommInitRankConfig(NcclComm **comm, int size, pkb_unique_id id,
                           int rank, NcclConfig *config) {
  uintptr_t address = 0;
  std::memcpy(&address, &id, sizeof(address));
  auto *world = reinterpret_cast<World *>(address);
  std::unique_lock lock(mutex);
  machine.ncclMaxBlocks = config->maxCTAs;
  world->size = size;
  ++world->joined;
  changed.notify_all();
  changed.wait(lock, [&] { return world->joined == size; });
  *comm = new NcclComm{world, rank};
  ++machine.created;
  return 0;
}

int ncclCommDestroy(NcclComm *comm) {
  std::scoped_lock lock(mutex);
  ++machine.destroyed;
  delete comm;
  return 0;
}

int ncclCommAbort(NcclComm *comm) {
  {
    std::scoped_lock lock(mutex);
    ++machine.aborts;
    if (comm->hung)
      unblock(comm->hung);
    if (auto pending = comm->world->gather.extract(comm->rank))
      unblock(pending.mapped().stream);
  }
  return ncclCommDestroy(comm);
}

int ncclCommGetAsyncError(NcclComm *, int *error) {
  std::scoped_lock lock(mutex);
  *error = machine.networkIsDown;
  return 0;
}

int ncclAllGather(const void *from, void *to, size_t bytes, int, NcclComm *comm,
                  CUstream stream) {
  std::scoped_lock lock(mutex);
  auto &gather = comm->world->gather;
  gather[comm->rank] = {from, to, stream};
  block(stream);
  if (std::cmp_less(gather.size(), comm->world->size))
    return 0;
  for (const auto &[receiver, target] : gather) {
    for (const auto &[sender, source] : gather)
      std::memcpy(static_cast<char *>(target.to) + (sender * bytes),
                  source.from, bytes);
    unblock(target.stream);
  }
  gather.clear();
  return 0;
}

int ncclGroupStart() {
  openGroup = {};
  return 0;
}

int ncclSend(const void *, size_t bytes, int, int peer, NcclComm *comm,
             CUstream stream) {
  return addMessage(comm, stream, pkb::concat("send ", bytes, " to ", peer));
}

int ncclRecv(void *, size_t bytes, int, int peer, NcclComm *comm,
             CUstream stream) {
  if (machine.receivesAreRefused)
    return 1;
  return addMessage(comm, stream,
                    pkb::concat("receive ", bytes, " from ", peer));
}

int ncclGroupEnd() {
  std::scoped_lock lock(mutex);
  if (machine.transfersFail)
    return 1;
  enqueue("transfer", openGroup.stream).messages = openGroup.messages;
  if (machine.transfersHang)
    block(openGroup.comm->hung = openGroup.stream);
  return 0;
}

} // extern "C"
