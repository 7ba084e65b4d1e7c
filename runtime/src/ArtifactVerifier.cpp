//===- ArtifactVerifier.cpp - Checks the contents of an artifact ----------===//
//
// Checks indices and ranges once, so that a call can trust them.
//
//===----------------------------------------------------------------------===//

#include "Concat.h"
#include "pkb/artifact.h"
#include "pkb/kernel_abi.h"

#include <algorithm>
#include <array>
#include <map>

namespace pkb::artifact {
namespace {

struct DTypeInfo {
  const char *name;
  uint64_t bytes;
};

/// Indexed by DType.
constexpr std::array<DTypeInfo, 12> kDTypes = {{{"bf16", 2},
                                                {"f16", 2},
                                                {"f32", 4},
                                                {"i32", 4},
                                                {"i64", 8},
                                                {"i1", 1},
                                                {"f64", 8},
                                                {"f8E4M3FN", 1},
                                                {"f8E5M2", 1},
                                                {"i8", 1},
                                                {"i16", 2},
                                                {"f8E8M0FNU", 1}}};
static_assert(kDTypes.size() == static_cast<size_t>(DType::MAX) + 1);

/// More than any GPU holds, and far from overflow.
constexpr uint64_t kMaxBytes = uint64_t{1} << 48;
/// The driver's limits, which a call would otherwise be the first to meet.
constexpr uint64_t kMaxMapExtent = uint64_t{1} << 32;
constexpr uint64_t kMapPitchLimit = uint64_t{1} << 40;
constexpr uint32_t kMaxBlocks = INT32_MAX;

/// Whether `height` rows of `width` bytes from `offset` end within `size`.
bool fits(uint64_t size, uint64_t offset, uint64_t width, uint64_t height = 1,
          uint64_t pitch = 0) {
  if (offset > size || width > size - offset)
    return false;
  return height <= 1 ||
         (pitch >= width && pitch <= (size - offset - width) / (height - 1));
}

/// Each check returns false after it sets the error.
class Verifier {
public:
  Verifier(const ProgramT &program, std::string &error)
      : program(program), error(error) {}

  bool check() {
    // The abort word has 16 bits for a rank.
    if (program.world_size == 0 || program.world_size > 0xFFFF)
      return fail("a world size of ", program.world_size);
    if (program.variants.empty())
      return fail("no code for any transport");
    return checkEach("argument", program.arguments) &&
           checkEach("result", program.results) &&
           checkEach("variant", program.variants);
  }

private:
  bool fail(const auto &...parts) {
    error = concat(parts...);
    return false;
  }

  bool checkEach(const char *noun, const auto &items) {
    for (size_t i = 0; i < items.size(); ++i)
      if (!check(*items[i]))
        return fail(noun, " ", i, ": ", error);
    return true;
  }

  bool check(const TensorT &tensor) {
    if (tensor.dtype > DType::MAX)
      return fail("an unknown element type");
    uint64_t elements = 1;
    for (int64_t extent : tensor.shape)
      if (extent < 0 || __builtin_mul_overflow(elements, extent, &elements) ||
          elements > kMaxBytes)
        return fail("an extent of ", extent);
    if (std::ranges::adjacent_find(tensor.ranks, std::greater_equal()) !=
        tensor.ranks.end())
      return fail("its ranks are not in rising order");
    if (tensor.updates && !canUpdate(tensor, *tensor.updates))
      return fail("it cannot update argument ", *tensor.updates);
    return tensor.ranks.empty() || checkRank(tensor.ranks.back());
  }

  bool canUpdate(const TensorT &result, uint32_t index) const {
    if (index >= program.arguments.size())
      return false;
    const TensorT &argument = *program.arguments[index];
    return argument.dtype == result.dtype && argument.shape == result.shape &&
           argument.ranks == result.ranks;
  }

  bool check(const VariantT &next) {
    variant = &next;
    if (next.transport > Transport::MAX)
      return fail("an unknown transport");
    if (next.transport == Transport::Mixed && next.ranks_per_host == 0)
      return fail("hosts of no ranks");
    if (next.workspace_bytes > kMaxBytes)
      return fail("a workspace of ", next.workspace_bytes, " bytes");
    if (!next.kernels.empty() && next.cubin.empty() && next.ptx.empty())
      return fail("neither a cubin nor PTX");
    if (next.plans.size() != program.world_size)
      return fail(next.plans.size(), " plans for ", program.world_size,
                  " ranks");
    return checkEach("flag range", next.flags) &&
           checkEach("kernel", next.kernels) && checkEach("plan", next.plans) &&
           checkMessagesMatch();
  }

  bool check(const FlagsT &flags) {
    uint64_t groupSize = flags.senders.size() / program.world_size;
    if (groupSize == 0 || flags.senders.size() % program.world_size != 0)
      return fail("expected a row of senders for each rank");
    if (!fits(uint64_t{variant->counter_words} + variant->epoch_words,
              flags.first_word, groupSize * flags.words_per_sender))
      return fail("it ends past the state words");
    return std::ranges::all_of(flags.senders,
                               [&](uint32_t rank) { return checkRank(rank); });
  }

  bool check(const KernelT &kernel) {
    if (kernel.symbol.empty())
      return fail("no symbol");
    if (kernel.threads == 0 || kernel.threads > 1024)
      return fail("a block of ", kernel.threads, " threads");
    if (kernel.blocks_per_sm == 0 || kernel.blocks_per_sm > 32)
      return fail(kernel.blocks_per_sm, " blocks for each SM");
    return checkEach("parameter", kernel.parameters);
  }

  bool check(const ParameterT &parameter) {
    if (parameter.space > Space::MAX)
      return fail("an unknown space");
    if (parameter.space == Space::Constant)
      return !parameter.tensor_map || fail("a tensor map over a constant");
    uint64_t size = variant->workspace_bytes;
    if (parameter.space != Space::Workspace) {
      const auto &tensors = parameter.space == Space::Argument
                                ? program.arguments
                                : program.results;
      if (parameter.index >= tensors.size())
        return fail("there is no tensor ", parameter.index);
      size = getByteSize(*tensors[parameter.index]);
    }
    if (parameter.offset > size)
      return fail("offset ", parameter.offset, " is past ", size, " bytes");
    return !parameter.tensor_map ||
           check(*parameter.tensor_map, parameter.offset, size);
  }

  bool check(const TensorMapT &map, uint64_t offset, uint64_t size) {
    if (offset % abi::kTensorAlignment || map.pitch % abi::kTensorAlignment ||
        map.batch_pitch % abi::kTensorAlignment)
      return fail("a tensor map's offset and pitch must be multiples of 16");
    if (std::max({map.rows, map.columns, map.batches}) > kMaxMapExtent ||
        std::max(map.pitch, map.batch_pitch) >= kMapPitchLimit)
      return fail("a tensor map's extent or pitch is too large for TMA");
    uint64_t bytes = map.element_bytes;
    if (bytes != 1 && bytes != 2)
      return fail("a tensor map of ", bytes, "-byte elements");
    // A row of the box is whole 16-byte units, within the span of the swizzle.
    if (map.box_rows == 0 || map.box_rows > 256 || map.box_columns == 0 ||
        map.box_columns * bytes > 128 || map.box_columns * bytes % 16 != 0)
      return fail("a box of ", map.box_rows, "x", map.box_columns);
    if (map.rows == 0 || map.columns == 0 || map.columns > size ||
        !fits(size, offset, bytes * map.columns, map.rows, map.pitch))
      return fail("a tensor map of ", map.rows, "x", map.columns,
                  " does not fit its ", size, " bytes");
    // Matrices may interleave, as the heads of a sequence do.
    uint64_t end =
        offset + ((map.rows - 1) * map.pitch) + (bytes * map.columns);
    if (map.batches > 1 && map.batch_pitch > (size - end) / (map.batches - 1))
      return fail("a tensor map of ", map.batches,
                  " matrices does not fit its ", size, " bytes");
    return true;
  }

  bool check(const PlanT &plan) {
    for (size_t i = 0; i < plan.steps.size(); ++i)
      for (uint32_t earlier : plan.steps[i]->after)
        if (earlier >= i)
          return fail("step ", i, " cannot come after step ", earlier);
    return checkEach("step", plan.steps);
  }

  bool check(const StepT &step) {
    if (const LaunchT *launch = step.action.AsLaunch())
      return check(*launch);
    if (const TransferT *transfer = step.action.AsTransfer())
      return check(*transfer);
    if (const CopyT *copy = step.action.AsCopy())
      return check(*copy);
    return fail("an unknown action");
  }

  bool check(const LaunchT &launch) {
    if (launch.kernel >= variant->kernels.size())
      return fail("there is no kernel ", launch.kernel);
    if (launch.begin > launch.end)
      return fail("work items from ", launch.begin, " to ", launch.end);
    if (launch.max_blocks > kMaxBlocks)
      return fail("a launch of ", launch.max_blocks, " blocks");
    return launch.max_blocks > 0 || fail("a launch of no blocks");
  }

  bool check(const TransferT &transfer) {
    if (variant->transport == Transport::Peer)
      return fail("a transfer on the peer transport");
    for (const auto *messages : {&transfer.sends, &transfer.receives}) {
      for (const Message &message : *messages) {
        if (!checkRank(message.peer()))
          return false;
        if (!fits(variant->workspace_bytes, message.offset(), message.bytes()))
          return fail("a message ends past the workspace");
      }
    }
    return true;
  }

  bool check(const CopyT &copy) {
    uint64_t size = variant->workspace_bytes;
    return (fits(size, copy.source_offset, copy.width, copy.height,
                 copy.source_pitch) &&
            fits(size, copy.destination_offset, copy.width, copy.height,
                 copy.destination_pitch)) ||
           fail("a copy does not fit the workspace");
  }

  bool checkRank(uint32_t rank) {
    return rank < program.world_size || fail("there is no rank ", rank);
  }

  /// NCCL hangs, or corrupts memory, on a send that differs from its receive.
  bool checkMessagesMatch() {
    struct Sizes {
      std::vector<uint64_t> sent, received;
    };
    std::map<std::pair<uint32_t, uint32_t>, Sizes> links;
    for (uint32_t rank = 0; rank < program.world_size; ++rank) {
      for (const auto &step : variant->plans[rank]->steps) {
        const TransferT *transfer = step->action.AsTransfer();
        if (!transfer)
          continue;
        for (const Message &send : transfer->sends)
          links[{rank, send.peer()}].sent.push_back(send.bytes());
        for (const Message &receive : transfer->receives)
          links[{receive.peer(), rank}].received.push_back(receive.bytes());
      }
    }
    for (const auto &[link, sizes] : links)
      if (sizes.sent != sizes.received)
        return fail("what rank ", link.first, " sends is not what rank ",
                    link.second, " receives");
    return true;
  }

  const ProgramT &program;
  std::string &error;
  const VariantT *variant = nullptr;
};

} // namespace

bool verify(const ProgramT &program, std::string &error) {
  return Verifier(program, error).check();
}

const char *getName(DType dtype) {
  return kDTypes[static_cast<size_t>(dtype)].name;
}

bool isOnRank(const TensorT &tensor, uint32_t rank) {
  return tensor.ranks.empty() || std::ranges::binary_search(tensor.ranks, rank);
}

uint64_t getByteSize(DType dtype) {
  return kDTypes[static_cast<size_t>(dtype)].bytes;
}

uint64_t getByteSize(const TensorT &tensor) {
  uint64_t bytes = getByteSize(tensor.dtype);
  for (int64_t extent : tensor.shape)
    bytes *= extent;
  return bytes;
}

} // namespace pkb::artifact
