//===- Splitting.h - When a reduction takes several blocks ------*- C++ -*-===//

#ifndef PKB_TRANSFORMS_GRAPH_REDUCTIONS_SPLITTING_H
#define PKB_TRANSFORMS_GRAPH_REDUCTIONS_SPLITTING_H

#include "pkb/GraphBuilder.h"

namespace mlir::pkb {

/// A piece of a split row that a few warps can hold in their registers.
constexpr int64_t kHeldChunk = 4096;

inline int64_t floorToPowerOf2(int64_t number) {
  return static_cast<int64_t>(
      llvm::bit_floor<uint64_t>(std::max<int64_t>(number, 1)));
}

/// Whether the rows of a tensor are too long, or too few, for one block each.
bool shouldSplitRows(ArrayRef<int64_t> shape, int64_t sms);

/// How many blocks of a phase that reduces both ways an SM can hold.
int64_t countCrossedBlocks(int64_t columns);

/// Views `count` runs of `length` columns, from column `first` on, as rows of
/// their own: [..., N] becomes [..., count, length].
Value viewChunks(GraphBuilder &b, Value tensor, int64_t first, int64_t count,
                 int64_t length);

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_REDUCTIONS_SPLITTING_H
