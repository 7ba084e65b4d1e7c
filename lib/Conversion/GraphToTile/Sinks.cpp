//===- Sinks.cpp - Where the roots of a phase go --------------------------===//

#include "Sinks.h"

#include "Expression.h"
#include "Indexing.h"

using namespace mlir;
using namespace mlir::pkb;

Sinks::Sinks(KernelEmitter &b, PhaseOp phase, const Footprint &item,
             std::optional<Int> target)
    : b(b), phase(phase), item(item) {
  TileGrid grid(phase);
  for (OpResult result : phase.getResults()) {
    Sink &sink = sinks.emplace_back();
    sink.map = IndexMap::toRoot(phase, result.getResultNumber());
    sink.chunk = sink.map.apply(item);
    for (auto [span, axis] :
         llvm::zip_equal(sink.chunk, phase.getFrame(result.getResultNumber())))
      if (axis >= 0 && sink.map.axes[axis] < 0)
        span.first = item[axis].first / grid.tile[axis];

    sink.results = b.memory.getResults(result);
    if (auto send = getYieldedValue(result).getDefiningOp<SendOp>()) {
      sink.sender = &b.memory.getSender(send);
      sink.targets =
          target ? Span{*target, 1, 1} : sink.sender->getTargets(b, sink.chunk);
    }
  }
}

void Sinks::awaitRoom() {
  for (Sink &sink : sinks)
    if (sink.sender)
      sink.sender->awaitRoom(b, sink.targets);
}

void Sinks::write(ArrayRef<unsigned> results, Expression &expression) {
  // No load could be moved in front of a store later.
  auto tiles = llvm::map_to_vector(results, [&](unsigned result) {
    return expression.follow(sinks[result].map).evaluate(phase.getRoot(result));
  });
  for (auto [result, tile] : llvm::zip_equal(results, tiles))
    write(result, tile, expression.getBox());
}

void Sinks::write(Expression &expression) {
  write(llvm::to_vector(llvm::seq(phase.getNumResults())), expression);
}

void Sinks::write(unsigned result, Value tile, const Box &box) {
  if (std::exchange(needsRoom, false))
    awaitRoom();
  Sink &sink = sinks[result];
  Box placed = sink.map.apply(box);
  for (auto [axis, index] : llvm::enumerate(placed.origin))
    if (!llvm::is_contained(sink.map.axes, static_cast<int64_t>(axis)))
      index = sink.chunk[axis].first;
  if (sink.sender)
    sink.sender->write(b, tile, placed, sink.targets);
  Value yielded = getYieldedValue(phase.getResult(result));
  for (const Storage &storage : sink.results) {
    if (auto overwrite = yielded.getDefiningOp<OverwriteOp>())
      emitOverwrite(b, overwrite, tile, placed, storage.buffer);
    else
      storage.store(b, tile, placed);
  }
}

void Sinks::publish() {
  // One fence serves all sends, if its scope is the widest that they need.
  std::optional<tile::FenceKind> fence;
  for (Sink &sink : sinks) {
    if (!sink.sender || !sink.sender->getFence())
      continue;
    sink.sender->pace(b, sink.chunk, sink.targets);
    if (fence != tile::FenceKind::ReleaseSystem)
      fence = sink.sender->getFence();
  }
  SmallVector<const Channel *> pulled;
  for (ReceiveOp receive : phase.getOps<ReceiveOp>()) {
    if (SendOp send = receive.getSender(); send.getPull()) {
      b.memory.getSender(send).pacePull(b, item);
      pulled.push_back(&b.memory.getChannel(send));
      fence = tile::FenceKind::ReleaseSystem;
    }
  }
  if (!fence)
    return;
  tile::FenceOp::create(b, *fence);
  for (Sink &sink : sinks)
    if (sink.sender)
      sink.sender->signal(b, sink.chunk, sink.targets);
  for (const Channel *channel : pulled)
    channel->release(b, item);
}
