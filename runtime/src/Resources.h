//===- Resources.h - Owns objects of the driver -----------------*- C++ -*-===//
//
// Releasing an object may wait for the GPU, or take memory from under a peer.
// So objects are owned in pools, and a pool that is not safe to release can be
// abandoned as a whole.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_RUNTIME_RESOURCES_H
#define PKB_RUNTIME_RESOURCES_H

#include "Driver.h"

#include <functional>
#include <vector>

namespace pkb::runtime {

/// Zeroed host memory that the GPU can write.
template <typename T>
struct Mapped {
  T *host = nullptr;
  CUdeviceptr device = 0;
};

/// Objects of one context, which must be current when they are made.
class Resources {
public:
  explicit Resources(CUcontext context) : context(context) {}
  Resources(const Resources &) = delete;
  Resources &operator=(const Resources &) = delete;
  ~Resources() { release(); }

  CUdeviceptr allocate(size_t bytes);
  CUevent createEvent(unsigned flags = CU_EVENT_DISABLE_TIMING);

  template <typename T>
  Mapped<T> allocateMapped(size_t count = 1) {
    void *host = nullptr;
    PKB_CUDA(cuMemHostAlloc, &host, count * sizeof(T),
             CU_MEMHOSTALLOC_DEVICEMAP);
    own(driver.cuMemFreeHost, host);
    Mapped<T> mapped{new (host) T[count]()};
    PKB_CUDA(cuMemHostGetDevicePointer, &mapped.device, host, 0);
    return mapped;
  }

  /// Takes over `object`, which `destroy` releases.
  template <typename T>
  T own(CUresult (*destroy)(T), T object) {
    Owned &added = owned.emplace_back(Owned{[=] { destroy(object); }});
    if constexpr (std::is_same_v<T, CUdeviceptr>)
      added.address = object;
    return object;
  }

  /// Releases everything, the newest first.
  void release();
  /// Releases only the memory at `address`.
  void release(CUdeviceptr address);

  /// Leaves everything for the end of the process.
  void abandon() { owned.clear(); }

private:
  struct Owned {
    std::function<void()> release;
    CUdeviceptr address = 0;
  };

  const Driver &driver = getDriver();
  CUcontext context;
  std::vector<Owned> owned;
};

} // namespace pkb::runtime

#endif // PKB_RUNTIME_RESOURCES_H
