"""Reductions, scans and sorts."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from pkb._lowering.arithmetic import power
from pkb._lowering.call import Call, Scalar, known
from pkb._lowering.dtypes import number_type
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term, compare, full, minimum, where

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
    x, axes = x.widened(), axes_of(x, dims)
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
    if order == 0:
        return compare("ne", x, 0).to(x.dtype).sum(axes)
    if math.isinf(order) or x.count(axes) == 1:
        return abs(x).reduce("max" if order > 0 else "min", axes)
    return power(power(x if order == 2 else abs(x), order).sum(axes), 1 / order)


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


def _along(x: Term, dim: int) -> tuple[Term, int]:
    """`x` as the graph's scans and sorts take it, and the axis."""
    return x.with_axis().to(number_type(x.dtype)), x.axis(dim)


def cumsum(x: Term, dim: int) -> Term:
    x, axis = _along(x, dim)
    return x.like(x.g.cumsum(x.value, axis))


@rule(aten.cumsum.default)
def _cumsum(call: Call, x: Term, dim: int, dtype: Any = None) -> Term:
    return cumsum(x.to(call.dtype), dim)


@rule(aten.sort.default, aten.sort.stable)
def _sort(
    call: Call, x: Term, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> list[Term]:
    x, axis = _along(x, dim)
    values, indices = x.g.sort(x.value, axis, descending, "i64")
    return [x.like(values), Term(x.g, indices, torch.int64)]


@rule(aten.topk.default)
def _topk(
    call: Call, x: Term, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True
) -> list[Term]:
    x, axis = _along(x, dim)
    if not largest:
        return [part.slice(axis, 0, k) for part in _sort(call, x, axis)]
    values, indices = x.g.top_k(x.value, k, axis, "i64")
    return [x.like(values), Term(x.g, indices, torch.int64)]


@rule(aten.kthvalue.default)
def _kthvalue(call: Call, x: Term, k: int, dim: int = -1, keepdim: bool = False) -> list[Term]:
    return [part.slice(x.axis(dim), k - 1, 1) for part in _sort(call, x, dim)]


# Searches.


def _search(ordered: Term, values: Term, right: bool) -> Term:
    """Counts the elements of each row that are below each value, or with `right` not above it."""
    size, axis = ordered.shape[-1], ordered.ndim - 1
    count = full(values.g, 0, values.shape, torch.int32)
    for bit in reversed(range(size.bit_length())):
        more = count + 2**bit
        last = ordered.take(axis, minimum(more, size) - 1)
        is_past = last > values if right else last >= values
        count = where(~is_past & (more <= size), more, count)
    return count


@rule(aten.searchsorted.Tensor)
def _searchsorted(
    call: Call,
    ordered: Term,
    values: Term,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
) -> Term:
    dtype = torch.result_type(call.traced(0), call.traced(1))
    values = values.flatten() if ordered.ndim == 1 else values
    return _search(ordered.to(dtype), values.to(dtype), right or side == "right")


@rule(aten.bucketize.Tensor)
def _bucketize(call: Call, values: Term, edges: Term, **options: Any) -> Term:
    return _searchsorted(call, edges, values, **options)
