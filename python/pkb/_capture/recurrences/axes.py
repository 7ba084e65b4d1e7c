"""Works out which axes of different tensors are one, though reshapes merge and split them.

To identify [6, 4] with [2, 12] cuts both into the same three *leaves*, [2, 3, 4].
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from pkb._errors import Unsupported


class Axis:
    def __init__(self, size: int) -> None:
        self.size = size
        # What it has turned out to be: another axis, or an outer and an inner one.
        self._parts: Sequence[Axis] = ()

    def leaves(self) -> list[Axis]:
        """From the outermost. An axis of size 1 has none."""
        return leaves_of(self._parts) if self._parts or self.size == 1 else [self]


def make_axes(shape: Iterable[int]) -> list[Axis]:
    return [*map(Axis, shape)]


def leaves_of(axes: Iterable[Axis]) -> list[Axis]:
    return [leaf for axis in axes for leaf in axis.leaves()]


def count(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def identify(ours: Sequence[Axis], theirs: Sequence[Axis]) -> None:
    """Both count the same elements in row-major order."""
    if count(ours) != count(theirs):
        raise Unsupported("a view takes only a part of a tensor")
    while (a := leaves_of(ours)) != (b := leaves_of(theirs)):
        small, large = sorted(
            next((x, y) for x, y in zip(a, b, strict=True) if x is not y), key=lambda x: x.size
        )
        if large.size % small.size:
            raise Unsupported("a view mixes axes")
        large._parts = small, Axis(large.size // small.size)
