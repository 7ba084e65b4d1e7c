//===- Driver.h - The CUDA driver, opened on first use ----------*- C++ -*-===//
//
// The runtime links neither CUDA nor NCCL, so that it loads on any machine.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_RUNTIME_DRIVER_H
#define PKB_RUNTIME_DRIVER_H

#include <cuda.h>

#include <string>

namespace pkb::runtime {

/// A shared library that stays open until the process ends.
class Library {
public:
  /// Takes a copy that is already loaded, if there is one. `product` is what
  /// errors call it.
  Library(const char *file, const char *product);

  template <typename Function>
  void resolve(const char *symbol, Function *&function) const {
    function = reinterpret_cast<Function *>(lookUp(symbol));
  }

private:
  void *lookUp(const char *symbol) const;

  void *handle;
  const char *product;
};

// cuda.h defines many of these names as macros for a versioned symbol, so the
// members and the symbols looked up follow the prototypes.
#define PKB_DRIVER_FUNCTIONS(X)                                                \
  X(cuCtxEnablePeerAccess)                                                     \
  X(cuCtxFromGreenCtx)                                                         \
  X(cuCtxGetCurrent)                                                           \
  X(cuCtxPopCurrent)                                                           \
  X(cuCtxPushCurrent)                                                          \
  X(cuCtxSynchronize)                                                          \
  X(cuDevResourceGenerateDesc)                                                 \
  X(cuDevSmResourceSplitByCount)                                               \
  X(cuDeviceCanAccessPeer)                                                     \
  X(cuDeviceGet)                                                               \
  X(cuDeviceGetAttribute)                                                      \
  X(cuDeviceGetCount)                                                          \
  X(cuDeviceGetDevResource)                                                    \
  X(cuDevicePrimaryCtxRelease)                                                 \
  X(cuDevicePrimaryCtxRetain)                                                  \
  X(cuEventCreate)                                                             \
  X(cuEventDestroy)                                                            \
  X(cuEventElapsedTime)                                                        \
  X(cuEventRecord)                                                             \
  X(cuFuncLoad)                                                                \
  X(cuFuncSetAttribute)                                                        \
  X(cuGetErrorString)                                                          \
  X(cuGreenCtxCreate)                                                          \
  X(cuGreenCtxDestroy)                                                         \
  X(cuGreenCtxStreamCreate)                                                    \
  X(cuInit)                                                                    \
  X(cuIpcCloseMemHandle)                                                       \
  X(cuIpcGetMemHandle)                                                         \
  X(cuIpcOpenMemHandle)                                                        \
  X(cuLaunchKernelEx)                                                          \
  X(cuMemAlloc)                                                                \
  X(cuMemAllocFromPoolAsync)                                                   \
  X(cuMemFree)                                                                 \
  X(cuMemFreeAsync)                                                            \
  X(cuMemFreeHost)                                                             \
  X(cuMemHostAlloc)                                                            \
  X(cuMemHostGetDevicePointer)                                                 \
  X(cuMemPoolCreate)                                                           \
  X(cuMemPoolDestroy)                                                          \
  X(cuMemPoolSetAttribute)                                                     \
  X(cuMemcpy2DAsync)                                                           \
  X(cuMemcpyAsync)                                                             \
  X(cuMemsetD32Async)                                                          \
  X(cuMemsetD8Async)                                                           \
  X(cuModuleGetFunction)                                                       \
  X(cuModuleLoadData)                                                          \
  X(cuModuleUnload)                                                            \
  X(cuStreamCreateWithPriority)                                                \
  X(cuStreamDestroy)                                                           \
  X(cuStreamGetId)                                                             \
  X(cuStreamIsCapturing)                                                       \
  X(cuStreamQuery)                                                             \
  X(cuStreamSynchronize)                                                       \
  X(cuStreamWaitEvent)                                                         \
  X(cuStreamWriteValue32)                                                      \
  X(cuStreamWriteValue64)                                                      \
  X(cuTensorMapEncodeTiled)

struct Driver {
#define PKB_DECLARE(name) decltype(&::name) name = nullptr;
  PKB_DRIVER_FUNCTIONS(PKB_DECLARE)
#undef PKB_DECLARE
};

/// Opens and initialises the driver, or fails.
const Driver &getDriver();

std::string describe(CUresult result);

/// Fails unless `result` is success.
void checkCuda(CUresult result, const char *function);

/// Calls the driver, and fails if it does.
#define PKB_CUDA(function, ...)                                                \
  checkCuda(getDriver().function(__VA_ARGS__), #function)

/// At least one.
int getDeviceCount();

inline CUdeviceptr toAddress(const void *pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}
inline void *toPointer(CUdeviceptr address) {
  return reinterpret_cast<void *>(address);
}

/// Makes a context current, and restores the caller's afterwards.
class ContextScope {
public:
  explicit ContextScope(CUcontext context) {
    CUcontext callers = nullptr;
    PKB_CUDA(cuCtxGetCurrent, &callers);
    switches = callers != context;
    if (switches)
      PKB_CUDA(cuCtxPushCurrent, context);
  }
  ContextScope(const ContextScope &) = delete;
  ContextScope &operator=(const ContextScope &) = delete;
  ~ContextScope() {
    CUcontext popped = nullptr;
    if (switches)
      driver.cuCtxPopCurrent(&popped);
  }

private:
  const Driver &driver = getDriver();
  bool switches = false;
};

} // namespace pkb::runtime

#endif // PKB_RUNTIME_DRIVER_H
