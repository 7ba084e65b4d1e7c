//===- Epilogue.h - The rest of a phase, on a tile's products ---*- C++ -*-===//
//
// A thread holds only two neighbours of a product. So each slice of 64 columns
// changes layout first, to be read and written in whole cache lines. Only what
// leads to its rounding comes before that.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_EPILOGUE_H
#define PKB_CONVERSION_GRAPHTOTILE_EPILOGUE_H

#include "Bands.h"

namespace mlir::pkb {

/// Writes the roots of the phase of `gemms`, for a `band` of its `tile`.
/// `products` has the sums of each GEMM, for one block of columns after
/// another. `scratch` is shared memory for one slice.
void emitEpilogue(KernelEmitter &b, ArrayRef<GemmOp> gemms,
                  const Footprint &tile, const Band &band, ValueRange products,
                  Value scratch);

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_EPILOGUE_H
