"""Decomposes the ops with which optimisers update many tensors at once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pkb._errors import Unsupported
from pkb._lowering.dtypes import math_type
from pkb._lowering.registry import aten, functional_overloads

# The ops that have a `_foreach_` form, which applies them to each tensor of a list.
_FOREACH = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min clone copy cos cosh div erf erfc
    exp expm1 floor frac lerp log log10 log1p log2 max maximum minimum mul neg norm pow powsum
    reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc zero
"""
_ON_ONE_TENSOR = {
    "maximum": aten.clamp_min,
    "minimum": aten.clamp_max,
    "addcmul": lambda x, a, b, value=1: aten.addcmul(x, a, b, value=value),
    "addcdiv": lambda x, a, b, value=1: aten.addcdiv(x, a, b, value=value),
    "norm": lambda x, order=2, dtype=None: aten.linalg_vector_norm(x, order, dtype=dtype),
    "powsum": lambda x, order=2, dtype=None: aten.linalg__powsum(x, order, dtype=dtype),
}


def _for_each(op: Callable[..., Tensor], *args: Any, **kwargs: Any) -> list[Tensor]:
    count = next(len(arg) for arg in args if isinstance(arg, list | tuple))
    columns = [arg if isinstance(arg, list | tuple) else [arg] * count for arg in args]
    return [op(*row, **kwargs) for row in zip(*columns, strict=True)]


def _fused_adam(
    decoupled: bool,
    parameters: Sequence[Tensor],
    grads: Sequence[Tensor],
    means: Sequence[Tensor],
    squares: Sequence[Tensor],
    peaks: Sequence[Tensor],
    steps: Sequence[Tensor],
    *,
    lr: float | Tensor,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> tuple[list[Tensor], ...]:
    """Returns the new values of the first five lists, each rounded once."""
    if grad_scale is not None or found_inf is not None:
        raise Unsupported("a fused optimiser skips or scales its step for a GradScaler")
    results = [list(tensors) for tensors in (parameters, grads, means, squares, peaks)]
    for i, step in enumerate(steps):
        dtype = math_type(parameters[i].dtype)
        x, grad, mean, square = (tensors[i].to(dtype) for tensors in results[:4])
        grad = -grad if maximize else grad
        if weight_decay and decoupled:
            x = x - lr * weight_decay * x
        elif weight_decay:
            grad = grad.add(x, alpha=weight_decay)
        mean = beta1 * mean + (1 - beta1) * grad
        square = beta2 * square + (1 - beta2) * grad * grad
        peak = torch.maximum(peaks[i].to(dtype), square) if amsgrad else square
        first, second = (1 - torch.pow(beta, step.double()) for beta in (beta1, beta2))
        x = x - (lr / first).to(dtype) * mean / (peak.sqrt() / second.sqrt().to(dtype) + eps)
        for tensors, new in zip(results, (x, grads[i].clone(), mean, square, peak), strict=True):
            if tensors:
                tensors[i] = new.to(tensors[i].dtype)
    return tuple(results)


def _fused_adam_in_place(decoupled: bool, *args: Any, **kwargs: Any) -> None:
    parameters, _, *moments = zip(args, _fused_adam(decoupled, *args, **kwargs), strict=False)
    for olds, news in (parameters, *moments):
        for old, new in zip(olds, news, strict=True):
            old.copy_(new)


# The first trace applies these, since functionalisation fails on the ops' empty lists.
FUSED_STEPS: dict[Any, Callable[..., Any]] = {
    getattr(getattr(aten, name + suffix), overload): partial(step, decoupled)
    for name, decoupled in (("_fused_adam", False), ("_fused_adamw", True))
    for suffix, step in (("", _fused_adam), ("_", _fused_adam_in_place))
    for overload in ("default", "tensor_lr")
}


def decompositions() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {
        overload: partial(_for_each, _ON_ONE_TENSOR.get(name) or getattr(aten, name))
        for name in _FOREACH.split()
        for overload in functional_overloads(f"_foreach_{name}")
    }
    # These take a number for each tensor from a tensor on the host.
    del table[aten._foreach_addcmul.Tensor], table[aten._foreach_addcdiv.Tensor]
    return table
