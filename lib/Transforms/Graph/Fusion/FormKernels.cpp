//===- FormKernels.cpp - Groups neighbouring phases into kernels ----------===//

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_FORMKERNELSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

using Phases = SmallVector<PhaseOp>;

/// The workspace is reused only from kernel to kernel, and ptxas takes more
/// than twice the time for twice the code.
constexpr size_t kMaxPhases = 12;

static SmallVector<SendOp> getSources(PhaseOp phase) {
  SmallVector<SendOp> sends;
  for (ReceiveOp receive : phase.getOps<ReceiveOp>())
    sends.append(receive.getSenders());
  return sends;
}

/// Whether `to` reads what `from` moves between ranks, with no sum on the way.
static bool movesTo(PhaseOp from, PhaseOp to) {
  return llvm::any_of(getSources(to), [&](SendOp send) {
    return send->getParentOp() == from && !send.isLocal() && !send.sums();
  });
}

static bool crossesRanks(PhaseOp phase) {
  auto isRemote = [](SendOp send) { return !send.isLocal(); };
  return llvm::any_of(phase.getOps<SendOp>(), isRemote) ||
         llvm::any_of(getSources(phase), isRemote);
}

/// Whether `next` should follow the `open` phases in a launch of its own. A
/// kernel that never waits needs no flags and no claims, which cost more than a
/// launch.
static bool isBetterLaunched(ArrayRef<PhaseOp> open, PhaseOp next) {
  if (llvm::any_of(open, crossesRanks))
    return false;
  bool couldBeLight = getWorldSize(next) == 1 && !multiplies(next) &&
                      llvm::none_of(open, multiplies);
  return llvm::any_of(getSources(next), [&](SendOp send) {
    // The second stage of a reduction would have nothing to overlap with.
    auto reduce = send.getInput().getDefiningOp<ReduceAxisOp>();
    return llvm::is_contained(open, send->getParentOp()) &&
           (couldBeLight || (reduce && reduce.getChunk()));
  });
}

/// Where to split `open` so that its tail starts the kernel of `next`, or
/// nothing if `next` joins all of it.
static std::optional<Phases::iterator> findSplit(Phases &open, PhaseOp next,
                                                 bool fuse) {
  if (!fuse && Origin(open.back()).identity != Origin(next).identity)
    return open.end();
  if (isBetterLaunched(open, next))
    return open.end();

  auto *product = llvm::find_if(open, multiplies);
  bool hasTwo = multiplies(next) && product != open.end();
  if (!hasTwo && open.size() < kMaxPhases)
    return std::nullopt;
  return std::find_if(hasTwo ? product + 1 : open.end() - 1, open.end(),
                      [&](PhaseOp phase) { return movesTo(phase, next); });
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
