//===- Resources.cpp - Owns objects of the driver -------------------------===//
//
// Makes and owned the objects of a pool.
//
//===----------------------------------------------------------------------===//

#include "Resources.h"

#include "Error.h"

#include <algorithm>

namespace pkb::runtime {

CUdeviceptr Resources::allocate(size_t bytes) {
  CUdeviceptr address = 0;
  if (CUresult result = driver.cuMemAlloc(&address, bytes))
    fail("cannot allocate ", bytes, " bytes on the GPU: ", describe(result));
  return own(driver.cuMemFree, address);
}

CUevent Resources::createEvent(unsigned flags) {
  CUevent event = nullptr;
  PKB_CUDA(cuEventCreate, &event, flags);
  return own(driver.cuEventDestroy, event);
}

void Resources::release() {
  // The driver may have shut down already, if the process is ending.
  if (!owned.empty() && driver.cuCtxPushCurrent(context) == CUDA_SUCCESS) {
    for (; !owned.empty(); owned.pop_back())
      owned.back().release();
    CUcontext popped = nullptr;
    driver.cuCtxPopCurrent(&popped);
  }
  owned.clear();
}

void Resources::release(CUdeviceptr address) {
  ContextScope scope(context);
  auto found = std::ranges::find(owned, address, &Owned::address);
  found->release();
  owned.erase(found);
}

} // namespace pkb::runtime
