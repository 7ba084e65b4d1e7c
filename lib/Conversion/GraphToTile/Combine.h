//===- Combine.h - Reductions, on tiles -------------------------*- C++ -*-===//

#ifndef PKB_CONVERSION_GRAPHTOTILE_COMBINE_H
#define PKB_CONVERSION_GRAPHTOTILE_COMBINE_H

#include "Geometry.h"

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

/// A tile that changes nothing when it is combined with another.
Value getIdentity(Emitter &b, Reduction kind, RankedTensorType type);

/// Past the window of its `box`, a tile may hold anything. This puts the
/// identity there, on the side that is to be reduced.
Value clipTerms(Emitter &b, Reduction kind, bool alongRows, Value terms,
                const Box &box);

/// Gives a compact tile.
Value reduceTile(Emitter &b, Reduction kind, bool alongRows, Value tile);

/// The type in which such elements are combined, before one rounding.
inline Type getAccumulatorType(Type element) {
  return isa<FloatType>(element) && !element.isF64()
             ? Float32Type::get(element.getContext())
             : element;
}

} // namespace mlir::pkb

#endif // PKB_CONVERSION_GRAPHTOTILE_COMBINE_H
