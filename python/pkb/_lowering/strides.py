"""Views that are given by strides into the storage of a tensor."""

import math
from collections.abc import Sequence

import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false

from pkb._builder import resized
from pkb._errors import Unsupported
from pkb._lowering.call import Call
from pkb._lowering.indexing import put
from pkb._lowering.layouts import inverse, with_copies
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term, full, iota


class _Window:
    """The elements of `x` that sizes and strides pick from the storage which it had in tracing.

    `order` sorts the axes of `x` as in that storage, and `axes` those of the window. `steps` has
    a size and a stride for each of the latter that moves through it.
    """

    def __init__(
        self, call: Call, x: Term, sizes: Sequence[int], strides: Sequence[int], offset: int | None
    ) -> None:
        traced = call.traced(0)
        self.order = sorted(range(x.ndim), key=lambda axis: -traced.stride(axis))
        self.axes = sorted(range(len(sizes)), key=lambda axis: -strides[axis])
        self.steps = [(sizes[a], strides[a]) for a in self.axes if sizes[a] > 1 and strides[a]]
        self.start = 0 if offset is None else offset - int(traced.storage_offset())
        is_inside = 0 <= self.start < x.numel - _reach(self.steps)
        if not (is_inside and is_non_overlapping_and_dense_or_false(traced)):
            raise Unsupported(f"{call.node.target} may reach elements outside its operand")
        self.storage = x.permute(self.order)

    def boxed(self) -> tuple[list[int], list[int]] | None:
        """A shape for the storage in which the window is a box, and the corner of that box."""
        shape, corner, rest, start = [], [], self.storage.numel, self.start
        for number, (_, stride) in enumerate(self.steps):
            if rest % stride or start % stride + _reach(self.steps[number + 1 :]) >= stride:
                return None
            shape.append(rest // stride)
            corner.append(start // stride)
            rest, start = stride, start % stride
        return [*shape, rest], [*corner, start]

    def positions(self) -> Term:
        """Where each element of the window lies in the storage."""
        g, shape = self.storage.g, [size for size, _ in self.steps]
        total = full(g, self.start, shape, torch.int32)
        for axis, (_, stride) in enumerate(self.steps):
            total = total + iota(g, shape, axis) * stride
        return total.flatten()


def _reach(steps: Sequence[tuple[int, int]]) -> int:
    return sum((size - 1) * stride for size, stride in steps)


@rule(*with_copies(aten.as_strided.default))
def _as_strided(
    call: Call, x: Term, sizes: Sequence[int], strides: Sequence[int], offset: int | None = None
) -> Term:
    window = _Window(call, x, sizes, strides, offset)
    if box := window.boxed():
        picked = window.storage.reshape(box[0])
        for axis, (size, _) in enumerate([*window.steps, (1, 1)]):
            picked = picked.slice(axis, box[1][axis], size)
    else:
        picked = window.storage.flatten().take(0, window.positions())
    shape = [sizes[axis] if strides[axis] else 1 for axis in window.axes]
    return picked.reshape(shape).permute(inverse(window.axes))


@rule(aten.as_strided_scatter.default)
def _as_strided_scatter(
    call: Call,
    x: Term,
    part: Term,
    sizes: Sequence[int],
    strides: Sequence[int],
    offset: int | None = None,
) -> Term:
    if not part.numel:
        return x
    window = _Window(call, x, sizes, strides, offset)
    shape = [size for size, _ in window.steps]
    if math.prod(shape) != part.numel:
        raise Unsupported(f"{call.node.target} writes an element more than once")
    part = part.to(x.dtype).permute(window.axes)
    if box := window.boxed():
        storage = window.storage.reshape(box[0]).insert(part.reshape([*shape, 1]), box[1])
    else:
        storage = put(window.storage.flatten(), 0, window.positions(), part.flatten())
    return storage.reshape(window.storage.shape).permute(inverse(window.order))


@rule(*with_copies(aten.unfold.default))
def _unfold(call: Call, x: Term, dim: int, size: int, step: int) -> Term:
    if not x.ndim:
        return x
    axis = x.axis(dim)
    grid = (call.shape[axis], size)
    if step == size:
        picked = x.slice(axis, 0, math.prod(grid))
    else:
        positions = iota(x.g, grid, 0) * min(step, x.shape[axis]) + iota(x.g, grid, 1)
        picked = x.take(axis, positions.reshape(resized((1,) * x.ndim, axis, positions.numel)))
    windows = picked.reshape([*x.shape[:axis], *grid, *x.shape[axis + 1 :]])
    return windows.permute([*(a for a in range(x.ndim + 1) if a != axis + 1), axis + 1])
