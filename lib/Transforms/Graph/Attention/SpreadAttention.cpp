//===- SpreadAttention.cpp - Attention of few queries to many keys --------===//

#include "../Simplify/Simplify.h"
#include "Masks.h"

#include "pkb/Machine.h"
#include "pkb/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SPREADATTENTIONPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// The queries of a tile, and the keys of a step.
constexpr int64_t kTileQueries = 64, kStepKeys = 128;

static std::array<int64_t, 4> getSizes(Value tensor) {
  ArrayRef<int64_t> shape = getShape(tensor);
  return {shape[0], shape[1], shape[2], shape[3]};
}

/// `op` again, on other operands.
static AttentionOp attend(GraphBuilder &b, AttentionOp op, Value query,
                          Value key, Value value, Value mask, Value lengths) {
  return AttentionOp::create(
      b, query.getType(), getStatisticsType(query.getType()), query, key, value,
      mask, lengths, op.getScaleAttr(), IntegerAttr());
}

static void replace(GraphBuilder &b, AttentionOp op, Value output,
                    Value logSumExp) {
  op->replaceAllUsesWith(
      ValueRange{b.reshape(output, getShape(op.getOutput())),
                 b.reshape(logSumExp, getShape(op.getLogSumExp()))});
  op.erase();
}

/// The heads that share a key become more queries of one head.
static void stackHeads(AttentionOp op) {
  auto [batches, heads, queries, size] = getSizes(op.getQuery());
  int64_t keyHeads = getShape(op.getKey())[1],
          rows = heads / keyHeads * queries;
  if (op.getDiagonal() || heads == keyHeads || 2 * queries > kTileQueries)
    return;
  auto b = GraphBuilder::decomposing(op);
  Value mask = op.getMask();
  if (mask && getShape(mask)[1] * getShape(mask)[2] > 1) {
    int64_t masks = getShape(mask).front(), keys = getShape(mask).back();
    mask = b.reshape(b.broadcast(mask, {masks, heads, queries, keys}),
                     {masks, keyHeads, rows, keys});
  }
  Value query = b.reshape(op.getQuery(), {batches, keyHeads, rows, size});
  AttentionOp stacked =
      attend(b, op, query, op.getKey(), op.getValue(), mask, op.getLengths());
  replace(b, op, stacked.getOutput(), stacked.getLogSumExp());
}

/// Into how many pieces to cut the keys, so that each SM gets a tile.
static int64_t countPieces(AttentionOp op, int64_t sms) {
  // The merge takes as long as a few steps.
  constexpr int64_t kLeastSteps = 2, kLeastSavedSteps = 8;
  auto [batches, heads, keys, size] = getSizes(op.getKey());
  if (op.getDiagonal() || keys % kStepKeys != 0 ||
      getShape(op.getQuery())[1] != heads ||
      getShape(op.getQuery())[2] > kTileQueries)
    return 1;
  int64_t steps = keys / kStepKeys;
  int64_t pieces = std::min(sms / (batches * heads), steps / kLeastSteps);
  while (pieces > 1 && steps % pieces != 0)
    --pieces;
  return pieces > 1 && steps - steps / pieces >= kLeastSavedSteps ? pieces : 1;
}

/// Each piece of each head becomes a batch. Their results
/// are then weighed by their shares of the softmax's sum.
static void cutKeys(AttentionOp op, int64_t sms) {
  int64_t pieces = countPieces(op, sms);
  if (pieces == 1)
    return;
  auto [batches, heads, queries, size] = getSizes(op.getQuery());
  int64_t all = batches * heads, keys = getShape(op.getKey())[2];
  auto b = GraphBuilder::decomposing(op);
  int64_t length = keys / pieces;
  auto cut = [&](Value tensor) {
    return b.reshape(tensor, {all * pieces, 1, length, size});
  };
  Value mask = op.getMask(), lengths = op.getLengths();
  if (mask) {
    int64_t rows = getShape(mask)[2];
    mask = b.reshape(b.broadcast(mask, {batches, heads, rows, keys}),
                     {all, rows, pieces, length});
    mask = b.reshape(b.transpose(mask, {0, 2, 1, 3}),
                     {all * pieces, 1, rows, length});
  }
  if (lengths) {
    Value starts = b.apply<arith::MulIOp>(
        countAlong(b, {batches, heads, pieces}, 2, b.getI32Type()),
        b.constant(lengths, static_cast<double>(length)));
    lengths = b.apply<arith::MaxSIOp>(lengths, b.constant(lengths, 0));
    lengths =
        b.apply<arith::SubIOp>(b.reshape(lengths, {batches, 1, 1}), starts);
    lengths = b.reshape(lengths, all * pieces);
  }
  Value query = b.broadcast(b.reshape(op.getQuery(), {all, 1, queries, size}),
                            {all, pieces, queries, size});
  query = b.reshape(query, {all * pieces, 1, queries, size});
  Value key = cut(op.getKey());
  AttentionOp parts =
      attend(b, op, query, key, cut(op.getValue()), mask, lengths);

  auto byQuery = [&](Value tensor, int64_t columns) {
    return b.transpose(b.reshape(tensor, {all, pieces, queries, columns}),
                       {0, 2, 1, 3});
  };
  Value outputs = b.convert(byQuery(parts.getOutput(), size), b.getF32Type());
  Value sums = b.broadcast(byQuery(parts.getLogSumExp(), 1), getShape(outputs));
  // These bounds give zeros for a query that sees no key.
  using Limits = std::numeric_limits<float>;
  Value peaks = b.apply<arith::MaximumFOp>(b.reduce(Reduction::Max, sums, 2),
                                           b.constant(sums, Limits::lowest()));
  Value weights = b.apply<math::ExpOp>(b.apply<arith::SubFOp>(sums, peaks));
  Value totals = b.reduce(Reduction::Sum, weights, 2);
  Value weighed =
      b.reduce(Reduction::Sum, b.apply<arith::MulFOp>(weights, outputs), 2);
  Value output = b.apply<arith::DivFOp>(
      weighed,
      b.apply<arith::MaximumFOp>(totals, b.constant(sums, Limits::min())));
  Value logSumExp = b.apply<arith::AddFOp>(peaks, b.apply<math::LogOp>(totals));
  output = b.convert(output, getElementTypeOrSelf(query));
  replace(b, op, output, b.slice(logSumExp, 3, 0, 1));
}

namespace {
struct SpreadAttention : pkb::impl::SpreadAttentionPassBase<SpreadAttention> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<int64_t> sms = getSMsPerRank(machine, getOperation());
    if (failed(sms))
      return signalPassFailure();
    getOperation().walk(replaceMaskByLengths);
    getOperation().walk(stackHeads);
    getOperation().walk([&](AttentionOp op) { cutKeys(op, *sms); });
    eraseDeadOps(getOperation().front());
  }
};
} // namespace
