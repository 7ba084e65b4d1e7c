//===- Emitter.h - Integers and control flow for kernel code ----*- C++ -*-===//
//
// Lets the code that emits a kernel read like the kernel:
//
//   b.forRange(0, ceilDiv(rows, 16), [&](Int step) {
//     b.when(b.less(step * 16 + lane, rows), [&] { ... });
//   });
//
// Constants fold as they are built. An Int also knows a number that divides it,
// which is how a lowering proves that an access is aligned or that a tile lies
// in one part: `item * 256 + step * 64` is a multiple of 64.
//
//===----------------------------------------------------------------------===//

#ifndef PKB_EMITTER_H
#define PKB_EMITTER_H

#include "mlir/IR/Builders.h"

namespace mlir::pkb {

class Emitter;

/// An `i32` or `i64` of the kernel. Mixing the two gives an `i64`.
class Int {
public:
  // NOLINTNEXTLINE(google-explicit-constructor): literals are operands.
  Int(int64_t constant = 0) : factor(constant) {}
  Int(Emitter &emitter, Value value, int64_t divisor = 1);

  /// The value, if it is known now.
  std::optional<int64_t> getConstant() const {
    return value ? std::nullopt : std::optional(factor);
  }
  /// A number that divides the value. Every number divides 0.
  int64_t getDivisor() const { return std::abs(factor); }
  bool isMultipleOf(int64_t number) const { return factor % number == 0; }

  /// The same number, in arithmetic that has room for an offset.
  Int widen() const;
  /// The same number, which must fit, as a coordinate.
  Int narrow() const;

  friend Int operator+(Int a, Int b);
  friend Int operator-(Int a, Int b);
  friend Int operator*(Int a, Int b);
  /// Division expects that neither side is negative.
  friend Int operator/(Int a, Int b);
  friend Int operator%(Int a, Int b);
  friend Int operator^(Int a, Int b);
  friend Int min(Int a, Int b);
  friend Int max(Int a, Int b);

private:
  friend class Emitter;

  /// Whether arithmetic on it must be in 64 bits.
  bool needsWidth() const { return value ? isWide : !llvm::isInt<32>(factor); }

  template <typename Op>
  static Int combine(Int a, Int b, int64_t divisor);

  Emitter *emitter = nullptr;
  Value value;
  /// The constant if there is no `value`, and otherwise a divisor of it.
  int64_t factor;
  bool isWide = false;
};

inline Int ceilDiv(Int a, int64_t b) { return (a + (b - 1)) / b; }

class Emitter : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  Int wrap(Value value) { return {*this, value}; }
  Value i32(Int number) { return materialize(number, false); }
  Value i64(Int number) { return materialize(number, true); }

  /// Conditions are `i1` values, and compare as signed.
  Value equal(Int a, Int b);
  Value less(Int a, Int b);
  Value both(Value a, Value b);
  Value negate(Value condition);
  Int select(Value condition, Int then, Int otherwise);

  using Values = SmallVector<Value>;

  /// A loop over `i32`s that carries values. One that provably runs once or
  /// never leaves no loop behind.
  Values forRange(Int begin, Int end, ValueRange inits,
                  function_ref<Values(Int, ValueRange)> body);
  void forRange(Int begin, Int end, function_ref<void(Int)> body);

  /// Runs `body` until it returns false, which is at least once.
  void repeatWhile(function_ref<Value()> body) { repeatWhile({}, body); }
  /// The same, for a body that reads and sets the `i32`s of `carried`.
  void repeatWhile(MutableArrayRef<Int> carried, function_ref<Value()> body);

  /// A condition that is constant leaves no branch behind.
  void when(Value condition, function_ref<void()> then,
            function_ref<void()> otherwise = nullptr);
  /// Gives what `then` does, or else `otherwise`, which has the same type.
  Value choose(Value condition, function_ref<Value()> then, Value otherwise);

private:
  friend class Int;

  Value materialize(Int number, bool wide);
  Value getBool(bool truth);
};

} // namespace mlir::pkb

#endif // PKB_EMITTER_H
