//===- Scratch.h - Where a role's warps hand each other values --*- C++ -*-===//
//
// A team is a run of neighbouring warps that share lines of a tile: a row of
// warps, or the whole role. It exchanges values in rounds, in which all write,
// meet at a barrier, and read. Rounds take turns between two areas, so one
// barrier is enough: by the time that a warp writes an area again, it has met
// the others once more, and they read before they came.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SCRATCH_H
#define PKB_SCRATCH_H

#include "Tile/TileOps.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::pkb::tile {

/// What an op passes between warps.
struct Sharing {
  /// Gives nothing for an op that stays within each warp.
  static std::optional<Sharing> of(Operation *op);

  int64_t teamWarps;
  /// How many values each thread shares, and the room that a team needs for one
  /// value of each of its threads.
  int64_t values, bytesPerValue;
};

/// A role's scratch, in bytes from its start.
class ScratchLayout {
public:
  explicit ScratchLayout(RoleOp role);

  /// The word through which a role that claims items hands out its ticket.
  static constexpr int64_t kTicketOffset = 0;
  static constexpr int64_t kAlignment = 16;

  /// From `offset` on, each team of one size has two areas of `bytes`.
  struct Areas {
    int64_t offset, bytes;
  };

  const llvm::MapVector<int64_t, Areas> &getAreasByTeamWarps() const {
    return areas;
  }
  int64_t getBytes() const { return bytes; }

private:
  llvm::MapVector<int64_t, Areas> areas;
  int64_t bytes = 0;
};

/// Whether `loop` is the one that claims its queue's items.
bool claimsItems(WorkOp loop);
/// Whether one role claims the queue's items and hands them on to others.
bool isHandedOn(QueueOp queue);

} // namespace mlir::pkb::tile

#endif // PKB_SCRATCH_H
