"""Scans, sorts and searches along an axis."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from pkb._lowering.call import Call
from pkb._lowering.dtypes import number_type
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term, concat, full, iota, maximum, minimum, where


def _along(x: Term, dim: int) -> tuple[Term, int]:
    """`x` as the graph's scans and sorts take it, and the axis."""
    return x.with_axis().to(number_type(x.dtype)), x.axis(dim)


# Scans.


def cumsum(x: Term, dim: int) -> Term:
    x, axis = _along(x, dim)
    return x.like(x.g.cumsum(x.value, axis))


@rule(aten.cumsum.default)
def _cumsum(call: Call, x: Term, dim: int, dtype: Any = None) -> Term:
    return cumsum(x.to(call.dtype), dim)


def _scan(x: Term, dim: int, join: Callable[[Term, Term], Term]) -> Term:
    """After step n, each element has been joined with the 2^n - 1 before it."""
    x, axis = _along(x, dim)
    size = x.shape[axis]
    for reach in (2**step for step in range((size - 1).bit_length())):
        joined = join(x.slice(axis, 0, size - reach), x.slice(axis, reach, size - reach))
        x = concat([x.slice(axis, 0, reach), joined], axis)
    return x


@rule(aten.cumprod.default)
def _cumprod(call: Call, x: Term, dim: int, dtype: Any = None) -> Term:
    # Unlike in a sequence, the error of an early product would recur in many later factors.
    return _scan(x.to(call.dtype).doubled(), dim, operator.mul)


def _log_add(a: Term, b: Term) -> Term:
    large = maximum(a, b)
    gap = where(a.equals(b), 0, minimum(a, b) - large)
    return large + gap.apply("exp").apply("log1p")


@rule(aten.logcumsumexp.default)
def _logcumsumexp(call: Call, x: Term, dim: int) -> Term:
    return _scan(x.doubled(), dim, _log_add)


def _running(join: Callable[[Term, Term], Term], call: Call, x: Term, dim: int) -> list[Term]:
    """The extreme so far, and the index of its latest occurrence."""
    x, axis = _along(x, dim)
    values = _scan(x, axis, join)
    return [values, _scan(where(x.equals(values) | x.is_nan(), x.iota(axis), 0), axis, maximum)]


rule(aten.cummax.default)(partial(_running, maximum))
rule(aten.cummin.default)(partial(_running, minimum))


# Sorts.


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


@rule(aten.median.dim)
def _median(call: Call, x: Term, dim: int, keepdim: bool = False) -> list[Term]:
    """The lower of two middle values, or a NaN, which is sorted last."""
    x, axis = _along(x, dim)
    parts, last = _sort(call, x, axis), x.shape[axis] - 1
    has_nan = parts[0].slice(axis, last, 1).is_nan()
    return [where(has_nan, p.slice(axis, last, 1), p.slice(axis, last // 2, 1)) for p in parts]


rule(aten.median.default)(lambda call, x: _median(call, x.flatten(), 0)[0])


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
    sorter: Term | None = None,
) -> Term:
    ordered = ordered.take(ordered.ndim - 1, sorter) if sorter else ordered
    dtype = torch.result_type(call.traced(0), call.traced(1))
    values = values.flatten() if ordered.ndim == 1 else values
    return _search(ordered.to(dtype), values.to(dtype), right or side == "right")


@rule(aten.bucketize.Tensor)
def _bucketize(call: Call, values: Term, edges: Term, **options: Any) -> Term:
    return _searchsorted(call, edges, values, **options)


@rule(aten.isin.Tensor_Tensor)
def _isin(
    call: Call, x: Term, members: Term, assume_unique: bool = False, invert: bool = False
) -> Term:
    dtype = torch.result_type(call.traced(0), call.traced(1))
    x, ordered = x.flatten().to(dtype), _sort(call, members.flatten().to(dtype))[0]
    x = x.to(ordered.dtype)
    # A search must not be drawn past the numbers by the NaNs at the end.
    keys = where(ordered.is_nan(), math.inf, ordered) if x.is_float else ordered
    found = ordered.take(0, minimum(_search(keys, x, False), ordered.numel - 1)).equals(x)
    return ~found if invert else found


@rule(aten.repeat_interleave.Tensor)
def _repeat_indices(call: Call, repeats: Term, output_size: int | None = None) -> Term:
    return _search(cumsum(repeats, 0), iota(call.g, call.shape, 0, repeats.dtype), True)
