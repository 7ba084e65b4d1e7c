//===- Nccl.h - NCCL, opened on first use -----------------------*- C++ -*-===//
//
// Declares the little of NCCL's stable interface that the runtime uses, so that
// building needs no NCCL.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_RUNTIME_NCCL_H
#define PKB_RUNTIME_NCCL_H

#include "pkb/runtime.h"

#include <cuda.h>

#include <string>

namespace pkb::runtime {

struct NcclComm;

/// ncclConfig_t as of 2.17. Later releases default the fields that they added.
struct NcclConfig {
  size_t size = sizeof(NcclConfig);
  unsigned magic = 0xCAFEBEEF;
  unsigned version = 21700;
  int blocking = 1;
  /// Without clusters, NCCL's blocks fit on whichever SMs are free.
  int cgaClusterSize = 0;
  int minCTAs = 1;
  int maxCTAs = 1;
  const char *netName = nullptr;
};

/// Each function returns an ncclResult_t, and takes data as ncclInt8.
struct Nccl {
  static constexpr int kBytes = 0;

  int (*getVersion)(int *version);
  int (*getUniqueId)(pkb_unique_id *id);
  int (*commInitRankConfig)(NcclComm **comm, int size, pkb_unique_id id,
                            int rank, NcclConfig *config);
  int (*commDestroy)(NcclComm *comm);
  int (*commAbort)(NcclComm *comm);
  int (*commGetAsyncError)(NcclComm *comm, int *error);
  int (*allGather)(const void *from, void *to, size_t count, int type,
                   NcclComm *comm, CUstream stream);
  int (*send)(const void *from, size_t count, int type, int peer,
              NcclComm *comm, CUstream stream);
  int (*recv)(void *to, size_t count, int type, int peer, NcclComm *comm,
              CUstream stream);
  int (*groupStart)();
  int (*groupEnd)();
  const char *(*getErrorString)(int result);
  const char *(*getLastError)(NcclComm *comm);
};

/// Opens NCCL, or fails.
const Nccl &getNccl();

/// An error in words, with NCCL's latest warning.
std::string describeNccl(int result);

/// Fails unless `result` is success.
void checkNccl(int result, const char *action);

} // namespace pkb::runtime

#endif // PKB_RUNTIME_NCCL_H
