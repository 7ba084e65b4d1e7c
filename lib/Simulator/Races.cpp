//===- Races.cpp - Finds accesses that nothing orders ---------------------===//
//
// Only accesses that are near each other are compared. The memory is seen as a
// matrix and cut into strips of columns, and a sweep goes down each strip.
//
//===----------------------------------------------------------------------===//

#include "Races.h"

#include "llvm/ADT/STLExtras.h"

using namespace mlir::pkb;
using namespace mlir::pkb::sim;

namespace {

using Strip = std::vector<const Footprint *>;

/// Pairs of accesses that only a path from the first to the second can order.
/// They can far outnumber the accesses, so each second one has a list of them.
class Conflicts {
public:
  explicit Conflicts(llvm::ArrayRef<Footprint> footprints)
      : footprints(footprints), heads(footprints.size(), kNone) {}

  void add(const Footprint *first, const Footprint *second) {
    uint32_t &head = heads[second - footprints.data()];
    if (head == kNone)
      seconds.push_back(second);
    links.emplace_back(first->end, first - footprints.data(), head);
    head = links.size() - 1;
  }

  bool isFull() const { return links.size() > kMostLinks; }

  /// Returns one that nothing orders, or else forgets them all.
  std::optional<std::pair<Footprint, Footprint>>
  findUnordered(Ordering &ordering) {
    // Those that start together share a search.
    std::ranges::sort(seconds, {}, &Footprint::start);
    for (const Footprint *second : seconds) {
      uint32_t &head = heads[second - footprints.data()];
      while (head != kNone) {
        auto [from, first, next] = links[head];
        if (from > second->start || !ordering.search(from, second->start))
          return std::pair(footprints[first], *second);
        head = next;
      }
    }
    seconds.clear();
    links.clear();
    return std::nullopt;
  }

private:
  static constexpr size_t kMostLinks = 1 << 20;
  static constexpr uint32_t kNone = -1;

  llvm::ArrayRef<Footprint> footprints;
  Strip seconds;
  std::vector<uint32_t> heads;
  /// The end of a first access, its index, and the next link of the list.
  std::vector<std::tuple<Moment, uint32_t, uint32_t>> links;
};

} // namespace

/// Sorts by address, and drops reads that need no check of their own: those
/// that a step's end puts after all writes, and repeats. Otherwise many items
/// that each read a whole table would each meet all its writers.
static Strip sortAndThin(llvm::ArrayRef<Footprint> footprints,
                         const Ordering &ordering) {
  Period writes = ordering.getEmptyPeriod();
  Moment lastWrite = 0;
  for (const Footprint &footprint : footprints) {
    if (!footprint.isWrite)
      continue;
    ordering.extend(writes, footprint.start, footprint.end);
    lastWrite = std::max(lastWrite, footprint.end);
  }
  Strip kept;
  for (const Footprint &footprint : footprints)
    if (footprint.isWrite || !ordering.passesStepEnd(writes, footprint.start))
      kept.push_back(&footprint);

  std::ranges::sort(kept, {}, [](const Footprint *footprint) {
    return std::tuple(footprint->bytes.begin, footprint->start, footprint->end);
  });
  // A read that starts this late is safe just if all writes precede its start.
  auto repeats =
      std::ranges::unique(kept, [&](const Footprint *a, const Footprint *b) {
        return a->start == b->start && a->start >= lastWrite &&
               a->bytes == b->bytes;
      });
  kept.erase(repeats.begin(), repeats.end());
  return kept;
}

/// Footprints that share a byte share a strip, and keep their order in it.
static std::vector<Strip> cutIntoStrips(const Strip &footprints) {
  // A strip is several times as wide as the tiles with the largest pitch.
  constexpr int64_t kTilesAcross = 8;
  int64_t pitch = 1;
  int64_t widths = 1;
  int64_t count = 1;
  for (const Footprint *footprint : footprints) {
    const Rectangle &bytes = footprint->bytes;
    if (bytes.height == 1 || bytes.pitch < pitch)
      continue;
    if (std::exchange(pitch, bytes.pitch) < bytes.pitch)
      widths = count = 0;
    widths += bytes.width;
    ++count;
  }
  int64_t width = std::max(kTilesAcross * widths / count, (pitch / count) + 1);

  std::vector<Strip> strips(((pitch - 1) / width) + 1);
  for (const Footprint *footprint : footprints) {
    auto addColumns = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin / width; i * width < end; ++i)
        if (strips[i].empty() || strips[i].back() != footprint)
          strips[i].push_back(footprint);
    };
    const Rectangle &bytes = footprint->bytes;
    bool isUpright = strips.size() == 1 || bytes.pitch == pitch;
    for (int64_t run = 0; run < (isUpright ? 1 : bytes.height); ++run) {
      int64_t begin = (bytes.begin + (run * bytes.pitch)) % pitch;
      int64_t end = begin + std::min(bytes.width, pitch);
      addColumns(begin, std::min(end, pitch));
      addColumns(0, end - pitch);
    }
  }
  return strips;
}

/// Adds the conflicts of `next` with the accesses that reach past its start.
static void compare(const Footprint &next, Strip &active,
                    const Ordering &ordering, Conflicts &conflicts) {
  llvm::erase_if(active, [&](const Footprint *footprint) {
    return footprint->bytes.getEnd() <= next.bytes.begin;
  });
  for (const Footprint *first : active) {
    const Footprint *second = &next;
    if ((first->end == second->end && first->isInProgramOrder &&
         second->isInProgramOrder) ||
        (first->isScatter && second->isScatter) ||
        !first->bytes.overlaps(second->bytes))
      continue;
    if (first->end > second->end)
      std::swap(first, second);
    if (!ordering.passesStepEnd(first->end, second->start))
      conflicts.add(first, second);
  }
}

std::optional<std::pair<Footprint, Footprint>>
sim::findRace(llvm::ArrayRef<Footprint> footprints, Ordering &ordering) {
  Conflicts conflicts(footprints);
  for (const Strip &strip : cutIntoStrips(sortAndThin(footprints, ordering))) {
    Strip reads;
    Strip writes;
    for (const Footprint *next : strip) {
      compare(*next, writes, ordering, conflicts);
      if (next->isWrite)
        compare(*next, reads, ordering, conflicts);
      (next->isWrite ? writes : reads).push_back(next);
      if (conflicts.isFull())
        if (auto race = conflicts.findUnordered(ordering))
          return race;
    }
  }
  return conflicts.findUnordered(ordering);
}
