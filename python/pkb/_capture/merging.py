"""Merges the functional graphs of the two sides of a branch into one that selects on the device.

A select goes as early as it can, so that the work after a branch is done once:

    if c: x = x * s        x' = where(c, x * s, x)
    y = x @ w              y = x' @ w

Thus a collective runs once, on the operand of the side that its rank takes. An op that only one
side has runs in any case, so it gets harmless indices where its side is not taken.
"""

import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from pkb._capture.elements import WHOLE
from pkb._capture.functional import is_random
from pkb._capture.recorder import ITEM, ancestors, is_collective, name_arguments
from pkb._errors import Unsupported
from pkb._lowering import require
from pkb._lowering.registry import RULES

aten = torch.ops.aten

# The names that ATen gives to operands whose values can fail a call. Zeros never do.
_INDICES = ("index", "indices", "target", "offs", "sorter")

# The node that is wanted where the condition holds, and where not. None stands for any.
Pair = tuple[fx.Node | None, fx.Node | None]


@dataclass(frozen=True)
class Side:
    """What some of the paths through a function compute."""

    results: Mapping[Any, fx.Node]
    # Collectives and random ops, in their order.
    effects: Sequence[fx.Node]
    # The nodes that may run whenever one of those paths is taken.
    safe: frozenset[fx.Node]


def is_effect(node: fx.Node) -> bool:
    return is_collective(node) or (is_random(node) and node.target is not operator.getitem)


def outline(node: fx.Node) -> str:
    """All there is to an op, but for the values of its operands."""
    arguments = fx.map_arg((node.args, node.kwargs), lambda x: _type(x)[:2])
    return f"{node.target} {arguments} {bool(node.meta.get('is_backward'))}"


def indices_of(node: fx.Node) -> list[fx.Node]:
    if not hasattr(node.target, "_schema"):
        return []
    if node.target is aten.masked_scatter.default:
        return [node.args[1]]
    named = name_arguments(node.target, node.args, node.kwargs)
    found: list[fx.Node] = []
    fx.map_arg([named.get(name) for name in _INDICES], found.append)
    return [x for x in found if x.meta["val"].dtype in WHOLE]


def _type(node: fx.Node) -> tuple[Any, ...]:
    x = node.meta["val"]
    if not isinstance(x, Tensor):
        return (type(x),)
    return x.dtype, x.shape, x.stride(), x.storage_offset()


class Pool:
    """A graph in which equal ops on equal operands are one node."""

    def __init__(self) -> None:
        self.graph = fx.Graph()
        self._nodes: dict[Hashable, fx.Node] = {}

    def take(self, graph: fx.Graph, keys: Mapping[fx.Node, Hashable]) -> dict[fx.Node, fx.Node]:
        """Returns the copy of each node. Placeholders with equal `keys` are one."""
        copies: dict[fx.Node, fx.Node] = {}
        effects = 0
        for node in graph.nodes:
            if node.op == "placeholder":
                if keys[node] not in self._nodes:
                    self._nodes[keys[node]] = self.graph.node_copy(node)
                copies[node] = self._nodes[keys[node]]
                continue
            effects += is_effect(node)
            meta = {**node.meta, "turn": effects if is_effect(node) else None}
            arguments = fx.map_arg((node.args, node.kwargs), copies.__getitem__)
            copies[node] = self.add(node.target, *arguments, meta=meta)
        return copies

    def add(self, target: Any, args: Any, kwargs: Any, *, meta: dict[str, Any]) -> fx.Node:
        # Unlike ==, repr tells 1 from 1.0, and 0.0 from -0.0.
        key = target, repr((args, kwargs)), meta.get("turn"), bool(meta.get("is_backward"))
        if key not in self._nodes:
            self._nodes[key] = self.graph.call_function(target, tuple(args), dict(kwargs))
            self._nodes[key].meta.update(meta)
        return self._nodes[key]

    def make(self, op: Any, *args: Any, like: fx.Node) -> fx.Node:
        """Adds an op whose result has the shape and the type of `like`."""
        x = like.meta["val"]
        lines = (each.meta.get("line") for each in (like, *args) if isinstance(each, fx.Node))
        meta = {"val": x.new_empty(x.shape), "line": next(filter(None, lines), None)}
        return self.add(op, args, {}, meta=meta)

    def arrange(self, effects: Sequence[fx.Node], results: Sequence[fx.Node]) -> None:
        """Keeps what these need, and the placeholders, with the effects in their order."""
        places = {node: place for place, node in enumerate(self.graph.nodes)}
        order = dict.fromkeys(self.graph.find_nodes(op="placeholder"))
        for roots in (*([effect] for effect in effects), results):
            order |= dict.fromkeys(
                sorted(ancestors(roots, order.__contains__), key=places.__getitem__)
            )
        for node in reversed(places):
            if node not in order:
                self.graph.erase_node(node)
        for earlier, later in zip(order, [*order][1:], strict=False):
            if earlier.next is not later:
                earlier.append(later)


class Merger:
    """Gives the nodes that agree with `yes` where `condition` holds, and elsewhere with `no`.

    Both sides have effects of the same outlines. If a side is None, nobody minds the values there,
    and `before` has the nodes that precede the branch.
    """

    def __init__(
        self,
        pool: Pool,
        condition: fx.Node,
        yes: Side | None,
        no: Side | None,
        before: frozenset[fx.Node],
    ) -> None:
        self._pool = pool
        self._condition = condition
        self._sides = yes, no
        common = yes.safe & no.safe if yes and no else before
        self._common = common.union(pool.graph.find_nodes(op="placeholder"))
        if condition not in self._common:
            raise Unsupported("it does not run the same way twice", condition.meta.get("line"))
        self._merged: dict[Pair, fx.Node] = {}
        self._alike: dict[Pair, bool] = {}

    def merge(self) -> Side:
        yes, no = self._sides
        count = max(len(side.effects) for side in self._sides if side)
        sequences = (side.effects if side else [None] * count for side in self._sides)
        effects = []
        for pair in zip(*sequences, strict=True):
            self._alike[pair] = True
            effects.append(self._resolve(pair))
        ours, theirs = (side.results if side else {} for side in (yes, no))
        # What both sides give goes first, since one side alone can then use its nodes.
        keys = sorted({**ours, **theirs}, key=lambda key: not (key in ours and key in theirs))
        results = {key: self._resolve((ours.get(key), theirs.get(key))) for key in keys}
        made = ancestors([*effects, *results.values()], lambda _: False)
        return Side(results, effects, self._common | made)

    def _resolve(self, wanted: Pair) -> fx.Node:
        """Graphs are too deep for recursion."""
        pending = [wanted]
        while pending:
            pair = pending[-1]
            if pair in self._merged:
                pending.pop()
            elif missing := [each for each in self._needs(pair) if each not in self._merged]:
                pending += missing
            else:
                self._merged[pair] = self._make(pair)
        return self._merged[wanted]

    def _needs(self, pair: Pair) -> list[Pair]:
        a, b = pair
        if a and b and a is not b:
            return [*_operands(a, b)] if self._are_alike(a, b) else [(a, None), (None, b)]
        node = a or b
        assert node
        inputs = [] if a is b or node in self._common else node.all_input_nodes
        return [(x, None) if a else (None, x) for x in inputs]

    def _make(self, pair: Pair) -> fx.Node:
        a, b = pair
        node = a or b
        assert node
        if a is b or (not (a and b) and node in self._common):
            return node
        if not (a and b):
            return self._speculate(node, is_yes=a is not None)
        if not self._are_alike(a, b):
            sides = self._merged[a, None], self._merged[None, b]
            return self._pool.make(aten.where.self, self._condition, *sides, like=a)
        operands = map(self._merged.__getitem__, _operands(a, b))
        arguments = fx.map_arg((a.args, a.kwargs), lambda _: next(operands))
        both = self._pool.add(a.target, *arguments, meta=a.meta)
        self._merged.setdefault((a, None), both)
        self._merged.setdefault((None, b), both)
        return both

    def _are_alike(self, a: fx.Node, b: fx.Node, depth: int = 0) -> bool:
        """Whether one op on selected operands can do for both."""
        if (a, b) not in self._alike:
            self._alike[a, b] = (
                depth < 32
                and not any(x in self._common or is_effect(x) for x in (a, b))
                and a.op == b.op == "call_function"
                and (outline(a), _type(a)) == (outline(b), _type(b))
                and "as_strided" not in str(a.target)
                and all(self._can_select(x, y, depth) for x, y in _operands(a, b))
            )
        return self._alike[a, b]

    def _can_select(self, a: fx.Node, b: fx.Node, depth: int) -> bool:
        """A select gives a contiguous tensor, and later views rely on the strides of the trace."""
        values = a.meta["val"], b.meta["val"]
        if a is b or all(isinstance(x, Tensor) and x.is_contiguous() for x in values):
            return True
        return self._are_alike(a, b, depth + 1)

    def _speculate(self, node: fx.Node, is_yes: bool) -> fx.Node:
        pool, target = self._pool, node.target
        if not (target in RULES or target in (operator.getitem, ITEM) or is_collective(node)):
            cause = f"PyTorch would have to run {target} in a branch on a tensor's value"
            raise Unsupported(cause, node.meta.get("line"))

        is_idle = self._condition
        if is_yes:
            is_idle = pool.make(aten.logical_not.default, is_idle, like=is_idle)

        def operand(x: fx.Node) -> fx.Node:
            merged = self._merged[(x, None) if is_yes else (None, x)]
            if x in indices_of(node):
                return pool.make(aten.masked_fill.Scalar, merged, is_idle, 0, like=x)
            return merged

        args, kwargs = fx.map_arg((node.args, node.kwargs), operand)
        if target is require:
            x, holds, message = args
            args = x, pool.make(aten.logical_or.default, holds, is_idle, like=holds), message
        return pool.add(target, args, kwargs, meta=node.meta)


def _operands(a: fx.Node, b: fx.Node) -> Iterator[tuple[fx.Node, fx.Node]]:
    lists: tuple[list[fx.Node], list[fx.Node]] = [], []
    for node, found in zip((a, b), lists, strict=True):
        fx.map_arg((node.args, node.kwargs), found.append)
    return zip(*lists, strict=True)
