//===- TimeModel.h - Estimates how long a call takes ------------*- C++ -*-===//
//
// Plays one call of a tile program on a machine's constants, without values.
// Blocks claim items, wait for flags, and book their bytes on memory and links.
// docs/machines.md says what is modelled, and how well.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_TIMEMODEL_H
#define PKB_TIMEMODEL_H

#include "Tile/TileOps.h"
#include "pkb/Machine.h"
#include "pkb/Timeline.h"

namespace mlir::pkb {

struct Estimate {
  /// Until the last rank has ended.
  double time = 0;
  /// How long each kernel's launches take, on the rank where that is longest.
  DenseMap<Operation *, double> kernelTimes;
  /// Empty unless it was asked for.
  Timeline timeline;
};

/// Expects a program whose protocol is sound.
FailureOr<Estimate> estimateTime(tile::ProgramOp program,
                                 const Machine &machine,
                                 bool keepsSpans = false);

} // namespace mlir::pkb

#endif // PKB_TIMEMODEL_H
