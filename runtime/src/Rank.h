//===- Rank.h - One rank's place on a GPU -----------------------*- C++ -*-===//
//
// A rank runs in a GPU's primary context, or in a green context if it shares
// the GPU with other ranks of this process.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_RUNTIME_RANK_H
#define PKB_RUNTIME_RANK_H

#include "Resources.h"

#include <map>
#include <memory>

namespace pkb::runtime {

/// A GPU, or a share of its SMs.
class Context {
public:
  Context(int ordinal, CUdevResource *share);
  Context(const Context &) = delete;
  Context &operator=(const Context &) = delete;
  ~Context();

  CUdevice device = 0;
  CUcontext primary = nullptr;
  CUgreenCtx green = nullptr;
  /// The one to make current.
  CUcontext handle = nullptr;
  unsigned smCount = 0;
  /// The most bytes from one row of a copy to the next.
  unsigned maxPitch = 0;
  bool abandoned = false;

private:
  const Driver &driver = getDriver();
};

class Rank {
public:
  /// Takes GPU `ordinal`, or only `share` of it.
  Rank(int index, int ordinal, CUdevResource *share = nullptr);

  /// Spreads all ranks over this process's GPUs, with access to each other.
  static std::vector<std::unique_ptr<Rank>> createAll(int worldSize);

  ContextScope enter() const { return ContextScope(context.handle); }

  /// Needs the context to be current, as does getSecondStream.
  CUstream createStream(int priority);

  /// The stream of transfers and copies. It is made on demand, because each
  /// stream takes one of a few hardware queues.
  CUstream getSecondStream();

  /// Allocates from `pool`, and waits until every byte is `fill`.
  CUdeviceptr allocate(Resources &pool, size_t bytes, uint8_t fill) const;

  /// Copies in any direction on the rank's stream, and waits.
  void copy(CUdeviceptr destination, CUdeviceptr source, size_t bytes) const;

  /// These go round a call that is not captured, and order it after the one
  /// before. They need the context to be current.
  void beginCall(CUstream callStream);
  void endCall();

  /// The SMs that NCCL may use, and that a launch beside it leaves free.
  unsigned getNcclSms() const;

  /// Gives up releasing anything, because the GPU or a peer may still use it.
  void abandon();

  const int index;
  Context context;
  Resources resources;
  /// What pkb_memory_allocate handed out.
  std::map<CUdeviceptr, std::unique_ptr<Resources>> allocations;

  /// For aligned copies of a call's tensors. Null if the GPU has no pools.
  CUmemoryPool stagingPool = nullptr;

  CUstream stream = nullptr;
  CUevent timerStart = nullptr;
  CUevent timerStop = nullptr;

private:
  /// Whether `lastCall` is left unrecorded until another stream needs it.
  bool defersLastCall() const;

  CUstream secondStream = nullptr;
  /// The end of the latest call that was not captured, and its stream.
  CUevent lastCall = nullptr;
  CUstream lastStream = nullptr;
  unsigned long long lastStreamId = 0;
  /// The calls in a row that have ended on `lastStream`.
  uint64_t callsOnLastStream = 0;
};

} // namespace pkb::runtime

#endif // PKB_RUNTIME_RANK_H
