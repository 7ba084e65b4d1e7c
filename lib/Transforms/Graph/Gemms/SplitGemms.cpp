//===- SplitGemms.cpp - Spreads a long product over blocks ----------------===//

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SPLITGEMMSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using llvm::divideCeilSigned;

/// A shorter K takes less time than the phase that a split adds.
constexpr int64_t kLongK = 1024;
constexpr int64_t kLeastPiece = 256;
/// The side of a tile that keeps a block's threads busy.
constexpr int64_t kTileSide = 64;

/// The left (0) or right (1) operand, with K as its last axis.
static Value getLines(GraphBuilder &b, GemmOp gemm, int64_t side) {
  Value operand = gemm->getOperand(side);
  return getInnerAxis(gemm, side) == 1 ? operand : b.transpose(operand);
}

/// Threads then lie side by side along K, and load whole vectors.
static Value sumProducts(GraphBuilder &b, GemmOp gemm) {
  Value lhs = b.reshape(getLines(b, gemm, 0), {gemm.getM(), 1, gemm.getK()});
  Value products = b.apply<arith::MulFOp>(lhs, getLines(b, gemm, 1));
  return b.reduce(Reduction::Sum, products, 2);
}

static Value sumPieces(GraphBuilder &b, GemmOp gemm, int64_t pieces) {
  int64_t m = gemm.getM(), n = gemm.getN(), length = gemm.getK() / pieces;
  auto multiply = [&](int64_t begin, int64_t count, int64_t size) {
    auto cut = [&](int64_t side) {
      Value lines = b.slice(getLines(b, gemm, side), 1, begin, count * size);
      lines = b.reshape(lines, {side == 0 ? m : n, count, size});
      return b.transpose(lines, {1, 0, 2});
    };
    Value lhs = cut(0), rhs = cut(1);
    Value products =
        GemmOp::create(b, gemm.getType().clone({count, m, n}), lhs, rhs,
                       /*transposeLhs=*/false, /*transposeRhs=*/true);
    return b.reshape(products, {count, m * n});
  };
  Value sum = b.reduce(Reduction::Sum, multiply(0, pieces, length), 0);
  if (int64_t rest = gemm.getK() % pieces)
    sum = b.apply<arith::AddFOp>(sum, multiply(pieces * length, 1, rest));
  return sum;
}

static void split(GemmOp gemm, int64_t sms) {
  int64_t m = gemm.getM(), n = gemm.getN(), k = gemm.getK();
  if (usesTensorCores(gemm) || gemm.getType().getRank() > 2 ||
      !gemm.getExtras().empty() || k < kLongK)
    return;
  int64_t tiles =
      divideCeilSigned(m, kTileSide) * divideCeilSigned(n, kTileSide);
  int64_t pieces = std::min(sms / tiles, k / kLeastPiece);
  if (pieces < 4)
    return;

  auto b = GraphBuilder::decomposing(gemm);
  bool isTiny = 8 * m * n <= kTileSide * kTileSide &&
                getInnerAxis(gemm, 0) == 1 && getInnerAxis(gemm, 1) == 1;
  Value sum = isTiny ? sumProducts(b, gemm)
                     : sumPieces(b, gemm,
                                 static_cast<int64_t>(llvm::bit_floor(
                                     static_cast<uint64_t>(pieces))));
  gemm.replaceAllUsesWith(b.reshape(sum, {m, n}));
  gemm.erase();
}

namespace {
struct SplitGemms : pkb::impl::SplitGemmsPassBase<SplitGemms> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<int64_t> sms = getSMsPerRank(machine, getOperation());
    if (failed(sms))
      return signalPassFailure();
    for (GemmOp gemm : getProducts(getOperation().front()))
      split(gemm, *sms);
  }
};
} // namespace
