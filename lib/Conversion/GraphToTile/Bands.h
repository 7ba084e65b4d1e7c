//===- Bands.h - What data makes of a tile ----------------------*- C++ -*-===//
//
// Tiles, and so chunks and their flags, never depend on data. What an item does
// within its tile may. A limit cuts off the last rows, and a grouped GEMM takes
// the others in bands, with a loop along K for each. With tiles of 4 rows,
// groups that end at 1, 1, 6 and 7, and a limit of 10:
//
//   row     0   1 2 3 | 4 5   6   7 | 8 9   10 11
//   band    0   2     | 2     3   - | -
//
// Group 1 is empty, and `-` lies past the last group, so its product is zero.
// Groups along K leave one band, whose loop has only that group's part of K.
//
// Memory may hold anything after a failure. The numbers here stay in range, and
// the loops end, whatever they load.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_BANDS_H
#define PKB_CONVERSION_GRAPHTOTILE_BANDS_H

#include "Lowering.h"

namespace mlir::pkb {

/// The part of a `tile` that lies within the limit of its phase, if there is
/// one. The role has `warps` warps, and has waited for the counts.
Footprint clipToLimit(KernelEmitter &b, PhaseOp phase, const Footprint &tile,
                      int64_t warps);

/// As constructed, all of a tile and all of K.
struct Band {
  /// Narrows a box of the product to the band's rows.
  Box clip(Emitter &b, const Box &box) const;

  /// The first row, and the one after the last.
  std::optional<std::pair<Int, Int>> rows;
  /// The matrix of the right operand.
  Int group = 0;
  /// Where the loop starts, and how far it goes unless K ends first. If K has
  /// runs of tokens, it goes that far in each.
  Int firstK = 0, depth = int64_t{1} << 30;
};

/// The one band of a `tile` in a phase without bands, less what is padding.
Band getWholeBand(KernelEmitter &b, PhaseOp phase,
                  function_ref<Footprint()> tile);

/// Waits for the groups and the limit of a phase that multiplies.
void awaitBands(KernelEmitter &b, PhaseOp phase);

/// Closes the queue of such a phase if `tile` and all after it lie past its
/// limit, unless those must still signal or wait.
void closePastLimit(KernelEmitter &b, PhaseOp phase, const Footprint &tile);

/// Runs `body` on each band of `tile`, with whether another follows. A tile
/// past the limit has one band, without rows. `body` may read and set
/// `carried`.
void forEachBand(KernelEmitter &b, PhaseOp phase, const Footprint &tile,
                 int64_t warps, MutableArrayRef<Int> carried,
                 function_ref<void(const Band &, Value hasNext)> body);

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_BANDS_H
