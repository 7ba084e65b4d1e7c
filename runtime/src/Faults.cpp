//===- Faults.cpp - Why a group failed ------------------------------------===//
//
// Names the op and the missing rank from the artifact's table of flags.
//
//===----------------------------------------------------------------------===//

#include "Faults.h"

#include "Error.h"

#include <algorithm>
#include <optional>

namespace pkb::runtime {

std::string describeWait(const std::string &peers, const std::string &op,
                         const artifact::ProgramT &program) {
  return concat(peers, " in ", op.empty() ? "a call" : op, " of program '",
                program.name, "'");
}

std::string Faults::describeMissedFlag(const FaultSource &source) const {
  uint64_t word = source.fault->flag - 1;
  for (const auto &flags : source.variant->flags) {
    size_t groupSize = flags->senders.size() / source.program->world_size;
    if (word < flags->first_word ||
        word - flags->first_word >= groupSize * flags->words_per_sender)
      continue;
    size_t member = (word - flags->first_word) / flags->words_per_sender;
    uint32_t sender = flags->senders[(source.rank * groupSize) + member];
    return describeWait(concat("rank ", sender), flags->description,
                        *source.program);
  }
  return describeWait(concat("state word ", word), "", *source.program);
}

void Faults::forget(const artifact::ProgramT &program) {
  hasFailed();
  std::erase_if(sources, [&](const FaultSource &source) {
    return source.program == &program;
  });
}

void Faults::record(std::string message) {
  std::scoped_lock lock(mutex);
  if (recorded.empty())
    recorded = std::move(message);
}

static std::string describeCheck(const FaultSource &source) {
  const artifact::VariantT &variant = *source.variant;
  size_t index = source.fault->check - 1;
  if (index < variant.checks.size())
    return concat(variant.checks[index], " on rank ", source.rank);
  return concat("index out of range in ",
                index < variant.index_checks.size()
                    ? variant.index_checks[index]
                    : "a call",
                " on rank ", source.rank);
}

/// Returns the abort word that `source` has seen, or 0.
static uint32_t getAbortWord(const FaultSource &source) {
  uint32_t word = source.fault->abort;
  for (const Closing &closing : source.closings)
    word = word ? word : closing.abort.load();
  return word;
}

/// A rank whose calls have differed from those of `source`, if there is one.
static std::optional<size_t> findStray(const FaultSource &source) {
  for (size_t rank = 0; rank < source.closings.size(); ++rank) {
    // The GPU may be half way through the copy of a later call.
    CallOrder own = source.closings[source.rank].order,
              other = source.closings[rank].order;
    if (own.calls == other.calls && own.hash != other.hash)
      return rank;
  }
  return std::nullopt;
}

static std::string describeAbort(const FaultSource &source, uint32_t word) {
  return concat(
      "rank ", source.rank, " abandoned a call of program '",
      source.program->name, "' because rank ", abi::getAbortWaiter(word),
      abi::isIndexAbort(word)
          ? " found an index out of range, or failed another check"
          : concat(" timed out waiting for rank ", abi::getAbortSender(word)));
}

static bool isSound(const FaultSource &source) {
  return source.fault->check == 0 && source.fault->flag == 0 &&
         getAbortWord(source) == 0 && !findStray(source);
}

std::string Faults::findCause() {
  // Every call comes through here, for all programs of its group.
  if (std::ranges::all_of(sources, isSound)) {
    std::scoped_lock lock(mutex);
    return recorded;
  }

  // Anything else may follow from this.
  for (const FaultSource &source : sources)
    if (std::optional<size_t> rank = findStray(source))
      return concat(
          "the ranks disagree: rank ", source.rank, " and rank ", *rank,
          " have called different programs, no later than a call of '",
          source.program->name, "'");
  // A rank with a bad index stops calling, so a timeout may follow from it. And
  // a rank's own record names the op, so it goes before a peer's word of it.
  for (const FaultSource &source : sources)
    if (source.fault->check != 0)
      return describeCheck(source);
  for (const FaultSource &source : sources)
    if (uint32_t word = getAbortWord(source); abi::isIndexAbort(word))
      return describeAbort(source, word);
  if (std::scoped_lock lock(mutex); !recorded.empty())
    return recorded;
  for (const FaultSource &source : sources)
    if (source.fault->flag != 0)
      return describeTimeout(source.rank, timeout, describeMissedFlag(source));
  for (const FaultSource &source : sources)
    if (uint32_t word = getAbortWord(source))
      return describeAbort(source, word);
  return "";
}

bool Faults::hasFailed() {
  if (error.empty())
    error = findCause();
  return !error.empty();
}

void Faults::check() {
  if (hasFailed())
    fail(error);
}

} // namespace pkb::runtime
