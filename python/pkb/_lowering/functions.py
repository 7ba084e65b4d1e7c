"""Elementary functions, and the common activations with their gradients."""

import math
from collections.abc import Callable
from functools import partial, wraps

import torch

from pkb._lowering.arithmetic import clamp
from pkb._lowering.pointwise import pointwise
from pkb._lowering.registry import aten
from pkb._lowering.terms import Operand, Term, copysign, maximum, minimum, where

for _name in (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt"),
    *("sin", "cos", "tan", "tanh", "erf"),
):
    pointwise(getattr(aten, _name).default)(partial(Term.apply, function=_name))


# Functions that a graph lacks.


def _in_f64(formula: Callable[..., Term]) -> Callable[..., Term]:
    """Keeps the roundings and overflows of a formula's steps out of an f32 result."""

    @wraps(formula)
    def evaluate(*operands: Term) -> Term:
        return formula(*(x.to(torch.float64) for x in operands))

    return evaluate


@pointwise(aten.sinh.default)
@_in_f64
def _sinh(x: Term) -> Term:
    return (x.apply("expm1") - (-x).apply("expm1")) * 0.5


@pointwise(aten.cosh.default)
@_in_f64
def _cosh(x: Term) -> Term:
    return (x.apply("exp") + (-x).apply("exp")) * 0.5


@pointwise(aten.hypot.default)
@_in_f64
def _hypot(a: Term, b: Term) -> Term:
    large, small = maximum(abs(a), abs(b)), minimum(abs(a), abs(b))
    ratio = where(large.equals(0), 0, small / large)
    is_infinite = abs(a).equals(math.inf) | abs(b).equals(math.inf)
    return where(is_infinite, math.inf, large * (1 + ratio * ratio).apply("sqrt"))


def _log_of_double(x: Term) -> Term:
    """What asinh and acosh come to long before their squares overflow."""
    return x.apply("log") + math.log(2)


@pointwise(aten.asinh.default)
@_in_f64
def _asinh(x: Term) -> Term:
    size, square = abs(x), x * x
    near = (size + square / (1 + (1 + square).apply("sqrt"))).apply("log1p")
    return copysign(where(size > 1e9, _log_of_double(size), near), x)


@pointwise(aten.acosh.default)
@_in_f64
def _acosh(x: Term) -> Term:
    excess = x - 1
    near = (excess + excess.apply("sqrt") * (x + 1).apply("sqrt")).apply("log1p")
    return where(x > 1e9, _log_of_double(x), near)


@pointwise(aten.atanh.default)
@_in_f64
def _atanh(x: Term) -> Term:
    return (x.apply("log1p") - (-x).apply("log1p")) * 0.5


@pointwise(aten.atan2.default)
@_in_f64
def _atan2(y: Term, x: Term) -> Term:
    rise, run = abs(y), abs(x)
    slope = minimum(rise, run) / maximum(rise, run)
    slope = where(rise.equals(run), (rise > 0).to(x.dtype), slope)
    # The guess is within 0.005 of the angle, and the series gives the rest from its tangent.
    guess = slope / (1 + 0.28 * slope * slope)
    tangent = guess.apply("tan")
    rest = (slope - tangent) / (1 + slope * tangent)
    square = rest * rest
    angle = guess + rest * (1 - square * (1 / 3 - square * (1 / 5 - square * (1 / 7))))
    angle = where(rise > run, math.pi / 2 - angle, angle)
    return copysign(where(copysign(1, x) < 0, math.pi - angle, angle), y)


def _other_leg(x: Term) -> Term:
    return ((1 - x) * (1 + x)).apply("sqrt")


pointwise(aten.atan.default)(lambda x: _atan2(x, x.full(1)))
pointwise(aten.asin.default)(_in_f64(lambda x: _atan2(x, _other_leg(x))))
pointwise(aten.acos.default)(_in_f64(lambda x: _atan2(_other_leg(x), x)))


# Activations. PyTorch's decompositions cover the rarer ones.

pointwise(aten.relu.default, exact=True)(lambda x: maximum(x, 0))
pointwise(aten.tanh_backward.default)(lambda dy, y: dy * (1 - y * y))
pointwise(aten.sigmoid_backward.default)(lambda dy, y: dy * (1 - y) * y)
pointwise(aten.silu.default)(lambda x: x / (1 + (-x).apply("exp")))
pointwise(aten.threshold.default)(lambda x, limit, value: where(x <= limit, value, x))
pointwise(aten.threshold_backward.default)(lambda dy, x, limit: where(x <= limit, 0, dy))
pointwise(aten.hardshrink_backward.default)(lambda dy, x, limit: where(abs(x) <= limit, 0, dy))


@pointwise(aten.sigmoid.default)
def _sigmoid(x: Term) -> Term:
    return 1 / (1 + (-x).apply("exp"))


@pointwise(aten.silu_backward.default)
def _silu_backward(dy: Term, x: Term) -> Term:
    sigmoid = _sigmoid(x)
    return dy * sigmoid * (1 + x * (1 - sigmoid))


@pointwise(aten.hardtanh.default)
def _hardtanh(x: Term, low: Operand = -1, high: Operand = 1) -> Term:
    return clamp(x, low, high)


@pointwise(aten.leaky_relu.default)
def _leaky_relu(x: Term, slope: Operand = 0.01) -> Term:
    return where(x > 0, x, x * slope)


@pointwise(aten.leaky_relu_backward.default)
def _leaky_relu_backward(dy: Term, x: Term, slope: Term, x_is_result: bool) -> Term:
    return where(x > 0, dy, dy * slope)


@pointwise(aten.elu.default)
def _elu(x: Term, alpha: Operand = 1, scale: Operand = 1, input_scale: Operand = 1) -> Term:
    return where(x > 0, x * scale, (x * input_scale).apply("expm1") * (alpha * scale))


@pointwise(aten.softplus.default)
def _softplus(x: Term, beta: Operand = 1, limit: Operand = 20) -> Term:
    scaled = x * beta
    return where(scaled > limit, x, scaled.apply("exp").apply("log1p") / beta)


_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _gelu_curve(x: Term, approximate: str) -> Term:
    """Twice the normal distribution function, less 1."""
    if approximate == "tanh":
        return (_GELU_SCALE * (x + _GELU_CUBIC * (x * x * x))).apply("tanh")
    return (x * math.sqrt(0.5)).apply("erf")


@pointwise(aten.gelu.default)
def _gelu(x: Term, approximate: str = "none") -> Term:
    return x * 0.5 * (1 + _gelu_curve(x, approximate))


@pointwise(aten.gelu_backward.default)
def _gelu_backward(dy: Term, x: Term, approximate: str = "none") -> Term:
    curve = _gelu_curve(x, approximate)
    if approximate == "tanh":
        density = (1 - curve * curve) * (_GELU_SCALE / 2) * (1 + 3 * _GELU_CUBIC * (x * x))
    else:
        density = (-0.5 * x * x).apply("exp") * (_GELU_SCALE / 2)
    return dy * (0.5 * (1 + curve) + x * density)
