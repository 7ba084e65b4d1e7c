//===- Padding.h - Where padding lies, from op to op ------------*- C++ -*-===//
//
// Tokens come in runs of `capacity`, of which the first `count` are real. An
// axis may hold several runs, and several indices for each token. With a
// capacity of 3, a count of 2, and `-` for padding:
//
//   unit 1             a b - c d -
//   unit 2             a a b b - -
//   unit 1, start 1    b - c d -        as on a rank that has only a part
//
//===----------------------------------------------------------------------===//

#ifndef PKB_TRANSFORMS_GRAPH_COUNTS_PADDING_H
#define PKB_TRANSFORMS_GRAPH_COUNTS_PADDING_H

#include "Graph/GraphOps.h"

namespace mlir::pkb {

/// The elements with `(starts[rank] + index) / unit % capacity >= count`, for
/// their index along `axis`.
struct Padding {
  bool operator==(const Padding &) const = default;

  int64_t axis, unit;
  /// Each lies within the first run. Empty if all are 0.
  SmallVector<int32_t, 0> starts = {};
};

/// Something that holds for each of these paddings of a tensor.
using Paddings = SmallVector<Padding, 1>;

Paddings intersect(Paddings some, const Paddings &others);
Paddings unite(Paddings some, const Paddings &others);

/// Pairs an operand's paddings with a result's, such that the result's padding
/// reads only the operand's, and the rest of it only the rest.
class PaddingMap {
public:
  explicit PaddingMap(int64_t capacity) : capacity(capacity) {}

  /// Both give nothing for an op that they do not know. A send's result is the
  /// tensor that it delivers.
  Paddings forward(OpOperand &use, const Paddings &ofOperand) const;
  Paddings backward(OpOperand &use, const Paddings &ofResult) const;

  /// Those of a `tensor` that has the attribute `pkb.padded`.
  Paddings read(Value tensor, DenseI64ArrayAttr strides) const;

  bool hasWholeRuns(int64_t size, int64_t unit) const {
    return size % (unit * capacity) == 0;
  }

private:
  using Shape = ArrayRef<int64_t>;
  using Maybe = std::optional<Padding>;

  Maybe follow(OpOperand &use, const Padding &from, bool isForward) const;
  Maybe reshape(const Padding &padding, Shape from, Shape to) const;
  Maybe findInSource(ViewOp view, const Padding &padding) const;
  Maybe findInView(ViewOp view, const Padding &padding) const;
  Maybe exchange(SendOp send, const Padding &from, bool isForward) const;
  /// Goes between a whole axis and parts of `size`, of which rank `r` has
  /// number `parts[r]`.
  Maybe cut(Padding from, ArrayRef<int32_t> parts, int64_t size,
            bool isFromWhole) const;

  int64_t capacity;
};

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_COUNTS_PADDING_H
