//===- Peers.cpp - An exchange's links, as a kernel sees them -------------===//

#include "Peers.h"

#include <numeric>

using namespace mlir;
using namespace mlir::pkb;

//===----------------------------------------------------------------------===//
// Tables
//===----------------------------------------------------------------------===//

Int Peers::lookUp(Int index, ArrayRef<int32_t> table) {
  if (llvm::all_equal(table))
    return table.front();
  if (std::optional<int64_t> constant = index.getConstant())
    return table[*constant];
  if (llvm::equal(table, llvm::seq<int32_t>(std::ssize(table))))
    return index;
  int64_t divisor = 0;
  for (int64_t entry : table)
    divisor = std::gcd(divisor, entry);
  return {b, tile::LookupOp::create(b, b.i32(index), table), divisor};
}

Int Peers::getByRank(function_ref<int64_t(int64_t)> entry) {
  // Ranks that do not matter repeat one that does.
  int64_t model = phase && phase.getRanks() && !phase.getRanks()->empty()
                      ? phase.getRanks()->front()
                      : 0;
  auto table =
      llvm::map_to_vector(llvm::seq(links.getRanks()), [&](int64_t rank) {
        return static_cast<int32_t>(
            entry(!phase || phase.runsOn(rank) ? rank : model));
      });
  if (llvm::all_equal(table))
    return table.front();
  return lookUp(b.wrap(tile::RankOp::create(b)), table);
}

Span Peers::getByRank(function_ref<Interval(int64_t)> entry) {
  int64_t bound = 1;
  for (int64_t rank : llvm::seq(links.getRanks()))
    bound = std::max(bound, entry(rank).size());
  return {getByRank([&](int64_t rank) { return entry(rank).begin; }),
          getByRank([&](int64_t rank) { return entry(rank).size(); }), bound};
}

Peers::Range Peers::lookUpLink(Int from, Int to,
                               Interval (Links::*get)(int64_t, int64_t) const) {
  SmallVector<int32_t> begins, ends;
  for (int64_t sender : llvm::seq(links.getMembers())) {
    for (int64_t receiver : llvm::seq(links.getMembers())) {
      auto [begin, end] = (links.*get)(sender, receiver);
      begins.push_back(static_cast<int32_t>(begin));
      ends.push_back(static_cast<int32_t>(end));
    }
  }
  Int link = from * links.getMembers() + to;
  return {lookUp(link, begins), lookUp(link, ends)};
}

//===----------------------------------------------------------------------===//
// Members
//===----------------------------------------------------------------------===//

Int Peers::getMember() {
  return getByRank([&](int64_t rank) { return links.getMember(rank); });
}

Value Peers::getRank(Int member) {
  SmallVector<int32_t> ranks;
  for (ArrayRef<int64_t> group : links.getGroups())
    llvm::append_range(ranks, group);
  Int start = getByRank(
      [&](int64_t rank) { return links.getGroup(rank) * links.getMembers(); });
  return b.i32(lookUp(start + member, ranks));
}

Value Peers::isSender(Int member) {
  auto sends =
      llvm::map_to_vector(llvm::seq(links.getRanks()), [&](int64_t rank) {
        return static_cast<int32_t>(!links.getTargets(rank).empty());
      });
  return b.equal(lookUp(b.wrap(getRank(member)), sends), 1);
}

Span Peers::narrow(Span some, Span all) {
  if (all.size.getConstant() == links.getMembers())
    return some;
  return some.clip(all.first, all.getEnd());
}

Span Peers::getTargets(const Footprint &chunk) {
  Span all = getByRank([&](int64_t rank) { return links.getTargets(rank); });
  if (!send.getSplit())
    return all;
  Span span = chunk[*send.getSplit()];
  if (!send.getSizes())
    return narrow(span.getPieces(links.getSent(0, 0).size()), all);

  // Parts lie in order, so count those that end before the chunk, and those
  // that begin before its end.
  Int me = getMember();
  Value zero = b.i32(0);
  Emitter::Values counts = b.forRange(
      0, links.getMembers(), {zero, zero}, [&](Int member, ValueRange counts) {
        auto [begin, end] = getSent(me, member);
        Int isBefore = b.select(b.less(span.first, end), 0, 1);
        Int isReached = b.select(b.less(begin, span.getEnd()), 1, 0);
        return Emitter::Values{b.i32(b.wrap(counts[0]) + isBefore),
                               b.i32(b.wrap(counts[1]) + isReached)};
      });
  Int first = b.wrap(counts[0]);
  return narrow({first, max(b.wrap(counts[1]) - first, 0), links.getMembers()},
                all);
}

Span Peers::getSources(const Footprint &footprint) {
  Span all = getByRank([&](int64_t rank) { return links.getSources(rank); });
  if (!send.getConcat() || send.getSizes())
    return all;
  return narrow(footprint[*send.getConcat()].getPieces(send.getPartSize()),
                all);
}

//===----------------------------------------------------------------------===//
// Parts
//===----------------------------------------------------------------------===//

Peers::Range Peers::getSent(Int from, Int to) {
  if (send.getSizes())
    return lookUpLink(from, to, &Links::getSent);
  int64_t part = links.getSent(0, 0).size();
  return {to * part, (to + 1) * part};
}

Peers::Range Peers::getPlaced(Int from, Int to) {
  if (send.getSizes())
    return lookUpLink(from, to, &Links::getPlaced);
  int64_t part = links.getPlaced(0, 0).size();
  return {from * part, (from + 1) * part};
}
