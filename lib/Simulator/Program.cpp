//===- Program.cpp - A tile program, decoded for running ------------------===//

#include "Program.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;
using llvm::Error;

/// What the widest vector and an asynchronous copy need of a buffer's address.
constexpr int64_t kBufferAlignment = 16;

//===----------------------------------------------------------------------===//
// Decoding
//===----------------------------------------------------------------------===//

static llvm::Expected<Buffer> decodeBuffer(tile::BufferOp op,
                                           int64_t workspaceBytes) {
  if (!op.getPosition())
    return makeError(op,
                     "expected a position, which --pkb-plan-workspace sets");
  int64_t position = op.getPositionAttr().getInt();
  if (op.getSpace() == tile::Space::Workspace &&
      (position < 0 || position % kBufferAlignment != 0 ||
       op.getBytes() > workspaceBytes - position))
    return makeError(op,
                     "expected to lie in the workspace's {0} bytes at a "
                     "multiple of {1}, found {2} bytes at {3}",
                     workspaceBytes, kBufferAlignment, op.getBytes(), position);
  return Buffer{op.getSymName(), op.getSpace(), position,
                *toElementType(op.getType()), op.getType().getNumElements()};
}

/// The arguments, or the results, of each rank. Tells their buffers where they
/// are among them.
static std::vector<std::vector<TensorSpec>>
placeTensors(Program &program, tile::Space space, TypeRange types) {
  std::vector<tile::BufferOp> ops(types.size());
  for (tile::BufferOp op : program.op.getOps<tile::BufferOp>())
    if (op.getSpace() == space)
      ops[*op.getPosition()] = op;

  std::vector<std::vector<TensorSpec>> specs(program.worldSize);
  std::vector<std::vector<int>> places(types.size());
  for (auto [type, op, ownPlaces] : llvm::zip(types, ops, places)) {
    for (auto [rank, own] : llvm::enumerate(specs)) {
      bool isOn = !op || op.isOn(static_cast<int64_t>(rank));
      ownPlaces.push_back(isOn ? static_cast<int>(own.size()) : -1);
      if (isOn)
        own.push_back({*toElementType(type),
                       llvm::to_vector<4>(cast<ShapedType>(type).getShape())});
    }
  }
  for (Buffer &buffer : program.buffers)
    if (buffer.space == space)
      buffer.places = places[buffer.position];
  return specs;
}

static Rectangle getBytes(const Buffer &buffer, int64_t offset, int64_t width,
                          int64_t height = 1, int64_t pitch = 0) {
  int64_t bytes = buffer.getElementBytes();
  return {buffer.position + (offset * bytes), width * bytes, height,
          pitch * bytes};
}

static Step decodeStep(Operation *op, ArrayRef<Buffer> buffers,
                       const SymbolIndices &symbols) {
  if (auto launch = dyn_cast<tile::LaunchOp>(op))
    return {op, Launch{symbols.at(launch.getKernelAttr().getAttr()),
                       launch.getBeginAttr().getInt(),
                       launch.getEndAttr().getInt()}};

  if (auto copy = dyn_cast<tile::CopyOp>(op)) {
    unsigned source = symbols.at(copy.getSourceAttr().getAttr());
    unsigned target = symbols.at(copy.getTargetAttr().getAttr());
    auto getSide = [&](unsigned buffer, IntegerAttr offset, IntegerAttr pitch) {
      return getBytes(buffers[buffer], offset.getInt(),
                      copy.getWidthAttr().getInt(),
                      copy.getHeightAttr().getInt(), pitch.getInt());
    };
    return {op, Copy{source, target,
                     getSide(source, copy.getSourceOffsetAttr(),
                             copy.getSourcePitchAttr()),
                     getSide(target, copy.getTargetOffsetAttr(),
                             copy.getTargetPitchAttr())}};
  }

  auto decodeMessages = [&](ArrayAttr attribute) {
    std::vector<Message> messages;
    for (auto message : attribute.getAsRange<tile::MessageAttr>()) {
      unsigned buffer = symbols.at(message.getBuffer().getAttr());
      messages.push_back({static_cast<int>(message.getPeer()), buffer,
                          getBytes(buffers[buffer], message.getOffset(),
                                   message.getLength())});
    }
    return messages;
  };
  auto transfer = cast<tile::TransferOp>(op);
  return {op, Transfer{decodeMessages(transfer.getSends()),
                       decodeMessages(transfer.getReceives())}};
}

static llvm::Expected<Plan> decodePlan(tile::PlanOp op,
                                       ArrayRef<Buffer> buffers,
                                       const SymbolIndices &symbols) {
  Plan plan;
  DenseMap<Value, std::pair<int, size_t>> ends;
  for (Operation &stepOp : *op.getBody()) {
    if (!isa<tile::LaunchOp, tile::TransferOp, tile::CopyOp>(stepOp))
      return makeError(&stepOp, "is not a step of a plan");
    Step step = decodeStep(&stepOp, buffers, symbols);
    for (Value event : stepOp.getOperands()) {
      auto [stream, count] = ends.at(event);
      step.after[stream] = std::max(step.after[stream], count);
    }
    int stream = isa<tile::LaunchOp>(stepOp) ? 0 : 1;
    plan[stream].push_back(std::move(step));
    ends[stepOp.getResult(0)] = {stream, plan[stream].size()};
  }
  return plan;
}

llvm::Expected<Program> Program::decode(tile::ProgramOp op) {
  Program program{op, static_cast<int>(op.getWorldSize()),
                  op.countMappedRanks(),
                  static_cast<int64_t>(op.getWorkspaceBytes())};
  SymbolIndices symbols;

  for (tile::BufferOp buffer : op.getOps<tile::BufferOp>()) {
    symbols[buffer.getSymNameAttr()] = program.buffers.size();
    if (Error error = decodeBuffer(buffer, program.workspaceBytes)
                          .moveInto(program.buffers.emplace_back()))
      return error;
  }
  for (tile::BufferOp buffer : op.getOps<tile::BufferOp>())
    if (FlatSymbolRefAttr argument = buffer.getUpdatesAttr())
      program.buffers[symbols.at(buffer.getSymNameAttr())].updates =
          symbols.at(argument.getAttr());
  program.argumentSpecs = placeTensors(program, tile::Space::Argument,
                                       op.getSignature().getInputs());
  program.resultSpecs = placeTensors(program, tile::Space::Result,
                                     op.getSignature().getResults());
  for (tile::FlagsOp flags : op.getOps<tile::FlagsOp>()) {
    symbols[flags.getSymNameAttr()] = program.flags.size();
    program.flags.push_back({flags.getSymName(), flags.getDescription(),
                             program.numFlags, flags.getCount(),
                             flags.getPerSenderAttr().getInt()});
    program.numFlags += flags.getCount();
    for (int rank = 0; rank < program.worldSize; ++rank)
      program.flags.back().senders.push_back(flags.getSenders(rank));
  }
  for (tile::KernelOp kernel : op.getOps<tile::KernelOp>()) {
    symbols[kernel.getSymNameAttr()] = program.kernels.size();
    if (Error error = decodeKernel(kernel, symbols)
                          .moveInto(program.kernels.emplace_back()))
      return error;
  }
  for (int rank = 0; rank < program.worldSize; ++rank)
    if (Error error = decodePlan(op.getPlan(rank), program.buffers, symbols)
                          .moveInto(program.plans.emplace_back()))
      return error;
  return program;
}

//===----------------------------------------------------------------------===//
// Rules
//===----------------------------------------------------------------------===//

Error Program::checkOwner(Operation *op, int rank, int64_t owner) const {
  if (owner < 0 || owner >= worldSize)
    return makeError(op, "expected a peer below {0}, found {1}", worldSize,
                     owner);
  if (owner != rank && owner / mappedRanks != rank / mappedRanks)
    return makeError(
        op,
        "reaches from rank {0} to rank {1}, whose memory the {2} "
        "transport does not map",
        rank, owner,
        stringifyTransport(tile::ProgramOp(this->op).getTransport()));
  return Error::success();
}

Error Program::checkBuffer(Operation *op, unsigned buffer, int rank,
                           int64_t owner) const {
  if (Error error = checkOwner(op, rank, owner))
    return error;
  ArrayRef<int> places = buffers[buffer].places;
  if (places.empty() || places[owner] >= 0)
    return Error::success();
  return makeError(op, "touches @{0}, which rank {1} does not have",
                   buffers[buffer].name, owner);
}

Error Program::checkRange(Operation *op, unsigned buffer, int64_t low,
                          int64_t high) const {
  if (low >= 0 && high < buffers[buffer].size)
    return Error::success();
  return makeError(op, "touches element {0} of @{1}, which has {2}",
                   low < 0 ? low : high, buffers[buffer].name,
                   buffers[buffer].size);
}

Window Window::clip(int64_t offset, int64_t rowBegin, int64_t rowEnd,
                    int64_t rows, int64_t columnBegin, int64_t columnEnd,
                    int64_t columns) {
  rowBegin = std::max<int64_t>(rowBegin, 0);
  columnBegin = std::max<int64_t>(columnBegin, 0);
  return {offset, rowBegin, std::min(rowEnd, rows) - rowBegin, columnBegin,
          std::min(columnEnd, columns) - columnBegin};
}

Error Program::checkWindow(Operation *op, const Access &access,
                           const Window &window) const {
  int64_t low = window.offset + (window.firstRow * access.rowStride) +
                (window.firstColumn * access.columnStride);
  int64_t high = low;
  for (int64_t reach : {(window.rows - 1) * access.rowStride,
                        (window.columns - 1) * access.columnStride})
    (reach < 0 ? low : high) += reach;
  if (Error error = checkRange(op, access.buffer, low, high))
    return error;

  // A vector divides a layout's, which is a power of two.
  if ((window.offset | window.firstColumn | window.columns) &
      (access.vector - 1))
    return makeError(op,
                     "promises vectors of {0}, but has offset {1} and columns "
                     "{2} to {3}",
                     access.vector, window.offset, window.firstColumn,
                     window.firstColumn + window.columns);
  return Error::success();
}

static Error checkFlag(Operation *op, const Flags &flags, int64_t index) {
  if (index >= 0 && index < flags.count)
    return Error::success();
  return makeError(op, "names flag {0} of @{1}, which has {2}", index,
                   flags.name, flags.count);
}

Error Program::checkSignal(Operation *op, const Signal &signal, int rank,
                           int64_t owner, int64_t index) const {
  const Flags &signalled = flags[signal.flags];
  if (Error error = checkOwner(op, rank, owner))
    return error;
  if (Error error = checkFlag(op, signalled, index))
    return error;
  int sender = signalled.getSender(static_cast<int>(owner), index);
  if (sender != rank)
    return makeError(op,
                     "on rank {0} sets @{1}[{2}] of rank {3}, which only rank "
                     "{4} may signal",
                     rank, signalled.name, index, owner, sender);
  return Error::success();
}

llvm::Expected<SmallVector<int64_t>>
Program::getAwaited(Operation *op, const Wait &wait, int64_t first,
                    ArrayRef<int64_t> counts) const {
  SmallVector<int64_t> indices;
  if (llvm::any_of(counts, [](int64_t count) { return count <= 0; }))
    return indices;
  indices.push_back(first);
  if (Error error = checkFlag(op, flags[wait.flags], first))
    return error;
  for (auto [count, stride] : llvm::zip_equal(counts, wait.strides)) {
    size_t face = indices.size();
    for (size_t i = 0; stride != 0 && i < face * (count - 1); ++i) {
      indices.push_back(indices[i] + stride);
      if (Error error = checkFlag(op, flags[wait.flags], indices.back()))
        return error;
    }
  }
  return indices;
}

Stall Program::describeWait(Operation *op, const Wait &wait, int rank,
                            int64_t index) const {
  const Flags &awaited = flags[wait.flags];
  int sender = awaited.getSender(rank, index);
  return {Remark(op, "on rank {0} waits in {1} for @{2}[{3}] from rank {4}",
                 rank, awaited.description, awaited.name, index, sender),
          sender};
}

Error sim::checkLookup(Operation *op, const Lookup &lookup, int64_t index) {
  if (index >= 0 && index < std::ssize(lookup.table))
    return Error::success();
  return makeError(op, "expected an index below {0}, found {1}",
                   lookup.table.size(), index);
}

Error sim::checkLoopStep(Operation *op, int64_t step) {
  if (step > 0)
    return Error::success();
  return makeError(op, "expected a positive step, found {0}", step);
}

Error sim::checkCopyColumn(Operation *op, const AsyncCopy &copy,
                           int64_t column) {
  if (column % copy.alignment == 0)
    return Error::success();
  return makeError(op, "expected a column that is a multiple of {0}, found {1}",
                   copy.alignment, column);
}
