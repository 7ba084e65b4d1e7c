//===- Search.h - Tries every schedule of a small program -------*- C++ -*-===//
//
// A second opinion on the protocol's proof. It shares the reading of items with
// the proof, and none of its reasoning: no order of moments, and no argument
// that one call, or one resident block, speaks for all.
//
// An access is open from when it is issued until a fence or the end of its step
// completes it. Two open accesses to one byte race, unless both read. Whatever
// can only open accesses or unblock others happens at once. The search tries
// every order of the rest, which is the fences and the ends of steps.
//
// It makes two calls. Before, between and after them, another program writes
// all of the rank's workspace.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_TEST_SIMULATOR_SEARCH_H
#define PKB_TEST_SIMULATOR_SEARCH_H

#include "Tile/TileOps.h"

namespace mlir::pkb {

enum class Finding : uint8_t { Nothing, Race, Deadlock, Invalid };

/// Tries it with one, with two, and with any number of resident blocks.
Finding searchSchedules(tile::ProgramOp program);

} // namespace mlir::pkb

#endif // PKB_TEST_SIMULATOR_SEARCH_H
