//===- CutValues.cpp - Chooses the values that go through memory ----------===//
//
// A value is anchored if pointwise ops alone lead to it from a GEMM or a norm.
// Such a value is costly, so it must be computed once, in its anchor's phase
// and in its anchor's tiles. Where that cannot be, the value is cut: it is sent
// into a local channel, and its users read the channel.
//
//===----------------------------------------------------------------------===//

#include "pkb/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_CUTVALUESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// With more accumulators than this, tiles get too narrow to be fast.
constexpr size_t kMaxGemmsPerPhase = 2;

static bool isSink(Operation *op) { return isa<SendOp, func::ReturnOp>(op); }

static bool isAnchor(Operation *op) {
  return isa<GemmOp, LayerNormOp, RmsNormOp>(op);
}

static bool isStorable(Value value) {
  return isa<RankedTensorType>(value.getType()) &&
         isa<FloatType>(getElementTypeOrSelf(value));
}

/// Whether TMA can read `value` where it lies.
static bool isDirect(Value value) {
  if (auto receive = value.getDefiningOp<ReceiveOp>())
    return !receive.getSender().sums();
  auto type = cast<RankedTensorType>(value.getType());
  return isa<BlockArgument>(value) &&
         type.getShape().back() % hopper::kVectorElements == 0;
}

/// Whether one phase can hold `anchor` beside `others`.
static bool canJoin(Operation *anchor, ArrayRef<Operation *> others) {
  if (others.empty())
    return true;
  auto gemm = dyn_cast<GemmOp>(anchor), other = dyn_cast<GemmOp>(others[0]);
  if (!gemm || !other)
    return !gemm && !other;
  return others.size() < kMaxGemmsPerPhase && gemm.getK() == other.getK() &&
         gemm.getType() == other.getType();
}

/// Makes the users of `value` that `reads` accepts read it from memory.
static void cut(Value value, function_ref<bool(Operation *)> reads) {
  auto uses = llvm::to_vector(llvm::make_pointer_range(llvm::make_filter_range(
      value.getUses(), [&](OpOperand &use) { return reads(use.getOwner()); })));
  if (uses.empty())
    return;
  OpBuilder builder(value.getContext());
  builder.setInsertionPointAfterValue(value);
  Value channel = SendOp::create(builder, value.getLoc(), value);
  Value stored = ReceiveOp::create(builder, value.getLoc(), channel);
  for (OpOperand *use : uses)
    use->set(stored);
}

namespace {
class Cutter {
public:
  explicit Cutter(func::FuncOp function)
      : ops(llvm::to_vector(llvm::make_pointer_range(function.getOps()))) {}

  /// Cuts after every op that does work.
  void separateOps() {
    for (Operation *op : ops) {
      if (auto receive = dyn_cast<ReceiveOp>(op)) {
        // The two exchanges of an all-reduce are still one op.
        cut(receive, [&](Operation *user) {
          auto send = dyn_cast<SendOp>(user);
          return send ? send.getId() != receive.getSender().getId()
                      : !isSink(user);
        });
      } else if ((isAnchor(op) || op->hasTrait<OpTrait::Elementwise>()) &&
                 isStorable(op->getResult(0))) {
        cut(op->getResult(0),
            [](Operation *user) { return !isa<func::ReturnOp>(user); });
      }
    }
  }

  /// Cuts the operands that an op cannot take tile by tile from registers.
  void cutOperands() {
    for (Operation *op : ops) {
      for (OpOperand &use : op->getOpOperands()) {
        if (isa<GemmOp>(op)
                ? !isDirect(use.get())
                : isa<LayerNormOp, RmsNormOp, linalg::BroadcastOp>(op) &&
                      anchored.contains(use.get()))
          store(use.get());
      }
      if (isAnchor(op) || (op->hasTrait<OpTrait::Elementwise>() &&
                           llvm::any_of(op->getOperands(), [&](Value operand) {
                             return anchored.contains(operand);
                           })))
        anchored.insert(op->getResult(0));
    }
  }

  /// Walks from the results back, giving each anchored value to the one root
  /// that needs it, or else making it a root.
  void assignRoots() {
    DenseMap<Operation *, Operation *> rootOf;
    DenseMap<Operation *, SmallVector<Operation *>> anchorsOf;
    for (Operation *op : llvm::reverse(ops)) {
      if (op->getNumResults() != 1 || !anchored.contains(op->getResult(0)))
        continue;
      llvm::SmallSetVector<Operation *, 2> roots;
      for (Operation *user : op->getUsers())
        roots.insert(isSink(user) ? op : rootOf.lookup(user));

      Operation *root = roots.size() == 1 ? roots[0] : nullptr;
      if (!root || (isAnchor(op) && !canJoin(op, anchorsOf[root]))) {
        store(op->getResult(0));
        root = op;
      }
      rootOf[op] = root;
      if (isAnchor(op))
        anchorsOf[root].push_back(op);
    }
  }

private:
  /// Takes the anchor out of what `value`'s users compute. A mask cannot be
  /// stored, so they recompute it from stored values.
  void store(Value value) {
    if (isStorable(value))
      return cut(value, [](Operation *user) { return !isSink(user); });
    anchored.erase(value);
    for (OpOperand &use : value.getDefiningOp()->getOpOperands())
      if (anchored.contains(use.get()))
        store(use.get());
  }

  SmallVector<Operation *> ops;
  DenseSet<Value> anchored;
};

struct CutValues : pkb::impl::CutValuesPassBase<CutValues> {
  using Base::Base;

  void runOnOperation() override {
    Cutter cutter(getOperation());
    if (!fuse)
      cutter.separateOps();
    cutter.cutOperands();
    cutter.assignRoots();
  }
};
} // namespace
