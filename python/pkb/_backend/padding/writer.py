"""Writes a graph over padded tensors. The rules say how each op keeps its meaning there."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from pkb._backend.padding.lengths import Lengths, Size
from pkb._lowering import padding

aten = torch.ops.aten


class Writer:
    """The graph first takes the count twice: as a float, and as a tensor."""

    def __init__(self, lengths: Lengths) -> None:
        self.lengths = lengths
        self.graph = fx.Graph()
        self.tracer = fx.proxy.GraphAppendingTracer(self.graph)
        self.count = self.add_input("count")
        self._tokens = self.add_input("tokens")
        self._shared: Callable[..., fx.Proxy] = functools.cache(self.call)

    def add_input(self, name: str) -> fx.Proxy:
        return fx.Proxy(self.graph.placeholder(name), self.tracer)

    def call(self, op: Any, *args: Any, **kwargs: Any) -> fx.Proxy:
        return self.tracer.create_proxy("call_function", op, args, kwargs)

    def mark(self, op: Any, x: fx.Proxy, traced: Any) -> fx.Proxy:
        """Tells the compiler of the padding of an argument or a result."""
        axes = self.lengths.axes(traced) if isinstance(traced, Tensor) else []
        return self.call(op, self._tokens, self.lengths.capacity, x, axes) if axes else x

    def number(self, size: Size) -> fx.Proxy:
        """The actual value of a size that varies, as a float."""
        return self.count * float(self.lengths.runs(size))

    def slots(self, size: Size, device: torch.device) -> fx.Proxy:
        """Counts the elements of a padded axis."""
        end = self.lengths.padded(size)
        return self._shared(aten.arange.default, end, dtype=torch.int32, device=device)

    def positions(self, size: Size, device: torch.device) -> fx.Proxy:
        """The index that each element of an axis has without padding. The padding's is any."""
        slots = self.slots(size, device)
        if self.lengths.varies(size) and self.lengths.runs(size) > 1:
            capacity = self.lengths.capacity
            slots = slots // capacity * self._tokens + slots % capacity
        return slots.long()

    def indices(self, size: Size, device: torch.device) -> fx.Proxy:
        """`positions`, with 0 for the padding."""
        return self.positions(size, device).masked_fill(self.is_padding(size), 0)

    def packing(self, size: Size, device: torch.device) -> fx.Proxy:
        """The slots of all runs in order, and then one of the padding, if there is any."""
        slots = self.find_slots(self.slots(size, device).long(), size)
        return slots.masked_fill(slots >= self.lengths.padded(size), self.lengths.capacity - 1)

    def find_slots(self, positions: fx.Proxy, size: Size) -> fx.Proxy:
        """The inverse of `positions`. What was out of range still is."""
        count, end = self._tokens, self.lengths.padded(size)
        positions = torch.where(
            positions < 0, positions + count * self.lengths.runs(size), positions
        )
        slots = positions // count * self.lengths.capacity + positions % count
        return slots.masked_fill((positions < 0) | (positions >= end), end)

    def is_padding(self, size: Size, is_packed: bool = False) -> fx.Proxy:
        lengths = self.lengths
        unit = lengths.runs(size) if is_packed else 1
        return self._shared(
            padding.mask, self._tokens, lengths.capacity, lengths.padded(size), unit
        )

    def fill(self, x: fx.Proxy, traced: Tensor, value: float = 0) -> fx.Proxy:
        """Overwrites the padding of `x`, whatever it holds."""
        for axis in self.lengths.axes(traced):
            x = x.masked_fill(along(self.is_padding(traced.shape[axis]), axis, traced.ndim), value)
        return x

    def extent(self, sizes: list[Size]) -> Any:
        """The product of actual sizes."""
        lengths = self.lengths
        return math.prod(self.number(x) if lengths.varies(x) else lengths.actual(x) for x in sizes)


def along(vector: fx.Proxy, axis: int, ndim: int) -> fx.Proxy:
    return vector.view(-1, *[1] * (ndim - 1 - axis))
