//===- FormKernels.cpp - Groups neighbouring phases into kernels ----------===//

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Links.h"
#include "pkb/Passes.h"
#include "pkb/SmallProducts.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_FORMKERNELSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

using Phases = SmallVector<PhaseOp>;

/// The workspace is reused only from kernel to kernel, and ptxas takes more
/// than twice the time for twice the code.
constexpr int64_t kMaxPhasesOfRank = 12, kSparePhases = 4;
constexpr size_t kMaxPhases = 32, kMaxViews = 128;

static SmallVector<SendOp> getSources(PhaseOp phase) {
  SmallVector<SendOp> sends;
  for (ReceiveOp receive : phase.getOps<ReceiveOp>())
    sends.append(receive.getSenders());
  return sends;
}

/// Whether `from` moves something between ranks, with no sum on the way, that
/// `to` reads. Or that only later products read, so that `to` can hide it.
static bool movesTo(PhaseOp from, PhaseOp to) {
  auto isLaterProduct = [&](ReceiveOp receive) {
    auto phase = receive->getParentOfType<PhaseOp>();
    return multiplies(phase) && phase->getBlock() == to->getBlock() &&
           to->isBeforeInBlock(phase);
  };
  return llvm::any_of(from.getOps<SendOp>(), [&](SendOp send) {
    return !send.isLocal() && !send.sums() &&
           (llvm::is_contained(getSources(to), send) ||
            (multiplies(to) && send.gathers() && !send.getReceivers().empty() &&
             llvm::all_of(send.getReceivers(), isLaterProduct)));
  });
}

static bool crossesRanks(PhaseOp phase) {
  auto isRemote = [](SendOp send) { return !send.isLocal(); };
  return llvm::any_of(phase.getOps<SendOp>(), isRemote) ||
         llvm::any_of(getSources(phase), isRemote);
}

/// Whether `next` reads by index from a large tensor that one of `open` stores.
/// It would wait for a flag of every tile, and overlap with nothing.
static bool indexesLargeTensor(ArrayRef<PhaseOp> open, PhaseOp next) {
  constexpr int64_t kLargeElements = 1 << 23;
  return llvm::any_of(next.getOps<TakeOp>(), [&](TakeOp take) {
    auto receive = getBase(take.getInput()).getDefiningOp<ReceiveOp>();
    SendOp send = receive ? receive.getSender() : nullptr;
    return send && send.isLocal() &&
           llvm::is_contained(open, send->getParentOp()) &&
           receive.getType().getNumElements() > kLargeElements;
  });
}

/// Whether `next` reads what one of `open` writes to places that data decides.
/// No flag says which item writes what.
static bool readsOverwritten(ArrayRef<PhaseOp> open, PhaseOp next) {
  return llvm::any_of(getSources(next), [&](SendOp send) {
    return send.getInput().getDefiningOp<OverwriteOp>() &&
           llvm::is_contained(open, send->getParentOp());
  });
}

/// Whether `next` reads what one of `open` sends to another host. That may take
/// NCCL, for which no kernel waits.
static bool readsFromNetwork(ArrayRef<PhaseOp> open, PhaseOp next,
                             const Machine &machine) {
  return llvm::any_of(getSources(next), [&](SendOp send) {
    return llvm::is_contained(open, send->getParentOp()) && !send.isLocal() &&
           spansHosts(send, machine);
  });
}

/// Whether `next` should follow the `open` phases in a launch of its own. A
/// kernel that never waits needs no flags and no claims, which cost more than a
/// launch.
static bool isBetterLaunched(ArrayRef<PhaseOp> open, PhaseOp next) {
  if (llvm::any_of(open, crossesRanks))
    return false;
  bool isAlone = getWorldSize(next) == 1;
  // What has a limit is on its way to a GEMM.
  bool couldBeLight = isAlone && !multiplies(next) && !findLimit(next) &&
                      llvm::none_of(open, multiplies);
  return llvm::any_of(getSources(next), [&](SendOp send) {
    // The second stage of a reduction would have nothing to overlap with. Among
    // several ranks items are claimed anyway, so only a large first stage
    // gains.
    constexpr int64_t kLargeElements = 1 << 20;
    auto reduce = send.getInput().getDefiningOp<ReduceAxisOp>();
    bool endsStage = reduce && reduce.getChunk() &&
                     (isAlone || reduce.getSource().getType().getNumElements() >
                                     kLargeElements);
    return llvm::is_contained(open, send->getParentOp()) &&
           (couldBeLight || endsStage);
  });
}

/// Whether both phases multiply the same few rows by weights of their own. Each
/// alone would leave SMs idle while it reads those.
static bool streamWeightsPastSameRows(PhaseOp one, PhaseOp other) {
  constexpr int64_t kFewRows = 128;
  auto findRows = [](PhaseOp phase) -> Value {
    auto gemms = phase.getOps<GemmOp>();
    if (phase.getAnchor() != Anchor::Gemm || !llvm::hasSingleElement(gemms) ||
        hasBands(phase))
      return nullptr;
    GemmOp gemm = *gemms.begin();
    if (gemm.isScaled() || gemm.getTransposeLhs() ||
        gemm.getNumBatches() * gemm.getM() > kFewRows)
      return nullptr;
    Value base = getBase(gemm.getLhs());
    auto receive = base.getDefiningOp<ReceiveOp>();
    return receive ? receive.getChannels().front() : base;
  };
  return findRows(one) && findRows(one) == findRows(other);
}

/// Whether two phases that multiply can use the same warps and shared memory.
static bool canShareKernel(PhaseOp one, PhaseOp other) {
  auto getElement = [](PhaseOp phase) {
    return (*phase.getOps<GemmOp>().begin()).getType().getElementType();
  };
  return ((hasSmallProduct(one) && hasSmallProduct(other)) ||
          streamWeightsPastSameRows(one, other)) &&
         getElement(one) == getElement(other);
}

/// Each view is a load of its own, and so a measure of the code.
static size_t countViews(ArrayRef<PhaseOp> phases) {
  size_t views = 0;
  for (PhaseOp phase : phases)
    views += llvm::range_size(phase.getOps<ViewOp>());
  return views;
}

/// A kernel may run over by a few phases if they are the function's last.
static bool hasRoom(ArrayRef<PhaseOp> open, PhaseOp next) {
  // It holds the code of all ranks.
  if (open.size() >= kMaxPhases ||
      (next.getRanks() && countViews(open) >= kMaxViews))
    return false;
  auto rest = llvm::make_pointer_range(llvm::drop_end(
      llvm::make_range(next->getIterator(), next->getBlock()->end())));
  auto countOn = [](auto &&phases, int64_t rank) {
    return llvm::count_if(
        phases, [&](Operation *op) { return cast<PhaseOp>(op).runsOn(rank); });
  };
  return llvm::all_of(llvm::seq(getWorldSize(next)), [&](int64_t rank) {
    int64_t count = countOn(open, rank);
    return !next.runsOn(rank) || count < kMaxPhasesOfRank ||
           count + countOn(rest, rank) <= kMaxPhasesOfRank + kSparePhases;
  });
}

/// Where to split `open` so that its tail starts the kernel of `next`, or
/// nothing if `next` joins all of it.
static std::optional<Phases::iterator>
findSplit(Phases &open, PhaseOp next, bool fuse, const Machine &machine) {
  if (!fuse && Origin(open.back()).identity != Origin(next).identity)
    return open.end();
  if (isBetterLaunched(open, next) || indexesLargeTensor(open, next) ||
      readsOverwritten(open, next) || readsFromNetwork(open, next, machine))
    return open.end();

  auto product = llvm::find_if(llvm::reverse(open), multiplies);
  bool clashes = multiplies(next) && llvm::any_of(open, [&](PhaseOp phase) {
                   return multiplies(phase) && !canShareKernel(phase, next);
                 });
  if (!clashes && hasRoom(open, next))
    return std::nullopt;
  return std::find_if(clashes ? product.base() : open.end() - 1, open.end(),
                      [&](PhaseOp phase) { return movesTo(phase, next); });
}

/// Puts the products of the same few rows side by side. A block that waited for
/// one of them in a phase between could not start on the next.
static void gatherSiblings(func::FuncOp function) {
  PhaseOp latest;
  for (PhaseOp phase : llvm::to_vector(function.getOps<PhaseOp>())) {
    if (!multiplies(phase))
      continue;
    auto isReady = [&](SendOp send) {
      return send->getParentOp()->isBeforeInBlock(latest);
    };
    if (latest && streamWeightsPastSameRows(latest, phase) &&
        llvm::all_of(getSources(phase), isReady))
      phase->moveAfter(latest);
    latest = phase;
  }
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
    FailureOr<Machine> found = Machine::get(machine, &getContext());
    if (failed(found))
      return signalPassFailure();
    if (fuse)
      gatherSiblings(getOperation());
    Phases open;
    for (PhaseOp phase : llvm::to_vector(getOperation().getOps<PhaseOp>())) {
      if (auto split = open.empty() ? std::nullopt
                                    : findSplit(open, phase, fuse, *found)) {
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
