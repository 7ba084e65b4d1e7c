//===- Role.cpp - Runs one role of a block, with values -------------------===//

#include "Role.h"

#include <limits>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;

bool Role::step() {
  bool hasMoved = false;
  while (!frames.empty()) {
    if (frames.back().rest.empty()) {
      frames.pop_back();
      hasMoved = true;
      continue;
    }
    const Instruction &instruction = frames.back().rest.front();
    op = instruction.op;
    Outcome outcome =
        std::visit([&](const auto &action) { return execute(action); },
                   instruction.action);
    if (outcome == Outcome::Blocked)
      return hasMoved;
    if (!frames.back().isRepeating)
      frames.back().rest = frames.back().rest.drop_front();
    if (entered)
      frames.push_back({*std::exchange(entered, nullptr)});
    if (outcome == Outcome::Observable)
      return true;
    hasMoved = true;
  }
  return hasMoved;
}

Role::Outcome Role::execute(const Arithmetic &arithmetic) {
  auto [a, b, c] = arithmetic.operands;
  std::optional<int64_t> result =
      arithmetic.apply(scalars[a], scalars[b], scalars[c]);
  if (!result)
    return fail(makeError(op, "divides by zero"));
  scalars[arithmetic.result] = *result;
  return Outcome::Private;
}

Role::Outcome Role::execute(const Lookup &lookup) {
  if (llvm::Error error = checkLookup(op, lookup, scalars[lookup.index]))
    return fail(std::move(error));
  scalars[lookup.result] = lookup.table[scalars[lookup.index]];
  return Outcome::Private;
}

Role::Outcome Role::execute(const Loop &loop) {
  if (llvm::Error error = checkLoopStep(op, scalars[loop.step]))
    return fail(std::move(error));
  int64_t &index = scalars[loop.index];
  index = frames.back().isRepeating ? index + scalars[loop.step]
                                    : scalars[loop.begin];
  return index < scalars[loop.end] ? repeat(loop.body) : leaveLoop();
}

Role::Outcome Role::execute(const While &loop) {
  return scalars[loop.condition] ? repeat(loop.body) : leaveLoop();
}

Role::Outcome Role::execute(const Branch &branch) {
  entered = scalars[branch.condition] ? &branch.thenCode : &branch.elseCode;
  return Outcome::Private;
}

std::optional<int64_t> Role::claim(unsigned queue) {
  int64_t &claims = grid.claims[queue];
  if (!grid.kernel.queues[queue].isPaired)
    return claims++;
  if (block.oddItem || (block.partner && block.index % 2 == 1))
    return std::exchange(block.oddItem, std::nullopt);
  BlockState &taker = block.partner ? *block.partner : block;
  if (taker.oddItem)
    return std::nullopt;
  taker.oddItem = claims + 1;
  return std::exchange(claims, claims + 2);
}

Role::Outcome Role::execute(const Work &work) {
  if (item)
    world.notify({SimulatorEvent::Kind::ItemFinished, grid.rank, op, *item});
  item.reset();

  const Kernel::Queue &queue = grid.kernel.queues[work.queue];
  auto &[items, taken] = block.queues[work.queue];
  size_t &position = taken[work.position];
  int64_t next = scalars[queue.begin];
  if (queue.isClaimed) {
    if (work.position == 0 &&
        position < *llvm::min_element(taken) + tile::QueueOp::kLookahead)
      if (std::optional<int64_t> claimed = claim(work.queue))
        items.push_back(next + *claimed);
    if (position == items.size())
      return Outcome::Blocked;
    next = items[position];
  } else {
    next += block.index + (static_cast<int64_t>(position) * grid.numBlocks);
  }
  ++position;

  if (next < scalars[queue.end]) {
    item = scalars[work.item] = next;
    repeat(work.body);
  } else {
    leaveLoop();
  }
  return Outcome::Observable;
}

Role::Outcome Role::execute(const Close &close) {
  const Kernel::Queue &queue = grid.kernel.queues[close.queue];
  int64_t &claims = grid.claims[close.queue];
  claims = std::max(claims, scalars[queue.end] - scalars[queue.begin]);
  return Outcome::Observable;
}

bool Role::startCopy(const AsyncCopy &copy, const Window &window,
                     BlockState &target, std::optional<int> half) {
  Slot *slot = getSlot(target.shared[copy.shared], copy.slot);
  Barrier *barrier = getSlot(target.barriers[copy.barriers], copy.slot);
  if (!slot || !barrier)
    return false;
  for (int own : llvm::seq(half.value_or(0), half.value_or(1) + 1)) {
    if (slot->writers[own] || slot->readers > 0)
      return world.check(makeError(
          op, "overwrites slot {0}, which {1} still uses", scalars[copy.slot],
          slot->writers[own] ? "another copy" : "a product"));
    slot->writers[own] = op;
  }
  target.copies.push_back({&copy, window, slot, barrier, half});
  return true;
}

Role::Outcome Role::execute(const AsyncCopy &copy) {
  int64_t row = scalars[copy.row];
  int64_t column = scalars[copy.column];
  if (!world.check(checkCopyColumn(op, copy, column)) ||
      !world.check(program.checkBuffer(op, copy.buffer, grid.rank, grid.rank)))
    return Outcome::Blocked;
  int64_t batch = scalars[copy.batch];
  Window window = {};
  if (batch >= 0 && batch < copy.batches)
    window = Window::clip(
        copy.offset + (batch * copy.batchPitch) + (row * copy.pitch) + column,
        -row, copy.rows - row, copy.height, -column, copy.columns - column,
        grid.kernel.shared[copy.shared].columns);
  std::optional<int> half;
  if (copy.isMulticast && block.partner)
    half = block.index % 2;
  return startCopy(copy, window, block, half) &&
                 (!half || startCopy(copy, window, *block.partner, half))
             ? Outcome::Observable
             : Outcome::Blocked;
}

Role::Sums *Role::getSums(ScalarRegister handle) {
  for (std::unique_ptr<Sums> &entry : llvm::make_second_range(sums))
    if (entry->handle == scalars[handle])
      return entry.get();
  fail(makeError(op, "uses sums that a later product has overwritten"));
  return nullptr;
}

Role::Sums *Role::getOwnSums(int64_t rows, int64_t columns) {
  std::unique_ptr<Sums> &own = sums[op];
  if (!own)
    own = std::make_unique<Sums>(Sums{{rows, columns}});
  return own.get();
}

Slot *Role::getOperand(unsigned shared, ScalarRegister slot) {
  std::vector<Slot> &slots = block.shared[shared];
  return slots.size() == 1 ? slots.data() : getSlot(slots, slot);
}

Role::Outcome Role::execute(const ProductSum &sum) {
  Sums *target = getOwnSums(sum.rows, sum.columns);
  target->matrix.copyFrom(tiles[sum.source], ElementType::F32);
  scalars[sum.result] = target->handle = ++latestHandle;
  return Outcome::Private;
}

Role::Outcome Role::execute(const Product &product) {
  Slot *rhs = getOperand(product.rhs, product.slot);
  std::unique_ptr<Slot> own;
  if (rhs && product.lhsInRegisters) {
    int64_t k = product.transposeRhs ? rhs->matrix.columns : rhs->matrix.rows;
    own = std::make_unique<Slot>(Slot{{product.rows, k}});
    own->matrix.copyFrom(tiles[product.lhs], *product.lhsInRegisters);
  }
  Slot *lhs = product.lhsInRegisters ? own.get()
                                     : getOperand(product.lhs, product.slot);
  Sums *target = product.sum ? getSums(*product.sum)
                             : getOwnSums(product.rows, product.columns);
  if (!lhs || !rhs || !target)
    return Outcome::Blocked;
  for (Slot *slot : {lhs, rhs}) {
    if (slot->getWriter())
      return fail(makeError({{op, "reads slot {0} before its copy has landed",
                              scalars[product.slot]},
                             {slot->getWriter(), "is that copy"}}));
    Matrix &matrix = slot->matrix;
    if (matrix.elements.empty()) {
      matrix.elements.assign(matrix.rows * matrix.columns,
                             std::numeric_limits<float>::quiet_NaN());
      matrix.filledRows = matrix.rows;
      matrix.filledColumns = matrix.columns;
    }
    ++slot->readers;
  }
  scalars[product.result] = target->handle = ++latestHandle;
  products.push_back({&product, lhs, rhs, target, std::move(own)});
  for (TileRegister scales : product.scales)
    products.back().scales.push_back(tiles[scales]);
  world.notify(
      {SimulatorEvent::Kind::ProductStarted, grid.rank, op, item.value_or(-1)});
  return Outcome::Observable;
}

bool Role::stepProduct() {
  if (numComputed == products.size())
    return false;
  const auto &[product, lhs, rhs, target, own, scales] =
      products[numComputed++];
  if (!product->sum)
    target->matrix.clear();
  std::array operands{&lhs->matrix, &rhs->matrix};
  std::array isTransposed{product->transposeLhs, product->transposeRhs};
  for (auto [side, operand] : llvm::enumerate(operands)) {
    if (!scales.empty()) {
      applyScales(*operand, product->isPacked, scales[side], scaled[side]);
      operand = &scaled[side];
    }
    if (isTransposed[side]) {
      transpose(*operand, transposed[side]);
      operand = &transposed[side];
    }
  }
  addProduct(*operands[0], *operands[1], target->matrix);
  return true;
}

Role::Outcome Role::execute(const ProductWait &wait) {
  if (products.size() - numComputed > wait.pending)
    return Outcome::Blocked;
  for (; products.size() > wait.pending; products.pop_front(), --numComputed) {
    --products.front().lhs->readers;
    --products.front().rhs->readers;
  }
  return Outcome::Private;
}

Role::Outcome Role::execute(const ProductResult &result) {
  Sums *source = getSums(result.sum);
  if (!source || execute(ProductWait{result.pending}) == Outcome::Blocked)
    return Outcome::Blocked;
  if (llvm::any_of(products, [&](const PendingProduct &pending) {
        return pending.sums == source;
      }))
    return fail(makeError(op, "reads sums that a product still adds to"));
  source->matrix.copyTo(tiles[result.result]);
  world.notify(
      {SimulatorEvent::Kind::ProductDone, grid.rank, op, item.value_or(-1)});
  return Outcome::Private;
}

bool Role::arriveAt(const Arrive &arrive, BlockState &target) {
  Barrier *barrier = getSlot(target.barriers[arrive.barriers], arrive.slot);
  if (!barrier)
    return false;
  if (arrive.warps > barrier->missingWarps)
    return world.check(
        makeError(op, "brings {0} warps to a round that lacks only {1}",
                  arrive.warps, barrier->missingWarps));
  barrier->missingWarps -= arrive.warps;
  barrier->missingBytes += arrive.warps * arrive.bytesPerWarp;
  barrier->endRoundIfComplete();
  return true;
}

Role::Outcome Role::execute(const Arrive &arrive) {
  bool isShared =
      block.partner && grid.kernel.barriers[arrive.barriers].isPaired;
  return arriveAt(arrive, block) &&
                 (!isShared || arriveAt(arrive, *block.partner))
             ? Outcome::Observable
             : Outcome::Blocked;
}

Role::Outcome Role::execute(const Await &await) {
  Barrier *barrier = getSlot(block.barriers[await.barriers], await.slot);
  if (!barrier || (barrier->round & 1) == (scalars[await.parity] & 1))
    return Outcome::Blocked;
  return Outcome::Observable;
}

Role::Outcome Role::execute(const Note &note) {
  auto *slot = getSlot(block.notes[note.notes], note.slot);
  if (!slot)
    return Outcome::Blocked;
  if (note.isWrite)
    slot->resize(note.words.size());
  else if (slot->empty())
    return fail(makeError(op, "reads a note that nobody has written"));
  for (auto [word, scalar] : llvm::zip_equal(*slot, note.words))
    note.isWrite ? word = scalars[scalar] : scalars[scalar] = word;
  return Outcome::Observable;
}

Role::Outcome Role::execute(const Signal &signal) {
  int64_t owner = scalars[signal.owner];
  int64_t index = scalars[signal.index];
  if (!world.check(program.checkSignal(op, signal, grid.rank, owner, index)))
    return Outcome::Blocked;
  program.words[owner][program.flags[signal.flags].first + index] =
      grid.call.epoch;
  return Outcome::Observable;
}

Role::Outcome Role::execute(const Wait &wait) {
  if (missingFlags.empty()) {
    SmallVector<int64_t> counts = llvm::map_to_vector(
        wait.counts, [&](ScalarRegister count) { return scalars[count]; });
    if (!world.check(program.getAwaited(op, wait, scalars[wait.first], counts)
                         .moveInto(missingFlags)))
      return Outcome::Blocked;
  }
  ArrayRef<uint32_t> words = ArrayRef(program.words[grid.rank])
                                 .drop_front(program.flags[wait.flags].first);
  for (; !missingFlags.empty(); missingFlags.pop_back())
    if (static_cast<int32_t>(words[missingFlags.back()] - grid.call.epoch) < 0)
      return Outcome::Blocked;
  return Outcome::Observable;
}

void Role::addStall(std::vector<Stall> &stalls) const {
  if (isDone())
    return;
  const auto *wait = frames.back().rest.front().getIf<Wait>();
  if (!wait) {
    stalls.push_back({{op, "on rank {0} waits for another role of block {1}",
                       grid.rank, block.index}});
    return;
  }
  stalls.push_back(
      program.describeWait(op, *wait, grid.rank, missingFlags.back()));
}
