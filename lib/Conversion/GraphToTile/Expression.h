//===- Expression.h - Evaluates a phase's ops on one tile -------*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_EXPRESSION_H
#define PKB_CONVERSION_GRAPHTOTILE_EXPRESSION_H

#include "Sinks.h"

namespace mlir::pkb {

/// Emits what is needed to have values of the graph in registers, for the
/// elements of one box, and each of them once. Layout ops move no data: they
/// evaluate their source on another box. The anchor's emitter binds what cannot
/// be computed from a box alone.
class Expression {
public:
  Expression(KernelEmitter &b, Box box);
  Expression(const Expression &) = delete;

  const Box &getBox() const { return box; }
  KernelEmitter &getEmitter() const { return b; }

  /// Gives `value` its `tile`, whatever box it is then evaluated on.
  void bind(Value value, Value tile) { root.bound[value] = tile; }

  /// A scalar for a scalar. For a tensor, a tile that may be compact even where
  /// the box is not.
  Value evaluate(Value value);
  /// The same, as large as the box.
  Value evaluateWide(Value value) { return widen(evaluate(value)); }
  Value widen(Value tile) {
    return widenTile(b, tile, box.getType(b.getF32Type()));
  }

  /// The expression for the tensors that `map` leads to from the first box.
  Expression &follow(const IndexMap &map);

private:
  Expression(Expression &root, const IndexMap &map);

  Value compute(Value value);
  Value computeConcat(Operation *concat, int64_t axis);
  Value computePointwise(Operation *op);
  /// A tile of one element.
  Value spread(Value scalar);

  KernelEmitter &b;
  Expression &root;
  IndexMap map;
  Box box;
  DenseMap<Value, Value> tiles;

  /// Only the root has these.
  DenseMap<Value, Value> bound;
  std::map<IndexMap, std::unique_ptr<Expression>> followers;
};

/// Where this rank's part starts in the source of `shard`.
Int getShardStart(Emitter &b, ShardOp shard);

/// Waits for all that an `item` of `phase` reads from channels, other than the
/// operands of GEMMs, attention and recurrences.
void awaitSources(KernelEmitter &b, PhaseOp phase, const Footprint &item);
/// The same for a `footprint` of one value.
void awaitSources(KernelEmitter &b, Value value, const Footprint &footprint);

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_EXPRESSION_H
