//===- Machine.h - What the compiler knows of the hardware ------*- C++ -*-===//

#ifndef PKB_MACHINE_H
#define PKB_MACHINE_H

#include "mlir/IR/Operation.h"
#include "llvm/Support/Error.h"

namespace mlir::pkb {

/// The limits and units of one block on Hopper, which the others share.
namespace hopper {
constexpr int64_t kRegisters = 65536;
constexpr int64_t kMaxWarps = 32;
constexpr int64_t kWarpgroupWarps = 4;
/// A row of the swizzle, which is also how far a GEMM advances along K in one
/// stage, and the 16-bit elements in it.
constexpr int64_t kSwizzleBytes = 128, kSwizzleElements = 64;
/// The 16-bit elements in 16 bytes: the widest access of a thread, and what the
/// pitch of a matrix must be a multiple of for TMA to read it.
constexpr int64_t kVectorElements = 8;
/// The rows of a product that each warp holds.
constexpr int64_t kRowsPerGemmWarp = 16;
/// The multiply-adds of 16-bit elements that an SM makes in a cycle.
constexpr int64_t kProductsPerCycle = 2048;
/// A tensor beyond this is gone from L2 when a later item reads it again.
constexpr int64_t kCachedBytes = 32 << 20;
} // namespace hopper

/// The warps that move data beside a GEMM: what is left of a warpgroup after
/// the one that loads and the one that signals.
constexpr int64_t kRelayWarps = 2;

constexpr const char *kDefaultMachine = "h100-nvlink";
constexpr StringLiteral kDefaultTarget = "sm_90a";

/// What the passes tune for, and what the time model runs on. docs/machines.md
/// gives the fields of a user's file. Rates are bytes or operations in a
/// microsecond, and times are microseconds.
struct Machine {
  /// Takes a machine's name, or the JSON of a file.
  static llvm::Expected<Machine> parse(StringRef description);
  /// The same, with an error as a diagnostic.
  static FailureOr<Machine> get(StringRef description, MLIRContext *context);
  static bool isName(StringRef description);

  int64_t getSMsPerRank(int64_t worldSize) const {
    return sharesGpu ? std::max<int64_t>(1, sms / worldSize) : sms;
  }
  int64_t getHost(int64_t rank) const { return rank / ranksPerHost; }

  int64_t sms, ranksPerHost;
  /// Whether all ranks are on one GPU, whose memory is then their link.
  bool sharesGpu;
  /// What all SMs sustain in a GEMM of 16-bit elements.
  double flopRate;
  double memoryRate;
  /// One way, for each rank: inside a host, and between hosts.
  double linkRate, linkLatency, networkRate, networkLatency;
};

/// The SMs that one rank of the graph around `op` has on a machine. Reports a
/// description that is wrong.
FailureOr<int64_t> getSMsPerRank(StringRef machine, Operation *op);

} // namespace mlir::pkb

#endif // PKB_MACHINE_H
