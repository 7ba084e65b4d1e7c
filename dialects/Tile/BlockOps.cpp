//===- BlockOps.cpp - Roles, their work, barriers and flags ---------------===//

#include "Verifiers.h"

using namespace mlir;
using namespace mlir::pkb::tile;

LogicalResult mlir::pkb::tile::verifyInRole(Operation *op) {
  if (!op->getParentOfType<RoleOp>())
    return op->emitOpError("expected to be inside a pkb_tile.role");
  for (Type type : op->getResultTypes())
    if (isRegisterTile(type) &&
        LayoutAttr::of(type).getWarps() != getRoleWarps(op))
      return op->emitOpError("expected a layout over its role's ")
             << getRoleWarps(op) << " warps, found "
             << LayoutAttr::of(type).getWarps();
  return success();
}

//===----------------------------------------------------------------------===//
// Declarations and work
//===----------------------------------------------------------------------===//

LogicalResult SharedOp::verify() {
  int64_t columns = countElements(getType(), 128);
  if (getType().getDimSize(1) % 8 != 0 ||
      getType().getDimSize(2) % columns != 0)
    return emitOpError("expected rows in eights and columns in ")
           << columns << "s, found " << getType();
  return success();
}

SmallVector<WorkOp, 4> QueueOp::getLoops() {
  SmallVector<WorkOp, 4> loops;
  for (RoleOp role : getParentOp().getOps<RoleOp>())
    for (WorkOp loop : role.getOps<WorkOp>())
      if (loop.getQueue() == getResult())
        loops.push_back(loop);
  return loops;
}

LogicalResult QueueOp::verify() {
  if (!getPaired())
    return success();
  if (llvm::count_if(getParentOp().getOps<QueueOp>(),
                     std::mem_fn(&QueueOp::getPaired)) > 1)
    return emitOpError("expected to be its kernel's only paired queue");
  SmallVector<WorkOp, 4> loops = getLoops();
  if (loops.size() < 2 || loops.front().getParentOp().getWarps() != 1)
    return emitOpError("expected one warp to take its pairs, and another role "
                       "to work on them");
  auto refuse = [](CloseOp) { return WalkResult::interrupt(); };
  if (loops.front().walk(refuse).wasInterrupted())
    return emitOpError("expected a paired queue not to be closed");
  return success();
}

LogicalResult WorkOp::verifyRegions() {
  size_t carried = getInits().size();
  auto yield = dyn_cast<YieldOp>(getBody()->back());
  if (!yield || yield.getNumOperands() != carried || getNumResults() != carried)
    return emitOpError("expected to yield and return its ")
           << carried << " carried values";
  SmallVector<Type> arguments(carried + 1, IntegerType::get(getContext(), 32));
  if (!llvm::equal(getBody()->getArgumentTypes(), arguments))
    return emitOpError("expected i32 arguments for the item and ")
           << carried << " carried values";
  return success();
}

LogicalResult CloseOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto work = (*this)->getParentOfType<WorkOp>();
  auto queue = work ? work.getQueue().getDefiningOp<QueueOp>() : nullptr;
  if (!queue || queue.getLoops().front() != work)
    return emitOpError("expected to be in the first loop over a queue");
  auto check = [&](Operation *op) -> WalkResult {
    if (auto wait = dyn_cast<WaitOp>(op)) {
      auto flags = resolveMember<FlagsOp>(symbols, op, wait.getFlagsAttr());
      if (failed(flags) || !flags->getGroups())
        return LogicalResult(flags);
    } else if (!isa<SignalOp>(op)) {
      return success();
    }
    InFlightDiagnostic error = emitOpError(
        "expected items that neither signal nor wait for another rank");
    error.attachNote(op->getLoc()) << "but they run this";
    return error;
  };
  return failure(llvm::any_of(queue.getLoops(), [&](WorkOp loop) {
    return loop.walk(check).wasInterrupted();
  }));
}

//===----------------------------------------------------------------------===//
// Flags
//===----------------------------------------------------------------------===//

LogicalResult SignalOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<FlagsOp> flags =
      resolveMember<FlagsOp>(symbols, *this, getFlagsAttr());
  if (failed(flags))
    return failure();
  if (getPeer() && !flags->getGroups())
    return emitOpError("expected flags with groups, since it names a peer");
  return success();
}

LogicalResult WaitOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return resolveMember<FlagsOp>(symbols, *this, getFlagsAttr());
}

LogicalResult StampOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<BufferOp> buffer =
      resolveMember<BufferOp>(symbols, *this, getBufferAttr());
  if (failed(buffer))
    return failure();
  if (buffer->getSpace() != Space::Result ||
      !buffer->getElementType().isInteger(64))
    return emitOpError("expected a result of i64");
  return success();
}

static LogicalResult verifyNote(Operation *op, size_t words) {
  auto notes = op->getOperand(0).getDefiningOp<NotesOp>();
  if (!notes || notes.getWords() != words)
    return op->emitOpError("expected as many integers as its notes have");
  return success();
}

LogicalResult WriteNoteOp::verify() {
  return verifyNote(*this, getWords().size());
}

LogicalResult ReadNoteOp::verify() {
  return verifyNote(*this, getNumResults());
}

LogicalResult WaitOp::verify() {
  if (getCounts().size() != getStrides().size())
    return emitOpError("expected a stride for each of ")
           << getCounts().size() << " counts, found " << getStrides().size();
  return success();
}

LogicalResult PaceOp::verify() {
  if (!(*this)->getParentOfType<ProgramOp>().getPace())
    return emitOpError("expected its program to have a pace");
  return success();
}
