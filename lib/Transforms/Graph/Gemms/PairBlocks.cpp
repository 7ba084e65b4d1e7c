//===- PairBlocks.cpp - Has pairs of blocks share an operand --------------===//

#include "pkb/Access.h"
#include "pkb/Architecture.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Passes.h"
#include "pkb/TileGrid.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_PAIRBLOCKSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// The one axis on which each even item differs from the next, if there is one.
static std::optional<int64_t> findPairedAxis(PhaseOp phase) {
  TileGrid grid(phase);
  int64_t axis = phase.getOrderAxisAttr().getInt();
  auto run = static_cast<int64_t>(phase.getOrderRun().value_or(1));
  if (std::min(run, grid.counts[axis]) == 1) {
    int64_t last = std::ssize(grid.counts) - 1;
    axis = axis == last ? last - 1 : last;
    run =
        static_cast<int64_t>(phase.getOrderSlab().value_or(grid.counts[axis]));
  }
  if (run % 2 != 0 || grid.counts[axis] % 2 != 0)
    return std::nullopt;
  return axis;
}

/// Whether the rows of a factor straddle cache lines. TMA then asks for twice
/// as many, and a large GEMM waits for them unless blocks share the work.
static bool outrunsCopies(PhaseOp phase, int64_t sms) {
  constexpr int64_t kLineBytes = 128, kLargeTile = 128 * 128;
  auto straddlesLines = [](Value factor) {
    auto type = cast<ShapedType>(getBase(factor).getType());
    int64_t line = tile::countElements(type, kLineBytes);
    return type.getRank() > 1 && type.getShape().back() > line &&
           type.getShape().back() % line != 0;
  };
  return llvm::product_of(*phase.getTile()) >= kLargeTile &&
         TileGrid(phase).getItems() >= sms &&
         llvm::any_of(phase.getOps<GemmOp>(), [&](GemmOp gemm) {
           return straddlesLines(gemm.getLhs()) ||
                  straddlesLines(gemm.getRhs());
         });
}

static void pairBlocks(PhaseOp phase) {
  // A run that follows no exchange may as well be a tile longer.
  TileGrid grid(phase);
  if (uint64_t run = phase.getOrderRun().value_or(1);
      run > 1 && !phase.getOrderStarts() &&
      grid.counts[phase.getOrderAxisAttr().getInt()] % 2 == 0)
    phase.setOrderRun(llvm::alignTo(run, 2));

  std::optional<int64_t> axis = findPairedAxis(phase);
  int64_t rowAxis = std::ssize(grid.shape) - 2;
  // A left operand that fills only part of its stage is not worth sharing.
  if (axis == rowAxis)
    phase.setSharedSide(1);
  else if (axis == rowAxis + 1 && grid.shape[rowAxis] >= grid.tile[rowAxis])
    phase.setSharedSide(0);
}

/// The one phase of `kernel` that uses the tensor cores, if it is a GEMM whose
/// items all take the same steps.
static PhaseOp findEvenGemm(KernelOp kernel) {
  auto phases =
      llvm::filter_to_vector(kernel.getOps<PhaseOp>(), [](PhaseOp phase) {
        return usesTensorCores(phase);
      });
  bool isEven = phases.size() == 1 && phases[0].getAnchor() == Anchor::Gemm &&
                !hasUnevenLoops(phases[0]);
  return isEven ? phases[0] : nullptr;
}

namespace {
struct PairBlocks : pkb::impl::PairBlocksPassBase<PairBlocks> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Machine> found = Machine::get(machine, &getContext());
    if (failed(found))
      return signalPassFailure();
    Architecture target = Architecture::of(getOperation());
    if (transport != tile::Transport::Peer || target.isAmpere())
      return;
    // Without a fallback, a rank that shares its GPU may find room for only
    // half of its pairs.
    bool isShared = found->sharesGpu && getWorldSize(getOperation()) > 1;
    for (KernelOp kernel : getOperation().getOps<KernelOp>())
      if (PhaseOp phase = findEvenGemm(kernel))
        if (target.hasFallbackClusters() ||
            (!isShared && outrunsCopies(phase, found->sms)))
          pairBlocks(phase);
  }
};
} // namespace
