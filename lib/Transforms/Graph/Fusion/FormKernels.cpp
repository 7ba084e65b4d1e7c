//===- FormKernels.cpp - Groups neighbouring phases into kernels ----------===//

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_FORMKERNELSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

using Phases = SmallVector<PhaseOp>;

static bool isGemm(PhaseOp phase) { return phase.getAnchor() == Anchor::Gemm; }

/// Whether `to` receives from `from` through a send that `accepts` takes.
static bool feeds(PhaseOp from, PhaseOp to,
                  function_ref<bool(SendOp)> accepts) {
  return llvm::any_of(to.getOps<ReceiveOp>(), [&](ReceiveOp receive) {
    SendOp sender = receive.getSender();
    return sender->getParentOp() == from && accepts(sender);
  });
}

/// Where to split `open` so that its tail starts the kernel of `next`, or
/// nothing if `next` joins all of it.
static std::optional<Phases::iterator> findSplit(Phases &open, PhaseOp next,
                                                 bool fuse) {
  if (!fuse) {
    bool completesCollective =
        feeds(open.back(), next, [](SendOp send) { return !send.isLocal(); });
    return completesCollective ? std::nullopt : std::optional(open.end());
  }
  auto *gemm = llvm::find_if(open, isGemm);
  if (!isGemm(next) || gemm == open.end())
    return std::nullopt;
  return std::find_if(gemm + 1, open.end(), [&](PhaseOp phase) {
    return feeds(phase, next, [](SendOp send) {
      return send.gathers();
    });
  });
}

static void formKernel(ArrayRef<PhaseOp> phases) {
  auto isOutside = [&](OpOperand &use) {
    return !llvm::is_contained(phases, use.getOwner()->getParentOp());
  };
  SmallVector<Value> results;
  for (PhaseOp phase : phases)
    for (Value result : phase.getResults())
      if (llvm::any_of(result.getUses(), isOutside))
        results.push_back(result);

  PhaseOp first = phases.front();
  OpBuilder builder(first);
  auto kernel = KernelOp::create(builder, first.getLoc(),
                                 ValueRange(results).getTypes(), IntegerAttr());
  for (auto [inner, outer] : llvm::zip_equal(results, kernel.getResults()))
    inner.replaceUsesWithIf(outer, isOutside);
  Block *body = builder.createBlock(&kernel.getBodyRegion());
  auto yield = YieldOp::create(builder, first.getLoc(), results);
  for (PhaseOp phase : phases)
    phase->moveBefore(body, yield->getIterator());
}

namespace {
struct FormKernels : pkb::impl::FormKernelsPassBase<FormKernels> {
  using Base::Base;

  void runOnOperation() override {
    Phases open;
    for (PhaseOp phase : llvm::to_vector(getOperation().getOps<PhaseOp>())) {
      if (auto split =
              open.empty() ? std::nullopt : findSplit(open, phase, fuse)) {
        formKernel({open.begin(), *split});
        open.erase(open.begin(), *split);
      }
      open.push_back(phase);
    }
    if (!open.empty())
      formKernel(open);
  }
};
} // namespace
