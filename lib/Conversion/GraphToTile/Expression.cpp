//===- Expression.cpp - Evaluates a phase's ops on one tile ---------------===//

#include "Expression.h"

#include "Indexing.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::pkb;

Expression::Expression(KernelEmitter &b, Box box)
    : b(b), root(*this), map(IndexMap::identity(box.origin.size())),
      box(std::move(box)) {}

Expression::Expression(Expression &root, const IndexMap &map)
    : b(root.b), root(root), map(map), box(map.apply(root.box)) {}

Expression &Expression::follow(const IndexMap &to) {
  if (to == root.map)
    return root;
  std::unique_ptr<Expression> &follower = root.followers[to];
  if (!follower)
    follower.reset(new Expression(root, to));
  return *follower;
}

/// Keeps its own stack, as a chain of pointwise ops can be of any length.
Value Expression::evaluate(Value value) {
  auto isKnown = [&](Value input) {
    return root.bound.contains(input) || tiles.contains(input);
  };
  SmallVector<Value> pending{value};
  while (!isKnown(value)) {
    Operation *op = pending.back().getDefiningOp();
    if (op && op->hasTrait<OpTrait::Elementwise>() &&
        !llvm::all_of(op->getOperands(), isKnown)) {
      pending.push_back(*llvm::find_if_not(op->getOperands(), isKnown));
      continue;
    }
    Value tile = compute(pending.back());
    tiles[pending.pop_back_val()] = tile;
  }
  return root.bound.lookup_or(value, tiles.lookup(value));
}

Int pkb::getShardStart(Emitter &b, ShardOp shard) {
  return lookUpByRank(b, shard.getParts()) * getShape(shard)[shard.getAxis()];
}

Value Expression::compute(Value value) {
  if (isa<BlockArgument>(value))
    return b.memory.getStorage(value).load(b, box);
  return llvm::TypeSwitch<Operation *, Value>(value.getDefiningOp())
      .Case([&](ReceiveOp receive) {
        return b.memory.getChannel(receive).read(b, box);
      })
      .Case<ViewOp, ReshapeOp>([&](auto layout) {
        return follow(map.through(layout)).evaluate(layout.getSource());
      })
      .Case([&](ShardOp shard) {
        Box own = box.shift(shard.getAxis(), getShardStart(b, shard));
        return Expression(b, own).evaluate(shard.getSource());
      })
      .Case([&](tensor::ConcatOp concat) {
        return computeConcat(concat, concat.getDim());
      })
      .Case([&](LimitOp limit) { return evaluate(limit.getSource()); })
      .Case([&](RequireOp require) { return emitRequire(*this, require); })
      .Case([&](IotaOp iota) {
        return getIndices(b, box, iota.getAxis(), getElementTypeOrSelf(value));
      })
      .Case([&](RankOp) { return tile::RankOp::create(b); })
      .Case([&](ByRankOp lookup) {
        return b.i32(lookUpByRank(b, lookup.getTable()));
      })
      .Case([&](tensor::SplatOp splat) {
        return spread(evaluate(splat.getInput()));
      })
      .Case([&](arith::ConstantOp constant) -> Value {
        auto splat = dyn_cast<SplatElementsAttr>(constant.getValue());
        if (!splat)
          return arith::ConstantOp::create(b, constant.getValue());
        return spread(
            arith::ConstantOp::create(b, splat.getSplatValue<TypedAttr>()));
      })
      .Default([&](Operation *op) {
        return isIndexed(op) ? emitIndexed(*this, op, box)
                             : computePointwise(op);
      });
}

Value Expression::spread(Value scalar) {
  return widenTile(b, scalar,
                   RankedTensorType::get({1, 1}, scalar.getType(), box.layout));
}

/// Most tiles lie in one part, so each part is behind a branch.
Value Expression::computeConcat(Operation *concat, int64_t axis) {
  Type element = getElementTypeOrSelf(concat->getResult(0));
  Value result = widen(arith::ConstantOp::create(b, b.getZeroAttr(element)));
  int64_t end = 0;
  for (Value part : concat->getOperands()) {
    int64_t begin = std::exchange(end, end + getShape(part)[axis]);
    Box inPart = box.clip(b, axis, begin, end).shift(axis, -begin);
    auto overwrite = [&]() -> Value {
      Value tile = widen(Expression(b, inPart).evaluate(part));
      if (begin == 0 || !llvm::is_contained(box.axes, axis))
        return tile;
      Value indices = getIndices(b, inPart, axis, b.getI32Type());
      Value zeros =
          widenTile(b, b.i32(0), cast<RankedTensorType>(indices.getType()));
      Value isReached =
          arith::CmpIOp::create(b, arith::CmpIPredicate::sge, indices, zeros);
      return arith::SelectOp::create(b, widen(isReached), tile, result);
    };
    result = b.choose(inPart.isOccupied(b), overwrite, result);
  }
  return result;
}

Value Expression::computePointwise(Operation *op) {
  auto operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return evaluate(operand); });
  Type type = op->getResultTypes()[0];
  // The scalars of a recurrence's body stand for tiles.
  if (isa<RankedTensorType>(type) || llvm::any_of(operands, isTensor)) {
    SmallVector<int64_t, 2> shape{1, 1};
    for (Value operand : operands)
      if (isa<RankedTensorType>(operand.getType()))
        for (auto [size, own] : llvm::zip_equal(shape, getShape(operand)))
          size = std::max(size, own);
    auto common =
        RankedTensorType::get(shape, getElementTypeOrSelf(type), box.layout);
    for (Value &operand : operands)
      operand = widenTile(b, operand, common);
    type = common;
  }

  Operation *clone = b.clone(*op);
  clone->setOperands(operands);
  clone->getResult(0).setType(type);
  // Fast maths would let the bits depend on what an op is fused with.
  if (auto fast = dyn_cast<arith::ArithFastMathInterface>(clone))
    clone->setAttr(fast.getFastMathAttrName(),
                   arith::FastMathFlagsAttr::get(b.getContext(),
                                                 arith::FastMathFlags::none));
  return clone->getResult(0);
}
