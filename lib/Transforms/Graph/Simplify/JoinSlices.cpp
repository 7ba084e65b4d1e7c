//===- JoinSlices.cpp - Concats that only rearrange one tensor ------------===//
//
// Frameworks hand collectives lists of pieces, and get lists back. Splitting a
// tensor and joining the pieces again is a view, which costs no branch for each
// piece, and which a collective can absorb.
//
//===----------------------------------------------------------------------===//

#include "Shapes.h"
#include "Simplify.h"

using namespace mlir;
using namespace mlir::pkb;

namespace {
/// Neighbouring parts of a concat, and where they lie in one tensor.
struct Slices {
  explicit Slices(Value part) : first(part), base(getBase(part)) {
    if (llvm::product_of(getShape(base)) <= kMaxAxisSize)
      place = Placement::rowMajor(getShape(base)).follow(part);
  }

  /// Takes in `next` if it goes on along `axis` where this ends.
  bool extend(const Slices &next, int64_t axis);
  /// Gives it an axis of size 1 in front of `axis`.
  void addAxis(int64_t axis);
  Value build(GraphBuilder &b) const {
    return count == 1 ? first : FlatView(*place).build(b, base, place->shape);
  }

  Value first, base;
  std::optional<Placement> place;
  int64_t count = 1;
};
} // namespace

bool Slices::extend(const Slices &next, int64_t axis) {
  if (base != next.base || !place || !next.place)
    return false;
  int64_t size = place->shape[axis], more = next.place->shape[axis];
  int64_t distance = next.place->offset - place->offset;
  if (distance <= 0 || distance % size != 0)
    return false;

  // An axis of size 1 has no stride of its own yet.
  Placement both = *place, other = *next.place;
  for (Placement *each : {&both, &other}) {
    if (std::exchange(each->shape[axis], size + more) == 1)
      each->strides[axis] = distance / size;
  }
  if (both.shape != other.shape || both.strides != other.strides ||
      both.strides[axis] != distance / size)
    return false;
  place = both;
  ++count;
  return true;
}

void Slices::addAxis(int64_t axis) {
  if (!place)
    return;
  place->shape.insert(place->shape.begin() + axis, 1);
  place->strides.insert(place->strides.begin() + axis, 0);
}

static SmallVector<Slices, 0> findRuns(ArrayRef<Value> parts, int64_t axis,
                                       bool stacks) {
  SmallVector<Slices, 0> runs;
  for (Value part : parts) {
    Slices next(part);
    if (stacks)
      next.addAxis(axis);
    if (runs.empty() || !runs.back().extend(next, axis))
      runs.push_back(next);
  }
  return runs;
}

static bool feedsCollective(Operation *op) {
  return llvm::any_of(op->getUsers(), [](Operation *user) {
    return isa<CollectiveOpInterface, MergeOp>(user) ||
           (isReshape(user) && feedsCollective(user));
  });
}

Value pkb::joinSlices(GraphBuilder &b, Operation *concat, ArrayRef<Value> parts,
                      int64_t axis) {
  if (touchesHugeTensor(concat))
    return b.concat(parts, axis);

  // Parts that only lie evenly apart need an axis of their own, and then a
  // reshape, which is free only where the collective takes that axis.
  ArrayRef<int64_t> shape = getShape(concat->getResult(0));
  Value base = getBase(parts.front());
  if (llvm::product_of(shape) == llvm::product_of(getShape(base)) &&
      (base.getDefiningOp<CollectiveOpInterface>() || feedsCollective(concat)))
    if (auto stack = findRuns(parts, axis, /*stacks=*/true); stack.size() == 1)
      return b.reshape(stack.front().build(b), shape);

  return b.concat(
      llvm::map_to_vector(findRuns(parts, axis, /*stacks=*/false),
                          [&](const Slices &run) { return run.build(b); }),
      axis);
}
