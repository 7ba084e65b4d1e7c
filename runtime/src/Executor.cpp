//===- Executor.cpp - Enqueues one rank's plan ----------------------------===//
//
// Launches go to the caller's stream, and transfers and copies to a second one.
//
//===----------------------------------------------------------------------===//

#include "Executor.h"

#include "Error.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <optional>
#include <set>

namespace pkb::runtime {

using namespace artifact;

static_assert(sizeof(CUtensorMap) == abi::kTensorMapBytes &&
              alignof(CUtensorMap) >= abi::kTensorMapAlignment);

static bool isLaunch(const StepT &step) {
  return step.action.type == Action::Launch;
}

//===----------------------------------------------------------------------===//
// Loading
//===----------------------------------------------------------------------===//

Executor::Executor(Group &group, Rank &rank, const ProgramT &program,
                   const VariantT &variant)
    : group(group), rank(rank), program(program), variant(variant),
      plan(*variant.plans[rank.index]), resources(rank.context.handle),
      arguments(Operands::Kind::Argument, program.arguments, rank),
      results(Operands::Kind::Result, program.results, rank),
      number(group.loads) {
  ContextScope scope = rank.enter();
  context.resize(abi::getContextBytes(group.worldSize) / sizeof(uint64_t));
  loadKernels();
  prepareSteps();
  prepareClosing();
}

void Executor::loadKernels() {
  if (variant.kernels.empty())
    return;
  CUmodule module = nullptr;
  CUresult result = CUDA_ERROR_NO_BINARY_FOR_GPU;
  if (!variant.cubin.empty())
    result = getDriver().cuModuleLoadData(&module, variant.cubin.data());
  // The driver may be able to compile the PTX for a later GPU.
  if (result == CUDA_ERROR_NO_BINARY_FOR_GPU && !variant.ptx.empty())
    result = getDriver().cuModuleLoadData(&module, variant.ptx.c_str());
  if (result != CUDA_SUCCESS)
    fail("the GPU cannot load program '", program.name,
         "', which was compiled for ", program.target, ": ", describe(result));
  resources.own(getDriver().cuModuleUnload, module);

  kernels.resize(variant.kernels.size());
  // Kernels that share a symbol share its attributes.
  std::map<CUfunction, uint32_t> sharedBytes;
  for (const auto &step : plan.steps) {
    const LaunchT *launch = step->action.AsLaunch();
    if (!launch || kernels[launch->kernel].function)
      continue;
    Kernel &kernel = kernels[launch->kernel];
    const auto &source = variant.kernels[launch->kernel];
    if (CUresult result = getDriver().cuModuleGetFunction(
            &kernel.function, module, source->symbol.c_str()))
      fail("cannot find kernel '", source->symbol, "': ", describe(result));
    // Loading at the first launch would wait for a peer's kernel, which is
    // waiting for this one.
    PKB_CUDA(cuFuncLoad, kernel.function);
    uint32_t &most = sharedBytes[kernel.function];
    most = std::max(most, source->shared_bytes);
    PKB_CUDA(cuFuncSetAttribute, kernel.function,
             CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
             static_cast<int>(most));

    kernel.slots.resize(source->parameters.size());
    kernel.parameters.push_back(context.data());
    for (size_t i = 0; i < kernel.slots.size(); ++i) {
      if (source->parameters[i]->tensor_map)
        kernel.parameters.push_back(&kernel.slots[i].tensorMap);
      else
        kernel.parameters.push_back(&kernel.slots[i].value);
    }
  }
}

void Executor::prepareSteps() {
  steps.resize(plan.steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    const StepT &step = *plan.steps[i];
    std::optional<uint32_t> latest;
    for (uint32_t earlier : step.after)
      if (isLaunch(*plan.steps[earlier]) != isLaunch(step))
        latest = std::max(latest.value_or(0), earlier);
    if (latest) {
      if (!steps[*latest].done)
        steps[*latest].done = resources.createEvent();
      steps[i].after = steps[*latest].done;
    }

    if (!isLaunch(step) && !secondStream) {
      secondStream = rank.getSecondStream();
      fork = resources.createEvent();
      join = resources.createEvent();
    }
    if (const TransferT *transfer = step.action.AsTransfer())
      steps[i].ticket = registerTransfer(*transfer);
  }
}

/// Returns 0 for a transfer of nothing, which a call skips.
uint32_t Executor::registerTransfer(const TransferT &transfer) {
  std::set<uint32_t> peers = getPeers(transfer);
  if (peers.empty())
    return 0;
  if (!group.communicator)
    fail("program '", program.name,
         "' transfers through NCCL, which this group does not use");
  if (peers.size() > 1)
    peers.erase(rank.index);
  return group.getWatchdog().add(
      {describeWait(describeOneOf(peers), transfer.description, program),
       *peers.begin()});
}

void Executor::prepareClosing() {
  // Every rank must decide alike, so this looks at all plans.
  auto transfers = [](const auto &plan) {
    return std::ranges::any_of(plan->steps, [](const auto &step) {
      return step->action.type == Action::Transfer;
    });
  };
  if (!group.communicator || std::ranges::none_of(variant.plans, transfers))
    return;
  closing = {group.getWatchdog().add(
                 {describeWait(group.communicator->describeOthers(),
                               "the last exchange", program),
                  rank.index == 0 ? 1U : 0U}),
             resources.allocate(group.worldSize * sizeof(Closing)),
             resources.allocateMapped<Closing>(group.worldSize)};
}

void Executor::bind(Workspace &shared, const Symmetric &states) {
  ContextScope scope = rank.enter();
  workspace = &shared;
  if (variant.epoch_words > 0) {
    PKB_CUDA(cuMemsetD32Async,
             states[rank.index] + (variant.counter_words * sizeof(uint32_t)),
             group.options.firstEpoch, variant.epoch_words, rank.stream);
    PKB_CUDA(cuStreamSynchronize, rank.stream);
  }

  Mapped<abi::Fault> fault = resources.allocateMapped<abi::Fault>();
  group.faults.watch(
      {fault.host,
       rank.index,
       &program,
       &variant,
       {closing.copy.host, closing.ticket ? program.world_size : 0}});
  header.timeoutNs =
      std::chrono::round<std::chrono::nanoseconds>(group.options.timeout)
          .count();
  header.fault = fault.device;
  header.rank = rank.index;

  for (int peer = 0; peer < group.worldSize; ++peer)
    peers.push_back(
        {0, states[peer], group.abortWord[states[peer] ? peer : rank.index]});
}

//===----------------------------------------------------------------------===//
// Calling
//===----------------------------------------------------------------------===//

static void encode(CUtensorMap &encoded, const TensorMapT &map,
                   CUdeviceptr address) {
  std::array<cuuint64_t, 3> extents = {map.columns, map.rows, map.batches};
  std::array<cuuint64_t, 2> strides = {map.pitch, map.batch_pitch};
  std::array<cuuint32_t, 3> box = {map.box_columns, map.box_rows, 1};
  std::array<cuuint32_t, 3> steps = {1, 1, 1};
  // Rows that straddle cache lines are slower for fetching more around them.
  auto promotion = map.pitch % 128 == 0 ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                                        : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  // Loads and stores only move the bits, so one type serves each width.
  PKB_CUDA(cuTensorMapEncodeTiled, &encoded,
           map.element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                  : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
           map.batches == 0 ? 2 : 3, toPointer(address), extents.data(),
           strides.data(), box.data(), steps.data(),
           CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, promotion,
           CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

uint64_t Executor::getValue(const ParameterT &parameter) const {
  if (parameter.space == Space::Constant)
    return parameter.value;
  if (parameter.space == Space::Workspace)
    return getWorkspace() + parameter.offset;
  CUdeviceptr address =
      (parameter.space == Space::Argument ? arguments : results)
          .getAddress(parameter.index);
  return address ? address + parameter.offset : 0;
}

void Executor::setParameters() {
  for (size_t peer = 0; peer < peers.size(); ++peer)
    peers[peer].workspace = workspace->memory[peer];
  std::memcpy(&context[sizeof(header) / sizeof(uint64_t)], peers.data(),
              peers.size() * sizeof(abi::PeerMemory));

  for (size_t k = 0; k < kernels.size(); ++k) {
    for (size_t i = 0; i < kernels[k].slots.size(); ++i) {
      const ParameterT &parameter = *variant.kernels[k]->parameters[i];
      uint64_t value = getValue(parameter);
      Slot &slot = kernels[k].slots[i];
      if (parameter.tensor_map && value != slot.value)
        encode(slot.tensorMap, *parameter.tensor_map, value);
      slot.value = value;
    }
  }
}

void Executor::enqueue(const LaunchT &launch, CUstream stream,
                       bool followsLaunch) {
  header.begin = launch.begin;
  header.end = launch.end;
  std::memcpy(context.data(), &header, sizeof(header));

  unsigned sms = rank.context.smCount;
  if (launch.leave_room)
    sms -= std::min(rank.getNcclSms(), sms - 1);
  if (group.smLimit != 0)
    sms = std::min(sms, group.smLimit);
  const KernelT &source = *variant.kernels[launch.kernel];
  // The GPU deals blocks out to all its SMs before it doubles any up, so only a
  // grid of one block for each keeps to fewer.
  unsigned blocks = sms;
  if (sms == rank.context.smCount)
    blocks = source.light ? launch.max_blocks : sms * source.blocks_per_sm;

  bool startsEarly =
      (source.light && followsLaunch) || (source.starts_early && !secondStream);
  std::array<CUlaunchAttribute, 3> attributes = {};
  unsigned count = 0;
  auto add = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue & {
    attributes[count].id = id;
    return attributes[count++].value;
  };
  if (startsEarly)
    add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        .programmaticStreamSerializationAllowed = 1;
  blocks = std::min(launch.max_blocks, blocks);
  if (source.prefers_pairs && blocks > 1) {
    blocks -= blocks % 2;
    // Hopper has clusters of only one size in a launch.
    bool fallsBack = program.target != "sm_90a";
    add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {
        fallsBack ? 1U : 2U, 1, 1};
    if (fallsBack)
      add(CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION)
          .preferredClusterDim = {2, 1, 1};
  }
  CUlaunchConfig config = {.gridDimX = blocks,
                           .gridDimY = 1,
                           .gridDimZ = 1,
                           .blockDimX = source.threads,
                           .blockDimY = 1,
                           .blockDimZ = 1,
                           .sharedMemBytes = source.shared_bytes,
                           .hStream = stream,
                           .attrs = attributes.data(),
                           .numAttrs = count};
  Kernel &kernel = kernels[launch.kernel];
  PKB_CUDA(cuLaunchKernelEx, &config, kernel.function, kernel.parameters.data(),
           nullptr);
}

void Executor::enqueue(const CopyT &copy) const {
  if (copy.width == 0 || copy.height == 0)
    return;
  CUdeviceptr source = getWorkspace() + copy.source_offset;
  CUdeviceptr destination = getWorkspace() + copy.destination_offset;
  if (copy.source_pitch == copy.width && copy.destination_pitch == copy.width) {
    PKB_CUDA(cuMemcpyAsync, destination, source, copy.width * copy.height,
             secondStream);
    return;
  }
  // Rows too far apart for the driver are also few.
  if (copy.height == 1 || std::max(copy.source_pitch, copy.destination_pitch) >
                              rank.context.maxPitch) {
    for (uint64_t row = 0; row < copy.height; ++row)
      PKB_CUDA(cuMemcpyAsync, destination + (row * copy.destination_pitch),
               source + (row * copy.source_pitch), copy.width, secondStream);
    return;
  }
  CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                        .srcDevice = source,
                        .srcPitch = copy.source_pitch,
                        .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                        .dstDevice = destination,
                        .dstPitch = copy.destination_pitch,
                        .WidthInBytes = copy.width,
                        .Height = copy.height};
  PKB_CUDA(cuMemcpy2DAsync, &rows, secondStream);
}

void Executor::enqueueClosing(CUstream stream) {
  CUdeviceptr own = group.abortWord[rank.index];
  if (group.mustCompareCalls()) {
    group.order.add(number);
    PKB_CUDA(cuStreamWriteValue64, stream, own + offsetof(Closing, order),
             std::bit_cast<uint64_t>(group.order),
             CU_STREAM_WRITE_VALUE_DEFAULT);
  } else if (variant.checks.empty() && variant.transport != Transport::Mixed) {
    return;
  }
  group.getWatchdog().markStart(closing.ticket, stream);
  group.communicator->enqueueAllGather(own, closing.gathered, sizeof(Closing),
                                       stream);
  group.getWatchdog().markEnd(stream);
  PKB_CUDA(cuMemcpyAsync, closing.copy.device, closing.gathered,
           group.worldSize * sizeof(Closing), stream);
}

void Executor::enqueuePlan(CUstream stream) {
  if (secondStream) {
    PKB_CUDA(cuEventRecord, fork, stream);
    PKB_CUDA(cuStreamWaitEvent, secondStream, fork, 0);
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    const ActionUnion &action = plan.steps[i]->action;
    CUstream target = isLaunch(*plan.steps[i]) ? stream : secondStream;
    if (steps[i].after)
      PKB_CUDA(cuStreamWaitEvent, target, steps[i].after, 0);

    if (const LaunchT *launch = action.AsLaunch()) {
      enqueue(*launch, stream, i > 0 && !secondStream);
    } else if (const CopyT *copy = action.AsCopy()) {
      enqueue(*copy);
    } else if (steps[i].ticket != 0) {
      group.getWatchdog().markStart(steps[i].ticket, target);
      group.communicator->enqueue(*action.AsTransfer(), getWorkspace(), target);
      group.getWatchdog().markEnd(target);
    }

    if (steps[i].done)
      PKB_CUDA(cuEventRecord, steps[i].done, target);
  }
  if (secondStream) {
    PKB_CUDA(cuEventRecord, join, secondStream);
    PKB_CUDA(cuStreamWaitEvent, stream, join, 0);
  }
  if (closing.ticket != 0)
    enqueueClosing(stream);
}

void Executor::call(std::span<const void *const> argumentPointers,
                    std::span<const void *const> resultPointers,
                    CUstream stream) {
  arguments.set(argumentPointers);
  results.set(resultPointers);
  ContextScope scope = rank.enter();
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (stream) // The default stream cannot be captured.
    PKB_CUDA(cuStreamIsCapturing, stream, &capture);

  try {
    // Programs share the workspace, so calls run in the order that they were
    // made, whatever their streams. A graph cannot depend on work outside it.
    bool isOrdered = capture == CU_STREAM_CAPTURE_STATUS_NONE;
    if (isOrdered)
      rank.beginCall(stream);
    else
      workspace->isPinned = true;
    arguments.stage(stream);
    results.stage(stream);
    results.fillFrom(arguments, stream);
    setParameters();
    enqueuePlan(stream);
    results.unstage(stream);
    arguments.unstage(stream);
    if (isOrdered)
      rank.endCall();
  } catch (const std::exception &error) {
    if (!group.faults.hasFailed())
      group.faults.record(concat("a call of program '", program.name,
                                 "' failed on rank ", rank.index, ": ",
                                 error.what()));
    group.faults.check();
  }
}

} // namespace pkb::runtime
