//===- Geometry.cpp - Which elements an item or a tile covers -------------===//

#include "Geometry.h"

#include "pkb/GraphBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <numeric>

using namespace mlir;
using namespace mlir::pkb;

//===----------------------------------------------------------------------===//
// Spans and items
//===----------------------------------------------------------------------===//

Span Span::piece(Int first, int64_t bound, int64_t end) {
  bool isFull = end % bound == 0 && first.isMultipleOf(bound);
  return {first, isFull ? bound : min(end - first, bound), bound};
}

Span Span::clip(Int begin, Int end) const {
  Int start = max(first, begin);
  return {start, max(min(getEnd(), end) - start, 0), bound};
}

bool Span::liesInOnePiece(int64_t size) const {
  return std::gcd(first.getDivisor(), size) >= bound;
}

Span Span::getPieces(int64_t pieceSize) const {
  Int piece = first / pieceSize;
  if (liesInOnePiece(pieceSize))
    return {piece, 1, 1};
  int64_t most = llvm::divideCeilSigned(bound - 1, pieceSize) + 1;
  if (first.isMultipleOf(pieceSize))
    return {piece, ceilDiv(size, pieceSize), most};
  return {piece, ceilDiv(getEnd(), pieceSize) - piece, most};
}

void Span::forEach(Emitter &b, function_ref<void(Int)> body) const {
  b.forRange(0, size, [&](Int index) { body(first + index); });
}

Int pkb::lookUpByRank(Emitter &b, ArrayRef<int32_t> table) {
  return b.wrap(tile::LookupOp::create(b, tile::RankOp::create(b), table));
}

Footprint pkb::locateItem(Emitter &b, PhaseOp phase, Int item) {
  TileGrid grid(phase);
  if (grid.shape.empty())
    return {};
  int64_t axis = phase.getOrderAxisAttr().getInt();
  int64_t along = grid.counts[axis], across = grid.getItems() / along;
  auto run = static_cast<int64_t>(phase.getOrderRun().value_or(1));

  Int slabStart = 0;
  if (IntegerAttr slab = phase.getOrderSlabAttr()) {
    across = slab.getInt();
    slabStart = item / (along * across) * across;
    item = item % (along * across);
  }
  Int runStart = item / (run * across) * run, inRun = item % (run * across);
  Int length = along % run == 0 ? run : min(along - runStart, run);
  Int position = runStart + inRun % length, rest = slabStart + inRun / length;
  if (DenseI32ArrayAttr starts = phase.getOrderStartsAttr())
    position = position + lookUpByRank(b, starts);

  Footprint footprint(grid.shape.size());
  for (int64_t at : llvm::reverse(llvm::seq<int64_t>(footprint.size()))) {
    Int index = (at == axis ? position : rest) % grid.counts[at];
    if (at != axis)
      rest = rest / grid.counts[at];
    footprint[at] =
        Span::piece(index * grid.tile[at], grid.tile[at], grid.shape[at]);
  }
  return footprint;
}

//===----------------------------------------------------------------------===//
// Boxes
//===----------------------------------------------------------------------===//

Box::Box(const Footprint &footprint, std::array<int64_t, 2> shape,
         tile::LayoutAttr layout)
    : shape(shape), layout(layout) {
  for (const Span &span : footprint)
    origin.push_back(span.first);
  for (int side : {0, 1}) {
    int64_t axis = std::ssize(footprint) - 2 + side;
    if (axis >= 0)
      axes[side] = axis;
    window[side] = {0, axis >= 0 ? footprint[axis].size : 1};
  }
}

Box Box::advance(int side, Int steps, ArrayRef<int64_t> tensor) const {
  if (!axes[side])
    return *this;
  int64_t axis = *axes[side];
  Box box = shift(axis, steps * shape[side]);
  // An item's last steps may lie wholly outside the tensor, unless all of its
  // steps are known to lie inside.
  std::optional<int64_t> extent = window[side].second.getConstant();
  bool isFull = extent && *extent % shape[side] == 0 &&
                steps.getConstant().value_or(0) * shape[side] < *extent;
  box.window[side] = {0,
                      isFull ? shape[side] : tensor[axis] - box.origin[axis]};
  return box;
}

Box Box::shift(int64_t axis, Int by) const {
  Box box = *this;
  box.origin[axis] = origin[axis] + by;
  return box;
}

Box Box::clip(Emitter &b, int64_t axis, Int begin, Int end) const {
  Box box = *this;
  Int index = origin[axis];
  if (const auto *side = llvm::find(axes, axis); side != axes.end()) {
    assert(llvm::count(axes, axis) == 1 && "the window is no rectangle");
    int64_t step = steps[side - axes.begin()];
    auto countBefore = [&](Int limit) {
      return step == 1 ? limit - index : ceilDiv(max(limit - index, 0), step);
    };
    auto &[first, last] = box.window[side - axes.begin()];
    first = max(first, countBefore(begin));
    last = min(last, countBefore(end));
  } else {
    Value isWithin = b.both(b.less(begin - 1, index), b.less(index, end));
    box.isInside = isInside ? b.both(isInside, isWithin) : isWithin;
  }
  return box;
}

Value Box::isOccupied(Emitter &b) const {
  Value result = isInside ? isInside : b.equal(0, 0);
  for (auto [range, size] : llvm::zip_equal(window, shape))
    result = b.both(result, b.less(range.first, min(range.second, size)));
  return result;
}

//===----------------------------------------------------------------------===//
// Index maps
//===----------------------------------------------------------------------===//

IndexMap IndexMap::identity(size_t rank) {
  return {SmallVector<int64_t, 4>(rank, 0),
          llvm::to_vector<4>(llvm::seq<int64_t>(rank)),
          SmallVector<int64_t, 4>(rank, 1)};
}

IndexMap IndexMap::toRoot(PhaseOp phase, unsigned result) {
  ArrayRef<int64_t> domain = phase.getShape();
  ArrayRef<int64_t> root = phase.getRoot(result).getType().getShape();
  IndexMap map{SmallVector<int64_t, 4>(root.size(), 0),
               SmallVector<int64_t, 4>(domain.size(), -1),
               SmallVector<int64_t, 4>(domain.size(), 0)};
  for (auto [index, axis] : llvm::enumerate(phase.getFrame(result))) {
    if (axis >= 0 && root[index] == domain[axis]) {
      map.axes[axis] = static_cast<int64_t>(index);
      map.steps[axis] = 1;
    }
  }
  return map;
}

/// The map from the result of a view or reshape, or from its flat index, to its
/// source.
static IndexMap getMap(Operation *layout, bool isFlat) {
  auto view = dyn_cast<ViewOp>(layout);
  ArrayRef<int64_t> shape = getShape(layout->getResult(0));
  if (view && !isFlat)
    return {llvm::to_vector<4>(view.getOffsets()),
            llvm::to_vector<4>(view.getAxes()),
            llvm::to_vector<4>(view.getSteps())};
  if (view && !view.isReshape()) {
    assert(llvm::all_equal(view.getAxes()) && "only a splat is flat");
    return {llvm::to_vector<4>(view.getOffsets()), {-1}, {0}};
  }
  if (isFlat)
    return IndexMap::identity(1);
  return {{0},
          SmallVector<int64_t, 4>(shape.size(), 0),
          llvm::to_vector<4>(llvm::drop_begin(getSuffixProducts(shape))),
          !llvm::isInt<31>(llvm::product_of(shape))};
}

IndexMap IndexMap::through(Operation *layout) const {
  IndexMap next =
      getMap(layout, offsets.size() != getShape(layout->getResult(0)).size());
  IndexMap map{next.offsets, axes, steps, isWide || next.isWide};
  for (auto [offset, axis, step] :
       llvm::zip_equal(offsets, next.axes, next.steps))
    if (axis >= 0)
      map.offsets[axis] += offset * step;
  for (auto [axis, step] : llvm::zip_equal(map.axes, map.steps)) {
    if (axis >= 0) {
      step *= next.steps[axis];
      axis = next.axes[axis];
    }
  }
  return map;
}

Box IndexMap::apply(const Box &box) const {
  Box image = box;
  image.origin.assign(offsets.begin(), offsets.end());
  for (auto [index, axis, step] : llvm::zip_equal(box.origin, axes, steps))
    if (axis >= 0)
      image.origin[axis] =
          image.origin[axis] + (isWide ? index.widen() : index) * step;
  for (auto [axis, step] : llvm::zip_equal(image.axes, image.steps)) {
    if (axis) {
      step *= steps[*axis];
      axis = axes[*axis] < 0 ? std::nullopt : std::optional(axes[*axis]);
    }
  }
  return image;
}

Footprint IndexMap::apply(const Footprint &footprint) const {
  Footprint image;
  for (int64_t offset : offsets)
    image.push_back({offset, 1, 1});
  for (auto [span, axis, step] : llvm::zip_equal(footprint, axes, steps)) {
    if (axis < 0)
      continue;
    Span &grown = image[axis];
    Int first = isWide ? span.first.widen() : span.first;
    Int size = isWide ? span.size.widen() : span.size;
    grown.first = grown.first + first * step;
    grown.size = size * step + (grown.size - step);
    grown.bound += (span.bound - 1) * step;
  }
  return image;
}

Footprint pkb::unflatten(const Footprint &footprint, ArrayRef<int64_t> shape) {
  if (footprint.size() == shape.size())
    return footprint;
  // Axes are narrowed for as long as the elements provably share an index.
  Footprint result = llvm::map_to_vector<2>(shape, Span::whole);
  Span rest = footprint.front();
  SmallVector<int64_t> products = getSuffixProducts(shape);
  for (auto [span, stride] :
       llvm::zip_equal(result, llvm::drop_begin(products))) {
    if (span.bound == 1)
      continue;
    Span pieces = rest.getPieces(stride);
    span = {pieces.first.narrow(), pieces.size.narrow(), pieces.bound};
    if (span.bound > 1)
      break;
    rest.first = rest.first % stride;
  }
  return result;
}

//===----------------------------------------------------------------------===//
// Tiles
//===----------------------------------------------------------------------===//

Value pkb::castTile(Emitter &b, Value tile, Type element) {
  auto from = cast<RankedTensorType>(tile.getType());
  if (from.getElementType() == element)
    return tile;
  if (from.getElementTypeBitWidth() < element.getIntOrFloatBitWidth())
    return arith::ExtFOp::create(b, from.clone(element), tile);
  return arith::TruncFOp::create(b, from.clone(element), tile);
}

Value pkb::widenTile(Emitter &b, Value tile, RankedTensorType like) {
  SmallVector<int64_t, 2> shape(like.getShape());
  if (auto type = dyn_cast<RankedTensorType>(tile.getType()))
    for (auto [size, own] : llvm::zip_equal(shape, type.getShape()))
      size = std::max(size, own);
  Type type = RankedTensorType::get(shape, getElementTypeOrSelf(tile),
                                    like.getEncoding());
  return type == tile.getType() ? tile
                                : tile::BroadcastOp::create(b, type, tile);
}

Value pkb::getIndices(Emitter &b, const Box &box, int64_t axis, Type element) {
  Box along = box;
  for (std::optional<int64_t> &own : along.axes)
    if (own != axis)
      own.reset();
  RankedTensorType type = along.getType(element);
  auto fill = [&](Int number) {
    return widenTile(b, element.isInteger(64) ? b.i64(number) : b.i32(number),
                     type);
  };
  Value indices = fill(box.origin[axis]);
  for (int side : {0, 1}) {
    if (!along.axes[side])
      continue;
    Value places = tile::IotaOp::create(
        b, side == 0 ? tile::Lines::Rows : tile::Lines::Columns,
        box.shape[side], box.layout);
    places = widenTile(b, places, type);
    if (element.isInteger(64))
      places = arith::ExtSIOp::create(b, type, places);
    if (box.steps[side] != 1)
      places = arith::MulIOp::create(b, places, fill(box.steps[side]));
    indices = arith::AddIOp::create(b, indices, places);
  }
  return indices;
}

//===----------------------------------------------------------------------===//
// Storage
//===----------------------------------------------------------------------===//

/// Builds a load or store from `before`, the operands that say where `box` is
/// in `storage`, and `after`.
template <typename AccessOp, typename Before, typename... After>
static AccessOp createAccess(Emitter &b, Storage storage, const Box &box,
                             Before before, After... after) {
  Int offset = storage.offset;
  if (box.origin.size() != storage.shape.size())
    storage.strides = {1};
  for (auto [index, stride] : llvm::zip_equal(box.origin, storage.strides))
    offset = offset + index.widen() * stride;
  auto getStride = [&](int side) {
    return box.axes[side] ? storage.strides[*box.axes[side]] * box.steps[side]
                          : 0;
  };
  auto getWindow = [&](int side) {
    return box.axes[side] ? box.window[side] : std::pair<Int, Int>(0, 1);
  };
  std::pair<Int, Int> rows = getWindow(0), columns = getWindow(1);
  if (box.isInside)
    rows.second = b.select(box.isInside, rows.second, 0);

  int64_t vector = getStride(1) == 1 ? box.layout.getVector() : 1;
  for (Int number : {offset, Int(getStride(0)), columns.first, columns.second})
    vector = std::gcd(vector, number.getDivisor());
  return AccessOp::create(b, before, storage.buffer.getSymName(), b.i64(offset),
                          getStride(0), getStride(1), vector, b.i32(rows.first),
                          b.i32(rows.second), b.i32(columns.first),
                          b.i32(columns.second), after...);
}

Value Storage::load(Emitter &b, const Box &box, Value peer) const {
  Type element = tile::BufferOp(buffer).getElementType();
  return createAccess<tile::LoadOp>(b, *this, box, box.getType(element), peer);
}

void Storage::store(Emitter &b, Value tile, const Box &box, Value peer) const {
  tile = widenTile(b, tile, box.getType(getElementTypeOrSelf(tile)));
  createAccess<tile::StoreOp>(b, *this, box, tile, peer);
}
