//===- Decisions.cpp - Checks that a fused graph can be carried out -------===//

#include "MapPhase.h"
#include "Padding.h"

#include "pkb/Access.h"
#include "pkb/Machine.h"

using namespace mlir;
using namespace mlir::pkb;

/// Items and flags are numbered in 32 bits, with room for each member's.
constexpr int64_t kMaxItemsOfAllRanks = int64_t{1} << 28;

static bool fillsPanels(int64_t size) {
  return size % hopper::kSwizzleElements == 0;
}

static LogicalResult checkAttentionTile(PhaseOp phase) {
  std::optional<ArrayRef<int64_t>> step = phase.getStep();
  if (!step || step->front() != phase.getTileAttr()[0] ||
      !fillsPanels(step->back()))
    return phase.emitOpError("expected a step with its tile's rows, and "
                             "columns that are a multiple of ")
           << hopper::kSwizzleElements;
  AttendOp attend = getAttend(phase);
  if (!attend.isBackward() && phase.getTileAttr()[1] < attend.getHeadSize())
    return phase.emitOpError("expected a tile as wide as a head");
  return success();
}

static LogicalResult checkGemmTile(PhaseOp phase) {
  if (IntegerAttr slab = phase.getOrderSlabAttr())
    if (TileGrid(phase).counts[1 - *phase.getOrderAxis()] % slab.getInt() != 0)
      return phase.emitOpError("expected slabs that divide its tiles evenly");
  if (GemmOp gemm = *phase.getOps<GemmOp>().begin();
      llvm::any_of(phase.getOps<GemmOp>(), std::mem_fn(&GemmOp::isScaled)) &&
      (!llvm::hasSingleElement(phase.getOps<GemmOp>()) ||
       llvm::any_of(*phase.getTile(), std::not_fn(llvm::isPowerOf2_64)) ||
       phase.getTileAttr()[0] > ScaledGemmOp::kBlock))
    return gemm.emitOpError(
        "expected a scaled GEMM to be alone in its phase, "
        "in tiles of at most 128 rows whose sides are powers of two");
  if (GemmOp gemm = *phase.getOps<GemmOp>().begin();
      gemm.isMicroscaled() &&
      phase.getTileAttr()[0] != tile::MmaOp::kScaledRows)
    return gemm.emitOpError("expected MXFP8 and NVFP4 in tiles of 128 rows");
  for (GemmOp gemm : phase.getOps<GemmOp>())
    if (gemm.groupsK() && (!gemm.getTransposeLhs() || gemm.getTransposeRhs() ||
                           gemm.getK() < 2 * hopper::kSwizzleElements))
      return gemm.emitOpError("expected groups of K on the rows of both "
                              "operands, and at least 128 rows");
  return success();
}

static LogicalResult checkTensorCoreTile(PhaseOp phase) {
  if (!llvm::all_of(*phase.getTile(), fillsPanels))
    return phase.emitOpError("expected a tile whose sides are multiples of ")
           << hopper::kSwizzleElements;
  if (int64_t rows = phase.getTileAttr()[0];
      rows > 256 || !llvm::isPowerOf2_64(rows))
    return phase.emitOpError("expected a tile of 64, 128 or 256 rows");
  // A stage is given back only once the next one is in use.
  if (phase.getStages() < 2U)
    return phase.emitOpError("expected at least 2 stages");
  return phase.getAnchor() == Anchor::Gemm ? checkGemmTile(phase)
                                           : checkAttentionTile(phase);
}

/// Users may edit decisions, so nothing about them is taken on trust.
static LogicalResult checkDecisions(PhaseOp phase, tile::Transport transport) {
  bool hasTiles = usesTensorCores(phase)
                      ? phase.getStages().has_value()
                      : phase.getStep() && phase.getWarps() && phase.getLanes();
  int64_t rank = std::ssize(phase.getShape());
  if (!phase.getTile() || !hasTiles ||
      (rank > 0 && !std::cmp_less(phase.getOrderAxis().value_or(rank), rank)))
    return phase.emitOpError("expected its tiles and their order to be chosen");
  if (failed(usesTensorCores(phase) ? checkTensorCoreTile(phase)
                                    : checkMapDecisions(phase)))
    return failure();
  if (phase.getOrderSlab() &&
      (phase.getAnchor() != Anchor::Gemm || transport == tile::Transport::Nccl))
    return phase.emitOpError("expected slabs only in a GEMM, on peer memory");
  if (phase.getSharedSide() &&
      (phase.getAnchor() != Anchor::Gemm || hasUnevenLoops(phase)))
    return phase.emitOpError("expected a shared side only in a GEMM whose "
                             "loops do not depend on data");
  if (auto starts = phase.getOrderStarts())
    if (std::ssize(*starts) != getWorldSize(phase) ||
        *llvm::min_element(*starts) < 0)
      return phase.emitOpError("expected a tile to start at for each rank");

  auto send = getYieldedValue(phase.getResult(0)).getDefiningOp<SendOp>();
  if (phase.getAnchor() == Anchor::Relay &&
      (phase.getNumResults() != 1 || !send || send.sums() ||
       phase.getOrderStarts() ||
       (send.getSplit() && phase.getOrderAxis() != send.getSplit()) ||
       send.getRoute() != Route::Peer))
    return phase.emitOpError(
        "expected a relay to make one send via peer, "
        "without a reduction and in the order of its parts");

  int64_t items = TileGrid(phase).getItems();
  if (IntegerAttr early = phase.getEarlyItemsAttr())
    if (phase.getAnchor() != Anchor::Map || !phase.getEarlyStep() ||
        early.getInt() >= items)
      return phase.emitOpError("expected early items only in a map that has "
                               "more, and a step for them");
  if (items * getWorldSize(phase) > kMaxItemsOfAllRanks)
    return emitError(phase.getLoc())
           << "expected at most 2^28 tiles on all ranks, but "
           << phase.getRoot().getType() << " has " << items << " on each";
  return success();
}

static LogicalResult checkPadding(PhaseOp phase) {
  DenseI64ArrayAttr padded = phase.getPaddedAxisAttr();
  IntegerAttr steps = phase.getPaddedStepsAttr();
  if (!padded && !steps)
    return success();
  BlockArgument count = findCount(phase->getParentOfType<func::FuncOp>());
  if (!count || getCapacity(count) % kCountGranule != 0 || findLimit(phase) ||
      hasBands(phase))
    return phase.emitOpError("expected padding only without limits and groups, "
                             "and with a capacity that is a multiple of ")
           << kCountGranule;
  auto isUnit = [&](int64_t unit) {
    return unit > 0 && unit <= (INT32_MAX / 2) / getCapacity(count);
  };
  std::optional<ArrayRef<int32_t>> starts = phase.getPaddedStarts();
  if ((padded && (padded[0] < 0 || padded[0] >= std::ssize(phase.getShape()) ||
                  !isUnit(padded[1]))) ||
      (starts && std::ssize(*starts) != getWorldSize(phase)))
    return phase.emitOpError("expected padding on an axis of its domain, in "
                             "runs below 2^30, with a start for each rank");
  if (steps && (!isUnit(steps.getInt()) ||
                llvm::any_of(phase.getOps<GemmOp>(), [&](GemmOp gemm) {
                  return gemm.getK() % getRunLength(phase, steps.getInt()) != 0;
                })))
    return phase.emitOpError("expected padded steps only over whole runs");
  return success();
}

static LogicalResult checkTurns(PhaseOp phase, tile::Transport transport) {
  if (!phase.getLag())
    return success();
  auto hasRounds = [&](PhaseOp each) {
    return each && each.getRound() && !multiplies(each) &&
           (each.getAnchor() == Anchor::Relay) ==
               (phase.getAnchor() == Anchor::Relay) &&
           !each.getEarlyItems() && !each.getRanks() &&
           each.getRoundAttr()[1] % each.getRoundAttr()[0] == 0 &&
           each.getRoundAttr()[1] <= TileGrid(each).getItems();
  };
  constexpr uint64_t kMaxLag = 1 << 12;
  if (transport == tile::Transport::Nccl || phase.getLag() > kMaxLag ||
      !hasRounds(phase) ||
      !hasRounds(dyn_cast_if_present<PhaseOp>(phase->getPrevNode())))
    return phase.emitOpError("expected a lag of at most ")
           << kMaxLag
           << " only on peer memory, between maps or reductions, or between "
              "relays, of all ranks "
              "that have whole rounds";
  return success();
}

/// A kernel's relays share one role, and its other phases another.
static LogicalResult checkWarps(KernelOp kernel) {
  std::array<int64_t, 2> warpsOfRole{};
  for (PhaseOp phase : kernel.getOps<PhaseOp>()) {
    int64_t &warps = warpsOfRole[phase.getAnchor() == Anchor::Relay];
    if (warps != 0 && warps != getWarps(phase))
      return phase.emitOpError("expected ")
             << warps << " warps, as in the phase before, found "
             << getWarps(phase) << "; a GEMM has one for 16 rows of its tile";
    warps = getWarps(phase);
    if (phase.getEarlyItems() && warpsOfRole[1] != 0 &&
        warpsOfRole[1] != kRelayWarps)
      return phase.emitOpError("expected early items only after relays of ")
             << kRelayWarps << " warps";
  }
  return success();
}

static bool isReadInKernel(SendOp send) {
  return llvm::any_of(send.getReceivers(), [&](ReceiveOp receive) {
    return send->getParentOfType<KernelOp>()->isAncestor(receive);
  });
}

static LogicalResult checkRoute(SendOp send, tile::Transport transport) {
  bool isOverNccl = send.getRoute() == Route::Nccl;
  if (!send.isLocal() &&
      transport == (isOverNccl ? tile::Transport::Peer : tile::Transport::Nccl))
    return send.emitOpError("was fused for the transport '")
           << stringifyRoute(*send.getRoute()) << "', not for '"
           << stringifyTransport(transport) << "'";
  if (transport == tile::Transport::Mixed && isOverNccl && isReadInKernel(send))
    return send.emitOpError("expected only later kernels to read what goes via "
                            "nccl, on the transport 'mixed'");
  if (send.getPull() && (send.getSkipSelf() || !findPullingPhase(send)))
    return send.emitOpError("expected 'pull' only on a gather that one phase "
                            "reads on all ranks, each tile from one part");
  return success();
}

static LogicalResult checkInPlace(SendOp send) {
  if (send.getInput().getDefiningOp<OverwriteOp>() &&
      (!send.getInPlace() || isReadInKernel(send)))
    return send.emitOpError("expected only later kernels to read a "
                            "pkb.overwrite, and 'in_place'");
  if (send.getInPlace() && !findHoldingResult(send) &&
      (send.getSkipSelf() || !findReturningPhase(send)))
    return send.emitOpError("expected 'in_place' only on a gather that is "
                            "just returned, own part first, or on a local send "
                            "of a result");
  return success();
}

LogicalResult pkb::checkFused(func::FuncOp function,
                              tile::Transport transport) {
  for (Operation &op : function.getOps())
    if (!isa<KernelOp, func::ReturnOp>(op))
      return op.emitOpError("expected a fused graph, in which all ops are in "
                            "kernels");
  WalkResult walk = function.walk([&](Operation *op) -> WalkResult {
    if (auto send = dyn_cast<SendOp>(op))
      return success(succeeded(checkRoute(send, transport)) &&
                     succeeded(checkInPlace(send)));
    if (auto kernel = dyn_cast<KernelOp>(op))
      return checkWarps(kernel);
    auto phase = dyn_cast<PhaseOp>(op);
    return success(!phase || (succeeded(checkDecisions(phase, transport)) &&
                              succeeded(checkPadding(phase)) &&
                              succeeded(checkTurns(phase, transport))));
  });
  return failure(walk.wasInterrupted());
}
