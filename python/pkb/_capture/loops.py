"""Finds the loops in a first trace that fill one row after another by the same formula.

    for i in range(n):                             y[:, :n] = x[:, 5 : 5 + n] * [w0, w1, ...]
        y[:, i] = x[:, 5 + i] * weights[i]

A trace unrolls them, and the code of a kernel would grow with the product of such loops' lengths.
A formula has pointwise ops and sparse products. They may read a tensor that each step rolls on.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from pkb._capture.layouts import is_one_to_one
from pkb._capture.rolls import Rolls, Shifts, take_rolled
from pkb._capture.sparse_product import PRODUCT, Entries

aten = torch.ops.aten

_LEAST_ROWS = 8
_MOST_OPS = 64
# The ops whose second operand may be another Python number in each row.
_SCALING = (aten.mul.Tensor, aten.add.Tensor, aten.sub.Tensor)


class _Rows(NamedTuple):
    """In row `i` of the loop, index `i + shift` of an axis."""

    base: fx.Node
    axis: int
    shift: int


class _Rolled(NamedTuple):
    """The elements of a tensor, with other shifts in each row."""

    base: fx.Node


class _Product(NamedTuple):
    """`matrix` has the fields of `Entries`."""

    matrix: tuple[Any, ...]
    operand: _Rows | _Rolled
    dtype: torch.dtype


class _Op(NamedTuple):
    op: Any
    operands: tuple[Any, ...]
    options: dict[str, Any]
    is_scaling: bool


@dataclass
class Loop:
    target: _Rows
    # A tree of `_Op`, with `_Rows`, `_Rolled`, `_Product`, nodes and constants for leaves.
    formula: Any
    start: int
    # For each row, the numbers of its scaling ops and the shifts of what it reads rolled.
    numbers: list[list[Any]] = field(default_factory=list)
    # The nodes that it stands for. The last of them is the last write.
    nodes: list[fx.Node] = field(default_factory=list)

    def run(
        self,
        value_of: Callable[[fx.Node], Any],
        constant: Callable[[Sequence[float], torch.dtype], Tensor],
    ) -> None:
        count, axis, columns = len(self.numbers), self.target.axis, zip(*self.numbers, strict=True)

        def roll(x: Tensor, rows: Tensor, width: int, shifts: Sequence[Shifts]) -> Tensor:
            axes = sorted({axis for each in shifts for axis in each})
            amounts = {a: constant([each.get(a, 0) for each in shifts], rows.dtype) for a in axes}
            return take_rolled(x, rows, width, amounts).expand(-1, len(shifts), -1)

        def multiply(term: _Product) -> Tensor:
            entries, x = Entries(*fx.map_arg(term.matrix, value_of)), term.operand
            outer = len(entries.shape) - 1
            width = math.prod(row[outer:])
            shifts = next(columns) if isinstance(x, _Rolled) else ()

            def take(part: slice, at: Tensor) -> Tensor:
                if isinstance(x, _Rolled):
                    return roll(value_of(x.base), at, width, shifts[part])
                operands = compute(x).movedim(axis, outer).reshape(-1, count, width)
                return operands[:, part].index_select(0, at)

            sums = entries.times_each(take, count, width, term.dtype)
            return sums.movedim(outer, 0).reshape(count, *row).movedim(0, axis)

        def compute(term: Any) -> Any:
            if isinstance(term, _Product):
                return multiply(term)
            if isinstance(term, _Rolled):
                x = value_of(term.base)
                first = torch.zeros(1, dtype=torch.int64, device=x.device)
                return roll(x, first, x.numel(), next(columns)).view(count, *row).movedim(0, axis)
            if isinstance(term, _Rows):
                rows = value_of(term.base).narrow(term.axis, self.start + term.shift, count)
                return rows.movedim(term.axis, axis)
            if isinstance(term, fx.Node):
                x = value_of(term)
                return x.expand(row).unsqueeze(axis) if torch.is_tensor(x) and x.dim() else x
            if not isinstance(term, _Op):
                return term
            operands = [*map(compute, term.operands)]
            if not term.is_scaling:
                return term.op(*operands, **term.options)
            # An op takes a number in the type in which it computes.
            [x] = operands
            wide = torch.promote_types(x.dtype, torch.float32)
            numbers = constant(next(columns), wide).view(count, *[1] * (len(row) - axis))
            return term.op(x.to(wide), numbers).to(x.dtype)

        target = compute(self.target)
        row = [*target.shape[:axis], *target.shape[axis + 1 :]]
        target.copy_(compute(self.formula))


def find_loops(graph: fx.Graph, kept: Collection[int]) -> Iterator[Loop]:
    """`kept` are the storages that matter after the trace."""
    loop: Loop | None = None
    # The ops since the last write.
    block: dict[fx.Node, None] = {}
    rolls = Rolls()
    for node in graph.nodes:
        rolls.follow(node)
        if node.op == "placeholder" or getattr(node.target, "is_view", False):
            continue
        block[node] = None
        if not (hasattr(node.target, "_schema") and node.target._schema.is_mutable):
            continue
        row = _read_row(node, block, kept, rolls)
        if (
            loop
            and row
            and all(_is_aside(each, row, rolls) for each in block.keys() - row.nodes)
            and row.start == loop.start + len(loop.numbers)
            and repr((row.target, row.formula)) == repr((loop.target, loop.formula))
        ):
            loop.numbers += row.numbers
            loop.nodes += row.nodes
        else:
            yield from _if_long(loop)
            loop = row
        block = {}
        rolls.note_write(
            node.args[:1] if node.target is aten.copy_.default else node.all_input_nodes
        )
    yield from _if_long(loop)


def _is_aside(node: fx.Node, row: Loop, rolls: Rolls) -> bool:
    """Whether `node` only rolls something other than what the loop writes."""
    base, shifts = rolls.origin(node)
    return bool(shifts) and base.meta["layout"].storage != row.target.base.meta["layout"].storage


def _if_long(loop: Loop | None) -> list[Loop]:
    return [loop] if loop and len(loop.numbers) >= _LEAST_ROWS else []


def _selection(node: fx.Node) -> _Rows | None:
    if node.target is not aten.select.int:
        return None
    base, axis, index = node.args
    shape = base.meta["layout"].shape
    return _Rows(base, axis % len(shape), index % shape[axis])


def _read_row(
    write: fx.Node, block: Collection[fx.Node], kept: Collection[int], rolls: Rolls
) -> Loop | None:
    """Returns a loop of one row, unless that reads other rows of what it writes."""
    if write.target is not aten.copy_.default or not (own := _selection(write.args[0])):
        return None
    layout = write.args[0].meta["layout"]
    row = Loop(own._replace(shift=0), None, own.shift, [[]])
    is_safe = bool(layout.shape) and is_one_to_one(own.base.meta["layout"])

    def read_rolled(node: fx.Node) -> _Rolled:
        base, shifts = rolls.origin(node)
        require_apart(base)
        row.numbers[0].append(shifts)
        return _Rolled(base)

    def require_apart(*nodes: fx.Node) -> None:
        nonlocal is_safe
        is_safe &= all(node.meta["layout"].storage != layout.storage for node in nodes)

    def read_product(node: fx.Node) -> _Product:
        shape, coordinates, values, x, dtype = node.args
        require_apart(*coordinates, values, x)
        row.nodes.append(node)
        rows = _selection(x)
        operand = rows._replace(shift=rows.shift - own.shift) if rows else read_rolled(x)
        return _Product((shape, coordinates, values), operand, dtype)

    def read(node: Any) -> Any:
        nonlocal is_safe
        if not isinstance(node, fx.Node) or not (found := node.meta.get("layout")):
            return node
        rows = _selection(node) if found.shape == layout.shape else None
        is_safe &= found.storage != layout.storage or rows == own
        if rows:
            return rows._replace(shift=rows.shift - own.shift)
        if found.shape == layout.shape and rolls.origin(node).shifts:
            return read_rolled(node)
        is_inner = (
            node in block
            and len(row.nodes) < _MOST_OPS
            and (len(node.users), found.shape) == (1, layout.shape)
            and found.storage not in kept
        )
        if is_inner and node.target is PRODUCT and found.span and len(node.args[2].meta["val"]):
            return read_product(node)
        if not (
            is_inner
            and torch.Tag.pointwise in getattr(node.target, "tags", ())
            and torch.Tag.nondeterministic_seeded not in node.target.tags
            and not any(isinstance(x, fx.Node) for x in node.kwargs.values())
        ):
            return node
        row.nodes.append(node)
        x, *rest = node.args
        if (
            node.target in _SCALING
            and [*map(type, rest)] in ([float], [int])
            and not node.kwargs
            and isinstance(x, fx.Node)
            and found.dtype.is_floating_point
            and getattr(x.meta.get("layout"), "dtype", None) == found.dtype
        ):
            term = _Op(node.target, (read(x),), {}, True)
            row.numbers[0] += rest
            return term
        return _Op(node.target, tuple(map(read, node.args)), dict(node.kwargs), False)

    row.formula = read(write.args[1])
    row.nodes.append(write)
    return row if is_safe else None
