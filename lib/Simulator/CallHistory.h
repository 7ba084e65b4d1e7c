//===- CallHistory.h - The moments and accesses of one call -----*- C++ -*-===//
//
// Turns items and steps into an ordering by the memory model of the tile
// dialect, and then looks for races in it.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_SIMULATOR_CALLHISTORY_H
#define PKB_SIMULATOR_CALLHISTORY_H

#include "ItemReader.h"
#include "Races.h"

namespace mlir::pkb::sim {

/// A flag that is awaited and has not been signalled.
struct MissingFlag {
  Operation *op;
  const Wait *wait;
  int64_t index;
};

class CallHistory {
public:
  explicit CallHistory(const Program &program);

  size_t getNumEnded(int rank, int stream) const {
    return ranks[rank].stepEnds[stream].size() - 1;
  }

  /// Starts the next step of a stream, whose events have all happened.
  void startStep(int rank, int stream, const Step &step);
  void endStep(int rank, int stream, const Step &step);

  /// Adds items to the rank's running launch, unless one of them waits for a
  /// flag that no item so far has signalled.
  llvm::Expected<std::optional<MissingFlag>>
  tryAddItems(int rank, const Kernel &kernel, ArrayRef<Item> items);

  /// Checks the accesses, once every step has ended.
  llvm::Error checkRaces();

  int64_t getLinkBytes() const;

private:
  class ItemLinker;

  struct SentSignal {
    Operation *op = nullptr;
    /// The moment that it publishes.
    Moment published;
  };

  struct RankHistory {
    /// Both streams begin with the start of the call.
    std::array<std::vector<Moment>, kNumStreams> stepEnds;
    /// The start of each stream's running step, and the ends of its items.
    std::array<std::vector<Moment>, kNumStreams> running;
    std::vector<SentSignal> signals;
    /// The moment after all the signals of each box that a wait has named.
    DenseMap<std::pair<const Wait *, SmallVector<int64_t, 4>>, Moment> joins;
    /// The moment after both of two others. Items that wait alike share it.
    DenseMap<std::pair<Moment, Moment>, Moment> meets;
    /// The accesses to each buffer.
    std::vector<std::vector<Footprint>> footprints;
    int64_t receivedBytes = 0;
  };

  void addFootprint(int owner, const Footprint &footprint) {
    ranks[owner].footprints[footprint.buffer].push_back(footprint);
  }

  /// Finds the moment that each wait of `item` follows.
  llvm::Expected<std::optional<MissingFlag>> joinWaits(int rank,
                                                       const Item &item);

  llvm::Error checkWithinCall(int owner, Moment callEnd) const;
  /// The buffers of `owner` that share bytes, and are not used one after the
  /// other with the end of a step in between.
  std::vector<std::pair<unsigned, unsigned>> findRivals(int owner) const;
  llvm::Error checkRaces(int owner, ArrayRef<Footprint> footprints);
  Remark describe(const Footprint &footprint, int owner,
                  StringRef problem = "") const;

  const Program &program;
  Ordering ordering;
  std::vector<RankHistory> ranks;
};

} // namespace mlir::pkb::sim

#endif // PKB_SIMULATOR_CALLHISTORY_H
