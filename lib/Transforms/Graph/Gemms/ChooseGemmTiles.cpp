//===- ChooseGemmTiles.cpp - To be written --------------------------------===//

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_CHOOSEGEMMTILESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using hopper::kSwizzleElements;
using llvm::divideCeilSigned;

namespace {
/// The GEMMs of a phase, which share a shape and a loop along K.
struct GemmShape {
  explicit GemmShape(PhaseOp phase) {
    std::array<DenseSet<std::pair<Value, int>>, 2> operands;
    for (GemmOp gemm : phase.getOps<GemmOp>()) {
      m = gemm.getM();
      n = gemm.getN();
      k = gemm.getK();
      ++products;
      operands[0].insert({gemm.getLhs(), gemm.getTransposeLhs()});
      operands[1].insert({gemm.getRhs(), gemm.getTransposeRhs()});
    }
    lhsCount = operands[0].size();
    rhsCount = operands[1].size();
  }

  int64_t getStageBytes(int64_t rows, int64_t columns) const {
    return (lhsCount * rows + rhsCount * columns) * kSwizzleElements * 2;
  }

  /// Each SM runs its share of the tiles one after another. A step along K is
  /// bound by the tensor cores or by loads from L2, and then the tile is
  /// stored.
  int64_t estimateCycles(int64_t rows, int64_t columns, int64_t sms) const {
    constexpr int64_t kLoadedBytesPerCycle = 48;
    constexpr int64_t kStoredElementsPerCycle = 16, kCyclesPerTile = 500;
    int64_t step =
        std::max(products * rows * columns * kSwizzleElements /
                     hopper::kProductsPerCycle,
                 getStageBytes(std::min(rows, m), std::min(columns, n)) /
                     kLoadedBytesPerCycle);
    int64_t tile = divideCeilSigned(k, kSwizzleElements) * step +
                   rows * columns / kStoredElementsPerCycle + kCyclesPerTile;
    int64_t tiles = divideCeilSigned(m, rows) * divideCeilSigned(n, columns);
    return divideCeilSigned(tiles, sms) * tile;
  }

  int64_t m = 0, n = 0, k = 0, products = 0, lhsCount, rhsCount;
};
} // namespace

static void chooseGemmTile(PhaseOp phase, int64_t sms) {
  constexpr int64_t kAccumulatorColumns = 256, kMaxStages = 8;
  constexpr int64_t kBarrierBytes = 4096;
  GemmShape shape(phase);
  std::array<int64_t, 2> best{};
  int64_t leastCycles = INT64_MAX;
  for (int64_t rows : {128, 64}) {
    for (int64_t columns : {256, 128, 64}) {
      int64_t cycles = shape.estimateCycles(rows, columns, sms);
      if (columns * shape.products <= kAccumulatorColumns &&
          cycles < leastCycles) {
        best = {rows, columns};
        leastCycles = cycles;
      }
    }
  }
  int64_t scratchBytes = best[0] * kSwizzleElements * 2;
  int64_t room = hopper::kSharedBytes - scratchBytes - kBarrierBytes;
  phase.setTile(best);
  phase.setStages(
      std::min(kMaxStages, room / shape.getStageBytes(best[0], best[1])));
}

namespace {
struct ChooseGemmTiles : pkb::impl::ChooseGemmTilesPassBase<ChooseGemmTiles> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<int64_t> sms = getSMsPerRank(machine, getOperation());
    if (failed(sms))
      return signalPassFailure();
    for (KernelOp kernel : getOperation().getOps<KernelOp>())
      if (PhaseOp gemm = kernel.getGemmPhase())
        chooseGemmTile(gemm, *sms);
  }
};
} // namespace
