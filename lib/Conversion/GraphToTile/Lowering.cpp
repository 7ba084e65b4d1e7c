//===- Lowering.cpp - What the parts of the lowering to tiles share -------===//

#include "Lowering.h"

#include "pkb/Access.h"
#include "pkb/Machine.h"

using namespace mlir;
using namespace mlir::pkb;

KernelEmitter::KernelEmitter(tile::KernelOp kernel, Memory &memory)
    : Emitter(kernel.getLoc(), kernel.getContext()), memory(memory),
      kernel(kernel) {
  createBlock(&kernel.getBodyRegion(), {}, {getI32Type(), getI32Type()},
              {getLoc(), getLoc()});
}

void KernelEmitter::moveToDeclarations() {
  if (roles.empty())
    setInsertionPointToEnd(kernel.getBody());
  else
    setInsertionPoint(roles.begin()->second);
}

void KernelEmitter::startPhase(PhaseOp phase) {
  current = phase;
  setLoc(phase ? phase.getLoc() : kernel.getLoc());
}

Value KernelEmitter::addQueue(int64_t count) {
  moveToDeclarations();
  Int begin = max(wrap(kernel.getBody()->getArgument(0)) - items, 0);
  Int end = min(wrap(kernel.getBody()->getArgument(1)) - items, count);
  if (current && current.getRanks()) {
    SmallVector<int32_t> runs(getWorldSize(current));
    for (int32_t rank : current.getRanksAttr().asArrayRef())
      runs[rank] = 1;
    end = end * lookUpByRank(*this, runs);
  }
  items += count;
  Value first = i32(begin), last = i32(end);
  Value queue = tile::QueueOp::create(*this, tile::Schedule::Strided, first,
                                      last, IntegerAttr());
  queueSizes[queue] = count;
  return queue;
}

void KernelEmitter::work(Job job, int64_t warps, Value queue,
                         MutableArrayRef<Value> counters,
                         function_ref<void(Int, MutableArrayRef<Int>)> body) {
  InsertionGuard guard(*this);
  if (!roles.contains(job)) {
    if (auto next = roles.upper_bound(job); next != roles.end())
      setInsertionPoint(next->second);
    else
      setInsertionPointToEnd(kernel.getBody());
    tile::RoleKind kind = job == Job::Load      ? tile::RoleKind::Load
                          : job == Job::Compute ? tile::RoleKind::Compute
                                                : tile::RoleKind::Communicate;
    roles[job] =
        tile::RoleOp::create(*this, kind, warps, IntegerAttr(), IntegerAttr());
    roles[job].getBodyRegion().emplaceBlock();
  }

  setInsertionPointToEnd(roles[job].getBody());
  Values inits = llvm::map_to_vector(
      counters, [&](Value counter) { return counter ? counter : i32(0); });
  auto loop =
      tile::WorkOp::create(*this, ValueRange(inits).getTypes(), queue, inits);
  Block *block = createBlock(&loop.getBodyRegion());
  Int item = wrap(block->addArgument(getI32Type(), getLoc()));
  SmallVector<Int> carried = llvm::map_to_vector(inits, [&](Value init) {
    return wrap(block->addArgument(init.getType(), getLoc()));
  });
  body(item, carried);
  tile::YieldOp::create(
      *this, llvm::map_to_vector(carried, [&](Int next) { return i32(next); }));
  llvm::copy(loop.getResults(), counters.begin());
}

void KernelEmitter::work(Job job, int64_t warps, Value queue,
                         function_ref<void(Int)> body) {
  work(job, warps, queue, {},
       [&](Int item, MutableArrayRef<Int>) { body(item); });
}

void KernelEmitter::interleave(ArrayRef<PhaseOp> phases) {
  struct Turn {
    tile::WorkOp loop;
    int64_t inRound, inPart, parts, delay;
  };
  Job job = getJob(phases.front());
  auto loops = llvm::to_vector(roles[job].getOps<tile::WorkOp>());
  SmallVector<Turn> turns;
  int64_t delay = 0, rounds = 0, slots = 0;
  for (auto [each, loop] :
       llvm::zip_equal(phases, ArrayRef(loops).take_back(phases.size()))) {
    PhaseOp phase = each;
    int64_t inRound = phase.getRoundAttr()[0], inPart = phase.getRoundAttr()[1];
    int64_t count = queueSizes.at(loop->getOperand(0));
    int64_t parts = llvm::divideCeilSigned(count, inPart);
    delay += static_cast<int64_t>(phase.getLag().value_or(0));
    turns.push_back({loop, inRound, inPart, parts, delay});
    rounds = std::max(rounds, delay + inPart / inRound);
    slots += parts * inRound;
    items -= count;
  }

  auto takeTurn = [&](Turn turn, Int round, Int slot) {
    Int item = slot / turn.inRound * turn.inPart + round * turn.inRound +
               slot % turn.inRound;
    when(less(item, queueSizes.at(turn.loop.getQueue())), [&] {
      Block *body = turn.loop.getBody();
      body->getArgument(0).replaceAllUsesWith(i32(item));
      for (Operation &op :
           llvm::make_early_inc_range(body->without_terminator()))
        op.moveBefore(getInsertionBlock(), getInsertionPoint());
    });
  };
  work(job, getWarps(phases[0]), addQueue(rounds * slots), [&](Int item) {
    Int slot = item % slots;
    for (Turn turn : turns) {
      Int round = item / slots - turn.delay;
      auto isBelow = [&](Int index, int64_t end) {
        return both(less(-1, index), less(index, end));
      };
      when(both(isBelow(slot, turn.parts * turn.inRound),
                isBelow(round, turn.inPart / turn.inRound)),
           [&] { takeTurn(turn, round, slot); });
      slot = slot - turn.parts * turn.inRound;
    }
  });
  for (Turn turn : turns) {
    Operation *queue = turn.loop.getQueue().getDefiningOp();
    turn.loop.erase();
    queue->erase();
  }
}

int64_t pkb::getWarps(PhaseOp phase) {
  if (usesTensorCores(phase))
    return phase.getTileAttr()[0] / hopper::kRowsPerGemmWarp;
  return phase.getWarpsAttr()[0] * phase.getWarpsAttr()[1];
}
