//===- Rank.cpp - One rank's place on a GPU -------------------------------===//
//
// Makes the contexts and streams of ranks, and divides a GPU among several.
//
//===----------------------------------------------------------------------===//

#include "Rank.h"

#include "Error.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace pkb::runtime {

static unsigned getAttribute(CUdevice_attribute name, CUdevice device) {
  int value = 0;
  PKB_CUDA(cuDeviceGetAttribute, &value, name, device);
  return value;
}

Context::Context(int ordinal, CUdevResource *share) {
  PKB_CUDA(cuDeviceGet, &device, ordinal);
  maxPitch = getAttribute(CU_DEVICE_ATTRIBUTE_MAX_PITCH, device);
  PKB_CUDA(cuDevicePrimaryCtxRetain, &primary, device);
  if (share) {
    CUdevResourceDesc description = nullptr;
    PKB_CUDA(cuDevResourceGenerateDesc, &description, share, 1);
    PKB_CUDA(cuGreenCtxCreate, &green, description, device,
             CU_GREEN_CTX_DEFAULT_STREAM);
    PKB_CUDA(cuCtxFromGreenCtx, &handle, green);
    smCount = share->sm.smCount;
    return;
  }
  handle = primary;
  // Under MPS this is the client's share, not the whole GPU.
  smCount = getAttribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
}

Context::~Context() {
  if (abandoned)
    return;
  if (green)
    driver.cuGreenCtxDestroy(green);
  driver.cuDevicePrimaryCtxRelease(device);
}

/// Each rank has a pool of its own. In a shared one, the driver may make a
/// rank's allocation wait for a peer's free, which is behind a kernel that
/// waits for this rank.
static CUmemoryPool createPool(CUdevice device, Resources &resources) {
  CUmemPoolProps properties = {
      .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
  CUmemoryPool pool = nullptr;
  if (getDriver().cuMemPoolCreate(&pool, &properties) != CUDA_SUCCESS)
    return nullptr;
  resources.own(getDriver().cuMemPoolDestroy, pool);
  // It keeps what it has, so only the first staged call maps memory.
  cuuint64_t kept = UINT64_MAX;
  PKB_CUDA(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
           &kept);
  return pool;
}

Rank::Rank(int index, int ordinal, CUdevResource *share)
    : index(index), context(ordinal, share), resources(context.handle) {
  ContextScope scope = enter();
  stagingPool = createPool(context.device, resources);
  stream = lastStream = createStream(/*priority=*/0);
  timerStart = resources.createEvent(CU_EVENT_DEFAULT);
  timerStop = resources.createEvent(CU_EVENT_DEFAULT);
  lastCall = resources.createEvent();
}

/// Divides the SMs of `device` into `count` equal shares, as large as can be.
static std::vector<CUdevResource> splitSms(CUdevice device, unsigned count) {
  CUdevResource whole = {};
  PKB_CUDA(cuDeviceGetDevResource, device, &whole, CU_DEV_RESOURCE_TYPE_SM);

  std::vector<CUdevResource> shares(count);
  auto trySplit = [&](unsigned size, unsigned flags) {
    std::ranges::fill(shares, CUdevResource{});
    unsigned made = count;
    return size > 0 &&
           getDriver().cuDevSmResourceSplitByCount(shares.data(), &made, &whole,
                                                   nullptr, flags,
                                                   size) == CUDA_SUCCESS &&
           made == count;
  };
  // Shares that can run clusters come in units of eight SMs, and how many of
  // those a card has depends on which of its SMs are fused off.
  unsigned most = whole.sm.smCount / count;
  if (trySplit(most / 8 * 8, 0))
    return shares;
  for (unsigned size = most; size > 0; --size)
    if (trySplit(size, CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING))
      return shares;
  fail("cannot divide a GPU's ", whole.sm.smCount, " SMs among ", count,
       " ranks");
}

static void enableAccess(const Rank &rank, const Rank &peer) {
  int possible = 0;
  PKB_CUDA(cuDeviceCanAccessPeer, &possible, rank.context.device,
           peer.context.device);
  if (!possible)
    fail("the GPU of rank ", rank.index, " cannot map the memory of rank ",
         peer.index, "; start a process for each rank to use NCCL instead");
  ContextScope scope(rank.context.primary);
  CUresult result = getDriver().cuCtxEnablePeerAccess(peer.context.primary, 0);
  if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
    checkCuda(result, "cuCtxEnablePeerAccess");
}

std::vector<std::unique_ptr<Rank>> Rank::createAll(int worldSize) {
  std::vector<std::unique_ptr<Rank>> ranks;
  int gpus = std::min(getDeviceCount(), worldSize);
  for (int ordinal = 0; ordinal < gpus; ++ordinal) {
    int first = static_cast<int>(ranks.size());
    int count = (worldSize / gpus) + (ordinal < worldSize % gpus ? 1 : 0);
    if (count == 1) {
      ranks.push_back(std::make_unique<Rank>(first, ordinal));
      continue;
    }
    Context whole(ordinal, nullptr);
    ContextScope scope(whole.handle);
    std::vector<CUdevResource> shares = splitSms(whole.device, count);
    for (int i = 0; i < count; ++i)
      ranks.push_back(std::make_unique<Rank>(first + i, ordinal, &shares[i]));
  }
  for (const auto &rank : ranks)
    for (const auto &peer : ranks)
      if (rank->context.device != peer->context.device)
        enableAccess(*rank, *peer);
  return ranks;
}

CUstream Rank::createStream(int priority) {
  CUstream created = nullptr;
  if (context.green)
    PKB_CUDA(cuGreenCtxStreamCreate, &created, context.green,
             CU_STREAM_NON_BLOCKING, priority);
  else
    PKB_CUDA(cuStreamCreateWithPriority, &created, CU_STREAM_NON_BLOCKING,
             priority);
  return resources.own(getDriver().cuStreamDestroy, created);
}

CUstream Rank::getSecondStream() {
  // Peers wait for these transfers, so they get the first SMs that come free.
  if (!secondStream)
    secondStream = createStream(/*priority=*/-1);
  return secondStream;
}

CUdeviceptr Rank::allocate(Resources &pool, size_t bytes, uint8_t fill) const {
  ContextScope scope = enter();
  CUdeviceptr address = pool.allocate(bytes);
  PKB_CUDA(cuMemsetD8Async, address, fill, bytes, stream);
  PKB_CUDA(cuStreamSynchronize, stream);
  return address;
}

void Rank::copy(CUdeviceptr destination, CUdeviceptr source,
                size_t bytes) const {
  ContextScope scope = enter();
  PKB_CUDA(cuMemcpyAsync, destination, source, bytes, stream);
  PKB_CUDA(cuStreamSynchronize, stream);
}

bool Rank::defersLastCall() const {
  // An event is a second call into the driver for each launch. Recorded late,
  // it also covers the caller's later work, which matters only to one who
  // changes streams often. And only the default stream is sure to be there by
  // then.
  constexpr uint64_t kSettledCalls = 16;
  return !lastStream && callsOnLastStream > kSettledCalls;
}

void Rank::beginCall(CUstream callStream) {
  // One handle can stand for several streams: each thread's default, or one
  // that takes the address of another that was destroyed while busy.
  unsigned long long id = 0;
  if (callStream)
    PKB_CUDA(cuStreamGetId, callStream, &id);
  if (std::exchange(lastStreamId, id) == id && callStream == lastStream)
    return;
  if (defersLastCall())
    PKB_CUDA(cuEventRecord, lastCall, lastStream);
  PKB_CUDA(cuStreamWaitEvent, callStream, lastCall, 0);
  lastStream = callStream;
  callsOnLastStream = 0;
}

void Rank::endCall() {
  ++callsOnLastStream;
  if (!defersLastCall())
    PKB_CUDA(cuEventRecord, lastCall, lastStream);
}

unsigned Rank::getNcclSms() const {
  // NCCL rounds its channels for sends and receives up to a power of two.
  return std::bit_floor(std::clamp(context.smCount / 8, 2U, 16U));
}

void Rank::abandon() {
  context.abandoned = true;
  resources.abandon();
  for (auto &[address, pool] : allocations)
    pool->abandon();
}

} // namespace pkb::runtime
