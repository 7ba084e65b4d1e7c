//===- FoldViews.cpp - Views that their neighbours can absorb -------------===//

#include "../Gemms/Transpose.h"
#include "Shapes.h"
#include "Simplify.h"

#include "pkb/Access.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::pkb;

/// Keeps a long chain of concats from growing quadratically.
constexpr size_t kMaxFlattenedParts = 64;

/// A link carries shorter runs of elements too slowly to save a transpose.
constexpr int64_t kLeastRun = 8;

/// Batches of a multiple of this many rows fill a GEMM's tiles.
constexpr int64_t kTileRows = 128;

//===----------------------------------------------------------------------===//
// Concats
//===----------------------------------------------------------------------===//

/// Reads from just the parts of a concat that `view` reaches. Returns null if
/// that gains nothing.
static Value pickParts(GraphBuilder &b, ViewOp view) {
  auto concat = view.getSource().getDefiningOp<tensor::ConcatOp>();
  if (!concat)
    return nullptr;
  auto axis = static_cast<int64_t>(concat.getDim());
  int64_t first = view.getOffsets()[axis], last = view.getLastIndex(axis);
  SmallVector<int64_t> walkers;
  for (auto [walker, along] : llvm::enumerate(view.getAxes()))
    if (along == axis)
      walkers.push_back(static_cast<int64_t>(walker));

  struct Part {
    Value tensor;
    int64_t begin, end;
  };
  SmallVector<Part> reached;
  int64_t end = 0;
  for (Value tensor : concat.getInputs()) {
    int64_t begin = std::exchange(end, end + getShape(tensor)[axis]);
    if (begin <= last && first < end)
      reached.push_back({tensor, begin, end});
  }
  if (reached.size() > 1 &&
      (walkers.size() > 1 || reached.size() > kMaxFlattenedParts ||
       reached.size() == concat.getInputs().size()))
    return nullptr;

  SmallVector<Value> pieces;
  SmallVector<int64_t> shape(getShape(view)), offsets(view.getOffsets());
  for (Part part : reached) {
    offsets[axis] = first - part.begin;
    if (reached.size() > 1) {
      int64_t step = view.getSteps()[walkers.front()];
      auto countBefore = [&](int64_t index) {
        return llvm::divideCeilSigned(
            std::clamp(index, first, last + 1) - first, step);
      };
      offsets[axis] += countBefore(part.begin) * step;
      shape[walkers.front()] = countBefore(part.end) - countBefore(part.begin);
    }
    if (!llvm::is_contained(shape, 0))
      pieces.push_back(
          b.view(part.tensor, shape, offsets, view.getAxes(), view.getSteps()));
  }
  return b.concat(pieces, walkers.empty() ? 0 : walkers.front());
}

static Value fold(GraphBuilder &b, ViewOp view) {
  Value folded = b.view(view.getSource(), getShape(view), view.getOffsets(),
                        view.getAxes(), view.getSteps());
  while (auto inner = folded.getDefiningOp<ViewOp>()) {
    Value picked = pickParts(b, inner);
    if (!picked)
      break;
    folded = picked;
  }
  return folded;
}

static Value fold(GraphBuilder &b, tensor::ConcatOp concat) {
  SmallVector<Value> parts;
  for (Value part : concat.getInputs()) {
    auto inner = part.getDefiningOp<tensor::ConcatOp>();
    if (inner && inner.getDim() == concat.getDim() &&
        parts.size() + inner.getInputs().size() <= kMaxFlattenedParts)
      llvm::append_range(parts, inner.getInputs());
    else
      parts.push_back(part);
  }
  return joinSlices(b, concat, parts, static_cast<int64_t>(concat.getDim()));
}

//===----------------------------------------------------------------------===//
// Collectives
//===----------------------------------------------------------------------===//

namespace {
/// A view that takes AxXxYxC to AxYxXxC.
struct Swap {
  static std::optional<Swap> get(ViewOp view);
  Swap invert() const { return {y, x, c}; }
  bool operator==(const Swap &) const = default;

  /// If X or Y is the axis of the members, returns the cut at which they are
  /// stacked afterwards. Their parts stay as they are.
  std::optional<int64_t> move(Stacking::Side members) const {
    if (members.copies == x && members.at == y * c)
      return c;
    if (members.copies == y && members.at == c)
      return x * c;
    return std::nullopt;
  }

  int64_t x, y, c;
};
} // namespace

std::optional<Swap> Swap::get(ViewOp view) {
  if (view.getType().getNumElements() !=
      view.getSource().getType().getNumElements())
    return std::nullopt;
  FlatView flat(view);
  ArrayRef<FlatView::Run> runs = flat.runs;
  int64_t c = 1;
  if (!runs.empty() && runs.front().stride == 1)
    c = runs.consume_front().size;
  if (runs.size() < 2 || runs.size() > 3)
    return std::nullopt;
  int64_t x = runs[0].size, y = runs[1].size;
  if (runs[0].stride != y * c || runs[1].stride != c ||
      (runs.size() == 3 && runs[2].stride != x * y * c))
    return std::nullopt;
  return Swap{x, y, c};
}

/// Builds the collective again on `inputs`, with the members of its operand, or
/// else of its result, moved by `swap`. Returns null if it cannot.
static Value restack(Stacking stacking, ValueRange inputs, Swap swap,
                     bool ofOperand) {
  Stacking::Side &moved = ofOperand ? stacking.operand : stacking.result;
  Stacking::Side &other = ofOperand ? stacking.result : stacking.operand;
  std::optional<int64_t> at = swap.move(moved);
  if (stacking.counts || !at || *at < kLeastRun)
    return nullptr;
  moved.at = *at;
  if (other.copies == 1)
    other.at = *at;
  if (std::max(*at, other.at) % std::min(*at, other.at) != 0)
    return nullptr;
  llvm::fill(stacking.inputSides, stacking.operand);
  GraphBuilder b(stacking.op->getLoc(), stacking.op);
  return stacking.build(b, inputs, stacking.operand, {});
}

static void replace(Operation *op, Value elements) {
  GraphBuilder b(op->getLoc(), op);
  op->getResult(0).replaceAllUsesWith(
      b.reshape(elements, getShape(op->getResult(0))));
}

/// Frameworks exchange along the first axis only, and transpose the members
/// from there. The collective can put them where they are wanted.
static void absorbSwapAfter(Operation *collective) {
  Operation *user = collective;
  while (user->hasOneUse() && (user == collective || isReshape(user)))
    user = *user->user_begin();
  auto view = dyn_cast<ViewOp>(user);
  std::optional<Swap> swap = view ? Swap::get(view) : std::nullopt;
  if (!swap)
    return;
  Stacking stacking = *Stacking::get(collective);
  auto inputs = llvm::map_to_vector(
      stacking.inputs, [](OpOperand *input) { return input->get(); });
  if (Value result = restack(stacking, inputs, *swap, /*ofOperand=*/false))
    replace(view, result);
}

/// The same for a transpose that the input of every function goes through.
static void absorbSwapBefore(Operation *collective) {
  Stacking stacking = *Stacking::get(collective);
  SmallVector<Value> sources;
  std::optional<Swap> common;
  for (OpOperand *input : stacking.inputs) {
    Operation *op = input->get().getDefiningOp();
    while (isReshape(op))
      op = op->getOperand(0).getDefiningOp();
    auto view = dyn_cast_if_present<ViewOp>(op);
    std::optional<Swap> swap = view ? Swap::get(view) : std::nullopt;
    if (!swap || common.value_or(*swap) != *swap)
      return;
    common = swap;
    sources.push_back(view.getSource());
  }
  if (Value result =
          restack(stacking, sources, common->invert(), /*ofOperand=*/true))
    replace(collective, result);
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

/// Into how many batches the collective `op` cuts a matrix of `rows` that is
/// its operand or result. Batches that leave tiles ragged count as 1.
static int64_t countBatches(Operation *op, int64_t rows) {
  if (!isa_and_present<CollectiveOpInterface>(op) || touchesHugeTensor(op))
    return 1;
  Stacking stacking = *Stacking::get(op);
  int64_t outer = std::max(stacking.operand.at, stacking.result.at);
  int64_t batches = stacking.partElements / outer;
  return rows % (batches * kTileRows) == 0 ? batches : 1;
}

/// A collective along S of BxSxH cannot do without B, and a GEMM of B*S rows
/// would hide that axis from it. So the GEMM takes B as batches.
static void absorbBatches(GemmOp last) {
  SmallVector<GemmOp> terms = getTerms(last);
  if (last.getType().getRank() > 2 || last.getEnds() || last.isScaled() ||
      llvm::any_of(terms, std::mem_fn(&GemmOp::getTransposeLhs)))
    return;
  Operation *user = last;
  while (user->hasOneUse() &&
         (user == last || isReshape(user) || isa<arith::ExtFOp>(user)))
    user = *user->user_begin();
  Value source = last.getLhs();
  while (isReshape(source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);

  int64_t rows = last.getM(), columns = last.getN();
  int64_t batches = countBatches(user, rows);
  if (batches == 1)
    batches = countBatches(source.getDefiningOp(), rows);
  if (batches == 1)
    return;

  GraphBuilder b(last.getLoc(), last);
  Value sum;
  for (GemmOp term : terms) {
    b.setLoc(term.getLoc());
    sum = GemmOp::create(
        b, last.getType().clone({batches, rows / batches, columns}),
        b.reshape(term.getLhs(), {batches, rows / batches, term.getK()}),
        term.getRhs(), /*transposeLhs=*/false, term.getTransposeRhs(), sum,
        /*ends=*/nullptr, term.getStartsAttr());
    sum.getDefiningOp()->setDiscardableAttrs(
        term->getDiscardableAttrDictionary());
  }
  last.replaceAllUsesWith(b.reshape(sum, {rows, columns}));
}

/// A weight's gradient transposes the rows of all batches. Left as a view, that
/// would fold into the views under the reshape, and need a copy of its own.
static void absorbTransposedReshapes(GemmOp gemm) {
  for (int64_t side : {0, 1})
    if (Value source = getUntransposed(gemm->getOperand(side)))
      if (source.getDefiningOp<ReshapeOp>() && usesTensorCores(gemm) &&
          !gemm.isScaled() && !gemm.getEnds())
        transposeOperand(gemm, side);
}

void pkb::foldViews(Block &body) {
  llvm::for_each(body.getOps<GemmOp>(), absorbTransposedReshapes);
  for (Operation &op : llvm::make_early_inc_range(body)) {
    GraphBuilder b(op.getLoc(), &op);
    if (auto view = dyn_cast<ViewOp>(op))
      view.replaceAllUsesWith(fold(b, view));
    else if (auto concat = dyn_cast<tensor::ConcatOp>(op))
      concat.replaceAllUsesWith(fold(b, concat));
  }
  eraseDeadOps(body);

  for (auto absorb : {absorbSwapAfter, absorbSwapBefore}) {
    for (Operation *op : llvm::to_vector(body.getOps<CollectiveOpInterface>()))
      if (!touchesHugeTensor(op))
        absorb(op);
    eraseDeadOps(body);
  }
  llvm::for_each(getProducts(body), absorbBatches);
  eraseDeadOps(body);
}
