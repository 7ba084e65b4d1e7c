//===- LowerCounts.cpp - Writes ops with sizes in data as static ones -----===//

#include "../Simplify/Simplify.h"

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

static Value number(GraphBuilder &b, Value like, int64_t value) {
  return b.broadcast(b.constant(like, static_cast<double>(value)),
                     getShape(like));
}

static Value atMost(GraphBuilder &b, Value numbers, int64_t most) {
  return arith::MinSIOp::create(b, numbers, number(b, numbers, most));
}

/// Repeats each element of `tensor` along the further axes of `shape`.
static Value repeatAfter(GraphBuilder &b, Value tensor,
                         ArrayRef<int64_t> shape) {
  SmallVector<int64_t> padded(getShape(tensor));
  padded.resize(shape.size(), 1);
  return b.broadcast(b.reshape(tensor, padded), shape);
}

namespace {
/// Runs that lie one after another on an axis. The numbers are i32, and stay on
/// the axis even if the given sizes do not.
struct Runs {
  Runs(GraphBuilder &b, Value given, int64_t capacity) {
    Value wide = b.convert(given, b.getI64Type()), zero = number(b, wide, 0);
    Value clamped =
        atMost(b, arith::MaxSIOp::create(b, wide, zero), capacity + 1);
    Value sums = CumsumOp::create(b, clamped, 0);
    Value isSize = arith::CmpIOp::create(b, Predicate::sge, wide, zero);
    Value isInside = arith::CmpIOp::create(b, Predicate::sle, sums,
                                           number(b, sums, capacity));
    fit = arith::AndIOp::create(b, isSize, isInside);
    sizes = b.convert(atMost(b, clamped, capacity), b.getI32Type());
    ends = b.convert(atMost(b, sums, capacity), b.getI32Type());
  }

  Value sizes, ends;
  /// Whether each run is as it was given.
  Value fit;
};
} // namespace

static std::string describeMisfit(Value sizes, int64_t capacity) {
  std::string name = "the sizes";
  if (auto argument = dyn_cast<BlockArgument>(sizes))
    name += llvm::formatv(
        " in argument '{0}'",
        getArgumentName(cast<func::FuncOp>(argument.getOwner()->getParentOp()),
                        argument.getArgNumber()));
  return llvm::formatv("{0} must not be negative or add up to more than {1}",
                       name, capacity);
}

static void lower(GroupedGemmOp op) {
  auto b = GraphBuilder::decomposing(op);
  Runs groups(b, op.getSizes(), op.getCapacity());
  Value ends =
      RequireOp::create(b, groups.ends, groups.fit,
                        describeMisfit(op.getSizes(), op.getCapacity()));
  op.replaceAllUsesWith(Value(GemmOp::create(
      b, op.getType(), op.getLhs(), op.getRhs(), op.getTransposeLhs(),
      op.getTransposeRhs(), /*plus=*/nullptr, ends)));
  op.erase();
}

/// Takes whole rows along the last axis that `indices` has.
static Value takeRows(GraphBuilder &b, Value table, Value indices,
                      ArrayRef<int64_t> shape) {
  return TakeOp::create(b, cast<ShapedType>(table.getType()).clone(shape),
                        table, repeatAfter(b, indices, shape),
                        getShape(indices).size() - 1);
}

/// Moves each run of `rows` to the start of a region of its own.
static Value spread(GraphBuilder &b, Value rows, const Runs &runs,
                    int64_t region) {
  int64_t members = getShape(runs.sizes).front(), capacity = getShape(rows)[0];
  int64_t width = getShape(rows)[1];
  Value used = LimitOp::create(b, rows, getLast(b, runs.ends));
  Value starts = arith::SubIOp::create(b, runs.ends, runs.sizes);
  Value sources = b.apply<arith::AddIOp>(
      b.reshape(starts, {members, 1}),
      countAlong(b, {members, region}, 1, b.getI32Type()));
  Value regions =
      takeRows(b, b.broadcast(used, {members, capacity, width}),
               atMost(b, sources, capacity - 1), {members, region, width});
  return LimitOp::create(b, regions, runs.sizes);
}

/// The reverse, for `regions` that lie one after another, with zeros at the
/// end.
static Value pack(GraphBuilder &b, Value regions, const Runs &runs,
                  int64_t capacity) {
  int64_t members = getShape(runs.sizes).front();
  // A row lies further on by the gaps of all the regions before its own.
  Value gaps = arith::SubIOp::create(
      b, number(b, runs.sizes, getShape(regions)[0] / members), runs.sizes);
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
  std::array shape{capacity, getShape(regions)[1]};
  Value taken = takeRows(b, regions, sources, shape);
  return arith::SelectOp::create(b, repeatAfter(b, isUsed, shape), taken,
                                 number(b, taken, 0));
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
