//===- Channel.h - A tensor's way from its senders to receivers -*- C++ -*-===//
//
// A channel is a buffer in each receiver's workspace. A gather's buffer is the
// whole tensor. A sum's has a slot for each member, added up in their order as
// it is read. The chunks are the tiles of the sending phase.
//
// Over peer memory, a sender puts a chunk into the receiver's buffer and then
// signals that chunk's flag there:
//
//   receiver: announce ......................... await(chunks)  read
//                 |                                    ^
//   sender:       +--> awaitRoom  write  publish ------+
//
// The announcement says that the receiver's earlier launches have ended, and
// with them all reads of this memory, by any program.
//
// Over NCCL, a sender writes to its own workspace, and the plan moves the data
// between launches.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_CHANNEL_H
#define PKB_CONVERSION_GRAPHTOTILE_CHANNEL_H

#include "Geometry.h"

#include "pkb/Arrival.h"

namespace mlir::pkb {

/// Adds members to a program, under names that are unique in it.
class Declarations {
public:
  explicit Declarations(tile::ProgramOp program) : symbols(program) {}

  tile::BufferOp addBuffer(Location loc, const Twine &name, tile::Space space,
                           std::optional<int64_t> position, int64_t elements,
                           Type element);

  template <typename Op, typename... Args>
  Op add(Location loc, const Twine &name, Args... args) {
    OpBuilder builder(loc.getContext());
    auto op = Op::create(builder, loc, builder.getStringAttr(name), args...);
    symbols.insert(op);
    return op;
  }

private:
  SymbolTable symbols;
};

/// The op that `send` is a half of and its place, as a user should read them.
std::string describe(SendOp send);

class Channel {
public:
  Channel(SendOp send, Declarations &declarations, bool isPaced);

  /// Has a gather write this rank's part to `results`, in place of its buffer.
  void deliverOwnPartTo(ArrayRef<Storage> results) {
    ownTargets.assign(results.begin(), results.end());
  }

  /// Whether senders signal their chunks.
  bool hasFlags() const { return arrived != nullptr; }
  /// Whether senders write to other ranks, which must announce first.
  bool hasPuts() const { return ready != nullptr; }

  /// The received tensor, or the first slot of a sum.
  const Storage &getStorage() const { return storage; }
  /// The elements from one slot of a sum to the next. A scatter over NCCL keeps
  /// what it will send in as many slots again, after those that it receives in.
  int64_t getSlotElements() const { return slotElements; }

  /// This rank's place in its group.
  Int getMember(Emitter &b);
  /// The members that get some of the sent tensor's `chunk`.
  Span getTargets(Emitter &b, const Footprint &chunk);

  void announce(Emitter &b);
  void awaitRoom(Emitter &b, Span targets);
  void write(Emitter &b, Value tile, const Box &box, Span targets);
  void publish(Emitter &b, const Footprint &chunk, Span targets);

  /// Waits for a `footprint` of the received tensor, on behalf of `receiver`.
  /// Returns whether there was anything to wait for.
  bool await(Emitter &b, ReceiveOp receiver, const Footprint &footprint);
  Value read(Emitter &b, const Box &box);

private:
  Value getRank(Emitter &b, Int member);
  Storage getSlot(Int slot) const;
  /// Waits for what `senders` send of a `footprint` of the sent tensor.
  void awaitChunks(Emitter &b, Span senders, const Footprint &footprint);
  /// The bytes of `chunk` that go to other ranks.
  Int countLinkBytes(Emitter &b, const Footprint &chunk, Span targets);

  SendOp send;
  TileGrid chunks;
  int64_t members, axis = 0, part = 0, slotElements = 0;
  bool isPaced;
  Storage storage;
  SmallVector<Storage, 0> ownTargets;
  tile::FlagsOp arrived, ready;
};

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_CHANNEL_H
