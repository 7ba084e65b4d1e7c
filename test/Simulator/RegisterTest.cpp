//===- RegisterTest.cpp - The arithmetic of the simulator's registers -----===//

#include "Simulator/Lines.h"

#include <gmock/gmock.h>

#include <random>

using namespace mlir;
using namespace mlir::pkb;
using namespace mlir::pkb::sim;
using enum ElementType;
using testing::ElementsAre;

namespace {

Element toBits(ElementType type, double value) {
  return static_cast<Element>(encodeFloat(type, value));
}

Element apply(StringRef name, ElementType source, ElementType result, Element a,
              Element b = 0, Element c = 0) {
  return PointwiseFunction::get(name, {source, result}).value()(a, b, c);
}

/// One row of f32, or one column.
Tile makeLine(ArrayRef<float> values, bool isRow = true) {
  Tile tile;
  tile.reset(isRow ? 1 : std::ssize(values), isRow ? std::ssize(values) : 1);
  for (auto [index, value] : llvm::enumerate(values))
    tile.getRow(0)[index] = toBits(F32, value);
  return tile;
}

PointwiseFunction getSum(ElementType type) {
  return *PointwiseFunction::get(isFloat(type) ? "arith.addf" : "arith.addi",
                                 {type, type});
}

float sum(Line line, ArrayRef<float> values) {
  Tile result;
  reduceLines(line, getSum(F32), makeLine(values, line.isRow), result);
  return decodeFloat<float>(F32, result.get(0, 0));
}

/// 2^24 swallows a 1 but not a 2, so each order gives its own sum.
constexpr float kBig = 0x1p24F;

TEST(Tile, TrimmingChangesNoElement) {
  std::mt19937 random(0);
  for (int round = 0; round < 2000; ++round) {
    Tile tile;
    tile.reset(1 + (random() % 4), 1 + (random() % 4));
    for (int64_t i = 0; i < tile.getRows() * tile.getColumns(); ++i)
      tile.getRow(0)[i] = random() % 5 == 0;
    Tile trimmed;
    trimmed.copy(tile);
    trimmed.trim();
    for (int row = 0; row < 5; ++row)
      for (int column = 0; column < 5; ++column)
        ASSERT_EQ(trimmed.get(row, column), tile.get(row, column));
  }
  Tile same;
  same.fill(8, 8, 3);
  same.trim();
  EXPECT_EQ(same.getRows() * same.getColumns(), 1);
}

TEST(Tile, MovesKeepEveryBit) {
  std::mt19937 random(0);
  for (const ElementTypeInfo &info : kElementTypes) {
    std::vector<uint8_t> source(4096);
    for (uint8_t &byte : source)
      byte = info.type == I1 ? random() % 2 : random() | (random() % 2 * 0x7c);
    std::vector<Element> elements(source.size() / getByteWidth(info.type));
    readElements(info.type, source.data(), 1, elements);
    for (Element &element : elements)
      element = apply("arith.select", I1, info.type, -1, element);
    std::vector<uint8_t> target(source.size());
    writeElements(info.type, target.data(), 1, elements);
    EXPECT_EQ(source, target) << info.name.str();
  }
}

TEST(Pointwise, WideTypesAreExact) {
  EXPECT_EQ(apply("arith.addf", F64, F64, toBits(F64, 1), toBits(F64, 0x1p-52)),
            toBits(F64, 1 + 0x1p-52));
  EXPECT_EQ(apply("arith.addi", I64, I64, INT64_MAX - 1, 1), INT64_MAX);
  // Through an f32, this would be a tie, and round down.
  EXPECT_EQ(apply("arith.truncf", F64, BF16, toBits(F64, 1 + 0x1p-8 + 0x1p-40)),
            toBits(BF16, 1 + 0x1p-7));
}

TEST(Pointwise, IntegersWrapInTheirOwnType) {
  EXPECT_EQ(apply("arith.addi", I8, I8, 127, 1), -128);
  EXPECT_EQ(apply("arith.divsi", I64, I64, INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(apply("arith.divsi", I16, I16, -7, 2), -3);
  EXPECT_EQ(apply("arith.shrui", I8, I8, -128, 7), 1);
  EXPECT_EQ(apply("arith.extui", I1, I32, -1), 1);
  EXPECT_EQ(apply("arith.cmpi ult", I32, I1, 1, -1), -1);
  EXPECT_EQ(apply("arith.bitcast", F32, I32, toBits(F32, -0.0)), INT32_MIN);
  EXPECT_EQ(apply("arith.bitcast", I32, F32, INT32_MIN), toBits(F32, -0.0));
}

TEST(Pointwise, FloatsSaturateOnTheirWayToIntegers) {
  auto convert = [](ElementType type, double value) {
    return apply("arith.fptosi", F32, type, toBits(F32, value));
  };
  EXPECT_EQ(convert(I8, 300), 127);
  EXPECT_EQ(convert(I8, -300), -128);
  EXPECT_EQ(convert(I32, -2.75), -2);
  EXPECT_EQ(convert(I64, 0x1p63), INT64_MAX);
  EXPECT_EQ(convert(I64, -INFINITY), INT64_MIN);
  EXPECT_EQ(convert(I32, NAN), 0);
}

TEST(Lines, RowsGoByThreadThenLaneThenWarp) {
  EXPECT_EQ(sum({true, 4}, {kBig, 0, 1, 1}), kBig + 2);
  EXPECT_EQ(sum({true, 4}, {kBig, 1, 0, 1}), kBig);
  EXPECT_EQ(sum({true, 4, 1, 2, 1}, {kBig, 1, 0, 1}), kBig + 2);
  EXPECT_EQ(sum({true, 4, 1, 2, 2}, {kBig, 1, 0, 1}), kBig);
  EXPECT_EQ(sum({true, 4, 2, 2, 1}, {kBig, 0, 1, 1}), kBig + 2);
  // The odd last warp comes last.
  EXPECT_EQ(sum({true, 3, 3}, {1, 1, kBig}), kBig + 2);
  EXPECT_EQ(sum({true, 3, 3}, {kBig, 1, 1}), kBig);
}

TEST(Lines, AWarpHasABandOfEachColumn) {
  EXPECT_EQ(sum({false, 4, 2}, {kBig, 0, 1, 1}), kBig + 2);
  EXPECT_EQ(sum({false, 4, 1, 2}, {kBig, 0, 1, 1}), kBig);
}

TEST(Lines, AScanAddsWhatIsBeforeARunToItsOwnSums) {
  Tile result;
  scanRows({true, 4, 1, 2, 2}, getSum(F32), makeLine({kBig, 0, 1, 1}), result);
  EXPECT_EQ(result.get(0, 2), toBits(F32, kBig));
  EXPECT_EQ(result.get(0, 3), toBits(F32, kBig + 2));

  Tile ones;
  ones.fill(1, 1, 1);
  scanRows({true, 192, 3, 8, 4}, getSum(I32), ones, result);
  for (int column = 0; column < 192; ++column)
    ASSERT_EQ(result.get(7, column), column + 1);
}

TEST(Lines, ASortIsStable) {
  Tile keys;
  keys.reset(1, 3);
  llvm::copy(ArrayRef<Element>{5, -1, 0}, keys.getRow(0));
  Tile order;
  argsortRows(4, keys, order);
  EXPECT_THAT(ArrayRef(order.getRow(0), 4), ElementsAre(1, 2, 3, 0));
}

} // namespace
