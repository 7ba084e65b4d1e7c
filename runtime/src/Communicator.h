//===- Communicator.h - NCCL with deadlines ---------------------*- C++ -*-===//
//
// Connects a process's one rank to the others. It exchanges small records in
// set-up, and moves the bytes of the NCCL transport.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_RUNTIME_COMMUNICATOR_H
#define PKB_RUNTIME_COMMUNICATOR_H

#include "Deadline.h"
#include "Nccl.h"
#include "Rank.h"
#include "pkb/artifact.h"

#include <atomic>
#include <functional>
#include <mutex>
#include <set>

namespace pkb::runtime {

std::set<uint32_t> getPeers(const artifact::TransferT &transfer);

/// In the functions that wait, `step` says what for, as in "in set-up". After
/// one of them fails, the communicator is broken and can only be destroyed.
class Communicator {
public:
  /// The most that a rank contributes to one allGather.
  static constexpr size_t kRecordBytes = 1024;

  Communicator(const pkb_unique_id &id, Rank &rank, int worldSize,
               Seconds timeout);
  Communicator(const Communicator &) = delete;
  Communicator &operator=(const Communicator &) = delete;
  ~Communicator();

  /// Returns every rank's record.
  template <typename Record>
  std::vector<Record> allGather(const Record &own, const char *step) {
    static_assert(sizeof(Record) <= kRecordBytes &&
                  std::is_trivially_copyable_v<Record>);
    std::vector<Record> all(worldSize);
    allGather(&own, all.data(), sizeof(Record), step);
    return all;
  }

  /// Connects to the peers of `plan`. NCCL would otherwise do so in the first
  /// transfer, where it allocates and waits.
  void connect(const artifact::PlanT &plan, const char *step);

  /// Enqueues `transfer` on `stream`.
  void enqueue(const artifact::TransferT &transfer, CUdeviceptr workspace,
               CUstream stream);

  /// Enqueues a gather of `bytes` from every rank on `stream`.
  void enqueueAllGather(CUdeviceptr own, CUdeviceptr all, size_t bytes,
                        CUstream stream);

  /// As in "rank 1".
  std::string describeOthers() const;

  /// A network's errors only stall NCCL's kernels. If there has been one, gives
  /// words to append to those of the timeout. Any thread may call this.
  std::string explainStall();

  /// Makes NCCL's kernels end. Any thread may call this.
  void abort();

private:
  void allGather(const void *own, void *all, size_t bytes, const char *step);

  /// Runs `call`, which must own what it touches.
  void callWithDeadline(std::function<void()> call, const char *step);

  /// Runs `enqueue`, which uses the rank's stream, and waits for that stream.
  void complete(std::function<void()> enqueue, const char *step);

  [[noreturn]] void failAtDeadline(const char *step);

  /// Fails if it is broken. Hold `inUse` for as long as the result is used.
  NcclComm *getSoundComm() const;

  /// Gives `comm` to `function`, ncclCommDestroy or ncclCommAbort.
  void end(int (*function)(NcclComm *));

  const Nccl &nccl = getNccl();
  Rank &rank;
  int worldSize;
  Seconds timeout;
  /// One record for each rank, and this rank's to send.
  CUdeviceptr scratch = 0;

  std::atomic<NcclComm *> comm = nullptr;
  std::atomic<bool> broken = false;
  /// Held while a call is inside NCCL.
  std::timed_mutex inUse;
};

} // namespace pkb::runtime

#endif // PKB_RUNTIME_COMMUNICATOR_H
