//===- DecomposeAttention.cpp - Attention as walks over its scores --------===//

#include "pkb/GraphBuilder.h"
#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_DECOMPOSEATTENTIONPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

template <typename Op>
static ResultRange attend(GraphBuilder &b, Attended kind, Op op,
                          ValueRange given = {}) {
  std::array<Value, 3> heads{op.getQuery(), op.getKey(), op.getValue()};
  return AttendOp::create(b, kind, heads, given, op.getMask(), op.getLengths(),
                          op.getScaleAttr(), op.getDiagonalAttr())
      .getResults();
}

static void decompose(AttentionOp op) {
  auto b = GraphBuilder::decomposing(op);
  ResultRange results = attend(b, Attended::Output, op);
  op->replaceAllUsesWith(ValueRange{
      results[0], b.reshape(results[1], getShape(op.getLogSumExp()))});
  op.erase();
}

/// One walk could give all three gradients, but its tiles would have to add to
/// the same rows of one of them, in an order that changes from run to run.
static void decompose(AttentionBackwardOp op) {
  auto b = GraphBuilder::decomposing(op);
  Value dy = b.convert(op.getOutputGrad(), b.getF32Type());
  Value y = b.convert(op.getOutput(), b.getF32Type());
  Value sums = b.reduce(Reduction::Sum, b.apply<arith::MulFOp>(dy, y),
                        AttendOp::kSizeAxis);
  std::array<Value, 3> given{
      op.getOutputGrad(), b.reshape(op.getLogSumExp(), getShape(sums)), sums};
  SmallVector<Value> gradients(attend(b, Attended::QueryGrad, op, given));
  llvm::append_range(gradients, attend(b, Attended::KeyGrads, op, given));
  op->replaceAllUsesWith(gradients);
  op.erase();
}

namespace {
struct DecomposeAttention
    : pkb::impl::DecomposeAttentionPassBase<DecomposeAttention> {
  void runOnOperation() override {
    getOperation().walk([](AttentionOp op) { decompose(op); });
    getOperation().walk([](AttentionBackwardOp op) { decompose(op); });
  }
};
} // namespace
