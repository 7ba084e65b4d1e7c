//===- Shapes.h - Chooses the shape to compute each tensor in ---*- C++ -*-===//
//
// Tensors that pointwise ops connect form a region, which has one shape. That
// shape has only the cuts that something asks for:
//
// 1. Ops at the border say what they need: a GEMM its exact shape, a reduction
//    its axis in one piece, a view the cuts between its runs.
// 2. The regions on both sides of a reshape become one if their needs agree.
// 3. Ops that read or write memory, where a reshape is free, get the cuts that
//    they wish for if there is still room.
//
// A new cut spreads through views, reductions, concats and collectives to the
// regions on their other side. A region has few cuts, so all this is linear.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_TRANSFORMS_GRAPH_SIMPLIFY_SHAPES_H
#define PKB_TRANSFORMS_GRAPH_SIMPLIFY_SHAPES_H

#include "Cuts.h"

#include <deque>
#include <functional>

namespace mlir::pkb {

/// Whether `op` must keep its shapes because an axis could grow too long.
bool touchesHugeTensor(Operation *op);

class Shapes {
public:
  explicit Shapes(Block &body);

  /// The shape for the result of a pointwise op, a view or a Stacking.
  SmallVector<int64_t> get(Value result) {
    return getRegion(result).getShape();
  }
  /// The shape for an input of a Stacking.
  SmallVector<int64_t> get(OpOperand &use) { return getRegion(use).getShape(); }

private:
  struct Region;
  /// Gives the cut of another region that follows from a cut of this one, or 0.
  struct Edge {
    Region *to;
    std::function<int64_t(int64_t)> follow;
  };

  struct Region {
    explicit Region(ArrayRef<int64_t> written)
        : cuts(llvm::product_of(written)), written(written) {}
    Region &getLeader();
    SmallVector<int64_t> getShape() const;

    Cuts cuts;
    SmallVector<Edge, 1> edges;
    /// The shape that the graph gave it, and what depends on that shape's axes
    /// of size 1.
    ArrayRef<int64_t> written;
    enum Claim : uint8_t { None, Reduction, Exact } claim = None;
    /// The cut at which a reduction leaves an axis of size 1.
    SmallVector<int64_t, 1> units;
    bool isViewed = false;
    Region *parent = nullptr;
  };

  Region &getRegion(Value value);
  Region &getRegion(OpOperand &use);

  void collectNeeds(Operation *op);
  void collectNeeds(ViewOp view);
  void collectNeeds(const Stacking &stacking);
  void pin(Region &region, ArrayRef<int64_t> shape);
  void grantWishes(Block &body);

  void connect(Region &from, Region &to,
               std::function<int64_t(int64_t)> follow);
  void connect(const Stacking &stacking);
  void unite(Region &one, Region &other);
  void wish(Region &region, ArrayRef<int64_t> cuts);
  void spread();

  std::deque<Region> regions;
  DenseMap<Value, Region *> regionOfValue;
  /// Arguments, splats and iotas cost nothing in any shape, so each of their
  /// uses has a region of its own.
  DenseSet<Value> shapeless;
  DenseMap<OpOperand *, Region *> regionOfUse;
  /// Cuts on their way to a region.
  std::deque<std::pair<Region *, int64_t>> pending;
};

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_SIMPLIFY_SHAPES_H
