"""Writes one step of a repeat for one element, and finds the axes of all its tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from pkb._builder import Step
from pkb._capture.layouts import is_dense, memory_order
from pkb._capture.recorder import name_arguments
from pkb._capture.recurrences.axes import Axis, identify, leaves_of, make_axes
from pkb._capture.recurrences.repeats import Repeat, Source, layout_of, operands_of
from pkb._errors import Unsupported
from pkb._lowering import Number, element_type, lower
from pkb._lowering.terms import Term

aten = torch.ops.aten

_ROW = 256
_CASTS = (aten._to_copy.default, aten.clone.default, aten.copy_.default)
# As in `einsum`.
_PRODUCTS = {
    aten.bmm.default: ("bmk", "bkn", "bmn"),
    aten.mm.default: ("mk", "kn", "mn"),
    aten.mv.default: ("mk", "k", "m"),
    aten.dot.default: ("k", "k", ""),
}
_REDUCTIONS = {aten.sum.dim_IntList: "sum", aten.amax.default: "max", aten.amin.default: "min"}


def can_repeat(op: fx.Node) -> bool:
    tags = getattr(op.target, "tags", ())
    is_pointwise = torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags
    is_known = is_pointwise or op.target in (*_CASTS, *_PRODUCTS, *_REDUCTIONS)
    return is_known and "layout" in op.meta and "out" not in op.kwargs


@dataclass
class Operand:
    """A state or an input of the recurrence."""

    source: Source
    axes: list[Axis]
    # What the step calls it.
    element: Any = None


class Body:
    """Raises Unsupported if the repeat is no recurrence."""

    def __init__(self, repeat: Repeat) -> None:
        self.ops = repeat.steps[0]
        self.results = [make_axes(layout_of(op).shape) for op in self.ops]
        self.operands = [
            [Operand(source, make_axes(_shape_of(source.first))) for source in sources]
            for sources in repeat.sources
        ]
        # The axes that each op sums over.
        self._summed = [self._connect(place) for place in range(len(self.ops))]
        for operand in (each for operands in self.operands for each in operands):
            if operand.source.writer is not None:
                self._connect_to_writer(operand, operand.source.writer)

        tensors = [*self.results, *(each.axes for operands in self.operands for each in operands)]
        widest = max(map(leaves_of, tensors), key=len)
        rows = {frozenset(leaves) for leaves in map(leaves_of, self._summed) if leaves}
        for leaves in map(leaves_of, tensors):
            if len({*leaves}) < len(leaves) or not {*leaves} <= {*widest} or len(rows) > 1:
                raise Unsupported("its elements depend on each other along several axes")
        if widest and not rows:
            # Any neighbours can then be a row, which lets a thread load them together.
            size = widest[-1].size
            outer, inner = make_axes([size // math.gcd(size, _ROW), math.gcd(size, _ROW)])
            identify(widest[-1:], [outer, inner])
            widest, rows = leaves_of(widest), {frozenset(inner.leaves())}
        # The leaves along a row, and the others.
        self.row = [leaf for leaf in widest if any(leaf in row for row in rows)]
        self.outer = [leaf for leaf in widest if leaf not in self.row]

    def _connect(self, place: int) -> list[Axis]:
        op, result = self.ops[place], self.results[place]
        operands = [operand.axes for operand in self.operands[place]]
        if op.target in _PRODUCTS:
            named: dict[str, Axis] = {}
            for letters, axes in zip(_PRODUCTS[op.target], (*operands, result), strict=True):
                for letter, axis in zip(letters, axes, strict=True):
                    identify([named.setdefault(letter, axis)], [axis])
            return [named["k"]]
        if op.target in _REDUCTIONS:
            [axes], dims = operands, name_arguments(op.target, op.args, op.kwargs).get("dim")
            summed = [axes[dim] for dim in dims] if dims and axes else axes
            identify([axis for axis in axes if axis not in summed], result)
            return summed
        for axes in operands:
            for axis, same in zip(reversed(axes), reversed(result), strict=False):
                if axis.size > 1:
                    identify([axis], [same])
        return []

    def _connect_to_writer(self, operand: Operand, writer: int) -> None:
        def moving(node: fx.Node, axes: Sequence[Axis]) -> list[Axis]:
            layout = layout_of(node)
            if not is_dense(layout):
                raise Unsupported("a view skips elements")
            order = memory_order(layout.shape, layout.strides)
            return [axes[axis] for axis in order if layout.strides[axis]]

        if layout_of(operand.source.first).dtype != layout_of(self.ops[writer]).dtype:
            raise Unsupported("a view changes the type")
        identify(
            moving(operand.source.first, operand.axes),
            moving(self.ops[writer], self.results[writer]),
        )

    def write(self, arguments: Sequence[Operand], yielded: Sequence[int]) -> str:
        """`arguments` are the states and the inputs, and `yielded` the places of ops."""
        step = Step()
        for operand in arguments:
            first = operand.source.first
            if "layout" in first.meta:
                operand.element = _take_element(step, _shrunk(first))
            else:
                operand.element = Number(step.element(element_type(number_type_of(first))))
        values: list[Any] = []
        for op, operands, summed in zip(self.ops, self.operands, self._summed, strict=True):
            elements = [
                each.element
                if each.source.writer is None or each.source.is_carried
                else step.reshape(values[each.source.writer], _shrunk(each.source.first).shape)
                for each in operands
            ]
            values.append(_write(step, op, elements, bool(leaves_of(summed))))
        if not step.is_pointwise:
            raise Unsupported("an op needs more than its own elements")
        return step.finish([values[place] for place in yielded])


def number_type_of(number: fx.Node) -> torch.dtype:
    return torch.float64 if isinstance(number.meta["val"], float | torch.SymFloat) else torch.int64


def _shape_of(node: fx.Node) -> Sequence[int]:
    return layout_of(node).shape if "layout" in node.meta else ()


def _shrunk(node: fx.Node) -> Any:
    """One element of a tensor. It keeps an axis if it has any, since that affects promotion."""
    if "layout" not in node.meta:
        return node.meta["val"]
    layout = layout_of(node)
    return torch.empty([1] * bool(layout.shape), dtype=layout.dtype, device="meta")


def _take_element(step: Step, like: torch.Tensor) -> Any:
    return step.element(element_type(like.dtype), tuple(like.shape))


def _write(step: Step, op: fx.Node, elements: Sequence[Any], sums: bool) -> Any:
    result = _shrunk(op)
    if op.target not in (*_CASTS, *_PRODUCTS, *_REDUCTIONS):
        return _write_pointwise(step, op, elements)
    terms = [
        Term(step, element, layout_of(x).dtype).to(result.dtype)
        for x, element in zip(operands_of(op), elements, strict=True)
    ]
    if op.target in _CASTS:
        return terms[-1].value
    if not result.is_floating_point():
        raise Unsupported("it sums integers")
    x = terms[0].widened() * terms[1].widened() if op.target in _PRODUCTS else terms[0].widened()
    if sums:
        x = x.like(step.reduce_row(x.value, _REDUCTIONS.get(op.target, "sum")))
    return x.to(result.dtype).value


def _write_pointwise(step: Step, op: fx.Node, elements: Sequence[Any]) -> Any:
    """The op's own rule does that, for a stand-in whose tensors have one element."""
    graph, target = fx.Graph(), op.target

    def stand_in(node: fx.Node) -> fx.Node:
        copy = graph.placeholder(node.name)
        copy.meta["val"] = _shrunk(node)
        return copy

    if target._schema.is_mutable:
        target = getattr(getattr(aten, target._opname[:-1], None), target._overloadname, target)
    node = graph.call_function(target, *fx.map_arg((op.args, op.kwargs), stand_in))
    node.meta["val"] = _shrunk(op)
    remaining = iter(elements)
    return lower(step, node, *fx.map_arg((op.args, op.kwargs), lambda _: next(remaining)))
