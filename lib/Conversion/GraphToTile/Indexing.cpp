//===- Indexing.cpp - Tiles of the ops that index and sort ----------------===//
//
// All of it is arithmetic on tiles of positions, which stay compact where they
// can. If a position does not vary along the columns, a row searches once and
// then moves whole vectors.
//
//===----------------------------------------------------------------------===//

#include "Indexing.h"

#include "Combine.h"
#include "Operands.h"
#include "Places.h"

#include "pkb/GraphBuilder.h"

#include <numeric>

using namespace mlir;
using namespace mlir::pkb;
using Predicate = arith::CmpIPredicate;

namespace {
/// A tile of integers, with operators that widen their operands to one shape.
class Tile {
public:
  Tile(Emitter &b, Value value) : b(&b), value(value) {}
  // NOLINTNEXTLINE(google-explicit-constructor): it is a value with operators.
  operator Value() const { return value; }

  RankedTensorType getType() const {
    return cast<RankedTensorType>(value.getType());
  }
  Tile widen(Tile like) const {
    return {*b, widenTile(*b, value, like.getType())};
  }
  /// One element of this tile's type.
  Tile fill(Value scalar) const {
    return {*b, widenTile(*b, scalar, getType().clone({1, 1}))};
  }
  Tile fill(int64_t number) const {
    return fill(
        arith::ConstantIntOp::create(*b, getType().getElementType(), number));
  }
  Tile convert(Type element) const {
    Type type = getType().clone(element);
    if (type == getType())
      return *this;
    if (element.isInteger(64))
      return {*b, arith::ExtSIOp::create(*b, type, value)};
    return {*b, arith::TruncIOp::create(*b, type, value)};
  }

  Tile operator+(auto other) const { return apply<arith::AddIOp>(other); }
  Tile operator-(auto other) const { return apply<arith::SubIOp>(other); }
  Tile operator*(auto other) const { return apply<arith::MulIOp>(other); }
  Tile operator/(auto other) const { return apply<arith::DivUIOp>(other); }
  Tile operator&(auto other) const { return apply<arith::AndIOp>(other); }
  Tile operator|(auto other) const { return apply<arith::OrIOp>(other); }
  Tile operator!() const { return apply<arith::XOrIOp>(-1); }
  Tile operator<(auto other) const {
    return apply<arith::CmpIOp>(other, Predicate::slt);
  }
  Tile operator<=(auto other) const {
    return apply<arith::CmpIOp>(other, Predicate::sle);
  }
  /// Whether it is an index of an axis of `size`.
  Tile isBelow(int64_t size) const {
    return apply<arith::CmpIOp>(size, Predicate::ult);
  }
  Tile atMost(auto other) const { return apply<arith::MinSIOp>(other); }
  Tile atLeast(auto other) const { return apply<arith::MaxSIOp>(other); }
  Tile select(Tile then, Tile otherwise) const {
    Tile mask = widen(then).widen(otherwise);
    then = then.widen(mask);
    return {*b, arith::SelectOp::create(*b, mask, then, otherwise.widen(mask))};
  }

private:
  template <typename Op>
  Tile apply(Tile other, auto... attributes) const {
    Value left = widen(other), right = other.widen(*this);
    return {*b, Op::create(*b, attributes..., left, right)};
  }
  template <typename Op>
  Tile apply(int64_t other, auto... attributes) const {
    return apply<Op>(fill(other), attributes...);
  }

  Emitter *b;
  Value value;
};

/// For each element of a box, the line through it along one axis of an operand
/// in memory. No position reaches outside that line.
class Lines {
public:
  Lines(KernelEmitter &b, Storage tensor, int64_t axis, const Box &box);
  Lines(KernelEmitter &b, Value operand, int64_t axis, const Box &box)
      : Lines(b, locateOperand(b.memory, operand), axis, box) {}

  /// The elements at `positions`, or zeros where there are none.
  Tile operator[](Tile positions) const;
  /// Sets those that there are, and that are in the box's window.
  void set(Tile positions, Value values) const;
  /// Which elements of the box have a line. It varies where the lines do.
  Tile getMask() const { return mask; }

private:
  int64_t getVector(Tile positions) const;
  Tile getOffsets(Tile positions) const;

  KernelEmitter &b;
  const Box &box;
  Storage storage;
  int64_t axis, begin, end;
  Tile starts, mask;
};
} // namespace

static Tile getCoordinates(Emitter &b, const Box &box, int64_t axis) {
  return {b, getIndices(b, box, axis, b.getI32Type())};
}

static Tile spread(Emitter &b, const Box &box, Value scalar) {
  return {b, widenTile(
                 b, scalar,
                 RankedTensorType::get({1, 1}, scalar.getType(), box.layout))};
}

/// Which elements of a tile as large as `like` stand for some in the window.
static Tile getWindow(Emitter &b, const Box &box, Tile like) {
  Tile mask = spread(b, box, box.isOccupied(b));
  for (int side : {0, 1}) {
    int64_t size = like.getType().getDimSize(side);
    if (size == 1)
      continue;
    Tile at(b, tile::IotaOp::create(
                   b, side == 0 ? tile::Lines::Rows : tile::Lines::Columns,
                   size, box.layout));
    auto [first, last] = box.window[side];
    mask = mask & (at.fill(b.i32(first)) <= at);
    mask = mask & (at < at.fill(b.i32(last)));
  }
  return mask;
}

//===----------------------------------------------------------------------===//
// Lines
//===----------------------------------------------------------------------===//

static int64_t getEnd(const Storage &storage) {
  int64_t end = *storage.offset.getConstant() + 1;
  for (auto [size, stride] : llvm::zip_equal(storage.shape, storage.strides))
    end += (size - 1) * stride;
  return end;
}

Lines::Lines(KernelEmitter &b, Storage tensor, int64_t axis, const Box &box)
    : b(b), box(box), storage(std::move(tensor)), axis(axis),
      begin(*storage.offset.getConstant()), end(getEnd(storage)),
      starts(
          spread(b, box, llvm::isInt<32>(end) ? b.i32(begin) : b.i64(begin))),
      mask(spread(b, box, b.equal(0, 0))) {
  for (auto [index, size, stride] :
       llvm::enumerate(storage.shape, storage.strides)) {
    auto other = static_cast<int64_t>(index);
    if (other == axis || size == 1 || stride == 0)
      continue;
    Tile at = getCoordinates(b, box, other);
    starts = starts + at.convert(starts.getType().getElementType()) * stride;
    mask = mask & at.isBelow(size);
  }
}

/// How many neighbouring columns lie side by side.
int64_t Lines::getVector(Tile positions) const {
  std::optional<int64_t> along = box.axes[1];
  if (positions.getType().getDimSize(1) > 1 ||
      starts.getType().getDimSize(1) == 1 || box.axes[0] == along ||
      storage.strides[*along] * box.steps[1] != 1)
    return 1;
  int64_t vector = std::gcd(box.layout.getVector(), begin);
  vector = std::gcd(vector, box.origin[*along].getDivisor());
  for (auto [index, size, stride] :
       llvm::enumerate(storage.shape, storage.strides))
    if (size > 1)
      vector = std::gcd(vector, std::cmp_equal(index, *along) ? size : stride);
  return vector;
}

Tile Lines::getOffsets(Tile positions) const {
  return starts + positions.convert(starts.getType().getElementType()) *
                      (storage.shape[axis] == 1 ? 0 : storage.strides[axis]);
}

Tile Lines::operator[](Tile positions) const {
  Tile exists = mask & positions.isBelow(storage.shape[axis]);
  Tile offsets = getOffsets(positions);
  Value first = b.i64(begin), last = b.i64(end);
  return {b, tile::GatherOp::create(b, storage.buffer, offsets, first, last,
                                    getVector(positions), exists)};
}

void Lines::set(Tile positions, Value values) const {
  Tile whole(b,
             widenTile(b, values, box.getType(getElementTypeOrSelf(values))));
  Tile exists =
      getWindow(b, box, whole) & positions.isBelow(storage.shape[axis]);
  auto [from, to] = box.window[1];
  int64_t vector = std::gcd(getVector(positions),
                            std::gcd(from.getDivisor(), to.getDivisor()));
  Value offsets = getOffsets(positions).widen(whole), due = exists.widen(whole);
  Value first = b.i64(begin), last = b.i64(end);
  tile::ScatterOp::create(b, whole, tile::BufferOp(storage.buffer).getSymName(),
                          offsets, first, last, vector, due);
}

/// The first position from `low` on of which `isBefore` is false, or `high`.
/// That is at most `span` further, and varies only where `lines` and `low` do.
static Tile search(Emitter &b, const Lines &lines, Tile low, Tile high,
                   int64_t span, function_ref<Tile(Tile)> isBefore) {
  auto tryStride = [&](Int, ValueRange carried) {
    Tile found(b, carried[0]);
    Tile further = found + found.fill(carried[1]);
    Tile goesOn = (further <= high) & isBefore(further - 1);
    return Emitter::Values{goesOn.select(further, found),
                           b.i32(b.wrap(carried[1]) / 2)};
  };
  auto bits = static_cast<uint64_t>(span);
  Emitter::Values inits{low.widen(lines.getMask()),
                        b.i32(static_cast<int64_t>(llvm::bit_floor(bits)))};
  return {b, b.forRange(0, llvm::bit_width(bits), inits, tryStride)[0]};
}

//===----------------------------------------------------------------------===//
// The ops
//===----------------------------------------------------------------------===//

static void check(Emitter &b, Operation *op, Tile isBad, StringRef cause) {
  tile::CheckOp::create(
      b, isBad,
      (cause + " in " + describeAt(Origin(op).name, op->getLoc())).str());
}

static void checkIndices(Emitter &b, Operation *op, Tile isBad) {
  check(b, op, isBad, "index out of range");
}

static Value emitTake(Expression &expression, TakeOp take, const Box &box) {
  KernelEmitter &b = expression.getEmitter();
  int64_t axis = take.getAxisAttr().getInt();
  Tile indices(b, expression.evaluate(take.getIndices()));
  Tile isBad = !indices.isBelow(getShape(take.getInput())[axis]);
  checkIndices(b, take, isBad & getWindow(b, box, indices));
  return Lines(b, take.getInput(), axis, box)[indices];
}

/// An element finds how many of those before it come from the left run: all the
/// left keys that are not greater than the right key which they would displace.
static Value emitMerge(KernelEmitter &b, MergeRunsOp merge, const Box &box) {
  int64_t axis = merge.getType().getRank() - 1;
  int64_t length = getShape(merge.getKeys()).back();
  int64_t run = merge.getRunAttr().getInt(),
          keep = merge.getKeepAttr().getInt();
  Lines keys(b, merge.getKeys(), axis, box);
  auto comesFirst = [&](Tile left, Tile right) {
    Tile key = keys[left];
    return key <= keys[right];
  };

  Tile column = getCoordinates(b, box, axis), pair = column / keep;
  Tile before = column - pair * keep, first = pair * (2 * run);
  Tile middle = (first + run).atMost(length),
       end = (middle + run).atMost(length);
  // The next candidates of the two runs always add up to this.
  Tile sum = first + middle + before;
  Tile low = (sum - end).atLeast(first), high = (sum - middle).atMost(middle);
  Tile left = search(b, keys, low, high, std::min(run, keep - 1),
                     [&](Tile at) { return comesFirst(at, sum - at - 1); });
  Tile right = sum - left, isRightSpent = end <= right;
  Tile prefersLeft = comesFirst(left, right) | isRightSpent;
  return ((left < middle) & prefersLeft).select(left, right);
}

static Int getGreatest(Emitter &b, Value numbers) {
  for (tile::Lines lines : {tile::Lines::Rows, tile::Lines::Columns})
    numbers = tile::ReduceOp::create(b, tile::Combiner::Max, lines, numbers);
  return b.wrap(tile::ExtractOp::create(b, numbers));
}

static Value emitPut(Expression &expression, PutSortedOp put, const Box &box) {
  KernelEmitter &b = expression.getEmitter();
  int64_t axis = put.getAxisAttr().getInt();
  int64_t count = getShape(put.getUpdates())[axis];
  Lines indices(b, put.getIndices(), axis, box);
  Lines order(b, put.getOrder(), axis, box);
  Lines updates(b, put.getUpdates(), axis, box);

  Tile own = getCoordinates(b, box, axis);
  for (int64_t extreme : {int64_t{0}, count - 1})
    checkIndices(b, put,
                 !indices[own.fill(extreme)].isBelow(getShape(put)[axis]));

  // An element without a line would take the zeros that it reads for indices.
  Tile low = own.fill(0).widen(own), last = own.fill(count);
  Tile high = indices.getMask().select(last, low);
  Tile begin = search(b, indices, low, high, count,
                      [&](Tile at) { return indices[at] < own; });
  Tile end = search(b, indices, begin, high, count,
                    [&](Tile at) { return indices[at] <= own; });
  Value input = expression.evaluateWide(put.getInput());
  auto fetchUpdate = [&](Tile at, Tile isDue) {
    Tile position = order[at];
    return updates[isDue.select(position, at.fill(-1))];
  };
  if (!put.getKind()) {
    Tile isDue = begin < end;
    return isDue.select(fetchUpdate(end - 1, isDue), {b, input});
  }

  Type element = put.getType().getElementType();
  Type wide = getAccumulatorType(element);
  auto addUpdate = [&](Int turn, ValueRange carried) {
    Tile total(b, carried[0]), at = begin + begin.fill(b.i32(turn));
    Tile isDue = at < end, update = fetchUpdate(at, isDue).widen(total);
    Value next = combine(b, *put.getKind(), total, castTile(b, update, wide));
    return Emitter::Values{isDue.select({b, next}, total)};
  };
  Int turns = getGreatest(b, end - begin);
  return castTile(
      b, b.forRange(0, turns, castTile(b, input, wide), addUpdate)[0], element);
}

Value pkb::emitIndexed(Expression &expression, Operation *op, const Box &box) {
  if (auto take = dyn_cast<TakeOp>(op))
    return emitTake(expression, take, box);
  if (auto merge = dyn_cast<MergeRunsOp>(op))
    return emitMerge(expression.getEmitter(), merge, box);
  return emitPut(expression, cast<PutSortedOp>(op), box);
}

void pkb::emitOverwrite(KernelEmitter &b, OverwriteOp op, Value updates,
                        const Box &box, tile::BufferOp result) {
  // The indices stay compact where they repeat.
  Storage indices = locateOperand(b.memory, op.getIndices());
  Box compact = box;
  for (std::optional<int64_t> &axis : compact.axes)
    if (axis && indices.strides[*axis] == 0)
      axis.reset();
  Storage target{result, op.getIndexedShape(), llvm::to_vector(op.getStrides()),
                 0};
  Lines(b, target, op.getAxisAttr().getInt(), box)
      .set({b, indices.load(b, compact)}, updates);
}

Value pkb::emitRequire(Expression &expression, RequireOp require) {
  KernelEmitter &b = expression.getEmitter();
  Tile holds(b, expression.evaluate(require.getCondition()));
  check(b, require, !holds & getWindow(b, expression.getBox(), holds),
        require.getMessage());
  return expression.evaluate(require.getInput());
}

Value pkb::emitArgsort(Expression &expression, ArgsortOp sort, const Box &box) {
  KernelEmitter &b = expression.getEmitter();
  Tile keys(b, expression.evaluateWide(sort.getKeys()));
  ArrayRef<int64_t> shape = getShape(sort);
  if (shape.back() < box.shape[1]) {
    // The sort is stable, so the columns past the row stay last.
    Tile greatest =
        keys.fill(llvm::maxIntN(keys.getType().getElementTypeBitWidth()));
    Tile columns = getCoordinates(b, box, std::ssize(shape) - 1);
    keys = (columns < shape.back()).select(keys, greatest);
  }
  return tile::ArgsortOp::create(b, keys);
}
