//===- Padding.cpp - Where padding lies, from op to op --------------------===//

#include "Padding.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Links.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::pkb;

Paddings pkb::intersect(Paddings some, const Paddings &others) {
  llvm::erase_if(some, [&](const Padding &padding) {
    return !llvm::is_contained(others, padding);
  });
  return some;
}

Paddings pkb::unite(Paddings some, const Paddings &others) {
  for (const Padding &padding : others)
    if (!llvm::is_contained(some, padding))
      some.push_back(padding);
  return some;
}

/// The same padding on another axis, whose indices are `times / over` as many.
static std::optional<Padding> rescale(const Padding &padding, int64_t axis,
                                      int64_t times, int64_t over) {
  if (padding.unit * times % over != 0)
    return std::nullopt;
  Padding scaled{axis, padding.unit * times / over};
  for (int64_t start : padding.starts) {
    if (start * times % over != 0 || !llvm::isInt<32>(start * times / over))
      return std::nullopt;
    scaled.starts.push_back(static_cast<int32_t>(start * times / over));
  }
  return scaled;
}

PaddingMap::Maybe PaddingMap::reshape(const Padding &padding, Shape from,
                                      Shape to) const {
  int64_t inner = llvm::product_of(from.drop_front(padding.axis + 1));
  int64_t span = from[padding.axis] * inner;
  for (int64_t axis : llvm::seq<int64_t>(std::ssize(to))) {
    int64_t stride = llvm::product_of(to.drop_front(axis + 1));
    // Both axes must wrap round at the same place, or else between runs.
    bool fits = to[axis] * stride == span ||
                (hasWholeRuns(span, padding.unit * inner) &&
                 hasWholeRuns(to[axis] * stride, padding.unit * inner));
    if (Maybe found = rescale(padding, axis, inner, stride);
        found && fits && to[axis] > 1)
      return found;
  }
  return std::nullopt;
}

PaddingMap::Maybe PaddingMap::findInSource(ViewOp view,
                                           const Padding &padding) const {
  int64_t axis = view.getAxes()[padding.axis];
  int64_t step = view.getSteps()[padding.axis];
  if (axis < 0 || step <= 0)
    return std::nullopt;
  // The others that run along that axis must move by whole runs, or else stay
  // within one step.
  int64_t run = padding.unit * step * capacity;
  int64_t reach = view.getOffsets()[axis] % run;
  for (auto [other, along, by, size] :
       llvm::enumerate(view.getAxes(), view.getSteps(), getShape(view))) {
    if (along != axis || std::cmp_equal(other, padding.axis) || by % run == 0)
      continue;
    if (by < 0)
      return std::nullopt;
    reach += (size - 1) * by;
  }
  return reach < step ? rescale(padding, axis, step, 1) : std::nullopt;
}

PaddingMap::Maybe PaddingMap::findInView(ViewOp view,
                                         const Padding &padding) const {
  for (auto [axis, step] : llvm::enumerate(view.getSteps()))
    if (step > 0)
      if (Maybe guess = rescale(padding, static_cast<int64_t>(axis), 1, step);
          guess && findInSource(view, *guess) == padding)
        return guess;
  return std::nullopt;
}

PaddingMap::Maybe PaddingMap::cut(Padding from, ArrayRef<int32_t> parts,
                                  int64_t size, bool isFromWhole) const {
  Padding whole{from.axis, from.unit}, part = whole;
  if (!hasWholeRuns(size, from.unit)) {
    if (!llvm::isInt<32>(from.unit * capacity))
      return std::nullopt;
    for (int64_t number : parts)
      part.starts.push_back(
          static_cast<int32_t>(number * size % (from.unit * capacity)));
  }
  if (from != (isFromWhole ? whole : part))
    return std::nullopt;
  return isFromWhole ? part : whole;
}

PaddingMap::Maybe PaddingMap::exchange(SendOp send, const Padding &from,
                                       bool isForward) const {
  if (send.isLocal())
    return from;
  bool splits = send.getSplit() == static_cast<uint64_t>(from.axis);
  bool joins = send.getConcat() == static_cast<uint64_t>(from.axis);
  if (send.getSizes() || (splits && joins))
    return std::nullopt;
  if (!splits && !joins)
    return from.starts.empty() ? Maybe(from) : std::nullopt;

  Links links(send);
  auto members = llvm::map_to_vector(llvm::seq(links.getRanks()), [&](auto r) {
    return static_cast<int32_t>(links.getMember(r));
  });
  RankedTensorType part =
      splits ? send.getType().getTensor() : send.getInput().getType();
  return cut(from, members, part.getDimSize(from.axis), splits == isForward);
}

PaddingMap::Maybe PaddingMap::follow(OpOperand &use, const Padding &from,
                                     bool isForward) const {
  auto unless = [&](bool mixes) { return mixes ? std::nullopt : Maybe(from); };
  auto isAlong = [&](uint64_t axis) { return std::cmp_equal(axis, from.axis); };
  return llvm::TypeSwitch<Operation *, Maybe>(use.getOwner())
      .Case([&](ViewOp view) {
        return isForward ? findInView(view, from) : findInSource(view, from);
      })
      .Case([&](ReshapeOp op) {
        Shape before = getShape(use.get()), after = getShape(op->getResult(0));
        return isForward ? reshape(from, before, after)
                         : reshape(from, after, before);
      })
      .Case([&](SendOp send) { return exchange(send, from, isForward); })
      .Case([&](ShardOp shard) -> Maybe {
        if (!isAlong(shard.getAxis()))
          return from;
        return cut(from, shard.getParts(), getShape(shard)[from.axis],
                   isForward);
      })
      .Case([&](tensor::ConcatOp concat) {
        return unless(isAlong(concat.getDim()) &&
                      !llvm::all_of(concat.getInputs(), [&](Value part) {
                        return hasWholeRuns(getShape(part)[from.axis],
                                            from.unit);
                      }));
      })
      .Case<ArgsortOp, CumsumOp, ReduceAxisOp>([&](auto op) {
        // Both that scan go along rows.
        auto reduce = dyn_cast<ReduceAxisOp>(*op);
        return unless(isAlong(reduce ? reduce.getAxis()
                                     : getShape(use.get()).size() - 1));
      })
      .Case([&](GemmOp gemm) -> Maybe {
        if (gemm.getEnds() || gemm.isScaled())
          return std::nullopt;
        if (!isFactor(use))
          return from;
        for (int64_t axis : llvm::seq<int64_t>(std::ssize(getShape(use.get()))))
          if (std::optional<int64_t> along =
                  getProductAxis(gemm, use.getOperandNumber(), axis);
              along && from.axis == (isForward ? axis : *along))
            return rescale(from, isForward ? *along : axis, 1, 1);
        return std::nullopt;
      })
      .Default([&](Operation *op) {
        // A division may fail on whatever lies in padding that was skipped.
        return unless(!isPointwise(op) || !isSpeculatable(op) ||
                      !isTensor(use.get()));
      });
}

Paddings PaddingMap::forward(OpOperand &use, const Paddings &ofOperand) const {
  Paddings found;
  for (const Padding &padding : ofOperand)
    if (Maybe next = follow(use, padding, /*isForward=*/true))
      found.push_back(*next);
  return found;
}

Paddings PaddingMap::backward(OpOperand &use, const Paddings &ofResult) const {
  Paddings found;
  for (const Padding &padding : ofResult)
    if (Maybe next = follow(use, padding, /*isForward=*/false))
      found.push_back(*next);
  return found;
}

Paddings PaddingMap::read(Value tensor, DenseI64ArrayAttr strides) const {
  Paddings found;
  int64_t elements = llvm::product_of(getShape(tensor));
  for (int64_t stride : strides ? strides.asArrayRef() : Shape())
    if (stride <= elements / capacity)
      if (Maybe padding = reshape({0, stride}, elements, getShape(tensor)))
        found.push_back(*padding);
  return found;
}
