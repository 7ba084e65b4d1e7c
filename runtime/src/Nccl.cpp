//===- Nccl.cpp - NCCL, opened on first use -------------------------------===//
//
// Finds NCCL's functions, and prepares the environment that NCCL reads once.
//
//===----------------------------------------------------------------------===//

#include "Nccl.h"

#include "Driver.h"
#include "Error.h"
#include "Launcher.h"

#include <algorithm>
#include <cstdlib>
#include <unistd.h>
#include <utility>

namespace pkb::runtime {

/// Sets what the user has not.
static void prepareEnvironment(int version) {
  std::optional<Launcher> launcher = Launcher::guess();
  if (!launcher)
    return;
  if (launcher->isOneHost())
    setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  if (launcher->localWorldSize <= getDeviceCount())
    return;

  // Ranks share a GPU. Before 2.30.3 NCCL allows that only if it takes them for
  // separate hosts.
  setenv("NCCL_NVLS_ENABLE", "0", /*overwrite=*/0);
  if (version >= 23003) {
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", /*overwrite=*/0);
    return;
  }
  setenv("NCCL_HOSTID", concat("pkb-", launcher->rank, "-", getpid()).c_str(),
         /*overwrite=*/0);
}

static Nccl openNccl() {
  Library library("libnccl.so.2", "NCCL");
  Nccl nccl = {};
  library.resolve("ncclGetVersion", nccl.getVersion);
  int version = 0;
  nccl.getVersion(&version);
  // An earlier release would ignore the limit on its SMs.
  if (std::cmp_less(version, NcclConfig().version))
    fail("the installed NCCL is too old: expected 2.17 or newer, but it gives "
         "its version as ",
         version);
  library.resolve("ncclGetUniqueId", nccl.getUniqueId);
  library.resolve("ncclCommInitRankConfig", nccl.commInitRankConfig);
  library.resolve("ncclCommDestroy", nccl.commDestroy);
  library.resolve("ncclCommAbort", nccl.commAbort);
  library.resolve("ncclCommGetAsyncError", nccl.commGetAsyncError);
  library.resolve("ncclAllGather", nccl.allGather);
  library.resolve("ncclSend", nccl.send);
  library.resolve("ncclRecv", nccl.recv);
  library.resolve("ncclGroupStart", nccl.groupStart);
  library.resolve("ncclGroupEnd", nccl.groupEnd);
  library.resolve("ncclGetErrorString", nccl.getErrorString);
  library.resolve("ncclGetLastError", nccl.getLastError);
  prepareEnvironment(version);
  return nccl;
}

const Nccl &getNccl() {
  static const Nccl nccl = openNccl();
  return nccl;
}

std::string describeNccl(int result) {
  std::string detail = getNccl().getLastError(nullptr);
  std::ranges::replace(detail, '\n', ' ');
  return concat(getNccl().getErrorString(result), detail.empty() ? "" : ": ",
                detail);
}

void checkNccl(int result, const char *action) {
  if (result != 0)
    fail("NCCL failed in ", action, ": ", describeNccl(result));
}

} // namespace pkb::runtime
