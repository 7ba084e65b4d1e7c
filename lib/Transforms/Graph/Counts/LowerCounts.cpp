//===- LowerCounts.cpp - Writes ops with sizes in data as static ones -----===//

#include "../Simplify/Simplify.h"
#include "Rows.h"
#include "Runs.h"

#include "pkb/Passes.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_LOWERCOUNTSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using Predicate = arith::CmpIPredicate;

static void lower(GroupedGemmOp op) {
  auto b = GraphBuilder::decomposing(op);
  Value ends = findEnds(b, op.getSizes(), op.getCapacity());
  op.replaceAllUsesWith(Value(GemmOp::create(
      b, op.getType(), op.getLhs(), op.getRhs(), op.getTransposeLhs(),
      op.getTransposeRhs(), /*plus=*/nullptr, ends)));
  op.erase();
}

/// Moves each run of `rows` to the start of a region of its own.
static Value spread(GraphBuilder &b, Value rows, const Runs &runs,
                    int64_t region) {
  int64_t members = getShape(runs.sizes).front(), capacity = getShape(rows)[0];
  Value used = LimitOp::create(b, rows, getLast(b, runs.ends));
  Value starts = arith::SubIOp::create(b, runs.ends, runs.sizes);
  Value sources = b.apply<arith::AddIOp>(
      b.reshape(starts, {members, 1}),
      countAlong(b, {members, region}, 1, b.getI32Type()));
  Value regions = takeRows(b, used, atMost(b, sources, capacity - 1));
  return LimitOp::create(b, regions, runs.sizes);
}

/// The reverse, for `regions` that lie one after another, with zeros at the
/// end.
static Value pack(GraphBuilder &b, Value regions, const Runs &runs,
                  int64_t capacity) {
  int64_t members = getShape(runs.sizes).front();
  // A row lies further on by the gaps of all the regions before its own.
  Value gaps = arith::SubIOp::create(
      b, b.fill(runs.sizes, getShape(regions)[0] / members), runs.sizes);
  Value places = countAlong(b, {capacity, members}, 0, b.getI32Type());
  Value isAfter = arith::CmpIOp::create(
      b, Predicate::sge, places, b.broadcast(runs.ends, getShape(places)));
  Value skipped = b.apply<arith::SelectOp>(isAfter, gaps, b.constant(gaps, 0));
  Value shifts = b.reshape(b.reduce(Reduction::Sum, skipped, 1), capacity);

  Value rows = countAlong(b, capacity, 0, b.getI32Type());
  Value isUsed = arith::CmpIOp::create(
      b, Predicate::slt, rows, b.broadcast(getLast(b, runs.ends), capacity));
  Value sources = atMost(b, arith::AddIOp::create(b, rows, shifts),
                         getShape(regions)[0] - 1);
  Value taken = takeRows(b, regions, sources);
  return arith::SelectOp::create(b, repeatAfter(b, isUsed, getShape(taken)),
                                 taken, b.fill(taken, 0));
}

static void lower(RaggedAllToAllOp op) {
  auto b = GraphBuilder::decomposing(op);
  auto exchange = [&](Location loc, Value parts) -> Value {
    OpBuilder &plain = b;
    return AllToAllOp::create(plain, loc, parts.getType(), parts, 0, 0,
                              /*sizes=*/nullptr, op.getGroupsAttr());
  };
  Value rows = op.getInput();
  int64_t sendable = getShape(rows)[0], capacity = getShape(op.getResult())[0];
  int64_t width = llvm::product_of(getShape(rows).drop_front());
  rows = b.reshape(rows, {sendable, width});

  Runs sent(b, op.getSizes(), sendable);
  sent.sizes = RequireOp::create(b, sent.sizes, sent.fit,
                                 describeMisfit(op.getSizes(), sendable));
  // The report lists the sizes as a collective of their own.
  Runs received(b, exchange(op.getLoc(), sent.sizes), capacity);
  received.sizes = RequireOp::create(
      b, received.sizes, received.fit,
      llvm::formatv("more rows arrive than the capacity of {0}", capacity)
          .str());

  int64_t members = getShape(sent.sizes)[0];
  int64_t region = std::min(sendable, capacity);
  Value regions = exchange(b.getLoc(), spread(b, rows, sent, region));
  regions = b.reshape(regions, {members * region, width});
  op.replaceAllUsesWith(ValueRange{
      b.reshape(pack(b, regions, received, capacity), getShape(op.getResult())),
      b.convert(received.sizes, getElementTypeOrSelf(op.getReceived()))});
  op.erase();
}

namespace {
struct LowerCounts : pkb::impl::LowerCountsPassBase<LowerCounts> {
  void runOnOperation() override {
    getOperation().walk([](GroupedGemmOp op) { lower(op); });
    getOperation().walk([](RaggedAllToAllOp op) { lower(op); });
  }
};
} // namespace
