//===- Simplify.h - What the simplifying passes share -----------*- C++ -*-===//

#ifndef PKB_TRANSFORMS_GRAPH_SIMPLIFY_SIMPLIFY_H
#define PKB_TRANSFORMS_GRAPH_SIMPLIFY_SIMPLIFY_H

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"

namespace mlir::linalg {
class ReduceOp;
} // namespace mlir::linalg

namespace mlir::pkb {

/// Coordinates are 32-bit, with room to round up to a tile.
constexpr int64_t kMaxAxisSize = int64_t{1} << 30;

/// What the body of `op` computes, or nothing if it is not one known combiner.
std::optional<Reduction> getReduction(linalg::ReduceOp op);

/// How the windows of a convolution advance, and the taps in each.
struct Windows {
  /// Nothing unless `op` is one of the convolutions that a graph may hold.
  static std::optional<Windows> of(Operation *op);

  SmallVector<int64_t> strides, dilations;
};

/// Whether `op` gives a tensor that is the same everywhere.
bool isSplat(Operation *op);

/// Whether `tensor` is neither a splat nor broadcast along `axis`.
bool variesAlong(Value tensor, int64_t axis);

/// The bytes that a tensor takes in memory.
int64_t countBytes(Value tensor);

/// Each element's index along `axis`.
Value countAlong(GraphBuilder &b, ArrayRef<int64_t> shape, int64_t axis,
                 Type element);

/// The last element of a tensor of at most one axis, as a tensor of none.
Value getLast(GraphBuilder &b, Value list);

/// Converts to the type in which sums are kept.
Value widen(GraphBuilder &b, Value tensor);

/// One step of a reduction.
Value combine(GraphBuilder &b, Reduction kind, Value lhs, Value rhs);

/// Folds views into the views, concats and collectives next to them, and erases
/// dead ops.
void foldViews(Block &body);

/// Concatenates `parts` for `concat`, with one view for those that are slices
/// of one tensor and continue each other.
Value joinSlices(GraphBuilder &b, Operation *concat, ArrayRef<Value> parts,
                 int64_t axis);

/// Erases the ops that nothing depends on.
void eraseDeadOps(Block &body);

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_SIMPLIFY_SIMPLIFY_H
