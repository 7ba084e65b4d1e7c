//===- Channel.cpp - A tensor's way from its senders to receivers ---------===//

#include "Channel.h"

#include "Combine.h"
#include "Places.h"

#include "pkb/Access.h"
#include "pkb/Machine.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace mlir::pkb;

std::string pkb::describe(SendOp send) {
  return describeAt(send.getKind().value_or("hand-over"), send.getLoc());
}

tile::FlagsOp pkb::addFlags(Declarations &declarations, const Links &links,
                            const Twine &name, int64_t count) {
  SendOp send = links.getSend();
  Builder builder(send.getContext());
  ArrayAttr groups;
  if (!send.isLocal())
    groups = builder.getArrayAttr(llvm::map_to_vector(
        links.getGroups(), [&](ArrayRef<int64_t> group) -> Attribute {
          return builder.getI64ArrayAttr(group);
        }));
  return declarations.add<tile::FlagsOp>(
      send.getLoc(), name, builder.getI64IntegerAttr(count), groups, UnitAttr(),
      builder.getStringAttr(describe(send)));
}

static KernelOp getKernel(Operation *op) {
  return op->getParentOfType<KernelOp>();
}

//===----------------------------------------------------------------------===//
// The buffer
//===----------------------------------------------------------------------===//

Channel::Channel(ArrayRef<SendOp> sends, const Storage *result,
                 Declarations &declarations)
    : send(sends.front()), lastKernel(getKernel(send)) {
  for (SendOp each : sends)
    feeds.push_back({Links(each), TileGrid(each), nullptr});
  SmallVector<ReceiveOp> receivers = send.getReceivers();
  if (result)
    storage = *result;
  else
    declareBuffer(receivers, declarations);

  bool isReadInKernel = false;
  for (ReceiveOp receive : receivers) {
    isReadInKernel |= getKernel(receive) == getKernel(send);
    if (lastKernel->isBeforeInBlock(getKernel(receive)))
      lastKernel = getKernel(receive);
    if (hasPuts() && isReadWhole(receive))
      wholeReaders.push_back(receive->getParentOfType<PhaseOp>());
  }
  // On NCCL each phase is a launch of its own.
  auto program = storage.buffer.getParentOp();
  if (send.getRoute() == Route::Peer ||
      (isReadInKernel && program.getTransport() != tile::Transport::Nccl))
    for (Feed &feed : feeds)
      feed.arrived = addFlags(declarations, feed.links,
                              storage.buffer.getSymName() + "_arrived",
                              feed.chunks.getItems());
  if (isPulled()) {
    pulls.emplace(findPullingPhase(send));
    pulls->counts[*send.getConcat()] /= send.getGroupSize();
    released =
        addFlags(declarations, feeds.front().links,
                 storage.buffer.getSymName() + "_released", pulls->getItems());
  }
}

/// Rounds up so that the next elements start on 16 bytes, and on a vector.
static int64_t roundUpToVector(int64_t elements, Type element) {
  int64_t unit = hopper::kVectorElements;
  if (element.getIntOrFloatBitWidth() <= 8)
    unit *= 2;
  return llvm::divideCeilSigned(elements, unit) * unit;
}

static StringRef getBufferName(SendOp send) {
  if (send.isLocal())
    return "local";
  if (send.getSplit())
    return send.getConcat() ? "all_to_all" : "scatter";
  return send.getConcat() ? "gather" : "all";
}

void Channel::declareBuffer(ArrayRef<ReceiveOp> receivers,
                            Declarations &declarations) {
  RankedTensorType type =
      isPulled() ? send.getInput().getType() : send.getType().getTensor();
  Type element = getElementTypeOrSelf(send.getInput());
  auto layOut = [&](Storage &slot, ArrayRef<int64_t> shape, bool padsRows) {
    slot.shape.assign(shape);
    SmallVector<int64_t> padded(shape);
    if (padsRows)
      padded.back() = roundUpToVector(padded.back(), element);
    SmallVector<int64_t> products = getSuffixProducts(padded);
    slot.strides.assign(products.begin() + 1, products.end());
    return roundUpToVector(products.front(), element);
  };

  auto isReadByTMA = [](ReceiveOp receive) {
    return feedsTensorCores(receive);
  };
  inboxElements =
      layOut(storage, type.getShape(),
             type.getRank() >= 2 && llvm::any_of(receivers, isReadByTMA));
  int64_t members = send.getGroupSize();
  int64_t elements = inboxElements * (send.sums() ? members : 1);
  if (send.getRoute() == Route::Nccl && (send.getSplit() || send.getPairs())) {
    outboxElements =
        layOut(outbox.emplace(), feeds.front().links.getPartShape(), false);
    outbox->offset = elements;
    elements += outboxElements * (send.getSplit() ? members : 1);
  }
  storage.buffer =
      declarations.addBuffer(send.getLoc(), getBufferName(send),
                             tile::Space::Workspace, {}, elements, element);
  if (outbox)
    outbox->buffer = storage.buffer;
}

Storage Channel::getInbox(Int member) const {
  Storage slot = storage;
  if (send.sums())
    slot.offset = member.widen() * inboxElements;
  return slot;
}

Storage Channel::getOutbox(Int member) const {
  Storage slot = *outbox;
  if (send.getSplit())
    slot.offset = slot.offset + member.widen() * outboxElements;
  return slot;
}

bool Channel::reaches(int64_t rank) const {
  return llvm::any_of(
      feeds, [&](const Feed &feed) { return feed.links.receives(rank); });
}

bool Channel::outlastsReceivers(int64_t rank) const {
  if (isPulled())
    return true;
  return hasPuts() && reaches(rank) &&
         llvm::none_of(wholeReaders,
                       [&](PhaseOp phase) { return phase.runsOn(rank); });
}

Int Channel::getMember(Emitter &b) const {
  return Peers(b, feeds.front().links).getMember();
}

//===----------------------------------------------------------------------===//
// Waiting
//===----------------------------------------------------------------------===//

/// Waits for what `senders` send of a `footprint` of their tensors.
static void awaitChunks(Emitter &b, const Channel::Feed &feed, Span senders,
                        const Footprint &footprint) {
  Footprint flags{senders};
  for (auto [span, size] : llvm::zip_equal(footprint, feed.chunks.tile))
    flags.push_back(span.getPieces(size));

  Int first = 0;
  SmallVector<Value> counts;
  SmallVector<int32_t> strides;
  for (auto [span, stride] :
       llvm::zip_equal(flags, getSuffixProducts(feed.chunks.counts))) {
    first = first + span.first * stride;
    if (span.size.getConstant() != 1) {
      counts.push_back(b.i32(span.size));
      strides.push_back(static_cast<int32_t>(stride));
    }
  }
  tile::WaitOp::create(b, tile::FlagsOp(feed.arrived).getSymName(),
                       b.i32(first), counts, strides);
}

void Channel::await(Emitter &b, const Feed &feed, PhaseOp phase,
                    const Footprint &footprint) const {
  const Links &links = feed.links;
  Peers peers(b, links, phase);
  bool isUneven = send.getSizes().has_value();

  // Follows the link from the first of `senders` back, as all theirs go alike.
  auto awaitLinks = [&](Span senders) {
    Footprint sent = footprint;
    Value hasData = b.less(0, senders.size);
    if (std::optional<int64_t> axis = links.getPlacedAxis()) {
      auto [begin, end] = peers.getPlaced(senders.first, peers.getMember());
      if (isUneven || !sent[*axis].liesInOnePiece(send.getPartSize()))
        sent[*axis] = sent[*axis].clip(begin, end);
      sent[*axis] = sent[*axis].shift(0 - begin);
    }
    if (std::optional<int64_t> axis = links.getSentAxis()) {
      Span &span = sent[*axis];
      span = span.shift(peers.getSent(senders.first, peers.getMember()).begin);
      // Nobody sends padding.
      int64_t size = feed.chunks.shape[*axis];
      bool isPadded = !isUneven && size % links.getMembers() != 0;
      if (isPadded)
        span = span.clip(0, size);
      if (isUneven || isPadded)
        hasData = b.both(hasData, b.less(0, span.size));
    }
    b.when(hasData, [&] { awaitChunks(b, feed, senders, sent); });
  };

  auto awaitSenders = [&](Span senders) {
    if (!send.getConcat() && !links.hasGapsInSources())
      return awaitLinks(senders);
    senders.forEach(b, [&](Int sender) {
      auto awaitOne = [&] { awaitLinks({sender, 1, 1}); };
      links.hasGapsInSources() ? b.when(peers.isSender(sender), awaitOne)
                               : awaitOne();
    });
  };

  Span senders = peers.getSources(footprint);
  // A GEMM never asks for the part that it has as `own`.
  if (!send.getSkipSelf() || (phase && !send.sums()))
    return awaitSenders(senders);
  Int me = peers.getMember();
  awaitSenders(senders.clip(0, me));
  awaitSenders(senders.clip(me + 1, links.getMembers()));
}

/// Whether `links` may bring some rank an element that `view` shows.
static bool mayFill(const Links &links, ViewOp view) {
  std::optional<int64_t> axis = links.getSend().getConcat();
  if (!axis)
    return true;
  int64_t first = view.getOffsets()[*axis], last = view.getLastIndex(*axis);
  return llvm::any_of(llvm::seq(links.getRanks()), [&](int64_t rank) {
    return llvm::any_of(links.getSources(rank).getNumbers(), [&](int64_t from) {
      Interval placed = links.getPlaced(from, links.getMember(rank));
      return placed.begin <= last && first < placed.end;
    });
  });
}

bool Channel::await(Emitter &b, ReceiveOp receiver, const Footprint &footprint,
                    ViewOp view) const {
  if (!hasFlags() || (send.isLocal() && getKernel(send) != getKernel(receiver)))
    return false;
  for (const Feed &feed : feeds)
    if (!view || mayFill(feed.links, view))
      await(b, feed, receiver->getParentOfType<PhaseOp>(), footprint);
  return true;
}

void Channel::awaitEnd(Emitter &b) const {
  if (isPulled()) {
    Int me = getMember(b);
    int64_t items = pulls->getItems();
    for (Span others :
         {Span{0, me, send.getGroupSize()},
          Span::whole(send.getGroupSize()).clip(me + 1, send.getGroupSize())})
      tile::WaitOp::create(b, tile::FlagsOp(released).getSymName(),
                           b.i32(others.first * items),
                           b.i32(others.size * items), ArrayRef<int32_t>{1});
    return;
  }
  for (const Feed &feed : feeds)
    await(b, feed, nullptr, llvm::map_to_vector<2>(storage.shape, Span::whole));
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

SmallVector<Value> Channel::loadTerms(Emitter &b, const Box &box) const {
  auto members = llvm::seq(send.getGroupSize());
  if (!ownSource)
    return llvm::map_to_vector(
        members, [&](int64_t member) { return getInbox(member).load(b, box); });

  // Each load is from one of two buffers. An empty window skips the other,
  // where a branch would keep the loads from being in flight together.
  Int me = getMember(b);
  Storage part = *ownSource;
  int64_t axis = send.getSplitAttr().getInt();
  int64_t size = send.getPartSize(), whole = part.shape[axis];
  part.offset = me.widen() * (size * part.strides[axis]);
  Value own = part.load(b, whole == size * send.getGroupSize()
                               ? box
                               : box.clip(b, axis, 0, whole - me * size));
  return llvm::map_to_vector(members, [&](int64_t member) -> Value {
    Value isOwn = b.equal(me, member);
    Box wanted = box;
    wanted.isInside =
        box.isInside ? b.both(box.isInside, b.negate(isOwn)) : b.negate(isOwn);
    Value mask = widenTile(b, isOwn, cast<RankedTensorType>(own.getType()));
    return arith::SelectOp::create(b, mask, own,
                                   getInbox(member).load(b, wanted));
  });
}

Int Channel::getOwner(const Footprint &item) const {
  return item[*send.getConcat()].first / send.getPartSize();
}

void Channel::release(Emitter &b, const Footprint &item) const {
  Peers peers(b, feeds.front().links);
  Int flag = peers.getMember();
  for (auto [span, size, count] :
       llvm::zip_equal(item, pulls->tile, pulls->counts))
    flag = flag * count + span.first / size % count;
  tile::SignalOp::create(b, tile::FlagsOp(released).getSymName(), b.i32(flag),
                         peers.getRank(getOwner(item)));
}

Value Channel::read(Emitter &b, const Box &box) const {
  if (isPulled()) {
    int64_t axis = send.getConcatAttr().getInt(), part = send.getPartSize();
    Int owner = box.origin[axis] / part;
    return storage.load(b, box.shift(axis, 0 - owner * part),
                        Peers(b, feeds.front().links).getRank(owner));
  }
  if (!send.sums())
    return storage.load(b, box);
  // All loads come first, so that they are in flight together.
  SmallVector<Value> terms = loadTerms(b, box);
  Type element = send.getType().getTensor().getElementType();
  Type wide = getAccumulatorType(element);
  Value result;
  for (Value term : terms) {
    term = castTile(b, term, wide);
    result = result ? combine(b, *send.getReduction(), result, term) : term;
  }
  if (send.getReduction() == Reduction::Mean) {
    Value count = arith::ConstantOp::create(
        b, b.getFloatAttr(wide, static_cast<double>(terms.size())));
    result = arith::DivFOp::create(
        b, result,
        widenTile(b, count, cast<RankedTensorType>(result.getType())));
  }
  return castTile(b, result, element);
}
