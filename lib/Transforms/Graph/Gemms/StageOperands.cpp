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
using hopper::kVectorElements;

/// Whether a tensor map can describe the matrices.
static bool suitsTMA(const Placement &place) {
  ArrayRef<int64_t> shape = place.shape, strides = place.strides;
  size_t rowAxis = shape.size() - 2;
  auto isAligned = [](int64_t count) { return count % kVectorElements == 0; };
  return (shape.back() == 1 || strides.back() == 1) &&
         (shape[rowAxis] == 1 || strides[rowAxis] >= shape.back()) &&
         isAligned(place.offset) &&
         llvm::all_of(strides.drop_back(), isAligned);
}

/// Whether a channel pads the rows of `tensor` when TMA reads them.
static bool hasOddRows(Value tensor) {
  ArrayRef<int64_t> shape = getShape(tensor);
  return shape.size() > 1 && shape.back() % kVectorElements != 0;
}

namespace {
class Stager {
public:
  explicit Stager(func::FuncOp function);

  void stage(OpOperand &use);

private:
  bool canRead(Value operand, bool byTMA, bool fromChannel);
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

/// Whether `operand` can be read once its base is in memory.
bool Stager::canRead(Value operand, bool byTMA, bool fromChannel) {
  Value base = getBase(operand);
  bool isPadded = byTMA && fromChannel && hasOddRows(base);
  if (isPadded && reshaped.contains(base))
    return false;
  std::optional<Placement> place =
      Placement::rowMajor(getShape(base), isPadded ? kVectorElements : 1)
          .follow(operand);
  return place && (!byTMA || suitsTMA(*place));
}

Value Stager::store(Value tensor, bool byTMA, Operation *reader) {
  Value &copy = stored[byTMA && hasOddRows(tensor)][tensor];
  if (!copy) {
    ImplicitLocOpBuilder b(tensor.getLoc(), tensor.getContext());
    b.setInsertionPointAfterValue(tensor);
    StringRef reason = isa<GemmOp>(reader)
                           ? "a GEMM reads its operands from memory"
                           : "it is read by index";
    Value channel = SendOp::create(b, tensor, reason);
    copy = ReceiveOp::create(b, channel);
  }
  return copy;
}

/// Makes `use` take the same views and reshapes of another base. The old ones
/// go once nothing uses them.
static void rebase(OpOperand &use, Value base) {
  SmallVector<Operation *> layouts;
  Value oldBase = getBase(use.get());
  for (Value at = use.get(); at != oldBase; at = layouts.back()->getOperand(0))
    layouts.push_back(at.getDefiningOp());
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
  auto gemm = dyn_cast<GemmOp>(use.getOwner());
  bool byTMA = gemm && usesTensorCores(gemm);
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
  if (isInMemory && canRead(operand, byTMA, receive != nullptr))
    return;
  // Storing the base lets all its views share one copy, which whatever computes
  // it can write in its own tiles.
  if (!isInMemory && canRead(operand, byTMA, true))
    return rebase(use, store(base, byTMA, use.getOwner()));
  use.set(store(operand, byTMA, use.getOwner()));
}

/// Accumulators go to one sum alone, but CSE may have given them more uses.
static void unshareTerms(GemmOp gemm) {
  while (gemm.getPlus() && !gemm.getPlus().hasOneUse()) {
    auto copy =
        cast<GemmOp>(OpBuilder(gemm).clone(*gemm.getPlus().getDefiningOp()));
    gemm.getPlusMutable().assign(copy);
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
