//===- EarlyLoads.cpp - Issues loads before they are needed ---------------===//

#include "EarlyLoads.h"

#include "Tile/TileOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace mlir::pkb;

/// More loads than this would hold more registers than their head start is
/// worth.
constexpr int64_t kMaxEarlyLoads = 12;

/// The loads among `ops`, and the scalar maths, that need none of the others.
static SmallVector<Operation *>
findEarlyOps(llvm::iterator_range<Block::iterator> ops, bool sharedToo) {
  SmallVector<Operation *> early;
  DenseSet<Operation *> late;
  int64_t loads = 0;
  for (Operation &op : ops) {
    bool isReady = llvm::none_of(op.getOperands(), [&](Value operand) {
      return isa<ShapedType>(operand.getType()) ||
             late.contains(operand.getDefiningOp());
    });
    bool isScalar = op.getNumRegions() == 0 && op.getNumResults() == 1 &&
                    !isa<ShapedType>(op.getResult(0).getType()) && isPure(&op);
    auto load = dyn_cast<tile::LoadOp>(op);
    bool isUrgent = load && (sharedToo || load.getRowStride() != 0);
    if (isReady && (isScalar || (isUrgent && ++loads <= kMaxEarlyLoads)))
      early.push_back(&op);
    else
      late.insert(&op);
  }
  return early;
}

/// Runs `emit`, and returns the ops that it has appended.
static llvm::iterator_range<Block::iterator> record(OpBuilder &b,
                                                    function_ref<void()> emit) {
  Block *block = b.getInsertionBlock();
  Operation *before = block->empty() ? nullptr : &block->back();
  emit();
  return {before ? std::next(before->getIterator()) : block->begin(),
          block->end()};
}

void pkb::loadFirst(OpBuilder &b, bool sharedToo, function_ref<void()> emit) {
  llvm::iterator_range<Block::iterator> ops = record(b, emit);
  Block::iterator place = ops.begin();
  for (Operation *op : findEarlyOps(ops, sharedToo)) {
    if (op == &*place)
      ++place;
    else
      op->moveBefore(&*place);
  }
}

void pkb::loadBefore(Operation *place, OpBuilder &b,
                     function_ref<void()> emit) {
  for (Operation *op : findEarlyOps(record(b, emit), /*sharedToo=*/false))
    op->moveBefore(place);
}

SmallVector<Value> pkb::loadAhead(OpBuilder &b,
                                  function_ref<SmallVector<Value>()> emit) {
  SmallVector<Value> results;
  auto ops = record(b, [&] { results = emit(); });
  auto loop =
      ops.empty() ? nullptr : dyn_cast<scf::ForOp>(*std::prev(ops.end()));
  if (!loop || !llvm::equal(results, loop.getResults()))
    return results;

  // A load that is the same in every turn stays where it is.
  SmallVector<Operation *> addresses;
  SmallVector<Operation *> loads;
  DenseSet<Value> varying{loop.getInductionVar()};
  for (Operation *op :
       findEarlyOps(loop.getBody()->without_terminator(), true)) {
    bool varies = llvm::any_of(op->getOperands(), [&](Value operand) {
      return varying.contains(operand);
    });
    if (varies)
      varying.insert(op->getResult(0));
    if (!isa<tile::LoadOp>(op))
      addresses.push_back(op);
    else if (varies)
      loads.push_back(op);
  }
  if (loads.empty())
    return results;

  IRRewriter rewriter(loop);
  auto issue = [&](Value turn) {
    IRMapping mapping;
    mapping.map(loop.getInductionVar(), turn);
    for (Operation *op : addresses)
      rewriter.clone(*op, mapping);
    return llvm::map_to_vector(loads, [&](Operation *load) -> Value {
      return rewriter.clone(*load, mapping)->getResult(0);
    });
  };
  SmallVector<Value> first = issue(loop.getLowerBound());

  // The last turn loads its own tiles again, which needs no mask.
  Location loc = loop.getLoc();
  Value last = arith::SubIOp::create(rewriter, loc, loop.getUpperBound(),
                                     loop.getStep());
  rewriter.setInsertionPointToStart(loop.getBody());
  Value following = arith::AddIOp::create(rewriter, loc, loop.getInductionVar(),
                                          loop.getStep());
  SmallVector<Value> next =
      issue(arith::MinSIOp::create(rewriter, loc, following, last));

  FailureOr<LoopLikeOpInterface> longer = loop.replaceWithAdditionalYields(
      rewriter, first, /*replaceInitOperandUsesInLoop=*/false,
      [&](OpBuilder &, Location, ArrayRef<BlockArgument> loaded) {
        for (auto [load, tile] : llvm::zip_equal(loads, loaded))
          rewriter.replaceOp(load, tile);
        return next;
      });
  return (*longer)->getResults().take_front(results.size());
}
