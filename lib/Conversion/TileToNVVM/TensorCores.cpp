//===- TensorCores.cpp - TMA loads and wgmma products ---------------------===//
//
// A slot of shared memory is cut into panels whose rows are 128 bytes each, in
// the 128-byte swizzle. One TMA box fills one panel.
//
//===----------------------------------------------------------------------===//

#include "KernelLowering.h"

#include "pkb/Machine.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

constexpr int64_t kRowBytes = hopper::kSwizzleBytes;
/// The rows of one wgmma instruction, and the bytes that it advances along K.
constexpr int64_t kWgmmaRows = 64, kWgmmaBytes = 32;

static int64_t getPanelBytes(Value shared) {
  return cast<MemRefType>(shared.getType()).getDimSize(1) * kRowBytes;
}

Int KernelLowering::getSlotOffset(Value shared, Int slot) {
  auto declaration = shared.getDefiningOp<SharedOp>();
  return declaration.getOffsetAttr().getInt() +
         slot * (declaration.getBytes() / declaration.getType().getDimSize(0));
}

void KernelLowering::lower(CopyAsyncOp op) {
  Int slot = getInt(op.getSlot());
  int64_t columns = countElements(op.getShared().getType(), kRowBytes);
  int64_t panels = op.getShared().getType().getDimSize(2) / columns;
  when(equal(warpInRole, 0), [&] {
    onOneLane([&] {
      for (int64_t panel : llvm::seq(panels)) {
        Value target = getShared(getSlotOffset(op.getShared(), slot) +
                                 panel * getPanelBytes(op.getShared()));
        Values corner{i32(getInt(op.getColumn()) + panel * columns),
                      get(op.getRow())};
        if (op.getBatch())
          corner.push_back(get(op.getBatch()));
        NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
            *this, target, getParameter(op), corner,
            getBarrier(op.getBarriers(), slot), /*im2colOffsets=*/ValueRange(),
            /*multicastMask=*/Value(), /*l2CacheHint=*/Value(),
            NVVM::TMALoadMode::TILE, /*isCTAOnly=*/true, /*group=*/nullptr,
            /*predicate=*/Value());
      }
    });
  });
}

namespace {
/// How wgmma finds an operand. Its fields count units of 16 bytes.
class Descriptor {
public:
  /// K runs either along the rows of one panel, or, with 16-bit elements,
  /// down the rows of several.
  Descriptor(Emitter &b, Value start, bool isKContiguous, int64_t panelBytes)
      : b(b),
        stepBytes(isKContiguous ? kWgmmaBytes : kWgmmaBytes / 2 * kRowBytes) {
    constexpr int64_t kAddressRange = 1 << 18, kSwizzle128 = int64_t{1} << 62;
    int64_t leading = isKContiguous ? 1 : panelBytes / kUnit;
    int64_t stride = 8 * kRowBytes / kUnit;
    Int address = b.wrap(LLVM::PtrToIntOp::create(b, b.getI32Type(), start));
    first = (address % kAddressRange / kUnit).widen() +
            (kSwizzle128 | stride << 32 | leading << 16);
  }

  /// The operand of the instruction that follows `step` others along K.
  Value at(int64_t step) const {
    return b.i64(first + step * stepBytes / kUnit);
  }

private:
  static constexpr int64_t kUnit = 16;

  Emitter &b;
  int64_t stepBytes;
  Int first;
};
} // namespace

void KernelLowering::lower(MmaOp op) {
  Int slot = getInt(op.getSlot());
  // A warpgroup's 64 rows are 64 rows of the one panel, or a panel of 64 rows.
  Int own = warpInRole / hopper::kWarpgroupWarps * (kWgmmaRows * kRowBytes);
  Descriptor lhs(*this, getShared(getSlotOffset(op.getLhs(), slot) + own),
                 !op.getTransposeLhs(), getPanelBytes(op.getLhs()));
  Descriptor rhs(*this, getShared(getSlotOffset(op.getRhs(), slot)),
                 op.getTransposeRhs(), getPanelBytes(op.getRhs()));

  using namespace NVVM;
  int64_t depth = countElements(op.getLhs().getType(), kWgmmaBytes);
  auto shape = getAttr<MMAShapeAttr>(
      kWgmmaRows, static_cast<int>(op.getType().getColumns()), depth);
  auto getElement = [](TypedValue<MemRefType> operand) {
    Type element = operand.getType().getElementType();
    if (element.isFloat(8))
      return isa<Float8E5M2Type>(element) ? WGMMATypes::e5m2 : WGMMATypes::e4m3;
    return element.isBF16() ? WGMMATypes::bf16 : WGMMATypes::f16;
  };
  auto getLayout = [](bool transposed) {
    return transposed ? MMALayout::col : MMALayout::row;
  };
  Type type = convertType(op.getType());
  Value sum =
      op.getSum() ? get(op.getSum()) : LLVM::UndefOp::create(*this, type);

  WgmmaFenceAlignedOp::create(*this);
  for (int64_t step : llvm::seq(op.getK() / depth))
    sum = WgmmaMmaAsyncOp::create(
        *this, type, sum, lhs.at(step), rhs.at(step), shape,
        getElement(op.getLhs()), getElement(op.getRhs()), WGMMATypes::f32,
        op.getSum() || step > 0 ? WGMMAScaleOut::one : WGMMAScaleOut::zero,
        WGMMAScaleIn::one, WGMMAScaleIn::one, getLayout(op.getTransposeLhs()),
        getLayout(op.getTransposeRhs()), /*satfinite=*/nullptr);
  WgmmaGroupSyncAlignedOp::create(*this);
  mapping.map(op.getResult(), sum);
}

void KernelLowering::lower(MmaWaitOp op) {
  NVVM::WgmmaWaitGroupSyncOp::create(*this, op.getPending());
}

/// NVVM's wait has no operands, so LLVM could move reads of the sums above it.
/// As assembly it takes them and gives them back.
void KernelLowering::lower(MmaResultOp op) {
  Value sum = get(op.getSum());
  size_t count = cast<LLVM::LLVMStructType>(sum.getType()).getBody().size();
  auto getElements = [&](Value fields) {
    return llvm::map_to_vector(llvm::seq<int64_t>(count), [&](int64_t index) {
      return Value(LLVM::ExtractValueOp::create(*this, fields, index));
    });
  };
  SmallVector<std::string> constraints(count, "=f");
  for (size_t index : llvm::seq(count))
    constraints.push_back(std::to_string(index));
  constraints.emplace_back("~{memory}");

  Value done = assemble(sum.getType(), getElements(sum),
                        "wgmma.wait_group.sync.aligned 0;", constraints);
  mapping.map(op.getTile(), pack(getElements(done)));
}
