//===- CountsTest.cpp - Work and traffic follow the counts ----------------===//

#include "Support.h"

#include "pkb/Compiler.h"

using namespace mlir;
using namespace mlir::pkb;

/// Rows go to the ranks, through a GEMM of 64 by 64, and back.
constexpr StringLiteral kLayer = R"(
  !own = tensor<512x64xbf16>
  !all = tensor<1024x64xbf16>
  !sizes = tensor<2xi32>
  module attributes {pkb.world_size = 2 : i32} {
    func.func @f(%sizes: !sizes, %x: !own, %w: tensor<2x64x64xbf16>) -> !own {
      %in, %received = pkb.ragged_all_to_all %x sizes %sizes
          : !own, !sizes -> !all
      %out = pkb.grouped_gemm %in, %w sizes %received
          : !all, tensor<2x64x64xbf16>, !sizes -> !all
      %y, %sent = pkb.ragged_all_to_all %out sizes %received
          : !all, !sizes -> !own
      return %y : !own
    }
  })";

namespace {
class Counts : public IRTest {
protected:
  /// The bytes that cross between the ranks, and the tiles of products, if each
  /// rank keeps `kept` rows and sends `sent` to the other.
  std::pair<int64_t, int64_t> measure(int kept, int sent) {
    ModuleOp module = keep(std::move(
        lowerToTile(parse(kLayer), {}, ArtifactTransport::Peer)->module));
    CallTensors arguments = makeArguments(module, 0);
    for (int rank : {0, 1}) {
      arguments[rank][0].setInteger(rank, kept);
      arguments[rank][0].setInteger(1 - rank, sent);
    }
    int64_t bytes = 0, products = 0;
    SimulatorOptions options;
    options.observer = [&](const SimulatorEvent &event) {
      bytes += event.kind == SimulatorEvent::Kind::BytesPut ? event.value : 0;
      products += event.kind == SimulatorEvent::Kind::ProductDone;
    };
    llvm::cantFail(simulate(module, arguments, options));
    return {bytes, products};
  }
};

TEST_F(Counts, OnlyTheRoutedRowsCrossTheLinks) {
  // Each of 2 ranks sends a size, and then rows, in each of 2 exchanges.
  for (auto [kept, sent] : {std::pair(0, 0), {500, 0}, {3, 37}, {0, 512}})
    EXPECT_EQ(measure(kept, sent).first, 2 * 2 * (4 + sent * 64 * 2));
}

TEST_F(Counts, OnlyTheTilesWithRowsAreMultiplied) {
  EXPECT_EQ(measure(0, 0).second, 0);
  EXPECT_EQ(measure(1, 0).second, 2);
  EXPECT_EQ(measure(1, 1).second, 4);
}
} // namespace
