//===- Sender.h - The sending half of a channel -----------------*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_SENDER_H
#define PKB_CONVERSION_GRAPHTOTILE_SENDER_H

#include "Channel.h"

namespace mlir::pkb {

/// Emits one send, chunk by chunk, as Channel.h draws it.
class Sender {
public:
  /// `ready` has the announcements of its receivers, if it puts.
  Sender(const Channel &channel, const Channel::Feed &feed, tile::FlagsOp ready,
         bool isPaced);

  /// Has this rank's part go to `results`, in place of the channel.
  void deliverOwnPartTo(ArrayRef<Storage> results) {
    ownTargets.assign(results.begin(), results.end());
  }

  const Links &getLinks() const { return links; }

  /// The members that get some of the sent tensor's `chunk`.
  Span getTargets(Emitter &b, const Footprint &chunk);

  void awaitRoom(Emitter &b, Span targets);
  void write(Emitter &b, Value tile, const Box &box, Span targets);
  void pace(Emitter &b, const Footprint &chunk, Span targets);
  /// The same for an `item` of a phase that pulls.
  void pacePull(Emitter &b, const Footprint &item);
  /// What must come between writing and signalling, if it signals.
  std::optional<tile::FenceKind> getFence() const;
  void signal(Emitter &b, const Footprint &chunk, Span targets);

  /// A relay serves one member after another, so its items are the chunks of
  /// each. `body` takes the chunk's item in the phase's own order.
  int64_t countRelayItems();
  void forRelayItem(Emitter &b, Int item,
                    function_ref<void(Int chunk, Int target)> body);

private:
  Peers getPeers(Emitter &b) { return {b, links, phase}; }
  /// Runs `body` on each of `targets` that the send does not skip.
  void forEachTarget(Emitter &b, Span targets, function_ref<void(Int)> body);
  /// Stores a `part` of what goes to `target` where that member reads it.
  void deliver(Emitter &b, Value tile, Box part, Int target, Value peer);
  /// The most members that a relay serves, and the most chunks of each.
  std::pair<int64_t, int64_t> measureRelay();

  const Channel &channel;
  const Links &links;
  const TileGrid &chunks;
  SendOp send;
  PhaseOp phase;
  tile::FlagsOp arrived, ready;
  bool isPaced;
  SmallVector<Storage, 0> ownTargets;
};

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_SENDER_H
