"""Ops that read or write elements by their indices. An index out of range fails the call."""

from collections.abc import Sequence
from typing import Any

import torch

from pkb._builder import resized
from pkb._errors import Unsupported
from pkb._lowering.arithmetic import floor_divide
from pkb._lowering.call import Call, Scalar, known
from pkb._lowering.dtypes import number_type
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term, full, maximum, minimum, where


def _as_indices(indices: Term) -> Term:
    return indices if indices.dtype == torch.int64 else indices.to(torch.int32)


def _along(x: Term, axis: int, indices: Term) -> Term:
    """Lays all of `indices` along one axis of `x`."""
    return _as_indices(indices).reshape(resized((1,) * x.ndim, axis, indices.numel))


def _corner(x: Term, shape: Sequence[int], whole_axis: int | None = None) -> Term:
    for axis, size in enumerate(shape):
        x = x if axis == whole_axis else x.slice(axis, 0, size)
    return x


def from_start(indices: Term, size: int) -> Term:
    indices = _as_indices(indices)
    return where(indices < 0, indices + size, indices)


def put(x: Term, axis: int, indices: Term, updates: Term, by: str | None = None) -> Term:
    """As `torch.scatter`, with `indices` and `updates` broadcast along the other axes."""
    if not indices.numel:
        return x
    shape = resized(x.shape, axis, indices.shape[axis])
    wide = x.to(number_type(x.dtype)) if by else x
    updates = updates.to(x.dtype).to(wide.dtype).expand(shape)
    result = x.g.put(
        updates.value, wide.value, indices.expand(shape).repeated_for(x.dtype).value, axis, by
    )
    return wide.like(result).to(x.dtype)


# Whole slices along one axis.


@rule(aten.index_select.default)
def _index_select(call: Call, x: Term, dim: int, indices: Term) -> Term:
    x = x.with_axis()
    return x.take(x.axis(dim), _along(x, x.axis(dim), indices))


@rule(aten.embedding.default)
def _embedding(call: Call, table: Term, indices: Term, *for_gradient: Any) -> Term:
    return _index_select(call, table, 0, indices)


@rule(aten.embedding_dense_backward.default)
def _embedding_backward(
    call: Call, dy: Term, indices: Term, rows: int, padding: int, scale_by_frequency: bool
) -> Term:
    table = dy.full(0, call.shape)
    indices = _along(table, 0, indices)
    dy = where(indices.equals(padding), 0, dy.reshape([indices.numel, call.shape[1]]))
    if not scale_by_frequency:
        return put(table, 0, indices, dy, "sum")
    dy = dy.widened()
    counts = put(dy.full(0, [rows, 1]), 0, indices, dy.full(1, ()), "sum")
    return put(table.widened(), 0, indices, dy / counts.take(0, indices), "sum")


def _put_slices(x: Term, dim: int, indices: Term, updates: Term, by: str | None = None) -> Term:
    x = x.with_axis()
    return put(x, x.axis(dim), _along(x, x.axis(dim), indices), updates, by)


@rule(aten.index_copy.default)
def _index_copy(call: Call, x: Term, dim: int, indices: Term, source: Term) -> Term:
    return _put_slices(x, dim, indices, source)


@rule(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def _index_fill(call: Call, x: Term, dim: int, indices: Term, value: Term | Scalar) -> Term:
    indices = from_start(indices, x.with_axis().shape[dim])
    return _put_slices(x, dim, indices, call.operand(value, x.dtype, ()))


@rule(aten.index_add.default)
def _index_add(
    call: Call, x: Term, dim: int, indices: Term, source: Term, alpha: Scalar | None = None
) -> Term:
    if alpha is not None:
        x, source = x.widened(), source.widened()
        source = source * call.operand(alpha, source.dtype, source.shape)
    return _put_slices(x, dim, indices, source, "sum")


@rule(aten.index_reduce.default)
def _index_reduce(
    call: Call,
    x: Term,
    dim: int,
    indices: Term,
    source: Term,
    reduce: str,
    include_self: bool = True,
) -> Term:
    source = source.with_axis()
    indices = _along(source, source.axis(dim), indices).expand(source.shape)
    return _scatter_reduce(call, x, dim, indices, source, reduce, include_self)


@rule(aten.histc.default)
def _histc(call: Call, x: Term, bins: int = 100, low: Scalar = 0, high: Scalar = 0) -> Term:
    low, high = known(low, "histogram's range"), known(high, "histogram's range")
    if low == high or not (x.is_float or low % 1 == high % 1 == 0):
        raise Unsupported("a histogram needs a range, in the type of its values")
    x = x.flatten().widened() if x.is_float else x.flatten().to(torch.int64)
    bin_of = minimum(((x - low) * bins / (high - low)).to(torch.int32), bins - 1)
    inside = (x >= low) & (x <= high)
    counts = full(x.g, 0, [bins], torch.int32)
    return put(counts, 0, where(inside, bin_of, 0), inside, "sum")


# Single elements along one axis.


@rule(aten.gather.default)
def _gather(call: Call, x: Term, dim: int, indices: Term, sparse_grad: bool = False) -> Term:
    x, indices = x.with_axis(), _as_indices(indices.with_axis())
    return _corner(x, indices.shape, x.axis(dim)).take(x.axis(dim), indices)


_REDUCTIONS = {
    **dict.fromkeys(("add", "sum", "mean"), "sum"),
    **dict.fromkeys(("multiply", "prod"), "product"),
    "amax": "max",
    "amin": "min",
}


@rule(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
def _scatter(
    call: Call, x: Term, dim: int, indices: Term, source: Term | Scalar, reduce: str | None = None
) -> Term:
    if not indices.numel:
        return x
    x, indices, axis = x.with_axis(), _as_indices(indices.with_axis()), x.axis(dim)
    if isinstance(source, Term):
        updates = _corner(source.with_axis(), indices.shape)
    else:
        updates = call.operand(source, x.dtype, indices.shape)
    by = _REDUCTIONS[reduce] if reduce else None
    return x.insert(put(_corner(x, indices.shape, axis), axis, indices, updates, by), [0] * x.ndim)


@rule(aten.scatter_add.default)
def _scatter_add(call: Call, x: Term, dim: int, indices: Term, source: Term) -> Term:
    return _scatter(call, x, dim, indices, source, "sum")


@rule(aten.scatter_reduce.two)
def _scatter_reduce(
    call: Call,
    x: Term,
    dim: int,
    indices: Term,
    source: Term,
    reduce: str,
    include_self: bool = True,
) -> Term:
    x = x.widened()
    total = x
    if not include_self:
        # Any one of an element's updates is as good a start for their least or greatest.
        start = source if reduce in ("amin", "amax") else int(reduce == "prod")
        total = _scatter(call, x, dim, indices, start)
    total = _scatter(call, total, dim, indices, source, reduce)
    if reduce != "mean":
        return total
    count = _scatter(call, full(x.g, include_self, x.shape, torch.int32), dim, indices, 1, "sum")
    count = maximum(count, 1).to(x.dtype)
    return total / count if x.is_float else floor_divide(total, count)


# Single elements of the flattened tensor.


@rule(aten.take.default)
def _take(call: Call, x: Term, indices: Term) -> Term:
    return x.flatten().take(0, from_start(indices.flatten(), x.numel))


@rule(aten.put.default)
def _put(call: Call, x: Term, indices: Term, values: Term, accumulate: bool = False) -> Term:
    indices = from_start(indices.flatten(), x.numel)
    return put(x.flatten(), 0, indices, values.flatten(), "sum" if accumulate else None)
