//===- Microscales.cpp - The scales of MXFP8 and NVFP4 --------------------===//
//
// tcgen05 reads scales from tensor memory, in words of four that are neighbours
// along K. A *sheet* is a word for each of 128 rows of an operand. It takes 4
// columns, and each quarter of the lanes has a copy:
//
//              column 0   column 1   column 2   column 3
//   lane 0     row 0      row 32     row 64     row 96
//   lane 1     row 1      row 33     row 65     row 97
//   ...
//
// The role writes the sheets to shared memory just as they are drawn here, and
// the thread that starts the product first copies them across. The left
// operand's come first. Those of an operand go down its rows, and then along K.
//
// Products take turns in the slots of both memories, so one's scales travel
// while the one before it runs.
//
//===----------------------------------------------------------------------===//

#include "KernelLowering.h"
#include "Panels.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

constexpr int64_t kWordBytes = 4, kSheetRows = MmaOp::kScaledRows;
constexpr int64_t kSheetBytes = kSheetRows * kWordBytes;
constexpr int64_t kSheetColumns = kSheetRows / kWarpSize;

static RankedTensorType getScalesType(MmaOp op, int side) {
  return cast<RankedTensorType>(op.getScales()[side].getType());
}

static int64_t countSheets(MmaOp op, int side) {
  return getScalesType(op, side).getNumElements() / kSheetBytes;
}

/// The first sheet of a `word` of the left (0) or right (1) operand's rows.
static Int findSheet(MmaOp op, int side, Int word) {
  return word * (getScalesType(op, side).getDimSize(0) / kSheetRows) +
         (side == 0 ? 0 : countSheets(op, 0));
}

Int KernelLowering::getScaleSlot(MmaOp op) {
  return getNumProducts() % op.getScratch().getType().getDimSize(0);
}

/// The role must then meet at its barrier.
void KernelLowering::writeScales(MmaOp op) {
  awaitProducts(op.getScratch().getType().getDimSize(0) - 1);
  Int slot = getSlotOffset(op.getScratch(), getScaleSlot(op));
  for (int side : {0, 1}) {
    Value bytes = get(op.getScales()[side]);
    // The hardware's e4m3 scales must have a zero in place of a sign.
    if (op.isPacked())
      bytes = arith::AndIOp::create(
          *this, bytes, getFilled(bytes.getType(), getI8IntegerAttr(INT8_MAX)));
    ThreadElements own(getScalesType(op, side));
    int64_t run = std::min(own.vector, kWordBytes);
    Values runs = unpack(reinterpret(bytes, getIntegerType(8 * run)));
    auto [firstRow, firstColumn] = getFirstElement(getScalesType(op, side));
    for (int64_t index : llvm::seq(std::ssize(runs))) {
      Int row = firstRow + own.getRow(index * run);
      Int column = firstColumn + own.getColumn(index * run);
      Int sheet = findSheet(op, side, column / kWordBytes) + row / kSheetRows;
      Int word = row % kWarpSize * kSheetColumns + row % kSheetRows / kWarpSize;
      LLVM::StoreOp::create(*this, runs[index],
                            getShared(slot + sheet * kSheetBytes +
                                      word * kWordBytes + column % kWordBytes));
    }
  }
  NVVM::FenceProxyOp::create(
      *this, NVVM::ProxyKind::async_shared,
      getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
}

/// Returns where they go, in the slots from `firstColumn` on. A product that
/// the same thread starts later sees them without a wait.
Int KernelLowering::copyScales(MmaOp op, int64_t firstColumn) {
  Int slot = getScaleSlot(op);
  Int from = getSlotOffset(op.getScratch(), slot);
  Int to = tensorMemory + firstColumn + slot * kScaleColumns;
  for (int64_t sheet : llvm::seq(countSheets(op, 0) + countSheets(op, 1)))
    NVVM::Tcgen05CpOp::create(
        *this, NVVM::Tcgen05CpShape::SHAPE_32x128b, NVVM::CTAGroupKind::CTA_1,
        NVVM::Tcgen05CpMulticast::WARPX4, /*srcFormat=*/nullptr,
        toTensorPointer(to + sheet * kSheetColumns),
        Descriptor::ofNarrowRows(*this, getShared(from + sheet * kSheetBytes)));
  return to;
}

/// `operands` are the sums, both descriptors, the instruction's word, and
/// whether it adds. NVVM's op spells NVFP4's blocks as only PTX 8.8 does, which
/// the ptxas of CUDA 12.8 cannot read.
void KernelLowering::startScaled(MmaOp op, int64_t step, Int scales,
                                 ValueRange operands) {
  Values all(operands);
  for (int side : {0, 1})
    all.push_back(i32(scales + findSheet(op, side, op.isPacked() ? step : 0) *
                                   kSheetColumns));
  assemble(Type(), all,
           llvm::formatv("tcgen05.mma.cta_group::1.kind::{0}.block_scale."
                         "scale_vec::{1}X [$0], $1, $2, $3, [$5], [$6], $4;",
                         op.isPacked() ? "mxf4nvf4" : "mxf8f6f4",
                         op.isPacked() ? kWordBytes : 1),
           {"r", "l", "l", "r", "b", "r", "r", "~{memory}"});
}
