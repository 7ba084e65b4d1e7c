//===- Masks.h - Masks that attention has a cheaper form for ----*- C++ -*-===//

#ifndef PKB_TRANSFORMS_GRAPH_ATTENTION_MASKS_H
#define PKB_TRANSFORMS_GRAPH_ATTENTION_MASKS_H

#include "Graph/GraphOps.h"

namespace mlir::pkb {

/// A score of at most this counts as hiding its key. The lowest f16 is one.
constexpr double kHidingScore = -60000;

/// Gives `op` lengths in place of a mask that compares each key's index with a
/// number for each batch.
void replaceMaskByLengths(AttentionOp op);

} // namespace mlir::pkb

#endif // PKB_TRANSFORMS_GRAPH_ATTENTION_MASKS_H
