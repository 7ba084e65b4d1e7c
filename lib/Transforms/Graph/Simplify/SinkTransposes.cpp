//===- SinkTransposes.cpp - Works on a transposed matrix as it lies -------===//

#include "Simplify.h"

#include "pkb/Passes.h"

namespace mlir::pkb {
#define GEN_PASS_DEF_SINKTRANSPOSESPASS
#include "pkb/Passes.h.inc"
} // namespace mlir::pkb

using namespace mlir;
using namespace mlir::pkb;

/// Whether `tensor` is as cheap to read down its columns as along its rows.
static bool hasNoDirection(Value tensor) {
  int64_t last = std::ssize(getShape(tensor)) - 1;
  return !variesAlong(tensor, last) || !variesAlong(tensor, last - 1);
}

/// What `axis` of `tensor` is in its transpose.
static int64_t transposeAxis(uint64_t axis, Value tensor) {
  size_t last = getShape(tensor).size() - 1;
  return static_cast<int64_t>(axis + 1 < last ? axis : (2 * last) - 1 - axis);
}

/// Returns the transpose of the result of `op`, or null if `op` should stay.
static Value buildTransposed(GraphBuilder &b, Operation *op) {
  if (llvm::none_of(op->getOperands(), getUntransposed))
    return nullptr;
  Value first = op->getOperand(0);

  if (auto reduce = dyn_cast<ReduceAxisOp>(op); reduce && !reduce.getChunk())
    return b.reduce(reduce.getKind(), getUntransposed(first),
                    transposeAxis(reduce.getAxis(), first));

  // Other readers would transpose all members' parts, and not just their own.
  if (auto gather = dyn_cast<AllGatherOp>(op);
      gather && llvm::all_of(gather->getUsers(), llvm::IsaPred<GemmOp>)) {
    SmallVector<int64_t> shape(getShape(gather));
    std::swap(shape.end()[-2], shape.back());
    return AllGatherOp::create(
        b, gather.getType().clone(shape), getUntransposed(first),
        transposeAxis(gather.getAxis(), first), gather.getGroupsAttr());
  }

  if (!isPointwise(op) || !llvm::all_of(op->getOperands(), [](Value operand) {
        return getUntransposed(operand) || hasNoDirection(operand);
      }))
    return nullptr;
  return b.repeat(op,
                  llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                    return b.transpose(operand);
                  }));
}

namespace {
struct SinkTransposes : pkb::impl::SinkTransposesPassBase<SinkTransposes> {
  void runOnOperation() override {
    Block &body = getOperation().front();
    for (Operation &op : body) {
      GraphBuilder b(op.getLoc(), &op);
      if (auto view = dyn_cast<ViewOp>(op)) {
        // A transpose that has come down to it may cancel this one.
        if (view.getSource().getDefiningOp<ViewOp>())
          view.replaceAllUsesWith(b.view(view.getSource(), getShape(view),
                                         view.getOffsets(), view.getAxes(),
                                         view.getSteps()));
      } else if (Value transposed = buildTransposed(b, &op)) {
        op.getResult(0).replaceAllUsesWith(b.transpose(transposed));
      }
    }
    eraseDeadOps(body);
  }
};
} // namespace
