//===- TensorMemory.cpp - Products by tcgen05 -----------------------------===//
//
// One thread starts a product for the whole role, and its sums stay in tensor
// memory until they are read. Each op that starts sums has columns of its own,
// which its accumulator names. The n-th product ends a round of barrier n % 8,
// so the role can wait until only some are pending.
//
// A warp reaches only the lanes of tensor memory from 32 * (warp % 4) on. So
// the warps of a role of 8 take their 16 rows in the order 0, 4, 1, 5, 2, 6,
// 3, 7.
//
//===----------------------------------------------------------------------===//

#include "KernelLowering.h"
#include "Panels.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

#include <numeric>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

using blackwell::kProductBarriers;
using hopper::kWarpgroupWarps;

constexpr int64_t kLeastColumns = 32, kMostColumns = 512;

/// The columns of the sums that `scope` starts, up to `end` if there is one.
static int64_t countColumns(Operation *scope, MmaOp end = nullptr) {
  int64_t columns = 0;
  scope->walk([&](MmaOp op) {
    if (op == end)
      return WalkResult::interrupt();
    columns += op.getSum() ? 0 : op.getType().getColumns();
    return WalkResult::advance();
  });
  return columns;
}

/// What a role allocates. No sums outlive their work loop, and its scales lie
/// behind them.
static int64_t countAllocated(RoleOp role) {
  int64_t most = kLeastColumns;
  for (WorkOp loop : role.getOps<WorkOp>()) {
    int64_t scales = 0;
    loop.walk([&](MmaOp op) {
      if (op.isScaled())
        scales = op.getScratch().getType().getDimSize(0) * kScaleColumns;
    });
    most = std::max(most, countColumns(loop) + scales);
  }
  return static_cast<int64_t>(llvm::PowerOf2Ceil(most));
}

Value KernelLowering::toTensorPointer(Int address) {
  auto type = getType<LLVM::LLVMPointerType>(
      static_cast<unsigned>(NVVM::NVVMMemorySpace::Tensor));
  return LLVM::IntToPtrOp::create(*this, type, i32(address));
}

/// The types and the shape of a product, as the instruction after `step` others
/// takes them.
static int64_t describe(MmaOp op, int64_t step) {
  constexpr int64_t kSumsInF32 = 1 << 4, kScalesInE8M0 = 1 << 23;
  auto getFormat = [](Value operand) -> int64_t {
    return isa<BFloat16Type, Float8E5M2Type, IntegerType>(
        getElementTypeOrSelf(operand));
  };
  int64_t word = getFormat(op.getLhs()) << 7 | getFormat(op.getRhs()) << 10 |
                 int64_t{op.getTransposeLhs()} << 15 |
                 int64_t{!op.getTransposeRhs()} << 16 |
                 op.getType().getColumns() / 8 << 17 |
                 op.getType().getRows() / 16 << 24;
  if (!op.isScaled())
    return word | kSumsInF32;
  // MXFP8 names the byte of each operand's word of scales. NVFP4 takes all
  // four.
  return op.isPacked() ? word : word | kScalesInE8M0 | step << 29 | step << 4;
}

/// Sums that pass through registers at each step, as those of attention do, are
/// better left there.
bool KernelLowering::fitsTensorMemory(RoleOp op) {
  bool multiplies = false, fits = true;
  op.walk([&](Operation *inner) {
    auto product = dyn_cast<MmaOp>(inner);
    multiplies |= product != nullptr;
    fits &= !isa<MmaSumOp>(inner) &&
            (!product || (!product.hasLhsInRegisters() &&
                          inner->getParentOfType<WorkOp>()));
  });
  return multiplies && fits && op.getWarps() <= 2 * kWarpgroupWarps &&
         op.getFirstWarpAttr().getInt() % kWarpgroupWarps == 0 &&
         countAllocated(op) <= kMostColumns;
}

Value KernelLowering::getProductBarrier(Int index) {
  return getShared(KernelOp::kReservedSharedBytes + index * 8);
}

void KernelLowering::syncTensorMemory() {
  using NVVM::Tcgen05FenceKind;
  NVVM::Tcgen05FenceOp::create(*this, Tcgen05FenceKind::BEFORE_THREAD_SYNC);
  syncRole();
  NVVM::Tcgen05FenceOp::create(*this, Tcgen05FenceKind::AFTER_THREAD_SYNC);
}

void KernelLowering::enterTensorMemory() {
  if (role.getWarps() > kWarpgroupWarps)
    warpInRole =
        warpInRole % kWarpgroupWarps * 2 + warpInRole / kWarpgroupWarps;
  Value word = getProductBarrier(kProductBarriers);
  when(equal(warpInRole, 0), [&] {
    NVVM::Tcgen05AllocOp::create(*this, word, i32(countAllocated(role)));
    NVVM::Tcgen05RelinquishAllocPermitOp::create(*this);
  });
  syncTensorMemory();
  tensorMemory = getUniform(LLVM::LoadOp::create(*this, getI32Type(), word));
  numProducts = createVariable();
}

void KernelLowering::leaveTensorMemory() {
  awaitProducts(0);
  syncTensorMemory();
  when(equal(warpInRole, 0), [&] {
    NVVM::Tcgen05DeallocOp::create(*this, toTensorPointer(tensorMemory),
                                   i32(countAllocated(role)));
  });
}

Int KernelLowering::getNumProducts() {
  return wrap(LLVM::LoadOp::create(*this, getI32Type(), numProducts));
}

void KernelLowering::awaitProducts(int64_t pending) {
  // No more than that can have started.
  if (pending >= kProductBarriers)
    return;
  Int last = getNumProducts() - (pending + 1);
  when(less(-1, last), [&] {
    await(getProductBarrier(last % kProductBarriers),
          last / kProductBarriers % 2);
  });
}

void KernelLowering::multiplyInTensorMemory(MmaOp op) {
  auto loop = op->getParentOfType<WorkOp>();
  Int sums =
      op.getSum() ? getInt(op.getSum()) : tensorMemory + countColumns(loop, op);
  // No warp may still wait at this product's barrier, or read its columns.
  awaitProducts(kProductBarriers - 1);
  if (op.isScaled())
    writeScales(op);
  syncTensorMemory();

  Int number = getNumProducts();
  auto start = [&] {
    Descriptor lhs(*this, getOperandStart(op, op.getLhs()),
                   !op.getTransposeLhs(), getPanelBytes(op.getLhs()),
                   multiplier);
    Descriptor rhs(*this, getOperandStart(op, op.getRhs()),
                   op.getTransposeRhs(), getPanelBytes(op.getRhs()),
                   multiplier);
    auto kind = op.getLhsType().getElementType().isFloat(8)
                    ? NVVM::Tcgen05MMAKind::F8F6F4
                    : NVVM::Tcgen05MMAKind::F16;
    Int scales = op.isScaled() ? copyScales(op, countColumns(loop)) : 0;
    int64_t depth = countElements(op.getLhsType(), kInstructionBytes);
    for (int64_t step : llvm::seq(op.getK() / depth)) {
      Value adds = less(0, op.getSum() ? 1 : step);
      if (op.isScaled())
        startScaled(op, step, scales,
                    {i32(sums), lhs.at(step), rhs.at(step),
                     i32(describe(op, step)), adds});
      else
        NVVM::Tcgen05MMAOp::create(
            *this, kind, NVVM::CTAGroupKind::CTA_1,
            NVVM::Tcgen05MMACollectorOp::DISCARD, /*aShift=*/false,
            toTensorPointer(sums), lhs.at(step), rhs.at(step),
            i32(describe(op, step)), adds, /*scaleInputD=*/Value(),
            /*disableOutputLane=*/Value());
    }
    NVVM::Tcgen05CommitOp::create(
        *this, getProductBarrier(number % kProductBarriers), Value());
  };
  when(equal(warpInRole, 0), [&] { onOneLane(start); });
  LLVM::StoreOp::create(*this, i32(number + 1), numProducts);
  mapping.map(op.getResult(), i32(sums));
}

/// The shape 16x256b gives a warp's 16 rows in the accumulators' layout.
Emitter::Values KernelLowering::loadFromTensorMemory(MmaResultOp op) {
  constexpr int64_t kLanes = 128, kLaneStride = 1 << 16, kWidest = 64;
  awaitProducts(static_cast<int64_t>(op.getPending()));
  syncWarp();
  NVVM::Tcgen05FenceOp::create(*this,
                               NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);

  Int first =
      getInt(op.getSum()) +
      warpInRole * (kLanes / role.getWarpsAttr().getInt() * kLaneStride);
  int64_t columns = op.getSum().getType().getColumns();
  int64_t width = std::gcd(columns, kWidest);
  Values sums;
  for (int64_t column = 0; column < columns; column += width) {
    Value words = NVVM::Tcgen05LdOp::create(
        *this, VectorType::get(width / 2, getI32Type()), /*pack=*/false,
        NVVM::Tcgen05LdStShape::SHAPE_16X256B, toTensorPointer(first + column),
        Value());
    sums.append(unpack(reinterpret(words, getF32Type())));
  }
  return getFields(pin(sums, "tcgen05.wait::ld.sync.aligned;"));
}
