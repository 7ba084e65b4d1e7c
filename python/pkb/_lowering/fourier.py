"""Leaves to cuFFT only the transform itself.

In its *bare* form, PyTorch's op is one call of cuFFT: on the last axes of a contiguous tensor, and
with no scale. The layout and the scale are then ours, and fuse with the exchanges beside them.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

aten = torch.ops.aten

_TO_COMPLEX, _TO_REAL = aten._fft_r2c.default, aten._fft_c2r.default
_TRANSFORMS = (aten._fft_c2c.default, _TO_COMPLEX, _TO_REAL)


def _has_bare_form(op: Any, x: Tensor, dims: Sequence[int], scaling: int, last: int) -> bool:
    """`last` is the op's last argument: a direction, a size, or whether half will do."""
    is_last = [*dims] == [*range(x.ndim - len(dims), x.ndim)]
    return is_last and x.is_contiguous() and not scaling and bool(last or op is not _TO_COMPLEX)


def _can_be_bare(x: Tensor, dims: Sequence[int]) -> bool:
    return bool(dims and x.numel()) and x.dtype.to_real().itemsize >= 4


def is_bare_transform(node: fx.Node) -> bool:
    if node.target not in _TRANSFORMS:
        return False
    x, dims, *settings = fx.map_arg(node.args, lambda operand: operand.meta["val"])
    return _can_be_bare(x, dims) and _has_bare_form(node.target, x, dims, *settings)


def _decompose(op: Any, x: Tensor, dims: Sequence[int], scaling: int, last: int) -> Any:
    if not _can_be_bare(x, dims) or _has_bare_form(op, x, dims, scaling, last):
        return NotImplemented
    if op is _TO_COMPLEX and not last:
        return aten._fft_c2c(x.to(x.dtype.to_complex()), dims, scaling, True)
    ends = [*range(x.ndim - len(dims), x.ndim)]
    y = op(x.movedim(dims, ends).contiguous(), ends, 0, last).movedim(ends, dims)
    # A `scaling` of 1 divides by the root of the signal's length, and one of 2 by that length.
    length = math.prod((y if op is _TO_REAL else x).shape[dim] for dim in dims)
    return y * length ** (-scaling / 2) if scaling else y


def decompositions() -> dict[Any, Callable[..., Any]]:
    return {op: partial(_decompose, op) for op in _TRANSFORMS}
