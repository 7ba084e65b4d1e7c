//===- Memory.cpp - Where a fused graph's tensors live --------------------===//

#include "Memory.h"

using namespace mlir;
using namespace mlir::pkb;

Memory::Memory(func::FuncOp function, Declarations &declarations,
               bool isPaced) {
  declareSignature(function, declarations);
  function.walk([&](SendOp send) {
    if (!channelOfSend.contains(send))
      openChannel(send, declarations, isPaced);
  });
}

void Memory::declareSignature(func::FuncOp function,
                              Declarations &declarations) {
  auto declare = [&](Value value, tile::Space space, int64_t index,
                     ArrayRef<int64_t> ranks) {
    auto type = cast<RankedTensorType>(value.getType());
    tile::BufferOp buffer = declarations.addBuffer(
        value.getLoc(), stringifySpace(space) + Twine(index), space, index,
        type.getNumElements(), type.getElementType());
    if (std::ssize(ranks) != getWorldSize(function))
      buffer.setRanks(ranks);
    SmallVector<int64_t> products = getSuffixProducts(type.getShape());
    return Storage{buffer, llvm::to_vector(type.getShape()),
                   llvm::to_vector(llvm::drop_begin(products)), 0};
  };
  for (unsigned index : llvm::seq(function.getNumArguments()))
    arguments.push_back(declare(function.getArgument(index),
                                tile::Space::Argument, index,
                                getArgumentRanks(function, index)));
  for (OpOperand &use : function.front().getTerminator()->getOpOperands()) {
    auto outer = cast<OpResult>(use.get());
    Operation &yield = cast<KernelOp>(outer.getOwner()).getBody()->back();
    auto result = cast<OpResult>(yield.getOperand(outer.getResultNumber()));
    Value root =
        cast<PhaseOp>(result.getOwner()).getRoot(result.getResultNumber());
    auto overwrite = getYieldedValue(result).getDefiningOp<OverwriteOp>();
    unsigned index = use.getOperandNumber();
    Storage &storage = results[result].emplace_back(
        declare(overwrite ? overwrite : root, tile::Space::Result, index,
                getResultRanks(function, index)));
    if (overwrite)
      storage.buffer.setUpdates(
          tile::BufferOp(getStorage(overwrite.getTarget()).buffer)
              .getSymName());
  }
}

void Memory::openChannel(SendOp send, Declarations &declarations,
                         bool isPaced) {
  SmallVector<ReceiveOp> receivers = send.getReceivers();
  Value holder = send.getInPlace() ? findHoldingResult(send) : nullptr;
  Channel &channel = channels.emplace_back(
      receivers.empty() ? SmallVector<SendOp, 1>{send}
                        : receivers.front().getSenders(),
      holder ? getResults(holder).data() : nullptr, declarations);
  for (const Channel::Feed &feed : channel.getFeeds()) {
    channelOfSend[feed.links.getSend()] = &channel;
    senders.try_emplace(feed.links.getSend(), channel, feed,
                        channel.hasPuts()
                            ? getReady(channel, feed.links, declarations)
                            : nullptr,
                        isPaced);
  }

  if (send.getInPlace() && !holder)
    getSender(send).deliverOwnPartTo(
        getResults(findReturningPhase(send).getResult(0)));
  if (send.getSkipSelf() && send.sums())
    channel.takeOwnPartFrom(getStorage(send.getInput()));
  if (llvm::any_of(llvm::seq(getWorldSize(send)), [&](int64_t rank) {
        return channel.outlastsReceivers(rank);
      }))
    handshakes[channel.getLastKernel()].lingering.push_back(&channel);
}

tile::FlagsOp Memory::getReady(const Channel &channel, const Links &links,
                               Declarations &declarations) {
  auto &announcements =
      handshakes[links.getSend()->getParentOfType<KernelOp>()].announcements;
  auto *shared = llvm::find_if(announcements, [&](const auto &announcement) {
    return announcement.sends.front()->getGroups() == links.getGroups();
  });
  if (shared == announcements.end()) {
    shared = &announcements.emplace_back();
    tile::BufferOp buffer = channel.getStorage().buffer;
    shared->ready =
        addFlags(declarations, links, buffer.getSymName() + "_ready", 1);
    shared->ready.setPrompt(true);
  }
  shared->sends.push_back(&links);
  return shared->ready;
}

const Storage &Memory::getStorage(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value))
    return arguments[argument.getArgNumber()];
  return getChannel(value.getDefiningOp<ReceiveOp>()).getStorage();
}
