"""Elementary functions, and the common activations with their gradients."""

import math
from functools import partial

import torch

from pkb._lowering.arithmetic import clamp
from pkb._lowering.pointwise import pointwise
from pkb._lowering.registry import aten
from pkb._lowering.terms import Operand, Term, combine, maximum, minimum, where

for _name in (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
):
    pointwise(getattr(aten, _name).default)(partial(Term.apply, function=_name))
pointwise(aten.atan2.default)(partial(combine, "math.atan2", None))


@pointwise(aten.hypot.default)
def hypot(a: Term, b: Term) -> Term:
    a, b = (abs(x).to(torch.float64) for x in (a, b))
    large, small = maximum(a, b), minimum(a, b)
    ratio = where(large.equals(0), 0, small / large)
    is_infinite = a.equals(math.inf) | b.equals(math.inf)
    return where(is_infinite, math.inf, large * (1 + ratio * ratio).apply("sqrt"))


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
