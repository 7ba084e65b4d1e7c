//===- SimulatorTest.cpp - Runs programs written at the tile level --------===//

#include "Support.h"

#include "pkb/Protocol.h"

#include <cmath>

using namespace mlir;
using namespace mlir::pkb;
using testing::AllOf;
using testing::HasSubstr;

namespace {

class Simulator : public IRTest {
protected:
  /// Whether one of some schedules gives an error or a wrong result.
  bool goesWrong(const std::string &text);

  std::string gatherGemm = readSource("test/Simulator/Inputs/gather_gemm.mlir");
  std::string swap = readSource("test/Simulator/Inputs/swap.mlir");
};

} // namespace

static bool isDoubledProduct(const CallTensors &arguments,
                             const CallTensors &results) {
  for (int rank = 0; rank < 2; ++rank) {
    for (int row = 0; row < 128; ++row) {
      for (int column = 0; column < 64; ++column) {
        float sum = 0;
        for (int k = 0; k < 136; ++k)
          sum += arguments[row / 64][0].get((row % 64 * 136) + k) *
                 arguments[rank][1].get((k * 64) + column);
        if (results[rank][0].get((row * 64) + column) != 2 * sum)
          return false;
      }
    }
  }
  return true;
}

bool Simulator::goesWrong(const std::string &text) {
  ModuleOp module = parse(text);
  std::vector calls = {makeArguments(module, 0), makeArguments(module, 1)};
  for (unsigned seed = 0; seed < 24; ++seed) {
    SimulatorOptions options{.seed = seed,
                             .residentBlocks = static_cast<int>(1 + (seed % 4)),
                             .firstEpoch = UINT32_MAX - 1};
    if (seed % 3 < 2)
      options.lateRank = seed % 3;
    auto results = simulate(module, calls, options);
    if (llvm::errorToBool(results.takeError()) ||
        !llvm::equal(calls, *results, isDoubledProduct))
      return true;
  }
  return false;
}

TEST_F(Simulator, SoundProgramIsRightOnEverySchedule) {
  EXPECT_FALSE(goesWrong(gatherGemm));
}

TEST_F(Simulator, MissingSynchronisationShows) {
  for (const char *label :
       {"wait-ready", "wait-arrived", "wait-multiplied", "await-empty",
        "await-full", "await-stored", "mma-wait"})
    EXPECT_TRUE(goesWrong(dropLine(gatherGemm, label))) << label;
}

TEST_F(Simulator, BuffersLieAtTheirPlannedOffsets) {
  EXPECT_TRUE(goesWrong(replace(gatherGemm, "at 34816", "at 16384")));
}

TEST_F(Simulator, NamesASlotThatIsStillInUse) {
  EXPECT_THAT(getFailure(parse(dropLine(gatherGemm, "mma-wait")),
                         {.residentBlocks = 1}),
              AllOf(HasSubstr("pkb_tile.copy_async at test.mlir:"),
                    HasSubstr("which a product still uses")));
}

TEST_F(Simulator, NamesAnAccessOutsideItsBuffer) {
  EXPECT_THAT(
      getFailure(parse(replace(gatherGemm, "%left on %peer", "%c64 on %peer"))),
      AllOf(HasSubstr("pkb_tile.store at test.mlir:"),
            HasSubstr("touches element 17463 of @whole, which has 17408")));
}

TEST_F(Simulator, NamesABrokenPromiseOfAlignment) {
  EXPECT_THAT(
      getFailure(parse(replace(gatherGemm, "%left on %peer", "%c2 on %peer"))),
      HasSubstr("promises vectors of 8"));
  EXPECT_THAT(
      getFailure(parse(replace(gatherGemm, "@w[%k, %c0]", "@w[%k, %c2]"))),
      HasSubstr("expected a column that is a multiple of 8, found 2"));
}

TEST_F(Simulator, NamesWhoWaitsForWhom) {
  EXPECT_THAT(getFailure(parse(gatherGemm), {.stoppedRank = 1}),
              AllOf(HasSubstr("rank 1 is stopped"),
                    HasSubstr("on rank 0 waits in all_gather for @arrived[1] "
                              "from rank 1")));
  EXPECT_THAT(getFailure(parse(swap), {.stoppedRank = 0}),
              HasSubstr("on rank 1 waits in transfer to hear from rank 0"));
  EXPECT_THAT(
      getFailure(parse(dropLine(gatherGemm, "signal-multiplied"))),
      AllOf(HasSubstr("deadlock"), HasSubstr("waits in gemm for @multiplied")));
}

TEST_F(Simulator, RefusesWhatItCannotRun) {
  EXPECT_THAT(
      getFailure(parse(replace(gatherGemm, "%twice =",
                               "%odd = math.isnormal %product : "
                               "tensor<64x64xf32, #rows> %twice ="))),
      AllOf(HasSubstr("math.isnormal"), HasSubstr("cannot be simulated")));
  ModuleOp module = parse(swap);
  EXPECT_THAT(getFailure(module, {.lateRank = 2}), HasSubstr("below 2"));
  EXPECT_THAT(getFailure(module, {.residentBlocks = 0}), HasSubstr("resident"));
  EXPECT_THAT(
      llvm::toString(
          simulate(module, makeArguments(parse(gatherGemm), 0)).takeError()),
      HasSubstr("expected the arguments of its signature"));
}

TEST_F(Simulator, UnwrittenMemoryIsNaN) {
  ModuleOp module = parse(replace(swap, "items 0 to 4", "items 0 to 3"));
  auto results = llvm::cantFail(simulate(module, makeArguments(module, 0)));
  EXPECT_FALSE(std::isnan(results[0][1][0].get(47)));
  EXPECT_TRUE(std::isnan(results[0][1][0].get(63)));
}

TEST_F(Simulator, TransfersAndCopiesKeepEveryBit) {
  ModuleOp module = parse(swap);
  CallTensors arguments = makeArguments(module, 0);
  // Signalling NaNs with distinct payloads.
  for (int rank = 0; rank < 2; ++rank)
    for (int i = 0; i < 64; ++i)
      llvm::support::endian::write16le(&arguments[rank][0].getBytes()[2 * i],
                                       0xfc01 + (64 * rank) + i);
  for (unsigned seed = 0; seed < 8; ++seed) {
    auto results = llvm::cantFail(simulate(module, arguments, {.seed = seed}));
    for (int rank = 0; rank < 2; ++rank)
      for (int byte = 0; byte < 128; ++byte)
        ASSERT_EQ(
            results[0][rank][0].getBytes()[byte],
            arguments[byte % 32 < 16 ? 1 - rank : rank][0].getBytes()[byte]);
  }
}

TEST_F(Simulator, LoadsFromAPeer) {
  ModuleOp module = parse(readSource("test/Simulator/Inputs/pull.mlir"));
  EXPECT_EQ(verifyProtocol(getProgram(module))->linkBytes, 32 * 4);
  std::array calls = {makeArguments(module, 0), makeArguments(module, 1)};
  auto results = llvm::cantFail(simulate(module, calls, {.lateRank = 1}));
  for (auto [arguments, result] : llvm::zip_equal(calls, results))
    for (int rank = 0; rank < 2; ++rank)
      EXPECT_EQ(result[rank][0].getBytes(), arguments[1 - rank][0].getBytes());
}

TEST_F(Simulator, LinkBytesLeaveOutWhatARankKeeps) {
  EXPECT_EQ(verifyProtocol(getProgram(parse(gatherGemm)))->linkBytes,
            64 * 136 * 2);
  EXPECT_EQ(verifyProtocol(getProgram(parse(swap)))->linkBytes, 4 * 8 * 2);
}
