//===- Races.h - Finds accesses that nothing orders -------------*- C++ -*-===//
//
// Compares all accesses to one piece of memory.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_RACES_H
#define PKB_SIMULATOR_RACES_H

#include "Ordering.h"
#include "Rectangle.h"

#include <optional>
#include <utility>

namespace mlir {
class Operation;
} // namespace mlir

namespace mlir::pkb::sim {

/// An access that happens somewhere between two moments.
struct Footprint {
  Rectangle bytes;
  Moment start, end;
  bool isWrite;
  /// Accesses in program order that end at one moment belong to one role.
  bool isInProgramOrder;

  /// For a diagnostic.
  Operation *op;
  unsigned buffer;
  int rank;
  std::optional<int32_t> item;

  /// Scatters promise not to write what another does.
  bool isScatter = false;
};

/// Two footprints that overlap, are not both reads or both scatters, and are
/// not ordered.
std::optional<std::pair<Footprint, Footprint>>
findRace(llvm::ArrayRef<Footprint> footprints, Ordering &ordering);

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_RACES_H
