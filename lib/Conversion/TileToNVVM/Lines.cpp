//===- Lines.cpp - Reductions, scans and sorts ----------------------------===//
//
// Each works within a thread, then across lanes, then across warps. The ops'
// descriptions fix the order of every sum, and the simulator follows them too.
//
//===----------------------------------------------------------------------===//

#include "KernelLowering.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;
using arith::CmpIPredicate;

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

template <typename FloatOp, typename IntegerOp>
static Value apply(Emitter &b, Value lhs, Value rhs) {
  if (isa<FloatType>(lhs.getType()))
    return FloatOp::create(b, lhs, rhs);
  return IntegerOp::create(b, lhs, rhs);
}

Value KernelLowering::combine(Combiner combiner, Value lhs, Value rhs) {
  switch (combiner) {
  case Combiner::Sum:
    return apply<arith::AddFOp, arith::AddIOp>(*this, lhs, rhs);
  case Combiner::Product:
    return apply<arith::MulFOp, arith::MulIOp>(*this, lhs, rhs);
  case Combiner::Min:
    return apply<arith::MinimumFOp, arith::MinSIOp>(*this, lhs, rhs);
  case Combiner::Max:
    return apply<arith::MaximumFOp, arith::MaxSIOp>(*this, lhs, rhs);
  }
  llvm_unreachable("unknown combiner");
}

/// The tree of `values`, depth first, which keeps few of them alive.
Value KernelLowering::combineAll(Combiner combiner, ArrayRef<Value> values) {
  if (values.size() == 1)
    return values.front();
  size_t half = llvm::PowerOf2Ceil(values.size()) / 2;
  Value front = combineAll(combiner, values.take_front(half));
  return combine(combiner, front,
                 combineAll(combiner, values.drop_front(half)));
}

/// The tree of `lanes` lanes that lie `nearest` apart. All of them get it,
/// since every combiner commutes.
Value KernelLowering::combineLanes(Combiner combiner, Value value,
                                   int64_t nearest, int64_t lanes) {
  for (int64_t distance = 1; distance < lanes; distance *= 2)
    value = combine(combiner, value, readLaneAcross(value, distance * nearest));
  return value;
}

void KernelLowering::lower(ReduceOp op) {
  RankedTensorType tile = op.getSource().getType();
  bool isRows = op.getLines() == Lines::Rows;
  if (tile.getDimSize(isRows ? 1 : 0) == 1)
    return mapping.map(op.getTile(), get(op.getSource()));

  ThreadElements own(tile);
  LayoutAttr layout = own.layout;
  SmallVector<Values> lines(isRows ? own.rows : own.columns);
  for (int64_t index : llvm::seq(own.count))
    lines[isRows ? own.getOwnRow(index) : own.getOwnColumn(index)].push_back(
        extract(get(op.getSource()), index));

  Combiner combiner = op.getCombiner();
  int64_t nearest = isRows ? 1 : layout.getLaneColumns();
  int64_t lanes = isRows ? layout.getLaneColumns() : layout.getLaneRows();
  Values partial;
  for (const Values &line : lines)
    partial.push_back(
        combineLanes(combiner, combineAll(combiner, line), nearest, lanes));
  auto finish = [this, result = op.getTile()](const Values &totals) {
    mapping.map(result, pack(totals));
  };
  std::optional<Sharing> sharing = Sharing::of(op);
  if (!sharing)
    return finish(partial);

  // The results of a line's warps lie side by side.
  Place place = getPlace(layout);
  int64_t warps = isRows ? layout.getWarpColumns() : layout.getWarpRows();
  Int line =
      isRows ? place.laneRow
             : place.warpColumn * layout.getLaneColumns() + place.laneColumn;
  Type element = tile.getElementType();
  int64_t bytes = tile.getElementTypeBitWidth() / 8;
  auto read = [=, this](Int array) {
    // A thread reads a few results sooner than its lanes can pass them round.
    constexpr int64_t kFewWarps = 8;
    int64_t helpers = warps <= kFewWarps ? 1 : std::min(lanes, warps / 4);
    int64_t count = warps / helpers;
    Int first = line * warps + lane / nearest % helpers * count;
    Value some =
        loadScratch(VectorType::get(count, element), array + first * bytes);
    return combineLanes(combiner, combineAll(combiner, unpack(some)), nearest,
                        helpers);
  };
  share(*sharing, partial,
        line * warps + (isRows ? place.warpColumn : place.warpRow), read,
        finish);
}

//===----------------------------------------------------------------------===//
// Scans
//===----------------------------------------------------------------------===//

void KernelLowering::lower(ScanOp op) {
  RankedTensorType tile = op.getType();
  if (tile.getDimSize(1) == 1)
    return mapping.map(op.getTile(), get(op.getSource()));

  ThreadElements own(tile);
  Place place = getPlace(own.layout);
  int64_t lanes = own.layout.getLaneColumns();
  int64_t warps = own.layout.getWarpColumns();
  Type element = tile.getElementType();
  // Adding it changes no bit, not even the sign of a zero.
  Value nothing = getFilled(
      element, isa<FloatType>(element) ? TypedAttr(getFloatAttr(element, -0.0))
                                       : getZeroAttr(element));
  auto add = [&](Value lhs, Value rhs) {
    return combine(Combiner::Sum, lhs, rhs);
  };
  auto fromTheLeft = [&](Value value, int64_t distance) -> Value {
    Value other = readLane(value, lane - distance);
    return arith::SelectOp::create(*this, less(place.laneColumn, distance),
                                   nothing, other);
  };

  // For each run: the sum of its segment before it, and of its whole segment.
  Values sums = unpack(get(op.getSource())), before, segments;
  for (int64_t first = 0; first < own.count; first += own.vector) {
    for (int64_t index : llvm::seq(first + 1, first + own.vector))
      sums[index] = add(sums[index - 1], sums[index]);
    Value upTo = sums[first + own.vector - 1];
    for (int64_t distance = 1; distance < lanes; distance *= 2)
      upTo = add(fromTheLeft(upTo, distance), upTo);
    before.push_back(fromTheLeft(upTo, 1));
    segments.push_back(readLane(upTo, lane - place.laneColumn + (lanes - 1)));
  }

  // Each of these is a vector, with the segments of the row's warps.
  if (std::optional<Sharing> sharing = Sharing::of(op)) {
    int64_t bytes = warps * tile.getElementTypeBitWidth() / 8;
    auto read = [&](Int array) {
      return loadScratch(VectorType::get(warps, element),
                         array + place.laneRow * bytes);
    };
    share(*sharing, segments, place.laneRow * warps + place.warpColumn, read,
          [&](Values all) { segments = std::move(all); });
    finishRound();
  } else {
    for (Value &segment : segments)
      segment = pack(segment);
  }

  Values carries(own.rows, nothing);
  for (int64_t run : llvm::seq(own.count / own.vector)) {
    Value &carry = carries[run % own.rows], left = carry;
    for (int64_t other : llvm::seq(warps)) {
      if (other > 0)
        left = arith::SelectOp::create(*this, equal(place.warpColumn, other),
                                       carry, left);
      carry = add(carry, extract(segments[run], other));
    }
    left = add(left, before[run]);
    for (int64_t index : llvm::seq(run * own.vector, (run + 1) * own.vector))
      sums[index] = add(left, sums[index]);
  }
  mapping.map(op.getTile(), pack(sums));
}

//===----------------------------------------------------------------------===//
// Sorts
//===----------------------------------------------------------------------===//

/// Gives each column `c` what `tiles` have in column `c ^ distance`.
Emitter::Values KernelLowering::swapColumns(ArgsortOp op, ValueRange tiles,
                                            int64_t distance) {
  ThreadElements own(op.getType());
  int64_t perWarp = own.layout.getLaneColumns() * own.vector;
  int64_t pattern = own.layout.getPatternColumns();
  Values swapped;
  for (Value tile : tiles) {
    if (distance < own.vector || distance >= pattern) {
      int64_t ownDistance =
          distance < own.vector ? distance : distance / pattern * own.vector;
      swapped.push_back(rearrange(tile, own.count, [&](int64_t index) {
        return own.getIndex(own.getOwnRow(index),
                            own.getOwnColumn(index) ^ ownDistance);
      }));
    } else if (distance < perWarp) {
      swapped.push_back(pack(llvm::map_to_vector(unpack(tile), [&](Value x) {
        return readLaneAcross(x, distance / own.vector);
      })));
    } else {
      Int thread = getPlace(own.layout).warpColumn * kWarpSize + lane;
      Int partner = thread ^ (distance / perWarp * kWarpSize);
      Type element = getElementTypeOrSelf(tile);
      auto read = [=, this](Int array) {
        return loadScratch(
            element, array + partner * (element.getIntOrFloatBitWidth() / 8));
      };
      share(*Sharing::of(op), unpack(tile), thread, read,
            [&](const Values &all) { swapped.push_back(pack(all)); });
    }
  }
  if (swapped.size() < tiles.size())
    finishRound();
  return swapped;
}

/// A bitonic network on pairs of a key and its column, of which no two are
/// equal. Its stages are a loop, so the code has each distance only once.
void KernelLowering::lower(ArgsortOp op) {
  int64_t columns = op.getType().getDimSize(1);
  int64_t count = ThreadElements(op.getType()).count;
  Value places = getCoordinates(op.getType(), Lines::Columns);
  auto compare = [&](CmpIPredicate predicate, Value lhs, Value rhs) -> Value {
    return arith::CmpIOp::create(*this, predicate, lhs, rhs);
  };
  auto hasBit = [&](Int bit) {
    Value masked = arith::AndIOp::create(*this, places, splat(i32(bit), count));
    return compare(CmpIPredicate::ne, masked, splat(i32(0), count));
  };

  auto order = [&](ValueRange own, int64_t distance, Value isFalling) {
    Values other = swapColumns(op, own, distance);
    Value isTied = compare(CmpIPredicate::eq, own[0], other[0]);
    Value byColumn = compare(CmpIPredicate::slt, own[1], other[1]);
    Value byKey = compare(CmpIPredicate::slt, own[0], other[0]);
    Value isLess = arith::OrIOp::create(*this, byKey, both(isTied, byColumn));
    Value wantsMore = arith::XOrIOp::create(*this, hasBit(distance), isFalling);
    Value stays = arith::XOrIOp::create(*this, isLess, wantsMore);
    return Values{arith::SelectOp::create(*this, stays, own[0], other[0]),
                  arith::SelectOp::create(*this, stays, own[1], other[1])};
  };
  // Stage s leaves sorted runs of 2^(s + 1), which rise and fall in turn.
  auto merge = [&](Int stage, ValueRange carried) {
    Int length = wrap(arith::ShLIOp::create(*this, i32(2), i32(stage)));
    Value isFalling = hasBit(length);
    Values pairs(carried);
    for (int64_t distance = columns / 2; distance > 0; distance /= 2)
      pairs = replaceIf(less(distance, length), pairs,
                        [&] { return order(pairs, distance, isFalling); });
    return pairs;
  };
  finishRound();
  Values sorted =
      forRange(0, llvm::Log2_64(columns), {get(op.getKeys()), places}, merge);
  mapping.map(op.getTile(), sorted[1]);
}
