//===- Cuts.h - Shapes and views, in terms of row-major order ---*- C++ -*-===//
//
// A reshape keeps every element's place in row-major order, so all that a shape
// says is where that order is cut into axes. A cut is the number of elements
// inside it. The cuts of 2x3x4 are 1, 4, 12 and 24, and those of 6x4 lack 12.
// Each cut divides the next.
//
// Ops are described here without their shapes, so that they can be built again
// in any shape that has the cuts that they need.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_TRANSFORMS_GRAPH_SIMPLIFY_CUTS_H
#define PKB_TRANSFORMS_GRAPH_SIMPLIFY_CUTS_H

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"

#include <map>

namespace mlir::pkb {

/// The cuts of `shape`, in ascending order.
SmallVector<int64_t> getCuts(ArrayRef<int64_t> shape);

/// Whether `op` keeps every element, in its row-major order.
bool isReshape(Operation *op);

/// The cuts that a tensor must have, and the room that is left for more.
class Cuts {
public:
  explicit Cuts(int64_t elements) : grains{{1, 1}, {elements, elements}} {}

  /// A cut's `grain` is what all smaller cuts must divide. It is the cut itself
  /// unless an op needs the axis inside the cut to stay in one piece.
  bool admits(int64_t cut, int64_t grain) const;
  bool admits(const Cuts &other) const;
  /// Adds a cut if it is admitted. Returns whether there is now one more.
  bool add(int64_t cut, int64_t grain);
  bool add(int64_t cut) { return add(cut, cut); }
  void add(const Cuts &other);

  bool contains(int64_t cut) const { return grains.contains(cut); }
  SmallVector<int64_t> list() const;
  /// Its axes, with one of size 1 at each of the cuts in `units`.
  SmallVector<int64_t> getShape(ArrayRef<int64_t> units = {}) const;

private:
  std::map<int64_t, int64_t> grains;
};

/// A view, as strides over its source's elements in row-major order.
struct FlatView {
  /// Neighbouring axes that continue each other are one run.
  explicit FlatView(const Placement &place);
  explicit FlatView(ViewOp view);

  /// The cuts of the result between its runs.
  SmallVector<int64_t> getCuts() const;
  /// Whether a run steps over this cut of the source, as no axis of a view can.
  bool crosses(int64_t cut) const;
  /// The cut of the result that would prevent that, or 0.
  int64_t follow(int64_t cut) const;

  /// Builds the view in a `shape` that has its cuts. The source may have any
  /// shape, and loses the cuts that are still crossed.
  Value build(GraphBuilder &b, Value source, ArrayRef<int64_t> shape) const;

  struct Run {
    int64_t size, stride;
  };
  /// The innermost is first.
  SmallVector<Run> runs;
  int64_t offset = 0;
};

/// An op that works along an axis of each tensor and treats all other axes
/// alike: a collective, concat, shard, reduction or cumsum. Its tensors are
/// copies of one smaller part, stacked at one of the part's cuts. Scattering
/// the columns of 8x6 among 3 ranks takes 3 parts of 8x2, stacked at cut 2.
struct Stacking {
  struct Side {
    /// The cut outside the stack.
    int64_t getBlock() const { return at * copies; }
    /// The cut of the part that a cut of the tensor is, or 0.
    int64_t toPart(int64_t cut) const;
    int64_t fromPart(int64_t cut) const {
      return cut < at ? cut : cut * copies;
    }
    /// The cut of the tensor on the `other` side that `cut` is, or 0.
    int64_t toSide(int64_t cut, Side other) const;

    int64_t at, copies;
  };

  /// Describes `op`, unless it is of another kind.
  static std::optional<Stacking> get(Operation *op);

  /// The cuts that the tensor on `side` must have.
  Cuts getNeeds(Side side) const;
  /// Builds the op on `values` of any shapes, with as many as it can of the
  /// `cuts` of the tensor on `side`.
  Value build(GraphBuilder &b, ValueRange values, Side side,
              ArrayRef<int64_t> cuts) const;

  Operation *op;
  /// The op's operands, or those of the merge that is its operand.
  SmallVector<OpOperand *> inputs;
  SmallVector<Side> inputSides;
  Side operand, result;
  int64_t partElements;
  /// Whether the op counts the copies, which then need an axis of their own.
  bool counts = false;
};

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_SIMPLIFY_CUTS_H
