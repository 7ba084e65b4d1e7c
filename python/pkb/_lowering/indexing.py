"""Ops that read or write elements by their indices. An index out of range fails the call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pkb._builder import Shape, resized
from pkb._errors import Unsupported
from pkb._lowering.arithmetic import floor_divide
from pkb._lowering.call import Call, Scalar, known
from pkb._lowering.dtypes import number_type
from pkb._lowering.layouts import inverse
from pkb._lowering.ordering import cumsum
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term, full, maximum, minimum, where

_MASKS = (torch.bool, torch.uint8)


def _as_indices(indices: Term) -> Term:
    return indices if indices.dtype == torch.int64 else indices.to(torch.int32)


def _along(x: Term, axis: int, indices: Term) -> Term:
    """Lays all of `indices` along one axis of `x`."""
    return _as_indices(indices).reshape(resized((1,) * x.ndim, axis, indices.numel))


def _corner(x: Term, shape: Sequence[int], whole_axis: int | None = None) -> Term:
    for axis, size in enumerate(shape):
        x = x if axis == whole_axis else x.slice(axis, 0, size)
    return x


def _from_start(indices: Term, size: int) -> Term:
    indices = _as_indices(indices)
    return where(indices < 0, indices + size, indices)


def put(x: Term, axis: int, indices: Term, updates: Term, by: str | None = None) -> Term:
    """As `torch.scatter`, with `indices` and `updates` broadcast along the other axes."""
    if not indices.numel:
        return x
    shape = resized(x.shape, axis, indices.shape[axis])
    wide = x.to(number_type(x.dtype)) if by else x
    updates = updates.to(x.dtype).to(wide.dtype).expand(shape)
    result = x.g.put(updates.value, wide.value, indices.expand(shape).value, axis, by)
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
    indices = _from_start(indices, x.with_axis().shape[dim])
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


# Indexing with `[]`.


@dataclass(frozen=True)
class _Selection:
    """Indices on several axes of a tensor, as one list of indices on one merged axis.

    `order` brings the indexed axes together at `axis`: where they are if they are neighbours, and
    else at the front. That is also where PyTorch puts the axes of the indices, `picked`.
    """

    order: list[int]
    axis: int
    merged: Term
    indices: Term
    picked: Shape

    @staticmethod
    def of(x: Term, indices: Sequence[Term | None]) -> "_Selection":
        given = {axis: index for axis, index in enumerate(indices) if index}
        if any(index.dtype in _MASKS for index in given.values()):
            raise Unsupported("the number of elements that a mask selects depends on data")
        axes = list(given)
        first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        others = [axis for axis in range(x.ndim) if axis not in given]
        order = others[:first] + axes + others[first:]
        sizes = [x.shape[axis] for axis in others]
        merged = x.permute(order).reshape([*sizes[:first], x.count(axes), *sizes[first:]])
        linear = _linear([(index, x.shape[axis]) for axis, index in given.items()])
        return _Selection(order, first, merged, _along(merged, first, linear), linear.shape)


def _linear(axes: Sequence[tuple[Term, int]]) -> Term:
    """The row-major position of an index and a size for each axis. It is out of range if one is."""
    (linear, size), *inner = [(_from_start(index, size), size) for index, size in axes]
    if not inner:
        return linear
    valid = (linear >= 0) & (linear < size)
    linear = linear.to(torch.int32)
    for index, size in inner:
        valid = valid & (index >= 0) & (index < size)
        linear = linear * size + index.to(torch.int32)
    return where(valid, linear, -1)


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(call: Call, x: Term, indices: Sequence[Term | None]) -> Term:
    selection = _Selection.of(x, indices)
    return selection.merged.take(selection.axis, selection.indices)


@rule(aten.take.default)
def _take(call: Call, x: Term, indices: Term) -> Term:
    return _index(call, x.flatten(), [indices])


@rule(aten.put.default)
def _put(call: Call, x: Term, indices: Term, values: Term, accumulate: bool = False) -> Term:
    return _index_put(call, x.flatten(), [indices.flatten()], values.flatten(), accumulate)


@rule(aten.index_put.default, aten._unsafe_index_put.default)
def _index_put(
    call: Call, x: Term, indices: Sequence[Term | None], values: Term, accumulate: bool = False
) -> Term:
    given = {axis: index for axis, index in enumerate(indices) if index}
    (axis, index), *others = given.items()
    if not others and index.dtype in _MASKS:
        return _put_masked(x, axis, index, values.to(x.dtype), accumulate)
    selection = _Selection.of(x, indices)
    merged, axis = selection.merged, selection.axis
    updates = values.expand([*merged.shape[:axis], *selection.picked, *merged.shape[axis + 1 :]])
    updates = updates.reshape(resized(merged.shape, axis, selection.indices.numel))
    result = put(merged, axis, selection.indices, updates, "sum" if accumulate else None)
    moved = result.reshape([x.shape[axis] for axis in selection.order])
    return moved.permute(inverse(selection.order))


def _put_masked(x: Term, axis: int, mask: Term, values: Term, accumulate: bool) -> Term:
    """Needs no count of the selected elements, if all of them get the same values."""
    after = x.ndim - axis - mask.ndim
    shape = ((1,) * x.ndim + values.shape)[-(axis + 1 + after) :]
    if shape[axis] != 1:
        raise Unsupported("the number of elements that a mask selects depends on data")
    values = values.reshape([*shape[:axis], *[1] * mask.ndim, *shape[axis + 1 :]])
    if accumulate:
        values = (x.widened() + values.widened()).to(x.dtype)
    return where(mask.to(torch.bool).reshape([*mask.shape, *[1] * after]), values, x)


@rule(aten.masked_scatter.default)
def _masked_scatter(call: Call, x: Term, mask: Term, source: Term) -> Term:
    mask = mask.to(torch.bool).expand(call.shape).flatten()
    positions = where(mask, cumsum(mask.to(torch.int32), 0) - 1, 0)
    return where(mask, source.flatten().take(0, positions), x.expand(call.shape).flatten())
