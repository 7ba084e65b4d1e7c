"""Finds runs of ops that repeat, and how data flows from one repeat to the next.

Views do not count as ops. An operand's layout says what it is a view of, and where.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import fx

from pkb._capture.recorder import Layout

# Fewer steps are better unrolled, since they then fuse with the ops around them.
LEAST_STEPS = 32
_MOST_OPS = 64
# The ops of a step may look alike, so its length can be a multiple of the shortest period.
_MOST_PERIODS = 4

T = TypeVar("T")


def layout_of(node: fx.Node) -> Layout:
    layout: Layout = node.meta["layout"]
    return layout


def is_view(node: fx.Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return bool(getattr(source.target, "is_view", False))


def operands_of(op: fx.Node) -> list[fx.Node]:
    """Its tensors and its symbolic numbers, once for each place that they have."""
    found: list[fx.Node] = []
    fx.map_arg((op.args, op.kwargs), found.append)
    return found


class Source(NamedTuple):
    """Where an operand comes from. `first` is that operand in the first step."""

    first: fx.Node
    # The place in a step of the op that has written it, unless that was before the loop.
    writer: int | None = None
    # Whether that was in the step before.
    is_carried: bool = False
    # Otherwise, how far it moves through its storage in each step.
    pace: int = 0


@dataclass
class Repeat:
    # The ops of each step.
    steps: list[Sequence[fx.Node]]
    # For each op of a step, the source of each operand.
    sources: list[list[Source]]

    def is_store(self, place: int) -> bool:
        """Whether that op fills another part of one tensor in each step."""
        is_copy = self.steps[0][place].target is torch.ops.aten.copy_.default
        return is_copy and self.sources[place][0].pace != 0


class Trace:
    def __init__(self, graph: fx.Graph, can_repeat: Callable[[fx.Node], bool]) -> None:
        self._ops = [n for n in graph.nodes if n.op == "call_function" and not is_view(n)]
        # For each op, each operand with the number of the last op that wrote its storage, or -1.
        self._reads: list[list[tuple[fx.Node, int]]] = []
        writers: dict[int | None, int] = {}
        for number, op in enumerate(self._ops):
            self._reads.append([(x, writers.get(_place(x)[0], -1)) for x in operands_of(op)])
            if "layout" in op.meta:
                writers[layout_of(op).storage] = number
        names: dict[object, int] = {}
        self._kinds = [
            names.setdefault(_outline(op) if can_repeat(op) else op, len(names)) for op in self._ops
        ]

    def find(self, take: Callable[[Repeat], T | None]) -> Iterator[T]:
        """Yields what `take` makes of repeats that do not overlap.

        It first sees only a few steps, so that a long loop which it refuses costs little.
        """
        start = refusals = 0
        while start < len(self._ops):
            periods = [*itertools.islice(self._periods(start), _MOST_PERIODS)]
            for period, count in periods:
                sample = self._follow(start, period, LEAST_STEPS)
                whole = sample and take(sample) and self._follow(start, period, count)
                if whole and (taken := take(whole)):
                    yield taken
                    start, refusals = start + period * len(whole.steps), 0
                    break
            else:
                period, count = periods[0] if periods else (0, 0)
                refusals += 1
                # The first steps of a loop may differ, but then no later start fares better.
                if refusals > _MOST_PERIODS * period:
                    start, refusals = start + max(period * count - 1, 0), 0
                start += 1

    def _periods(self, start: int) -> Iterator[tuple[int, int]]:
        """Yields lengths of steps whose ops look alike from `start` on, each with a count."""
        kinds = self._kinds
        for period in range(1, min(_MOST_OPS, (len(kinds) - start) // LEAST_STEPS) + 1):
            if kinds[start] == kinds[start + period]:
                step, end = kinds[start : start + period], start + period
                while kinds[end : end + period] == step:
                    end += period
                if (count := (end - start) // period) >= LEAST_STEPS:
                    yield period, count

    def _follow(self, start: int, period: int, count: int) -> Repeat | None:
        """The first two steps show the flow of data. The repeat ends where that changes."""
        sources = [self._find_sources(start, period, place) for place in range(period)]
        repeat = Repeat([], sources)
        for first in range(start, start + count * period, period):
            if not all(self._agrees(start, first, place, sources) for place in range(period)):
                break
            repeat.steps.append(self._ops[first : first + period])
        return repeat if len(repeat.steps) >= LEAST_STEPS else None

    def _find_sources(self, start: int, period: int, place: int) -> list[Source]:
        sources = []
        reads = zip(self._reads[start + place], self._reads[start + period + place], strict=True)
        for (first, _), (second, writer) in reads:
            (storage, offset), (next_storage, next_offset) = _place(first), _place(second)
            if writer < start or (storage == next_storage and offset != next_offset):
                sources.append(Source(first, pace=next_offset - offset))
            else:
                sources.append(Source(first, (writer - start) % period, writer < start + period))
        return sources

    def _agrees(self, start: int, first: int, place: int, sources: list[list[Source]]) -> bool:
        """Whether an op of the step that begins at `first` has its `sources`."""
        period, op = len(sources), self._ops[first + place]
        step = (first - start) // period
        for index, (source, (node, writer)) in enumerate(
            zip(sources[place], self._reads[first + place], strict=True)
        ):
            if source.writer is None:
                storage, offset = _place(source.first)
                is_stored = op.target is torch.ops.aten.copy_.default and index == 0
                agrees = _place(node) == (storage, offset + step * source.pace) and (
                    writer < start or (is_stored and writer == first + place - period)
                )
            elif source.is_carried and step == 0:
                agrees = writer < start
            else:
                expected = first + source.writer - period * source.is_carried
                agrees = writer == expected and _place(node) == _place(self._ops[writer])
            if not agrees:
                return False
        return True


def _place(node: fx.Node) -> tuple[int | None, int]:
    """The storage and the offset of a tensor."""
    return layout_of(node)[:2] if "layout" in node.meta else (None, 0)


def _outline(op: fx.Node) -> str:
    """All there is to an op, but for where its tensors lie."""
    arguments = fx.map_arg(
        (op.args, op.kwargs), lambda x: layout_of(x)[2:] if "layout" in x.meta else x.name
    )
    return f"{op.target} {arguments} {layout_of(op)[2:]} {bool(op.meta.get('is_backward'))}"
