//===- Outline.h - The part of a kernel that the proof runs -----*- C++ -*-===//
//
// Without values, all that matters of a kernel is its accesses, its flags and
// fences, the barriers that order an item's roles, and the scalars that these
// depend on.
//
// An item's n-th await of forward barriers follows its n-th round of arrivals,
// as Rings.h shows. The proof does without the order that the others give.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_OUTLINE_H
#define PKB_SIMULATOR_OUTLINE_H

#include "Code.h"

#include "llvm/ADT/DenseSet.h"

namespace mlir::pkb::sim {

struct Outline {
  /// The time model has no use for barriers, and needs the work on tiles.
  enum class Purpose : uint8_t { Proof, Timing };

  static llvm::Expected<Outline> create(const Kernel &kernel,
                                        Purpose purpose = Purpose::Proof);

  Purpose purpose;
  /// The scalars that the roles compute outside their work loops.
  Code prologue;
  /// For each queue, a Work instruction for each role that loops over it.
  std::vector<Code> loops;
  /// The loops whose steps may be taken many at a time. They hold no other
  /// loop, carry nothing, and do not both touch memory and synchronise.
  DenseSet<Operation *> simpleLoops;
};

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_OUTLINE_H
