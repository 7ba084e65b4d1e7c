//===- Timeline.h - What each rank does during a call -----------*- C++ -*-===//

#ifndef PKB_TIMELINE_H
#define PKB_TIMELINE_H

#include "Tile/TileOps.h"

namespace mlir::pkb {

/// What one part of a rank does for a while. Times are in microseconds.
struct TimeSpan {
  enum class Track : uint8_t { Launches, Transfers, Link, FirstRole };

  int rank;
  /// A `Track`. The roles of blocks have those from `FirstRole` on.
  int64_t track;
  /// As in "compute" or "wait". The strings belong to the IR's context.
  StringRef kind, name;
  double begin, end;
};

struct Timeline {
  /// Reads what the `pkb_tile.stamp`s of `program` wrote on some ranks.
  /// Elements that none wrote must be -1.
  static Timeline measured(tile::ProgramOp program,
                           ArrayRef<std::pair<int, ArrayRef<int64_t>>> stamps);

  /// Prints JSON, in the trace event format that Perfetto opens.
  void print(raw_ostream &os) const;

  bool isMeasured = false;
  std::vector<std::string> tracks = {"launches", "transfers", "link"};
  std::vector<TimeSpan> spans;
};

} // namespace mlir::pkb

#endif // PKB_TIMELINE_H
