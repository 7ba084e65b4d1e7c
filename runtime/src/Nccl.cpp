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
  library.resolve("ncclGetUniqueId", nccl.getUniqueId);
  library.resolve("ncclCommInitRankConfig", nccl.commInitRankConfig);
  library.resolve("ncclCommDestroy", nccl.commDestroy);
  library.resolve("ncclCommAbort", nccl.commAbort);
  library.resolve("ncclAllGather", nccl.allGather);
  library.resolve("ncclSend", nccl.send);
  library.resolve("ncclRecv", nccl.recv);
  library.resolve("ncclGroupStart", nccl.groupStart);
  library.resolve("ncclGroupEnd", nccl.groupEnd);
  library.resolve("ncclGetErrorString", nccl.getErrorString);
  library.resolve("ncclGetLastError", nccl.getLastError);
  int version = 0;
  nccl.getVersion(&version);
  prepareEnvironment(version);
  return nccl;
}

const Nccl &getNccl() {
  static const Nccl nccl = openNccl();
  return nccl;
}

void checkNccl(int result, const char *action) {
  if (result == 0)
    return;
  std::string detail = getNccl().getLastError(nullptr);
  std::ranges::replace(detail, '\n', ' ');
  fail("NCCL failed in ", action, ": ", getNccl().getErrorString(result),
       detail.empty() ? "" : ": ", detail);
}

} // namespace pkb::runtime
