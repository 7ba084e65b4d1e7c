//===- Architecture.h - The GPUs that kernels are made for ------*- C++ -*-===//
//
// The tile level is the same for all. Above the last lowering, an architecture
// only sets how large tiles may be, whether products may take scales, and
// whether blocks work in pairs.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_ARCHITECTURE_H
#define PKB_ARCHITECTURE_H

#include "mlir/IR/Operation.h"

namespace mlir::pkb {

/// On a module, the name of its architecture, unless that is the default.
constexpr StringLiteral kTargetAttrName = "pkb_tile.target";

struct Architecture {
  enum class Kind : uint8_t { Ampere, Hopper, Blackwell };

  /// Reports a name that is unknown.
  static FailureOr<Architecture> get(StringRef name, MLIRContext *context);
  /// That of the module around `op`.
  static Architecture of(Operation *op);

  bool isAmpere() const { return kind == Kind::Ampere; }
  /// Whether its tensor cores multiply MXFP8 and NVFP4.
  bool hasMicroscales() const { return kind == Kind::Blackwell; }
  /// Whether a launch can prefer clusters, and still use SMs that are left
  /// over.
  bool hasFallbackClusters() const { return kind == Kind::Blackwell; }

  Kind kind;
  /// For --target, and for LLVM and ptxas.
  StringLiteral name, chip;
  /// The most that a block can have.
  int64_t sharedBytes;
  /// The most rows of a product. Where roles cannot trade registers, a block
  /// has enough of them only for one warpgroup that multiplies.
  int64_t productRows;
};

/// What a block keeps in shared memory for products in tensor memory: barriers
/// that count them off, and then the memory's address.
namespace blackwell {
constexpr int64_t kProductBarriers = 8;
constexpr int64_t kStateBytes = (kProductBarriers + 1) * 8;
} // namespace blackwell

} // namespace mlir::pkb

#endif // PKB_ARCHITECTURE_H
