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

/// Two accesses that only a path from the first to the second can order.
struct Conflict {
  Moment from, to;
  const Footprint *first, *second;
};

} // namespace

static std::optional<std::pair<Footprint, Footprint>>
findUnordered(std::vector<Conflict> &conflicts, Ordering &ordering) {
  std::ranges::sort(conflicts, {}, &Conflict::to);
  for (const Conflict &conflict : conflicts)
    if (conflict.from > conflict.to ||
        !ordering.search(conflict.from, conflict.to))
      return std::pair(*conflict.first, *conflict.second);
  conflicts.clear();
  return std::nullopt;
}

/// Sorts by address, and drops reads that need no check of their own: those
/// that a step's end puts after all writes, and repeats. Otherwise many items
/// that each read a whole table would each meet all its writers.
static void sortAndThin(std::vector<Footprint> &footprints,
                        const Ordering &ordering) {
  Period writes = ordering.getEmptyPeriod();
  Moment lastWrite = 0;
  for (const Footprint &footprint : footprints) {
    if (!footprint.isWrite)
      continue;
    ordering.extend(writes, footprint.start, footprint.end);
    lastWrite = std::max(lastWrite, footprint.end);
  }
  std::erase_if(footprints, [&](const Footprint &footprint) {
    return !footprint.isWrite &&
           ordering.passesStepEnd(writes, footprint.start);
  });

  std::ranges::sort(footprints, {}, [](const Footprint &footprint) {
    return std::tuple(footprint.bytes.begin, footprint.start, footprint.end);
  });
  // A read that starts this late is safe just if all writes precede its start.
  auto repeats = std::ranges::unique(
      footprints, [&](const Footprint &a, const Footprint &b) {
        return a.start == b.start && a.start >= lastWrite && a.bytes == b.bytes;
      });
  footprints.erase(repeats.begin(), repeats.end());
}

using Strip = std::vector<const Footprint *>;

/// Footprints that share a byte share a strip, and keep their order in it.
static std::vector<Strip> cutIntoStrips(llvm::ArrayRef<Footprint> footprints) {
  // A strip is several times as wide as the tiles with the largest pitch.
  constexpr int64_t kTilesAcross = 8;
  int64_t pitch = 1;
  int64_t widths = 1;
  int64_t count = 1;
  for (const Footprint &footprint : footprints) {
    const Rectangle &bytes = footprint.bytes;
    if (bytes.height == 1 || bytes.pitch < pitch)
      continue;
    if (std::exchange(pitch, bytes.pitch) < bytes.pitch)
      widths = count = 0;
    widths += bytes.width;
    ++count;
  }
  int64_t width = std::max(kTilesAcross * widths / count, (pitch / count) + 1);

  std::vector<Strip> strips(((pitch - 1) / width) + 1);
  for (const Footprint &footprint : footprints) {
    auto addColumns = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin / width; i * width < end; ++i)
        if (strips[i].empty() || strips[i].back() != &footprint)
          strips[i].push_back(&footprint);
    };
    const Rectangle &bytes = footprint.bytes;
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
                    const Ordering &ordering,
                    std::vector<Conflict> &conflicts) {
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
      conflicts.push_back({first->end, second->start, first, second});
  }
}

std::optional<std::pair<Footprint, Footprint>>
sim::findRace(std::vector<Footprint> footprints, Ordering &ordering) {
  constexpr size_t kMostConflicts = 1 << 20;
  sortAndThin(footprints, ordering);
  std::vector<Conflict> conflicts;
  for (const Strip &strip : cutIntoStrips(footprints)) {
    Strip reads;
    Strip writes;
    for (const Footprint *next : strip) {
      compare(*next, writes, ordering, conflicts);
      if (next->isWrite)
        compare(*next, reads, ordering, conflicts);
      (next->isWrite ? writes : reads).push_back(next);
      if (conflicts.size() > kMostConflicts)
        if (auto race = findUnordered(conflicts, ordering))
          return race;
    }
  }
  return findUnordered(conflicts, ordering);
}
