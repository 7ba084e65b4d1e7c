"""Nearest and linear interpolation and their gradients, one axis after another.

PyTorch's decompositions gather each corner of a cell by all axes at once. Here a gather along any
axis but the last moves whole rows, and a gradient is a gather too, so its sums have a fixed order.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from pkb._errors import Unsupported
from pkb._lowering.arithmetic import plus_product
from pkb._lowering.call import Call
from pkb._lowering.dtypes import math_type
from pkb._lowering.layouts import inverse, positions
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term, maximum, minimum, where

# Up to here, f32 holds a coordinate to within a fraction of an element.
_MAX_SIZE = 2**20
# Each gather of a gradient is code of its own.
_MAX_GATHERS = 20


@dataclass(frozen=True)
class _Axis(ABC):
    """Element i of `count` lies at `(i + centre) * scale` in the `size` that it is made from."""

    place: int
    size: int
    count: int
    scale: float
    centre: float

    @abstractmethod
    def forward(self, x: Term) -> Term: ...

    @abstractmethod
    def backward(self, dy: Term) -> Term: ...


class _Nearest(_Axis):
    def forward(self, x: Term) -> Term:
        at = positions(x, self.place, self.count)
        if self._factor:
            return x.take(self.place, at / self._factor)
        if x.dtype == torch.float64:
            raise Unsupported("PyTorch's kernels differ in the neighbours that they pick in f64")
        source = ((at.to(torch.float32) + self.centre) * self.scale).to(torch.int32)
        return x.take(self.place, minimum(source, self.size - 1))

    def backward(self, dy: Term) -> Term:
        if not self._factor:
            # At some other scales, PyTorch's gradient for CUDA rounds unlike its forward pass.
            raise Unsupported("pkb has gradients of nearest neighbours only for whole factors")
        first, *others = (
            dy.slice(self.place, start, self.size, self._factor).widened()
            for start in range(self._factor)
        )
        return sum(others, first)

    @property
    def _factor(self) -> int | None:
        """How often each element is repeated, if all are alike and no rounding changes that."""
        factor, rest = divmod(self.count, self.size)
        return factor if not rest and factor <= _MAX_GATHERS and self.scale == 1 / factor else None


class _Linear(_Axis):
    def forward(self, x: Term) -> Term:
        low, high, share = self._cell(positions(x, self.place, self.count), x.dtype)
        near, far = (x.take(self.place, at).widened() for at in (low, high))
        return plus_product(near * (1 - share), far, share)

    def backward(self, dy: Term) -> Term:
        """Each element looks through a window that holds all the results which may have read it."""
        width = min(self.count, math.ceil(2 / self.scale) + 2) if self.scale else self.count
        if width > _MAX_GATHERS:
            raise Unsupported("pkb has no gradient of an interpolation by so large a factor")
        own = positions(dy, self.place, self.size)
        start = (own.to(torch.float32) + (self.centre - 1)) * (1 / (self.scale or 1)) - self.centre
        first = minimum(maximum(start.to(torch.int32), 0), self.count - width)
        total = dy.full(0, ()).widened()
        for at in (first + step for step in range(width)):
            low, high, share = self._cell(at, dy.dtype)
            is_low, is_high = low.equals(own), high.equals(own)
            weight = where(is_low, 1 - share, 0) + where(is_high, share, 0)
            part = where(is_low | is_high, dy.take(self.place, at), 0)
            total = plus_product(total, part.widened(), weight)
        return total

    def _cell(self, at: Term, dtype: torch.dtype) -> tuple[Term, Term, Term]:
        """The two elements that a result lies between, and the share of the second."""
        centres = at.to(math_type(dtype)) + self.centre
        source = maximum(plus_product(centres.full(-self.centre), self.scale, centres), 0)
        low = minimum(source.to(torch.int32), self.size - 1)
        return low, minimum(low + 1, self.size - 1), source - low.to(source.dtype)


def _axes(
    mode: str, order: Sequence[int], sizes: Sequence[int], counts: Sequence[int], *options: Any
) -> list[_Axis]:
    """Those that change. Any that shrinks comes first, and then the last, which is the dearest."""
    aligned, *factors = options if mode == "linear" else (False, *options)
    factors += [None] * (len(sizes) - len(factors))
    kind = _Linear if mode == "linear" else _Nearest
    centre = 0 if aligned or mode == "nearest" else 0.5
    axes: list[_Axis] = []
    for axis, (size, count, factor) in enumerate(zip(sizes, counts, factors, strict=True), 2):
        if aligned:
            scale = (size - 1) / (count - 1) if count > 1 else 0
        else:
            scale = 1 / factor if factor and factor > 0 else size / count
            # Some kernels ignore the factor if the size stays, or if it doubles.
            is_special = count == size or (count == 2 * size and mode == "nearest")
            if (is_special and scale != size / count) or abs(count - size / scale) > 1:
                raise Unsupported("PyTorch's kernels differ on a factor that misses the size")
        if max(size, count) > _MAX_SIZE:
            raise Unsupported(f"pkb interpolates axes of at most {_MAX_SIZE} elements")
        if size != count:
            axes.append(kind(order.index(axis), size, count, scale, centre))
    return sorted(axes, key=lambda axis: (axis.count > axis.size, -axis.place))


def _memory_order(mode: str, call: Call, x: Term) -> list[int]:
    if not x.numel or (mode == "linear" and not x.is_float):
        raise Unsupported("pkb interpolates only floats, with some elements")
    return [0, *range(2, x.ndim), 1] if call.has_channels_last(0) else [*range(x.ndim)]


def _interpolate(mode: str, call: Call, x: Term, counts: Sequence[int], *options: Any) -> Term:
    order = _memory_order(mode, call, x)
    y = x.permute(order)
    for axis in _axes(mode, order, x.shape[2:], counts, *options):
        y = axis.forward(y)
    return y.permute(inverse(order))


def _gradient(
    mode: str, call: Call, dy: Term, counts: Sequence[int], shape: Sequence[int], *options: Any
) -> Term:
    order = _memory_order(mode, call, dy)
    dx = dy.permute(order)
    for axis in reversed(_axes(mode, order, shape[2:], counts, *options)):
        dx = axis.backward(dx)
    return dx.permute(inverse(order))


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    for _mode, _name in (
        ("nearest", f"upsample_nearest{_rank}d"),
        ("nearest-exact", f"_upsample_nearest_exact{_rank}d"),
        ("linear", f"upsample_{_linear}{_rank}d"),
    ):
        rule(getattr(aten, _name).default)(partial(_interpolate, _mode))
        rule(getattr(aten, f"{_name}_backward").default)(partial(_gradient, _mode))
