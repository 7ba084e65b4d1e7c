//===- Scales.cpp - The scales of a tile of 8-bit products ----------------===//

#include "Scales.h"

#include "Operands.h"

#include "pkb/GraphBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::pkb;

/// A box lies in one block, or past the last. So only a scale for each row is
/// not one number.
Value Scales::load(int64_t side, Int step) {
  Value scales = gemm.getScales(side);
  ArrayRef<int64_t> shape = getShape(scales);
  int64_t axis = std::ssize(shape) - 2;
  IndexMap map{SmallVector<int64_t, 4>(shape.size(), 0), {-1, -1}, {0, 0}};
  Int block = 0;
  if (shape[axis] == getShape(gemm)[side]) {
    map.axes[side] = axis;
    map.steps[side] = 1;
  } else if (shape[axis] > 1) {
    block = min(box.origin[side] / ScaledGemmOp::kBlock, shape[axis] - 1);
  }
  Box at = map.apply(box).shift(axis, block).shift(axis + 1, step);
  return locateOperand(b.memory, scales)
      .load(b, axis > 0 ? at.shift(0, group) : at);
}

Value Scales::multiply(std::optional<Int> step) {
  SmallVector<Value, 2> tiles;
  for (int64_t side : {0, 1})
    if ((getShape(gemm.getScales(side)).back() > 1) == step.has_value())
      tiles.push_back(load(side, step.value_or(0)));
  if (tiles.empty())
    return nullptr;
  Value product = tiles.front();
  if (tiles.size() == 2) {
    product = widenTile(b, product, cast<RankedTensorType>(tiles[1].getType()));
    Value other =
        widenTile(b, tiles[1], cast<RankedTensorType>(product.getType()));
    product = arith::MulFOp::create(b, product, other);
  }
  return widenTile(b, product, box.getType(b.getF32Type()));
}

/// Two lanes share each row, so that all threads of the role take part.
Emitter::Values pkb::loadMicroscales(KernelEmitter &b, GemmOp gemm,
                                     const Footprint &tile, Int group,
                                     Int step) {
  constexpr int64_t kRows = tile::MmaOp::kScaledRows, kLanes = 2;
  auto phase = gemm->getParentOfType<PhaseOp>();
  int64_t count =
      getStepAlongK(gemm) / ScaledGemmOp::getBlock(gemm.getScales(0));
  auto layout = b.getAttr<tile::LayoutAttr>(
      getWarps(phase), 1, tile::kWarpSize / kLanes, kLanes, count / kLanes);
  Emitter::Values tiles;
  for (int64_t side : {0, 1}) {
    Value scales = gemm.getScales(side);
    Int first = step * count;
    Footprint at{tile[side], {first, getShape(scales).back() - first, count}};
    if (getShape(scales).size() > at.size())
      at.insert(at.begin(), {group, 1, 1});
    Box box(at, {std::max(phase.getTileAttr()[side], kRows), count}, layout);
    tiles.push_back(locateOperand(b.memory, scales).load(b, box));
  }
  return tiles;
}
