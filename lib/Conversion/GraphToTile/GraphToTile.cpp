//===- GraphToTile.cpp - Carries out the decisions of a fused graph -------===//

#include "Lowering.h"

#include "pkb/Access.h"
#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_GRAPHTOTILEPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

static bool hasUnevenItems(PhaseOp phase) {
  return hasUnevenLoops(phase) || phase.getPaddedAxis() ||
         llvm::any_of(phase.getOps<AttendOp>(), [](AttendOp attend) {
           return attend.getDiagonal() || attend.getLengths();
         });
}

static void emitKernel(KernelOp fused, Memory &memory,
                       Declarations &declarations,
                       SmallVectorImpl<PhaseItems> &phases) {
  SmallVector<StringRef> ops = getOpNames(fused);
  constexpr size_t kOpsInName = 4;
  SetVector<StringRef> distinct(ops.begin(), ops.end());
  std::string name =
      ops.empty()
          ? "copy"
          : llvm::join(distinct.getArrayRef().take_front(kOpsInName), "_");
  auto kernel = declarations.add<tile::KernelOp>(
      fused.getLoc(), "pkb_" + name, Builder(fused).getStrArrayAttr(ops),
      IntegerAttr(), IntegerAttr());

  KernelEmitter b(kernel, memory);
  emitAnnouncements(b, fused);
  GemmPhases gemms(b);
  SmallVector<PhaseOp> takingTurns;
  for (PhaseOp phase : fused.getOps<PhaseOp>()) {
    int64_t begin = b.getItems();
    b.startPhase(phase);
    if (phase.getAnchor() == Anchor::Gemm)
      gemms.emit(phase);
    else if (phase.getAnchor() == Anchor::Attention)
      emitAttentionPhase(b, phase);
    else if (phase.getAnchor() == Anchor::Dot)
      emitDotPhase(b, phase);
    else
      emitMapPhase(b, phase);
    takingTurns.push_back(phase);
    auto next = dyn_cast<PhaseOp>(phase->getNextNode());
    if (!next || !next.getLag()) {
      if (takingTurns.size() > 1)
        b.interleave(takingTurns);
      takingTurns.clear();
    }
    phases.push_back({phase, kernel, begin, b.getItems()});
  }
  emitFinalWaits(b, fused);
  phases.back().end = b.getItems();
  if (std::optional<uint64_t> blocks = fused.getBlocks())
    kernel.setBlocks(*blocks);
  // Beside other ranks' kernels or NCCL's, a block may start late. With strided
  // items it would still have its whole share to do.
  if (kernel.waits() || getWorldSize(fused) > 1 ||
      llvm::any_of(fused.getOps<PhaseOp>(), hasUnevenItems))
    for (auto queue : kernel.getOps<tile::QueueOp>())
      queue.setSchedule(tile::Schedule::Claimed);
}

namespace {
struct GraphToTile : pkb::impl::GraphToTilePassBase<GraphToTile> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Machine> found = Machine::get(machine, &getContext());
    if (failed(found))
      return signalPassFailure();
    for (auto function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      if (failed(checkFused(function, transport)))
        return signalPassFailure();
      convert(function, found->ranksPerHost);
    }
  }

  void convert(func::FuncOp function, int64_t ranksPerHost) {
    OpBuilder builder(function);
    auto program = tile::ProgramOp::create(
        builder, function.getLoc(), function.getName(), getWorldSize(function),
        transport, function.getFunctionType(),
        transport == tile::Transport::Mixed
            ? builder.getI64IntegerAttr(ranksPerHost)
            : nullptr,
        pace > 0 ? builder.getF64FloatAttr(pace) : nullptr,
        describeCollectives(function, transport));
    program.getBodyRegion().emplaceBlock();

    Declarations declarations(program);
    Memory memory(function, declarations, pace > 0);
    SmallVector<PhaseItems> phases;
    for (KernelOp kernel : function.getOps<KernelOp>())
      emitKernel(kernel, memory, declarations, phases);
    emitPlans(program, phases, memory, declarations);
    function.erase();
  }
};
} // namespace
