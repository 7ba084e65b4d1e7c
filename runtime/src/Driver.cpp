//===- Driver.cpp - The CUDA driver, opened on first use ------------------===//
//
// Finds the driver's functions and words its errors.
//
//===----------------------------------------------------------------------===//

#include "Driver.h"

#include "Error.h"
#include "Launcher.h"

#include <cstdlib>
#include <dlfcn.h>

namespace pkb::runtime {

Library::Library(const char *file, const char *product)
    : handle(dlopen(file, RTLD_NOW | RTLD_LOCAL)), product(product) {
  if (!handle)
    fail("no ", product, ": ", dlerror());
}

void *Library::lookUp(const char *symbol) const {
  void *address = dlsym(handle, symbol);
  if (!address)
    fail("the installed ", product, " is too old: it lacks ", symbol);
  return address;
}

static std::string describe(const Driver &driver, CUresult result) {
  const char *text = nullptr;
  driver.cuGetErrorString(result, &text);
  return concat(text ? text : "unknown error", " (CUDA error ", result, ")");
}

static Driver openDriver() {
  // Streams that share a hardware queue run in turn, and ranks in one process
  // would then wait for each other until the deadline. A launched process
  // holds one rank, and MPS has too few queues to give each process this many.
  if (!Launcher::guess())
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*overwrite=*/0);

  Library library("libcuda.so.1", "CUDA driver");
  Driver driver;
#define PKB_QUOTE(symbol) #symbol
#define PKB_RESOLVE(name) library.resolve(PKB_QUOTE(name), driver.name);
  PKB_DRIVER_FUNCTIONS(PKB_RESOLVE)
#undef PKB_RESOLVE
#undef PKB_QUOTE
  if (CUresult result = driver.cuInit(0))
    fail("the CUDA driver cannot start: ", describe(driver, result));
  return driver;
}

const Driver &getDriver() {
  static const Driver driver = openDriver();
  return driver;
}

std::string describe(CUresult result) { return describe(getDriver(), result); }

void checkCuda(CUresult result, const char *function) {
  if (result != CUDA_SUCCESS)
    fail(function, " failed: ", describe(result));
}

int getDeviceCount() {
  int count = 0;
  PKB_CUDA(cuDeviceGetCount, &count);
  if (count == 0)
    fail("the CUDA driver finds no GPU");
  return count;
}

} // namespace pkb::runtime
