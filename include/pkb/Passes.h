//===- Passes.h - The passes of every level ---------------------*- C++ -*-===//

#ifndef PKB_PASSES_H
#define PKB_PASSES_H

#include "Graph/GraphOps.h"
#include "Tile/TileOps.h"
#include "pkb/Machine.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::pkb {

/// Marks an f32 op of `math` that is to be computed in f64.
constexpr StringLiteral kPreciseAttrName = "precise";
/// Marks an f32 division that may be off by two units in the last place.
constexpr StringLiteral kApproximateAttrName = "approximate";

/// The values of an option that chooses a transport.
inline auto getTransportValues() {
  return llvm::cl::values(
      clEnumValN(tile::Transport::Peer, "peer", "Peer memory"),
      clEnumValN(tile::Transport::Nccl, "nccl", "Chunks through NCCL"),
      clEnumValN(tile::Transport::Mixed, "mixed",
                 "Peer memory inside a host, and NCCL between hosts"));
}

#define GEN_PASS_DECL
#include "pkb/Passes.h.inc"

} // namespace mlir::pkb

#endif // PKB_PASSES_H
