//===- Sender.cpp - The sending half of a channel -------------------------===//

#include "Sender.h"

using namespace mlir;
using namespace mlir::pkb;

Sender::Sender(const Channel &channel, const Channel::Feed &feed,
               tile::FlagsOp ready, bool isPaced)
    : channel(channel), links(feed.links), chunks(feed.chunks),
      send(links.getSend()), phase(send->getParentOfType<PhaseOp>()),
      arrived(feed.arrived), ready(ready), isPaced(isPaced) {}

Span Sender::getTargets(Emitter &b, const Footprint &chunk) {
  Peers peers = getPeers(b);
  if (send.getRoute() == Route::Peer || channel.hasOutbox())
    return peers.getTargets(chunk);
  // NCCL copies one part to all, so it is written once, as this rank's own.
  return peers.getByRank([&](int64_t rank) {
    int64_t me = links.getMember(rank);
    return Interval{me, links.getTargets(rank).empty() ? me : me + 1};
  });
}

void Sender::forEachTarget(Emitter &b, Span targets,
                           function_ref<void(Int)> body) {
  targets.forEach(b, [&](Int target) {
    // A relay has no items for the part that it skips.
    if (!send.getSkipSelf() || phase.getAnchor() == Anchor::Relay)
      return body(target);
    b.when(b.negate(b.equal(target, getPeers(b).getMember())),
           [&] { body(target); });
  });
}

void Sender::awaitRoom(Emitter &b, Span targets) {
  if (ready)
    tile::WaitOp::create(b, ready.getSymName(), b.i32(targets.first),
                         b.i32(targets.size), ArrayRef<int32_t>{1});
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

void Sender::deliver(Emitter &b, Value tile, Box part, Int target, Value peer) {
  Peers peers = getPeers(b);
  Int me = peers.getMember();
  Storage inbox = channel.getInbox(me);
  if (send.getConcat()) {
    int64_t axis = send.getConcatAttr().getInt();
    part = part.shift(axis, peers.getPlaced(me, target).begin);
    if (!send.getSizes() && inbox.shape[axis] % links.getMembers() != 0)
      part = part.clip(b, axis, 0, inbox.shape[axis]);
  }
  auto put = [&] { inbox.store(b, tile, part, peer); };
  auto keep = [&] {
    for (const Storage &result : ownTargets)
      result.store(b, tile, part);
  };
  ownTargets.empty() ? put() : b.when(b.equal(target, me), keep, put);
}

void Sender::write(Emitter &b, Value tile, const Box &box, Span targets) {
  if (send.isLocal() && send.getInPlace())
    return;
  Peers peers = getPeers(b);
  Int me = peers.getMember();
  if (channel.isPulled()) {
    channel.getStorage().store(b, tile, box);
    for (const Storage &result : ownTargets)
      result.store(b, tile,
                   box.shift(send.getConcatAttr().getInt(),
                             peers.getPlaced(me, me).begin));
    return;
  }
  forEachTarget(b, targets, [&](Int target) {
    Box part = box;
    if (std::optional<int64_t> axis = links.getSentAxis()) {
      auto [begin, end] = peers.getSent(me, target);
      part = part.shift(*axis, 0 - begin);
      int64_t size = links.getSent(0, 0).size();
      if (send.getSizes())
        part = part.clip(b, *axis, 0, end - begin);
      else if (size % chunks.tile[*axis] != 0 && size < chunks.shape[*axis])
        part = part.clip(b, *axis, 0, size);
    }
    if (!channel.hasOutbox())
      return deliver(b, tile, part, target,
                     channel.hasPuts() ? peers.getRank(target) : Value());

    Storage outbox = channel.getOutbox(target), inbox = channel.getInbox(me);
    auto post = [&] { outbox.store(b, tile, part); };
    if (send.getSkipSelf())
      return post();
    Value isOwn = b.equal(target, me);
    if (send.getConcat() || outbox.strides != inbox.strides)
      return b.when(isOwn, [&] { deliver(b, tile, part, me, nullptr); }, post);
    outbox.offset = b.select(isOwn, inbox.offset, outbox.offset);
    post();
  });
}

//===----------------------------------------------------------------------===//
// Publishing
//===----------------------------------------------------------------------===//

void Sender::pace(Emitter &b, const Footprint &chunk, Span targets) {
  if (!isPaced || !channel.hasPuts())
    return;
  Peers peers = getPeers(b);
  Int me = peers.getMember();
  std::optional<int64_t> axis = links.getSentAxis();
  Int bytes = tile::BufferOp(channel.getStorage().buffer).getElementBytes();
  for (auto [at, span] : llvm::enumerate(chunk))
    if (static_cast<int64_t>(at) != axis)
      bytes = bytes * span.size.widen();

  // How many indices of that axis, or else copies, go to other ranks.
  Value sent =
      b.forRange(0, targets.size, b.i32(0), [&](Int index, ValueRange sum) {
        Int target = targets.first + index, size = 1;
        if (axis) {
          auto [begin, end] = peers.getSent(me, target);
          size = chunk[*axis].clip(begin, end).size;
        }
        return Emitter::Values{
            b.i32(b.wrap(sum[0]) + b.select(b.equal(target, me), 0, size))};
      })[0];
  tile::PaceOp::create(b, b.i64(bytes * b.wrap(sent).widen()));
}

/// Each member loads as much as the others load from it, so it stands in for
/// them.
void Sender::pacePull(Emitter &b, const Footprint &item) {
  if (!isPaced)
    return;
  Int bytes = tile::BufferOp(channel.getStorage().buffer).getElementBytes();
  for (const Span &span : item)
    bytes = bytes * span.size.widen();
  Value isOwn = b.equal(channel.getOwner(item), channel.getMember(b));
  tile::PaceOp::create(b, b.i64(b.select(isOwn, 0, bytes)));
}

std::optional<tile::FenceKind> Sender::getFence() const {
  if (!arrived)
    return std::nullopt;
  return links.getSend().isLocal() ? tile::FenceKind::ReleaseDevice
                                   : tile::FenceKind::ReleaseSystem;
}

void Sender::signal(Emitter &b, const Footprint &chunk, Span targets) {
  if (!arrived)
    return;
  Peers peers = getPeers(b);
  Int flag = peers.getMember();
  for (auto [span, size, count] :
       llvm::zip_equal(chunk, chunks.tile, chunks.counts))
    flag = flag * count + span.first / size;
  forEachTarget(b, targets, [&](Int target) {
    tile::SignalOp::create(b, arrived.getSymName(), b.i32(flag),
                           send.isLocal() ? Value() : peers.getRank(target));
  });
}

//===----------------------------------------------------------------------===//
// Relaying
//===----------------------------------------------------------------------===//

std::pair<int64_t, int64_t> Sender::measureRelay() {
  int64_t turns = send.getTo() || send.getPairs() ? 1 : links.getMembers();
  turns -= send.getSkipSelf();
  if (!send.getSplit())
    return {turns, chunks.getItems()};

  int64_t axis = send.getSplitAttr().getInt(), tile = chunks.tile[axis];
  int64_t most = 1;
  for (int64_t from : llvm::seq(send.getSizes() ? links.getMembers() : 1)) {
    for (int64_t to : llvm::seq(links.getMembers())) {
      auto [begin, end] = links.getSent(from, to);
      most = std::max(most, llvm::divideCeilSigned(end, tile) - begin / tile);
    }
  }
  return {turns, most * (chunks.getItems() / chunks.counts[axis])};
}

int64_t Sender::countRelayItems() {
  auto [turns, items] = measureRelay();
  return turns * items;
}

/// A member reads the parts after its own in turn, so a sender serves the
/// members before it in turn.
void Sender::forRelayItem(Emitter &b, Int item,
                          function_ref<void(Int, Int)> body) {
  Peers peers = getPeers(b);
  int64_t items = measureRelay().second, members = links.getMembers();
  Span targets =
      peers.getByRank([&](int64_t rank) { return links.getTargets(rank); });
  Int me = peers.getMember(), chunk = item % items, target = targets.first;
  if (!send.getTo() && !send.getPairs())
    target = (me + (members - send.getSkipSelf()) - item / items) % members;

  Value isSent = b.less(0, targets.size);
  if (send.getSplit()) {
    // Items advance slowest along the split, so a part's are neighbours.
    int64_t axis = send.getSplitAttr().getInt(), tile = chunks.tile[axis];
    int64_t across = chunks.getItems() / chunks.counts[axis];
    auto [begin, end] = peers.getSent(me, target);
    chunk = chunk + begin / tile * across;
    Int first = max(chunk / across * tile, begin);
    isSent = b.both(isSent, b.less(first, min(end, chunks.shape[axis])));
  }
  b.when(isSent, [&] { body(chunk, target); });
}
