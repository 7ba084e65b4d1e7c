//===- TileGrid.cpp - How a phase cuts its tensor into items --------------===//

#include "pkb/TileGrid.h"

using namespace mlir;
using namespace mlir::pkb;

std::array<int64_t, 2> pkb::getRowsAndColumns(ArrayRef<int64_t> shape) {
  size_t rank = shape.size();
  return {rank > 1 ? shape[rank - 2] : 1, rank > 0 ? shape[rank - 1] : 1};
}

SmallVector<int64_t> pkb::getSuffixProducts(ArrayRef<int64_t> shape) {
  SmallVector<int64_t> products(shape.size() + 1, 1);
  for (size_t axis : llvm::reverse(llvm::seq(shape.size())))
    products[axis] = products[axis + 1] * shape[axis];
  return products;
}

TileGrid::TileGrid(PhaseOp phase)
    : shape(phase.getShape()), tile(shape.size(), 1) {
  for (auto [size, chosen] :
       llvm::zip(llvm::reverse(tile), llvm::reverse(*phase.getTile())))
    size = chosen;
  if (phase.getAnchor() == Anchor::Recurrence)
    tile.front() = shape.front();
  for (auto [size, tileSize] : llvm::zip_equal(shape, tile))
    counts.push_back(llvm::divideCeilSigned(size, tileSize));
}

TileGrid::TileGrid(SendOp send) {
  auto phase = send->getParentOfType<PhaseOp>();
  shape.assign(phase.getRoot(phase.getResultNumber(send)).getType().getShape());
  TileGrid items(phase);
  for (auto [size, axis] : llvm::zip_equal(shape, phase.getFrame(send))) {
    bool isWhole = axis >= 0 && size == items.shape[axis];
    tile.push_back(isWhole ? items.tile[axis] : 1);
    counts.push_back(llvm::divideCeilSigned(size, tile.back()));
  }
}
