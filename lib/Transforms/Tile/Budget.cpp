//===- Budget.cpp - Shares out warps, registers and shared memory ---------===//

#include "pkb/Passes.h"

#include "pkb/Architecture.h"
#include "pkb/Scratch.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_BUDGETPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using hopper::kWarpgroupWarps;
using tile::kWarpSize;

static LogicalResult budgetSharedMemory(tile::KernelOp kernel) {
  int64_t end = tile::KernelOp::kReservedSharedBytes;
  Architecture target = Architecture::of(kernel);
  if (target.kind == Architecture::Kind::Blackwell)
    end += blackwell::kStateBytes;
  auto take = [&](int64_t bytes, int64_t alignment) {
    int64_t offset = llvm::divideCeilSigned(end, alignment) * alignment;
    end = offset + bytes;
    return offset;
  };
  auto place = [&](auto declaration) {
    declaration.setOffset(take(declaration.getBytes(), declaration.kAlignment));
  };
  for (auto queue : kernel.getOps<tile::QueueOp>())
    if (tile::isHandedOn(queue))
      place(queue);
  llvm::for_each(kernel.getOps<tile::BarriersOp>(), place);
  llvm::for_each(kernel.getOps<tile::NotesOp>(), place);
  llvm::for_each(kernel.getOps<tile::SharedOp>(), place);
  for (auto role : kernel.getOps<tile::RoleOp>())
    if (int64_t bytes = tile::ScratchLayout(role).getBytes())
      role.setScratch(ArrayRef<int64_t>{
          take(bytes, tile::ScratchLayout::kAlignment), bytes});
  if (end > target.sharedBytes)
    return kernel.emitError("expected a kernel to need at most ")
           << target.sharedBytes << " bytes of shared memory, but it needs "
           << end;
  kernel.setSharedBytes(end);
  return success();
}

static uint64_t countBlocksThatFit(tile::KernelOp kernel) {
  // The driver keeps some shared memory of each block for itself.
  constexpr uint64_t kMaxBlocks = 32, kMaxThreads = 2048, kDriverBytes = 1024;
  return std::min(
      {kMaxBlocks, kMaxThreads / *kernel.getThreads(),
       (Architecture::of(kernel).sharedBytes + kDriverBytes) /
           llvm::alignTo(*kernel.getSharedBytes() + kDriverBytes, 128)});
}

template <typename Op>
static bool holds(tile::RoleOp role) {
  return role.walk([](Op) { return WalkResult::interrupt(); }).wasInterrupted();
}

static LogicalResult budgetWarps(tile::KernelOp kernel) {
  SmallVector<tile::RoleOp> helpers, computers;
  for (auto role : kernel.getOps<tile::RoleOp>())
    (role.getKind() == tile::RoleKind::Compute ? computers : helpers)
        .push_back(role);

  // Roles of both kinds trade registers, which only whole warpgroups can.
  bool isSpecialized = !helpers.empty() && !computers.empty();
  int64_t warps = 0;
  auto append = [&](ArrayRef<tile::RoleOp> roles) {
    for (tile::RoleOp role : roles) {
      role.setFirstWarp(warps);
      warps += role.getWarpsAttr().getInt();
    }
    if (isSpecialized)
      warps = llvm::divideCeilSigned(warps, kWarpgroupWarps) * kWarpgroupWarps;
    return warps;
  };
  int64_t helperWarps = append(helpers);
  append(computers);
  if (helperWarps > kWarpgroupWarps || warps > hopper::kMaxWarps)
    return kernel.emitError("expected at most ")
           << hopper::kMaxWarps << " warps, and at most " << kWarpgroupWarps
           << " that do not compute";
  warps = std::max<int64_t>(warps, 1);
  kernel.setThreads(warps * kWarpSize);
  if (!isSpecialized) {
    kernel.setBlocks(std::min(kernel.getBlocks(), countBlocksThatFit(kernel)));
    return success();
  }
  kernel.setBlocks(1);

  // A block starts with equal shares, in eights. Moving registers pays only if
  // those are too small for a full accumulator and its epilogue.
  constexpr int64_t kFewestRegisters = 40, kHelperRegisters = 56,
                    kRelayRegisters = 104, kAmpleRegisters = 232;
  auto share = [](int64_t registers, int64_t warps) {
    return registers / (warps * kWarpSize) / 8 * 8;
  };
  int64_t equal = share(hopper::kRegisters, warps);
  if (equal >= kAmpleRegisters || Architecture::of(kernel).isAmpere())
    return success();
  bool helpersMoveTiles = llvm::any_of(helpers, [](tile::RoleOp role) {
    return role.getKind() == tile::RoleKind::Communicate &&
           holds<tile::LoadOp>(role);
  });
  // Sums that pass through registers have operands there too.
  bool isCrowded = llvm::any_of(computers, holds<tile::MmaSumOp>);
  int64_t kept = helpersMoveTiles ? kRelayRegisters
                 : isCrowded      ? kFewestRegisters
                                  : kHelperRegisters;
  int64_t left = (equal * warps - kept * helperWarps) * kWarpSize;
  for (tile::RoleOp role : helpers)
    role.setRegisters(kept);
  for (tile::RoleOp role : computers)
    role.setRegisters(share(left, warps - helperWarps));
  return success();
}

namespace {
struct Budget : pkb::impl::BudgetPassBase<Budget> {
  void runOnOperation() override {
    for (auto kernel : getOperation().getOps<tile::KernelOp>())
      if (failed(budgetSharedMemory(kernel)) || failed(budgetWarps(kernel)))
        return signalPassFailure();
  }
};
} // namespace
