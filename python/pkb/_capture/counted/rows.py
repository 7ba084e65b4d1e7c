"""Makes the tensors whose lengths depend on data, out of static ops that autograd can follow."""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pkb._capture.counted.counts import Count, Read, as_vector
from pkb._capture.counted.extents import DEPENDS, UNBOUNDED, Extents
from pkb._capture.counted.sparsity import most_nonzeros
from pkb._capture.numbers import pinned
from pkb._capture.recorder import Layout
from pkb._capture.refusals import refuse

Length = Count | int
Bounds = tuple[Length, Length | None]


@dataclass(frozen=True, eq=False)
class _Cut:
    """The parts of one cut do not overlap. `parts` of them cover the source."""

    source: Tensor
    parts: int | None = None
    # Those of a slice, as the code gave them.
    bounds: Bounds | None = None


@dataclass(frozen=True, eq=False)
class _Part:
    tensor: Tensor
    cut: _Cut
    start: Length


class Rows:
    def __init__(self, extents: Extents) -> None:
        self._extents = extents
        self._ledger = extents.ledger
        # By the id of each part.
        self._parts: dict[int, _Part] = {}
        self._positions: dict[Hashable, Tensor] = {}

    def length(self, x: Tensor) -> Length:
        """Expects that no other axis than the first is padded."""
        self._extents.pad_gradient(x)
        extent = self._extents.of(x)
        if extent and extent.axis:
            refuse(f"it cuts, joins or sends a tensor that has {DEPENDS} on a later axis")
        return extent.count if extent else x.shape[0]

    def positions(self, mask: Tensor) -> Tensor:
        """Where the flattened `mask` is true. All that one mask selects has one count."""
        tracer = self._ledger.tracer
        storage = Layout.of(mask).storage
        # Inputs may overlap.
        shared = tracer.inputs if storage in tracer.inputs else [storage]
        key = tracer.node_of(mask), *map(tracer.writes.get, shared)
        if key not in self._positions:
            self._positions[key] = self._search(mask)
        return self._positions[key]

    def _search(self, mask: Tensor) -> Tensor:
        extent = self._extents.of(mask)
        self.length(mask)
        tracer = self._ledger.tracer
        with self._extents.unchecked():
            mask = mask != 0
            # A padded axis has at least two elements.
            most = min(max(most_nonzeros(tracer, tracer.node_of(mask)), 2), mask.numel())
            sums = (
                (mask & extent.used(mask) if extent else mask)
                .flatten()
                .cumsum(0, dtype=torch.int32)
            )
            numbers = torch.arange(most, dtype=sums.dtype, device=sums.device)
            found = torch.searchsorted(sums, numbers, right=True)
        count = Count.of(self._ledger, sums[-1])
        self._ledger.bound(count, most)
        return self._extents.pad(found, count)

    def select(self, x: Tensor, mask: Tensor) -> Tensor:
        """As `x[mask]`."""
        x, mask = self.align([x, mask], [0, 0])
        if x.shape[: mask.dim()] != mask.shape:
            raise IndexError(f"a mask of {list(mask.shape)} does not fit {list(x.shape)}")
        self.length(x)
        with self._extents.unchecked():
            flat = x.flatten(0, mask.dim() - 1)
        return self._take(flat, self.positions(mask))

    def nonzero(self, x: Tensor) -> list[Tensor]:
        flat = self.positions(x)
        return [flat // math.prod(x.shape[axis + 1 :]) % x.shape[axis] for axis in range(x.dim())]

    def repeated(self, repeats: Tensor, total: Length) -> Tensor:
        """As `torch.repeat_interleave(repeats, output_size=total)`."""
        self._ledger.require(repeats >= 0, "repeats must not be negative")
        message = "`output_size` is not the sum of the repeats"
        self._ledger.require_equal(Count.of(self._ledger, repeats.sum()), total, message)
        numbers = torch.arange(self.capacity(total), device=repeats.device)
        return self._extents.pad(torch.searchsorted(repeats.cumsum(0), numbers, right=True), total)

    def capacity(self, length: Length) -> int:
        most = self._ledger.capacity(length) if isinstance(length, Count) else pinned(length)
        if most is None:
            refuse(UNBOUNDED)
        return int(most)

    def align(self, tensors: Sequence[Tensor], axes: Sequence[int]) -> list[Tensor]:
        """Cuts the given axes, whose lengths must be equal, to the least of their capacities."""
        sizes = [self._extents.size(x, axis) for x, axis in zip(tensors, axes, strict=True)]
        counts = [size for size in sizes if isinstance(size, Count)]
        if not counts:
            return [*tensors]
        length = next((size for size in sizes if not isinstance(size, Count)), counts[0])
        for count in counts:
            self._ledger.require_equal(count, length, "tensors that must have one length differ")
        least = min(x.shape[axis] for x, axis in zip(tensors, axes, strict=True))
        if not isinstance(length, Count) and length > least:
            refuse(f"it matches {DEPENDS} with a length that it cannot have")

        def cut(x: Tensor, axis: int, size: Length) -> Tensor:
            if x.shape[axis] == least and isinstance(size, Count) == isinstance(length, Count):
                return x
            self._extents.pad_gradient(x)
            with self._extents.unchecked():
                shorter = x.narrow(axis, 0, least).clone()
            self._extents.freeze(shorter)
            return self._extents.pad(shorter, length, axis)

        return [*map(cut, tensors, axes, sizes)]

    def split(self, x: Tensor, sizes: Sequence[Length]) -> list[Tensor]:
        vector = as_vector(sizes, x.device)
        self._ledger.require(vector >= 0, "the sizes of a split must not be negative")
        self._ledger.require_equal(sum(sizes), self.length(x), "the sizes of a split do not add up")
        before = Read(vector.cumsum(0) - vector)
        starts = [Count(self._ledger, {(before, index): 1}) for index in range(len(sizes))]
        cut = _Cut(x, len(sizes))
        return [self._cut(cut, start, size) for start, size in zip(starts, sizes, strict=True)]

    def slice(self, x: Tensor, start: Length | None, stop: Length | None) -> Tensor:
        bounds = 0 if start is None else start, stop
        first, size = self._resolve(x, [bounds])
        cut = _Cut(x, bounds=bounds)
        return self._cut(cut, Count.of(self._ledger, first), Count.of(self._ledger, size))

    def _resolve(self, x: Tensor, bounds: Sequence[Bounds]) -> tuple[Tensor, Tensor]:
        """The first row and the size of each slice, by Python's rules."""
        length = as_vector([whole := self.length(x)], x.device)

        def resolve(indices: Sequence[Length | None]) -> Tensor:
            if all(index is None for index in indices):
                return length
            at = as_vector([whole if index is None else index for index in indices], x.device)
            return torch.minimum(torch.where(at < 0, at + length, at).clamp(min=0), length)

        first, last = map(resolve, zip(*bounds, strict=True))
        return first, (last - first).clamp(min=0)

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        """Parts of one split come straight from its tensor, and need no more room than that."""
        sizes = [*map(self.length, parts)]
        origins = [self._parts[id(part)] for part in parts if id(part) in self._parts]
        if torch.is_grad_enabled():
            # A gradient must go where it would have gone through the parts.
            origins = [o for o in origins if o.tensor.requires_grad == o.cut.source.requires_grad]
        bounds = [origin.cut.bounds for origin in origins if origin.cut.bounds]
        if len(bounds) == len(parts) > 1 and len({id(o.cut.source) for o in origins}) == 1:
            return self._join_slices(origins[0].cut.source, bounds)
        total, starts = sum(sizes), [origin.start for origin in origins]
        if len({*map(id, origins)}) == len(parts) and len({o.cut for o in origins}) == 1:
            source = origins[0].cut.source
            total = self.length(source) if len(parts) == origins[0].cut.parts else total
        else:
            starts = [*itertools.accumulate((part.shape[0] for part in parts[:-1]), initial=0)]
            with self._extents.unchecked():
                source = torch.cat([*parts])

        lengths = as_vector(sizes, source.device)
        ends = lengths.cumsum(0)
        shifts = as_vector(starts, source.device) - (ends - lengths)
        return self._take_some(source, _runs(ends, shifts, source.shape[0]), total)

    def _join_slices(self, x: Tensor, bounds: Sequence[Bounds]) -> Tensor:
        """They come straight from `x` too, but may overlap."""
        firsts, lengths = self._resolve(x, bounds)
        ends = lengths.cumsum(0)
        indices = _runs(ends, firsts - (ends - lengths), len(bounds) * x.shape[0])
        return self._take_some(x, indices, Count.of(self._ledger, ends[-1]))

    def fill(self, output: Tensor, part: Tensor) -> None:
        """Gives `output` the rows of a part of its own length, whose place in the cut it takes."""
        if self._extents.promised(output) is not None:
            output.data = part
        else:
            self._extents.require_writable(output)
            rows = min(output.shape[0], part.shape[0])
            with self._extents.unchecked():
                output[:rows].copy_(part[:rows])
            self._extents.freeze(output)
        self._parts[id(output)] = replace(self._parts[id(part)], tensor=output)

    def _cut(self, cut: _Cut, start: Length, size: Length) -> Tensor:
        x = cut.source
        indices = torch.arange(x.shape[0], device=x.device) + as_vector([start], x.device)
        part = self._take_some(x, indices, size)
        self._extents.freeze(x, part)
        self._parts[id(part)] = _Part(part, cut, start)
        return part

    def _take_some(self, x: Tensor, indices: Tensor, length: Length) -> Tensor:
        """Only a requirement that fails could make the first `length` indices wrong."""
        self._ledger.bound(length, indices.shape[0])
        return self._take(x, self._extents.pad(indices.clamp(0, x.shape[0] - 1), length))

    def _take(self, x: Tensor, indices: Tensor) -> Tensor:
        """Expects indices that need no check against a count of `x`."""
        extent = self._extents.of(indices)
        with self._extents.unchecked():
            safe = torch.where(extent.used(indices), indices, 0) if extent else indices
            rows = x.index_select(0, safe)
        return self._extents.pad(rows, extent.count) if extent else rows


def _runs(ends: Tensor, shifts: Tensor, capacity: int) -> Tensor:
    """Counts up from 0, and adds a shift of its own to each run of numbers."""
    numbers = torch.arange(capacity, device=ends.device)
    return numbers + shifts[torch.searchsorted(ends, numbers, right=True).clamp(max=len(ends) - 1)]
