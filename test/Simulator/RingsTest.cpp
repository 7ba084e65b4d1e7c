//===- RingsTest.cpp - The proof, on real pipelines with one fault --------===//

#include "Mutants.h"

#include "pkb/Compiler.h"
#include "pkb/Protocol.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::tile;

static bool drop(Operation *op) {
  if (!isa<ArriveOp, AwaitOp, CopyAsyncOp, MmaWaitOp>(op))
    return false;
  op->erase();
  return true;
}

static bool repeat(Operation *op) {
  return isa<ArriveOp, AwaitOp, CopyAsyncOp>(op) && OpBuilder(op).clone(*op);
}

static bool changeSlot(Operation *op) {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case<ArriveOp, AwaitOp, CopyAsyncOp, MmaOp, ReadNoteOp, WriteNoteOp>(
          [](auto user) { return add(user.getSlotMutable(), 1, 2); })
      .Default(false);
}

static bool changeParity(Operation *op) {
  auto await = dyn_cast<AwaitOp>(op);
  return await && add(await.getParityMutable(), 1, 2);
}

static bool changeAmount(Operation *op) {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case([](ArriveOp arrive) {
        arrive.setBytes(arrive.getBytes().value_or(0) + 16);
        return true;
      })
      .Case([](BarriersOp barriers) {
        barriers.setArrivals(barriers.getArrivals() + 1);
        return true;
      })
      .Case<MmaResultOp, MmaWaitOp>([](auto wait) {
        wait.setPending(wait.getPending() + 1);
        return true;
      })
      .Default(false);
}

/// An op changes places with the next that uses a ring.
static bool postpone(Operation *op) {
  auto usesRing = [](Operation *op) {
    return isa<ArriveOp, AwaitOp, CopyAsyncOp, MmaOp, MmaWaitOp, ReadNoteOp,
               WriteNoteOp>(op);
  };
  for (Operation *next = op; usesRing(op) && (next = next->getNextNode());) {
    if (usesRing(next)) {
      op->moveAfter(next);
      return true;
    }
  }
  return false;
}

namespace {
struct Pipeline {
  const char *name, *graph;
  StringRef target = kDefaultTarget;
};

class Rings : public IRTest, public testing::WithParamInterface<Pipeline> {};
} // namespace

constexpr std::array<Pipeline, 4> kPipelines{{
    {"Gemm", R"(
      !x = tensor<128x640xbf16>
      !y = tensor<128x128xbf16>
      !part = tensor<64x128xbf16>
      module attributes {pkb.world_size = 2 : i32} {
        func.func @f(%x: !x, %w: !x) -> !part {
          %y = pkb.gemm %x, %w transposed : !x, !x -> !y
          %part = pkb.reduce_scatter %y axis 0 : !y -> !part
          return %part : !part
        }
      })"},
    {"PairsWithScales", R"(
      !x = tensor<256x1152xf8E4M3FN>
      !s = tensor<256x36xf8E8M0FNU>
      !y = tensor<256x256xbf16>
      func.func @f(%x: !x, %s: !s) -> !y {
        %y = pkb.scaled_gemm %x by %s, %x transposed by %s : !x, !s, !x, !s -> !y
        return %y : !y
      })",
     "sm_100"},
    {"Bands", R"(
      !x = tensor<256x320xbf16>
      !w = tensor<8x320x64xbf16>
      !y = tensor<256x64xbf16>
      func.func @f(%x: !x, %w: !w) -> !y {
        %sizes = arith.constant dense<27> : tensor<8xi32>
        %y = pkb.grouped_gemm %x, %w sizes %sizes : !x, !w, tensor<8xi32> -> !y
        return %y : !y
      })"},
    {"Attention", R"(
      !q = tensor<1x1x130x64xbf16>
      !k = tensor<1x1x640x64xbf16>
      func.func @f(%q: !q, %k: !k, %v: !k) -> !q {
        %y, %lse = pkb.attention %q, %k, %v scale 0.125 : !q, !k
        return %y : !q
      })"},
}};

TEST_P(Rings, HaveMutantsThatAreRefusedOrHarmless) {
  CompileOptions compiling;
  compiling.target = GetParam().target;
  ModuleOp original = keep(std::move(
      lowerToTile(parse(GetParam().graph), compiling, ArtifactTransport::Peer)
          ->module));
  CallTensors arguments = makeArguments(original, 0);
  auto run = [&](ModuleOp module, const SimulatorOptions &options) {
    std::vector<uint8_t> bytes;
    if (auto calls =
            llvm::expectedToOptional(simulate(module, arguments, options)))
      for (const RankTensors &results : calls->front())
        llvm::append_range(bytes, results.front().getBytes());
    return bytes;
  };
  std::vector<uint8_t> expected = run(original, {});
  ASSERT_FALSE(expected.empty());
  auto isHarmless = [&](ModuleOp mutant) {
    return llvm::all_of(llvm::seq(6), [&](int seed) {
      SimulatorOptions options;
      options.seed = seed;
      options.residentBlocks = 1 + (seed % 2);
      return run(mutant, options) == expected;
    });
  };

  int broken = 0, harmless = 0, needless = 0;
  forEachMutant(
      original,
      {drop, repeat, changeSlot, changeParity, changeAmount, postpone},
      [&](ModuleOp mutant, StringRef change) {
        bool isProved = succeeded(verifyProtocol(getProgram(mutant)));
        bool isSafe = isHarmless(mutant);
        EXPECT_TRUE(isSafe || !isProved) << change.str();
        ++(!isSafe ? broken : isProved ? harmless : needless);
      });
  EXPECT_GT(broken, 0);
  RecordProperty("broken", broken);
  RecordProperty("harmless", harmless);
  RecordProperty("needless", needless);
}

INSTANTIATE_TEST_SUITE_P(Each, Rings, testing::ValuesIn(kPipelines),
                         [](const auto &info) { return info.param.name; });
