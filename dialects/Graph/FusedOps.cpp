//===- FusedOps.cpp - Phases and kernels ----------------------------------===//

#include "Graph/GraphOps.h"

using namespace mlir;
using namespace mlir::pkb;

Value pkb::getYieldedValue(Value value) {
  while (isa_and_present<PhaseOp, KernelOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getRegion(0).front().back().getOperand(
        cast<OpResult>(value).getResultNumber());
  return value;
}

static LogicalResult verifyYield(Operation *op) {
  Block &body = op->getRegion(0).front();
  auto yield = body.empty() ? nullptr : dyn_cast<YieldOp>(body.back());
  if (!yield || yield.getOperandTypes() != op->getResultTypes())
    return op->emitOpError("expected to end in a pkb.yield of its results");
  return success();
}

TypedValue<RankedTensorType> PhaseOp::getRoot(unsigned result) {
  Value root = getBody()->back().getOperand(result);
  if (auto send = root.getDefiningOp<SendOp>())
    root = send.getInput();
  else if (auto reshape = root.getDefiningOp<ReshapeOp>())
    root = reshape.getSource();
  if (auto overwrite = root.getDefiningOp<OverwriteOp>())
    return overwrite.getUpdates();
  return cast<TypedValue<RankedTensorType>>(root);
}

ArrayRef<int64_t> PhaseOp::getShape() {
  return getDomain().value_or(getRoot().getType().getShape());
}

SmallVector<int64_t> PhaseOp::getFrame(unsigned result) {
  if (ArrayAttr frames = getFramesAttr())
    return llvm::to_vector(
        cast<DenseI64ArrayAttr>(frames[result]).asArrayRef());
  return llvm::to_vector(llvm::seq<int64_t>(std::ssize(getShape())));
}

unsigned PhaseOp::getResultNumber(SendOp send) {
  OperandRange yielded = getBody()->back().getOperands();
  return llvm::find(yielded, send.getChannel()) - yielded.begin();
}

SmallVector<int64_t> PhaseOp::getFrame(SendOp send) {
  return getFrame(getResultNumber(send));
}

bool PhaseOp::runsOn(int64_t rank) {
  return !getRanks() || llvm::is_contained(*getRanks(), rank);
}

static LogicalResult verifyFrame(PhaseOp phase, unsigned result) {
  ArrayRef<int64_t> domain = phase.getShape();
  RankedTensorType root = phase.getRoot(result).getType();
  SmallVector<int64_t> frame = phase.getFrame(result);
  DenseSet<int64_t> taken;
  auto fits = [&](int64_t axis, int64_t size) {
    if (axis == -1)
      return size == 1;
    return axis >= 0 && axis < std::ssize(domain) && size <= domain[axis] &&
           taken.insert(axis).second;
  };
  if (!llvm::equal(frame, root.getShape(), fits))
    return phase.emitOpError("expected a frame that places ")
           << root << " in its domain, for result " << result;
  return success();
}

LogicalResult PhaseOp::verifyRegions() {
  if (failed(verifyYield(*this)))
    return failure();
  if (getNumResults() == 0)
    return emitOpError("expected a result");
  for (Value yielded : getBody()->back().getOperands())
    if (isa<ChannelType>(yielded.getType()) && !yielded.getDefiningOp<SendOp>())
      return emitOpError("expected to yield only channels that it sends into");
  if (getFrames() && getFrames()->size() != getNumResults())
    return emitOpError("expected a frame for each result");
  for (unsigned result : llvm::seq(getNumResults()))
    if (failed(verifyFrame(*this, result)))
      return failure();

  bool multiplies = getAnchor() == Anchor::Gemm || getAnchor() == Anchor::Dot;
  if (getOps<GemmOp>().empty() == multiplies)
    return emitOpError("expected GEMMs exactly in a gemm or dot phase");
  bool attends = getAnchor() == Anchor::Attention;
  if (!llvm::hasNItems(getOps<AttendOp>(), attends ? 1 : 0))
    return emitOpError(
        "expected one pkb.attend, exactly in an attention phase");
  bool recurs = getAnchor() == Anchor::Recurrence;
  auto recurrences = getOps<RecurrenceOp>();
  if (!llvm::hasNItems(recurrences, recurs ? 1 : 0) ||
      (recurs && (*recurrences.begin()).getDomain() != getShape()))
    return emitOpError("expected one pkb.recurrence over its domain, exactly "
                       "in a recurrence phase");
  for (ReduceAxisOp reduce : getOps<ReduceAxisOp>()) {
    Anchor needed = reduce.isAlongRows() ? Anchor::Rows : Anchor::Columns;
    if (reduce.getSource().getType().getShape() != getShape() ||
        (reduce.getChunk() ? multiplies || attends || recurs
                           : getAnchor() != needed))
      return reduce.emitOpError("expected to reduce the domain of a ")
             << stringifyAnchor(needed) << " phase";
  }
  return success();
}

LogicalResult KernelOp::verifyRegions() {
  for (Operation &op : getOps())
    if (!isa<PhaseOp, YieldOp>(op))
      return op.emitOpError("expected to be inside a phase of its kernel");
  return verifyYield(*this);
}
