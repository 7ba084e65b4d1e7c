//===- Ring.cpp - How the roles of a block hand work on -------------------===//

#include "Ring.h"

#include "Sinks.h"

using namespace mlir;
using namespace mlir::pkb;

std::optional<Courier> Courier::hire(KernelEmitter &b, PhaseOp phase) {
  if (llvm::none_of(phase.getOps<SendOp>(), [&](SendOp send) {
        return b.memory.getChannel(send).hasFlags();
      }))
    return std::nullopt;
  return Courier(b, phase);
}

void Courier::handOver(Int &turn) const {
  stored.awaitEmpty(turn);
  stored.markFull(turn);
  turn = stored.next(turn);
}

void Courier::emit(Value queue) const {
  Value turn;
  b.work(Job::Courier, 1, queue, turn,
         [&](Int item, MutableArrayRef<Int> turns) {
           stored.awaitFull(turns[0]);
           Sinks(b, phase, locateItem(b, phase, item)).publish();
           stored.markEmpty(turns[0]);
           turns[0] = stored.next(turns[0]);
         });
}
