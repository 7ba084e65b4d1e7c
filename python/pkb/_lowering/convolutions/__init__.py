"""Chooses how a convolution, or its gradient, is written."""

import math
from collections.abc import Sequence
from typing import Any

from pkb._builder import Shape
from pkb._errors import Unsupported
from pkb._lowering.call import Call
from pkb._lowering.convolutions.dense import Dense
from pkb._lowering.convolutions.depthwise import Depthwise
from pkb._lowering.convolutions.patches import Patches
from pkb._lowering.convolutions.windows import Axis, Convolution
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term

# Each tap of a depthwise kernel is code of its own.
_MAX_TAPS = 32
# Beyond these taps a thread spills registers. That matters once a launch is not the main cost.
_FAST_TAPS, _FAST_TAPS_CHANNELS_LAST, _FEW_PRODUCTS = 9, 4, 2**22


def _plan(x: Term, y: Shape, weight: Term, has_channels_last: bool, *options: Any) -> Convolution:
    """`options` are the op's arguments from its stride to its groups."""
    *steps, transposed, _, groups = options
    if not (x.is_float and x.dtype == weight.dtype and x.numel and weight.numel and math.prod(y)):
        raise Unsupported("pkb has convolutions only of floats of one type, with some elements")
    source, target = (y, x.shape) if transposed else (x.shape, y)
    kernel = weight.shape[2:]
    steps = [each * len(kernel) if len(each) == 1 else each for each in steps]
    axes = [Axis(*each) for each in zip(source[2:], target[2:], kernel, *steps, strict=True)]
    if groups == 1 and all(a.taps == 1 or (a.taps, a.dilation) == (a.stride, 1) for a in axes):
        return Patches(source, target, axes, has_channels_last)
    if groups == 1 < source[1]:
        return Dense(source, target, axes, has_channels_last)
    if groups != source[1]:
        raise Unsupported("pkb has groups in a convolution only if it is depthwise")
    taps, fast = math.prod(kernel), _FAST_TAPS_CHANNELS_LAST if has_channels_last else _FAST_TAPS
    if taps > (fast if math.prod(target) * taps > _FEW_PRODUCTS else _MAX_TAPS):
        raise Unsupported(f"PyTorch is faster at this depthwise convolution of {taps} taps")
    return Depthwise(source, target, axes, has_channels_last)


@rule(aten.convolution.default)
def _convolution(call: Call, x: Term, weight: Term, bias: Term | None, *options: Any) -> Term:
    *_, transposed, _, _ = options
    plan = _plan(x, call.shape, weight, call.has_channels_last(0), *options)
    return (plan.backward if transposed else plan.forward)(x, weight, bias)


@rule(aten.convolution_backward.default)
def _convolution_backward(
    call: Call, dy: Term, x: Term, weight: Term, bias_shape: Sequence[int] | None, *rest: Any
) -> list[Term | None]:
    *options, wanted = rest
    *_, transposed, _, _ = options
    plan = _plan(x, dy.shape, weight, call.has_channels_last(1), *options)
    pair = (x, dy) if transposed else (dy, x)
    return [
        (plan.forward if transposed else plan.backward)(dy, weight) if wanted[0] else None,
        plan.weight_gradient(*pair) if wanted[1] else None,
        dy.widened().sum([0, *range(2, dy.ndim)]) if wanted[2] else None,
    ]
