//===- ThreadBlock.cpp - One block of a launch, with values ---------------===//

#include "ThreadBlock.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;

ThreadBlock::ThreadBlock(Grid &grid, int64_t index) : state{grid, index} {
  for (auto [slots, rows, columns] : grid.kernel.shared)
    state.shared.emplace_back(slots, Slot{{rows, columns}});
  for (auto [slots, arrivals, isPaired] : grid.kernel.barriers)
    state.barriers.emplace_back(slots, Barrier{arrivals, arrivals});
  for (int64_t slots : grid.kernel.notes)
    state.notes.emplace_back(slots);
  for (const Kernel::Queue &queue : grid.kernel.queues)
    state.queues.push_back({{}, std::vector<size_t>(queue.numLoops)});
  for (const Code &code : grid.kernel.roles)
    roles.emplace_back(state, code);
}

void ThreadBlock::pairWith(ThreadBlock &other) {
  for (auto [block, mate] : {std::pair(this, &other), {&other, this}}) {
    block->partner = mate;
    block->state.partner = &mate->state;
    for (auto [barriers, declared] :
         llvm::zip_equal(block->state.barriers, state.grid.kernel.barriers))
      if (declared.isPaired)
        llvm::fill(barriers,
                   Barrier{2 * declared.arrivals, 2 * declared.arrivals});
  }
}

bool ThreadBlock::step() {
  // Staying with one agent for a while lets it get far ahead of the others.
  World &world = state.grid.world;
  if (world.choose(4) != 0 && stepAgent(latest))
    return true;
  return world.stepAny((2 * roles.size()) + 1,
                       [&](size_t agent) { return stepAgent(latest = agent); });
}

bool ThreadBlock::isDone() const {
  return llvm::all_of(roles, [](const Role &role) { return role.isDone(); });
}

void ThreadBlock::addStalls(std::vector<Stall> &stalls) const {
  for (const Role &role : roles)
    role.addStall(stalls);
}

bool ThreadBlock::stepAgent(size_t agent) {
  if (agent == 0)
    return landCopy();
  Role &role = roles[(agent - 1) / 2];
  if (agent % 2 == 0)
    return role.stepProduct();
  bool hasMoved = role.step();
  if (!state.copies.empty() && isDone())
    state.grid.world.check(makeError(state.copies.front().slot->getWriter(),
                                     "has not landed when its block ends"));
  return hasMoved;
}

/// Copies land in any order.
bool ThreadBlock::landCopy() {
  if (state.copies.empty())
    return false;
  Grid &grid = state.grid;
  std::swap(state.copies[grid.world.choose(state.copies.size())],
            state.copies.back());
  auto [copy, window, slot, barrier, half] = state.copies.back();
  state.copies.pop_back();

  const Buffer &buffer = grid.call.program->buffers[copy->buffer];
  const uint8_t *memory = grid.getMemory(buffer, grid.rank);
  Matrix &matrix = slot->matrix;
  int64_t parts = half ? 2 : 1, rows = matrix.rows / parts;
  int64_t first = half.value_or(0) * rows;
  if (half)
    matrix.clearRows(first, rows);
  else
    matrix.clear();
  if (window.isEmpty())
    window = {};
  int64_t end = std::min(window.firstRow + window.rows, first + rows);
  for (int64_t row = std::max(window.firstRow, first); row < end; ++row) {
    int64_t offset = window.offset + (row * copy->pitch) + window.firstColumn;
    matrix.read(buffer.type, memory + (offset * buffer.getElementBytes()), row,
                window.firstColumn, window.columns);
  }

  if (half)
    slot->writers[*half] = nullptr;
  else
    slot->writers = {};
  barrier->missingBytes -= copy->bytes / parts;
  barrier->endRoundIfComplete();
  return true;
}
