"""Writes small attention out in f32, in place of PyTorch's fused kernels for it.

Those kernels never round or store the scores. Ours would have to do the latter, so beyond the size
at which launches are the main cost, the op stays whole and runs in PyTorch.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from pkb._lowering.dtypes import math_type
from pkb._lowering.registry import aten

_MAX_SCORES = 2**22

_KERNELS = ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
_OTHER_NAMES = {"attn_bias": "attn_mask", "grad_out_": "grad_out"}


def _decompose(
    op: Any, formula: Callable[[SimpleNamespace], Sequence[Tensor]], *args: Any, **kwargs: Any
) -> Any:
    names = [_OTHER_NAMES.get(each.name, each.name) for each in op._schema.arguments]
    defaults = {"attn_mask": None, "dropout_p": 0, "is_causal": False, "scale": None}
    given = SimpleNamespace(**defaults | dict(zip(names, args, strict=False)) | kwargs)
    if not _is_plain(given):
        return NotImplemented
    with _disable_current_modes():
        expected = op(*args, **kwargs)
    results = [_stored_as(x, like) for x, like in zip(formula(given), expected, strict=False)]
    # The others only serve dropout and sequences of varying lengths.
    others = expected[len(results) :]
    return (*results, *(_zeros_as(x) if isinstance(x, Tensor) else x for x in others))


def _is_plain(given: SimpleNamespace) -> bool:
    query, key, mask = given.query, given.key, given.attn_mask
    return bool(
        query.ndim == 4
        and 0 < query.shape[:-1].numel() * key.shape[-2] <= _MAX_SCORES
        and query.shape[0] == key.shape[0] == given.value.shape[0]
        and not given.dropout_p
        and not getattr(given, "return_debug_mask", False)
        and (mask is None or mask.is_floating_point())
        # The kernels differ in where they put the diagonal of a mask that is not square.
        and (not given.is_causal or query.shape[-2] == key.shape[-2])
    )


def _zeros_as(like: Tensor) -> Tensor:
    return torch.zeros(like.shape, dtype=like.dtype, device=like.device)


def _stored_as(x: Tensor, like: Tensor | None) -> Tensor | None:
    """Gives `x` the kernel's type, and a logsumexp the kernel's padding."""
    if like is None or not like.numel():
        return like if like is None else _zeros_as(like)
    if x.ndim == 3:
        x = torch.constant_pad_nd(x, [0, like.shape[2] - x.shape[2]]).reshape(like.shape)
    return x.to(like.dtype)


def _operands(given: SimpleNamespace) -> tuple[Tensor, Tensor, Tensor, float]:
    """The query, a key and a value for each of its heads, and the scale."""
    query, *shared = (x.to(math_type(x.dtype)) for x in (given.query, given.key, given.value))
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in shared)
    return query, key, value, query.shape[-1] ** -0.5 if given.scale is None else given.scale


def _scores(given: SimpleNamespace, query: Tensor, key: Tensor, scale: float) -> Tensor:
    scores = query @ key.mT * scale
    if given.attn_mask is not None:
        scores = scores + given.attn_mask
    if given.is_causal:
        future = scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        scores = scores.masked_fill(future, -math.inf)
    return scores


def _forward(given: SimpleNamespace) -> list[Tensor]:
    """The output and the logsumexp of each row of scores, both 0 if the whole row is masked."""
    query, key, value, scale = _operands(given)
    scores = _scores(given, query, key, scale)
    peak = scores.amax(-1, keepdim=True)
    is_masked = peak == -math.inf
    peak = peak.masked_fill(is_masked, 0)
    powers = (scores - peak).exp()
    total = powers.sum(-1, keepdim=True).masked_fill(is_masked, 1)
    return [powers @ value / total, (peak + total.log()).squeeze(-1)]


def _backward(given: SimpleNamespace) -> list[Tensor]:
    """Uses the given output and logsumexp, which in ring attention cover more keys than these."""
    query, key, value, scale = _operands(given)
    grad = given.grad_out.to(query.dtype)
    logsumexp = given.logsumexp.flatten(2)[..., : query.shape[-2], None]
    weights = (_scores(given, query, key, scale) - logsumexp).exp()
    scores_grad = weights * (grad @ value.mT - (grad * given.out).sum(-1, keepdim=True))
    shared = [(scores_grad.mT @ query * scale, given.key), (weights.mT @ grad, given.value)]
    return [
        scores_grad @ key * scale,
        *(heads.unflatten(1, (x.shape[1], -1)).sum(2) for heads, x in shared),
        scores_grad,
    ]


def decompositions() -> dict[Any, Callable[..., Any]]:
    formulas = {
        getattr(aten, f"_scaled_dot_product_{kernel}{suffix}").default: formula
        for kernel in _KERNELS
        for suffix, formula in (("", _forward), ("_backward", _backward))
    }
    return {op: partial(_decompose, op, formula) for op, formula in formulas.items()}
