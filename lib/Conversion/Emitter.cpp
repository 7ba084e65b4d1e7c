//===- Emitter.cpp - Integers and control flow for kernel code ------------===//

#include "pkb/Emitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

#include <numeric>

using namespace mlir;
using namespace mlir::pkb;

//===----------------------------------------------------------------------===//
// Int
//===----------------------------------------------------------------------===//

Int::Int(Emitter &emitter, Value value, int64_t divisor)
    : emitter(&emitter), value(value), factor(divisor),
      isWide(value.getType().isInteger(64)) {
  if (APInt constant; matchPattern(value, m_ConstantInt(&constant)))
    *this = constant.getSExtValue();
}

Int Int::widen() const {
  if (value)
    return {*emitter, emitter->i64(*this), factor};
  return *this;
}

Int Int::narrow() const {
  if (!isWide)
    return *this;
  return {*emitter,
          arith::TruncIOp::create(*emitter, emitter->getI32Type(), value),
          factor};
}

template <typename Op>
Int Int::combine(Int a, Int b, int64_t divisor) {
  Emitter &emitter = a.value ? *a.emitter : *b.emitter;
  bool wide = a.needsWidth() || b.needsWidth();
  Value lhs = emitter.materialize(a, wide), rhs = emitter.materialize(b, wide);
  return {emitter, Op::create(emitter, lhs, rhs), divisor};
}

namespace mlir::pkb {

Int operator+(Int a, Int b) {
  if (!a.value && !b.value)
    return a.factor + b.factor;
  if (a.factor == 0 || b.factor == 0)
    return a.factor == 0 ? b : a;
  return Int::combine<arith::AddIOp>(a, b, std::gcd(a.factor, b.factor));
}

Int operator-(Int a, Int b) {
  if (!a.value && !b.value)
    return a.factor - b.factor;
  if (b.factor == 0)
    return a;
  return Int::combine<arith::SubIOp>(a, b, std::gcd(a.factor, b.factor));
}

Int operator*(Int a, Int b) {
  int64_t product = a.factor * b.factor;
  if ((!a.value && !b.value) || product == 0)
    return product;
  if (a.getConstant() == 1 || b.getConstant() == 1)
    return a.value ? a : b;
  return Int::combine<arith::MulIOp>(a, b, std::abs(product));
}

Int operator/(Int a, Int b) {
  if (a.factor == 0 || b.getConstant() == 1)
    return a;
  if (!a.value && !b.value)
    return a.factor / b.factor;
  bool isExact = !b.value && a.isMultipleOf(b.factor);
  return Int::combine<arith::DivUIOp>(a, b, isExact ? a.factor / b.factor : 1);
}

Int operator%(Int a, Int b) {
  if (!b.value && (!a.value || a.isMultipleOf(b.factor)))
    return a.factor % b.factor;
  return Int::combine<arith::RemUIOp>(a, b, std::gcd(a.factor, b.factor));
}

Int operator^(Int a, Int b) {
  if (!a.value && !b.value)
    return a.factor ^ b.factor;
  return Int::combine<arith::XOrIOp>(a, b, 1);
}

Int min(Int a, Int b) {
  if (!a.value && !b.value)
    return std::min(a.factor, b.factor);
  return Int::combine<arith::MinSIOp>(a, b, std::gcd(a.factor, b.factor));
}

Int max(Int a, Int b) {
  if (!a.value && !b.value)
    return std::max(a.factor, b.factor);
  return Int::combine<arith::MaxSIOp>(a, b, std::gcd(a.factor, b.factor));
}

} // namespace mlir::pkb

//===----------------------------------------------------------------------===//
// Emitter
//===----------------------------------------------------------------------===//

Value Emitter::materialize(Int number, bool wide) {
  Type type = getIntegerType(wide ? 64 : 32);
  if (!number.value)
    return arith::ConstantIntOp::create(*this, type, number.factor);
  if (number.isWide == wide)
    return number.value;
  assert(wide && "an offset is used as a coordinate");
  return arith::ExtSIOp::create(*this, type, number.value);
}

Value Emitter::getBool(bool truth) {
  return arith::ConstantOp::create(*this, getBoolAttr(truth));
}

Value Emitter::equal(Int a, Int b) {
  if (!a.value && !b.value)
    return getBool(a.factor == b.factor);
  bool wide = a.isWide || b.isWide;
  Value lhs = materialize(a, wide), rhs = materialize(b, wide);
  return arith::CmpIOp::create(*this, arith::CmpIPredicate::eq, lhs, rhs);
}

Value Emitter::less(Int a, Int b) {
  if (!a.value && !b.value)
    return getBool(a.factor < b.factor);
  bool wide = a.isWide || b.isWide;
  Value lhs = materialize(a, wide), rhs = materialize(b, wide);
  return arith::CmpIOp::create(*this, arith::CmpIPredicate::slt, lhs, rhs);
}

Value Emitter::both(Value a, Value b) {
  if (matchPattern(a, m_One()))
    return b;
  return createOrFold<arith::AndIOp>(a, b);
}

Value Emitter::negate(Value condition) {
  return arith::XOrIOp::create(*this, condition, getBool(true));
}

Int Emitter::select(Value condition, Int then, Int otherwise) {
  if (matchPattern(condition, m_Constant()))
    return matchPattern(condition, m_One()) ? then : otherwise;
  bool wide = then.needsWidth() || otherwise.needsWidth();
  Value lhs = materialize(then, wide), rhs = materialize(otherwise, wide);
  return {*this, arith::SelectOp::create(*this, condition, lhs, rhs),
          std::gcd(then.factor, otherwise.factor)};
}

Emitter::Values Emitter::forRange(Int begin, Int end, ValueRange inits,
                                  function_ref<Values(Int, ValueRange)> body) {
  if (!begin.value && !end.value && end.factor - begin.factor <= 1)
    return begin.factor < end.factor ? body(begin, inits) : Values(inits);
  Value first = i32(begin), last = i32(end), step = i32(1);
  auto loop =
      scf::ForOp::create(*this, first, last, step, inits,
                         [](OpBuilder &, Location, Value, ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  scf::YieldOp::create(
      *this, body(wrap(loop.getInductionVar()), loop.getRegionIterArgs()));
  return loop.getResults();
}

void Emitter::forRange(Int begin, Int end, function_ref<void(Int)> body) {
  forRange(begin, end, {}, [&](Int index, ValueRange) {
    body(index);
    return Values();
  });
}

void Emitter::repeatWhile(MutableArrayRef<Int> carried,
                          function_ref<Value()> body) {
  auto get = [&] {
    return llvm::map_to_vector(carried, [&](Int each) { return i32(each); });
  };
  auto set = [&](ValueRange values) {
    for (auto [each, value] : llvm::zip_equal(carried, values))
      each = wrap(value);
  };
  SmallVector<Type> types(carried.size(), getI32Type());
  SmallVector<Location> locs(carried.size(), getLoc());
  auto loop = scf::WhileOp::create(*this, types, get());
  InsertionGuard guard(*this);
  set(createBlock(&loop.getBefore(), {}, types, locs)->getArguments());
  Value goesOn = body();
  scf::ConditionOp::create(*this, goesOn, get());
  Block *after = createBlock(&loop.getAfter(), {}, types, locs);
  scf::YieldOp::create(*this, after->getArguments());
  set(loop.getResults());
}

void Emitter::when(Value condition, function_ref<void()> then,
                   function_ref<void()> otherwise) {
  if (matchPattern(condition, m_Constant())) {
    if (auto taken = matchPattern(condition, m_One()) ? then : otherwise)
      taken();
    return;
  }
  auto branch =
      scf::IfOp::create(*this, condition, static_cast<bool>(otherwise));
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  then();
  if (otherwise) {
    setInsertionPointToStart(branch.elseBlock());
    otherwise();
  }
}

Value Emitter::choose(Value condition, function_ref<Value()> then,
                      Value otherwise) {
  if (matchPattern(condition, m_Constant()))
    return matchPattern(condition, m_One()) ? then() : otherwise;
  auto branch = scf::IfOp::create(*this, otherwise.getType(), condition,
                                  /*withElseRegion=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(*this, then());
  setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(*this, otherwise);
  return branch.getResult(0);
}
