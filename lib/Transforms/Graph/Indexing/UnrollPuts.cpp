//===- UnrollPuts.cpp - Puts that need no sort ----------------------------===//
//
// A put in general sorts its indices, and each element searches them. If a line
// gets just a few updates, as for a one-hot row, an element can compare its own
// index with each. So it can if a line has just a few elements, as a histogram
// does, where a search would leave each a long run to add up in turn.
//
//===----------------------------------------------------------------------===//

#include "../Simplify/Simplify.h"

#include "pkb/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_UNROLLPUTSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

constexpr int64_t kFewUpdates = 4;

/// Only integers give the same sum in the order of a reduction.
static Value countIntoBins(GraphBuilder &b, PutOp put) {
  constexpr int64_t kFewBins = 256, kFewComparisons = 1 << 22;
  Value indices = put.getIndices(), input = put.getInput();
  Type element = put.getType().getElementType();
  int64_t bins = put.getType().getNumElements(), count = getShape(indices)[0];
  if (put.getReduction() != Reduction::Sum || !isa<IntegerType>(element) ||
      put.getType().getRank() != 1 || bins > kFewBins ||
      bins * count > kFewComparisons)
    return nullptr;

  Value isInside = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, indices,
                                         b.fill(indices, bins));
  indices = RequireOp::create(b, indices, isInside, "index out of range");
  std::array shape{bins, count};
  Value own = countAlong(b, shape, 0, getElementTypeOrSelf(indices));
  Value isDue = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, own,
                                      b.broadcast(indices, shape));
  Value updates = widen(b, put.getUpdates());
  Value terms =
      b.apply<arith::SelectOp>(isDue, updates, b.constant(updates, 0));
  Value sums = b.reshape(b.reduce(Reduction::Sum, terms, 1), bins);
  return arith::AddIOp::create(b, input, b.convert(sums, element));
}

/// Returns null if `put` has too many updates and places.
static Value unroll(GraphBuilder &b, PutOp put) {
  int64_t axis = put.getAxisAttr().getInt();
  int64_t count = getShape(put.getUpdates())[axis];
  if (count > kFewUpdates)
    return countIntoBins(b, put);

  ArrayRef<int64_t> shape = getShape(put);
  Value own =
      countAlong(b, shape, axis, put.getIndices().getType().getElementType());

  std::optional<Reduction> kind = put.getReduction();
  auto prepare = [&](Value tensor) { return kind ? widen(b, tensor) : tensor; };
  Value result = prepare(put.getInput());
  for (int64_t turn : llvm::seq(count)) {
    auto spread = [&](Value tensor) {
      return b.broadcast(b.slice(tensor, axis, turn, 1), shape);
    };
    // This gives each index back, but fails the call if it is out of range.
    Value index = spread(put.getIndices());
    index = TakeOp::create(b, index.getType(), index, index, axis);
    Value isDue =
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, own, index);
    Value update = prepare(spread(put.getUpdates()));
    result = arith::SelectOp::create(
        b, isDue, kind ? combine(b, *kind, result, update) : update, result);
  }
  return b.convert(result, put.getType().getElementType());
}

namespace {
struct UnrollPuts : pkb::impl::UnrollPutsPassBase<UnrollPuts> {
  void runOnOperation() override {
    for (PutOp put : llvm::to_vector(getOperation().getOps<PutOp>())) {
      auto b = GraphBuilder::decomposing(put);
      if (Value unrolled = unroll(b, put)) {
        put.replaceAllUsesWith(unrolled);
        put.erase();
      }
    }
  }
};
} // namespace
