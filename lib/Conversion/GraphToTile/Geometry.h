//===- Geometry.h - Which elements an item or a tile covers -----*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_GEOMETRY_H
#define PKB_CONVERSION_GRAPHTOTILE_GEOMETRY_H

#include "Tile/TileOps.h"
#include "pkb/Emitter.h"
#include "pkb/TileGrid.h"

namespace mlir::pkb {

/// Indices along one axis: `size` of them from `first`, never more than
/// `bound`.
struct Span {
  /// The piece of `bound` indices from `first` on, cut off at `end`.
  static Span piece(Int first, int64_t bound, int64_t end);
  static Span whole(int64_t size) { return {0, size, size}; }

  Int getEnd() const { return first + size; }
  Span shift(Int by) const { return {first + by, size, bound}; }
  /// What lies in `[begin, end)`, which may be nothing.
  Span clip(Int begin, Int end) const;
  /// Whether it provably lies in one of the pieces of `size` that tile the
  /// axis.
  bool liesInOnePiece(int64_t size) const;
  /// The pieces of `size` that it touches.
  Span getPieces(int64_t size) const;
  void forEach(Emitter &b, function_ref<void(Int)> body) const;

  Int first, size;
  int64_t bound;
};

/// The elements of a tensor that a work item touches: a span for each axis.
using Footprint = SmallVector<Span, 2>;

/// The running rank's entry of `table`.
Int lookUpByRank(Emitter &b, ArrayRef<int32_t> table);

/// The tile that a phase visits as its `item`, as TileGrid.h explains.
Footprint locateItem(Emitter &b, PhaseOp phase, Int item);

/// The elements of a tensor that a register tile holds. If no axis runs along a
/// side, they do not vary along it, and the tile is *compact*: of size 1 there.
///
/// A box with one axis is *flat* if its tensor has more or fewer. It then
/// counts the tensor's elements in row-major order.
struct Box {
  /// A tile at the start of `footprint`, along its last two axes.
  Box(const Footprint &footprint, std::array<int64_t, 2> shape,
      tile::LayoutAttr layout);

  RankedTensorType getType(Type element) const {
    return RankedTensorType::get(
        {axes[0] ? shape[0] : 1, axes[1] ? shape[1] : 1}, element, layout);
  }

  /// Moves the tile on by `steps` of its own size along its rows (0) or columns
  /// (1), in a tensor of the given shape.
  Box advance(int side, Int steps, ArrayRef<int64_t> tensor) const;
  /// The same elements in a tensor where their index along `axis` is `by` more.
  Box shift(int64_t axis, Int by) const;
  /// Narrows the window to the indices `[begin, end)` of `axis`, which must not
  /// run along both sides.
  Box clip(Emitter &b, int64_t axis, Int begin, Int end) const;
  /// Whether the window holds an element.
  Value isOccupied(Emitter &b) const;

  /// The index of the tile's first element.
  SmallVector<Int, 2> origin;
  /// The axes that the tile's rows and columns advance along, and by how much.
  std::array<std::optional<int64_t>, 2> axes;
  std::array<int64_t, 2> steps{1, 1};
  /// The rows and columns that hold elements, as `begin` and `end`.
  std::array<std::pair<Int, Int>, 2> window;
  /// Whether the indices on the other axes are in the tensor. Null if they are.
  Value isInside;
  std::array<int64_t, 2> shape;
  tile::LayoutAttr layout;
};

/// Takes the indices of one tensor to those of another that it reads, as a
/// `pkb.view` does. Such maps compose, so a chain of layout ops costs nothing.
struct IndexMap {
  static IndexMap identity(size_t rank);
  /// From the domain of `phase` to the root of a result. The index is 0 on an
  /// axis that is reduced.
  static IndexMap toRoot(PhaseOp phase, unsigned result);

  /// Goes on from the result of a view or reshape to its source.
  IndexMap through(Operation *layout) const;

  Box apply(const Box &box) const;
  /// The least footprint that holds the image of `footprint`.
  Footprint apply(const Footprint &footprint) const;

  bool operator==(const IndexMap &) const = default;
  bool operator<(const IndexMap &other) const {
    return std::tie(offsets, axes, steps) <
           std::tie(other.offsets, other.axes, other.steps);
  }

  SmallVector<int64_t, 4> offsets, axes, steps;
  /// Whether the indices need 64 bits, as flat ones may.
  bool isWide = false;
};

/// The least footprint in a tensor of `shape` that holds a flat one.
Footprint unflatten(const Footprint &footprint, ArrayRef<int64_t> shape);

/// Converts between floats, or leaves a tile that has the type already.
Value castTile(Emitter &b, Value tile, Type element);

/// Repeats a scalar or a compact tile until it is as large as `like`.
Value widenTile(Emitter &b, Value tile, RankedTensorType like);

/// The index of each element of `box` along `axis`, as a compact tile.
Value getIndices(Emitter &b, const Box &box, int64_t axis, Type element);

/// Where a tensor lies in a buffer.
struct Storage {
  /// Without a `peer`, both access this rank's buffer.
  Value load(Emitter &b, const Box &box, Value peer = {}) const;
  void store(Emitter &b, Value tile, const Box &box, Value peer = {}) const;

  tile::BufferOp buffer;
  SmallVector<int64_t> shape, strides;
  Int offset;
};

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_GEOMETRY_H
