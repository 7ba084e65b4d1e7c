//===- Ordering.cpp - What happens before what ----------------------------===//

#include "Ordering.h"

#include "llvm/ADT/STLExtras.h"

#include <limits>

using namespace mlir::pkb::sim;

Moment Ordering::add(llvm::ArrayRef<Moment> earlier) {
  Moment moment = isStepEnd.size();
  isStepEnd.push_back(false);
  llvm::append_range(edges, earlier);
  firstEdges.push_back(edges.size());
  endedBefore.resize(endedBefore.size() + numStreams);
  uint32_t *clock = &endedBefore[moment * numStreams];
  for (Moment other : earlier)
    for (size_t i = 0; i < numStreams; ++i)
      clock[i] = std::max(clock[i], endedBefore[(other * numStreams) + i]);
  return moment;
}

Moment Ordering::addStepEnd(size_t stream, llvm::ArrayRef<Moment> earlier) {
  Moment moment = add(earlier);
  isStepEnd[moment] = true;
  ++endedBefore[stepEnds.emplace_back((moment * numStreams) + stream)];
  return moment;
}

void Ordering::finish() {
  isReached.resize(isStepEnd.size());
  endedAfter.resize(endedBefore.size(), std::numeric_limits<uint32_t>::max());
  for (size_t entry : stepEnds)
    endedAfter[entry] = endedBefore[entry];
  for (Moment moment = isStepEnd.size(); moment-- > 0;) {
    for (Moment other : getEarlier(moment)) {
      uint32_t *clock = &endedAfter[other * numStreams];
      for (size_t i = 0; i < numStreams; ++i)
        clock[i] = std::min(clock[i], endedAfter[(moment * numStreams) + i]);
    }
  }
}

static bool precedes(const uint32_t *endedAfter, const uint32_t *endedBefore,
                     size_t numStreams) {
  // With no early exit, this loop takes a vector of streams at a time.
  unsigned found = 0;
  for (size_t i = 0; i < numStreams; ++i)
    found |= endedAfter[i] <= endedBefore[i];
  return found != 0;
}

bool Period::precedes(const Period &other) const {
  return ::precedes(endedAfter.data(), other.endedBefore.data(),
                    endedAfter.size());
}

bool Ordering::passesStepEnd(Moment from, Moment to) const {
  return precedes(&endedAfter[from * numStreams], &endedBefore[to * numStreams],
                  numStreams);
}

bool Ordering::passesStepEnd(const Period &from, Moment to) const {
  return precedes(from.endedAfter.data(), &endedBefore[to * numStreams],
                  numStreams);
}

Period Ordering::getEmptyPeriod() const {
  Period period;
  period.endedBefore.assign(numStreams, std::numeric_limits<uint32_t>::max());
  period.endedAfter.assign(numStreams, 0);
  return period;
}

void Ordering::extend(Period &period, Moment start, Moment end) const {
  uint32_t *before = period.endedBefore.data();
  uint32_t *after = period.endedAfter.data();
  for (size_t i = 0; i < numStreams; ++i) {
    before[i] = std::min(before[i], endedBefore[(start * numStreams) + i]);
    after[i] = std::max(after[i], endedAfter[(end * numStreams) + i]);
  }
}

bool Ordering::search(Moment from, Moment to) {
  if (reached.empty() || reached.front() != to) {
    for (Moment moment : reached)
      isReached[moment] = false;
    reached = {to};
    isReached[to] = true;
    numExpanded = 0;
  }
  while (!isReached[from] && numExpanded < reached.size()) {
    Moment next = reached[numExpanded++];
    if (isStepEnd[next])
      continue;
    for (Moment moment : getEarlier(next)) {
      if (!isReached[moment])
        reached.push_back(moment);
      isReached[moment] = true;
    }
  }
  return isReached[from];
}
