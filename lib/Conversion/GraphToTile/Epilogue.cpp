//===- Epilogue.cpp - The rest of a phase, on a tile's products -----------===//

#include "Epilogue.h"

#include "EarlyLoads.h"
#include "Expression.h"

#include "pkb/GraphBuilder.h"
#include "pkb/Machine.h"
#include "pkb/Rounding.h"
#include "pkb/Traffic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::pkb;
using hopper::kSwizzleElements;

static Value zeroUnless(Emitter &b, Value condition, Value tile) {
  auto type = cast<RankedTensorType>(tile.getType());
  Value zero =
      arith::ConstantOp::create(b, b.getZeroAttr(type.getElementType()));
  Value mask = widenTile(b, condition, type), zeros = widenTile(b, zero, type);
  return arith::SelectOp::create(b, mask, tile, zeros);
}

/// Whether the phase loads a tensor as large as its products, and two slices of
/// all such fit, with what it stores, in the registers that rounding the sums
/// sets free.
static bool shouldLoadAhead(PhaseOp phase) {
  constexpr int64_t kMaxLoaded = 4, kMaxMoved = 8;
  Traffic traffic(phase);
  return traffic.streamed > 0 && traffic.streamed <= kMaxLoaded &&
         traffic.streamed + traffic.stored <= kMaxMoved;
}

void pkb::emitEpilogue(KernelEmitter &b, ArrayRef<GemmOp> gemms,
                       const Footprint &tile, const Band &band,
                       ValueRange products, Value scratch) {
  auto phase = gemms.front()->getParentOfType<PhaseOp>();
  ArrayRef<int64_t> shape = phase.getShape();
  Type element = getElementTypeOrSelf(scratch);
  int64_t warps = getWarps(phase), width = getShape(products.front()).back();
  int64_t slices = llvm::divideCeilSigned(
      std::min(phase.getTileAttr()[1], shape.back()), kSwizzleElements);
  Box narrow = band.clip(
      b, Box(tile, {phase.getTileAttr()[0], kSwizzleElements},
             tile::LayoutAttr::getAccumulator(b.getContext(), warps)));
  Box wide = narrow;
  wide.layout = tile::LayoutAttr::getCoalesced(b.getContext(), warps);
  Sinks sinks(b, phase, tile);

  auto round = [&](int64_t slice) {
    int64_t column = slice * kSwizzleElements;
    Expression sums(b, narrow.advance(1, slice, shape));
    for (auto [gemm, product] :
         llvm::zip(gemms, products.drop_front(column / width * gemms.size()))) {
      Value part = tile::SliceOp::create(b, narrow.getType(b.getF32Type()),
                                         product, column % width);
      if (findLateRounding(gemm))
        sums.bind(findWidening(gemm)->getResult(0), part);
      else
        sums.bind(GemmOp(gemm), castTile(b, part, element));
    }
    return llvm::map_to_vector(gemms, [&](GemmOp gemm) {
      Value rounded = tile::RelayoutOp::create(
          b, wide.getType(element), sums.evaluate(getRounded(gemm)), scratch);
      // Past the last group, the one step has multiplied whatever was there.
      return gemm.groupsRows() ? zeroUnless(b, b.less(0, band.depth), rounded)
                               : rounded;
    });
  };
  auto write = [&](int64_t slice, ValueRange rounded) {
    Expression expression(b, wide.advance(1, slice, shape));
    for (auto [gemm, part] : llvm::zip_equal(gemms, rounded))
      expression.bind(getRounded(gemm), part);
    sinks.write(expression);
  };

  if (!shouldLoadAhead(phase)) {
    for (int64_t slice : llvm::seq(slices))
      write(slice, round(slice));
    return;
  }
  // A slice's loads travel while the one before it is worked on.
  auto getLastOp = [&] { return &b.getInsertionBlock()->back(); };
  Operation *previous = getLastOp();
  auto rounded = llvm::map_to_vector(llvm::seq(slices), round);
  for (auto [slice, parts] : llvm::zip_equal(llvm::seq(slices), rounded))
    loadBefore(std::exchange(previous, getLastOp())->getNextNode(), b,
               [&] { write(slice, parts); });
}
