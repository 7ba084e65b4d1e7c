//===- Loop.h - What ops ask of the phase that holds them -------*- C++ -*-===//

#ifndef PKB_TRANSFORMS_GRAPH_FUSION_LOOP_H
#define PKB_TRANSFORMS_GRAPH_FUSION_LOOP_H

#include "Demand.h"

namespace mlir::pkb {

/// For each axis of a tensor, the axis of a phase's domain that it runs along.
/// An axis of size 1 runs along none, which is -1.
using Frame = SmallVector<int64_t, 4>;

/// The frame of a tensor that has the domain's `shape`.
Frame getWholeFrame(ArrayRef<int64_t> shape);

/// Whether a tile, which spans only the last two axes of `shape`, would hold
/// too little to be worth its item, while other axes make for many items.
bool hasTinyMatrices(ArrayRef<int64_t> shape);

/// The loop that some ops need. Ops can share a phase if their loops join.
struct Loop {
  /// A map over `domain`.
  Loop(ArrayRef<int64_t> domain, Ranks ranks)
      : domain(domain), ranks(std::move(ranks)) {}
  /// The loop that `op` needs if it is an anchor: an op that is computed once,
  /// and in its own tiles.
  static std::optional<Loop> ofAnchor(Operation *op, const Ranks &ranks);

  /// A loop that serves both, if there is one.
  std::optional<Loop> join(const Loop &other) const;

  /// A recurrence counts too, since its states stay in registers as sums do.
  bool multiplies() const { return accumulators > 0; }
  bool reduces() const;
  /// Whether it takes few enough registers and instructions for one phase.
  bool fits() const;

  /// The frame of `view`, if each of its elements is in the same tile as the
  /// element of the source that it reads.
  std::optional<Frame> follow(ViewOp view, const Frame &source) const;

  SmallVector<int64_t, 4> domain;
  Ranks ranks;
  Anchor anchor = Anchor::Map;
  /// The chunks of its reductions along columns and rows, or 0.
  std::array<int64_t, 2> chunks{};
  GemmOp gemm;
  int64_t accumulators = 0;

  /// A phase reads only from phases of lower levels. One that is read from can
  /// rise no further, and so no join makes a cycle.
  int64_t level = 0;
  bool isSealed = false;

  int64_t ops = 0, roots = 0;
  /// The tensors that it loads at its full size.
  SetVector<Value, SmallVector<Value, 4>> loads;
};

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_FUSION_LOOP_H
