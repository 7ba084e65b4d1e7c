//===- MockCuda.cpp - A stand-in for libcuda.so.1 -------------------------===//
//
// Defines the driver's functions against their real prototypes. Like the
// driver, it refuses work without a current context and a launch with too much
// shared memory. It also refuses a kernel that was not loaded beforehand.
//
//===----------------------------------------------------------------------===//

#include "Mock.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <set>
#include <span>

struct CUevent_st {
  std::vector<size_t> history;
};
struct CUfunc_st {
  std::string symbol;
  bool loaded = false;
  unsigned maxSharedBytes = 48 << 10;
};
struct CUmod_st {
  std::map<std::string, CUfunc_st> functions;
};
struct CUmemPoolHandle_st {};
struct CUgreenCtx_st {
  CUctx_st context;
};

namespace mock {

// Never destroyed, because a thread that missed its deadline may still wait.
std::mutex &mutex = *new std::mutex;
std::condition_variable &changed = *new std::condition_variable;
Machine machine;

static thread_local std::vector<CUcontext> contexts;
static std::array<CUctx_st, 8> primaries;
static std::array<CUstream_st, 8> defaultStreams;
static std::map<CUstream, int> stuckStreams;
static std::multiset<CUdeviceptr> imports;

static int getDevice() { return contexts.back()->device; }

static CUstream resolve(CUstream stream) {
  return stream ? stream : &defaultStreams.at(getDevice());
}

Work &enqueue(std::string name, CUstream stream) {
  Work work = {std::move(name), stream, getDevice(), resolve(stream)->history};
  resolve(stream)->history.push_back(machine.work.size());
  return machine.work.emplace_back(std::move(work));
}

void block(CUstream stream) {
  stream->stuck = true;
  stuckStreams[stream] = getDevice();
}

void unblock(CUstream stream) {
  stream->stuck = false;
  stuckStreams.erase(stream);
  for (const auto &effect : stream->queued)
    effect();
  stream->queued.clear();
  changed.notify_all();
}

} // namespace mock

using namespace mock;

template <typename T = char>
static T *at(CUdeviceptr address) {
  return reinterpret_cast<T *>(address);
}

/// Runs a function of the driver that needs a current context.
static CUresult inContext(const std::function<void()> &body) {
  if (contexts.empty())
    return CUDA_ERROR_INVALID_CONTEXT;
  std::scoped_lock lock(mutex);
  body();
  return CUDA_SUCCESS;
}

static CUresult inOrder(CUstream stream, const std::function<void()> &effect) {
  return inContext([&] {
    if (resolve(stream)->stuck)
      resolve(stream)->queued.push_back(effect);
    else
      effect();
  });
}

template <typename T>
static CUresult create(T **object) {
  return inContext([&] {
    *object = new T;
    ++machine.created;
  });
}

template <typename T>
static CUresult destroy(T *object) {
  std::scoped_lock lock(mutex);
  delete object;
  ++machine.destroyed;
  return CUDA_SUCCESS;
}

static CUresult waitUntil(const std::function<bool()> &isDone) {
  if (contexts.empty())
    return CUDA_ERROR_INVALID_CONTEXT;
  std::unique_lock lock(mutex);
  ++machine.waits;
  changed.wait(lock, isDone);
  return CUDA_SUCCESS;
}

//===----------------------------------------------------------------------===//
// Devices and contexts
//===----------------------------------------------------------------------===//

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult, const char **text) {
  *text = "mock error";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  *count = machine.gpus;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return ordinal < machine.gpus ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute name, CUdevice) {
  if (name == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
    *value = static_cast<int>(machine.sms);
  else if (name == CU_DEVICE_ATTRIBUTE_MAX_PITCH)
    *value = static_cast<int>(machine.maxPitch);
  else
    return CUDA_ERROR_INVALID_VALUE;
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *possible, CUdevice, CUdevice) {
  *possible = machine.peerAccess;
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext, unsigned) {
  return inContext([] { ++machine.peerLinks; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  std::scoped_lock lock(mutex);
  *context = &primaries.at(device);
  if (primaries[device].device != device)
    primaries[device].device = device;
  ++machine.created;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return destroy<int>(nullptr); }

CUresult cuCtxPushCurrent(CUcontext context) {
  contexts.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  *context = contexts.back();
  contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = contexts.empty() ? nullptr : contexts.back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  return waitUntil([] {
    return std::ranges::none_of(stuckStreams, [](const auto &entry) {
      return entry.second == getDevice();
    });
  });
}

CUresult cuDeviceGetDevResource(CUdevice, CUdevResource *resource,
                                CUdevResourceType) {
  resource->sm.smCount = machine.sms;
  return CUDA_SUCCESS;
}

CUresult cuDevSmResourceSplitByCount(CUdevResource *shares, unsigned *count,
                                     const CUdevResource *whole,
                                     CUdevResource *, unsigned flags,
                                     unsigned least) {
  unsigned unit = flags ? 2 : 8;
  unsigned size = (least + unit - 1) / unit * unit;
  *count = std::min(*count,
                    (flags ? whole->sm.smCount : machine.clusteredSms) / size);
  for (unsigned i = 0; i < *count; ++i)
    shares[i].sm.smCount = size;
  return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *, CUdevResource *,
                                   unsigned) {
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc, CUdevice device,
                          unsigned) {
  *green = new CUgreenCtx_st{{device}};
  ++machine.created;
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green) { return destroy(green); }

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green) {
  *context = &green->context;
  return CUDA_SUCCESS;
}

//===----------------------------------------------------------------------===//
// Streams and events
//===----------------------------------------------------------------------===//

CUresult cuGreenCtxStreamCreate(CUstream *stream, CUgreenCtx, unsigned, int) {
  return create(stream);
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned, int) {
  return create(stream);
}

CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return inContext([&] {
    *status = resolve(stream)->capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                         : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  return inContext([&] { *id = resolve(stream)->id; });
}

CUresult cuStreamQuery(CUstream stream) {
  std::scoped_lock lock(mutex);
  return stream->stuck ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  return waitUntil([&] { return !stream->stuck; });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return inContext([&] {
    std::ranges::copy(event->history,
                      std::back_inserter(resolve(stream)->history));
    std::vector<size_t> &history = resolve(stream)->history;
    std::ranges::sort(history);
    history.erase(std::unique(history.begin(), history.end()), history.end());
  });
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address,
                              cuuint32_t value, unsigned) {
  return inOrder(stream, [=] {
    __atomic_store_n(at<uint32_t>(address), value, __ATOMIC_SEQ_CST);
  });
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr address,
                              cuuint64_t value, unsigned) {
  return inOrder(stream, [=] {
    __atomic_store_n(at<uint64_t>(address), value, __ATOMIC_SEQ_CST);
  });
}

CUresult cuEventCreate(CUevent *event, unsigned) { return create(event); }
CUresult cuEventDestroy(CUevent event) { return destroy(event); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return inContext([&] { event->history = resolve(stream)->history; });
}

/// Each piece of work takes a millisecond.
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent stop) {
  *milliseconds =
      static_cast<float>(stop->history.size() - start->history.size());
  return CUDA_SUCCESS;
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned) {
  if (bytes > (size_t{1} << 30))
    return CUDA_ERROR_OUT_OF_MEMORY;
  return inContext([&] {
    *pointer = std::memset(std::malloc(bytes), 0xAB, bytes);
    ++machine.created;
  });
}

CUresult cuMemFreeHost(void *pointer) {
  return inContext([&] {
    machine.unsafeFrees +=
        imports.contains(reinterpret_cast<CUdeviceptr>(pointer));
    std::free(pointer);
    ++machine.destroyed;
  });
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  CUcontext current = nullptr;
  if (cuCtxGetCurrent(&current); current && current->device == machine.fullGpu)
    return CUDA_ERROR_OUT_OF_MEMORY;
  void *pointer = nullptr;
  CUresult result = cuMemHostAlloc(&pointer, bytes, 0);
  *address = reinterpret_cast<CUdeviceptr>(pointer);
  return result;
}

CUresult cuMemFree(CUdeviceptr address) { return cuMemFreeHost(at(address)); }

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *) {
  return machine.hasPools ? create(pool) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) { return destroy(pool); }

CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void *) {
  return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes,
                                 CUmemoryPool pool, CUstream stream) {
  machine.pooled.emplace_back(pool, stream);
  return cuMemAlloc(address, bytes);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return inOrder(stream, [=] {
    std::free(at(address));
    ++machine.destroyed;
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned) {
  return inContext([&] { *address = reinterpret_cast<CUdeviceptr>(host); });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
  return inContext([&] { std::memcpy(handle, &address, sizeof(address)); });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle,
                            unsigned) {
  if (getDevice() == machine.ipcFailsOn)
    return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  return inContext([&] {
    std::memcpy(address, &handle, sizeof(*address));
    imports.insert(*address);
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return inContext([&] { imports.erase(imports.find(address)); });
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count,
                         CUstream) {
  return inContext([&] { std::memset(at(address), value, count); });
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count,
                          CUstream) {
  return inContext([&] { std::fill_n(at<unsigned>(address), count, value); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                       CUstream stream) {
  return inOrder(stream, [=] { std::memcpy(at(to), at(from), bytes); });
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream stream) {
  if (std::max(copy->srcPitch, copy->dstPitch) > machine.maxPitch)
    return CUDA_ERROR_INVALID_VALUE;
  return inContext([&] {
    enqueue("copy", stream);
    for (size_t row = 0; row < copy->Height; ++row)
      std::memcpy(at(copy->dstDevice + (row * copy->dstPitch)),
                  at(copy->srcDevice + (row * copy->srcPitch)),
                  copy->WidthInBytes);
  });
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  if (std::memcmp(image, "good", 4) != 0 &&
      std::memcmp(image, "\177ELF", 4) != 0)
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  return create(module);
}

CUresult cuModuleUnload(CUmodule module) { return destroy(module); }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module,
                             const char *symbol) {
  *function = &module->functions.try_emplace(symbol, symbol).first->second;
  return CUDA_SUCCESS;
}

CUresult cuFuncLoad(CUfunction function) {
  return inContext([&] { function->loaded = true; });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute name,
                            int value) {
  if (name == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
    function->maxSharedBytes = value;
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(
    CUtensorMap *encoded, CUtensorMapDataType, cuuint32_t rank, void *address,
    const cuuint64_t *extents, const cuuint64_t *strides, const cuuint32_t *box,
    const cuuint32_t *, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
    CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  if (rank < 2 || rank > 3 || (rank == 3 && box[2] != 1) || !address ||
      reinterpret_cast<uintptr_t>(address) % 16 != 0 ||
      swizzle != CU_TENSOR_MAP_SWIZZLE_128B ||
      reinterpret_cast<uintptr_t>(encoded) % 64 != 0)
    return CUDA_ERROR_INVALID_VALUE;
  TensorMap map = {reinterpret_cast<uint64_t>(address),
                   extents[0],
                   extents[1],
                   strides[0],
                   box[0],
                   box[1],
                   rank == 3 ? extents[2] : 0,
                   rank == 3 ? strides[1] : 0};
  return inContext([&] { std::memcpy(encoded, &map, sizeof(map)); });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function,
                          void **values, void **) {
  if (machine.launchesFail || !function->loaded ||
      config->sharedMemBytes > function->maxSharedBytes)
    return CUDA_ERROR_INVALID_VALUE;
  return inContext([&] {
    Work &work = enqueue(function->symbol, config->hStream);
    work.blocks = config->gridDimX;
    work.threads = config->blockDimX;
    work.sharedBytes = config->sharedMemBytes;
    for (const CUlaunchAttribute &each :
         std::span(config->attrs, config->numAttrs)) {
      if (each.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        work.cluster = each.value.clusterDim.x;
      else if (each.id == CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION)
        work.preferredCluster = each.value.preferredClusterDim.x;
      else
        work.startsEarly = true;
    }
    const auto *header = static_cast<pkb::abi::LaunchHeader *>(*values++);
    const auto *peers =
        reinterpret_cast<const pkb::abi::PeerMemory *>(header + 1);
    work.header = *header;
    work.peers.assign(peers, peers + machine.worldSize);
    for (char kind : machine.parameters) {
      if (kind == 'p')
        work.pointers.push_back(*static_cast<uint64_t *>(*values++));
      else
        work.maps.push_back(*static_cast<TensorMap *>(*values++));
    }
    if (machine.kernel)
      machine.kernel(work);
  });
}
