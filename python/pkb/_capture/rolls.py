"""Finds where the elements of a tensor came from, if rolls and reshapes alone brought them there.

A loop that rolls a tensor once more in each step can then read the first one, by index.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, fx

aten = torch.ops.aten

_KEEPING_ORDER = (aten.view.default, aten.clone.default)


class Axis(NamedTuple):
    """An axis of any contiguous shape that the elements could have."""

    stride: int
    size: int

    def crosses(self, other: "Axis") -> bool:
        """Whether no shape has both. Rolls along such axes do not commute."""
        inner, outer = sorted((self, other))
        return inner != outer and outer.stride % (inner.stride * inner.size) != 0


Shifts = Mapping[Axis, int]


class Origin(NamedTuple):
    base: fx.Node
    shifts: Shifts


class Rolls:
    """Follows a first trace node by node."""

    def __init__(self) -> None:
        # Time counts the writes. Each origin has the time at which it was found.
        self._time = 0
        self._origins: dict[fx.Node, tuple[Origin, int]] = {}
        self._last_writes: dict[int, int] = {}

    def origin(self, node: fx.Node) -> Origin:
        """Holds for the values that both nodes have now."""
        if node in self._origins:
            origin, time = self._origins[node]
            storages = (each.meta["layout"].storage for each in (node, origin.base))
            if all(self._last_writes.get(storage, 0) <= time for storage in storages):
                return origin
        return Origin(node, {})

    def follow(self, node: fx.Node) -> None:
        if node.target in _KEEPING_ORDER:
            self._origins[node] = self.origin(node.args[0]), self._time
        elif node.target is aten.roll.default and node.meta["val"].numel():
            self._origins[node] = self._roll(*node.args), self._time

    def note_write(self, targets: Sequence[fx.Node]) -> None:
        self._time += 1
        for node in targets:
            if "layout" in node.meta:
                self._last_writes[node.meta["layout"].storage] = self._time

    def _roll(self, x: fx.Node, amounts: Sequence[int], dims: Sequence[int] = ()) -> Origin:
        shape = x.meta["layout"].shape
        axes = [Axis(math.prod(shape[dim:][1:]), shape[dim]) for dim in dims if shape]
        axes = axes or [Axis(1, math.prod(shape))]
        base, shifts = self.origin(x)
        if any(a.crosses(b) for a, b in itertools.product(axes, shifts)):
            base, shifts = x, {}
        total = {**shifts}
        for axis, amount in zip(axes, amounts, strict=True):
            total[axis] = (total.get(axis, 0) + amount) % axis.size
        return Origin(base, total)


def take_rolled(x: Tensor, rows: Tensor, width: int, shifts: Mapping[Axis, Tensor]) -> Tensor:
    """Gives `rolled.reshape(-1, width)[rows]` for each roll of `x`, along a new second axis.

    Each axis has a vector with its shift in each roll, from 0 to below its size.
    """
    # The elements that stay side by side.
    run = math.gcd(width, *(axis.stride for axis in shifts))
    runs = width // run
    places = rows.view(-1, 1, 1) * runs + torch.arange(runs, device=rows.device)
    sources = places
    for (stride, size), amounts in shifts.items():
        step, back = stride // run, amounts.view(-1, 1)
        wraps = places // step % size < back
        sources = sources + torch.where(wraps, size - back, -back) * step
    taken = x.reshape(-1, run).index_select(0, sources.flatten())
    return taken.view(*sources.shape[:2], width)
