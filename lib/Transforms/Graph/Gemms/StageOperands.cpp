//===- StageOperands.cpp - Stores the operands that ops fetch themselves --===//

#include "Transpose.h"

#include "pkb/Access.h"
#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_STAGEOPERANDSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// Whether a tensor map can describe the matrices.
static bool suitsTMA(const Placement &place, int64_t unit) {
  ArrayRef<int64_t> shape = place.shape, strides = place.strides;
  size_t rowAxis = shape.size() - 2;
  auto isAligned = [&](int64_t count) { return count % unit == 0; };
  return (shape.back() == 1 || strides.back() == 1) &&
         (shape[rowAxis] == 1 || strides[rowAxis] >= shape.back()) &&
         isAligned(place.offset) &&
         llvm::all_of(strides.drop_back(), isAligned);
}

/// Whether a channel pads the rows of `tensor` when TMA reads them.
static bool hasOddRows(Value tensor) {
  ArrayRef<int64_t> shape = getShape(tensor);
  return shape.size() > 1 && shape.back() % getRowAlignment(tensor) != 0;
}

namespace {
class Stager {
public:
  explicit Stager(func::FuncOp function);

  void stage(OpOperand &use);

private:
  bool canRead(Value operand, Value source, bool byTMA, bool fromChannel);
  Value store(Value tensor, bool byTMA, Operation *reader);

  /// The tensors whose loads may go through a reshape, which expects no gaps.
  DenseSet<Value> reshaped;
  /// What has been stored so far, without and with padded rows.
  std::array<DenseMap<Value, Value>, 2> stored;
  /// The transposed copies of operands.
  DenseMap<Value, Value> turned;
};
} // namespace

Stager::Stager(func::FuncOp function) {
  for (Operation &op : llvm::reverse(function.front())) {
    bool isReshaped =
        isa<ReshapeOp>(op) || llvm::any_of(op.getResults(), [&](Value result) {
          return reshaped.contains(result);
        });
    if (isReshaped && !isa<ReceiveOp>(op))
      for (OpOperand &use : op.getOpOperands())
        if (!readsFromMemory(use))
          reshaped.insert(use.get());
  }
}

/// The views and reshapes from `source` to `tensor`, the last first.
static SmallVector<Operation *> getLayouts(Value tensor, Value source) {
  SmallVector<Operation *> layouts;
  for (; tensor != source; tensor = layouts.back()->getOperand(0))
    layouts.push_back(tensor.getDefiningOp());
  return layouts;
}

/// Whether `operand` can be read once a `source` under it is in memory.
bool Stager::canRead(Value operand, Value source, bool byTMA,
                     bool fromChannel) {
  bool isPadded = byTMA && fromChannel && hasOddRows(source);
  if (isPadded && reshaped.contains(source))
    return false;
  std::optional<Placement> place =
      Placement::rowMajor(getShape(source),
                          isPadded ? getRowAlignment(source) : 1)
          .follow(operand, source);
  return place && (!byTMA || suitsTMA(*place, getRowAlignment(source)));
}

Value Stager::store(Value tensor, bool byTMA, Operation *reader) {
  Value &copy = stored[byTMA && hasOddRows(tensor)][tensor];
  if (!copy) {
    ImplicitLocOpBuilder b(tensor.getLoc(), tensor.getContext());
    b.setInsertionPointAfterValue(tensor);
    StringRef reason =
        isa<GemmOp>(reader)     ? "a GEMM reads its operands from memory"
        : isa<AttendOp>(reader) ? "attention reads its operands from memory"
        : isa<RecurrenceOp>(reader)
            ? "a recurrence reads its operands from memory"
            : "it is read by index";
    Value channel = SendOp::create(b, tensor, reason);
    copy = ReceiveOp::create(b, channel);
  }
  return copy;
}

/// Makes `use` take its views and reshapes of `source` from `base` instead. The
/// old ones go once nothing uses them.
static void rebase(OpOperand &use, Value source, Value base) {
  SmallVector<Operation *> layouts = getLayouts(use.get(), source);
  OpBuilder builder(use.getOwner());
  for (Operation *layout : llvm::reverse(layouts)) {
    Operation *copy = builder.clone(*layout);
    copy->setOperand(0, base);
    base = copy->getResult(0);
  }
  use.set(base);
  for (Operation *layout : layouts)
    if (layout->use_empty())
      layout->erase();
}

/// A `dot` phase loads across K. If that is across the rows of a matrix, each
/// thread touches another cache line, in every tile that reads the matrix.
static bool isWorthTurning(GemmOp gemm, int64_t side) {
  constexpr int64_t kMinSize = 512;
  Value operand = gemm->getOperand(side), base = getBase(operand);
  std::optional<Placement> place =
      Placement::rowMajor(getShape(base)).follow(operand);
  // A copy would come between a collective and the product that hides it.
  return std::min(gemm.getM(), gemm.getN()) >= kMinSize && place &&
         place->strides[getInnerAxis(gemm, side)] == 1 &&
         !llvm::is_contained(place->strides, 0) &&
         !base.getDefiningOp<ReceiveOp>();
}

void Stager::stage(OpOperand &use) {
  auto gemm = isFactor(use) ? cast<GemmOp>(use.getOwner()) : nullptr;
  bool byTMA = isReadByTMA(use);
  if (gemm && !byTMA && isWorthTurning(gemm, use.getOperandNumber())) {
    Value &copy = turned[use.get()];
    transposeOperand(gemm, use.getOperandNumber());
    if (!copy)
      copy = store(use.get(), byTMA, gemm);
    return use.set(copy);
  }
  Value operand = use.get(), base = getBase(operand);
  auto receive = base.getDefiningOp<ReceiveOp>();
  bool isInMemory =
      receive ? !receive.getSender().sums() : isa<BlockArgument>(base);
  bool isInWorkspace = receive && !receive.getSender().getInPlace();
  if (isInMemory && canRead(operand, base, byTMA, isInWorkspace))
    return;

  // Storing the base lets all its views share one copy, which whatever computes
  // it can write in its own tiles. A reshape needs its source stored anyway.
  SmallVector<Value> sources;
  if (!isInMemory)
    sources.push_back(base);
  SmallVector<Operation *> layouts = getLayouts(operand, base);
  for (Operation *layout : llvm::reverse(layouts))
    if (isa<ReshapeOp>(layout) && layout->getOperand(0) != base)
      sources.push_back(layout->getOperand(0));
  for (Value source : sources)
    if (canRead(operand, source, byTMA, true))
      return rebase(use, source, store(source, byTMA, use.getOwner()));
  use.set(store(operand, byTMA, use.getOwner()));
}

/// Accumulators go to one sum alone, but CSE may have given them more uses.
static void unshareTerms(GemmOp gemm) {
  while (gemm.getPlus() && !gemm.getPlus().hasOneUse()) {
    auto copy =
        cast<GemmOp>(OpBuilder(gemm).clone(*gemm.getPlus().getDefiningOp()));
    gemm.setPlus(copy);
    gemm = copy;
  }
}

namespace {
struct StageOperands : pkb::impl::StageOperandsPassBase<StageOperands> {
  void runOnOperation() override {
    getOperation().walk(unshareTerms);
    Stager stager(getOperation());
    for (Operation &op : getOperation().getOps())
      for (OpOperand &use : op.getOpOperands())
        if (readsFromMemory(use))
          stager.stage(use);
  }
};
} // namespace
