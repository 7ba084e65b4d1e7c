//===- Program.cpp - An artifact loaded into a group ----------------------===//
//
// Loading is a few steps that all ranks take together. A call takes none.
//
//===----------------------------------------------------------------------===//

#include "Program.h"

#include "Error.h"

#include <utility>

namespace pkb::runtime {

using artifact::Transport;

static std::vector<pkb_tensor_info> getInfos(const Tensors &tensors, int rank) {
  std::vector<pkb_tensor_info> infos;
  for (const auto &tensor : tensors)
    if (artifact::isOnRank(*tensor, rank))
      infos.push_back({tensor->name.c_str(), artifact::getName(tensor->dtype),
                       tensor->shape.data(), tensor->shape.size()});
  return infos;
}

/// As in "(4x8xbf16, f32)".
static std::string describeTypes(const Tensors &tensors) {
  std::string text;
  for (const auto &tensor : tensors) {
    text += text.empty() ? "" : ", ";
    for (int64_t extent : tensor->shape)
      text += concat(extent, "x");
    text += artifact::getName(tensor->dtype);
  }
  return concat("(", text, ")");
}

const artifact::VariantT &Program::chooseVariant() const {
  auto find = [&](Transport transport) -> const artifact::VariantT * {
    for (const auto &candidate : program.variants)
      if (candidate->transport == transport)
        return candidate.get();
    return nullptr;
  };
  const artifact::VariantT *peer = find(Transport::Peer);
  const artifact::VariantT *nccl = find(Transport::Nccl);
  const artifact::VariantT *mixed = find(Transport::Mixed);
  if (peer && group->hasPeerMemory)
    return *peer;
  if (group->worldSize == 1)
    return nccl ? *nccl : *program.variants.front();
  if (group->communicator && group->options.transport != PKB_TRANSPORT_PEER) {
    if (mixed && (group->hasPeerMemory ||
                  group->mappedRanks % mixed->ranks_per_host == 0))
      return *mixed;
    if (nccl)
      return *nccl;
  }
  if (mixed && !peer && !nccl)
    fail("program '", program.name,
         "' was compiled only for NCCL between hosts of ",
         mixed->ranks_per_host, " ranks, but in this group ",
         group->hasPeerMemory ? "all use peer memory"
                              : concat("runs of ", group->mappedRanks,
                                       " map each other's memory"));
  fail("program '", program.name, "' was compiled only for the ",
       peer ? "peer" : "nccl", " transport, but this group uses ",
       group->hasPeerMemory ? "peer" : "nccl");
}

void Program::prepare(std::span<const uint8_t> bytes, Vote &vote) {
  std::string error;
  std::optional<artifact::Artifact> parsed = artifact::parse(bytes, error);
  if (!parsed)
    fail(error);
  program = std::move(parsed->program);
  if (std::cmp_not_equal(program.world_size, group->worldSize))
    fail("program '", program.name, "' was compiled for ", program.world_size,
         " ranks, but was launched with ", group->worldSize);
  vote.value = parsed->checksum;
  vote.setText(concat("program '", program.name, "' with checksum ", std::hex,
                      parsed->checksum, " and type ",
                      describeTypes(program.arguments), " -> ",
                      describeTypes(program.results)));

  for (int rank = 0; rank < group->worldSize; ++rank)
    signatures.push_back(
        {getInfos(program.arguments, rank), getInfos(program.results, rank)});
  variant = &chooseVariant();
  for (const auto &rank : group->ranks)
    executors.push_back(
        std::make_unique<Executor>(*group, *rank, program, *variant));
}

std::unique_ptr<Program> Program::load(std::shared_ptr<Group> group,
                                       std::span<const uint8_t> bytes) {
  // Earlier calls must not count against the deadlines below.
  group->check();
  auto loaded = std::make_unique<Program>(std::move(group));
  Group &owner = *loaded->group;
  ++owner.loads;
  owner.agree(kInLoad, [&](Vote &vote) { loaded->prepare(bytes, vote); });

  const artifact::VariantT &variant = *loaded->variant;
  Workspace &workspace = owner.getWorkspace(variant.workspace_bytes);
  Symmetric state = owner.allocateState(
      (size_t{variant.counter_words} + variant.epoch_words) * sizeof(uint32_t));
  owner.connect(*variant.plans[owner.ranks.front()->index]);
  // No rank may signal before all have set their epochs.
  owner.vote(kInLoad, [&](Vote &) {
    for (const auto &executor : loaded->executors)
      executor->bind(workspace, state);
  });
  return loaded;
}

Program::~Program() {
  bool isIdle = group->drain();
  group->faults.forget(program);
  if (!isIdle)
    for (const auto &executor : executors)
      executor->abandon();
}

const Program::Signature *Program::getSignature(int rank) const {
  return rank >= 0 && rank < group->worldSize ? &signatures[rank] : nullptr;
}

void Program::call(int rank, std::span<const void *const> arguments,
                   std::span<const void *const> results, CUstream stream) {
  group->faults.check();
  const Rank &held = group->getRank(rank);
  if (group->isLocal && !stream)
    stream = held.stream;
  if (held.context.green && stream != held.stream)
    fail("rank ", rank, " shares a GPU, so it runs only on its own stream");
  executors[rank - getFirstHeldRank()]->call(arguments, results, stream);
}

} // namespace pkb::runtime
