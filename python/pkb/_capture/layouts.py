"""Presents a call's tensors as contiguous operands, of which the graph takes views."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pkb._capture.code import Code, listed
from pkb._capture.inputs import History, Input
from pkb._capture.recorder import Layout
from pkb._errors import Unsupported

View = Callable[[Tensor], Tensor]

_OVERLAP = "the overlap of its tensors"


@dataclass(eq=False)
class Operand:
    # The expression for a contiguous tensor.
    source: str
    shape: Sequence[int]
    # Several only if they overlap and one of them is written.
    inputs: list[Input]
    views: list[View] = field(default_factory=list)


def choose_operands(
    code: Code, history: History, inputs: Sequence[Input], written: Sequence[Input]
) -> list[Operand]:
    groups = group_overlapping(inputs, written)
    operands = [
        _share(code, group) if len(group) > 1 else _uncover(code, history, group[0])
        for group in groups
    ]
    if written:
        _require_apart(code, [group for group in groups if group[0].layout.span], written)
    return operands


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes from the outermost in memory to the innermost. Those that take none stay put."""
    order = [*range(len(shape))]
    moving = [axis for axis in order if shape[axis] > 1 and strides[axis]]
    for place, axis in zip(moving, sorted(moving, key=lambda a: -strides[a]), strict=True):
        order[place] = axis
    return order


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def is_one_to_one(layout: Layout) -> bool:
    """Whether each element is sure to have memory of its own."""
    axes = _axes(layout)
    return _is_nested(axes) and math.prod(size for size, _ in axes) == math.prod(layout.shape)


def is_dense(layout: Layout) -> bool:
    """Whether it leaves out nothing between its first element and its last."""
    axes = _axes(layout)
    return _is_nested(axes) and math.prod(size for size, _ in axes) == layout.span


def laid_out_as(x: Tensor | None, model: Tensor | None) -> Tensor | None:
    """The views that follow an op rely on the strides that the op itself gives."""
    if not (isinstance(x, Tensor) and isinstance(model, Tensor)) or x.shape != model.shape:
        return x
    order = memory_order(model.shape, model.stride())
    if x.is_contiguous() if model.is_contiguous() else x.stride() == model.stride():
        return x
    return x.permute(order).contiguous().permute(inverse(order))


def _uncover(code: Code, history: History, tensor: Input) -> Operand:
    """Finds the contiguous tensor under a transposed, sliced or expanded one."""
    real, layout, name = tensor.real, tensor.layout, tensor.name
    if real.is_contiguous():
        return Operand(name, layout.shape, [tensor], [lambda x: x])

    axes = _axes(layout)
    sizes = [size for size, _ in axes]
    if is_dense(layout):
        steps = tuple(step for _, step in axes)
        source = code.let(f"{name}.as_strided({tuple(sizes)}, {steps})")
        return Operand(source, sizes, [tensor], [lambda x: _arrange(x, layout)])

    # Whole rows make for plain slices, but the last of them may need the operand to begin earlier.
    length = max(axes[0][0] * axes[0][1], layout.span)
    room = real.untyped_storage().nbytes() // real.itemsize - real.storage_offset()
    start = max(0, length - room)
    # A window that moves from call to call would cost a compile for each place.
    moves = history.varies(f"the start of {tensor.path} in {axes}", start)
    if moves or start > real.storage_offset():
        length, start = layout.span, 0
    source = code.let(f"{name}.as_strided(({length},), (1,), {name}.storage_offset() - {start})")
    return Operand(source, [length], [tensor], [lambda x: window(x, start, layout, may_pad=True)])


def _share(code: Code, group: list[Input]) -> Operand:
    first, dtype = group[0], group[0].layout.dtype
    if any(tensor.layout.dtype != dtype for tensor in group):
        raise Unsupported(f"{first.path} overlaps a tensor of another type, and one is changed")
    length = _bytes(group) // dtype.itemsize
    operand = Operand(code.let(f"{first.name}.as_strided(({length},), (1,))"), [length], group)
    for tensor in group:
        distance = tensor.real.data_ptr() - first.real.data_ptr()
        code.require(f"{tensor.name}.data_ptr() - {first.name}.data_ptr() == {distance}", _OVERLAP)
        start, layout = distance // dtype.itemsize, tensor.layout
        operand.views.append(lambda x, s=start, to=layout: window(x, s, to, may_pad=False))  # type: ignore[misc]
    return operand


def _axes(layout: Layout) -> list[tuple[int, int]]:
    """The size and stride of each axis that moves through memory, from the outermost."""
    order = memory_order(layout.shape, layout.strides)
    axes = [(layout.shape[axis], layout.strides[axis]) for axis in order]
    return [(size, step) for size, step in axes if size > 1 and step]


def _is_nested(axes: Sequence[tuple[int, int]]) -> bool:
    spans = itertools.accumulate(((size - 1) * step for size, step in reversed(axes)), initial=1)
    return all(step >= inner for (_, step), inner in zip(reversed(axes), spans, strict=False))


def window(flat: Tensor, start: int, layout: Layout, may_pad: bool) -> Tensor:
    """Splits off one axis after another, and keeps of the rest what the inner axes need."""
    axes = _axes(layout)
    x, at = flat, start
    for size, step in axes:
        missing = size * step - x.shape[-1]
        if not _is_nested(axes) or (missing > 0 and not may_pad):
            return flat.as_strided(layout.shape, layout.strides, start)
        if missing > 0:
            x = torch.nn.functional.pad(x, (0, missing))
        begin = min(at, x.shape[-1] - size * step)
        x, at = x.narrow(-1, begin, size * step).unflatten(-1, (size, step)), at - begin
    return _arrange(x.select(-1, at), layout)


def _arrange(x: Tensor, layout: Layout) -> Tensor:
    """`x` has the axes of `_axes`."""
    order = memory_order(layout.shape, layout.strides)
    sizes = [layout.shape[axis] if layout.strides[axis] else 1 for axis in order]
    return x.view(sizes).permute(inverse(order)).expand(layout.shape)


def _bytes(group: Sequence[Input]) -> int:
    ends = (t.real.data_ptr() + t.layout.span * t.real.itemsize for t in group)
    return int(max(ends) - group[0].real.data_ptr())


def group_overlapping(inputs: Sequence[Input], written: Sequence[Input]) -> list[list[Input]]:
    runs: list[list[Input]] = []
    for tensor in sorted((t for t in inputs if t.layout.span), key=lambda t: t.real.data_ptr()):
        if runs and tensor.real.data_ptr() < runs[-1][0].real.data_ptr() + _bytes(runs[-1]):
            runs[-1].append(tensor)
        else:
            runs.append([tensor])
    shared = {t: run for run in runs if not {*run}.isdisjoint(written) for t in run}
    # In the order of the inputs, which unlike that of their addresses is the same on each run.
    groups = (shared.get(tensor, [tensor]) for tensor in inputs)
    return [*{id(group): group for group in [*groups]}.values()]


def _require_apart(code: Code, groups: Sequence[list[Input]], written: Sequence[Input]) -> None:
    if len(groups) < 2:
        return
    starts = [code.let(f"{group[0].name}.data_ptr()") for group in groups]
    extents = [(_bytes(group), not {*group}.isdisjoint(written)) for group in groups]
    if len(groups) > 8:
        check = f"{code.constant(_are_apart)}(({listed(starts)}), {code.constant(extents)})"
        code.require(check, _OVERLAP)
        return
    for a, b in itertools.combinations(range(len(groups)), 2):
        if extents[a][1] or extents[b][1]:
            overlap = f"{-extents[b][0]} < {starts[b]} - {starts[a]} < {extents[a][0]}"
            code.require(f"not {overlap}", _OVERLAP)


def _are_apart(starts: Sequence[int], extents: Sequence[tuple[int, bool]]) -> bool:
    """Whether no range that is written meets another."""
    end = end_of_written = 0
    for start, (size, is_written) in sorted(zip(starts, extents, strict=True)):
        if start < (end if is_written else end_of_written):
            return False
        end = max(end, start + size)
        if is_written:
            end_of_written = start + size
    return True
