//===- GemmLoops.cpp - The main loops of GEMMs ----------------------------===//

#include "Expression.h"
#include "GemmPipeline.h"
#include "Scales.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::pkb;

/// The main loop. A stage is given back once the products of the next one are
/// under way, so the tensor cores never run dry.
Emitter::Values GemmPipeline::multiply(const Band &band, Int &turn) {
  auto type = tile::AccumulatorType::get(b.getContext(), rows, columns);
  auto startProducts = [&](const InnerLoop &loop, Int turn, ValueRange sums) {
    stages.awaitFull(turn);
    Emitter::Values carried{b.i32(turn)};
    for (GemmOp gemm : loop.getGemms())
      carried.push_back(tile::MmaOp::create(
          b, type, getStages(loop, {gemm, 0}), gemm.getTransposeLhs(),
          getStages(loop, {gemm, 1}), gemm.getTransposeRhs(),
          stages.getSlot(turn),
          sums.empty() ? Value() : sums[carried.size() - 1]));
    return carried;
  };
  Emitter::Values last = startProducts(loops.front(), turn, {});
  for (const InnerLoop &loop : loops) {
    auto advance = [&](Int, ValueRange carried) {
      Int previous = b.wrap(carried[0]);
      auto next =
          startProducts(loop, stages.next(previous), carried.drop_front());
      tile::MmaWaitOp::create(b, loop.getGemms().size());
      stages.markEmpty(previous);
      return next;
    };
    last =
        b.forRange(getLeastSteps(loop), countSteps(loop, band), last, advance);
  }
  return takeProducts(last, turn);
}

/// Ends a main loop, whose `last` step gave its turn and then its sums.
Emitter::Values GemmPipeline::takeProducts(ValueRange last, Int &turn) {
  auto tileType = RankedTensorType::get(
      {rows, columns}, b.getF32Type(),
      tile::LayoutAttr::getAccumulator(b.getContext(), warps));
  Emitter::Values products;
  for (Value sum : llvm::drop_begin(last))
    products.push_back(tile::MmaResultOp::create(b, tileType, sum));
  stages.markEmpty(b.wrap(last[0]));
  turn = stages.next(b.wrap(last[0]));
  return products;
}

/// A tensor core's sums of 8-bit products keep only about 14 bits. So each step
/// starts its own, which then join the totals in f32, times the step's scales.
/// The tensor cores serve one warpgroup while the other does that.
///
/// Returns the totals of each block of columns. The blocks take turns in the
/// registers of a step's sums, and share the left operand's stage.
Emitter::Values GemmPipeline::multiplyScaled(const Footprint &tile,
                                             const Band &band, Int &turn) {
  const InnerLoop &loop = loops.front();
  GemmOp gemm = loop.getGemms().front();
  int64_t blocks = countBlocks({gemm, 1});
  Box box(tile, {rows, getWidth()},
          tile::LayoutAttr::getAccumulator(b.getContext(), warps));
  RankedTensorType type = box.getType(b.getF32Type());
  auto getScales = [&](int64_t block) {
    return Scales(b, gemm, box.advance(1, block, phase.getShape()), band.group);
  };

  auto addStep = [&](Int count, ValueRange carried) {
    Int turn = b.wrap(carried[0]);
    stages.awaitFull(turn);
    Emitter::Values next{b.i32(stages.next(turn))};
    for (int64_t block : llvm::seq(blocks)) {
      Value started = tile::MmaOp::create(
          b, tile::AccumulatorType::get(b.getContext(), rows, getWidth()),
          getStages(loop, {gemm, 0}), /*transpose_lhs=*/false,
          getStages(loop, {gemm, 1}, block), /*transpose_rhs=*/true,
          stages.getSlot(turn), /*sum=*/nullptr);
      Value factors = getScales(block).ofStep(count);
      Value sums = tile::MmaResultOp::create(b, type, started);
      if (block + 1 == blocks)
        stages.markEmpty(turn);
      Value totals = carried[1 + block];
      next.push_back(factors ? math::FmaOp::create(b, sums, factors, totals)
                             : Value(arith::AddFOp::create(b, sums, totals)));
    }
    return next;
  };
  Emitter::Values totals(
      blocks,
      widenTile(b, arith::ConstantOp::create(b, b.getF32FloatAttr(0)), type));
  totals.insert(totals.begin(), b.i32(turn));
  totals = b.forRange(0, countSteps(loop, band), totals, addStep);
  turn = b.wrap(totals.front());
  totals.erase(totals.begin());
  for (auto [block, total] : llvm::zip(llvm::seq(blocks), totals))
    if (Value factors = getScales(block).ofAllSteps())
      total = arith::MulFOp::create(b, total, factors);
  return totals;
}

/// The main loop again, but each product takes its scales along. Those of the
/// next step are on their way meanwhile. The first stage tells that the load
/// role has waited for them all.
Emitter::Values GemmPipeline::multiplyMicroscaled(const Footprint &tile,
                                                  const Band &band, Int &turn) {
  const InnerLoop &loop = loops.front();
  GemmOp gemm = loop.getGemms().front();
  Value scratch = b.declare<tile::SharedOp>(
      tile::MmaOp::getScratchType(b.getContext()), IntegerAttr());
  auto loadScales = [&](Int step) {
    return loadMicroscales(b, gemm, tile, band.group, step);
  };
  auto startProduct = [&](Int step, Int turn, Value sum, ValueRange scales) {
    Emitter::Values next = loadScales(step + 1);
    sum = tile::MmaOp::create(
        b, tile::AccumulatorType::get(b.getContext(), rows, columns),
        getStages(loop, {gemm, 0}), /*transpose_lhs=*/false,
        getStages(loop, {gemm, 1}), /*transpose_rhs=*/true,
        stages.getSlot(turn), sum, scales, scratch);
    return Emitter::Values{b.i32(turn), sum, next[0], next[1]};
  };
  auto advance = [&](Int step, ValueRange carried) {
    Int previous = b.wrap(carried[0]), turn = stages.next(previous);
    stages.awaitFull(turn);
    auto next = startProduct(step, turn, carried[1], carried.drop_front(2));
    tile::MmaWaitOp::create(b, 1);
    stages.markEmpty(previous);
    return next;
  };
  stages.awaitFull(turn);
  Emitter::Values last = startProduct(0, turn, nullptr, loadScales(0));
  last = b.forRange(1, countSteps(loop, band), last, advance);
  return takeProducts(ValueRange(last).take_front(2), turn);
}
