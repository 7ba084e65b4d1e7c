//===- HoistShards.cpp - Computes only the part that a rank keeps ---------===//

#include "Simplify.h"

#include "pkb/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_HOISTSHARDSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// The part of `tensor` along `axis` that `shard` would take along its own.
static Value takePart(GraphBuilder &b, ShardOp shard, Value tensor,
                      int64_t axis) {
  SmallVector<int64_t> shape(getShape(tensor));
  shape[axis] = getShape(shard)[shard.getAxis()];
  if (!variesAlong(tensor, axis))
    return b.slice(tensor, axis, 0, shape[axis]);
  return ShardOp::create(b, cast<ShapedType>(tensor.getType()).clone(shape),
                         tensor, axis, shard.getParts());
}

static Value hoist(GraphBuilder &b, ShardOp shard, GemmOp gemm) {
  int64_t side = shard.getAxisAttr().getInt() + 2 - gemm.getType().getRank();
  if (side < 0 || !gemm.getExtras().empty())
    return nullptr;
  Value operand = gemm->getOperand(side);
  int64_t axes = std::ssize(getShape(operand));
  int64_t axis = axes - (getInnerAxis(gemm, side) == axes - 1 ? 2 : 1);
  Value part = takePart(b, shard, operand, axis);
  Operation *smaller = b.clone(*gemm);
  smaller->setOperand(side, part);
  smaller->getResult(0).setType(shard.getType());
  return smaller->getResult(0);
}

/// Whether all ranks are members of `op`, and `shard` gives each its own part.
static bool takesOwnParts(ShardOp shard, CollectiveOpInterface op) {
  int64_t axis = shard.getAxisAttr().getInt(), ranks = 0;
  for (ArrayRef<int64_t> group : op.getRankLists()) {
    if (getShape(shard)[axis] * std::ssize(group) !=
        getShape(shard.getSource())[axis])
      return false;
    for (auto [member, rank] : llvm::enumerate(group))
      ranks += std::cmp_equal(shard.getParts()[rank], member);
  }
  return ranks == getWorldSize(shard);
}

static Value hoist(GraphBuilder &b, ShardOp shard, CollectiveOpInterface op) {
  if (!takesOwnParts(shard, op))
    return nullptr;
  Type type = shard.getType();
  uint64_t axis = shard.getAxis();
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([&](AllReduceOp op) {
        return ReduceScatterOp::create(b, type, op.getInput(), axis,
                                       op.getGroupsAttr(), op.getReduction());
      })
      .Case([&](BroadcastOp op) {
        return ScatterOp::create(b, type, op.getInput(), axis, op.getRoot(),
                                 op.getGroupsAttr());
      })
      .Case([&](AllGatherOp op) -> Value {
        if (op.getAxis() != axis)
          return AllToAllOp::create(b, type, op.getInput(), axis, op.getAxis(),
                                    /*sizes=*/nullptr, op.getGroupsAttr());
        // Only a collective may read a merge.
        if (op.getInput().getDefiningOp<MergeOp>())
          return nullptr;
        return op.getInput();
      })
      .Default(Value());
}

/// Builds the op that gives the source for just the part, or returns null.
static Value hoist(ShardOp shard) {
  Operation *op = shard.getSource().getDefiningOp();
  GraphBuilder b(op->getLoc(), op);
  if (auto collective = dyn_cast<CollectiveOpInterface>(op))
    return hoist(b, shard, collective);
  if (auto gemm = dyn_cast<GemmOp>(op))
    return hoist(b, shard, gemm);
  if (!isPointwise(op))
    return nullptr;
  return b.repeat(
      op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
        return takePart(b, shard, operand, shard.getAxisAttr().getInt());
      }));
}

/// Leaves one of the shards that take the same part of `tensor`.
static void mergeShards(Value tensor) {
  auto shards =
      llvm::filter_to_vector(tensor.getUsers(), llvm::IsaPred<ShardOp>);
  llvm::sort(shards,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *other : llvm::drop_begin(shards, shards.empty() ? 0 : 1)) {
    if (other->getResultTypes() == shards.front()->getResultTypes() &&
        other->getAttrDictionary() == shards.front()->getAttrDictionary()) {
      other->replaceAllUsesWith(shards.front());
      other->erase();
    }
  }
}

namespace {
struct HoistShards : pkb::impl::HoistShardsPassBase<HoistShards> {
  void runOnOperation() override {
    // Going backwards, all the uses of an op have had their turn before it.
    Block &body = getOperation().front();
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(
             llvm::reverse(body.without_terminator())))) {
      if (op->getNumResults() != 1)
        continue;
      if (isOpTriviallyDead(op)) {
        op->erase();
        continue;
      }
      mergeShards(op->getResult(0));
      auto shard =
          op->hasOneUse() ? dyn_cast<ShardOp>(*op->user_begin()) : nullptr;
      if (Value part = shard ? hoist(shard) : nullptr) {
        shard.replaceAllUsesWith(part);
        shard.erase();
        op->erase();
      }
    }
  }
};
} // namespace
