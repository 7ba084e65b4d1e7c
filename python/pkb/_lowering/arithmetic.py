"""Arithmetic, comparisons, logic and choices."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from pkb._lowering.call import Call, Number, Scalar
from pkb._lowering.dtypes import math_type
from pkb._lowering.pointwise import pointwise
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Operand, Term, combine, compare, copysign, maximum, minimum, where
from pkb._scalars import BITS


def _forms(*packets: Any) -> list[Any]:
    """The overloads that differ only in which operands are numbers."""
    names = ("Tensor", "Scalar", "Tensor_Scalar", "Scalar_Tensor")
    return [getattr(op, name) for op in packets for name in names if name in op.overloads()]


pointwise(*_forms(aten.mul), exact=True)(operator.mul)
pointwise(*_forms(aten.fmod), exact=True)(operator.mod)
pointwise(*_forms(aten.copysign), exact=True)(copysign)
pointwise(aten.neg.default, exact=True)(operator.neg)
pointwise(aten.abs.default, exact=True)(abs)
pointwise(aten.reciprocal.default, exact=True)(lambda x: 1 / x)
pointwise(aten.maximum.default, aten.clamp_min.default, aten.clamp_min.Tensor, exact=True)(maximum)
pointwise(aten.minimum.default, aten.clamp_max.default, aten.clamp_max.Tensor, exact=True)(minimum)
pointwise(aten.fmax.default, exact=True)(partial(combine, "arith.maxnumf", "arith.maxsi"))
pointwise(aten.fmin.default, exact=True)(partial(combine, "arith.minnumf", "arith.minsi"))


def plus_product(x: Term, a: Operand, b: Term) -> Term:
    """PyTorch's kernels round `x + a * b` once, which shows in f32 when the terms cancel."""
    return combine("math.fma", None, a, b, x) if x.is_float else x + a * b


@pointwise(*_forms(aten.add), exact=True)
def _add(a: Term, b: Term, alpha: Term | None = None) -> Term:
    return a + b if alpha is None else plus_product(a, alpha, b)


@pointwise(*_forms(aten.sub), exact=True)
def _subtract(a: Term, b: Term, alpha: Term | None = None) -> Term:
    return a - b if alpha is None else plus_product(a, -alpha, b)


@pointwise(*_forms(aten.rsub), exact=True)
def _subtract_from(a: Term, b: Term, alpha: Term | None = None) -> Term:
    return _subtract(b, a, alpha)


@pointwise(aten.addcmul.default)
def _addcmul(x: Term, a: Term, b: Term, value: Term | None = None) -> Term:
    return plus_product(x, a, b) if value is None else plus_product(x, value, a * b)


@pointwise(aten.addcdiv.default)
def _addcdiv(x: Term, a: Term, b: Term, value: Term | None = None) -> Term:
    return _add(x, a / b, value)


@pointwise(*_forms(aten.lerp))
def _lerp(start: Term, end: Term, weight: Term) -> Term:
    """Steps from the nearer end, so that weights of 0 and 1 are exact."""
    near = abs(weight) < 0.5
    return plus_product(where(near, start, end), where(near, weight, weight - 1), end - start)


# Division.

pointwise(*_forms(aten.div), exact=True)(operator.truediv)


def _has_wrong_sign(remainder: Term, divisor: Term) -> Term:
    return compare("ne", remainder, 0) & ((remainder < 0) ^ (divisor < 0))


@pointwise(*_forms(aten.remainder))
def _remainder(a: Term, b: Term) -> Term:
    remainder = a % b
    return where(_has_wrong_sign(remainder, b), remainder + b, remainder)


@pointwise(aten.floor_divide.default, aten.floor_divide.Scalar)
def floor_divide(a: Term, b: Term) -> Term:
    """As Python's `//`, which for floats is not the floor of the rounded quotient."""
    remainder = a % b
    quotient = (a - remainder) / b if a.is_float else a / b
    quotient = where(_has_wrong_sign(remainder, b), quotient - 1, quotient)
    if not a.is_float:
        return quotient
    floor, plain = quotient.apply("floor"), a / b
    nearest = where(quotient - floor > 0.5, floor + 1, floor)
    return where(b.equals(0), plain, where(quotient.equals(0), copysign(0, plain), nearest))


@rule(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _divide(
    call: Call, a: Term | Scalar, b: Term | Scalar, rounding_mode: str | None = None
) -> Term:
    a, b = (call.operand(x, math_type(call.dtype)) for x in (a, b))
    if rounding_mode == "floor":
        return floor_divide(a, b)
    if rounding_mode == "trunc" and a.is_float:
        return (a / b).to(call.dtype).apply("trunc")
    return a / b


# Powers.

_POWERS: dict[float, Callable[[Term], Term]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: x.apply("sqrt"),
    -0.5: lambda x: x.apply("rsqrt"),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


def power(base: Term, exponent: float) -> Term:
    if base.is_float:
        special = _POWERS.get(exponent)
        return special(base) if special else _power(base, exponent)
    if exponent < 2:
        return base if exponent else base.full(1)
    root = power(base * base, exponent // 2)
    return root * base if exponent % 2 else root


@pointwise(aten.pow.Tensor_Tensor, aten.pow.Scalar)
def _power(base: Term, exponent: Operand) -> Term:
    if base.is_float:
        return combine("math.powf", None, base, exponent)
    assert isinstance(exponent, Term)
    result, square = base.full(1), base
    for bit in range(BITS[base.value.dtype] - 1):
        result = where((exponent & 2**bit).equals(0), result, result * square)
        square = square * square
    return where((exponent < 0) & ~abs(base).equals(1), 0, result)


@rule(aten.pow.Tensor_Scalar)
def _power_of_number(call: Call, base: Term, exponent: Scalar) -> Term:
    base = base.to(call.dtype).widened()
    if isinstance(exponent, Number):
        return _power(base, call.operand(exponent, base.dtype))
    return power(base, exponent)


@rule(aten.ldexp.Tensor)
def _ldexp(call: Call, x: Term, exponent: Term) -> Term:
    return x.to(torch.float64) * combine("math.powf", None, 2, exponent.to(torch.float64))


# Signs and rounding.


@pointwise(aten.sign.default, aten.sgn.default, exact=True)
def _sign(x: Term) -> Term:
    return where(x > 0, 1, where(x < 0, -1, x.full(0)))


@rule(aten.signbit.default)
def _signbit(call: Call, x: Term) -> Term:
    return (copysign(1, x.widened()) if x.is_float else x) < 0


def _round(function: str, x: Term) -> Term:
    return x.apply(function) if x.is_float else x


pointwise(aten.floor.default, exact=True)(partial(_round, "floor"))
pointwise(aten.ceil.default, exact=True)(partial(_round, "ceil"))
pointwise(aten.trunc.default, exact=True)(partial(_round, "trunc"))
pointwise(aten.round.default, exact=True)(partial(_round, "roundeven"))
pointwise(aten.frac.default, exact=True)(lambda x: x - x.apply("trunc"))


@pointwise(aten.round.decimals)
def _round_to_decimals(x: Term, decimals: int) -> Term:
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return (x / scale).apply("roundeven") * scale
    return (x * scale).apply("roundeven") / scale


# Comparisons.


def _compare(relation: str, call: Call, a: Term, b: Term | Scalar) -> Term:
    """Unlike in arithmetic, a number is rounded to the type that the operands have in common."""
    traced = call.traced(1)
    if isinstance(b, Number):
        traced = 0.0 if b.value.dtype == "f64" else 0
    dtype = torch.result_type(call.traced(0), traced)
    return compare(relation, a.to(dtype), call.operand(b, dtype))


for _relation in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(*_forms(getattr(aten, _relation)))(partial(_compare, _relation))


def _test(holds: Callable[[Term], Term], call: Call, x: Term) -> Term:
    return holds(x.widened()) if x.is_float else call.operand(False, torch.bool)


rule(aten.isnan.default)(partial(_test, Term.is_nan))
rule(aten.isinf.default)(partial(_test, lambda x: abs(x).equals(math.inf)))
rule(aten.isposinf.default)(partial(_test, lambda x: x.equals(math.inf)))
rule(aten.isneginf.default)(partial(_test, lambda x: x.equals(-math.inf)))


# Logic and bits.


def _on_bits(function: Callable[..., Term], call: Call, *operands: Term | Scalar) -> Term:
    return function(*(call.operand(x, call.dtype) for x in operands))


for _name, _function in (("and", operator.and_), ("or", operator.or_), ("xor", operator.xor)):
    _logical, _bitwise = (getattr(aten, f"{kind}_{_name}") for kind in ("logical", "bitwise"))
    rule(_logical.default, *_forms(_bitwise))(partial(_on_bits, _function))
rule(aten.logical_not.default, aten.bitwise_not.default)(partial(_on_bits, operator.invert))


def _is_within_width(amount: Term) -> Term:
    return (amount >= 0) & (amount < BITS[amount.value.dtype])


@pointwise(*_forms(aten.bitwise_left_shift, aten.__lshift__))
def _shift_left(x: Term, amount: Term) -> Term:
    return where(_is_within_width(amount), combine(None, "arith.shli", x, amount), 0)


@pointwise(*_forms(aten.bitwise_right_shift, aten.__rshift__))
def _shift_right(x: Term, amount: Term) -> Term:
    amount = where(_is_within_width(amount), amount, BITS[x.value.dtype] - 1)
    return combine(None, "arith.shrsi", x, amount)


# Choices.


@rule(aten.where.self)
def _where(call: Call, condition: Term, a: Term, b: Term) -> Term:
    return where(condition.to(torch.bool), a.to(call.dtype), b.to(call.dtype))


@rule(*_forms(aten.masked_fill))
def _masked_fill(call: Call, x: Term, mask: Term, value: Term | Scalar) -> Term:
    return where(mask.to(torch.bool), call.operand(value, x.dtype), x)


@pointwise(aten.clamp.default, aten.clamp.Tensor, exact=True)
def clamp(x: Term, low: Operand | None = None, high: Operand | None = None) -> Term:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@rule(aten.nan_to_num.default)
def _nan_to_num(
    call: Call,
    x: Term,
    nan: float | None = None,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Term:
    if not x.is_float:
        return x
    limits = torch.finfo(x.dtype)
    finite = where(x.equals(math.inf), limits.max if posinf is None else posinf, x)
    finite = where(x.equals(-math.inf), limits.min if neginf is None else neginf, finite)
    return where(x.is_nan(), nan or 0, finite)
