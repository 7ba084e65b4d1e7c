//===- Grid.h - The memory that a launch's blocks see -----------*- C++ -*-===//
//
// The state of a simulation outside any block: the world, a call and a
// launch.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_GRID_H
#define PKB_SIMULATOR_GRID_H

#include "Program.h"
#include "pkb/Simulator.h"

#include <deque>
#include <random>

namespace mlir::pkb::sim {

/// What the ranks of a group have in common.
class World {
public:
  explicit World(SimulatorOptions options)
      : options(std::move(options)), random(this->options.seed) {}

  /// A number below `count`. It is the same with every standard library.
  size_t choose(size_t count) { return random() % count; }

  /// Tries agents, from a random one on, until one moves. Says if one did.
  bool stepAny(size_t count, function_ref<bool(size_t)> step) {
    size_t first = count > 1 ? choose(count) : 0;
    for (size_t i = 0; i < count && !failure; ++i)
      if (step((first + i) % count))
        return true;
    return false;
  }

  /// Keeps the first error, which ends the simulation. Says if all is well.
  bool check(llvm::Error error) {
    if (!error)
      return true;
    std::string text = llvm::toString(std::move(error));
    failure = failure.value_or(text);
    return false;
  }

  void notify(const SimulatorEvent &event) const {
    if (options.observer)
      options.observer(event);
  }

  SimulatorOptions options;
  /// One for each rank.
  std::vector<std::vector<uint8_t>> workspaces;
  std::optional<std::string> failure;

private:
  std::mt19937_64 random;
};

struct LoadedProgram;

struct Call {
  LoadedProgram *program;
  uint32_t epoch;
  CallTensors arguments, results;
  /// Where each run that a scatter has written starts.
  DenseSet<const uint8_t *> scattered;
};

/// A program, and the state that it keeps from call to call.
struct LoadedProgram : Program {
  /// The flags of each rank.
  std::vector<std::vector<uint32_t>> words;
  uint32_t latestEpoch = 0;
  /// The calls whose results nobody has taken yet.
  std::deque<Call> calls;
};

/// What the blocks of one launch share.
struct Grid {
  /// Where a buffer starts on `owner`.
  uint8_t *getMemory(const Buffer &buffer, int64_t owner) const {
    if (buffer.space == tile::Space::Workspace)
      return world.workspaces[owner].data() + buffer.position;
    CallTensors &tensors =
        buffer.space == tile::Space::Argument ? call.arguments : call.results;
    return tensors[owner][buffer.places[owner]].getBytes().data();
  }

  World &world;
  Call &call;
  int rank;
  const Launch &launch;
  const Kernel &kernel;
  int64_t numBlocks;
  /// How many items of each queue have been claimed.
  std::vector<int64_t> claims;
};

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_GRID_H
