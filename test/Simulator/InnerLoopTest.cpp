//===- InnerLoopTest.cpp - How far a GEMM gets along K without a peer -----===//

#include "Support.h"

#include "pkb/Compiler.h"

using namespace mlir;
using namespace mlir::pkb;

namespace {
class WaitsAlongK : public IRTest {
protected:
  /// The steps along K that each of 4 ranks starts while rank 2 is stopped.
  /// `body` makes %a, of 4 parts of 128 along K, from %x.
  std::array<int, 4> countSteps(StringRef type, StringRef body) {
    std::string graph = llvm::formatv(R"(
      !a = tensor<64x512xbf16>
      !y = tensor<64x64xbf16>
      module attributes {{pkb.world_size = 4 : i32} {{
        func.func @f(%x: {0}, %w: !a) -> !y {{
          {1}
          %y = pkb.gemm %a, %w transposed : !a, !a -> !y
          return %y : !y
        }
      })",
                                      type, body);
    std::array<int, 4> steps{};
    FailureOr<TileModule> tile =
        lowerToTile(parse(graph), {}, ArtifactTransport::Peer);
    if (failed(tile))
      return steps;
    SimulatorOptions options{.stoppedRank = 2, .residentBlocks = 8};
    options.observer = [&](const SimulatorEvent &event) {
      steps[event.rank] += event.kind == SimulatorEvent::Kind::ProductStarted;
    };
    EXPECT_THAT(getFailure(*tile->module, options),
                testing::HasSubstr("rank 2 is stopped"));
    return steps;
  }
};

/// Two steps for each part from a rank's own up to that of rank 2.
constexpr std::array kStepsBeforeRank2 = {4, 2, 0, 6};

TEST_F(WaitsAlongK, Gather) {
  EXPECT_EQ(countSteps("tensor<64x128xbf16>", "%a = pkb.all_gather %x axis 1 "
                                              ": tensor<64x128xbf16> -> !a"),
            kStepsBeforeRank2);
}

TEST_F(WaitsAlongK, AllToAllOfHeads) {
  EXPECT_EQ(countSteps("tensor<256x2x64xbf16>", R"(
      %heads = pkb.all_to_all %x split 0 concat 1
          : tensor<256x2x64xbf16> -> tensor<64x8x64xbf16>
      %a = tensor.collapse_shape %heads [[0], [1, 2]]
          : tensor<64x8x64xbf16> into !a)"),
            kStepsBeforeRank2);
}
} // namespace
