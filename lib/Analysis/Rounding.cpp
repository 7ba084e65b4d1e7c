//===- Rounding.cpp - Work on a product's sums before they round ----------===//

#include "pkb/Rounding.h"

#include "pkb/Access.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::pkb;

/// The one use of `op`'s result, if that is a pointwise op.
static Operation *getNext(Operation *op) {
  return op->hasOneUse() && isPointwise(*op->user_begin()) ? *op->user_begin()
                                                           : nullptr;
}

Operation *pkb::findWidening(GemmOp gemm) {
  auto widening = dyn_cast_if_present<arith::ExtFOp>(getNext(gemm));
  return widening && gemm->hasAttr("pkb.unrounded") &&
                 getElementTypeOrSelf(widening.getOut()).isF32()
             ? widening
             : nullptr;
}

Operation *pkb::findLateRounding(GemmOp gemm) {
  Operation *op = findWidening(gemm);
  while (op && !isa<arith::TruncFOp>(op))
    op = getNext(op);
  return op && op->getResult(0).getType() == gemm.getType() ? op : nullptr;
}

bool pkb::widensSums(Operation *op) {
  auto gemm = isa<arith::ExtFOp>(op) ? op->getOperand(0).getDefiningOp<GemmOp>()
                                     : nullptr;
  return gemm && findLateRounding(gemm);
}
