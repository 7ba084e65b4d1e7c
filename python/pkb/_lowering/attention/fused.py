"""Large attention as `pkb.attention`, whose scores never reach memory."""

import math
from types import SimpleNamespace
from typing import Any

import torch

from pkb._builder import Scores, Value
from pkb._errors import Unsupported
from pkb._lowering.attention.kernels import BACKWARD, FORWARD, is_plain, name_arguments
from pkb._lowering.call import Call, shape_of
from pkb._lowering.registry import rule
from pkb._lowering.terms import Term, concat, full, where

_SIZE_UNIT, _MAX_SIZE = 8, 256
_FLOAT32 = torch.finfo(torch.float32)

_library = torch.library.Library("pkb_attention", "DEF")
_library.define(
    "up_to(Tensor query, Tensor key, Tensor value, Tensor length, float scale) -> Tensor"
)
torch.library.register_fake(
    "pkb_attention::up_to",
    lambda query, _, value, *__: query.new_empty(*query.shape[:-1], value.shape[-1]),
    lib=_library,
)

attend_up_to = torch.ops.pkb_attention.up_to.default
"""Attends to the first `length` keys. The others, and their values, must be finite."""


def _padded(x: Term, size: int) -> Term:
    """Adds zeros along the last axis."""
    return concat([x, x.full(0, [*x.shape[:-1], size - x.shape[-1]])], x.ndim - 1)


def find_obstacle(query: torch.Tensor, value: torch.Tensor, scale: float) -> str | None:
    """Why the graph's op cannot take attention with these operands, if it cannot."""
    size = max(query.shape[-1], value.shape[-1])
    if query.dtype not in (torch.bfloat16, torch.float16) or size > _MAX_SIZE:
        return f"large attention needs 16-bit floats, and heads of at most {_MAX_SIZE}"
    return None if _FLOAT32.tiny <= scale <= _FLOAT32.max else "attention needs a scale above 0"


def _take_arguments(call: Call, args: Any, kwargs: Any) -> SimpleNamespace:
    given = name_arguments(call.node.target, args, kwargs)
    traced = name_arguments(call.node.target, [*map(call.traced, range(len(args)))], {})
    if obstacle := find_obstacle(traced.query, traced.value, given.scale):
        raise Unsupported(obstacle)
    if not is_plain(given) or any(getattr(given, "grad_input_mask", [])[3:]):
        raise Unsupported("attention has dropout or a mask's gradient, or is causal and not square")
    return given


def _heads(*operands: Term) -> list[Value]:
    """Pads the heads to one size."""
    size = math.ceil(max(x.shape[3] for x in operands) / _SIZE_UNIT) * _SIZE_UNIT
    return [_padded(x, size).value for x in operands]


def _scores(given: SimpleNamespace) -> Scores:
    mask = given.attn_mask
    if mask:
        mask = mask.to(torch.float32).reshape([*[1] * (4 - mask.ndim), *mask.shape]).value
    return Scores(given.scale, 0 if given.is_causal else None, mask)


@rule(*FORWARD)
def _forward(call: Call, *args: Any, **kwargs: Any) -> list[Term | None]:
    given = _take_arguments(call, args, kwargs)
    y, lse = call.g.attention(_heads(given.query, given.key, given.value), _scores(given))
    output = given.query.like(y).slice(3, 0, given.value.shape[3])

    # PyTorch has 0 for a query that sees no key, and some of its kernels pad the tokens.
    sums = Term(call.g, lse, torch.float32)
    _, stored, *others = call.results
    sums = where(sums.equals(-math.inf), 0, sums) if given.attn_mask else sums
    wanted = _padded(sums, stored.shape[2]) if stored is not None and stored.numel() else None
    # The others only serve dropout and sequences of varying lengths.
    zeros = (
        full(call.g, 0, shape_of(x), x.dtype) if isinstance(x, torch.Tensor) else None
        for x in others
    )
    return [output, wanted, *zeros]


@rule(*BACKWARD)
def _backward(call: Call, *args: Any, **kwargs: Any) -> list[Term | None]:
    given = _take_arguments(call, args, kwargs)
    operands = given.query, given.key, given.value
    dy, y, *heads = _heads(given.grad_out, given.out, *operands)
    lse = given.logsumexp.reshape(given.logsumexp.shape[:3]).slice(2, 0, given.query.shape[2])
    results = y, lse.to(torch.float32).value
    values = call.g.attention_backward(dy, heads, results, _scores(given))
    gradients = (x.like(dx).slice(3, 0, x.shape[3]) for x, dx in zip(operands, values, strict=True))
    return [*gradients, *[None] * (len(call.results) - 3)]


@rule(attend_up_to)
def _up_to(call: Call, query: Term, key: Term, value: Term, length: Term, scale: float) -> Term:
    heads = _heads(query, key, value)
    lengths = length.to(torch.int32).expand(query.shape[:1]).value
    y, _ = call.g.attention(heads, Scores(scale, lengths=lengths))
    return query.like(y).slice(3, 0, value.shape[3])
