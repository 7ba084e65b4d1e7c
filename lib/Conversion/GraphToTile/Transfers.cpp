//===- Transfers.cpp - The messages of an exchange over NCCL --------------===//

#include "Transfers.h"

using namespace mlir;
using namespace mlir::pkb;

Exchange::Exchange(SendOp send, int64_t rank)
    : send(send), me(pkb::getMembers(send)[rank]) {
  for (ArrayRef<int64_t> ranks : resolveGroups(send, send.getGroupsAttr()))
    if (llvm::is_contained(ranks, rank))
      group.assign(ranks);
}

//===----------------------------------------------------------------------===//
// Where the data is
//===----------------------------------------------------------------------===//

/// `height` runs of `width` elements of a buffer, each a `pitch` after the
/// last.
struct TransferEmitter::Runs {
  bool isContiguous() const { return height == 1 || width == pitch; }
  int64_t getElements() const { return width * height; }

  FlatSymbolRefAttr buffer;
  int64_t offset, pitch, width, height;
};

TransferEmitter::Runs TransferEmitter::getPart(SendOp send, int64_t member) {
  auto [buffer, shape, strides, offset] = memory.getChannel(send).getStorage();
  auto name = FlatSymbolRefAttr::get(buffer);
  int64_t axis = *getAxis(send), part = send.getPartSize();
  int64_t size = std::min(part, shape[axis] - member * part);
  int64_t start = member * part * strides[axis];
  if (axis == 0 && shape.size() == 2)
    return {name, start, strides[0], shape[1], size};
  int64_t width = size * strides[axis];
  return {name, start, axis == 0 ? width : strides[axis - 1], width,
          llvm::product_of(ArrayRef(shape).take_front(axis))};
}

TransferEmitter::Runs TransferEmitter::getPacked(SendOp send, int64_t member) {
  Runs part = getPart(send, member);
  if (part.isContiguous())
    return part;
  int64_t slot = getPart(send, 0).getElements();
  tile::BufferOp &buffer = packing[send];
  if (!buffer)
    buffer = declarations.addBuffer(
        send.getLoc(), "packed", tile::Space::Workspace, std::nullopt,
        send.getGroupSize() * slot, getElementTypeOrSelf(send.getInput()));
  return {FlatSymbolRefAttr::get(buffer), member * slot, part.width, part.width,
          part.height};
}

TransferEmitter::Runs TransferEmitter::getInSlot(SendOp send, int64_t slot,
                                                 Interval elements) {
  Channel &channel = memory.getChannel(send);
  int64_t width = elements.end - elements.begin;
  return {FlatSymbolRefAttr::get(channel.getStorage().buffer),
          slot * channel.getSlotElements() + elements.begin, width, width, 1};
}

//===----------------------------------------------------------------------===//
// Steps
//===----------------------------------------------------------------------===//

Attribute TransferEmitter::getMessage(int64_t peer, Runs runs) {
  return tile::MessageAttr::get(b.getContext(), peer, runs.buffer, runs.offset,
                                runs.getElements());
}

Value TransferEmitter::transfer(SendOp send, ArrayRef<Attribute> sends,
                                ArrayRef<Attribute> receives, Value after) {
  return tile::TransferOp::create(b, send.getLoc(), b.getArrayAttr(sends),
                                  b.getArrayAttr(receives), after,
                                  describe(send));
}

Value TransferEmitter::copy(Runs from, Runs to, ValueRange after) {
  return tile::CopyOp::create(b, from.buffer.getValue(), from.offset,
                              from.pitch, to.buffer.getValue(), to.offset,
                              to.pitch, from.width, from.height, after);
}

Value TransferEmitter::gather(const Exchange &exchange, int64_t round,
                              Value after) {
  const auto &[send, group, me] = exchange;
  int64_t to = exchange.getMemberAt(-round), from = exchange.getMemberAt(round);
  Runs own = getPart(send, me), sent = getPacked(send, me);
  Runs part = getPart(send, from), received = getPacked(send, from);
  if (round == 1 && !own.isContiguous())
    copy(own, sent, after);
  Value arrived = transfer(send, getMessage(group[to], sent),
                           getMessage(group[from], received), after);
  return part.isContiguous() ? arrived : copy(received, part, {});
}

Value TransferEmitter::scatter(const Exchange &exchange, int64_t round,
                               Interval piece, Value after) {
  const auto &[send, group, me] = exchange;
  int64_t to = exchange.getMemberAt(round), from = exchange.getMemberAt(-round);
  int64_t stride = memory.getChannel(send).getStorage().strides.front();
  Interval elements{piece.begin * stride, piece.end * stride};
  Runs sent = getInSlot(send, exchange.getMembers() + to, elements);
  Runs received = getInSlot(send, from, elements);
  return transfer(send, getMessage(group[to], sent),
                  getMessage(group[from], received), after);
}

Value TransferEmitter::sendToAll(const Exchange &exchange, Value after) {
  SendOp send = exchange.send;
  Interval all{0, send.getType().getTensor().getNumElements()};
  SmallVector<Attribute> sends, receives;
  for (int64_t member : llvm::seq(exchange.getMembers())) {
    if (member == exchange.me)
      continue;
    int64_t peer = exchange.group[member];
    sends.push_back(getMessage(peer, getInSlot(send, exchange.me, all)));
    receives.push_back(getMessage(peer, getInSlot(send, member, all)));
  }
  return transfer(send, sends, receives, after);
}
