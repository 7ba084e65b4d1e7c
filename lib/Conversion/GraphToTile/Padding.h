//===- Padding.h - What a count of tokens spares an item --------*- C++ -*-===//
//
// The count is an argument, so every role reads it for itself, and all get the
// same. Items still wait and signal as if there were no padding.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_PADDING_H
#define PKB_CONVERSION_GRAPHTOTILE_PADDING_H

#include "Lowering.h"

namespace mlir::pkb {

/// The length of a run, on an axis with `unit` indices for each token.
int64_t getRunLength(PhaseOp phase, int64_t unit);

/// How much of each such run is needed: at least a granule.
Int loadRunDepth(KernelEmitter &b, PhaseOp phase, int64_t unit);

/// The `tile` of a phase with a padded axis, without the padding at its end. A
/// tile that reaches into a further run stays whole.
Footprint clipToCount(KernelEmitter &b, PhaseOp phase, Footprint tile);

/// Whether that leaves anything. It always does without a padded axis.
Value hasTokens(KernelEmitter &b, PhaseOp phase, const Footprint &tile);

/// Runs `store`, unless the roots of a phase are not needed in `tile`.
void unlessPadding(KernelEmitter &b, PhaseOp phase, const Footprint &tile,
                   function_ref<void()> store);

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_PADDING_H
