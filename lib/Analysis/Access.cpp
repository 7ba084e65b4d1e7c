//===- Access.cpp - How ops reach their operands --------------------------===//

#include "pkb/Access.h"

#include "pkb/Architecture.h"
#include "pkb/GraphBuilder.h"
#include "pkb/Machine.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::pkb;

bool pkb::isPointwise(Operation *op) {
  return op->hasTrait<OpTrait::Elementwise>() && isTensor(op->getResult(0));
}

bool pkb::readsFromMemory(OpOperand &use) {
  Operation *user = use.getOwner();
  unsigned number = use.getOperandNumber();
  if (auto gemm = dyn_cast<GemmOp>(user))
    return number != 2 || !gemm.getPlus();
  if (auto attend = dyn_cast<AttendOp>(user))
    return !attend.isMask(use);
  if (isa<LimitOp, OverwriteOp, PutSortedOp>(user))
    return number > 0;
  return isa<RecurrenceOp>(user) ||
         (isa<TakeOp, MergeRunsOp>(user) && number == 0);
}

bool pkb::isIndexed(Operation *op) {
  return isa<TakeOp, MergeRunsOp, PutSortedOp>(op);
}

LimitOp pkb::findLimit(PhaseOp phase) {
  auto limit = phase.getRoot().getDefiningOp<LimitOp>();
  if (!limit || phase.getFrames())
    return nullptr;
  for (unsigned result : llvm::seq(phase.getNumResults())) {
    auto other = phase.getRoot(result).getDefiningOp<LimitOp>();
    if (!other || other.getCounts() != limit.getCounts())
      return nullptr;
  }
  // Each warp reads the count for itself, and after a failure they may read
  // different ones. So they must not meet at a barrier.
  bool joinsWarps = llvm::any_of(
      phase.getOps(),
      llvm::IsaPred<ArgsortOp, CumsumOp, PutSortedOp, ReduceAxisOp>);
  return joinsWarps ? nullptr : limit;
}

std::optional<int64_t> pkb::findInRoot(PhaseOp phase, unsigned result,
                                       int64_t axis) {
  for (auto [own, along, size] : llvm::enumerate(
           phase.getFrame(result), phase.getRoot(result).getType().getShape()))
    if (along == axis && size == phase.getShape()[axis])
      return own;
  return std::nullopt;
}

bool pkb::needsWholeRows(Operation *op) { return isa<ArgsortOp, CumsumOp>(op); }

//===----------------------------------------------------------------------===//
// Placements
//===----------------------------------------------------------------------===//

static bool isLayout(Operation *op) {
  return isa_and_present<ViewOp, ReshapeOp>(op);
}

Value pkb::getUntransposed(Value tensor) {
  auto view = tensor.getDefiningOp<ViewOp>();
  if (!view || view.getType().getRank() < 2)
    return nullptr;
  SmallVector<int64_t> shape(getShape(view)), axes(view.getAxes());
  std::swap(shape.end()[-2], shape.back());
  std::swap(axes.end()[-2], axes.back());
  if (getShape(view.getSource()) != ArrayRef(shape) || view.isReshape())
    return nullptr;
  for (auto [index, size, axis] : llvm::enumerate(shape, axes))
    if (size > 1 && std::cmp_not_equal(axis, index))
      return nullptr;
  return view.getSource();
}

Value pkb::getBase(Value tensor) {
  while (isLayout(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return tensor;
}

Placement Placement::rowMajor(ArrayRef<int64_t> shape, int64_t unit) {
  Placement place{llvm::to_vector(shape), SmallVector<int64_t>(shape.size())};
  int64_t elements = 1;
  for (auto [size, stride] : llvm::reverse(llvm::zip(shape, place.strides))) {
    stride = size == 1 ? 0 : elements;
    elements = llvm::divideCeilSigned(elements * size, unit) * unit;
  }
  return place;
}

std::optional<Placement> Placement::follow(Value tensor, Value source) const {
  SmallVector<Operation *> layouts;
  for (; tensor != source && isLayout(tensor.getDefiningOp());
       tensor = layouts.back()->getOperand(0))
    layouts.push_back(tensor.getDefiningOp());
  std::optional<Placement> place = *this;
  for (Operation *op : llvm::reverse(layouts)) {
    if (auto view = dyn_cast<ViewOp>(op))
      place = place->view(view);
    else
      place = place->reshape(getShape(op->getResult(0)));
    if (!place)
      break;
  }
  return place;
}

std::optional<Placement> Placement::reshape(ArrayRef<int64_t> to) const {
  // Neighbouring axes that advance evenly form one run, which any others may
  // then divide among them.
  struct Run {
    int64_t size, stride;
  };
  SmallVector<Run> runs;
  for (auto [size, stride] : llvm::zip_equal(shape, strides)) {
    if (size == 1)
      continue;
    if (!runs.empty() && runs.back().stride == size * stride)
      runs.back() = {runs.back().size * size, stride};
    else
      runs.push_back({size, stride});
  }

  Placement place{llvm::to_vector(to), SmallVector<int64_t>(to.size()), offset};
  Run *run = runs.begin();
  for (auto [size, stride] : llvm::zip_equal(to, place.strides)) {
    if (size == 1)
      continue;
    if (run->size % size != 0)
      return std::nullopt;
    run->size /= size;
    stride = run->size * run->stride;
    if (run->size == 1)
      ++run;
  }
  return place;
}

Placement Placement::view(ViewOp op) const {
  Placement place{llvm::to_vector(op.getType().getShape()), {}, offset};
  for (auto [index, stride] : llvm::zip_equal(op.getOffsets(), strides))
    place.offset += index * stride;
  for (auto [axis, step] : llvm::zip_equal(op.getAxes(), op.getSteps()))
    place.strides.push_back(axis < 0 ? 0 : step * strides[axis]);
  return place;
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

bool pkb::hasBands(PhaseOp phase) {
  auto gemms = phase.getOps<GemmOp>();
  return !gemms.empty() && ((*gemms.begin()).getEnds() || findLimit(phase));
}

bool pkb::hasUnevenLoops(PhaseOp phase) {
  return hasBands(phase) || (multiplies(phase) && phase.getPaddedAxis()) ||
         phase.getPaddedSteps();
}

bool pkb::isAwaitedWhole(OpOperand &use) {
  auto gemm = cast<GemmOp>(use.getOwner());
  if (!isFactor(use))
    return readsFromMemory(use);
  return gemm.groupsK() || (gemm.groupsRows() && use.getOperandNumber() == 1);
}

bool pkb::usesTensorCores(GemmOp gemm) {
  return gemm.getType().getElementTypeBitWidth() == 16;
}

int64_t pkb::getRowAlignment(Value tensor) {
  Type element = getElementTypeOrSelf(tensor);
  bool mayHoldPairs =
      element.isInteger(8) &&
      Architecture::of(tensor.getParentBlock()->getParentOp()).hasMicroscales();
  return hopper::kVectorElements * (element.isFloat(8) || mayHoldPairs ? 2 : 1);
}

int64_t pkb::getStepAlongK(GemmOp gemm) {
  return gemm.isScaled() ? ScaledGemmOp::kBlock : hopper::kSwizzleElements;
}

bool pkb::isReadByTMA(OpOperand &use) {
  if (auto attend = dyn_cast<AttendOp>(use.getOwner()))
    return attend.multiplies(use);
  return isFactor(use) && usesTensorCores(cast<GemmOp>(use.getOwner()));
}

bool pkb::feedsTensorCores(Value base) {
  SmallVector<Value> pending{base};
  while (!pending.empty()) {
    for (OpOperand &use : pending.pop_back_val().getUses()) {
      Operation *user = use.getOwner();
      if (isReadByTMA(use))
        return true;
      // A tensor is an operand of a receive if it stands in for its own part.
      if (isLayout(user) || isa<ReceiveOp>(user))
        pending.push_back(user->getResult(0));
    }
  }
  return false;
}

/// Whether another GEMM goes on with its accumulators.
static bool isContinued(GemmOp gemm) {
  return llvm::any_of(gemm->getUses(), [](OpOperand &use) {
    return isa<GemmOp>(use.getOwner()) && !readsFromMemory(use);
  });
}

bool pkb::canShareLoop(GemmOp first, GemmOp second) {
  auto isAlone = [](GemmOp gemm) {
    return !gemm.getPlus() && !isContinued(gemm) && !gemm.isScaled();
  };
  return usesTensorCores(first) && first.getType() == second.getType() &&
         first.getK() == second.getK() && first.getEnds() == second.getEnds() &&
         first.getStartsAttr() == second.getStartsAttr() && isAlone(first) &&
         isAlone(second);
}

SmallVector<GemmOp> pkb::getTerms(GemmOp last) {
  SmallVector<GemmOp> terms{last};
  while (Value earlier = terms.back().getPlus())
    terms.push_back(earlier.getDefiningOp<GemmOp>());
  std::ranges::reverse(terms);
  return terms;
}

SmallVector<GemmOp> pkb::getProducts(Block &block) {
  return llvm::filter_to_vector(block.getOps<GemmOp>(),
                                [](GemmOp gemm) { return !isContinued(gemm); });
}

int64_t pkb::getInnerAxis(GemmOp gemm, int64_t side) {
  bool isLast = side == 0 ? !gemm.getTransposeLhs() : gemm.getTransposeRhs();
  return std::ssize(getShape(gemm->getOperand(side))) - (isLast ? 1 : 2);
}

std::optional<int64_t> pkb::getProductAxis(GemmOp gemm, int64_t side,
                                           int64_t axis) {
  bool isBatch = axis + 2 < std::ssize(getShape(gemm->getOperand(side)));
  if (axis == getInnerAxis(gemm, side) || (isBatch && gemm.getEnds()))
    return std::nullopt;
  return isBatch ? axis : gemm.getType().getRank() - 2 + side;
}

InnerAxis::InnerAxis(GemmOp gemm, int64_t side)
    : operand(gemm->getOperand(side)), axis(getInnerAxis(gemm, side)) {}

InnerAxis::InnerAxis(AttendOp attend, int64_t side)
    : operand(attend.getStreamed()[side]), axis(AttendOp::kTokenAxis) {}

std::optional<int64_t> InnerAxis::measure(int64_t baseAxis) const {
  Placement base = Placement::rowMajor(getShape(getBase(operand)));
  std::optional<Placement> place = base.follow(operand);
  int64_t count = base.shape[baseAxis], size = getSize();
  if (!place || count == 1 || size % count != 0 ||
      place->strides[axis] * size != base.strides[baseAxis] * count)
    return std::nullopt;
  return size / count;
}
