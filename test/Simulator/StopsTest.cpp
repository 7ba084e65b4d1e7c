//===- StopsTest.cpp - A rank that stops at any moment --------------------===//

#include "Plans.h"

using namespace mlir;
using namespace mlir::pkb;

static std::vector<uint8_t> getBytes(ArrayRef<CallTensors> calls) {
  std::vector<uint8_t> bytes;
  for (const CallTensors &call : calls)
    for (const RankTensors &rank : call)
      for (const HostTensor &tensor : rank)
        llvm::append_range(bytes, tensor.getBytes());
  return bytes;
}

/// Each seed stops a rank somewhere in two calls. The run must then end, with
/// an error that says who is missed, unless the rank had nothing left to do.
TEST_P(SmallPlans, EndInAnErrorWhereverARankStops) {
  constexpr int kFaults = 40;
  ModuleOp module = lower();
  std::array calls{makeArguments(module, 0), makeArguments(module, 1)};
  std::vector<CallTensors> expected = llvm::cantFail(simulate(module, calls));

  int faults = 0, waits = 0;
  for (uint64_t seed = 0; faults < kFaults; ++seed) {
    ASSERT_LT(seed, 20U * kFaults);
    int rank = static_cast<int>(seed % getProgram(module).getWorldSize());
    auto results = simulate(
        module, calls,
        {.seed = seed,
         .stoppedRank = rank,
         .movesBeforeStop = static_cast<int64_t>(seed * 37 % (4 << seed % 7)),
         .residentBlocks = static_cast<int>(1 + (seed / 7 % 3))});
    if (results) {
      EXPECT_EQ(getBytes(*results), getBytes(expected)) << "seed " << seed;
      continue;
    }
    std::string error = llvm::toString(results.takeError());
    std::string name = "rank " + std::to_string(rank);
    EXPECT_THAT(error, testing::StartsWith(name + " is stopped"));
    ++faults;
    waits += StringRef(error).split(": ").second.contains(name);
  }
  EXPECT_GT(waits, 0);
}
