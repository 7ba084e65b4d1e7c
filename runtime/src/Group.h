//===- Group.h - This process's part of a world -----------------*- C++ -*-===//
//
// Holds the ranks, their shared memory and their link to other processes. A
// group that holds every rank has no communicator, and agrees with itself.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_RUNTIME_GROUP_H
#define PKB_RUNTIME_GROUP_H

#include "Communicator.h"
#include "Faults.h"
#include "Watchdog.h"
#include "pkb/internal.h"

#include <array>
#include <deque>
#include <memory>

namespace pkb::runtime {

struct GroupOptions {
  Seconds timeout{60};
  pkb_transport transport = PKB_TRANSPORT_AUTO;
  uint32_t firstEpoch = 0;
};

/// The same range on every rank: its address here, by rank, or 0 if unmapped.
using Symmetric = std::vector<CUdeviceptr>;

/// The memory that programs share. Nothing in it outlives a call, so while the
/// ranks are idle it can move to make room for a larger program.
struct Workspace {
  Symmetric memory;
  size_t bytes = 0;
  /// Whether a CUDA graph holds its addresses, so that it must stay.
  bool isPinned = false;
};

/// The steps at which ranks wait for each other, as errors word them.
inline constexpr const char *kInSetUp = "in set-up";
inline constexpr const char *kInLoad = "while loading a program";

/// What a rank tells the others in one step of set-up. All steps use the same
/// record, so that ranks at different steps find out instead of hanging.
struct Vote {
  void setText(const std::string &words);

  std::array<char, 64> step = {};
  bool failed = false;
  /// What the ranks compare.
  uint64_t value = 0;
  CUipcMemHandle handle = {};
  /// The error if `failed`, and otherwise `value` in words.
  std::array<char, 512> text = {};
};

class Group {
public:
  static std::shared_ptr<Group> createLocal(int worldSize,
                                            const GroupOptions &options);
  /// The ranks vote through `hostGather` if there is one, and else through the
  /// NCCL communicator that `id` names.
  static std::shared_ptr<Group> create(const pkb_unique_id *id,
                                       pkb_internal_all_gather hostGather,
                                       int rank, int worldSize, int device,
                                       const GroupOptions &options);
  static std::shared_ptr<Group>
  createFromEnvironment(const GroupOptions &options);

  Group(int worldSize, const GroupOptions &options);
  Group(const Group &) = delete;
  Group &operator=(const Group &) = delete;
  ~Group();

  /// Fails unless this process holds rank `index`.
  Rank &getRank(int index) const;
  Rank *findRank(int index) const;

  /// Has every process `cast` a vote, and returns them all. If one of them
  /// fails, all fail with its error.
  std::vector<Vote> vote(const char *step,
                         const std::function<void(Vote &)> &cast);

  /// As vote, and fails, showing both sides, unless all values are equal.
  void agree(const char *step, const std::function<void(Vote &)> &cast);

  /// Connects this rank to the peers of its plan.
  void connect(const artifact::PlanT &plan);

  /// The latest workspace, once it has so many bytes. All ranks must be idle.
  Workspace &getWorkspace(size_t bytes);
  /// The bytes of all workspaces on one rank.
  size_t countWorkspaceBytes() const;

  /// Zeroed memory for one program. A peer may signal into it after that
  /// program is destroyed here, so it lasts as long as the group.
  Symmetric allocateState(size_t bytes);

  Watchdog &getWatchdog();

  /// Whether only the runtime can notice ranks that call different programs.
  /// Those that vote through their hosts compare each call there.
  bool mustCompareCalls() const { return !hostGather && loads > 1; }

  /// Waits for the GPUs, and fails if the group has.
  void check();

  /// Waits for the GPUs, but only briefly if the group has failed. Returns
  /// whether they are idle, so that it is safe to release what they used.
  bool drain() noexcept;

  const int worldSize;
  const GroupOptions options;
  /// Whether all ranks map each other's memory.
  bool hasPeerMemory;
  /// How many neighbouring ranks do: all, those of one host, or 1.
  int mappedRanks;
  /// Whether a null stream means the rank's own.
  bool isLocal = false;
  /// The most SMs that a launch may use, or 0 for all.
  unsigned smLimit = 0;
  std::vector<std::unique_ptr<Rank>> ranks;
  std::unique_ptr<Communicator> communicator;
  Faults faults;
  /// Each is the start of its rank's `Closing`.
  Symmetric abortWord;
  /// How many programs have been loaded.
  uint32_t loads = 0;
  CallOrder order;

private:
  void join(const pkb_unique_id *id);
  void createCommunicator(const pkb_unique_id &id);

  /// Sets `mappedRanks`, and clears `hasPeerMemory` unless that is all ranks.
  void tryPeerMemory();

  /// Returns a new id on all ranks, or fails on all.
  pkb_unique_id shareUniqueId();

  std::vector<Vote> gather(const Vote &own, const char *step);

  /// Unmaps the peers' memory. Returns whether they have all done likewise, as
  /// they must have before this rank's is freed.
  bool leave() noexcept;

  /// Allocates on every rank, and maps the peers' if there is peer memory.
  Symmetric allocate(size_t bytes, uint8_t fill, const char *step);
  void allocateAndMap(Symmetric &memory, size_t bytes, uint8_t fill,
                      const char *step);

  /// Undoes that on every rank. All must be idle.
  void release(const Symmetric &memory, const char *step);

  /// Runs a step that involves other processes. If it fails, so does the group.
  void communicate(const std::function<void()> &step);

  /// Runs on the watchdog's thread when a transfer misses its deadline.
  void stopTransfers(const Watchdog::Wait &wait);

  pkb_internal_all_gather hostGather = nullptr;
  /// Peers' memory mapped into this process. Null if no other process has a
  /// rank.
  std::unique_ptr<Resources> imports;
  std::unique_ptr<Watchdog> watchdog;
  /// Carries the watchdog's write of the abort word past the stuck streams.
  CUstream abortStream = nullptr;

  /// All but the last are pinned on some rank.
  std::deque<Workspace> workspaces;
  /// The unused end of the latest segment of state.
  Symmetric freeState;
  size_t freeStateBytes = 0;
};

} // namespace pkb::runtime

#endif // PKB_RUNTIME_GROUP_H
