//===- PackedTiles.cpp - Holds 16-bit tiles packed across reductions ------===//
//
// A norm sweeps a row once for each reduction, and once more for its result.
// Left alone, LLVM and ptxas would hold the row in f32 throughout:
//
//   x = load : bf16     f = extf x      d = f - mean(f)      y = d * scale(d)
//
// Where that does not fit, each sweep computes `f` and `d` again from `x`,
// which takes half the registers. Both compilers would merge those copies with
// the first, so `x` passes through an exclusive or with a zero that they cannot
// see.
//
//===----------------------------------------------------------------------===//

#include "KernelLowering.h"

#include "pkb/Machine.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

/// The registers that a value takes beyond those of its operand.
static int64_t countRegisters(Value value) {
  if (!isRegisterTile(value.getType()) ||
      isa_and_present<arith::ConstantOp, BroadcastOp>(value.getDefiningOp()))
    return 0;
  auto tile = cast<RankedTensorType>(value.getType());
  return ThreadElements(tile).count * tile.getElementTypeBitWidth() / 32;
}

bool KernelLowering::isShortOfRegisters(Block &block) {
  // For addresses, counters, and the few elements that are being worked on.
  constexpr int64_t kOtherRegisters = 24, kMaxRegisters = 255;
  if (!role || block.getOps<ReduceOp>().empty())
    return false;
  auto limit = static_cast<int64_t>(role.getRegisters().value_or(
      hopper::kRegisters / (*kernel.getThreads() * kernel.getBlocks())));
  limit = std::min(limit, kMaxRegisters) - kOtherRegisters;

  DenseSet<Value> live;
  int64_t registers = 0;
  for (Operation &op : llvm::reverse(block)) {
    if (isa<ReduceOp>(op) && registers > limit)
      return true;
    for (Value result : op.getResults())
      if (live.erase(result))
        registers -= countRegisters(result);
    op.walk([&](Operation *user) {
      for (Value operand : user->getOperands())
        if (operand.getParentRegion()->isAncestor(block.getParent()) &&
            live.insert(operand).second)
          registers += countRegisters(operand);
    });
  }
  return false;
}

static bool isPacked(Value tile) {
  auto type = cast<RankedTensorType>(tile.getType());
  return type.getElementTypeBitWidth() == 16 &&
         ThreadElements(type).count % 2 == 0;
}

namespace {
/// A few cheap ops that make an f32 tile from at most two packed ones.
struct Recipe {
  /// Returns whether `tile` has such a recipe, within `block`.
  bool add(Value tile, Block *block) {
    constexpr size_t kMaxOps = 8, kMaxPacked = 2;
    if (countRegisters(tile) == 0 || getElementTypeOrSelf(tile).isInteger(1))
      return true;
    if (isPacked(tile)) {
      packed.insert(tile);
      return packed.size() <= kMaxPacked;
    }
    using namespace arith;
    Operation *op = tile.getDefiningOp();
    if (!isa_and_present<AddFOp, ExtFOp, MulFOp, NegFOp, SelectOp, SubFOp>(
            op) ||
        op->getBlock() != block || ++visited > kMaxOps ||
        !llvm::all_of(op->getOperands(),
                      [&](Value operand) { return add(operand, block); }))
      return false;
    ops.insert(op);
    return true;
  }

  SetVector<Value> packed;
  /// Each comes after those that it uses.
  SetVector<Operation *> ops;
  size_t visited = 0;
};
} // namespace

/// Computes again those operands of `op` that are from an earlier sweep.
void KernelLowering::advanceSweep(Sweep &sweep, Operation &op) {
  for (Value operand : op.getOperands()) {
    if (!sweep.reduced.contains(operand))
      continue;
    // As the zero depends on the reduction, no work on it can start earlier.
    Value word = extract(reinterpret(get(operand), getI32Type()), 0);
    sweep = {&op, arith::AndIOp::create(*this, word, i32(getHiddenZero()))};
  }
  if (auto reduce = dyn_cast<ReduceOp>(op))
    sweep.reduced.insert(reduce);
  if (!sweep.first)
    return;

  for (Value operand : op.getOperands()) {
    Recipe recipe;
    if (!recipe.add(operand, op.getBlock()) || recipe.ops.empty() ||
        recipe.packed.empty() ||
        !recipe.ops.back()->isBeforeInBlock(sweep.first) ||
        !sweep.recomputed.insert(operand).second)
      continue;
    Values originals;
    for (Value tile : recipe.packed) {
      originals.push_back(get(tile));
      Value words =
          arith::XOrIOp::create(*this, reinterpret(get(tile), getI32Type()),
                                splat(sweep.zero, countRegisters(tile)));
      mapping.map(tile, reinterpret(words, getElementTypeOrSelf(tile)));
    }
    for (Operation *step : recipe.ops)
      lowerPointwise(*step);
    mapping.map(recipe.packed, originals);
  }
}
