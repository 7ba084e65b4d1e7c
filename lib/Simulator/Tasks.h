//===- Tasks.h - What each work item costs ----------------------*- C++ -*-===//
//
// Boils an item down to a few stretches of work, between its waits, fences and
// signals. A role that loads for another is folded into that one, since a ring
// keeps the two within a few steps: a wait that follows a third of the item's
// copies holds up the last two thirds of its products.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_TASKS_H
#define PKB_SIMULATOR_TASKS_H

#include "ItemReader.h"

#include "pkb/Machine.h"

namespace mlir::pkb::sim {

/// Work in which a role waits for no flag.
struct Stretch {
  /// How long it takes if memory and links are free.
  double time = 0;
  /// What misses the L2 cache.
  double memoryBytes = 0;
  /// The bytes for each peer, and from each.
  SmallVector<std::pair<int, double>, 0> puts, pulls;
  bool multiplies = false;
};

struct FlagWait {
  Waited flags;
  /// Whether a role that runs ahead makes it, and so hides the round trip.
  bool isHidden;
};

/// One role's part of an item.
struct Task {
  unsigned role;
  std::vector<std::variant<Stretch, FlagWait, Fence, Signalled>> actions;
};

/// The first task takes the item, and each other follows the one before.
using TimedItem = SmallVector<Task, 0>;

struct TimedQueue {
  /// Whether the role that takes an item first waits for its ticket.
  bool waitsForClaims = false;
  std::vector<TimedItem> items;
};

struct TimedLaunch {
  int64_t blocks;
  std::vector<TimedQueue> queues;
};

/// The launches of one rank, given an outline for timing of each kernel.
llvm::Expected<std::vector<TimedLaunch>> listTasks(const Program &program,
                                                   ArrayRef<Outline> outlines,
                                                   const Machine &machine,
                                                   int rank);

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_TASKS_H
