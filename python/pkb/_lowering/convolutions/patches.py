"""A convolution whose windows do not overlap is a GEMM, with a row for each window."""

import math

import torch

from pkb._errors import Unsupported
from pkb._lowering.convolutions.windows import Convolution, spread
from pkb._lowering.layouts import inverse, shifted
from pkb._lowering.products import gemm
from pkb._lowering.terms import Term

# cuDNN multiplies f32 on the tensor cores, and we do not.
_MAX_F32_PRODUCTS = 2**28
# Nor do we split a 16-bit GEMM along K, so a long one needs a result that fills the SMs.
_MAX_DEPTH, _LARGE_RESULT = 4096, 2**18


class Patches(Convolution):
    """Each axis has one tap, or as many as its stride with no dilation."""

    def forward(self, x: Term, weight: Term, bias: Term | None = None) -> Term:
        rows = self._product(self._patches(x), self._matrix(weight).transpose(), bias)
        return rows.transpose()

    def backward(self, dy: Term, weight: Term, bias: Term | None = None) -> Term:
        patches = self._product(self._rows(dy), self._matrix(weight), None)
        dx = patches.reshape([self._tiles[axis] for axis in self._order])
        dx = dx.permute(inverse(self._order))
        dx = dx.reshape([*self.x[:2], *(axis.count * axis.taps for axis in self.axes)])
        for place, axis in enumerate(self.axes, 2):
            dx = spread(dx, place, axis.stride // axis.taps)
            dx = shifted(dx, place, -axis.padding, axis.size)
        if bias:
            return dx.widened() + bias.widened().reshape([bias.numel, *[1] * len(self.axes)])
        return dx

    def weight_gradient(self, dy: Term, x: Term) -> Term:
        a, b = (
            m.reshape([m.count([0, 1]), m.shape[2]]) for m in (self._rows(dy), self._patches(x))
        )
        return _gemm(a.transpose(), b)

    @property
    def _tiles(self) -> list[int]:
        """The shape of `x`, with an axis for the windows and one for the taps in place of each."""
        return [*self.x[:2], *(size for axis in self.axes for size in (axis.count, axis.taps))]

    @property
    def _order(self) -> list[int]:
        """Brings the windows before the channels, and the taps after them."""
        return [0, *range(2, len(self._tiles), 2), 1, *range(3, len(self._tiles), 2)]

    def _patches(self, x: Term) -> Term:
        for place, axis in enumerate(self.axes, 2):
            x = shifted(x, place, axis.padding, axis.span)
            x = x.slice(place, 0, axis.count * axis.taps, axis.stride // axis.taps)
        rows = [self.x[0], math.prod(self.y[2:])]
        patches = x.reshape(self._tiles).permute(self._order)
        return patches.reshape([*rows, x.numel // math.prod(rows)])

    def _rows(self, y: Term) -> Term:
        return y.reshape([*self.y[:2], math.prod(self.y[2:])]).transpose()

    def _matrix(self, weight: Term) -> Term:
        return weight.reshape([self.y[1], weight.numel // self.y[1]])

    def _product(self, rows: Term, matrix: Term, bias: Term | None) -> Term:
        """Single taps are read where they lie. Patches are copied, which is fastest in rows."""
        if self.has_channels_last or any(axis.taps > 1 for axis in self.axes):
            return _gemm(rows, matrix, bias)
        column = bias and bias.reshape([bias.numel, 1])
        return _gemm(matrix.transpose(), rows.transpose(), column).transpose()


def _gemm(a: Term, b: Term, bias: Term | None = None) -> Term:
    depth = a.shape[-1]
    results = a.numel * b.numel // depth**2
    if a.dtype == torch.float32 and results * depth > _MAX_F32_PRODUCTS:
        raise Unsupported("PyTorch is faster at a large convolution of f32")
    if a.dtype.itemsize == 2 and depth > _MAX_DEPTH and results < _LARGE_RESULT:
        raise Unsupported("PyTorch is faster at a convolution with few and long sums")
    return (gemm(a, b, wide=True) + bias.widened()).to(a.dtype) if bias else gemm(a, b)
