//===- Grouping.h - Which ops share a phase ---------------------*- C++ -*-===//
//
// One walk over the ops puts each value in one of two states.
//
// A *floating* value is cheap, and each phase that needs it computes it again,
// by index. Arguments, receives, and a few pointwise and layout ops of them
// float.
//
// A *pinned* value is computed once, in the tiles of one group. Anchors are
// pinned, and so is what is too costly to compute again. An op that reads a
// pinned value joins its group if it needs the value in the same tiles, and if
// their loops join. Otherwise the value is *stored* in a local channel, and
// floats again from there:
//
//   %h = gemm %x, %w        pinned in group 1
//   %a = addf %h, %bias     joins 1
//   %m = reduce_axis %a     a GEMM's tile holds no whole rows: stores %a, pins
//   2 %y = subf %a, view(%m)  joins 2, and reads %a from the channel
//
// Groups that load the same tensor are joined too, so that it is read once.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_TRANSFORMS_GRAPH_FUSION_GROUPING_H
#define PKB_TRANSFORMS_GRAPH_FUSION_GROUPING_H

#include "Loop.h"

#include <deque>

namespace mlir::pkb {

/// The ops of one phase: all that its sinks need, back to the channels.
struct Group {
  explicit Group(Loop loop) : loop(std::move(loop)) {}

  /// A send's or the return's use of a root.
  struct Sink {
    OpOperand *use;
    Frame frame;
    /// Counts the sinks of all groups, as they were met.
    int64_t time;
  };

  Loop loop;
  SmallVector<Sink, 1> sinks;
  /// The group that has taken this one in.
  Group *successor = nullptr;
};

/// Stores values in local channels until each sink can be computed in one
/// phase. Returns the phases' groups, in the order of their first sinks. Unless
/// it may `fuse`, ops share a group only if they have one origin.
SmallVector<Group, 0> groupOps(func::FuncOp function, bool fuse);

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_FUSION_GROUPING_H
