//===- Faults.h - Why a group failed ----------------------------*- C++ -*-===//
//
// Keeps a group's first error, and turns what kernels record into words.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_RUNTIME_FAULTS_H
#define PKB_RUNTIME_FAULTS_H

#include "Deadline.h"
#include "pkb/artifact.h"
#include "pkb/kernel_abi.h"

#include <atomic>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace pkb::runtime {

/// The calls so far of programs that use NCCL, which cannot tell whose bytes it
/// moves. Once two ranks' hashes differ, they always will.
struct alignas(uint64_t) CallOrder {
  void add(uint32_t program) {
    constexpr uint32_t kPrime = 0x01000193;
    ++calls;
    hash = (hash + program) * kPrime;
  }

  uint32_t calls = 0, hash = 0;
};

/// What each rank tells all others at the end of some calls over NCCL.
struct Closing {
  std::atomic<uint32_t> abort;
  std::atomic<CallOrder> order;
};

/// Where one rank's kernels of one program record a fault.
struct FaultSource {
  const volatile abi::Fault *fault;
  int rank;
  const artifact::ProgramT *program;
  const artifact::VariantT *variant;
  /// One for each rank, if the program's calls gather them.
  std::span<const Closing> closings;
};

/// "rank 1 in all_gather of program 'mlp'".
std::string describeWait(const std::string &peers, const std::string &op,
                         const artifact::ProgramT &program);

class Faults {
public:
  explicit Faults(Seconds timeout) : timeout(timeout) {}

  void watch(const FaultSource &source) { sources.push_back(source); }

  /// Reads the sources of `program` for the last time.
  void forget(const artifact::ProgramT &program);

  /// Fails the group, if nothing else has. Any thread may call this.
  void record(std::string message);

  bool hasFailed();

  /// Fails with the group's error, if it has one.
  void check();

private:
  std::string describeMissedFlag(const FaultSource &source) const;

  /// Returns the best account of what has gone wrong, if anything has.
  std::string findCause();

  Seconds timeout;
  std::vector<FaultSource> sources;
  /// Once set, it never changes.
  std::string error;

  std::mutex mutex;
  std::string recorded;
};

} // namespace pkb::runtime

#endif // PKB_RUNTIME_FAULTS_H
