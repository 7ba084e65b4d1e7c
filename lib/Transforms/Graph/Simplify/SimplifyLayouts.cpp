//===- SimplifyLayouts.cpp - Computes each tensor in its plainest shape ---===//

#include "Shapes.h"
#include "Simplify.h"

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SIMPLIFYLAYOUTSPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

namespace {
/// Builds each op again in the shapes chosen for it. All reshapes are dropped,
/// and one is made wherever an op then finds its operand in another shape.
class Rebuilder {
public:
  explicit Rebuilder(Block &body) : shapes(body) {}

  void rebuild(Operation *op) {
    GraphBuilder b(op->getLoc(), op);
    if (Value result = touchesHugeTensor(op) ? nullptr : build(b, op)) {
      rebuilt[op->getResult(0)] = result;
      return;
    }
    for (OpOperand &use : op->getOpOperands())
      if (auto type = dyn_cast<RankedTensorType>(use.get().getType()))
        rewired.emplace_back(&use, get(b, use.get(), type.getShape()));
  }

  /// Gives the ops that stay their new operands. Until then the graph is the
  /// one that the shapes were chosen for.
  void finish() {
    for (auto [use, value] : rewired)
      use->set(value);
  }

private:
  Value get(Value old) { return rebuilt.lookup_or(old, old); }

  Value get(GraphBuilder &b, Value old, ArrayRef<int64_t> shape) {
    Value value = get(old);
    auto type = cast<RankedTensorType>(value.getType()).clone(shape);
    if (type == value.getType())
      return value;
    Value &reshaped = reshapes[{value, type}];
    if (!reshaped)
      reshaped = b.reshape(value, shape);
    return reshaped;
  }

  /// Returns the elements of `op`'s result in some shape, or null if `op`
  /// stays.
  Value build(GraphBuilder &b, Operation *op) {
    if (isReshape(op))
      return get(op->getOperand(0));
    if (auto view = dyn_cast<ViewOp>(op))
      return FlatView(view).build(b, get(view.getSource()), shapes.get(view));
    if (isPointwise(op))
      return buildPointwise(b, op);
    std::optional<Stacking> stacking = Stacking::get(op);
    return stacking ? build(b, *stacking) : nullptr;
  }

  Value buildPointwise(GraphBuilder &b, Operation *op) {
    auto type = cast<RankedTensorType>(op->getResult(0).getType());
    SmallVector<int64_t> shape = shapes.get(op->getResult(0));
    if (type.getShape() == ArrayRef(shape))
      return nullptr;
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return isa<TensorType>(operand.getType()) ? get(b, operand, shape)
                                                : operand;
    });
    return b.repeat(op, operands);
  }

  Value build(GraphBuilder &b, const Stacking &stacking) {
    Value result = stacking.op->getResult(0);
    if (ArrayRef<int64_t>(shapes.get(result)) == getShape(result) &&
        llvm::all_of(stacking.inputs, [&](OpOperand *input) {
          return ArrayRef<int64_t>(shapes.get(*input)) ==
                 getShape(input->get());
        }))
      return nullptr;

    auto values = llvm::map_to_vector(
        stacking.inputs, [&](OpOperand *input) { return get(input->get()); });
    // Where the sides disagree, what a collective or a reduction gives is the
    // cheaper to reshape.
    if (isa<tensor::ConcatOp>(stacking.op))
      return stacking.build(b, values, stacking.result,
                            getCuts(shapes.get(result)));
    return stacking.build(b, values, stacking.inputSides.front(),
                          getCuts(shapes.get(*stacking.inputs.front())));
  }

  Shapes shapes;
  DenseMap<Value, Value> rebuilt;
  DenseMap<std::pair<Value, Type>, Value> reshapes;
  SmallVector<std::pair<OpOperand *, Value>> rewired;
};

struct SimplifyLayouts : pkb::impl::SimplifyLayoutsPassBase<SimplifyLayouts> {
  void runOnOperation() override {
    Block &body = getOperation().front();
    foldViews(body);
    Rebuilder rebuilder(body);
    for (Operation &op : body)
      rebuilder.rebuild(&op);
    rebuilder.finish();
    eraseDeadOps(body);
  }
};
} // namespace
