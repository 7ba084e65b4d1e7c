//===- SplitReductions.cpp - Spreads long reductions over blocks ----------===//

#include "Splitting.h"

#include "pkb/Passes.h"
#include "pkb/TileGrid.h"
#include "pkb/Traffic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SPLITREDUCTIONSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using llvm::divideCeilSigned;

/// A split costs a second phase, so the rows must also be long enough to repay
/// that.
static bool hasTooFewRows(ArrayRef<int64_t> shape, int64_t sms) {
  constexpr int64_t kLongRow = 32768;
  return shape.back() > kLongRow &&
         2 * llvm::product_of(shape.drop_back()) < sms;
}

bool pkb::shouldSplitRows(ArrayRef<int64_t> shape, int64_t sms) {
  // Beyond this, L2 has lost a row by the time that its block comes back to it.
  constexpr int64_t kLongestCachedRow = 65536;
  return shape.back() > kLongestCachedRow || hasTooFewRows(shape, sms);
}

Value pkb::viewChunks(GraphBuilder &b, Value tensor, int64_t first,
                      int64_t count, int64_t length) {
  SmallVector<int64_t> shape(getShape(tensor).drop_back());
  Value run = b.slice(tensor, std::ssize(shape), first, count * length);
  shape.append({count, length});
  return b.reshape(run, shape);
}

static int64_t chooseRowChunk(ArrayRef<int64_t> shape, int64_t sms) {
  constexpr int64_t kItemsPerSM = 32, kLongestChunk = 32768;
  int64_t share = llvm::product_of(shape) / (kItemsPerSM * sms);
  return std::clamp(floorToPowerOf2(share), kHeldChunk, kLongestChunk);
}

/// The rows in a step of a phase that reduces both ways. Four warps then hold
/// up to 24 elements in each thread.
static int64_t countCrossedRows(int64_t columns) {
  constexpr int64_t kStepElements = 3072;
  return floorToPowerOf2(kStepElements / columns);
}

int64_t pkb::countCrossedBlocks(int64_t columns) {
  constexpr int64_t kElementsPerSM = 9216, kNarrowRow = 512;
  // Each block leaves sums, which narrow rows give the second stage too few
  // blocks for.
  int64_t most = columns <= kNarrowRow ? 3 : 4;
  return std::clamp<int64_t>(
      kElementsPerSM / (countCrossedRows(columns) * columns), 1, most);
}

/// An item of such a phase leaves a whole row of partial results. So there is
/// at most one for each block, and fewer unless each gets a few rows.
static int64_t chooseCrossedChunk(ArrayRef<int64_t> shape, int64_t sms) {
  constexpr int64_t kLeastRows = 3;
  auto [rows, columns] = getRowsAndColumns(shape);
  int64_t matrices = llvm::product_of(shape.drop_back(2));
  int64_t blocks = std::clamp<int64_t>(matrices * rows / (kLeastRows * sms), 1,
                                       countCrossedBlocks(columns));
  int64_t items = std::max<int64_t>(blocks * sms / matrices, 1);
  int64_t chunk = std::max<int64_t>(divideCeilSigned(rows, items), 2);
  int64_t step = std::min(countCrossedRows(columns), floorToPowerOf2(chunk));
  return divideCeilSigned(chunk, step) * step;
}

/// Short columns stay whole, since narrow tiles spread them well enough.
static std::optional<int64_t> chooseColumnChunk(ArrayRef<int64_t> shape,
                                                int64_t sms) {
  constexpr int64_t kShortColumn = 1024, kTileColumns = 512, kItemsPerSM = 32,
                    kLeastElements = 16384, kLeastChunk = 128;
  auto [rows, columns] = getRowsAndColumns(shape);
  int64_t tiles = llvm::product_of(shape.drop_back(2)) *
                  divideCeilSigned(columns, kTileColumns);
  int64_t chunks = divideCeilSigned(kItemsPerSM * sms, tiles);
  auto chunk = static_cast<int64_t>(
      llvm::PowerOf2Ceil(std::max({divideCeilSigned(rows, chunks),
                                   kLeastElements / columns, kLeastChunk})));
  if (rows <= std::max(kShortColumn, chunk))
    return std::nullopt;
  return chunk;
}

static void split(ReduceAxisOp op, int64_t chunk) {
  auto b = GraphBuilder::decomposing(op);
  int64_t axis = op.getAxisAttr().getInt();
  Value parts = b.reduce(op.getKind(), op.getSource(), axis, chunk);
  if (getShape(parts)[axis] > 1)
    parts = b.reduce(op.getKind(), parts, axis);
  op.replaceAllUsesWith(parts);
  op.erase();
}

/// Each chunk's own sums so far, plus the totals of the chunks before it.
static void split(CumsumOp op) {
  auto b = GraphBuilder::decomposing(op);
  Value input = op.getInput();
  SmallVector<int64_t> shape(getShape(input));
  int64_t axis = std::ssize(shape) - 1;
  int64_t count = shape.back() / kHeldChunk, left = shape.back() % kHeldChunk;
  auto scan = [&](Value rows) -> Value {
    return CumsumOp::create(b, rows, getShape(rows).size() - 1);
  };
  auto add = [&](Value x, Value y) {
    return isa<FloatType>(getElementTypeOrSelf(x))
               ? b.apply<arith::AddFOp>(x, y)
               : b.apply<arith::AddIOp>(x, y);
  };

  Value chunks = viewChunks(b, input, 0, count, kHeldChunk);
  Value totals = b.reduce(Reduction::Sum, chunks, axis + 1);
  Value ends = scan(b.reshape(totals, getShape(totals).drop_back()));
  shape.back() = 1;
  Value nothing = b.broadcast(b.constant(input, -0.0), shape);
  Value starts = b.concat({nothing, b.slice(ends, axis, 0, count - 1)}, axis);
  starts = b.reshape(starts, getShape(totals));

  shape.back() = count * kHeldChunk;
  SmallVector<Value> parts{b.reshape(add(starts, scan(chunks)), shape)};
  if (left > 0) {
    Value start = b.slice(ends, axis, count - 1, 1);
    parts.push_back(add(start, scan(b.slice(input, axis, shape.back(), left))));
  }
  op.replaceAllUsesWith(b.concat(parts, axis));
  op.erase();
}

namespace {
struct SplitReductions : pkb::impl::SplitReductionsPassBase<SplitReductions> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<int64_t> sms = getSMsPerRank(machine, getOperation());
    if (failed(sms))
      return signalPassFailure();

    // Only in chunks can columns be reduced in one phase with whole rows. A
    // tiny tensor is sooner read twice.
    constexpr int64_t kReadTwiceElements = 8192;
    auto reductions = llvm::to_vector(getOperation().getOps<ReduceAxisOp>());
    DenseSet<ArrayRef<int64_t>> crossed;
    for (ReduceAxisOp op : reductions)
      if (ArrayRef<int64_t> shape = getShape(op.getSource());
          op.isAlongRows() && shape.back() <= kMaxCrossedColumns &&
          llvm::product_of(shape) > kReadTwiceElements)
        crossed.insert(shape);

    for (ReduceAxisOp op : reductions) {
      ArrayRef<int64_t> shape = getShape(op.getSource());
      if (op.getChunk() || shape[op.getAxis()] == 1)
        continue;
      if (op.isAlongRows()) {
        if (shouldSplitRows(shape, *sms))
          split(op, chooseRowChunk(shape, *sms));
      } else if (crossed.contains(shape)) {
        split(op, chooseCrossedChunk(shape, *sms));
      } else if (auto chunk = chooseColumnChunk(shape, *sms)) {
        split(op, *chunk);
      }
    }
    for (CumsumOp op : llvm::to_vector(getOperation().getOps<CumsumOp>()))
      if (hasTooFewRows(getShape(op), *sms))
        split(op);
  }
};
} // namespace
