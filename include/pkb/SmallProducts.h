//===- SmallProducts.h - Products that are bound by latency -----*- C++ -*-===//

#ifndef PKB_SMALLPRODUCTS_H
#define PKB_SMALLPRODUCTS_H

#include "pkb/Access.h"

namespace mlir::pkb {

/// Whether `phase` has one product that takes about as long as a launch or a
/// trip through memory. It has no transfer to hide, nor needs a kernel's shared
/// memory to itself.
inline bool hasSmallProduct(PhaseOp phase) {
  constexpr int64_t kSide = 64, kMaxK = 1024, kGemmTiles = 32, kDotTiles = 64;
  SmallVector<GemmOp> products = getProducts(*phase.getBody());
  if (products.size() != 1 || hasBands(phase) || products.front().isScaled())
    return false;
  GemmOp gemm = products.front();
  int64_t k = 0;
  for (GemmOp term : getTerms(gemm))
    k += term.getK();
  int64_t tiles = gemm.getNumBatches() *
                  llvm::divideCeilSigned(gemm.getM(), kSide) *
                  llvm::divideCeilSigned(gemm.getN(), kSide);
  return k <= kMaxK &&
         tiles <= (usesTensorCores(gemm) ? kGemmTiles : kDotTiles);
}

} // namespace mlir::pkb

#endif // PKB_SMALLPRODUCTS_H
