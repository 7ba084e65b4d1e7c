//===- RacesTest.cpp - The search for races, against brute force ----------===//

#include "Simulator/Races.h"

#include "llvm/ADT/STLExtras.h"

#include <gtest/gtest.h>

#include <bitset>
#include <random>

using namespace mlir::pkb::sim;

namespace {

constexpr size_t kMoments = 64;
constexpr size_t kBytes = 4096;
constexpr size_t kStreams = 2;

/// A random ordering, and random accesses that may or may not race.
class RandomCall {
public:
  explicit RandomCall(unsigned seed) : random(seed) {
    std::array<std::optional<Moment>, kStreams> lastEnds;
    for (Moment moment = 0; moment < kMoments; ++moment) {
      std::vector<Moment> earlier;
      for (int i = 0; moment > 0 && i < 3; ++i)
        earlier.push_back(moment - 1 - choose(std::min(moment, 6U)));
      size_t stream = choose(kStreams * 16);
      if (stream < kStreams && lastEnds[stream])
        earlier.push_back(*lastEnds[stream]);
      if (stream < kStreams)
        lastEnds[stream] = ordering.addStepEnd(stream, earlier);
      else
        ordering.add(earlier);
      before[moment].set(moment);
      for (Moment other : earlier)
        before[moment] |= before[other];
    }
    ordering.finish();
  }

  int64_t choose(int64_t count) { return random() % count; }

  Footprint makeFootprint() {
    Rectangle bytes{choose(1024), 1 + choose(choose(8) ? 4 : 300)};
    if (bytes.width <= 4 && choose(4)) {
      bytes.height = 2 + choose(7);
      bytes.pitch = std::array{256, 256, 64, 100}[choose(4)];
    }
    Moment end = 1 + choose(kMoments - 1);
    Moment start = end - 1;
    while (!before[end][start])
      --start;
    return {bytes, start, end, choose(3) == 0};
  }

  bool races(const Footprint &a, const Footprint &b) const {
    return (a.isWrite || b.isWrite) && !before[b.start][a.end] &&
           !before[a.start][b.end] && (expand(a) & expand(b)).any();
  }

  Ordering ordering{kStreams};

private:
  static std::bitset<kBytes> expand(const Footprint &footprint) {
    auto [begin, width, height, pitch] = footprint.bytes;
    std::bitset<kBytes> bytes;
    for (int64_t row = 0; row < height; ++row)
      for (int64_t column = 0; column < width; ++column)
        bytes.set(begin + (row * pitch) + column);
    return bytes;
  }

  std::mt19937 random;
  std::array<std::bitset<kMoments>, kMoments> before;
};

TEST(Races, FindsJustTheAccessThatBreaksASoundCall) {
  int numRaces = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    RandomCall call(seed);
    std::vector<Footprint> sound;
    for (int step = 0; step < 100; ++step) {
      Footprint next = call.makeFootprint();
      if (!sound.empty() && call.choose(4) == 0)
        next.bytes = sound[call.choose(std::ssize(sound))].bytes;
      bool races = llvm::any_of(sound, [&](const Footprint &other) {
        return call.races(other, next);
      });
      sound.push_back(next);
      auto found = findRace(sound, call.ordering);
      ASSERT_EQ(found.has_value(), races) << seed << ", step " << step;
      if (!found)
        continue;
      ASSERT_TRUE(call.races(found->first, found->second));
      sound.pop_back();
      ++numRaces;
    }
  }
  EXPECT_GT(numRaces, 500);
}

} // namespace
