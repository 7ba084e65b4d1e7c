"""Attention to keys whose number depends on data."""

import torch
from torch import Tensor

from pkb._capture.counted.extents import DEPENDS, Extents
from pkb._capture.numbers import pinned
from pkb._capture.refusals import refuse
from pkb._lowering.attention import attend_up_to, find_obstacle

_TOKENS = 2


def attend(
    extents: Extents,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Takes the arguments of `scaled_dot_product_attention`."""
    keys, values = map(extents.of, (key, value))
    has_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in (query, key, value))
    if attn_mask is not None or dropout_p or is_causal or has_gradient:
        refuse(f"attention on {DEPENDS} has a mask, dropout or a gradient")
    if not (keys and values and keys.axis == values.axis == _TOKENS) or extents.of(query):
        refuse(f"attention has {DEPENDS} elsewhere than along its keys and values")
    with extents.unchecked():
        fits = (
            query.dim() == key.dim() == 4
            and key.shape[:-1] == value.shape[:-1]
            and (query.shape[0], query.shape[3]) == (key.shape[0], key.shape[3])
            and query.dtype == key.dtype == value.dtype
            and query.shape[1] % key.shape[1] == 0
            and (enable_gqa or key.shape[1] in (1, query.shape[1]))
        )
        if not fits or not query.numel():
            refuse(f"attention on {DEPENDS} needs operands of four axes that agree")
        scale = query.shape[3] ** -0.5 if scale is None else pinned(scale)
        if obstacle := find_obstacle(query, value, scale):
            refuse(obstacle)
        extents.ledger.require_equal(keys.count, values.count, "keys and values differ in length")
        key, value = (torch.where(keys.used(x), x, 0) for x in (key, value))
        return attend_up_to(query, key, value, keys.count.tensor().to(query.device), scale)
