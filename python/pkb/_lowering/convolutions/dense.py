"""A convolution of all channels whose windows overlap, which the compiler has an op for."""

import math

import torch

from pkb._errors import Unsupported
from pkb._lowering.convolutions.windows import Convolution
from pkb._lowering.layouts import shifted
from pkb._lowering.terms import Term

_MAX_TAPS, _MAX_PIXELS = 512, 2**24
# Each tap takes whole steps of 64 channels on the tensor cores, and f32 does without those.
_FEW_CHANNELS, _FEW_PRODUCTS = 32, 2**26


class Dense(Convolution):
    def forward(self, x: Term, weight: Term, bias: Term | None = None) -> Term:
        """As with cuDNN, the bias is added to the rounded sums."""
        self._check(x.dtype)
        for place, axis in enumerate(self.axes, 2):
            x = shifted(x, place, axis.padding, axis.span)
        # A step that is never taken may be longer than its axis.
        strides = [axis.stride if axis.count > 1 else 1 for axis in self.axes]
        dilations = [axis.dilation if axis.taps > 1 else 1 for axis in self.axes]
        y = x.like(x.g.convolution(x.value, weight.value, strides, dilations))
        if bias:
            return y.widened() + bias.widened().reshape([bias.numel, *[1] * len(self.axes)])
        return y

    def backward(self, dy: Term, weight: Term, bias: Term | None = None) -> Term:
        raise Unsupported("pkb has no transpose or gradient of windows that overlap")

    def weight_gradient(self, dy: Term, x: Term) -> Term:
        return self.backward(dy, x)

    def _check(self, dtype: torch.dtype) -> None:
        taps = math.prod(axis.taps for axis in self.axes)
        if taps > _MAX_TAPS or math.prod(axis.span for axis in self.axes) > _MAX_PIXELS:
            raise Unsupported("pkb has no convolution of over 512 taps or 2^24 pixels")
        is_large = math.prod(self.y) * self.x[1] * taps > _FEW_PRODUCTS
        if is_large and (dtype.itemsize > 2 or self.x[1] < _FEW_CHANNELS):
            raise Unsupported("PyTorch is faster at a large convolution of f32 or of few channels")
