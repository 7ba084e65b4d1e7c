//===- Describe.cpp - Writes a tile program in the artifact's terms -------===//
//
// The tile level counts elements and refers to things by name. The artifact
// counts bytes and refers to things by index.
//
//===----------------------------------------------------------------------===//

#include "Describe.h"

#include "Graph/GraphOps.h"
#include "pkb/ElementType.h"
#include "pkb/KernelInterface.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::pkb;
namespace artifact = ::pkb::artifact;

/// Adds a table to one of the artifact's lists.
template <typename Table>
static Table &append(std::vector<std::unique_ptr<Table>> &tables) {
  return *tables.emplace_back(std::make_unique<Table>());
}

static void describe(std::string name, Type type, ArrayRef<int64_t> ranks,
                     size_t worldSize, artifact::TensorT &tensor) {
  auto shaped = cast<RankedTensorType>(type);
  tensor.name = std::move(name);
  tensor.shape = shaped.getShape();
  if (ranks.size() < worldSize)
    tensor.ranks.assign(ranks.begin(), ranks.end());
  StringRef element = getInfo(*toElementType(type)).name;
  tensor.dtype = *llvm::find_if(artifact::EnumValuesDType(), [&](auto dtype) {
    return element == artifact::getName(dtype);
  });
}

artifact::ProgramT mlir::pkb::describeProgram(ModuleOp graph,
                                              tile::ProgramOp lowered,
                                              const CompileOptions &options) {
  auto functions = graph.getOps<func::FuncOp>();
  artifact::ProgramT program;
  program.name = (*functions.begin()).getSymName();
  program.world_size = getWorldSize(graph);
  program.target = options.target;
  program.options = std::make_unique<artifact::CompileOptionsT>();
  program.options->machine = options.machine;
  program.options->fuse = options.fuse;
  program.options->pace = options.pace;
  if (options.plan && !options.plan->empty())
    program.options->plan = printPlan(*options.plan);
  for (func::FuncOp function : functions) {
    for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
      describe(getArgumentName(function, index), type,
               getArgumentRanks(function, index), program.world_size,
               append(program.arguments));
    for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
      describe(getResultName(function, index), type,
               getResultRanks(function, index), program.world_size,
               append(program.results));
  }
  if (options.addsStamps)
    describe("timeline", lowered.getSignature().getResults().back(), {}, 0,
             append(program.results));
  for (tile::BufferOp buffer : lowered.getOps<tile::BufferOp>())
    if (FlatSymbolRefAttr argument = buffer.getUpdatesAttr())
      program.results[*buffer.getPosition()]->updates =
          lowered.lookupSymbol<tile::BufferOp>(argument).getPosition();

  // A later release must be able to tell which version it is reading.
  OwningOpRef<ModuleOp> source = graph.clone();
  (*source)->setAttr(kIRVersionAttrName,
                     Builder(graph).getI32IntegerAttr(kIRVersion));
  llvm::raw_string_ostream os(program.source);
  source->print(os);
  return program;
}

//===----------------------------------------------------------------------===//
// Kernels and flags
//===----------------------------------------------------------------------===//

static void describe(KernelParameter source, artifact::ParameterT &parameter) {
  if (!source.buffer) {
    parameter.space = artifact::Space::Constant;
    parameter.value = source.constant;
    return;
  }
  uint64_t position = *source.buffer.getPosition();
  switch (source.buffer.getSpace()) {
  case tile::Space::Argument:
    parameter.space = artifact::Space::Argument;
    parameter.index = position;
    break;
  case tile::Space::Result:
    parameter.space = artifact::Space::Result;
    parameter.index = position;
    break;
  case tile::Space::Workspace:
    parameter.space = artifact::Space::Workspace;
    parameter.offset = position;
    break;
  }
  if (!source.matrix)
    return;
  uint64_t elementBytes = source.buffer.getElementBytes();
  parameter.offset += source.matrix->offset * elementBytes;
  parameter.tensor_map = std::make_unique<artifact::TensorMapT>();
  artifact::TensorMapT &map = *parameter.tensor_map;
  map.element_bytes = elementBytes;
  map.rows = source.matrix->rows;
  map.columns = source.matrix->columns;
  map.pitch = source.matrix->pitch * elementBytes;
  map.batches = source.matrix->batches;
  map.batch_pitch = source.matrix->batchPitch * elementBytes;
  map.box_rows = source.matrix->boxRows;
  map.box_columns = source.matrix->boxColumns;
}

static void describe(tile::KernelOp op, const ProgramInterface &members,
                     artifact::KernelT &kernel) {
  kernel.symbol = op.getSymName();
  kernel.threads = *op.getThreads();
  kernel.shared_bytes = *op.getSharedBytes();
  kernel.blocks_per_sm = op.getBlocks();
  KernelInterface interface(op, members);
  kernel.light = interface.isLight();
  kernel.starts_early = interface.startsEarly();
  kernel.prefers_pairs = op.hasPairs();
  for (const KernelParameter &parameter : interface.getParameters())
    describe(parameter, append(kernel.parameters));
}

static void describe(tile::FlagsOp op, const ProgramInterface &members,
                     artifact::FlagsT &flags) {
  flags.description = op.getDescription();
  flags.first_word = members.getFirstWord(op);
  flags.words_per_sender = op.getPerSender();
  for (uint64_t rank : llvm::seq(op.getParentOp().getWorldSize())) {
    SmallVector<int64_t> senders = op.getSenders(rank);
    senders.resize(op.getGroupSize(), senders.front());
    llvm::append_range(flags.senders, senders);
  }
}

//===----------------------------------------------------------------------===//
// Plans
//===----------------------------------------------------------------------===//

/// The place in the workspace, in bytes, of element `offset` of `buffer`.
static uint64_t getByteOffset(tile::BufferOp buffer, uint64_t offset) {
  return *buffer.getPosition() + offset * buffer.getElementBytes();
}

static artifact::LaunchT describeAction(tile::LaunchOp op,
                                        const ProgramInterface &members) {
  artifact::LaunchT launch;
  launch.kernel =
      members.getIndex(members.lookup<tile::KernelOp>(op.getKernelAttr()));
  launch.begin = op.getBegin();
  launch.end = op.getEnd();
  launch.max_blocks = std::max(launch.end - launch.begin, 1U);
  launch.leave_room = op.getLeaveRoom();
  return launch;
}

static artifact::TransferT describeAction(tile::TransferOp op,
                                          const ProgramInterface &members) {
  auto describeMessages = [&](ArrayAttr attributes) {
    std::vector<artifact::Message> messages;
    for (auto message : attributes.getAsRange<tile::MessageAttr>()) {
      auto buffer = members.lookup<tile::BufferOp>(message.getBuffer());
      messages.emplace_back(message.getPeer(),
                            getByteOffset(buffer, message.getOffset()),
                            message.getLength() * buffer.getElementBytes());
    }
    return messages;
  };
  artifact::TransferT transfer;
  transfer.sends = describeMessages(op.getSends());
  transfer.receives = describeMessages(op.getReceives());
  transfer.description = op.getDescription();
  return transfer;
}

static artifact::CopyT describeAction(tile::CopyOp op,
                                      const ProgramInterface &members) {
  auto source = members.lookup<tile::BufferOp>(op.getSourceAttr());
  auto target = members.lookup<tile::BufferOp>(op.getTargetAttr());
  uint64_t elementBytes = source.getElementBytes();
  artifact::CopyT copy;
  copy.source_offset = getByteOffset(source, op.getSourceOffset());
  copy.source_pitch = op.getSourcePitch() * elementBytes;
  copy.destination_offset = getByteOffset(target, op.getTargetOffset());
  copy.destination_pitch = op.getTargetPitch() * elementBytes;
  copy.width = op.getWidth() * elementBytes;
  copy.height = op.getHeight();
  return copy;
}

static void describe(tile::PlanOp op, const ProgramInterface &members,
                     artifact::PlanT &plan) {
  DenseMap<Value, uint32_t> stepOfEvent;
  for (auto [index, action] : llvm::enumerate(op.getOps())) {
    artifact::StepT &step = append(plan.steps);
    TypeSwitch<Operation *>(&action)
        .Case<tile::LaunchOp, tile::TransferOp, tile::CopyOp>([&](auto op) {
          step.action.Set(describeAction(op, members));
          for (Value event : op.getAfter())
            step.after.push_back(stepOfEvent.at(event));
          stepOfEvent[op.getDone()] = index;
        });
  }
}

artifact::VariantT mlir::pkb::describeVariant(tile::ProgramOp program,
                                              ArtifactTransport transport) {
  ProgramInterface members(program);
  artifact::VariantT variant;
  variant.transport = transport;
  variant.ranks_per_host = program.getRanksPerHost().value_or(0);
  variant.workspace_bytes = program.getWorkspaceBytes();
  variant.counter_words = members.getCounterWords();
  variant.epoch_words = members.getEpochWords();
  for (StringRef description : members.getChecks())
    variant.checks.push_back(description.str());
  for (auto flags : program.getOps<tile::FlagsOp>())
    describe(flags, members, append(variant.flags));
  for (auto kernel : program.getOps<tile::KernelOp>())
    describe(kernel, members, append(variant.kernels));
  for (uint64_t rank : llvm::seq(program.getWorldSize()))
    describe(program.getPlan(rank), members, append(variant.plans));
  return variant;
}
