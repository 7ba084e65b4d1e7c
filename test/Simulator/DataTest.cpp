//===- DataTest.cpp - Reads and loops that depend on data -----------------===//

#include "Support.h"

using namespace mlir;
using namespace mlir::pkb;
using testing::HasSubstr;

namespace {

class Lookup : public IRTest {
protected:
  /// Row `r` of the table is (r, 2^-40), and index `i` is `i % 2`, but the
  /// last.
  llvm::Expected<std::vector<CallTensors>> run(StringRef program,
                                               int64_t last) {
    HostTensor table({ElementType::F64, {8, 2}});
    for (int row = 0; row < 8; ++row) {
      table.set(2 * row, row);
      table.set((2 * row) + 1, 0x1p-40);
    }
    HostTensor indices({ElementType::I64, {32}});
    for (int i = 0; i < 32; ++i)
      indices.setInteger(i, i < 31 ? i % 2 : last);
    return simulate(parse(program), CallTensors{{}, {table, indices}});
  }
  std::string getError(StringRef program, int64_t last) {
    return llvm::toString(run(program, last).takeError());
  }

  std::string text = readSource("test/Simulator/Inputs/lookup.mlir");
};

TEST_F(Lookup, LoopsAsLongAsTheDataSays) {
  // With sums just above 22 and 15, 80 takes two doublings and three.
  for (auto [last, factor] : {std::pair(7, 4), std::pair(0, 8)}) {
    CallTensors results = llvm::cantFail(run(text, last)).front();
    EXPECT_TRUE(results[0].empty());
    EXPECT_EQ(results[1][0].get(2), factor);
    EXPECT_EQ(results[1][0].get(62), last * factor);
    EXPECT_EQ(results[1][0].get(63), 0x1p-40 * factor);
  }
}

TEST_F(Lookup, ABadIndexFailsTheCall) {
  for (int64_t last : {int64_t{8}, int64_t{-1}, int64_t{1} << 32})
    EXPECT_EQ(getError(text, last),
              "index out of range in take at a.mlir:3:8 on rank 1");
}

TEST_F(Lookup, AGatherKeepsItsPromises) {
  EXPECT_THAT(getError(dropLine(text, "check"), 8),
              HasSubstr("expected offsets from 0 up to 16, found 16"));
  EXPECT_THAT(getError(replace(text, "addi %index", "ori %index"), 0),
              HasSubstr("promises vectors of 2, but has none at row 1"));
}

} // namespace
