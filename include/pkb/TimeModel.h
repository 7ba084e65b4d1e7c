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

namespace mlir::pkb {

/// What one part of a rank does for a while. Times are in microseconds.
struct TimeSpan {
  enum class Track : uint8_t { Launches, Transfers, Link, FirstRole };

  int rank;
  /// A `Track`. Each role of each block has one from `FirstRole` on.
  int64_t track;
  /// As in "compute" or "wait". The strings belong to the IR's context.
  StringRef kind, name;
  double begin, end;
};

struct Estimate {
  /// Until the last rank has ended.
  double time = 0;
  /// How long each kernel's launches take, on the rank where that is longest.
  DenseMap<Operation *, double> kernelTimes;
  /// The names of the tracks, and their spans, if they were asked for.
  std::vector<std::string> tracks;
  std::vector<TimeSpan> spans;
};

/// Expects a program whose protocol is sound.
FailureOr<Estimate> estimateTime(tile::ProgramOp program,
                                 const Machine &machine,
                                 bool keepsSpans = false);

/// Prints the spans as JSON, in the trace event format that Perfetto opens.
void printTrace(const Estimate &estimate, raw_ostream &os);

} // namespace mlir::pkb

#endif // PKB_TIMEMODEL_H
