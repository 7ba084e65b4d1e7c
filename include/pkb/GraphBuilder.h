//===- GraphBuilder.h - Writes graphs in the core ops -----------*- C++ -*-===//
//
// Lets a decomposition read like its formula:
//
//   Value centred = b.apply<arith::SubFOp>(x, mean); // mean is Rx1
//
// Layout ops fold as they are built: a view of a view is one view, and one that
// changes nothing is its source.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_GRAPHBUILDER_H
#define PKB_GRAPHBUILDER_H

#include "Graph/GraphOps.h"

#include "mlir/IR/Builders.h"

namespace mlir::pkb {

inline ArrayRef<int64_t> getShape(Value tensor) {
  return cast<RankedTensorType>(tensor.getType()).getShape();
}

/// The user's op that `op` is or was made from.
struct Origin {
  explicit Origin(Operation *op);

  /// As the report prints it.
  StringRef name;
  /// The same for all the ops that were made from one.
  const void *identity;
};

class GraphBuilder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  /// Builds in front of `op`, and marks what it builds as having `op`'s origin.
  static GraphBuilder decomposing(Operation *op);

  /// The general view. Axes of size 1 may be given any axis and step.
  Value view(Value source, ArrayRef<int64_t> shape, ArrayRef<int64_t> offsets,
             ArrayRef<int64_t> axes, ArrayRef<int64_t> steps);
  /// Axis `k` of the result is axis `permutation[k]` of the source.
  Value transpose(Value source, ArrayRef<int64_t> permutation);
  /// Swaps the last two axes.
  Value transpose(Value source);
  Value slice(Value source, int64_t axis, int64_t begin, int64_t size,
              int64_t step = 1);
  /// Adds axes in front and widens those of size 1, as NumPy does.
  Value broadcast(Value source, ArrayRef<int64_t> shape);
  /// Gives a view if it only splits axes, or adds or drops those of size 1.
  Value reshape(Value source, ArrayRef<int64_t> shape);
  Value concat(ValueRange parts, int64_t axis);

  /// A tensor of one number, with the element type of `like` and no axes.
  Value constant(Value like, double number);
  /// A tensor with the type of `like` that is `number` everywhere.
  Value fill(Value like, int64_t number);
  /// A tensor that is `scalar` everywhere.
  Value splat(Value scalar, ArrayRef<int64_t> shape);
  /// Converts between floats, or between integers. Only i1 is unsigned.
  Value convert(Value source, Type element);

  /// A pointwise op on operands that are first broadcast to one shape.
  template <typename Op, typename... Operands>
  Value apply(Operands... operands) {
    SmallVector<int64_t> shape = getCommonShape({operands...});
    // The braces fix the order in which the views are built.
    std::tuple wide{broadcast(operands, shape)...};
    return std::apply(
        [&](auto... values) -> Value { return Op::create(*this, values...); },
        wide);
  }

  /// The pointwise `op` again, on `operands` of another shape. Its result has
  /// the given `element` type, or else that of `op`.
  Value repeat(Operation *op, ValueRange operands, Type element = nullptr);

  Value reduce(Reduction kind, Value source, int64_t axis,
               std::optional<int64_t> chunk = std::nullopt);

private:
  static SmallVector<int64_t> getCommonShape(ArrayRef<Value> tensors);
};

} // namespace mlir::pkb

#endif // PKB_GRAPHBUILDER_H
