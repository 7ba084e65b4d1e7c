//===- kernel_abi.h - What the runtime hands to a kernel --------*- C++ -*-===//
//
// The layouts that generated kernels and the runtime agree on. A change here
// needs a new artifact format version.
//
// Parameter 0 of every kernel is a LaunchHeader followed by one PeerMemory for
// each rank of the world, by value and aligned to 8 bytes. The artifact lists
// the other parameters.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_KERNEL_ABI_H
#define PKB_KERNEL_ABI_H

#include <cstddef>
#include <cstdint>

namespace pkb::abi {

struct LaunchHeader {
  /// How long one wait may last.
  uint64_t timeoutNs;
  /// The address of this rank's Fault for the program.
  uint64_t fault;
  uint32_t rank;
  /// The range of work items of this launch.
  uint32_t begin;
  uint32_t end;
  uint32_t unused;
};

/// One rank's memory, as mapped in the launching process. A rank that it does
/// not map has only an abort word, which is the launching rank's own.
struct PeerMemory {
  /// The large buffer that the programs of a group share.
  uint64_t workspace;
  /// The program's own 32-bit words: counters, which start at zero, and then
  /// epochs, which start at the group's first epoch.
  uint64_t state;
  /// One 32-bit word for the group, zero until some rank gives up. That rank
  /// then writes encodeAbort(...) or encodeIndexAbort(...) into the word of
  /// every rank.
  uint64_t abort;
};

/// Why a call failed, in host memory. It starts as zeros.
struct Fault {
  /// 1 + the index among the state words of a flag that missed its deadline.
  uint32_t flag;
  /// A copy of the abort word, made by a kernel that ended with it set.
  uint32_t abort;
  /// 1 + the index among the variant's checks of one that found a bad index.
  uint32_t check;
};

static_assert(sizeof(LaunchHeader) == 32 && sizeof(PeerMemory) == 24 &&
              sizeof(Fault) == 12);

/// The size of parameter 0.
constexpr size_t getContextBytes(size_t worldSize) {
  return sizeof(LaunchHeader) + (worldSize * sizeof(PeerMemory));
}

/// The abort word by which rank `waiter` says that it gave up on `sender`.
constexpr uint32_t encodeAbort(uint32_t waiter, uint32_t sender) {
  return (1 + waiter) | (sender << 16);
}
constexpr uint32_t getAbortWaiter(uint32_t word) { return (word & 0xFFFF) - 1; }
constexpr uint32_t getAbortSender(uint32_t word) { return word >> 16; }

/// The abort word by which `rank` says that it found an index out of range. It
/// names a sender that no world has.
constexpr uint32_t encodeIndexAbort(uint32_t rank) {
  return encodeAbort(rank, 0xFFFF);
}
constexpr bool isIndexAbort(uint32_t word) {
  return getAbortSender(word) == 0xFFFF;
}

/// The alignment of every argument and result, as kernels see them.
inline constexpr size_t kTensorAlignment = 16;

/// A tensor map is passed by value.
inline constexpr size_t kTensorMapBytes = 128;
inline constexpr size_t kTensorMapAlignment = 64;

} // namespace pkb::abi

#endif // PKB_KERNEL_ABI_H
