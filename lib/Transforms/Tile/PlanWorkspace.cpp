//===- PlanWorkspace.cpp - Places buffers in the workspace ----------------===//
//
// Time is counted in kernels, in the program's order. A buffer has the same
// place on all ranks, so it lives from the first time that any rank may touch
// it to the last.
//
// Puts need nothing more. A kernel that puts names the buffer, and puts only
// once the receiver has announced that it has come as far. The receiver waits
// for them no later than in the last kernel that names the buffer.
//
//===----------------------------------------------------------------------===//

#include "pkb/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_PLANWORKSPACEPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

/// Buffers start on a cache line, and on what TMA and NCCL like best.
constexpr int64_t kAlignment = 1024;

/// The buffers that an op of a kernel or of a plan names.
static SmallVector<FlatSymbolRefAttr, 2> getBuffers(Operation *op) {
  using Names = SmallVector<FlatSymbolRefAttr, 2>;
  return llvm::TypeSwitch<Operation *, Names>(op)
      .Case<LoadOp, StoreOp, tile::GatherOp, CopyAsyncOp>(
          [](auto access) { return Names{access.getBufferAttr()}; })
      .Case([](CopyOp copy) {
        return Names{copy.getSourceAttr(), copy.getTargetAttr()};
      })
      .Case([](TransferOp transfer) {
        Names names;
        for (ArrayAttr side : {transfer.getSends(), transfer.getReceives()})
          for (auto message : side.getAsRange<MessageAttr>())
            names.push_back(message.getBuffer());
        return names;
      })
      .Default(Names());
}

namespace {

/// Both ends are included.
struct Lifetime {
  bool meets(Lifetime other) const {
    return first <= other.last && other.first <= last;
  }

  int64_t first, last;
};

class Liveness {
public:
  explicit Liveness(ProgramOp program) {
    for (auto kernel : program.getOps<tile::KernelOp>()) {
      int64_t time = times.size();
      times[kernel.getSymNameAttr()] = time;
      kernel.walk([&](Operation *op) { add(op, {time, time}); });
    }
    for (PlanOp plan : program.getOps<PlanOp>())
      addPlan(plan);
  }

  /// Nothing is known of a buffer that no op names, or of plans that launch
  /// kernels in another order.
  Lifetime get(BufferOp buffer) const {
    Lifetime always{0, times.size()};
    return isInOrder ? lifetimes.lookup_or(buffer.getSymNameAttr(), always)
                     : always;
  }

private:
  void add(Operation *op, Lifetime use) {
    for (FlatSymbolRefAttr name : getBuffers(op)) {
      Lifetime &life = lifetimes.try_emplace(name.getAttr(), use).first->second;
      life = {std::min(life.first, use.first), std::max(life.last, use.last)};
    }
  }

  /// A transfer or a copy lives through each launch that may run beside it. If
  /// there is none, it reaches from the launch before to the one after.
  void addPlan(PlanOp plan) {
    struct Step {
      Operation *op;
      /// The launches that end before it, and that may start before its end.
      size_t ended, started;
    };
    SmallVector<int64_t> launches;
    SmallVector<Step> steps;
    DenseMap<Operation *, size_t> places;
    size_t numAwaited = 0;
    for (Operation &op : *plan.getBody()) {
      // How many steps of the other stream this one follows.
      size_t after = 0;
      for (Value event : op.getOperands())
        if (isa<LaunchOp>(event.getDefiningOp()) != isa<LaunchOp>(op))
          after = std::max(after, places.at(event.getDefiningOp()) + 1);
      if (auto launch = dyn_cast<LaunchOp>(op)) {
        for (; numAwaited < after; ++numAwaited)
          steps[numAwaited].started = launches.size();
        places[&op] = launches.size();
        launches.push_back(times.at(launch.getKernelAttr().getAttr()));
      } else {
        places[&op] = steps.size();
        steps.push_back(
            {&op, std::max(after, steps.empty() ? 0 : steps.back().ended)});
      }
    }
    for (Step &step : llvm::drop_begin(steps, numAwaited))
      step.started = launches.size();

    isInOrder &= llvm::is_sorted(launches);
    for (auto [op, ended, started] : steps) {
      int64_t first = ended < launches.size() ? launches[ended] : times.size();
      int64_t last = started > 0 ? launches[started - 1] : 0;
      add(op, {std::min(first, last), std::max(first, last)});
    }
  }

  DenseMap<StringAttr, int64_t> times;
  DenseMap<StringAttr, Lifetime> lifetimes;
  bool isInOrder = true;
};

struct Place {
  Lifetime life;
  int64_t begin, end;
};

struct PlanWorkspace : pkb::impl::PlanWorkspacePassBase<PlanWorkspace> {
  void runOnOperation() override {
    Liveness liveness(getOperation());
    auto buffers = llvm::filter_to_vector(
        getOperation().getOps<BufferOp>(),
        [](BufferOp buffer) { return buffer.getSpace() == Space::Workspace; });
    // Small buffers fill the gaps that large ones leave.
    std::ranges::sort(buffers, [](BufferOp a, BufferOp b) {
      return a.getBytes() != b.getBytes() ? a.getBytes() > b.getBytes()
                                          : a->isBeforeInBlock(b);
    });

    // In the order of their beginnings.
    std::vector<Place> places;
    int64_t peak = 0;
    for (BufferOp buffer : buffers) {
      Lifetime life = liveness.get(buffer);
      int64_t bytes = llvm::alignToPowerOf2(buffer.getBytes(), kAlignment);
      int64_t begin = 0;
      for (const Place &taken : places)
        if (taken.life.meets(life) && taken.begin < begin + bytes)
          begin = std::max(begin, taken.end);
      places.insert(std::ranges::upper_bound(places, begin, {}, &Place::begin),
                    {life, begin, begin + bytes});
      buffer.setPosition(begin);
      peak = std::max(peak, begin + bytes);
    }
    getOperation().setWorkspaceBytes(peak);
  }
};

} // namespace
