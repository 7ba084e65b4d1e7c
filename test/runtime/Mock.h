//===- Mock.h - Stand-ins for the CUDA driver and NCCL ----------*- C++ -*-===//
//
// Two libraries with the real ones' names, which the runtime finds already
// loaded. GPU memory is host memory, kernels are recorded and not run, and
// threads play the processes of a world, each on a GPU of its own. Work takes
// effect at once, unless its stream is stuck behind a peer.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_TEST_RUNTIME_MOCK_H
#define PKB_TEST_RUNTIME_MOCK_H

#include "pkb/kernel_abi.h"

#include <cuda.h>

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

struct CUctx_st {
  int device = 0;
};

struct CUstream_st {
  bool capturing = false;
  bool stuck = false;
  unsigned long long id = 1;
  /// What takes effect once the stream moves again.
  std::vector<std::function<void()>> queued;
  /// The indices in Machine::work of all that later work on it comes after.
  std::vector<size_t> history;
};

namespace mock {

/// What a CUtensorMap holds here.
struct TensorMap {
  uint64_t address, columns, rows, pitch, boxColumns, boxRows;
  /// Zero in a map of two dimensions.
  uint64_t batches, batchPitch;
};

/// A launch, a copy or a transfer.
struct Work {
  /// A kernel's symbol, "copy" or "transfer".
  std::string name;
  CUstream stream = nullptr;
  int device = 0;
  /// The work that is certainly complete before this starts.
  std::vector<size_t> history;

  unsigned blocks = 0, threads = 0, sharedBytes = 0;
  bool startsEarly = false;
  /// The blocks of a cluster, or 0 if the launch does not say.
  unsigned cluster = 0, preferredCluster = 0;
  pkb::abi::LaunchHeader header = {};
  std::vector<pkb::abi::PeerMemory> peers;
  std::vector<uint64_t> pointers;
  std::vector<TensorMap> maps;

  /// For a transfer, as in "send 64 to 1".
  std::vector<std::string> messages;
};

struct Machine {
  // What a test sets.
  int gpus = 1;
  unsigned sms = 132;
  /// The SMs that shares can use without ignoring clusters.
  unsigned clusteredSms = 132;
  bool peerAccess = true;
  /// The GPU on which IPC handles do not open, if any.
  int ipcFailsOn = -1;
  /// The GPU that has no memory left, if any.
  int fullGpu = -1;
  bool transfersHang = false;
  bool transfersFail = false;
  bool receivesAreRefused = false;
  bool networkIsDown = false;
  bool launchesFail = false;
  unsigned maxPitch = INT32_MAX;
  bool hasPools = true;
  /// Plays the kernel of each launch, if set.
  std::function<void(const Work &)> kernel;
  int ncclVersion = 22809;
  /// How to read a launch: the world size, and then a letter for each later
  /// parameter, 'p' for a pointer or 'm' for a tensor map.
  int worldSize = 1;
  std::string parameters;

  // What a test reads.
  std::vector<Work> work;
  int created = 0;
  int destroyed = 0;
  int waits = 0;
  /// The pool and the stream of each stream-ordered allocation.
  std::vector<std::pair<CUmemoryPool, CUstream>> pooled;
  int aborts = 0;
  int peerLinks = 0;
  int ncclMaxBlocks = 0;
  /// Frees of memory that another rank still had mapped.
  int unsafeFrees = 0;
};

/// Read and write it only while no other thread is in the runtime.
extern Machine machine;

// The rest is for the two libraries, which hold `mutex` to use it.
extern std::mutex &mutex;
extern std::condition_variable &changed;

/// Records work on `stream`, in the current context.
Work &enqueue(std::string name, CUstream stream);
void block(CUstream stream);
void unblock(CUstream stream);

} // namespace mock

#endif // PKB_TEST_RUNTIME_MOCK_H
