//===- SumEarly.cpp - Adds up a GEMM's exchange beside the GEMM -----------===//
//
//   compute:  slab 0 | slab 1 | slab 2 | slab 3 | sum 3
//   relay:           | sum 0  | sum 1  | sum 2  |
//
//===----------------------------------------------------------------------===//

#include "pkb/Arrival.h"
#include "pkb/Passes.h"
#include "pkb/TileGrid.h"
#include "pkb/Traffic.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SUMEARLYPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// The columns that one warp moves at once.
constexpr int64_t kWarpColumns = tile::kWarpSize * hopper::kVectorElements;

/// Whether `op` keeps to the few registers of the relay's warps.
static bool isLight(Operation &op) {
  return !isa<math::MathDialect>(op.getDialect()) &&
         (op.hasTrait<OpTrait::Elementwise>() ||
          op.hasTrait<OpTrait::ConstantLike>() ||
          isa<ViewOp, tensor::SplatOp, RankOp, ReceiveOp, SendOp, YieldOp>(op));
}

/// Whether the warps of `phase` move whole vectors of a matrix, side by side.
static bool isPlainMap(PhaseOp phase) {
  ArrayRef<int64_t> shape = phase.getShape();
  return phase.getAnchor() == Anchor::Map && phase.getLanes() &&
         !phase.getFrames() &&
         phase.getVector().value_or(hopper::kVectorElements) ==
             hopper::kVectorElements &&
         shape.size() == 2 && shape.back() % kWarpColumns == 0;
}

/// The sum that `map` takes from all ranks' `gemm` over peer memory, if that is
/// all it waits for and it fits the relay's warps.
static SendOp findLightSum(PhaseOp gemm, PhaseOp map) {
  constexpr int64_t kMaxLoadedBytes = 20;
  auto receives = map.getOps<ReceiveOp>();
  if (!isPlainMap(map) || !llvm::hasSingleElement(receives) || gemm.getFrames())
    return nullptr;
  ReceiveOp receive = *receives.begin();
  SendOp send = receive.getSender();
  bool fits = Traffic(map).loaded <= kMaxLoadedBytes &&
              llvm::all_of(map.getOps(), isLight);
  bool fillsWarps = map.getShape() == receive.getType().getShape() &&
                    map.getTileAttr()[0] % kRelayWarps == 0;
  bool isSum = send->getParentOp() == gemm && send.sums() && !send.getSizes() &&
               receive.getChannels().size() == 1 &&
               send.getRoute() == Route::Peer;
  return isSum && fits && fillsWarps ? send : nullptr;
}

/// The share of `map` that the relay's warps can do in the time of all of
/// `gemm`, if they store each element `copies` times.
static double estimateShare(PhaseOp gemm, PhaseOp map, int64_t copies) {
  // Fitted on an H100, where two warps keep 16 KiB in flight beside a GEMM.
  constexpr double kBytesPerCycle = 3.3, kStoreCost = 1.5;
  int64_t products = 0;
  for (GemmOp op : gemm.getOps<GemmOp>())
    products += op.getM() * op.getN() * op.getK() / hopper::kProductsPerCycle;
  Traffic traffic(map);
  double bytes = static_cast<double>(map.getRoot().getType().getNumElements()) *
                 (static_cast<double>(traffic.loaded) +
                  kStoreCost * static_cast<double>(traffic.stored * copies));
  return std::min(1.0, kBytesPerCycle * static_cast<double>(products) / bytes);
}

static int64_t countCopies(PhaseOp map) {
  int64_t copies = 1;
  for (SendOp send : map.getOps<SendOp>())
    if (!send.getPull())
      copies = std::max(copies, send.getGroupSize());
  return copies;
}

/// Has `map` advance by slabs of about so many `columns`, on all ranks alike.
/// Its step and its tile trade columns for rows.
static void followSlabs(PhaseOp map, int64_t columns) {
  columns = std::max(columns, map.getWarpsAttr()[1] * kWarpColumns);
  auto narrow = [&](ArrayRef<int64_t> size) {
    SmallVector<int64_t> result(size);
    for (; result[1] > columns; result[1] /= 2)
      result[0] *= 2;
    return result;
  };
  map.setStep(narrow(*map.getStep()));
  map.setTile(narrow(*map.getTile()));
  map.setOrderAxis(1);
  map.setOrderStartsAttr(nullptr);
}

/// Has the sums that `map` gathers pulled, if a plain map follows that can.
/// All ranks then read the same slab at the same time, and so from L2.
static void pullSums(PhaseOp map, int64_t columns) {
  auto sends = map.getOps<SendOp>();
  auto next = dyn_cast<PhaseOp>(map->getNextNode());
  if (!llvm::hasSingleElement(sends) || !next || !isPlainMap(next) ||
      findPullingPhase(*sends.begin()) != next)
    return;
  SendOp gather = *sends.begin();
  PhaseOp::Properties before = next.getProperties();
  followSlabs(next, columns);
  // Each item ends with a fence, which costs as much as several steps.
  SmallVector<int64_t> tile(*next.getTile());
  if (gather.getPartSize() % (2 * tile[0]) == 0)
    tile[0] *= 2;
  next.setTile(tile);
  if (findPullingPhase(gather))
    gather.setPull(true);
  else
    next.getProperties() = before;
}

/// The last slab's sums stay exposed, so more slabs are better, as long as each
/// has a few waves of tiles and is wide enough for a wave to share its
/// operands.
static int64_t countSlabs(const TileGrid &grid, int64_t axis, int64_t sms) {
  constexpr int64_t kFew = 4, kMany = 8, kLongestWave = 32;
  bool allowsMany = grid.counts[axis] % kMany == 0 &&
                    grid.counts[axis] / kMany >= sms / kLongestWave &&
                    2 * grid.getItems() >= 3 * kMany * sms;
  return allowsMany ? kMany : kFew;
}

static void sumEarly(PhaseOp gemm, PhaseOp map, int64_t sms, int64_t fineness,
                     bool mayPull) {
  constexpr int64_t kMaxVectors = 4, kBytesInFlight = 256;
  constexpr double kLeastShare = 0.25, kLeastPutShare = 0.75;
  SendOp send = findLightSum(gemm, map);
  if (!send)
    return;
  // A sum of everything arrives row by row as it is. A scatter's parts do only
  // if the slabs cut across them.
  TileGrid grid(gemm);
  int64_t axis = send.getSplit() == 0U ? 1 : 0;
  int64_t slabs = countSlabs(grid, axis, sms) * fineness,
          slab = grid.counts[axis] / slabs;
  double share = estimateShare(gemm, map, countCopies(map));
  if (grid.getItems() < slabs * sms || share < kLeastShare || slab == 0 ||
      gemm.getOrderAxis() != send.getSplit().value_or(0) ||
      (send.getSplit() && grid.counts[axis] % slabs != 0))
    return;

  int64_t extent = slab * grid.tile[axis];
  if (axis == 1) {
    followSlabs(map, extent);
    // Puts that outlast the GEMM are a loss where the link is the GPU's memory,
    // since they have to be copied again.
    if (mayPull && share < kLeastPutShare)
      pullSums(map, extent);
    share = estimateShare(gemm, map, countCopies(map));
  }
  TileGrid sums(map);
  int64_t complete = (slabs - 1) * extent / sums.tile[axis];
  auto early = static_cast<int64_t>(
      share * static_cast<double>(complete * sums.counts[1 - axis]));
  if (early == 0)
    return;

  // A slab's operand stays in L2, so neighbours should share the other one.
  if (send.getSplit()) {
    gemm.setOrderSlab(slab);
    gemm.setOrderRun(1);
  }
  map.setOrderAxis(axis);
  map.setOrderStartsAttr(nullptr);
  map.setEarlyItems(early);
  auto vectors = static_cast<int64_t>(llvm::bit_floor<uint64_t>(
      kBytesInFlight / (hopper::kVectorElements * Traffic(map).loaded)));
  vectors = std::clamp<int64_t>(vectors, 1, kMaxVectors);
  map.setEarlyStep(
      ArrayRef{kRelayWarps, std::min(vectors * kWarpColumns, sums.tile[1])});
}

namespace {
struct SumEarly : pkb::impl::SumEarlyPassBase<SumEarly> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Machine> found = Machine::get(machine, &getContext());
    if (failed(found))
      return signalPassFailure();
    int64_t sms = found->getSMsPerRank(getWorldSize(getOperation()));
    getOperation().walk([&](PhaseOp phase) {
      auto next = dyn_cast<PhaseOp>(phase->getNextNode());
      if (next && phase.getAnchor() == Anchor::Gemm && phase.getTile())
        sumEarly(phase, next, sms, std::max<int64_t>(fineness, 1),
                 pulls && found->sharesGpu);
    });
  }
};
} // namespace
