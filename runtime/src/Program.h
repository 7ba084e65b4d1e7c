//===- Program.h - An artifact loaded into a group --------------*- C++ -*-===//
//
// Checks an artifact against its group, and a call against the artifact.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_RUNTIME_PROGRAM_H
#define PKB_RUNTIME_PROGRAM_H

#include "Executor.h"

namespace pkb::runtime {

class Program {
public:
  /// Fails on all ranks or on none. The group stays usable after a refusal.
  static std::unique_ptr<Program> load(std::shared_ptr<Group> group,
                                       std::span<const uint8_t> bytes);

  explicit Program(std::shared_ptr<Group> group) : group(std::move(group)) {}
  Program(const Program &) = delete;
  Program &operator=(const Program &) = delete;
  ~Program();

  void call(int rank, std::span<const void *const> arguments,
            std::span<const void *const> results, CUstream stream);

  struct Signature {
    std::vector<pkb_tensor_info> arguments, results;
  };

  /// Returns null if the world has no such rank.
  const Signature *getSignature(int rank) const;

  int getFirstHeldRank() const { return group->ranks.front()->index; }

  artifact::Transport getTransport() const { return variant->transport; }

private:
  /// The part of loading that involves no other process.
  void prepare(std::span<const uint8_t> bytes, Vote &vote);

  const artifact::VariantT &chooseVariant() const;

  std::shared_ptr<Group> group;
  artifact::ProgramT program;
  const artifact::VariantT *variant = nullptr;
  /// One for each rank of the world.
  std::vector<Signature> signatures;
  /// One for each rank that the group holds.
  std::vector<std::unique_ptr<Executor>> executors;
};

} // namespace pkb::runtime

#endif // PKB_RUNTIME_PROGRAM_H
