//===- Loop.cpp - What ops ask of the phase that holds them ---------------===//

#include "Loop.h"

#include "pkb/Access.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Traffic.h"

using namespace mlir;
using namespace mlir::pkb;

/// With more accumulators than this, tiles get too narrow to be fast.
constexpr int64_t kMaxAccumulators = 2;

Frame pkb::getWholeFrame(ArrayRef<int64_t> shape) {
  Frame frame;
  for (int64_t size : shape)
    frame.push_back(size == 1 ? -1 : std::ssize(frame));
  return frame;
}

bool pkb::hasTinyMatrices(ArrayRef<int64_t> shape) {
  constexpr int64_t kLeastElements = 2048, kFewItems = 16;
  return shape.size() > 2 &&
         llvm::product_of(shape.take_back(2)) < kLeastElements &&
         llvm::product_of(shape.drop_back(2)) > kFewItems;
}

std::optional<Loop> Loop::ofAnchor(Operation *op, const Ranks &ranks) {
  if (auto reduce = dyn_cast<ReduceAxisOp>(op)) {
    Loop loop(getShape(reduce.getSource()), ranks);
    if (IntegerAttr chunk = reduce.getChunkAttr())
      loop.chunks[reduce.isAlongRows()] = chunk.getInt();
    else
      loop.anchor = reduce.isAlongRows() ? Anchor::Rows : Anchor::Columns;
    return loop;
  }
  if (isa<AttendOp>(op)) {
    Loop loop(getShape(op->getResult(0)), ranks);
    loop.anchor = Anchor::Attention;
    loop.accumulators = kMaxAccumulators;
    return loop;
  }
  if (auto recurrence = dyn_cast<RecurrenceOp>(op)) {
    Loop loop(recurrence.getDomain(), ranks);
    loop.anchor = Anchor::Recurrence;
    loop.accumulators = kMaxAccumulators;
    return loop;
  }
  auto gemm = dyn_cast<GemmOp>(op);
  bool isRowWise = needsWholeRows(op);
  if (!gemm && !isRowWise && !isIndexed(op) && !annotates(op))
    return std::nullopt;

  Loop loop(getShape(op->getResult(0)), ranks);
  if (isRowWise)
    loop.anchor = Anchor::Rows;
  // The later terms of a sum only follow the first.
  if (gemm && !gemm.getPlus()) {
    loop.anchor = usesTensorCores(gemm) ? Anchor::Gemm : Anchor::Dot;
    loop.gemm = gemm;
    loop.accumulators = 1;
  }
  return loop;
}

bool Loop::reduces() const {
  return anchor == Anchor::Rows || anchor == Anchor::Columns || chunks[0] ||
         chunks[1];
}

bool Loop::fits() const {
  constexpr int64_t kMaxOps = 192, kMaxRoots = 8, kMaxLoads = 12;
  return ops <= kMaxOps && roots <= kMaxRoots && loads.size() <= kMaxLoads;
}

/// Whether one emitter can make all the passes that `loop` asks for.
static bool hasOneOrder(const Loop &loop) {
  auto [down, along] = loop.chunks;
  if (loop.multiplies())
    return !loop.reduces() && loop.accumulators <= kMaxAccumulators;
  if (loop.anchor == Anchor::Columns)
    return !down && !along;
  if (loop.anchor == Anchor::Rows)
    return !along && (!down || loop.domain.back() <= kMaxCrossedColumns);
  return !down || along <= kMaxCrossedColumns;
}

std::optional<Loop> Loop::join(const Loop &other) const {
  if (domain != other.domain || ranks != other.ranks ||
      (isSealed && other.level > level) ||
      (other.isSealed && level > other.level) ||
      (gemm && other.gemm && !canShareLoop(gemm, other.gemm)))
    return std::nullopt;

  Loop both = *this;
  auto agree = [](auto &own, auto theirs, auto unset) {
    if (own == unset)
      own = theirs;
    return theirs == unset || own == theirs;
  };
  if (!agree(both.anchor, other.anchor, Anchor::Map) ||
      !agree(both.chunks[0], other.chunks[0], 0) ||
      !agree(both.chunks[1], other.chunks[1], 0))
    return std::nullopt;
  both.gemm = gemm ? gemm : other.gemm;
  both.accumulators += other.accumulators;
  both.level = std::max(level, other.level);
  both.isSealed |= other.isSealed;
  both.ops += other.ops;
  both.roots += other.roots;
  both.loads.insert_range(other.loads);
  return hasOneOrder(both) ? std::optional(both) : std::nullopt;
}

std::optional<Frame> Loop::follow(ViewOp view, const Frame &source) const {
  ArrayRef<int64_t> from = getShape(view.getSource());
  // What a reduction took away, a broadcast may put back.
  std::optional<int64_t> spare;
  if (anchor == Anchor::Rows || anchor == Anchor::Columns)
    spare = std::ssize(domain) - (anchor == Anchor::Rows ? 1 : 2);
  if (llvm::is_contained(source, spare))
    spare.reset();

  Frame frame;
  int64_t kept = 1;
  for (auto [size, axis] : llvm::zip_equal(getShape(view), view.getAxes())) {
    if (size == 1) {
      frame.push_back(-1);
    } else if (axis >= 0 && size == from[axis]) {
      frame.push_back(source[axis]);
      kept *= size;
    } else if (axis < 0 && spare && size == domain[*spare]) {
      frame.push_back(*std::exchange(spare, std::nullopt));
    } else {
      return std::nullopt;
    }
  }
  return kept == llvm::product_of(from) ? std::optional(frame) : std::nullopt;
}
