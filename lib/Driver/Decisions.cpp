//===- Decisions.cpp - What the passes decided, in words ------------------===//

#include "Decisions.h"

#include "Graph/GraphOps.h"

using namespace mlir;
using namespace mlir::pkb;

static std::string describe(PhaseOp phase) {
  std::string text;
  llvm::raw_string_ostream os(text);
  os << stringifyAnchor(phase.getAnchor()) << " over ";
  llvm::interleave(phase.getShape(), os, "x");
  if (auto tile = phase.getTile()) {
    os << " in tiles of ";
    llvm::interleave(*tile, os, "x");
  }
  if (phase.getStages().value_or(1) > 1)
    os << ", " << *phase.getStages() << " stages";
  if (phase.getOrderStarts())
    os << ", each rank from its own start";
  if (auto slab = phase.getOrderSlab())
    os << ", in slabs of " << *slab << " tiles";
  if (phase.getSharedSide())
    os << ", in pairs of blocks";
  if (auto items = phase.getEarlyItems())
    os << ", the first " << *items << " beside the GEMM";
  if (phase.getLag())
    os << ", in turns with the phase before";
  if (phase.getPaddedAxis() || phase.getPaddedSteps())
    os << ", skipping padding";
  for (SendOp send : phase.getOps<SendOp>())
    if (!send.isLocal())
      os << (send.getPull() ? ", which peers pull" : ", sent to peers");
  return text;
}

std::vector<SmallVector<std::string, 0>>
pkb::describeDecisions(ModuleOp fused) {
  std::vector<SmallVector<std::string, 0>> decisions;
  fused.walk([&](KernelOp kernel) {
    decisions.push_back(
        llvm::map_to_vector<0>(kernel.getOps<PhaseOp>(), describe));
  });
  return decisions;
}
