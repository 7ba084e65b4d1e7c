"""Views, the ops that write into a view, and other ops that only move elements."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from pkb._builder import resized
from pkb._lowering.call import Call, Scalar, shape_of
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term, concat, iota, where


def with_copies(*views: Any) -> list[Any]:
    """A graph has no aliases, so a view is the same as its `_copy` form."""
    names = [str(view).split(".")[1:] for view in views]
    return [*views, *(getattr(getattr(aten, f"{op}_copy"), overload) for op, overload in names)]


@rule(
    *with_copies(aten.view.default, aten._reshape_alias.default, aten.expand.default),
    *with_copies(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.unsqueeze.default),
    *with_copies(aten.alias.default, aten.detach.default, aten.lift_fresh.default),
    *(aten._unsafe_view.default, aten.reshape.default, aten.clone.default),
)
def _same_elements(call: Call, x: Term, *shape: Any, implicit: bool = False) -> Term:
    return x


@rule(*with_copies(aten.permute.default))
def _permute(call: Call, x: Term, dims: Sequence[int]) -> Term:
    return x.permute([x.axis(dim) for dim in dims])


@rule(*with_copies(aten.transpose.int, aten.t.default))
def _transpose(call: Call, x: Term, one: int = 0, other: int = -1) -> Term:
    return x.transpose(one, other)


# Slices.


@rule(*with_copies(aten.slice.Tensor))
def _slice(
    call: Call,
    x: Term,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Term:
    indices = range(x.shape[dim])[start:end:step]
    return x.slice(x.axis(dim), indices.start, len(indices), step)


@rule(aten.narrow_copy.default)
def _narrow(call: Call, x: Term, dim: int, start: int, size: int) -> Term:
    return x.slice(x.axis(dim), start % x.shape[dim], size)


@rule(*with_copies(aten.select.int))
def _select(call: Call, x: Term, dim: int, index: int) -> Term:
    return _narrow(call, x, dim, index, 1)


def _pieces(x: Term, axis: int, sizes: Sequence[int]) -> list[Term]:
    starts = accumulate(sizes, initial=0)
    return [x.slice(axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@rule(
    *with_copies(aten.split.Tensor, aten.split_with_sizes.default),
    *(aten.unsafe_split.Tensor, aten.unsafe_split_with_sizes.default),
)
def _split(call: Call, x: Term, sizes: Any, dim: int = 0) -> list[Term]:
    return _pieces(x, x.axis(dim), [shape_of(piece)[dim] for piece in call.node.meta["val"]])


@rule(*with_copies(aten.unbind.int))
def _unbind(call: Call, x: Term, dim: int = 0) -> list[Term]:
    return _pieces(x, x.axis(dim), [1] * x.shape[dim])


def _insert_along(x: Term, axis: int, part: Term, start: int) -> Term:
    return x.insert(part, resized((0,) * x.ndim, axis, start))


@rule(aten.slice_scatter.default)
def _slice_scatter(
    call: Call,
    x: Term,
    part: Term,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Term:
    axis, indices = x.axis(dim), range(x.shape[dim])[start:end:step]
    part = part.to(x.dtype).expand(resized(x.shape, axis, len(indices)))
    if step > 1 and len(indices) > 1:
        # A graph inserts only whole boxes, so the elements between the steps are put back too.
        box = x.slice(axis, indices.start, indices[-1] + 1 - indices.start)
        before, after = part.shape[: axis + 1], part.shape[axis + 1 :]
        spread = part.reshape([*before, 1, *after]).expand([*before, step, *after])
        spread = spread.reshape(resized(x.shape, axis, len(indices) * step))
        part = where((box.iota(axis) % step).equals(0), spread.slice(axis, 0, box.shape[axis]), box)
    return _insert_along(x, axis, part, indices.start)


@rule(aten.select_scatter.default)
def _select_scatter(call: Call, x: Term, part: Term, dim: int, index: int) -> Term:
    axis = x.axis(dim)
    part = part.to(x.dtype).reshape(resized(x.shape, axis, 1))
    return _insert_along(x, axis, part, index % x.shape[axis])


# Joining and padding.


@rule(aten.cat.default)
def _cat(call: Call, parts: Sequence[Term], dim: int = 0) -> Term:
    return concat([part.to(call.dtype) for part in parts], dim % len(call.shape))


@rule(aten.stack.default)
def _stack(call: Call, parts: Sequence[Term], dim: int = 0) -> Term:
    shape = resized(call.shape, dim % len(call.shape), 1)
    return _cat(call, [part.reshape(shape) for part in parts], dim)


@rule(aten.constant_pad_nd.default)
def _pad(call: Call, x: Term, pad: Sequence[int], value: Scalar = 0) -> Term:
    """`pad` has a pair for each axis, from the last one back. A negative number cuts."""
    offsets = [0] * x.ndim
    for axis, low, high in zip(reversed(range(x.ndim)), pad[::2], pad[1::2], strict=False):
        x = x.slice(axis, max(-low, 0), max(x.shape[axis] + min(low, 0) + min(high, 0), 0))
        offsets[axis] = max(low, 0)
    return call.operand(value, x.dtype).expand(call.shape).insert(x, offsets)


def shifted(x: Term, axis: int, by: int, size: int) -> Term:
    """Element i of `size` is element `i - by` of `x`, or 0 if there is none."""
    start, end = max(by, 0), min(by + x.shape[axis], size)
    if end - start == size:
        return x.slice(axis, -by, size)
    zeros = x.full(0, resized(x.shape, axis, size))
    part = x.slice(axis, start - by, max(end - start, 0))
    return _insert_along(zeros, axis, part, start)


@rule(aten.repeat.default)
def _repeat(call: Call, x: Term, repeats: Sequence[int]) -> Term:
    sizes = (1,) * (len(repeats) - x.ndim) + x.shape
    spaced = x.reshape([n for size in sizes for n in (1, size)])
    return spaced.expand([n for pair in zip(repeats, sizes, strict=True) for n in pair])


# Reordering.


def positions(x: Term, axis: int, size: int | None = None) -> Term:
    """The indices along `axis`, or the first `size` there, with size 1 on the other axes."""
    return iota(x.g, resized((1,) * x.ndim, axis, size or x.shape[axis]), axis)


@rule(aten.flip.default)
def _flip(call: Call, x: Term, dims: Sequence[int]) -> Term:
    x = x.with_axis()
    for axis in map(x.axis, dims):
        x = x.take(axis, x.shape[axis] - 1 - positions(x, axis))
    return x


@rule(aten.roll.default)
def _roll(call: Call, x: Term, shifts: Sequence[int], dims: Sequence[int] = ()) -> Term:
    x = x.with_axis() if dims else x.flatten()
    for shift, axis in zip(shifts, map(x.axis, dims or [0]), strict=True):
        size = x.shape[axis]
        x = concat(_pieces(x, axis, [size - shift % size, shift % size])[::-1], axis)
    return x


# Diagonals.


def _diagonal_numbers(x: Term, rows: int, columns: int) -> Term:
    """Which diagonal each element is on: 0 for the main one, and more above it."""
    return positions(x, x.axis(columns)) - positions(x, x.axis(rows))


def _within(x: Term, diagonal: int) -> int:
    return max(-x.shape[-2], min(diagonal, x.shape[-1]))


@rule(aten.triu.default)
def _triu(call: Call, x: Term, diagonal: int = 0) -> Term:
    return where(_diagonal_numbers(x, -2, -1) >= _within(x, diagonal), x, 0)


@rule(aten.tril.default)
def _tril(call: Call, x: Term, diagonal: int = 0) -> Term:
    return where(_diagonal_numbers(x, -2, -1) <= _within(x, diagonal), x, 0)


def _matrices_last(x: Term, rows: int, columns: int) -> list[int]:
    last = [x.axis(rows), x.axis(columns)]
    return [axis for axis in range(x.ndim) if axis not in last] + last


@rule(*with_copies(aten.diagonal.default))
def _diagonal(call: Call, x: Term, offset: int = 0, rows: int = 0, columns: int = 1) -> Term:
    x = x.permute(_matrices_last(x, rows, columns))
    *batches, height, width = x.shape
    start = offset if offset >= 0 else -offset * width
    flat = x.reshape([*batches, height * width])
    return flat.slice(len(batches), start, call.shape[-1], width + 1)


@rule(aten.diagonal_scatter.default)
def _diagonal_scatter(
    call: Call, x: Term, part: Term, offset: int = 0, rows: int = 0, columns: int = 1
) -> Term:
    if not part.numel:
        return x
    order = _matrices_last(x, rows, columns)
    batches = part.shape[:-1]
    line = x.full(0, [*batches, x.shape[columns]])
    line = _insert_along(line, len(batches), part.to(x.dtype), max(offset, 0))
    spread = line.reshape([*batches, 1, x.shape[columns]]).permute(inverse(order))
    return where(_diagonal_numbers(x, rows, columns).equals(offset), spread, x)


def inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)
