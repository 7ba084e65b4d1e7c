//===- Simplify.cpp - What the simplifying passes share -------------------===//

#include "Simplify.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::pkb;

std::optional<Reduction> pkb::getReduction(linalg::ReduceOp op) {
  Block &body = *op.getBody();
  Operation *combiner = &body.front();
  if (body.getNumArguments() != 2 || body.getOperations().size() != 2 ||
      !llvm::equal(combiner->getResults(), body.back().getOperands()) ||
      !std::ranges::is_permutation(SmallVector<Value>(combiner->getOperands()),
                                   SmallVector<Value>(body.getArguments())))
    return std::nullopt;

  using namespace arith;
  if (body.getArgument(0).getType().isInteger(1)) {
    if (isa<AndIOp, OrIOp>(combiner))
      return isa<AndIOp>(combiner) ? Reduction::Min : Reduction::Max;
    return std::nullopt;
  }
  if (isa<AddFOp, AddIOp>(combiner))
    return Reduction::Sum;
  if (isa<MulFOp, MulIOp>(combiner))
    return Reduction::Product;
  if (isa<MinimumFOp, MinSIOp>(combiner))
    return Reduction::Min;
  if (isa<MaximumFOp, MaxSIOp>(combiner))
    return Reduction::Max;
  return std::nullopt;
}

std::optional<Windows> Windows::of(Operation *op) {
  using namespace linalg;
  auto read = [](DenseIntElementsAttr numbers) {
    return llvm::to_vector(numbers.getValues<int64_t>());
  };
  return llvm::TypeSwitch<Operation *, std::optional<Windows>>(op)
      .Case<Conv1DNcwFcwOp, Conv2DNchwFchwOp, Conv3DNcdhwFcdhwOp>([&](auto op) {
        return Windows{read(op.getStrides()), read(op.getDilations())};
      })
      .Default(std::nullopt);
}

bool pkb::isSplat(Operation *op) {
  auto constant = dyn_cast<arith::ConstantOp>(op);
  return constant ? isa<SplatElementsAttr>(constant.getValue())
                  : isa<tensor::SplatOp>(op);
}

bool pkb::variesAlong(Value tensor, int64_t axis) {
  Operation *op = tensor.getDefiningOp();
  auto view = dyn_cast_if_present<ViewOp>(op);
  return view ? view.getAxes()[axis] >= 0 : !op || !isSplat(op);
}

int64_t pkb::countBytes(Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  return type.getNumElements() *
         llvm::divideCeilSigned(type.getElementTypeBitWidth(), 8);
}

Value pkb::getLast(GraphBuilder &b, Value list) {
  ArrayRef<int64_t> shape = getShape(list);
  return shape.empty() ? list : b.view(list, {}, shape.front() - 1, {}, {});
}

void pkb::eraseDeadOps(Block &body) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (isOpTriviallyDead(&op))
      op.erase();
}
