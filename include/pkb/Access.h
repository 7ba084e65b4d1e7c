//===- Access.h - How ops reach their operands ------------------*- C++ -*-===//
//
// Most ops get their operands in registers, for the tile at hand. Products,
// recurrences and ops that index need other elements than their result's, and
// fetch those from memory themselves. Such an operand is a base, which is an
// argument or what a channel holds, under views and reshapes that amount to
// strides:
//
//   %qkv : 6x24                       offset 0, strides [24, 1]
//   its columns 8 to 16               offset 8, strides [24, 1]
//   those as 2 heads : 2x6x4          offset 8, strides [4, 24, 1]
//
//===----------------------------------------------------------------------===//

#ifndef PKB_ACCESS_H
#define PKB_ACCESS_H

#include "Graph/GraphOps.h"

namespace mlir::pkb {

inline bool isTensor(Value value) {
  return isa<RankedTensorType>(value.getType());
}

/// Whether each element of `op`'s one tensor depends only on the operands'
/// elements at the same index.
bool isPointwise(Operation *op);

/// Whether the user fetches any elements of this operand from memory. Its other
/// operands have the shape of its result, and are read at the same index. Only
/// attention reads its mask at the indices of its scores.
bool readsFromMemory(OpOperand &use);

/// Whether `op` looks up each element of its result on its own, in any tile.
bool isIndexed(Operation *op);

/// Whether `op` gives the elements of its first operand, and says something of
/// them once for each tile.
inline bool annotates(Operation *op) { return isa<LimitOp, RequireOp>(op); }

/// The limit of all roots of `phase`, if its items may skip what lies past it.
LimitOp findLimit(PhaseOp phase);

/// The axis of a result's root that runs along all of an `axis` of the domain.
std::optional<int64_t> findInRoot(PhaseOp phase, unsigned result, int64_t axis);

/// Whether an element of the result depends on all that its row holds.
bool needsWholeRows(Operation *op);

/// The anchor of a `recurrence` phase.
inline RecurrenceOp getRecurrence(PhaseOp phase) {
  return *phase.getOps<RecurrenceOp>().begin();
}

/// The matrices that `tensor` is the transpose of, or null.
Value getUntransposed(Value tensor);

/// The tensor under all views and reshapes.
Value getBase(Value tensor);

/// Where the elements of a tensor lie among those of its base.
struct Placement {
  /// A row-major array whose rows start at multiples of `unit` elements.
  static Placement rowMajor(ArrayRef<int64_t> shape, int64_t unit = 1);

  /// Where `tensor` lies if this is where its base does, or a `source` on the
  /// way there, unless no strides describe that.
  std::optional<Placement> follow(Value tensor, Value source = nullptr) const;
  std::optional<Placement> reshape(ArrayRef<int64_t> to) const;
  Placement view(ViewOp op) const;

  /// The stride is 0 along an axis of size 1, as along one that is broadcast.
  SmallVector<int64_t> shape, strides;
  int64_t offset = 0;
};

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

/// Whether it is a `gemm` or an `attention` phase.
inline bool usesTensorCores(PhaseOp phase) {
  return phase.getAnchor() == Anchor::Gemm ||
         phase.getAnchor() == Anchor::Attention;
}

/// Whether it is one of those, or a `dot` phase.
inline bool multiplies(PhaseOp phase) {
  return usesTensorCores(phase) || phase.getAnchor() == Anchor::Dot;
}

/// The anchor of an `attention` phase.
inline AttendOp getAttend(PhaseOp phase) {
  return *phase.getOps<AttendOp>().begin();
}

/// Whether data decides which loops along K the tiles of such a phase run.
bool hasBands(PhaseOp phase);

/// Whether it has bands, or a count of tokens shortens its inner loops. They
/// then wait for nothing, so their operands must have arrived before.
bool hasUnevenLoops(PhaseOp phase);

/// A phase that skips padding takes the count to be a multiple of this.
constexpr int64_t kCountGranule = 64;

/// Whether `use` is the left or the right operand of a GEMM.
inline bool isFactor(OpOperand &use) {
  return isa<GemmOp>(use.getOwner()) && use.getOperandNumber() < 2;
}

/// Whether each tile of a GEMM waits for all of its operand `use`: for its
/// scales and groups, and for a factor that data decides where to read.
bool isAwaitedWhole(OpOperand &use);

/// Whether it anchors a `gemm` phase, and not a `dot` phase.
bool usesTensorCores(GemmOp gemm);

/// The elements of `tensor` in 16 bytes, on which TMA needs its rows to start.
int64_t getRowAlignment(Value tensor);

/// How far `gemm` advances along K in one step.
int64_t getStepAlongK(GemmOp gemm);

/// Whether TMA reads the operand `use`.
bool isReadByTMA(OpOperand &use);

/// Whether TMA reads `base`, whose rows must then start on 16 bytes.
bool feedsTensorCores(Value base);

/// Whether one loop along K can fill an accumulator for each of two GEMMs.
bool canShareLoop(GemmOp first, GemmOp second);

/// The GEMMs of the sum that ends in `last`, from the first on.
SmallVector<GemmOp> getTerms(GemmOp last);

/// The GEMMs that no other continues: one for each accumulator.
SmallVector<GemmOp> getProducts(Block &block);

/// The axis of the left (0) or right (1) operand that runs along K.
int64_t getInnerAxis(GemmOp gemm, int64_t side);

/// The axis of the product that an operand's `axis` runs along, unless it is K
/// or counts groups.
std::optional<int64_t> getProductAxis(GemmOp gemm, int64_t side, int64_t axis);

/// An axis of an operand that its user's inner loop runs along: K, or the
/// tokens that attention streams.
struct InnerAxis {
  InnerAxis(GemmOp gemm, int64_t side);
  /// That of attention's first (0) or second (1) streamed operand.
  InnerAxis(AttendOp attend, int64_t side);

  /// If it runs through all of `baseAxis` of the operand's base, and through no
  /// earlier axis, returns how far along it one index of that axis reaches.
  std::optional<int64_t> measure(int64_t baseAxis) const;

  int64_t getSize() const {
    return cast<ShapedType>(operand.getType()).getDimSize(axis);
  }

  Value operand;
  int64_t axis;
};

} // namespace mlir::pkb

#endif // PKB_ACCESS_H
