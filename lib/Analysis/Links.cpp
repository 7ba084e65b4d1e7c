//===- Links.cpp - Who sends what to whom in an exchange ------------------===//

#include "pkb/Links.h"

using namespace mlir;
using namespace mlir::pkb;

Interval Interval::hull(Interval other) const {
  if (empty() || other.empty())
    return empty() ? other : *this;
  return {std::min(begin, other.begin), std::max(end, other.end)};
}

static Interval only(int64_t number) { return {number, number + 1}; }

Links::Links(SendOp send)
    : send(send), places(getWorldSize(send)), sentAxis(send.getSplit()),
      placedAxis(send.getConcat()) {
  if (send.isLocal())
    for (int64_t rank : llvm::seq(getRanks()))
      groups.push_back({rank});
  else
    groups = resolveGroups(send, send.getGroupsAttr());

  llvm::SmallBitVector isSender(getRanks(), !send.getRanks());
  for (int32_t rank : send.getRanks().value_or(ArrayRef<int32_t>()))
    isSender.set(rank);
  connect(isSender);
  if (ArrayAttr sizes = send.getSizesAttr())
    readSizes(sizes);
}

void Links::connect(const llvm::SmallBitVector &isSender) {
  auto getEnd = [&](IntegerAttr root) {
    return root ? only(root.getInt()) : Interval{0, getMembers()};
  };
  Interval from = send.getPairs() ? Interval() : getEnd(send.getFromAttr());
  Interval to = getEnd(send.getToAttr());
  for (auto [number, group] : llvm::enumerate(groups)) {
    Interval sources;
    for (auto [member, rank] : llvm::enumerate(group)) {
      Place &place = places[rank];
      place.group = static_cast<int64_t>(number);
      place.member = static_cast<int64_t>(member);
      if (!isSender[rank] || !from.contains(place.member))
        continue;
      place.targets = to;
      hasGaps |= !sources.empty() && sources.end != place.member;
      sources = sources.hull(only(place.member));
    }
    for (int64_t member : to.getNumbers())
      places[group[member]].sources = sources;
  }

  if (!send.getPairs())
    return;
  for (ArrayRef<int64_t> pair : resolveGroups(send, send.getPairsAttr())) {
    if (isSender[pair[0]]) {
      places[pair[0]].targets = only(pair[1]);
      places[pair[1]].sources = only(pair[0]);
    }
  }
}

void Links::readSizes(ArrayAttr sizes) {
  sentAxis = placedAxis = sentAxis ? sentAxis : placedAxis;
  SmallVector<int64_t> placed(getMembers());
  for (ArrayAttr row : sizes.getAsRange<ArrayAttr>()) {
    int64_t sent = 0;
    for (auto [start, entry] :
         llvm::zip_equal(placed, row.getAsRange<IntegerAttr>())) {
      int64_t size = entry.getInt();
      table.push_back({{sent, sent + size}, {start, start + size}});
      sent += send.getSplit() ? size : 0;
      start += send.getConcat() ? size : 0;
    }
  }
}

/// Part number `index` of those that `members` cut an axis of `type` into.
static Interval getEvenPart(RankedTensorType type, std::optional<int64_t> axis,
                            int64_t members, int64_t index) {
  if (!axis)
    return only(0);
  int64_t size = type.getDimSize(*axis);
  int64_t part = llvm::divideCeilSigned(size, members);
  return {std::min(index * part, size), std::min((index + 1) * part, size)};
}

Interval Links::getSent(int64_t from, int64_t to) const {
  if (!table.empty())
    return table[from * getMembers() + to].sent;
  return getEvenPart(send.getInput().getType(), sentAxis, getMembers(), to);
}

Interval Links::getPlaced(int64_t from, int64_t to) const {
  if (!table.empty())
    return table[from * getMembers() + to].placed;
  return getEvenPart(send.getType().getTensor(), placedAxis, getMembers(),
                     from);
}

bool Links::sends(int64_t rank) const {
  return llvm::any_of(getTargets(rank).getNumbers(),
                      [&](int64_t to) { return carries(getMember(rank), to); });
}

bool Links::receives(int64_t rank) const {
  return llvm::any_of(getSources(rank).getNumbers(), [&](int64_t from) {
    return !getTargets(getPeer(rank, from)).empty() &&
           carries(from, getMember(rank));
  });
}

SmallVector<int64_t> Links::getPartShape() const {
  SmallVector<int64_t> shape(send.getInput().getType().getShape());
  if (!sentAxis)
    return shape;
  shape[*sentAxis] = getSent(0, 0).size();
  for (const Link &link : table)
    shape[*sentAxis] = std::max(shape[*sentAxis], link.sent.size());
  return shape;
}

bool pkb::spansHosts(SendOp send, const Machine &machine) {
  ArrayAttr lists =
      send.getPairs() ? send.getPairsAttr() : send.getGroupsAttr();
  return llvm::any_of(resolveGroups(send, lists), [&](ArrayRef<int64_t> ranks) {
    return llvm::any_of(ranks, [&](int64_t rank) {
      return machine.getHost(rank) != machine.getHost(ranks.front());
    });
  });
}
