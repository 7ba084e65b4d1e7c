//===- Ordering.h - What happens before what --------------------*- C++ -*-===//
//
// A graph of the moments of one call, in which a path from one moment to
// another means that every schedule shows the second all that was written by
// the first.
//
// Items are too many for a vector clock, but streams are few. So each moment
// has two clocks with an entry for each stream: how many of its steps have
// ended before the moment, and how many have when the first step after it ends.
// They answer for all paths through the end of a step. The other paths cross a
// few flags, and a search finds them.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_ORDERING_H
#define PKB_SIMULATOR_ORDERING_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <cstdint>
#include <vector>

namespace mlir::pkb::sim {

/// Moments are numbered as they are added, so paths lead to higher numbers.
using Moment = uint32_t;

/// The clocks that hold for all of a set of accesses.
struct Period {
  /// Whether the end of one step lies between all of these and all of `other`.
  bool precedes(const Period &other) const;

  llvm::SmallVector<uint32_t> endedBefore, endedAfter;
};

class Ordering {
public:
  explicit Ordering(size_t numStreams) : numStreams(numStreams) {}

  Moment add(llvm::ArrayRef<Moment> earlier);

  /// Adds the end of the next step of `stream`, which follows the last one's.
  Moment addStepEnd(size_t stream, llvm::ArrayRef<Moment> earlier);

  /// Comes after the last addition and before the first question.
  void finish();

  /// Whether a path from `from` to `to` includes the end of a step.
  bool passesStepEnd(Moment from, Moment to) const;
  bool passesStepEnd(const Period &from, Moment to) const;

  /// A period without accesses, and how to add one to it.
  Period getEmptyPeriod() const;
  void extend(Period &period, Moment start, Moment end) const;

  /// Whether a path leads from `from` to `to`, given that none includes the end
  /// of a step. Questions in a row about one `to` share their search.
  bool search(Moment from, Moment to);

private:
  llvm::ArrayRef<Moment> getEarlier(Moment moment) const {
    return llvm::ArrayRef(edges).slice(
        firstEdges[moment], firstEdges[moment + 1] - firstEdges[moment]);
  }

  size_t numStreams;
  std::vector<Moment> edges;
  std::vector<size_t> firstEdges = {0};
  /// The two clocks of each moment.
  std::vector<uint32_t> endedBefore, endedAfter;
  std::vector<bool> isStepEnd;
  /// The entries of the clocks at which steps end.
  std::vector<size_t> stepEnds;

  /// What the current search has reached, and how much of it is expanded.
  std::vector<Moment> reached;
  size_t numExpanded = 0;
  std::vector<bool> isReached;
};

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_ORDERING_H
