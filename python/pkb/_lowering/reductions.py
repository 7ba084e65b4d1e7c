"""Ops that combine all the elements along some axes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from pkb._lowering.arithmetic import power
from pkb._lowering.call import Call, Scalar, known
from pkb._lowering.registry import aten, functional_overloads, rule
from pkb._lowering.terms import Term, compare, where

Dims = Sequence[int] | int | None


def axes_of(x: Term, dims: Dims) -> list[int]:
    """No dims mean all."""
    dims = [dims] if isinstance(dims, int) else dims
    return sorted(map(x.axis, dims)) if dims and x.ndim else list(range(x.ndim))


def _reduce(
    by: str, call: Call, x: Term, dims: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Term:
    return x.to(call.dtype).reduce(by, axes_of(x, dims))


rule(aten.sum.default, aten.sum.dim_IntList)(partial(_reduce, "sum"))
rule(aten.prod.default, aten.prod.dim_int)(partial(_reduce, "product"))
rule(aten.amax.default, aten.max.default)(partial(_reduce, "max"))
rule(aten.amin.default, aten.min.default)(partial(_reduce, "min"))


@rule(aten.aminmax.default)
def _aminmax(call: Call, x: Term, dim: Dims = None, keepdim: bool = False) -> list[Term]:
    return [x.reduce(by, axes_of(x, dim)) for by in ("min", "max")]


def _decide(by: str, call: Call, x: Term, dims: Dims = None, keepdim: bool = False) -> Term:
    """Here alone, an empty list of dims means none."""
    return x.to(torch.bool).reduce(by, [] if dims == [] else axes_of(x, dims))


rule(aten.any.default, aten.any.dim, aten.any.dims)(partial(_decide, "max"))
rule(aten.all.default, aten.all.dim, aten.all.dims)(partial(_decide, "min"))


@rule(aten.mean.default, aten.mean.dim)
def _mean(call: Call, x: Term, dims: Dims = None, keepdim: bool = False, dtype: Any = None) -> Term:
    return x.to(call.dtype).widened().mean(axes_of(x, dims))


@rule(aten.var_mean.correction)
def _var_mean(
    call: Call, x: Term, dims: Dims = None, correction: Scalar | None = None, keepdim: bool = False
) -> list[Term]:
    # PyTorch's CPU kernel has f64 for f32.
    x, axes = x.doubled(), axes_of(x, dims)
    freedom = max(x.count(axes) - known(1 if correction is None else correction, "correction"), 0)
    mean = x.mean(axes)
    deviation = x - mean
    return [(deviation * deviation).sum(axes) / freedom, mean]


@rule(aten.std_mean.correction)
def _std_mean(call: Call, *args: Any, **kwargs: Any) -> list[Term]:
    variance, mean = _var_mean(call, *args, **kwargs)
    return [variance.apply("sqrt"), mean]


rule(aten.var.correction)(lambda *args, **kwargs: _var_mean(*args, **kwargs)[0])
rule(aten.std.correction)(lambda *args, **kwargs: _std_mean(*args, **kwargs)[0])


@rule(aten.linalg_vector_norm.default)
def _vector_norm(
    call: Call,
    x: Term,
    order: Scalar = 2,
    dims: Dims = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Term:
    x, axes, order = x.to(call.dtype).widened(), axes_of(x, dims), known(order, "norm's order")
    if order == 0 or not x.numel:
        return compare("ne", x, 0).to(x.dtype).sum(axes)
    if math.isinf(order) or x.count(axes) == 1:
        return abs(x).reduce("max" if order > 0 else "min", axes)
    return power(power(x if order == 2 else abs(x), order).sum(axes), 1 / order)


@rule(*functional_overloads("linalg__powsum"))
def _power_sum(
    call: Call,
    x: Term,
    order: Scalar = 2,
    dims: Dims = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Term:
    """A norm without its root, which is how DTensor takes the norm of a shard."""
    x = x.to(call.dtype).widened()
    return power(abs(x), known(order, "norm's order")).sum(axes_of(x, dims))


@rule(aten.logsumexp.default)
def _logsumexp(call: Call, x: Term, dims: Dims, keepdim: bool = False) -> Term:
    x, axes = x.to(call.dtype).widened(), axes_of(x, dims)
    peak = x.reduce("max", axes)
    peak = where(abs(peak).equals(math.inf), 0, peak)
    return (x - peak).apply("exp").sum(axes).apply("log") + peak


def _extreme(
    by: str, call: Call, x: Term, dim: int | None = None, keepdim: bool = False
) -> list[Term]:
    """The extreme value and the index of its first occurrence. NaN is beyond every number."""
    x = x.flatten() if dim is None else x.with_axis()
    axis = x.axis(dim or 0)
    value = x.reduce(by, [axis])
    found = x.equals(value) | x.is_nan() if x.is_float else x.equals(value)
    return [value, where(found, x.iota(axis), x.shape[axis]).reduce("min", [axis])]


rule(aten.max.dim)(partial(_extreme, "max"))
rule(aten.min.dim)(partial(_extreme, "min"))
rule(aten.argmax.default)(lambda *args: _extreme("max", *args)[1])
rule(aten.argmin.default)(lambda *args: _extreme("min", *args)[1])
