//===- Scales.h - The scales of a tile of 8-bit products --------*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_SCALES_H
#define PKB_CONVERSION_GRAPHTOTILE_SCALES_H

#include "Lowering.h"

namespace mlir::pkb {

/// Loads what a `box` of a scaled GEMM's sums is multiplied by. Both methods
/// give null if neither operand has such scales.
class Scales {
public:
  Scales(KernelEmitter &b, GemmOp gemm, Box box, Int group)
      : b(b), gemm(gemm), box(std::move(box)), group(group) {}

  /// The product of those that change along K, in one step.
  Value ofStep(Int step) { return multiply(step); }
  /// The product of the others.
  Value ofAllSteps() { return multiply(std::nullopt); }

private:
  Value multiply(std::optional<Int> step);
  Value load(int64_t side, Int step);

  KernelEmitter &b;
  GemmOp gemm;
  Box box;
  Int group;
};

/// Loads what the tensor cores scale the left and the right operand by, in one
/// step of a `tile` of a microscaled GEMM. Past the last step it reads nothing.
Emitter::Values loadMicroscales(KernelEmitter &b, GemmOp gemm,
                                const Footprint &tile, Int group, Int step);

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_SCALES_H
