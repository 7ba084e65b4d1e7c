//===- CudaDevice.cpp - A device over the runtime's C interface -----------===//

#include "CudaDevice.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>

using namespace llvm;
using namespace mlir::pkb;

static constexpr int64_t kGuardBytes = 4096;
static constexpr int64_t kAlignment = 256;

/// Not the NaN that surrounds the arguments, so that it shows when a kernel
/// copies from past the end of an argument to past the end of a result.
static constexpr uint8_t kGuardByte = 0xa5;

static Error toError(pkb_status *status) {
  if (!status)
    return Error::success();
  Error error = createStringError(Twine(pkb_status_message(status)));
  pkb_status_destroy(status);
  return error;
}

Expected<int> mlir::pkb::countGpus() {
  int32_t count = 0;
  if (Error error = toError(pkb_device_count(&count)))
    return error;
  return count;
}

Expected<std::optional<int>> mlir::pkb::getLauncherRank(int worldSize) {
  int32_t rank = 0, launched = 0;
  if (Error error = toError(pkb_environment_world(&rank, &launched)))
    return error;
  if (launched == 0)
    return std::nullopt;
  if (launched != worldSize)
    return createStringError(
        "the graph has a world size of %d, but the launcher's is %d", worldSize,
        launched);
  return rank;
}

Expected<std::shared_ptr<pkb_group>>
SharedGroup::get(int worldSize, std::optional<int> launcherRank,
                 const pkb_group_options &options) {
  bool hasFailed = group && errorToBool(toError(pkb_group_check(group.get())));
  if (group && !hasFailed && size == worldSize)
    return group;

  // The old group keeps the context alive until the new one holds it.
  pkb_group *created = nullptr;
  if (Error error = toError(
          launcherRank
              ? pkb_group_create_from_environment(&options, &created)
              : pkb_group_create_local(worldSize, &options, &created))) {
    lost = hasFailed;
    return error;
  }
  group.reset(created, pkb_group_destroy);
  size = worldSize;
  return group;
}

CudaDevice::Layout::Layout(ArrayRef<NamedSpec> arguments,
                           ArrayRef<NamedSpec> results)
    : results(results) {
  auto place = [&](const NamedSpec &named) {
    int64_t offset = alignTo(size + kGuardBytes, kAlignment);
    size = offset + named.spec.getNumBytes();
    return offset;
  };
  for (const NamedSpec &argument : arguments)
    argumentOffsets.push_back(place(argument));
  resultsBegin = size += kGuardBytes;
  for (const NamedSpec &result : results)
    resultOffsets.push_back(place(result));
  size += kGuardBytes;
}

Expected<std::unique_ptr<CudaDevice>>
CudaDevice::load(std::shared_ptr<pkb_group> group, ArrayRef<int> ranks,
                 ArrayRef<uint8_t> artifact, const Signature &signature) {
  pkb_program *program = nullptr;
  if (Error error = toError(pkb_program_load(group.get(), artifact.data(),
                                             artifact.size(), &program)))
    return error;
  std::unique_ptr<CudaDevice> device(new CudaDevice());
  device->group = std::move(group);
  device->program.reset(program);
  device->ranks.assign(ranks);
  for (int rank : ranks)
    device->layouts.emplace_back(signature.arguments[rank],
                                 signature.results[rank]);
  return device;
}

// A copy waits for its stream, so launching here would put a wait between every
// two calls. They are all launched in `wait` instead.
Error CudaDevice::enqueue(CallTensors arguments) {
  Blocks &blocks = pending.emplace_back();
  for (auto [rank, layout, tensors] : zip_equal(ranks, layouts, arguments)) {
    std::vector<uint8_t> image(layout.resultsBegin, HostTensor::kNaNByte);
    image.resize(layout.size, kGuardByte);
    for (auto [offset, result] :
         zip_equal(layout.resultOffsets, layout.results))
      std::fill_n(&image[offset], result.spec.getNumBytes(),
                  HostTensor::kNaNByte);
    for (auto [offset, tensor] : zip_equal(layout.argumentOffsets, tensors))
      copy(tensor.getBytes(), &image[offset]);
    void *block = nullptr;
    if (Error error = toError(
            pkb_memory_allocate(group.get(), rank, layout.size, &block)))
      return error;
    blocks.push_back(static_cast<uint8_t *>(block));
    if (Error error = toError(pkb_memory_copy(group.get(), rank, block,
                                              image.data(), layout.size)))
      return error;
  }
  return Error::success();
}

Error CudaDevice::launch(const Blocks &blocks) {
  for (auto [rank, layout, block] : zip_equal(ranks, layouts, blocks)) {
    auto locate = [&](int64_t offset) -> void * { return block + offset; };
    auto arguments = map_to_vector(layout.argumentOffsets, locate);
    auto results = map_to_vector(layout.resultOffsets, locate);
    if (Error error = toError(
            pkb_program_call(program.get(), rank, arguments.data(),
                             arguments.size(), results.data(), results.size(),
                             pkb_group_stream(group.get(), rank))))
      return error;
  }
  return Error::success();
}

Expected<RankTensors> CudaDevice::download(int rank, const Layout &layout,
                                           const uint8_t *block) {
  std::vector<uint8_t> image(layout.size - layout.resultsBegin);
  if (Error error =
          toError(pkb_memory_copy(group.get(), rank, image.data(),
                                  block + layout.resultsBegin, image.size())))
    return error;

  RankTensors tensors;
  for (auto [offset, result] :
       zip_equal(layout.resultOffsets, layout.results)) {
    const uint8_t *begin = &image[offset - layout.resultsBegin];
    const uint8_t *end = begin + result.spec.getNumBytes();
    for (const uint8_t *guard : {begin - kGuardBytes, end})
      if (count(ArrayRef(guard, kGuardBytes), kGuardByte) != kGuardBytes)
        return createStringError(
            formatv("rank {0} wrote {1} result '{2}'", rank,
                    guard == end ? "past the end of" : "before", result.name));
    std::copy(begin, end, tensors.emplace_back(result.spec).getBytes().begin());
  }
  return tensors;
}

void CudaDevice::freePending() {
  for (const Blocks &blocks : pending)
    for (auto [rank, block] : zip_equal(ranks, blocks))
      pkb_memory_free(group.get(), rank, block);
  pending.clear();
}

Expected<std::vector<CallTensors>> CudaDevice::wait() {
  for (const Blocks &blocks : pending)
    if (Error error = launch(blocks))
      return error;
  if (Error error = toError(pkb_group_check(group.get())))
    return error;

  std::vector<CallTensors> calls(pending.size());
  for (auto [blocks, results] : zip_equal(pending, calls))
    for (auto [rank, layout, block] : zip_equal(ranks, layouts, blocks))
      if (Error error =
              download(rank, layout, block).moveInto(results.emplace_back()))
        return error;
  freePending();
  return calls;
}

Expected<double> CudaDevice::measure(CallTensors arguments, int64_t samples) {
  assert(pending.empty() && samples > 0);
  if (Error error = enqueue(std::move(arguments)))
    return error;
  std::vector<double> seconds(samples);
  for (double &sample : seconds) {
    // An untimed call lines the ranks up, and keeps the GPU busy while the host
    // launches the timed one.
    if (Error error = launch(pending.front()))
      return error;
    if (Error error = toError(pkb_timer_start(group.get())))
      return error;
    if (Error error = launch(pending.front()))
      return error;
    if (Error error = toError(pkb_timer_stop(group.get(), &sample)))
      return error;
  }
  freePending();
  sort(seconds);
  return seconds[samples / 2];
}
