//===- ShareExchanges.cpp - Packs small collectives into one --------------===//
//
// A collective's depth is the most collectives on any path that leads to it.
// Those of one depth do not depend on each other, and stay so however the
// others are packed.
//
//===----------------------------------------------------------------------===//

#include "Cuts.h"
#include "Simplify.h"

#include "pkb/Links.h"
#include "pkb/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SHAREEXCHANGESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// Each part starts where the widest load or store can.
constexpr int64_t kAlignmentBytes = 16;

static int64_t getElementBytes(const Stacking &collective) {
  Value result = collective.op->getResult(0);
  return countBytes(result) / llvm::product_of(getShape(result));
}

/// The elements of one member's part, with the padding after it.
static int64_t getPaddedSize(const Stacking &collective) {
  return static_cast<int64_t>(llvm::alignTo(
      collective.partElements, kAlignmentBytes / getElementBytes(collective)));
}

/// Returns a row for each member's part of `tensor`.
static Value unstack(GraphBuilder &b, Value tensor, Stacking::Side side,
                     int64_t size) {
  if (side.copies > 1 && side.at < size)
    tensor = b.transpose(
        b.reshape(tensor, {size / side.at, side.copies, side.at}), {1, 0, 2});
  return b.reshape(tensor, {side.copies, size});
}

/// The reverse of that, in row-major order.
static Value restack(GraphBuilder &b, Value rows, Stacking::Side side,
                     int64_t size) {
  return b.transpose(b.reshape(rows, {side.copies, size / side.at, side.at}),
                     {1, 0, 2});
}

/// Replaces the collectives of `pack` by one, in the place of the last.
static void share(ArrayRef<Stacking> pack) {
  Stacking shared = pack.back();
  auto locs = llvm::map_to_vector(
      pack, [](const Stacking &member) { return member.op->getLoc(); });
  GraphBuilder b(FusedLoc::get(shared.op->getContext(), locs), shared.op);

  SmallVector<Value> inputs;
  for (size_t input : llvm::seq(shared.inputs.size())) {
    SmallVector<Value> parts;
    for (const Stacking &member : pack) {
      Value tensor = member.inputs[input]->get();
      parts.push_back(unstack(b, tensor, member.operand, member.partElements));
      if (int64_t padding = getPaddedSize(member) - member.partElements)
        parts.push_back(b.broadcast(b.constant(tensor, 0),
                                    {member.operand.copies, padding}));
    }
    inputs.push_back(b.concat(parts, 1));
  }
  int64_t size = getShape(inputs.front()).back();
  shared.partElements = shared.operand.at = shared.result.at = size;
  llvm::fill(shared.inputSides, shared.operand);
  Value received = shared.build(b, inputs, shared.operand, size);
  received.getDefiningOp()->setLoc(b.getLoc());
  received = b.reshape(received, {shared.result.copies, size});

  int64_t begin = 0;
  for (const Stacking &member : pack) {
    b.setLoc(member.op->getLoc());
    Value result = member.op->getResult(0);
    Value rows = b.slice(received, 1, begin, member.partElements);
    result.replaceAllUsesWith(
        b.reshape(restack(b, rows, member.result, member.partElements),
                  getShape(result)));
    begin += getPaddedSize(member);
  }
}

/// Moves each op that comes after one of its users to just in front of it.
static void hoistLateOps(Block &body) {
  DenseSet<Operation *> placed;
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(body))) {
    SmallVector<std::pair<Operation *, unsigned>> path{{op, 0}};
    while (!path.empty() && !placed.contains(op)) {
      auto &[user, next] = path.back();
      if (next == user->getNumOperands()) {
        placed.insert(user);
        user->moveBefore(&body, body.end());
        path.pop_back();
      } else if (Operation *producer = user->getOperand(next++).getDefiningOp();
                 producer && !placed.contains(producer)) {
        path.emplace_back(producer, 0);
      }
    }
  }
}

/// What the collectives of a pack have in common.
static auto getKind(CollectiveOpInterface op, int64_t depth) {
  auto merge = op.getInput().getDefiningOp<MergeOp>();
  auto root = op->getAttrOfType<IntegerAttr>("root");
  return std::tuple(depth, op->getName().getStringRef(), op.getCombiner(),
                    op.getRankLists(), root ? root.getInt() : 0,
                    getElementTypeOrSelf(op.getInput()).getAsOpaquePointer(),
                    merge ? merge.getRankLists()
                          : SmallVector<SmallVector<int64_t>>());
}

/// Whether packing `member` adds a trip through memory: for an input that is
/// `anchored` in another loop than the pack's, or to sort out what arrives.
static bool takesDetour(const Stacking &member,
                        const DenseSet<Operation *> &anchored) {
  return (member.result.copies > 1 && member.result.at < member.partElements) ||
         llvm::any_of(member.inputs, [&](OpOperand *input) {
           return anchored.contains(input->get().getDefiningOp());
         });
}

static SmallVector<SmallVector<Stacking, 0>> findPacks(Block &body) {
  struct OpenPack {
    size_t index;
    int64_t room = 0;
  };
  SmallVector<SmallVector<Stacking, 0>> packs;
  std::map<decltype(getKind({}, 0)), OpenPack> open;
  DenseMap<Operation *, int64_t> depths;
  DenseSet<Operation *> anchored;
  for (Operation &op : body) {
    auto collective = dyn_cast<CollectiveOpInterface>(op);
    int64_t depth = 0;
    for (Value operand : op.getOperands())
      depth = std::max(depth, depths.lookup(operand.getDefiningOp()));
    if (isa<AttendOp, GemmOp, RecurrenceOp, ReduceAxisOp>(op) ||
        isIndexed(&op) || needsWholeRows(&op) ||
        (!collective && llvm::any_of(op.getOperands(), [&](Value operand) {
          return anchored.contains(operand.getDefiningOp());
        })))
      anchored.insert(&op);
    // A group of one exchanges nothing.
    bool exchanges = collective && collective.getRankLists().front().size() > 1;
    depths[&op] = exchanges ? depth + 1 : depth;
    if (!exchanges)
      continue;

    Stacking stacking = *Stacking::get(&op);
    int64_t bytes = getPaddedSize(stacking) * getElementBytes(stacking) *
                    std::max(stacking.operand.copies, stacking.result.copies);
    if (stacking.counts || bytes >= kOneExchangeBytes)
      continue;
    OpenPack &pack = open[getKind(collective, depth)];
    if (pack.room < bytes) {
      pack = {packs.size(), kOneExchangeBytes};
      packs.emplace_back();
    }
    pack.room -= bytes;
    packs[pack.index].push_back(std::move(stacking));
  }
  // A few sends travel side by side as they are.
  constexpr size_t kFewSends = 4;
  llvm::erase_if(packs, [&](ArrayRef<Stacking> pack) {
    size_t detours = llvm::count_if(pack, [&](const Stacking &member) {
      return takesDetour(member, anchored);
    });
    return pack.size() < 2 ||
           (pack.size() <= kFewSends && detours + 1 >= pack.size());
  });
  return packs;
}

namespace {
struct ShareExchanges : pkb::impl::ShareExchangesPassBase<ShareExchanges> {
  void runOnOperation() override {
    Block &body = getOperation().front();
    SmallVector<SmallVector<Stacking, 0>> packs = findPacks(body);
    if (packs.empty())
      return markAllAnalysesPreserved();
    llvm::for_each(packs, share);
    hoistLateOps(body);
    eraseDeadOps(body);
  }
};
} // namespace
