"""Gives one function to all the ranks whose graphs differ only in numbers, offsets and groups.

Code such as `x[rank * n : (rank + 1) * n]` traces to another graph on each rank, and a function
for each would multiply the kernels by the size of the world. So each rank first writes a sketch,
from which those details are left out. Ranks with equal sketches then write the same function, in
which a detail that differs is looked up by `pkb.rank`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pkb._builder import Graph, Shape, Value, resized
from pkb._program import calls
from pkb._program.calls import Form, Meeting, Site


class Function(Graph):
    def communicate(
        self, kind: str, operands: Sequence[Value], shape: Shape | None
    ) -> Value | None:
        """Adds this rank's next collective, whose result has `shape` if there is one."""
        raise NotImplementedError


class Sketch(Function):
    """Appends each number and list of offsets to `details`, and writes zeros in its place."""

    def __init__(self, details: list[Any]) -> None:
        super().__init__("sketch")
        self._details = details

    def full(self, number: float, shape: Shape | None, dtype: str) -> Value:
        self._details.append(number)
        return super().full(0, shape, dtype)

    def slice(
        self, x: Value, offsets: Sequence[int], sizes: Sequence[int], steps: Sequence[int] = ()
    ) -> Value:
        self._details.append(list(offsets))
        return super().slice(x, [0] * len(offsets), sizes, steps)

    def insert(self, part: Value, x: Value, offsets: Sequence[int]) -> Value:
        self._details.append(list(offsets))
        return super().insert(part, x, [0] * len(offsets))

    def communicate(
        self, kind: str, operands: Sequence[Value], shape: Shape | None
    ) -> Value | None:
        return self.op(f"{kind} {operands} :", shape, operands[0].dtype if operands else "")


@dataclass(frozen=True)
class Exchange:
    """One collective op of a function, which serves the meetings of all its groups."""

    form: Form
    groups: list[list[int]]


def share(
    sketches: Sequence[int], meetings: Sequence[Meeting], place: int
) -> tuple[list[int], list[Exchange]]:
    """Returns the places that share a function with `place`, and that function's collectives."""
    leaders = [sketches.index(sketch) for sketch in sketches]
    exchanges = _find_exchanges(leaders, meetings)
    if exchanges is None:
        leaders = list(range(len(sketches)))
        exchanges = _find_exchanges(leaders, meetings)
        assert exchanges is not None, "one function for each rank always fits"
    own = [
        exchange for (leader, _), exchange in sorted(exchanges.items()) if leader == leaders[place]
    ]
    return [other for other, leader in enumerate(leaders) if leader == leaders[place]], own


def _find_exchanges(
    leaders: Sequence[int], meetings: Sequence[Meeting]
) -> dict[Site, Exchange] | None:
    """Returns each function's ops under its first place, unless some op cannot be written."""
    held: dict[Site, list[Meeting]] = defaultdict(list)
    for meeting in meetings:
        for place, number in meeting.sites:
            held[leaders[place], number].append(meeting)

    exchanges: dict[Site, Exchange] = {}
    for start in held:
        if start in exchanges:
            continue
        # The ops of a collective list the same groups in all functions that hold any of them.
        ops, served = [start], {}
        for op in ops:
            for meeting in held[op]:
                served[meeting.sites] = meeting
                if not meeting.is_message:
                    ops += {(leaders[place], number) for place, number in meeting.sites} - {*ops}
        groups = sorted([place for place, _ in sites] for sites in served)
        first = held[start][0]
        sides = zip(*groups, strict=True) if first.is_message else [sum(groups, [])]  # noqa: RUF017
        if (
            len({(meeting.form, len(sites)) for sites, meeting in served.items()}) > 1
            or len({leader for leader, _ in ops}) < len(ops)
            or any(len(set(side)) < len(side) for side in sides)
        ):
            return None
        exchanges.update(dict.fromkeys(ops, Exchange(first.form, groups)))
    return exchanges


class SharedFunction(Function):
    """Writes the ops of a sketch again. `details` gives each one's value on each of `places`."""

    def __init__(
        self,
        name: str,
        world: int,
        places: Sequence[int],
        details: Iterator[Sequence[Any]],
        exchanges: Iterator[Exchange],
    ) -> None:
        super().__init__(name, world, None if len(places) == world else places)
        self._places = places
        self._details = details
        self._exchanges = exchanges

    def communicate(
        self, kind: str, operands: Sequence[Value], shape: Shape | None
    ) -> Value | None:
        exchange = next(self._exchanges)
        return calls.write(self, kind, exchange.form, exchange.groups, operands, shape)

    def full(self, number: float, shape: Shape | None, dtype: str) -> Value:
        return self._by_rank(next(self._details), shape, dtype)

    def slice(
        self, x: Value, offsets: Sequence[int], sizes: Sequence[int], steps: Sequence[int] = ()
    ) -> Value:
        varying = self._next_offsets()
        steps = steps or [1] * len(sizes)
        box = [
            (0, x.dims[axis], 1) if axis in varying else (offsets[axis], sizes[axis], steps[axis])
            for axis in range(len(sizes))
        ]
        x = super().slice(x, *([side[i] for side in box] for i in range(3)))
        for axis, starts in varying.items():
            shape = resized(x.dims, axis, sizes[axis])
            x = self.take(x, self._positions(shape, axis, starts, steps[axis]), axis)
        return x

    def insert(self, part: Value, x: Value, offsets: Sequence[int]) -> Value:
        varying = self._next_offsets()
        corner = [0 if axis in varying else offset for axis, offset in enumerate(offsets)]
        shape = tuple(x.dims[a] if a in varying else size for a, size in enumerate(part.dims))
        masks = []
        for axis, starts in varying.items():
            backwards = [-start for start in starts]
            _, inside = self._clamp(self._positions(shape, axis, backwards), part.dims[axis])
            masks.append(inside)
            spread = self._positions(resized(part.dims, axis, shape[axis]), axis, backwards)
            part = self.take(part, self._clamp(spread, part.dims[axis])[0], axis)
        for inside in masks:
            part = self.select(inside, part, super().slice(x, corner, shape))
        return super().insert(part, x, corner)

    def _next_offsets(self) -> dict[int, Sequence[int]]:
        """Returns the offset on each rank, for the axes on which they differ."""
        by_axis = zip(*next(self._details), strict=True)
        return {axis: starts for axis, starts in enumerate(by_axis) if len(set(starts)) > 1}

    def _positions(self, shape: Shape, axis: int, starts: Sequence[int], step: int = 1) -> Value:
        indices = self.iota(shape, axis)
        if step != 1:
            indices = self.map("arith.muli", indices, super().full(step, shape, "i32"))
        return self.map("arith.addi", indices, self._by_rank(starts, shape, "i32"))

    def _clamp(self, indices: Value, size: int) -> tuple[Value, Value]:
        """Returns the nearest indices below `size`, and where that changed nothing."""
        low = self.map("arith.maxsi", indices, super().full(0, indices.shape, "i32"))
        clamped = self.map("arith.minsi", low, super().full(size - 1, indices.shape, "i32"))
        return clamped, self.compare("eq", clamped, indices)

    def _by_rank(self, numbers: Sequence[float], shape: Shape | None, dtype: str) -> Value:
        # Unlike ==, repr tells 0.0 from -0.0 and takes NaN for itself.
        others = [
            (p, n)
            for p, n in zip(self._places, numbers, strict=True)
            if repr(n) != repr(numbers[0])
        ]
        if not others:
            return super().full(numbers[0], shape, dtype)
        rank, value = self.rank(), super().full(numbers[0], None, dtype)
        for place, number in others:
            is_there = self.compare("eq", rank, super().full(place, None, "i32"))
            value = self.select(is_there, super().full(number, None, dtype), value)
        return value if shape is None else self.splat(value, shape)
