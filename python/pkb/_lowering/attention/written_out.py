"""Writes small attention out in f32, in place of PyTorch's fused kernels for it.

This form takes every type and head size, but it stores the scores. So beyond the size at which
launches are the main cost, the op stays whole. It also does in decoding, where this form would
spend its time on copies of the cache.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from pkb._lowering.attention.fused import find_obstacle
from pkb._lowering.attention.kernels import BACKWARD, FORWARD, is_plain, name_arguments
from pkb._lowering.dtypes import math_type

_MAX_SCORES = 2**22
_FEW_QUERIES, _MANY_KEYS = 32, 256


def _decodes(given: SimpleNamespace) -> bool:
    is_long = given.query.shape[-2] <= _FEW_QUERIES and given.key.shape[-2] >= _MANY_KEYS
    return is_long and not find_obstacle(given.query, given.value, given.scale)


def can_compile(query: Tensor, value: Tensor, scores: int) -> bool:
    """Whether attention with such types and heads has a form for so many scores."""
    return scores <= _MAX_SCORES or not find_obstacle(query, value, scale=1)


def _decompose(
    op: Any, formula: Callable[[SimpleNamespace], Sequence[Tensor]], *args: Any, **kwargs: Any
) -> Any:
    given = name_arguments(op, args, kwargs)
    scores = given.query.shape[:-1].numel() * given.key.shape[-2]
    if not (is_plain(given) and 0 < scores <= _MAX_SCORES) or (op in FORWARD and _decodes(given)):
        return NotImplemented
    with _disable_current_modes():
        expected = op(*args, **kwargs)
    results = [_stored_as(x, like) for x, like in zip(formula(given), expected, strict=False)]
    # The others only serve dropout and sequences of varying lengths.
    others = expected[len(results) :]
    return (*results, *(_zeros_as(x) if isinstance(x, Tensor) else x for x in others))


def _zeros_as(like: Tensor) -> Tensor:
    return torch.zeros(like.shape, dtype=like.dtype, device=like.device)


def _stored_as(x: Tensor, like: Tensor | None) -> Tensor | None:
    """Gives `x` the kernel's type, and a logsumexp the kernel's padding."""
    if like is None or not like.numel():
        return like if like is None else _zeros_as(like)
    if x.ndim == 3:
        x = torch.constant_pad_nd(x, [0, like.shape[2] - x.shape[2]]).reshape(like.shape)
    return x.to(like.dtype)


def _operands(given: SimpleNamespace) -> tuple[Tensor, Tensor, Tensor]:
    """The query, and a key and a value for each of its heads."""
    query, *shared = (x.to(math_type(x.dtype)) for x in (given.query, given.key, given.value))
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in shared)
    return query, key, value


def _scores(given: SimpleNamespace, query: Tensor, key: Tensor) -> Tensor:
    scores = query @ key.mT * given.scale
    if given.attn_mask is not None:
        scores = scores + given.attn_mask
    if given.is_causal:
        future = scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1)
        scores = scores.masked_fill(future, -math.inf)
    return scores


def _forward(given: SimpleNamespace) -> list[Tensor]:
    """The output and the logsumexp of each row of scores, both 0 if the whole row is masked."""
    query, key, value = _operands(given)
    scores = _scores(given, query, key)
    peak = scores.amax(-1, keepdim=True)
    is_masked = peak == -math.inf
    peak = peak.masked_fill(is_masked, 0)
    powers = (scores - peak).exp()
    total = powers.sum(-1, keepdim=True).masked_fill(is_masked, 1)
    return [powers @ value / total, (peak + total.log()).squeeze(-1)]


def _backward(given: SimpleNamespace) -> list[Tensor]:
    """Uses the given output and logsumexp, which in ring attention cover more keys than these."""
    query, key, value = _operands(given)
    grad = given.grad_out.to(query.dtype)
    logsumexp = given.logsumexp.flatten(2)[..., : query.shape[-2], None]
    weights = (_scores(given, query, key) - logsumexp).exp()
    scores_grad = weights * (grad @ value.mT - (grad * given.out).sum(-1, keepdim=True))
    shared = [(scores_grad.mT @ query * given.scale, given.key), (weights.mT @ grad, given.value)]
    return [
        scores_grad @ key * given.scale,
        *(heads.unflatten(1, (x.shape[1], -1)).sum(2) for heads, x in shared),
        scores_grad,
    ]


def decompositions() -> dict[Any, Callable[..., Any]]:
    formulas = dict.fromkeys(FORWARD, _forward) | dict.fromkeys(BACKWARD, _backward)
    return {op: partial(_decompose, op, formula) for op, formula in formulas.items()}
