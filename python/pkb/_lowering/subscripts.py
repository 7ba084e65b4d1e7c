"""Indexing with tensors in `[]`, by indices on any number of axes or by a mask."""

import math
from collections.abc import Sequence

import torch
from torch import fx

from pkb._builder import resized
from pkb._errors import Unsupported
from pkb._lowering.call import Call
from pkb._lowering.indexing import from_start, put
from pkb._lowering.layouts import inverse
from pkb._lowering.ordering import cumsum
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term, broadcast_shape, where

_MASKS = (torch.bool, torch.uint8)


class _Selection:
    """Indices on several axes of a tensor, as `indices` along one `axis` of `merged`.

    `order` brings the indexed axes together: where they are if they are neighbours, and else at the
    front. That is also where PyTorch puts the axes of the indices, in a result of `shape`.

    `x[arange(n), i]` picks from each row on its own, so such leading axes are not merged.
    """

    def __init__(self, call: Call, x: Term, indices: Sequence[Term | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index}
        if any(index.dtype in _MASKS for index in given.values()):
            raise Unsupported("the number of elements that a mask selects depends on data")
        axes, picked = list(given), broadcast_shape(*given.values())
        first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
        others = [axis for axis in range(x.ndim) if axis not in given]
        before, after = ([x.shape[a] for a in side] for side in (others[:first], others[first:]))
        self.order = others[:first] + axes + others[first:]
        self.shape = [*before, *picked, *after]

        kept = 0
        for axis in axes[:-1][: len(picked)]:
            own = (1,) * (len(picked) - given[axis].ndim) + given[axis].shape
            fits = own[kept] == picked[kept] == given[axis].numel == x.shape[axis]
            if not (fits and _counts_from_zero(call.node.args[1][axis])):
                break
            kept += 1
        self.axis = first + kept
        self.merged = x.permute(self.order).reshape(
            [*before, *picked[:kept], x.count(axes[kept:]), *after]
        )
        linear = _linear([(given[axis], x.shape[axis]) for axis in axes[kept:]]).expand(picked)
        self.indices = linear.reshape(
            [*[1] * first, *picked[:kept], math.prod(picked[kept:]), *[1] * len(after)]
        )


def _counts_from_zero(node: fx.Node) -> bool:
    if node.target in (aten.unsqueeze.default, aten.view.default, aten.alias.default):
        return _counts_from_zero(node.args[0])
    if node.target in (aten.arange.start, aten.arange.start_step):
        return node.args[0] == 0 and node.args[2:] in ((), (1,))
    return node.target is aten.arange.default


def _linear(axes: Sequence[tuple[Term, int]]) -> Term:
    """The row-major position of an index and a size for each axis. It is out of range if one is."""
    (linear, size), *inner = [(from_start(index, size), size) for index, size in axes]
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
    selection = _Selection(call, x, indices)
    return selection.merged.take(selection.axis, selection.indices)


@rule(aten.index_put.default, aten._unsafe_index_put.default)
def _index_put(
    call: Call, x: Term, indices: Sequence[Term | None], values: Term, accumulate: bool = False
) -> Term:
    (axis, index), *others = ((axis, index) for axis, index in enumerate(indices) if index)
    if not others and index.dtype in _MASKS:
        return _put_masked(x, axis, index, values.to(x.dtype), accumulate)
    selection = _Selection(call, x, indices)
    merged, axis = selection.merged, selection.axis
    updates = values.expand(selection.shape)
    updates = updates.reshape(resized(merged.shape, axis, selection.indices.shape[axis]))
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
