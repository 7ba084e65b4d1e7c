//===- AddStamps.cpp - Has kernels record a timeline ----------------------===//

#include "pkb/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_ADDSTAMPSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

namespace {
/// A loop that holds several goes by the last of them.
enum class Activity : uint8_t {
  None,
  Barrier,
  Wait,
  Fence,
  Pace,
  Compute,
  Pull,
  Put,
  Load,
  Multiply
};
constexpr std::array<StringLiteral, 10> kNames{
    "",        "barrier", "wait", "fence", "pace",
    "compute", "pull",    "put",  "load",  "multiply"};
} // namespace

static Activity getActivity(Operation *root) {
  using enum Activity;
  Activity most = None;
  root->walk([&](Operation *op) {
    Activity own =
        llvm::TypeSwitch<Operation *, Activity>(op)
            .Case([](AwaitOp) { return Barrier; })
            .Case([](WaitOp) { return Wait; })
            .Case([](FenceOp fence) {
              return fence.getKind() == FenceKind::AsyncProxy ? None : Fence;
            })
            .Case([](PaceOp) { return Pace; })
            .Case([](LoadOp load) { return load.getPeer() ? Pull : Compute; })
            .Case([](StoreOp store) { return store.getPeer() ? Put : Compute; })
            .Case<tile::GatherOp, tile::ScatterOp, RelayoutOp>(
                [](auto) { return Compute; })
            .Case([](CopyAsyncOp) { return Load; })
            .Case([](MmaOp) { return Multiply; })
            .Default(None);
    most = std::max(most, own);
  });
  return most;
}

/// Lists the ops before which `current` changes, in the order in which they
/// run.
static void
findTurns(Block &block, Activity &current,
          SmallVectorImpl<std::pair<Operation *, Activity>> &turns) {
  for (Operation &op : block) {
    if (auto branch = dyn_cast<scf::IfOp>(op); branch && !branch.elseBlock()) {
      Activity before = current;
      findTurns(*branch.thenBlock(), current, turns);
      if (current != before)
        current = Activity::None;
    } else if (Activity next = getActivity(&op);
               next != Activity::None && std::exchange(current, next) != next) {
      turns.emplace_back(&op, next);
    }
  }
}

namespace {
struct AddStamps : pkb::impl::AddStampsPassBase<AddStamps> {
  void runOnOperation() override {
    ProgramOp program = getOperation();
    // No queue has more items than its kernel.
    DenseMap<StringAttr, int64_t> items;
    program.walk([&](LaunchOp launch) {
      int64_t &most = items[launch.getKernelAttr().getAttr()];
      most = std::max(most, launch.getEndAttr().getInt());
    });

    OpBuilder b(program.getBodyRegion());
    auto name = b.getStringAttr("timeline");
    int64_t size = 0;
    program.walk([&](WorkOp work) {
      SmallVector<std::pair<Operation *, Activity>> turns;
      Activity current = Activity::None;
      findTurns(*work.getBody(), current, turns);
      turns.emplace_back(work.getBody()->getTerminator(), Activity::None);
      for (auto [index, turn] : llvm::enumerate(turns)) {
        OpBuilder before(turn.first);
        StampOp::create(before, turn.first->getLoc(),
                        kNames[llvm::to_underlying(turn.second)], name,
                        work.getBody()->getArgument(0), size + index,
                        turns.size());
      }
      size += std::ssize(turns) *
              items.lookup(
                  work->getParentOfType<tile::KernelOp>().getSymNameAttr());
    });

    size = std::max<int64_t>(size, 1);
    FunctionType signature = program.getSignature();
    BufferOp::create(b, program.getLoc(), name,
                     SpaceAttr::get(&getContext(), Space::Result),
                     b.getI64IntegerAttr(signature.getNumResults()),
                     TypeAttr::get(MemRefType::get(size, b.getI64Type())));
    program.setSignature(signature.getWithArgsAndResults(
        {}, {}, signature.getNumResults(),
        RankedTensorType::get(size, b.getI64Type())));
  }
};
} // namespace
