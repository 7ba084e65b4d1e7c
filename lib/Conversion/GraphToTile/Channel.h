//===- Channel.h - A tensor's way from its senders to receivers -*- C++ -*-===//
//
// A channel is a buffer in each receiver's workspace, which holds the received
// tensor. A reduction's has a slot for each member, combined in their order as
// they are read. The chunks are the tiles of a sending phase.
//
// Over peer memory, a sender puts a chunk into the receiver's buffer and then
// signals that chunk's flag there:
//
//   receiver: announce ......................... await(chunks)  read
//                 |                                    ^
//   sender:       +--> awaitRoom  write  signal -------+
//
// The announcement says that the receiver's earlier launches have ended, and
// with them all reads of this memory, by any program.
//
// A gather that is pulled stays in a buffer of its sender, which therefore
// needs no announcement, but must keep it until all receivers have let go:
//
//   receiver:            await(chunks)  read  release
//                              ^                 |
//   sender:   write  signal ---+ ............... +--> awaitEnd
//
// Over NCCL, a sender writes to its own workspace, and the plan moves the data
// between launches. What it does not keep itself waits in an outbox.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_CHANNEL_H
#define PKB_CONVERSION_GRAPHTOTILE_CHANNEL_H

#include "Declarations.h"
#include "Peers.h"

#include "pkb/Arrival.h"

namespace mlir::pkb {

/// The op that `send` is a half of and its place, as a user should read them.
std::string describe(SendOp send);

/// Declares `count` flags for each member of the groups of `links`.
tile::FlagsOp addFlags(Declarations &declarations, const Links &links,
                       const Twine &name, int64_t count);

/// The buffer, and the receiving half. `Sender` is the other.
class Channel {
public:
  /// One of the sends that fill the buffer.
  struct Feed {
    Links links;
    TileGrid chunks;
    /// Null if no receiver has to wait.
    tile::FlagsOp arrived;
  };

  /// A local channel may lie in a `result`, which its phase writes anyway.
  Channel(ArrayRef<SendOp> sends, const Storage *result,
          Declarations &declarations);

  /// Has a reduction take this rank's term from the `input` of its send.
  void takeOwnPartFrom(const Storage &input) { ownSource = input; }

  ArrayRef<Feed> getFeeds() const { return feeds; }
  /// Whether senders signal their chunks.
  bool hasFlags() const { return feeds.front().arrived != nullptr; }
  /// Whether senders write to other ranks, which must announce first.
  bool hasPuts() const { return send.getRoute() == Route::Peer && !isPulled(); }
  bool isPulled() const { return send.getPull(); }
  /// Whether `rank` gets anything.
  bool reaches(int64_t rank) const;
  /// Whether peers may still access the buffer of `rank` after its receivers
  /// have ended.
  bool outlastsReceivers(int64_t rank) const;
  /// The last kernel that sends or receives.
  KernelOp getLastKernel() const { return lastKernel; }

  /// The received tensor, the first slot of a reduction, or a pulled part.
  const Storage &getStorage() const { return storage; }
  /// Where a `member`'s link arrives, before it is joined to others.
  Storage getInbox(Int member) const;
  /// Whether what NCCL sends is not the sender's own part of the tensor.
  bool hasOutbox() const { return outbox.has_value(); }
  /// Where what goes to a `member` waits for NCCL.
  Storage getOutbox(Int member) const;

  /// This rank's place in its group.
  Int getMember(Emitter &b) const;

  /// Waits for a `footprint` of the received tensor, on behalf of `receiver`.
  /// If it is read through a `view`, sends that fill none of that are left out.
  /// Returns whether there was anything to wait for.
  bool await(Emitter &b, ReceiveOp receiver, const Footprint &footprint,
             ViewOp view = {}) const;
  Value read(Emitter &b, const Box &box) const;
  /// The member that an `item` of the receiving phase pulls from.
  Int getOwner(const Footprint &item) const;
  /// Tells that member, after a fence, that the item has read all it needs.
  void release(Emitter &b, const Footprint &item) const;
  /// Waits until no peer accesses this rank's buffer any more.
  void awaitEnd(Emitter &b) const;

private:
  void declareBuffer(ArrayRef<ReceiveOp> receivers, Declarations &declarations);
  void await(Emitter &b, const Feed &feed, PhaseOp phase,
             const Footprint &footprint) const;
  /// The terms of a reduction, in the group's order.
  SmallVector<Value> loadTerms(Emitter &b, const Box &box) const;

  mutable SendOp send;
  SmallVector<Feed, 0> feeds;
  KernelOp lastKernel;
  /// The phases that wait for every chunk.
  SmallVector<PhaseOp> wholeReaders;
  /// The tiles in which a part is pulled, and a flag for each and each member.
  std::optional<TileGrid> pulls;
  tile::FlagsOp released;
  Storage storage;
  std::optional<Storage> outbox, ownSource;
  /// The elements from one slot to the next.
  int64_t inboxElements = 0, outboxElements = 0;
};

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_CHANNEL_H
