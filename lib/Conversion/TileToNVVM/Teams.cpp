//===- Teams.cpp - Values that pass between the warps of a role -----------===//
//
// Carries out the rounds that Scratch.h describes. An op writes its values at
// once, but the barrier and the reads are put off until a result is needed, so
// that ops which do not depend on each other share a round.
//
//===----------------------------------------------------------------------===//

#include "KernelLowering.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

void KernelLowering::formTeams() {
  // A block that picks a barrier at run time takes all 16, of an SM's 64.
  constexpr int64_t kBarriers = 16, kBlocksWithAllBarriers = 4;

  teamsByWarps.clear();
  ScratchLayout scratch(role);
  for (auto [warps, areas] : scratch.getAreasByTeamWarps()) {
    int64_t count = role.getWarpsAttr().getInt() / warps;
    Int team = count == 1 ? 0 : warpInRole / warps;
    Teams &teams = teamsByWarps[warps];
    teams.offset =
        role.getScratchAttr()[0] + areas.offset + team * (2 * areas.bytes);
    teams.bytes = areas.bytes;
    if (count > 1 && freeBarrier + count <= kBarriers &&
        kernel.getBlocks() <= kBlocksWithAllBarriers) {
      teams.barrier = freeBarrier + team;
      freeBarrier += count;
    }
    teams.turn = createVariable();
  }
}

/// For each of `values`, the team fills an array, in which this thread has the
/// place `writer`, and `read` makes a result of it. `finish` gets those
/// results. Threads that have the same place must have the same value.
void KernelLowering::share(Sharing sharing, ArrayRef<Value> values, Int writer,
                           Reader read, std::function<void(Values)> finish) {
  const Teams &teams = teamsByWarps.at(sharing.teamWarps);
  auto results = std::make_shared<Values>();
  for (Value value : values) {
    if (round.teamWarps != sharing.teamWarps ||
        round.bytes + sharing.bytesPerValue > teams.bytes) {
      finishRound();
      Int turn = wrap(LLVM::LoadOp::create(*this, getI32Type(), teams.turn));
      LLVM::StoreOp::create(*this, i32(turn ^ 1), teams.turn);
      round.teamWarps = sharing.teamWarps;
      round.offset = teams.offset + turn * teams.bytes;
    }
    Int array = round.offset + round.bytes;
    round.bytes += sharing.bytesPerValue;
    int64_t bytes = value.getType().getIntOrFloatBitWidth() / 8;
    LLVM::StoreOp::create(*this, value, getShared(array + writer * bytes));
    round.reads.emplace_back([=] { results->push_back(read(array)); });
  }
  round.reads.emplace_back(
      [results, finish = std::move(finish)] { finish(*results); });
}

void KernelLowering::finishRound() {
  if (round.reads.empty())
    return;
  if (std::optional<Int> barrier = teamsByWarps.at(round.teamWarps).barrier)
    syncWarps(*barrier, round.teamWarps);
  else
    syncRole();
  for (const auto &read : round.reads)
    read();
  round = {};
}

/// Expects an offset that is a multiple of the type's size, or of 16.
Value KernelLowering::loadScratch(Type type, Int offset) {
  int64_t bytes = getElementTypeOrSelf(type).getIntOrFloatBitWidth() / 8;
  if (auto vector = dyn_cast<VectorType>(type))
    bytes *= vector.getNumElements();
  return LLVM::LoadOp::create(*this, type, getShared(offset),
                              std::min(bytes, kVectorBytes));
}
