"""Writes a graph over padded tensors. The rules say how each op keeps its meaning there."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from pkb._backend.padding.lengths import Lengths, Size

aten = torch.ops.aten


class Writer:
    """The graph's first argument is the count: a float, since a new one costs no compile."""

    def __init__(self, lengths: Lengths) -> None:
        self.lengths = lengths
        self.graph = fx.Graph()
        self.tracer = fx.proxy.GraphAppendingTracer(self.graph)
        self.count = self.add_input("count")
        self._shared: Callable[..., fx.Proxy] = functools.cache(self._call_on)

    def add_input(self, name: str) -> fx.Proxy:
        return fx.Proxy(self.graph.placeholder(name), self.tracer)

    def call(self, op: Any, *args: Any, **kwargs: Any) -> fx.Proxy:
        return self.tracer.create_proxy("call_function", op, args, kwargs)

    def _call_on(self, device: torch.device, op: Any, number: Any) -> fx.Proxy:
        return self.call(op, number, dtype=torch.int32, device=device)

    def number(self, size: Size) -> fx.Proxy:
        """The actual value of a size that varies, as a float."""
        return self.count * float(self.lengths.runs(size))

    def slots(self, size: Size, device: torch.device) -> fx.Proxy:
        """Counts the elements of a padded axis."""
        return self._shared(device, aten.arange.default, self.lengths.padded(size))

    def positions(self, size: Size, device: torch.device) -> fx.Proxy:
        """The index that each element of an axis has without padding. The padding's is any."""
        slots = self.slots(size, device)
        if self.lengths.varies(size) and self.lengths.runs(size) > 1:
            capacity = self.lengths.capacity
            slots = slots // capacity * self._count_on(device) + slots % capacity
        return slots.long()

    def indices(self, size: Size, device: torch.device) -> fx.Proxy:
        """`positions`, with 0 for the padding."""
        return self.positions(size, device).masked_fill(self.is_padding(size, device), 0)

    def packing(self, size: Size, device: torch.device) -> fx.Proxy:
        """The slots of all runs in order, and then one of the padding, if there is any."""
        slots = self.find_slots(self.slots(size, device).long(), size, device)
        return slots.masked_fill(slots >= self.lengths.padded(size), self.lengths.capacity - 1)

    def find_slots(self, positions: fx.Proxy, size: Size, device: torch.device) -> fx.Proxy:
        """The inverse of `positions`. What was out of range still is."""
        count, end = self._count_on(device), self.lengths.padded(size)
        positions = torch.where(
            positions < 0, positions + count * self.lengths.runs(size), positions
        )
        slots = positions // count * self.lengths.capacity + positions % count
        return slots.masked_fill((positions < 0) | (positions >= end), end)

    def is_padding(self, size: Size, device: torch.device) -> fx.Proxy:
        return self.slots(size, device) % self.lengths.capacity >= self._count_on(device)

    def _count_on(self, device: torch.device) -> fx.Proxy:
        return self._shared(device, aten.scalar_tensor.default, self.count)

    def fill(self, x: fx.Proxy, traced: Tensor, value: float = 0) -> fx.Proxy:
        """Overwrites the padding of `x`, whatever it holds."""
        for axis in self.lengths.axes(traced):
            is_padding = self.is_padding(traced.shape[axis], traced.device)
            x = x.masked_fill(along(is_padding, axis, traced.ndim), value)
        return x

    def extent(self, sizes: list[Size]) -> Any:
        """The product of actual sizes."""
        lengths = self.lengths
        return math.prod(self.number(x) if lengths.varies(x) else lengths.actual(x) for x in sizes)


def along(vector: fx.Proxy, axis: int, ndim: int) -> fx.Proxy:
    return vector.view(-1, *[1] * (ndim - 1 - axis))
