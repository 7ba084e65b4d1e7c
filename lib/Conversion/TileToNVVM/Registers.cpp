//===- Registers.cpp - Register tiles as each thread's elements -----------===//

#include "KernelLowering.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

//===----------------------------------------------------------------------===//
// Vectors
//===----------------------------------------------------------------------===//

Value KernelLowering::extract(Value vector, int64_t index) {
  return LLVM::ExtractElementOp::create(*this, vector, i32(index));
}

Emitter::Values KernelLowering::unpack(Value vector) {
  Values elements;
  for (int64_t index :
       llvm::seq(cast<VectorType>(vector.getType()).getNumElements()))
    elements.push_back(extract(vector, index));
  return elements;
}

Value KernelLowering::pack(ArrayRef<Value> elements) {
  Value vector = LLVM::PoisonOp::create(
      *this, VectorType::get(std::ssize(elements), elements.front().getType()));
  for (auto [index, element] : llvm::enumerate(elements))
    vector = LLVM::InsertElementOp::create(*this, vector, element,
                                           i32(static_cast<int64_t>(index)));
  return vector;
}

Value KernelLowering::rearrange(Value vector, int64_t size,
                                function_ref<int64_t(int64_t)> pick) {
  auto mask = llvm::map_to_vector(llvm::seq(size), [&](int64_t index) {
    return static_cast<int32_t>(pick(index));
  });
  return LLVM::ShuffleVectorOp::create(*this, vector, vector, mask);
}

Value KernelLowering::splat(Value scalar, int64_t size) {
  return rearrange(pack(scalar), size, [](int64_t) { return 0; });
}

Value KernelLowering::reinterpret(Value vector, Type element) {
  auto type = cast<VectorType>(vector.getType());
  if (type.getElementType() == element)
    return vector;
  int64_t bits = type.getNumElements() * type.getElementTypeBitWidth();
  return LLVM::BitcastOp::create(
      *this, VectorType::get(bits / element.getIntOrFloatBitWidth(), element),
      vector);
}

//===----------------------------------------------------------------------===//
// Places in a tile
//===----------------------------------------------------------------------===//

KernelLowering::Place KernelLowering::getPlace(LayoutAttr layout) {
  return {layout.getWarpRows() == 1 ? 0 : warpInRole / layout.getWarpColumns(),
          warpInRole % layout.getWarpColumns(),
          layout.getLaneRows() == 1 ? 0 : lane / layout.getLaneColumns(),
          lane % layout.getLaneColumns()};
}

std::pair<Int, Int> KernelLowering::getFirstElement(RankedTensorType tile) {
  LayoutAttr layout = LayoutAttr::of(tile);
  Place place = getPlace(layout);
  Int row = 0, piece = 0;
  if (tile.getDimSize(0) > 1)
    row = place.warpRow * (tile.getDimSize(0) / layout.getWarpRows()) +
          place.laneRow;
  if (tile.getDimSize(1) > 1)
    piece = place.warpColumn * layout.getLaneColumns() + place.laneColumn;
  return {row, piece * layout.getVector()};
}

Value KernelLowering::getCoordinates(RankedTensorType tile, Lines lines,
                                     Int from) {
  ThreadElements own(tile);
  auto [row, column] = getFirstElement(tile);
  Int first = from + (lines == Lines::Rows ? row : column);
  Values coordinates;
  for (int64_t index : llvm::seq(own.count))
    coordinates.push_back(
        i32(first +
            (lines == Lines::Rows ? own.getRow(index) : own.getColumn(index))));
  return pack(coordinates);
}

void KernelLowering::lower(IotaOp op) {
  mapping.map(op.getTile(),
              getCoordinates(op.getType(), op.getLines(), keepInLoop(op)));
}

//===----------------------------------------------------------------------===//
// Other shapes and layouts
//===----------------------------------------------------------------------===//

void KernelLowering::lower(SliceOp op) {
  RankedTensorType part = op.getType();
  int64_t count = ThreadElements(part).count;
  int64_t first = op.getColumnAttr().getInt() * count / part.getDimSize(1);
  mapping.map(op.getTile(),
              rearrange(get(op.getSource()), count,
                        [&](int64_t index) { return first + index; }));
}

void KernelLowering::lower(BroadcastOp op) {
  ThreadElements wide(op.getType());
  auto source = dyn_cast<RankedTensorType>(op.getSource().getType());
  if (!source)
    return mapping.map(op.getTile(), splat(get(op.getSource()), wide.count));
  ThreadElements narrow(source);
  auto pick = [&](int64_t index) {
    return narrow.getIndex(wide.getOwnRow(index) % narrow.rows,
                           wide.getOwnColumn(index) % narrow.columns);
  };
  mapping.map(op.getTile(), rearrange(get(op.getSource()), wide.count, pick));
}

/// A count decides branches, in which a warp's lanes must stay together even if
/// its memory changes under them after a failure.
void KernelLowering::lower(ExtractOp op) {
  Value element = extract(get(op.getSource()), 0);
  bool isCount =
      op.getSource().getDefiningOp<LoadOp>() && op.getType().isInteger(32);
  mapping.map(op.getResult(), isCount ? i32(getUniform(element)) : element);
}

/// stmatrix writes 16x16 blocks of the accumulators' layout row by row, and
/// each lane then reads 16 bytes of a row. Both go through the 128-byte
/// swizzle, so neither has bank conflicts.
void KernelLowering::lower(RelayoutOp op) {
  constexpr int64_t kRows = 16, kPiecesPerRow = 8, kMatrices = 4;
  Int band = getSlotOffset(op.getScratch(), 0) +
             warpInRole * (kRows * kPiecesPerRow * kVectorBytes);
  Int ownLane = lane + keepInLoop(op);
  auto getPiece = [&](Int row, Int piece) {
    return getShared(band +
                     (row * kPiecesPerRow + (piece ^ (row % kPiecesPerRow))) *
                         kVectorBytes);
  };

  Value pairs = reinterpret(get(op.getSource()), getI32Type());
  syncWarp();
  for (int64_t block : llvm::seq(kMatrices)) {
    Values matrices;
    for (int64_t matrix : llvm::seq(kMatrices))
      matrices.push_back(extract(pairs, block * kMatrices + matrix));
    if (!target.isAmpere()) {
      NVVM::StMatrixOp::create(
          *this, getPiece(ownLane % kRows, ownLane / kRows + 2 * block),
          matrices, NVVM::MMALayout::row,
          getAttr<NVVM::LdStMatrixShapeAttr>(8, 8),
          NVVM::LdStMatrixEltType::B16);
      continue;
    }
    // Without that instruction, four lanes fill a row of each 8x8 matrix.
    for (int64_t matrix : llvm::seq(kMatrices)) {
      Value piece =
          getPiece(ownLane / 4 + matrix % 2 * 8, 2 * block + matrix / 2);
      LLVM::StoreOp::create(*this, matrices[matrix],
                            advance(piece, getI32Type(), ownLane % 4));
    }
  }
  syncWarp();

  auto type = VectorType::get(kVectorBytes / sizeof(int32_t), getI32Type());
  Values words;
  for (int64_t row = 0; row < kRows; row += kWarpSize / kPiecesPerRow)
    words.append(unpack(LLVM::LoadOp::create(
        *this, type,
        getPiece(row + ownLane / kPiecesPerRow, ownLane % kPiecesPerRow),
        kVectorBytes)));
  mapping.map(op.getTile(),
              reinterpret(pack(words), op.getType().getElementType()));
}
