//===- Combine.cpp - Reductions, on tiles ---------------------------------===//

#include "Combine.h"

using namespace mlir;
using namespace mlir::pkb;

Value pkb::getIdentity(Emitter &b, Reduction kind, RankedTensorType type) {
  Type element = type.getElementType();
  TypedAttr identity =
      kind == Reduction::Sum && isa<FloatType>(element)
          ? b.getFloatAttr(element, -0.0)
          : arith::getIdentityValueAttr(getArithKind(kind, element), element, b,
                                        b.getLoc());
  return widenTile(b, arith::ConstantOp::create(b, identity), type);
}

Value pkb::clipTerms(Emitter &b, Reduction kind, bool alongRows, Value terms,
                     const Box &box) {
  Int end = box.window[alongRows].second;
  int64_t size = box.shape[alongRows];
  if (end.getConstant() >= size)
    return terms;
  auto type = cast<RankedTensorType>(terms.getType());
  auto indices = tile::IotaOp::create(
      b, alongRows ? tile::Lines::Columns : tile::Lines::Rows, size,
      box.layout);
  Value limit = widenTile(b, b.i32(end), indices.getType());
  Value isInside =
      arith::CmpIOp::create(b, arith::CmpIPredicate::slt, indices, limit);
  isInside = widenTile(b, isInside, type);
  return arith::SelectOp::create(b, isInside, terms,
                                 getIdentity(b, kind, type));
}

Value pkb::reduceTile(Emitter &b, Reduction kind, bool alongRows, Value tile) {
  return tile::ReduceOp::create(
      b, *tile::symbolizeCombiner(stringifyReduction(kind)),
      alongRows ? tile::Lines::Rows : tile::Lines::Columns, tile);
}
