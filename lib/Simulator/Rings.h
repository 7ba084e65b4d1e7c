//===- Rings.h - Proves the pipelines inside a block ------------*- C++ -*-===//
//
// Barriers come in pairs, which make a ring of slots between two roles:
//
//   filler    await empty[s]   arrive full[s]   copy into s
//   drainer   await full[s]    read s           arrive empty[s]
//
// Each role is checked alone, on all its paths. If both go round the ring in
// step with their parities, and touch a slot only while it is theirs, then the
// ring is a queue and its memory has no race, whatever the data and whichever
// items the block gets. docs/protocol.md says why the roles cannot deadlock.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_RINGS_H
#define PKB_SIMULATOR_RINGS_H

#include "Code.h"

#include "llvm/ADT/BitVector.h"

namespace mlir::pkb::sim {

struct Ring {
  /// Two of the kernel's barriers, and two of its roles.
  unsigned full, empty, filler, drainer;
  int64_t slots;
  /// The shared memory and the notes that it guards.
  SmallVector<unsigned> shared, notes;
};

/// The barriers whose first await blocks. These are a ring's `full` ones.
llvm::BitVector findForwardBarriers(const Kernel &kernel);

/// Fails on barriers, shared memory or notes that are not part of one ring, or
/// that a third role uses.
llvm::Expected<std::vector<Ring>> findRings(const Kernel &kernel);

llvm::Error checkTurns(const Kernel &kernel, ArrayRef<Ring> rings);

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_RINGS_H
