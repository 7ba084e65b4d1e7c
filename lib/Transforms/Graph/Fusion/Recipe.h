//===- Recipe.h - What it costs to compute a value again --------*- C++ -*-===//

#ifndef PKB_TRANSFORMS_GRAPH_FUSION_RECIPE_H
#define PKB_TRANSFORMS_GRAPH_FUSION_RECIPE_H

#include "Graph/GraphOps.h"

namespace mlir::pkb {

/// The cost of loading or storing an element of `value`.
int64_t getMoveCost(Value value);

/// Whether `op` repeats elements of its source along an axis before the last.
/// A repeat along the last costs nothing, as a tile holds a row's value once.
bool repeatsRows(Operation *op);

/// What it takes to compute a value from arguments and channels.
struct Recipe {
  /// The recipe of a tensor in memory, or of a sum of several `terms` there.
  static Recipe load(Value tensor, int64_t terms);
  /// A recipe for an op first adds those of its operands, and then applies it.
  void add(const Recipe &operand);
  void apply(Operation *op);

  /// Whether each user of `value` should follow the recipe, and not read what
  /// one phase has stored.
  bool isWorthRepeating(Value value) const;
  /// The same for each row of a broadcast.
  bool isWorthBroadcasting(ViewOp view) const;
  /// Whether it is short enough to be repeated at all.
  bool mayFloat() const;

  int64_t level = 0, ops = 0, cost = 0;
  SetVector<Value, SmallVector<Value, 4>> loads;
  /// Whether it can be computed from a flat index, as a reshape needs.
  bool isDense = true;
  bool hasConcat = false;
};

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_FUSION_RECIPE_H
