//===- ChooseGemmTiles.cpp - Sizes the tiles of phases that multiply ------===//

#include "Room.h"

#include "pkb/Access.h"
#include "pkb/Architecture.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Passes.h"
#include "pkb/SmallProducts.h"
#include "pkb/TileGrid.h"

#include <map>

namespace mlir::pkb {
#define GEN_PASS_DEF_CHOOSEGEMMTILESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using hopper::kSwizzleElements;
using llvm::divideCeilSigned;

/// Each SM runs its share of the tiles one after another.
static int64_t countWaves(PhaseOp phase, int64_t rows, int64_t columns,
                          int64_t sms) {
  auto [m, n] = getRowsAndColumns(phase.getShape());
  int64_t tiles = llvm::product_of(phase.getShape().drop_back(2)) *
                  divideCeilSigned(m, rows) * divideCeilSigned(n, columns);
  return divideCeilSigned(tiles, sms);
}

/// Whether a few rows meet weights that take all the time to read. That is
/// fastest in narrow tiles on all SMs, with many loads on their way.
static bool streamsWeights(PhaseOp phase) {
  constexpr int64_t kLargeBytes = 4 << 20;
  GemmOp gemm = *phase.getOps<GemmOp>().begin();
  return !hasBands(phase) && !gemm.isScaled() &&
         gemm.getM() <= Architecture::of(phase).productRows &&
         gemm.getNumBatches() == 1 &&
         gemm.getN() * gemm.getK() * 2 >= kLargeBytes;
}

namespace {
/// What the loop along K of a `gemm` phase does.
struct GemmLoop {
  explicit GemmLoop(PhaseOp phase) : phase(phase) {
    SmallVector<GemmOp> sums = getProducts(*phase.getBody());
    products = std::ssize(sums);
    for (GemmOp term : getTerms(sums.front()))
      steps += divideCeilSigned(
          term.getK(),
          getStepAlongK(term) * (term.groupsK() ? term.getNumBatches() : 1));

    // The terms of a sum take turns in a buffer, if they lie the same way
    // round.
    std::array<DenseSet<std::pair<Value, int>>, 2> operands;
    for (GemmOp gemm : phase.getOps<GemmOp>()) {
      operands[0].insert(
          {products > 1 ? gemm.getLhs() : Value(), gemm.getTransposeLhs()});
      operands[1].insert(
          {products > 1 ? gemm.getRhs() : Value(), gemm.getTransposeRhs()});
    }
    lhsCount = operands[0].size();
    rhsCount = operands[1].size();
  }

  int64_t getStageBytes(int64_t rows, int64_t columns) const {
    return (lhsCount * rows + rhsCount * columns) * kSwizzleElements * 2;
  }

  int64_t countStages(int64_t rows, int64_t columns) const {
    int64_t most = streamsWeights(phase) ? 14 : 8;
    return std::min(most, getRoomForOperands(phase, rows) /
                              getStageBytes(rows, columns));
  }

  /// A step along K is bound by the tensor cores or by loads from L2, and then
  /// the tile is stored.
  int64_t estimateCycles(int64_t rows, int64_t columns) const {
    constexpr int64_t kLoadedBytesPerCycle = 48;
    constexpr int64_t kStoredElementsPerCycle = 16, kCyclesPerTile = 500;
    auto [m, n] = getRowsAndColumns(PhaseOp(phase).getShape());
    int64_t step =
        std::max(products * rows * columns * kSwizzleElements /
                     hopper::kProductsPerCycle,
                 getStageBytes(std::min(rows, m), std::min(columns, n)) /
                     kLoadedBytesPerCycle);
    return steps * step + rows * columns / kStoredElementsPerCycle +
           kCyclesPerTile;
  }

  PhaseOp phase;
  int64_t products, steps = 0, lhsCount, rhsCount;
};
} // namespace

/// The most columns of all a tile's products together.
static int64_t limitColumns(PhaseOp phase) {
  constexpr int64_t kAccumulatorColumns = 256, kFewRows = 128;
  GemmOp gemm = *phase.getOps<GemmOp>().begin();
  // Reading the groups' matrices then takes all the time. Narrow tiles do that
  // as fast, and share uneven groups out better.
  bool hasFewRows = gemm.groupsRows() &&
                    gemm.getM() <= kFewRows * getShape(gemm.getEnds()).front();
  // Two blocks of totals and one of sums leave no registers for bands, nor for
  // a step's scales of each row or column.
  auto hasManyScales = [&](int side) {
    ArrayRef<int64_t> shape = getShape(gemm.getScales(side)).take_back(2);
    return shape[0] == getShape(gemm)[side] && shape[1] > 1;
  };
  bool isCrowded = gemm.isScaled() && !gemm.isMicroscaled() &&
                   (hasBands(phase) || hasManyScales(0) || hasManyScales(1));
  return kAccumulatorColumns / (hasFewRows || isCrowded ? 2 : 1);
}

static void chooseGemmTile(PhaseOp phase, int64_t sms, bool secondBest) {
  constexpr int64_t kMinStages = 3;
  GemmLoop loop(phase);
  // Of two that are as fast, the larger comes first.
  std::multimap<int64_t, std::array<int64_t, 2>> tiles;
  GemmOp gemm = *phase.getOps<GemmOp>().begin();
  int64_t fewestRows = gemm.isMicroscaled() ? tile::MmaOp::kScaledRows : 64;
  for (int64_t rows = Architecture::of(phase).productRows; rows >= fewestRows;
       rows /= 2) {
    for (int64_t columns : {256, 128, 64}) {
      if (streamsWeights(phase) &&
          (columns > 64 || rows < phase.getShape().end()[-2]))
        continue;
      int64_t cycles = countWaves(phase, rows, columns, sms) *
                       loop.estimateCycles(rows, columns);
      if (columns * loop.products <= limitColumns(phase) &&
          loop.countStages(rows, columns) >= kMinStages)
        tiles.insert({cycles, {rows, columns}});
    }
  }
  std::array best =
      std::next(tiles.begin(), secondBest && tiles.size() > 1)->second;
  phase.setTile(best);
  phase.setStages(loop.countStages(best[0], best[1]));
}

/// The GEMMs of a kernel take turns in one ring of stages, so all have the same
/// tile. Its rows also set the warps of the kernel's other phases.
static void chooseSharedTile(KernelOp kernel, ArrayRef<PhaseOp> gemms,
                             int64_t sms) {
  constexpr int64_t kSide = kSwizzleElements;
  constexpr int64_t kElementsOfFewWarps =
      hopper::kWarpgroupWarps * tile::kWarpSize * hopper::kVectorElements;
  bool wantsWarps = llvm::any_of(kernel.getOps<PhaseOp>(), [&](PhaseOp phase) {
    return !multiplies(phase) &&
           llvm::product_of(phase.getShape()) > 2 * sms * kElementsOfFewWarps;
  });
  // Long products are bound by their loads, and two tiles would each load the
  // weights.
  bool wantsRows = llvm::any_of(gemms, [](PhaseOp phase) {
    return !hasSmallProduct(phase) && phase.getShape().end()[-2] > kSide;
  });
  int64_t rows =
      wantsWarps || wantsRows ? Architecture::of(kernel).productRows : kSide;
  GemmLoop loop(gemms.front());
  // A tile that is not square lies in another buffer if it is transposed.
  loop.lhsCount = wantsWarps && llvm::all_of(gemms, hasSmallProduct) ? 2 : 1;
  loop.rhsCount = 1;
  for (PhaseOp phase : gemms) {
    phase.setTile(ArrayRef{rows, kSide});
    phase.setStages(loop.countStages(rows, kSide));
  }
}

/// Whether each line across K of the left (0) or right (1) operand lies in
/// another cache line.
static bool liesAlongK(GemmOp gemm, int64_t side) {
  Value operand = gemm->getOperand(side);
  std::optional<Placement> place =
      Placement::rowMajor(getShape(getBase(operand))).follow(operand);
  return place && place->strides[getInnerAxis(gemm, side)] == 1;
}

/// A thread loads an element for each of its rows, and vectors of 16 bytes for
/// its columns. It holds two sums for each pair, in at most 128 registers.
static void chooseDotTile(PhaseOp phase, int64_t sms) {
  constexpr int64_t kSumBytesPerThread = 256, kProductBytesPerCycle = 512;
  constexpr int64_t kLoadedElementsPerCycle = 4;
  GemmOp gemm = *phase.getOps<GemmOp>().begin();
  int64_t bytes = gemm.getType().getElementTypeBitWidth() / 8;
  int64_t vector = 16 / bytes;
  // A load takes a cycle for each cache line that its warp touches.
  std::array<int64_t, 2> warps{4, 2}, lanes{4, 8};
  if (liesAlongK(gemm, 0) && !liesAlongK(gemm, 1)) {
    warps = {8, 1};
    lanes = {2, 16};
  }

  std::array<int64_t, 2> best{};
  int64_t leastCycles = INT64_MAX;
  for (int64_t ownRows : {8, 4, 2, 1}) {
    for (int64_t ownColumns : {8, 4, 2}) {
      int64_t rows = ownRows * warps[0] * lanes[0];
      int64_t columns = ownColumns * warps[1] * lanes[1];
      int64_t cycles = countWaves(phase, rows, columns, sms) *
                       (rows * columns * bytes / kProductBytesPerCycle +
                        (rows + columns) / kLoadedElementsPerCycle);
      if (ownColumns >= vector &&
          ownRows * ownColumns * bytes <= kSumBytesPerThread &&
          cycles < leastCycles) {
        best = {rows, columns};
        leastCycles = cycles;
      }
    }
  }
  phase.setTile(best);
  phase.setStep(best);
  phase.setWarps(warps);
  phase.setLanes(lanes);
  phase.setVector(vector);
}

namespace {
struct ChooseGemmTiles : pkb::impl::ChooseGemmTilesPassBase<ChooseGemmTiles> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<int64_t> sms = getSMsPerRank(machine, getOperation());
    if (failed(sms))
      return signalPassFailure();
    getOperation().walk([&](PhaseOp phase) {
      if (phase.getAnchor() == Anchor::Gemm)
        chooseGemmTile(phase, *sms, secondBest);
      else if (phase.getAnchor() == Anchor::Dot)
        chooseDotTile(phase, *sms);
    });
    for (KernelOp kernel : getOperation().getOps<KernelOp>()) {
      auto gemms =
          llvm::filter_to_vector(kernel.getOps<PhaseOp>(), [](PhaseOp phase) {
            return phase.getAnchor() == Anchor::Gemm;
          });
      if (gemms.size() > 1)
        chooseSharedTile(kernel, gemms, *sms);
    }
  }
};
} // namespace
