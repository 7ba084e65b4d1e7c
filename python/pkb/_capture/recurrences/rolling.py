"""Replaces a repeat by one op in the second trace, between views that arrange its tensors."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from pkb._capture.layouts import is_dense, is_one_to_one, laid_out_as, memory_order, window
from pkb._capture.recorder import Layout
from pkb._capture.recurrences.axes import Axis, count, leaves_of
from pkb._capture.recurrences.body import Body, Operand, can_repeat, number_type_of
from pkb._capture.recurrences.repeats import Repeat, Trace, is_view, layout_of
from pkb._errors import Unsupported
from pkb._lowering.recurrences import recur

# The limits of `pkb.recurrence`.
_MOST_COLUMNS, _MOST_ELEMENTS = 1024, 2**36
_FLOATS = (torch.float64, torch.float32, torch.bfloat16, torch.float16)


class Recurrence:
    """Raises Unsupported if the repeat cannot be one.

    `roots` has the first node of each storage, and `kept` the storages that matter after the trace.
    """

    def __init__(self, repeat: Repeat, roots: Mapping[int, fx.Node], kept: Collection[int]) -> None:
        self._repeat, self._roots, self._body = repeat, roots, Body(repeat)
        # The nodes that it stands for. It runs in place of the first.
        self.nodes = [*_between(repeat.steps[0][0], repeat.steps[-1][-1])]
        self._find_needs(kept)

        operands = [each for operands in self._body.operands for each in operands]
        self._targets = {p: self._body.operands[p][0] for p in self._stores}
        self._states = [each for each in operands if each.source.is_carried]
        self._inputs = [
            each
            for each in operands
            if each.source.writer is None and all(each is not x for x in self._targets.values())
        ]
        paces = {math.copysign(1, each.source.pace) for each in operands if each.source.pace}
        self._is_reversed = paces == {-1}
        self._carried = [state.source.writer for state in self._states]
        # An op that only the last step's result is wanted of may be a state anyway.
        last = len(repeat.steps) - 1
        wanted = {p for step, p in self._wanted.values() if step < last or p not in self._carried}
        self._outputs = sorted({*self._stores, *wanted})

        outer = [leaf.size for leaf in self._body.outer] or [1]
        self._domain = [len(repeat.steps), *outer, count(self._body.row)]
        self._yielded = [place for place in (*self._carried, *self._outputs) if place is not None]
        if not self._states or len(paces) > 1:
            raise Unsupported("it carries no state, or goes both ways")
        self._check()
        self._step = self._body.write([*self._states, *self._inputs], self._yielded)

    def _find_needs(self, kept: Collection[int]) -> None:
        """Leaves the views that later nodes use out of `nodes`, and notes what else those use."""
        repeat, inside, used = self._repeat, {*self.nodes}, {*kept}
        for node in reversed(self.nodes):
            # A view that gives a list has no layout.
            storage = layout_of(node if "layout" in node.meta else node.args[0]).storage
            if storage in kept or not inside.issuperset(node.users):
                used.add(storage)
                if is_view(node):
                    inside.remove(node)
        self.nodes = [node for node in self.nodes if node in inside]

        self._stores = [*filter(repeat.is_store, range(len(repeat.sources)))]
        # For each storage that is read later, the step and the place of its last writer.
        self._wanted: dict[int, tuple[int, int]] = {}
        for step, ops in enumerate(repeat.steps):
            for place, op in enumerate(ops):
                storage = layout_of(op).storage
                if place not in self._stores and (
                    storage in used or self._roots[storage] not in inside
                ):
                    self._wanted[storage] = step, place

    def _check(self) -> None:
        ops = self._body.ops
        sources = [each.source for operands in self._body.operands for each in operands]
        outside = [each.first for each in sources if each.writer is None or each.is_carried]
        layouts = [layout_of(x) for x in (*ops, *outside) if "layout" in x.meta]
        if not (
            self._domain[-1] <= _MOST_COLUMNS
            and math.prod(self._domain) <= _MOST_ELEMENTS
            and all(layout_of(ops[place]).dtype in _FLOATS for place in self._yielded)
            and all(each.span and not any(each.is_lazy) for each in layouts)
            and all(map(self._can_find, layouts))
            and all(is_one_to_one(self._spread(each)) for each in self._targets.values())
            and all(map(self._has_its_roots_layout, self._wanted))
        ):
            raise Unsupported("its tensors do not suit a recurrence")

    def _can_find(self, layout: Layout) -> bool:
        root = layout_of(self._roots[layout.storage])
        return is_dense(root) and is_one_to_one(root) and root.dtype == layout.dtype

    def _has_its_roots_layout(self, storage: int) -> bool:
        step, place = self._wanted[storage]
        return layout_of(self._repeat.steps[step][place]) == layout_of(self._roots[storage])

    def _spread(self, operand: Operand) -> Layout:
        """The operand in all steps, with an axis for time and for each leaf of the domain."""
        layout, pace = layout_of(operand.source.first), operand.source.pace
        strides: dict[Axis, int] = defaultdict(int)
        for axis, stride in zip(operand.axes, layout.strides, strict=True):
            for leaf in reversed(axis.leaves()):
                strides[leaf], stride = stride, stride * leaf.size
        leaves, steps = [*self._body.outer, *self._body.row], self._domain[0]
        return layout._replace(
            offset=layout.offset + min(pace, 0) * (steps - 1),
            shape=(steps if pace else 1, *(leaf.size if strides[leaf] else 1 for leaf in leaves)),
            strides=(abs(pace), *map(strides.__getitem__, leaves)),
        )

    def run(self, values: dict[fx.Node, Any], device: torch.device) -> None:
        """Adds or changes the `values` that later nodes need."""

        def view(operand: Operand) -> Tensor:
            layout = self._spread(operand)
            root = self._roots[layout.storage]
            whole = layout_of(root)
            flat = values[root].permute(memory_order(whole.shape, whole.strides)).view(-1)
            return window(flat, layout.offset - whole.offset, layout, may_pad=False)

        def take_input(operand: Operand) -> Tensor:
            first = operand.source.first
            if "layout" in first.meta:
                return self._to_domain(view(operand), is_state=False)
            shape, dtype = [1] * len(self._domain), number_type_of(first)
            return torch.full(shape, values[first], dtype=dtype, device=device)

        states = [
            self._to_domain(view(each), is_state=True, width=self._width(each.axes))
            for each in self._states
        ]
        widths = [self._width(self._body.results[place]) for place in self._outputs]
        types = [str(layout_of(self._body.ops[place]).dtype) for place in self._outputs]
        inputs = [*map(take_input, self._inputs)]
        results = recur(states, inputs, self._domain, widths, types, self._step, self._is_reversed)
        lasts = dict(zip(self._carried, results, strict=False))
        outputs = dict(zip(self._outputs, results[len(states) :], strict=True))

        for place, target in self._targets.items():
            view(target).copy_(self._to_leaves(outputs[place], place))
        shaped = {
            place: self._to_result(outputs.get(place, lasts.get(place)), place)
            for place in {place for _, place in self._wanted.values()}
        }
        for storage, (step, place) in self._wanted.items():
            root, times = self._roots[storage], shaped[place]
            value = times[(-1 - step if self._is_reversed else step) % len(times)]
            if root in values:
                values[root].copy_(value)
            else:
                values[root] = laid_out_as(value.clone(), root.meta["val"])

    def _width(self, axes: Sequence[Axis]) -> int:
        return 1 if {*self._body.row}.isdisjoint(leaves_of(axes)) else self._domain[-1]

    def _to_domain(self, x: Tensor, is_state: bool, width: int = 1) -> Tensor:
        """`x` has the axes of `_spread`."""
        outer = 1 + len(self._body.outer)
        head = [1, *self._domain[1:outer]] if is_state else x.shape[:outer]
        if width > 1 or x.shape[outer:].numel() > 1:
            x = x.expand(*head, *(leaf.size for leaf in self._body.row))
        else:
            x = x.expand(*head, *x.shape[outer:])
        return x.reshape(*head, *[1] * (outer == 1), -1)

    def _to_leaves(self, x: Tensor, place: int) -> Tensor:
        """Undoes `_to_domain` for the op at `place`, with size 1 for the leaves that it lacks."""
        body, own = self._body, leaves_of(self._body.results[place])
        row = [leaf.size if x.shape[-1] > 1 else 1 for leaf in body.row]
        x = x.reshape(len(x), *(leaf.size for leaf in body.outer), *row)
        for axis, leaf in enumerate([*body.outer, *body.row], 1):
            x = x if leaf in own else x.narrow(axis, 0, 1)
        return x

    def _to_result(self, x: Tensor, place: int) -> Tensor:
        """Gives time, and then the axes of the op at `place`."""
        leaves, own = [*self._body.outer, *self._body.row], leaves_of(self._body.results[place])
        order = [*own, *(leaf for leaf in leaves if leaf not in own)]
        x = self._to_leaves(x, place).permute(0, *(1 + leaves.index(leaf) for leaf in order))
        return x.reshape(len(x), *layout_of(self._body.ops[place]).shape)


def find_recurrences(graph: fx.Graph, kept: Collection[int]) -> list[Recurrence]:
    roots = {layout_of(n).storage: n for n in reversed(graph.nodes) if "layout" in n.meta}

    def take(repeat: Repeat) -> Recurrence | None:
        try:
            return Recurrence(repeat, roots, kept)
        except Unsupported:
            return None

    return [*Trace(graph, can_repeat).find(take)]


def _between(first: fx.Node, last: fx.Node) -> Iterator[fx.Node]:
    while first is not last.next:
        if first.op != "placeholder":
            yield first
        first = first.next
