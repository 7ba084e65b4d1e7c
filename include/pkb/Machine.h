//===- Machine.h - What the compiler knows of the hardware ------*- C++ -*-===//

#ifndef PKB_MACHINE_H
#define PKB_MACHINE_H

#include "mlir/IR/Operation.h"

namespace mlir::pkb {

/// The limits of one block on sm_90a.
namespace hopper {
constexpr int64_t kSharedBytes = 232448;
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
} // namespace hopper

/// The warps that move data beside a GEMM: what is left of a warpgroup after
/// the one that loads and the one that signals.
constexpr int64_t kRelayWarps = 2;

constexpr const char *kDefaultMachine = "h100-nvlink";

/// The SMs that one rank of the graph around `op` has on the named machine.
/// Reports a name that is unknown.
FailureOr<int64_t> getSMsPerRank(StringRef machine, Operation *op);

} // namespace mlir::pkb

#endif // PKB_MACHINE_H
