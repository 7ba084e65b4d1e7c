//===- Rounding.h - Work on a product's sums before they round --*- C++ -*-===//
//
// A linear layer adds its bias to the f32 sums of its product, and rounds once:
//
//   %p = pkb.gemm %x, %w {pkb.unrounded}     bf16
//   %s = arith.extf %p                       may give the sums as they are
//   %b = arith.addf %s, %bias
//   %y = arith.truncf %b                     the late rounding
//
//===----------------------------------------------------------------------===//

#ifndef PKB_ROUNDING_H
#define PKB_ROUNDING_H

#include "Graph/GraphOps.h"

namespace mlir::pkb {

/// The cast to f32 through which a marked `gemm` may give its sums, or null.
Operation *findWidening(GemmOp gemm);

/// The cast back that ends a line of pointwise ops from there, or null.
Operation *findLateRounding(GemmOp gemm);

/// Whether `op` is such a cast to f32.
bool widensSums(Operation *op);

/// The tensor that the sums of `gemm` are rounded to, early or late.
inline Value getRounded(GemmOp gemm) {
  Operation *late = findLateRounding(gemm);
  return (late ? late : gemm)->getResult(0);
}

} // namespace mlir::pkb

#endif // PKB_ROUNDING_H
