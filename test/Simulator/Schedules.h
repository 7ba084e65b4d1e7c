//===- Schedules.h - Two calls, spelled out for the search ------*- C++ -*-===//

#ifndef PKB_TEST_SIMULATOR_SCHEDULES_H
#define PKB_TEST_SIMULATOR_SCHEDULES_H

#include "Simulator/Program.h"

#include <set>

namespace mlir::pkb::search {

/// Accesses, roles, steps and flags are numbered across all ranks and calls.
using Numbers = std::set<size_t>;

struct Use {
  int rank, owner;
  /// The result that it touches, or -1 for the workspace.
  int64_t result;
  sim::Rectangle bytes;
  bool isWrite, isScatter = false;
};

struct Action {
  enum class Kind : uint8_t { Open, Signal, Wait, Await, Fence, SystemFence };

  Kind kind;
  /// The uses that it opens, or the flags that it sets or waits for.
  Numbers subjects = {};
  /// The uses of its item that are over, as far as its role knows.
  Numbers seen = {};
  /// For an await, how many actions other roles must have taken.
  std::vector<std::pair<size_t, size_t>> arrivals = {};
};

struct Role {
  int rank, call;
  std::vector<Action> actions = {};
};

struct Step {
  /// The steps that must end before it starts, and start before it ends.
  Numbers after, partners = {};
  /// The uses that open with it, and all that are over when it ends.
  Numbers early = {}, uses = {};
  /// The roles of each item.
  std::vector<Numbers> items = {};
};

struct Calls {
  /// Fails if an access is out of bounds, or a message has no partner.
  static llvm::Expected<Calls> unroll(const sim::Program &program, int calls);

  std::vector<Use> uses;
  std::vector<Role> roles;
  std::vector<Step> steps;
  size_t flags = 0;
};

} // namespace mlir::pkb::search

#endif // PKB_TEST_SIMULATOR_SCHEDULES_H
