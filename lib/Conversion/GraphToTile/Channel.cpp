//===- Channel.cpp - A tensor's way from its senders to receivers ---------===//

#include "Channel.h"

#include "pkb/Machine.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::pkb;

tile::BufferOp Declarations::addBuffer(Location loc, const Twine &name,
                                       tile::Space space,
                                       std::optional<int64_t> position,
                                       int64_t elements, Type element) {
  Builder builder(loc.getContext());
  return add<tile::BufferOp>(
      loc, name, tile::SpaceAttr::get(loc.getContext(), space),
      position ? builder.getI64IntegerAttr(*position) : IntegerAttr(),
      TypeAttr::get(MemRefType::get({elements}, element)));
}

std::string pkb::describe(SendOp send) {
  std::string text = send.getKind().value_or("hand-over").str();
  if (auto place = send.getLoc()->findInstanceOf<FileLineColLoc>())
    text += llvm::formatv(" at {0}:{1}:{2}",
                          llvm::sys::path::filename(place.getFilename()),
                          place.getLine(), place.getColumn());
  return text;
}

static bool shareKernel(Operation *a, Operation *b) {
  return a->getParentOfType<KernelOp>() == b->getParentOfType<KernelOp>();
}

static int64_t roundUpToVector(int64_t elements) {
  return llvm::divideCeilSigned(elements, hopper::kVectorElements) *
         hopper::kVectorElements;
}

Channel::Channel(SendOp send, Declarations &declarations, bool isPaced)
    : send(send), chunks(send), members(send.getGroupSize()), isPaced(isPaced) {
  if (pkb::getAxis(send)) {
    axis = *getAxis(send);
    part = send.getPartSize();
  }
  SmallVector<ReceiveOp> receivers = send.getReceivers();
  RankedTensorType type = send.getType().getTensor();
  storage.shape = llvm::to_vector(type.getShape());

  // TMA reads rows that start on 16 bytes.
  SmallVector<int64_t> padded = storage.shape;
  if (llvm::any_of(receivers,
                   [](ReceiveOp receive) {
                     return receive->getParentOfType<PhaseOp>().getAnchor() ==
                            Anchor::Gemm;
                   }) &&
      !send.sums() && type.getRank() == 2)
    padded.back() = roundUpToVector(padded.back());
  SmallVector<int64_t> products = getSuffixProducts(padded);
  storage.strides.assign(products.begin() + 1, products.end());
  slotElements = roundUpToVector(products.front());

  bool hasOutbox =
      send.getRoute() == Route::Nccl && pkb::getDelivery(send) == Delivery::Scatter;
  int64_t slots = send.sums() ? (hasOutbox ? 2 : 1) * members : 1;
  Location loc = send.getLoc();
  StringRef name = std::array{"local", "gather", "scatter", "all"}[static_cast<int>(getDelivery(send))];
  storage.buffer =
      declarations.addBuffer(loc, name, tile::Space::Workspace, std::nullopt,
                             slots * slotElements, type.getElementType());

  Builder builder(send.getContext());
  ArrayAttr groups;
  auto addFlags = [&](StringRef suffix, int64_t count) {
    return declarations.add<tile::FlagsOp>(
        loc, storage.buffer.getSymName() + suffix,
        builder.getI64IntegerAttr(count), groups, UnitAttr(),
        builder.getStringAttr(describe(send)));
  };
  auto phase = send->getParentOfType<PhaseOp>();
  if (send.getRoute() == Route::Peer) {
    groups = builder.getArrayAttr(
        llvm::map_to_vector(resolveGroups(send, send.getGroupsAttr()),
                            [&](ArrayRef<int64_t> group) -> Attribute {
                              return builder.getI64ArrayAttr(group);
                            }));
    ready = addFlags("_ready", 1);
    ready.setPrompt(true);
  }
  // On NCCL each phase is a launch of its own.
  auto program = storage.buffer.getParentOp();
  if (ready || (program.getTransport() == tile::Transport::Peer &&
                llvm::any_of(receivers, [&](ReceiveOp receive) {
                  return shareKernel(phase, receive);
                })))
    arrived = addFlags("_arrived", chunks.getItems());
}

//===----------------------------------------------------------------------===//
// The group
//===----------------------------------------------------------------------===//

Int Channel::getMember(Emitter &b) {
  if (send.isLocal())
    return 0;
  Value rank = tile::RankOp::create(b);
  if (!send.getGroups())
    return b.wrap(rank);
  return b.wrap(tile::LookupOp::create(b, rank, pkb::getMembers(send)));
}

Value Channel::getRank(Emitter &b, Int member) {
  if (!send.getGroups())
    return b.i32(member);
  SmallVector<int32_t> ranks, groupStarts(getWorldSize(send));
  for (ArrayRef<int64_t> group : resolveGroups(send, send.getGroupsAttr())) {
    for (int64_t rank : group)
      groupStarts[rank] = static_cast<int32_t>(ranks.size());
    llvm::append_range(ranks, group);
  }
  Int start =
      b.wrap(tile::LookupOp::create(b, tile::RankOp::create(b), groupStarts));
  return tile::LookupOp::create(b, b.i32(start + member), ranks);
}

Span Channel::getTargets(Emitter &b, const Footprint &chunk) {
  if (pkb::getDelivery(send) == Delivery::Scatter)
    return chunk[axis].getPieces(part);
  return hasPuts() ? Span::whole(members) : Span{getMember(b), 1, 1};
}

Storage Channel::getSlot(Int slot) const {
  Storage result = storage;
  result.offset = slot.widen() * slotElements;
  return result;
}

//===----------------------------------------------------------------------===//
// The sending half
//===----------------------------------------------------------------------===//

void Channel::announce(Emitter &b) {
  Span::whole(members).forEach(b, [&](Int member) {
    tile::SignalOp::create(b, ready.getSymName(), b.i32(getMember(b)),
                           getRank(b, member));
  });
}

void Channel::awaitRoom(Emitter &b, Span targets) {
  if (hasPuts())
    tile::WaitOp::create(b, ready.getSymName(), b.i32(targets.first),
                         b.i32(targets.size), ArrayRef<int32_t>{1});
}

void Channel::write(Emitter &b, Value tile, const Box &box, Span targets) {
  Int me = getMember(b);
  targets.forEach(b, [&](Int target) {
    Value peer = hasPuts() ? getRank(b, target) : Value();
    switch (pkb::getDelivery(send)) {
    case Delivery::Local:
      return storage.store(b, tile, box);
    case Delivery::All:
      return getSlot(me).store(b, tile, box, peer);
    case Delivery::Gather: {
      Box placed = box.shift(axis, me * part);
      if (part * members != storage.shape[axis])
        placed = placed.clip(b, axis, 0, storage.shape[axis]);
      auto put = [&] { storage.store(b, tile, placed, peer); };
      auto keep = [&] {
        for (const Storage &result : ownTargets)
          result.store(b, tile, placed);
      };
      return ownTargets.empty() ? put()
                                : b.when(b.equal(target, me), keep, put);
    }
    case Delivery::Scatter: {
      Box placed = box.shift(axis, 0 - target * part);
      if (targets.bound > 1)
        placed = placed.clip(b, axis, 0, part);
      Int slot =
          hasPuts() ? me : b.select(b.equal(target, me), me, members + target);
      return getSlot(slot).store(b, tile, placed, peer);
    }
    }
  });
}

Int Channel::countLinkBytes(Emitter &b, const Footprint &chunk, Span targets) {
  Int me = getMember(b), bytes = storage.buffer.getElementBytes();
  bool scatters = pkb::getDelivery(send) == Delivery::Scatter;
  for (auto [at, span] : llvm::enumerate(chunk)) {
    Int size = span.size;
    if (scatters && std::cmp_equal(at, axis))
      size = size - span.clip(me * part, (me + 1) * part).size;
    bytes = bytes * size.widen();
  }
  return scatters ? bytes
                  : bytes * (targets.size - targets.clip(me, me + 1).size);
}

void Channel::publish(Emitter &b, const Footprint &chunk, Span targets) {
  if (!hasFlags())
    return;
  if (isPaced && hasPuts())
    tile::PaceOp::create(b, b.i64(countLinkBytes(b, chunk, targets)));
  tile::FenceOp::create(b, hasPuts() ? tile::FenceKind::ReleaseSystem
                                     : tile::FenceKind::ReleaseDevice);
  Int flag = getMember(b);
  for (auto [span, size, count] :
       llvm::zip_equal(chunk, chunks.tile, chunks.counts))
    flag = flag * count + span.first / size;
  targets.forEach(b, [&](Int target) {
    tile::SignalOp::create(b, arrived.getSymName(), b.i32(flag),
                           hasPuts() ? getRank(b, target) : Value());
  });
}

//===----------------------------------------------------------------------===//
// The receiving half
//===----------------------------------------------------------------------===//

void Channel::awaitChunks(Emitter &b, Span senders,
                          const Footprint &footprint) {
  Footprint flags{senders};
  for (auto [span, size] : llvm::zip_equal(footprint, chunks.tile))
    flags.push_back(span.getPieces(size));

  Int first = 0;
  SmallVector<Value> counts;
  SmallVector<int32_t> strides;
  for (auto [span, stride] :
       llvm::zip_equal(flags, getSuffixProducts(chunks.counts))) {
    first = first + span.first * stride;
    if (span.size.getConstant() != 1) {
      counts.push_back(b.i32(span.size));
      strides.push_back(static_cast<int32_t>(stride));
    }
  }
  tile::WaitOp::create(b, arrived.getSymName(), b.i32(first), counts, strides);
}

bool Channel::await(Emitter &b, ReceiveOp receiver,
                    const Footprint &footprint) {
  if (!hasFlags() || (send.isLocal() && !shareKernel(send, receiver)))
    return false;

  Footprint sent = footprint;
  if (pkb::getDelivery(send) == Delivery::Gather) {
    Span senders = footprint[axis].getPieces(part);
    senders.forEach(b, [&](Int sender) {
      sent[axis] = footprint[axis].shift(0 - sender * part);
      if (senders.bound > 1)
        sent[axis] = sent[axis].clip(0, part);
      awaitChunks(b, {sender, 1, 1}, sent);
    });
    return true;
  }

  Value hasData;
  if (pkb::getDelivery(send) == Delivery::Scatter) {
    sent[axis] = footprint[axis].shift(getMember(b) * part);
    if (part * members != chunks.shape[axis]) {
      // Nobody sends the padding.
      sent[axis] = sent[axis].clip(0, chunks.shape[axis]);
      hasData = b.less(0, sent[axis].size);
    }
  }
  auto awaitAll = [&] { awaitChunks(b, Span::whole(members), sent); };
  hasData ? b.when(hasData, awaitAll) : awaitAll();
  return true;
}

Value Channel::read(Emitter &b, const Box &box) {
  if (!send.sums())
    return storage.load(b, box);
  // All loads come first, so that they are in flight together.
  auto terms = llvm::map_to_vector(llvm::seq(members), [&](int64_t slot) {
    return getSlot(slot).load(b, box);
  });
  Type type = terms.front().getType();
  Value sum;
  for (Value term : terms) {
    term = castTile(b, term, b.getF32Type());
    sum = sum ? arith::AddFOp::create(b, sum, term) : term;
  }
  return castTile(b, sum, getElementTypeOrSelf(type));
}
