//===- Combine.h - One step of a reduction, on tiles ------------*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_COMBINE_H
#define PKB_CONVERSION_GRAPHTOTILE_COMBINE_H

#include "Graph/GraphOps.h"
#include "pkb/Emitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::pkb {

/// What `arith` calls a reduction of such elements. A mean is a sum.
inline arith::AtomicRMWKind getArithKind(Reduction kind, Type element) {
  using Kind = arith::AtomicRMWKind;
  bool isFloat = isa<FloatType>(element), isBit = element.isInteger(1);
  switch (kind) {
  case Reduction::Product:
    return isFloat ? Kind::mulf : Kind::muli;
  case Reduction::Min:
    return isFloat ? Kind::minimumf : isBit ? Kind::andi : Kind::mins;
  case Reduction::Max:
    return isFloat ? Kind::maximumf : isBit ? Kind::ori : Kind::maxs;
  default:
    return isFloat ? Kind::addf : Kind::addi;
  }
}

inline Value combine(Emitter &b, Reduction kind, Value x, Value y) {
  return arith::getReductionOp(getArithKind(kind, getElementTypeOrSelf(x)), b,
                               b.getLoc(), x, y);
}

/// The type in which such elements are combined, before one rounding.
inline Type getAccumulatorType(Type element) {
  return isa<FloatType>(element) && !element.isF64()
             ? Float32Type::get(element.getContext())
             : element;
}

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_COMBINE_H
