//===- ProgramOps.cpp - Verifiers of programs, their members and plans ----===//

#include "Tile/TileOps.h"

using namespace mlir;
using namespace mlir::pkb::tile;

/// Checks that `ranks` holds each rank of the world exactly once.
static LogicalResult verifyCoversWorld(Operation *op, StringRef holders,
                                       SmallVector<int64_t> ranks,
                                       int64_t worldSize) {
  llvm::sort(ranks);
  if (llvm::equal(ranks, llvm::seq(worldSize)))
    return success();
  return op->emitOpError("expected its ")
         << holders << " to hold each of " << worldSize
         << " ranks once, found ranks " << ranks;
}

/// Checks that `ranks` holds only ranks of the world, none of them twice.
static LogicalResult verifyWithinWorld(Operation *op,
                                       SmallVector<int64_t> ranks) {
  int64_t worldSize = op->getParentOfType<ProgramOp>().getWorldSize();
  llvm::sort(ranks);
  if (!ranks.empty() && ranks.front() >= 0 && ranks.back() < worldSize &&
      llvm::adjacent_find(ranks) == ranks.end())
    return success();
  return op->emitOpError("expected distinct ranks below ")
         << worldSize << ", found [" << ranks << "]";
}

LogicalResult ProgramOp::verifyRegions() {
  SmallVector<int64_t> ranks;
  for (PlanOp plan : getOps<PlanOp>())
    llvm::append_range(ranks, plan.getRanks());
  return verifyCoversWorld(*this, "plans", ranks, getWorldSize());
}

int64_t ProgramOp::countMappedRanks() {
  return static_cast<int64_t>(getTransport() == Transport::Peer
                                  ? getWorldSize()
                                  : getRanksPerHost().value_or(1));
}

PlanOp ProgramOp::getPlan(int64_t rank) {
  return *llvm::find_if(getOps<PlanOp>(), [&](PlanOp plan) {
    return llvm::is_contained(plan.getRanks(), rank);
  });
}

LogicalResult BufferOp::verify() {
  if (getRanks() &&
      failed(verifyWithinWorld(*this, llvm::to_vector(*getRanks()))))
    return failure();
  if (FlatSymbolRefAttr name = getUpdatesAttr()) {
    auto argument = getParentOp().lookupSymbol<BufferOp>(name);
    if (getSpace() != Space::Result || !argument ||
        argument.getSpace() != Space::Argument ||
        argument.getType() != getType() || argument.getRanks() != getRanks())
      return emitOpError("expected to be a result, and to update an argument "
                         "of its own type and ranks");
    if (!llvm::hasSingleElement(*argument.getSymbolUses(getParentOp())))
      return emitOpError("expected no other use of ") << name;
  }
  if (getSpace() == Space::Workspace)
    return success();
  FunctionType signature = getParentOp().getSignature();
  TypeRange types = getSpace() == Space::Argument ? signature.getInputs()
                                                  : signature.getResults();
  if (getPosition().value_or(types.size()) >= types.size())
    return emitOpError("expected a position below ") << types.size();
  auto tensor = dyn_cast<RankedTensorType>(types[*getPosition()]);
  if (!tensor || !tensor.hasStaticShape() ||
      tensor.getElementType() != getElementType() ||
      tensor.getNumElements() != getType().getNumElements())
    return emitOpError("expected the elements of ")
           << types[*getPosition()] << ", found " << getType();
  return success();
}

static SmallVector<int64_t> getRanks(Attribute group) {
  return llvm::map_to_vector(cast<ArrayAttr>(group), [](Attribute rank) {
    return cast<IntegerAttr>(rank).getInt();
  });
}

LogicalResult FlagsOp::verify() {
  if (!getGroups())
    return success();
  SmallVector<int64_t> ranks;
  for (Attribute group : getGroupsAttr()) {
    if (getRanks(group).size() != getRanks(getGroupsAttr()[0]).size())
      return emitOpError("expected groups of one size");
    llvm::append_range(ranks, getRanks(group));
  }
  return verifyWithinWorld(*this, ranks);
}

int64_t FlagsOp::getGroupSize() {
  return getGroups() ? std::ssize(cast<ArrayAttr>(getGroupsAttr()[0])) : 1;
}

SmallVector<int64_t> FlagsOp::getSenders(int64_t rank) {
  if (getGroups())
    for (Attribute group : getGroupsAttr())
      if (llvm::is_contained(getRanks(group), rank))
        return getRanks(group);
  return {rank};
}

bool KernelOp::waits() {
  return walk([](WaitOp) { return WalkResult::interrupt(); }).wasInterrupted();
}

bool KernelOp::hasPairs() {
  return llvm::any_of(getOps<QueueOp>(), std::mem_fn(&QueueOp::getPaired));
}

LogicalResult KernelOp::verify() {
  Type i32 = IntegerType::get(getContext(), 32);
  if (!llvm::equal(getBody()->getArgumentTypes(), ArrayRef<Type>{i32, i32}))
    return emitOpError("expected two i32 arguments, the range of its items");

  if (!waits())
    return success();
  for (QueueOp queue : getOps<QueueOp>())
    if (!queue.isClaimed())
      return queue.emitOpError(
          "expected to be claimed, since its kernel waits for flags");
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (getBegin() >= getEnd())
    return emitOpError("expected at least one item");
  return resolveMember<KernelOp>(symbols, *this, getKernelAttr());
}

/// Checks that a step touches only the elements of a workspace buffer.
static LogicalResult verifyRun(SymbolTableCollection &symbols, Operation *step,
                               FlatSymbolRefAttr name, int64_t offset,
                               int64_t length) {
  FailureOr<BufferOp> buffer = resolveMember<BufferOp>(symbols, step, name);
  if (failed(buffer))
    return failure();
  if (buffer->getSpace() != Space::Workspace)
    return step->emitOpError("expected ") << name << " to be in the workspace";
  int64_t size = buffer->getType().getNumElements();
  if (offset < 0 || length <= 0 || length > size - offset)
    return step->emitOpError("expected a run within the ")
           << size << " elements of " << name << ", found " << length
           << " from " << offset;
  return success();
}

LogicalResult TransferOp::verifySymbolUses(SymbolTableCollection &symbols) {
  int64_t worldSize = (*this)->getParentOfType<ProgramOp>().getWorldSize();
  for (ArrayAttr messages : {getSends(), getReceives()}) {
    for (auto message : messages.getAsRange<MessageAttr>()) {
      if (message.getPeer() < 0 || message.getPeer() >= worldSize)
        return emitOpError("expected a peer below ")
               << worldSize << ", found " << message.getPeer();
      if (failed(verifyRun(symbols, *this, message.getBuffer(),
                           message.getOffset(), message.getLength())))
        return failure();
    }
  }
  return success();
}

LogicalResult CopyOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto span = [&](int64_t pitch) {
    return (getHeight() - 1) * pitch + getWidth();
  };
  return success(
      succeeded(verifyRun(symbols, *this, getSourceAttr(), getSourceOffset(),
                          span(getSourcePitch()))) &&
      succeeded(verifyRun(symbols, *this, getTargetAttr(), getTargetOffset(),
                          span(getTargetPitch()))));
}
