//===- ThreadBlock.h - One block of a launch, with values -------*- C++ -*-===//
//
// Runs the roles of a block, and the copies and products that they start, one
// small step at a time.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_THREADBLOCK_H
#define PKB_SIMULATOR_THREADBLOCK_H

#include "Role.h"

namespace mlir::pkb::sim {

class ThreadBlock {
public:
  ThreadBlock(Grid &grid, int64_t index);
  /// The roles refer to the block's state.
  ThreadBlock(const ThreadBlock &) = delete;

  /// Makes a pair of two blocks that have not moved yet.
  void pairWith(ThreadBlock &other);
  const ThreadBlock *getPartner() const { return partner; }
  /// The blocks of a pair use each other's shared memory, so they end together.
  bool mayEnd() const { return isDone() && (!partner || partner->isDone()); }

  /// Moves one role, copy or product on. Says if any could move.
  bool step();
  bool isDone() const;
  void addStalls(std::vector<Stall> &stalls) const;

private:
  bool stepAgent(size_t agent);
  bool landCopy();

  BlockState state;
  std::deque<Role> roles;
  ThreadBlock *partner = nullptr;
  /// The copies are agent 0. Each role and its products are two more.
  size_t latest = 0;
};

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_THREADBLOCK_H
