"""Where the elements of a tensor lie once it is padded from a count to a capacity.

Each size that varies is a multiple of one count, so its axis is a number of runs of that length.
Every run is padded with zeros. With a count of 2 and a capacity of 3:

    a b c d   is stored as   a b 0 c d 0

Gathers and scatters of whole runs, and views that merge outer axes in, then keep their meaning.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor

Size: TypeAlias = int | torch.SymInt


def symbols_of(size: Any) -> frozenset[Any]:
    is_symbolic = isinstance(size, torch.SymInt)
    return frozenset(size.node.expr.free_symbols if is_symbolic else ())


def evaluate(size: Size, values: Mapping[Any, Any]) -> int:
    return size if isinstance(size, int) else int(size.node.expr.xreplace(values))


@dataclass(frozen=True)
class Lengths:
    """The symbolic sizes of a graph in one call. Symbols that do not vary count as constants."""

    # Those of all symbols that the shapes have.
    values: Mapping[Any, Any]
    varying: frozenset[Any]
    count: int
    capacity: int

    def knows(self, size: Any) -> bool:
        return isinstance(size, torch.SymInt) and symbols_of(size) <= self.values.keys()

    def varies(self, size: Any) -> bool:
        return not self.varying.isdisjoint(symbols_of(size))

    def actual(self, size: Size) -> int:
        return evaluate(size, self.values)

    def runs(self, size: Size) -> int:
        return self.actual(size) // self.count

    def padded(self, size: Size) -> int:
        return self.runs(size) * self.capacity if self.varies(size) else self.actual(size)

    def padded_shape(self, x: Tensor) -> list[int]:
        return [self.padded(size) for size in x.shape]

    def axes(self, x: Tensor) -> list[int]:
        return [axis for axis, size in enumerate(x.shape) if self.varies(size)]

    def as_arguments(self, device: torch.device) -> tuple[float, Tensor]:
        return float(self.count), torch.full((), self.count, dtype=torch.int32, device=device)

    def describe(self, sizes: Sequence[Size]) -> tuple[tuple[bool, int], ...]:
        """All that a padded program knows of these sizes."""
        return tuple((self.varies(size), self.padded(size)) for size in sizes)


class Place:
    """The size, strides and offset of a traced tensor in one call."""

    def __init__(self, lengths: Lengths, traced: Tensor) -> None:
        self.shape = [*map(lengths.actual, traced.shape)]
        self.strides = [*map(lengths.actual, traced.stride())]
        self.offset = lengths.actual(traced.storage_offset())
        self._padded_shape = lengths.padded_shape(traced)
        self._axes, self._count = lengths.axes(traced), lengths.count

    def pad(self, x: Tensor) -> Tensor:
        """Keeps the order of the axes in memory."""
        if not self._axes:
            return x
        order = sorted(range(x.ndim), key=lambda axis: -self.strides[axis])
        padded = torch.empty_permuted(self._padded_shape, order, dtype=x.dtype, device=x.device)
        self._runs(padded.zero_()).copy_(self._runs(x))
        return padded

    def unpad(self, padded: Tensor) -> Tensor:
        """Gives the traced strides, also to a tensor that had no padding."""
        axes = zip(padded.shape, padded.stride(), self.strides, strict=True)
        if [*padded.shape] == self.shape and all(size < 2 or a == b for size, a, b in axes):
            return padded
        x = padded.new_empty_strided(self.shape, self.strides)
        self._runs(x).copy_(self._runs(padded))
        return x

    def _runs(self, x: Tensor) -> Tensor:
        """A view without padding, in which each axis that varies is two: runs, and the count."""
        for axis in reversed(self._axes):
            runs = self.shape[axis] // self._count
            x = x.unflatten(axis, (runs, -1)).narrow(axis + 1, 0, self._count)
        return x


def tensors_in(value: Any) -> Iterator[Tensor]:
    items = value if isinstance(value, list | tuple) else [value]
    return (item for item in items if isinstance(item, Tensor))


def find_device(values: Sequence[Any]) -> torch.device:
    devices = (x.device for x in tensors_in(values) if not x.is_cpu)
    return next(devices, torch.device("cpu"))
