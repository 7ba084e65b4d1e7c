//===- RecurrenceOps.cpp - Loops that carry a state through time ----------===//

#include "Graph/GraphOps.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::pkb;

static ArrayRef<int64_t> getShape(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getShape();
}

/// Verifies that `tensor` has `shape`, but perhaps size 1 from axis
/// `firstShort` on.
static LogicalResult verifyShape(RecurrenceOp op, StringRef role, Value tensor,
                                 ArrayRef<int64_t> shape, size_t firstShort) {
  SmallVector<int64_t> widened(getShape(tensor));
  for (auto [axis, size] : llvm::enumerate(widened))
    if (axis >= firstShort && axis < shape.size() && size == 1)
      size = shape[axis];
  if (ArrayRef(widened) == shape)
    return success();
  return op.emitOpError("expected ")
         << role << " of the shape [" << shape << "], or with size 1 on "
         << (firstShort == 0 ? "any axis" : "the last axis") << ", but found "
         << tensor.getType();
}

LogicalResult RecurrenceOp::verify() {
  ArrayRef<int64_t> domain = getDomain();
  if (domain.size() < 3 || getSteps() < 2 || domain.back() > kMaxColumns)
    return emitOpError(
               "expected at least 3 axes and 2 steps, and rows of at most ")
           << kMaxColumns << " elements, but found the domain [" << domain
           << "]";
  if (getStates().empty() || getNumResults() < getStates().size() ||
      getLastStates().getTypes() != getStates().getTypes())
    return emitOpError(
        "expected a state, and results that start with the states' types");

  SmallVector<int64_t> oneStep(domain);
  oneStep.front() = 1;
  size_t row = domain.size() - 1;
  auto verifyAll = [&](StringRef role, ValueRange tensors,
                       ArrayRef<int64_t> shape, size_t firstShort) {
    return llvm::all_of(tensors, [&](Value tensor) {
      return succeeded(verifyShape(*this, role, tensor, shape, firstShort));
    });
  };
  return success(verifyAll("a state", getStates(), oneStep, row) &&
                 verifyAll("an input", getInputs(), domain, 0) &&
                 verifyAll("an output", getOutputs(), domain, row));
}

static bool areElementsOf(TypeRange scalars, TypeRange tensors) {
  return llvm::equal(scalars, tensors, [](Type scalar, Type tensor) {
    return scalar == getElementTypeOrSelf(tensor);
  });
}

LogicalResult RecurrenceOp::verifyRegions() {
  Block &body = *getBody();
  if (!areElementsOf(body.getArgumentTypes(), getOperandTypes()))
    return emitOpError("expected a body that takes an element of each operand");
  auto yield = body.empty() ? nullptr : dyn_cast<YieldOp>(body.back());
  if (!yield || !areElementsOf(yield.getOperandTypes(), getResultTypes()))
    return emitOpError(
        "expected to end in a pkb.yield of an element of each result");

  DenseSet<Value> varying;
  for (auto [tensor, element] :
       llvm::zip_equal(getOperands(), body.getArguments()))
    if (getShape(tensor).back() > 1)
      varying.insert(element);
  for (Operation &op : body.without_terminator()) {
    if (isa<ReduceRowOp>(op))
      continue;
    if (!(op.hasTrait<OpTrait::Elementwise>() ||
          op.hasTrait<OpTrait::ConstantLike>()) ||
        !llvm::all_of(op.getResultTypes(), std::mem_fn(&Type::isIntOrFloat)))
      return op.emitOpError(
          "expected to be pointwise and on scalars, as it is in a recurrence");
    if (llvm::any_of(op.getOperands(),
                     [&](Value operand) { return varying.contains(operand); }))
      varying.insert_range(op.getResults());
  }
  for (auto [index, result, element] :
       llvm::enumerate(getResults(), yield.getValues()))
    if (getShape(result).back() == 1 && varying.contains(element))
      return emitOpError("expected one value for each row of result ")
             << index << ", but it may vary along the row";
  return success();
}

LogicalResult ReduceRowOp::verify() {
  if (getKind() == Reduction::Mean)
    return emitOpError("expected sum, product, min or max, but found mean");
  return success();
}
