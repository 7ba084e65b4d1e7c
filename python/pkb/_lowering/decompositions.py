"""The ops that tracing replaces with others.

They are those that PyTorch can write with ops that have rules here, in f32 or with no rounding of
their own. An op that would still need PyTorch for some part is better left whole.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor
from torch._decomp import get_decompositions

from pkb._lowering import attention
from pkb._lowering.registry import aten

_FROM_PYTORCH = """
    celu elu_backward glu glu_backward hardshrink hardsigmoid hardsigmoid_backward hardswish
    hardswish_backward hardtanh_backward log_sigmoid_forward log_sigmoid_backward mish mish_backward
    _prelu_kernel _prelu_kernel_backward softplus_backward softshrink softshrink_backward
    _safe_softmax native_dropout_backward

    deg2rad rad2deg heaviside logaddexp logaddexp2 logit logit_backward sinc special_entr
    special_xlog1py xlogy addr linalg_cross linspace logspace

    binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits huber_loss
    huber_loss_backward mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward
    soft_margin_loss soft_margin_loss_backward

    count_nonzero nansum norm dist renorm trace _euclidean_dist _weight_norm_interface
    native_group_norm_backward
    _native_batch_norm_legit_no_training _native_batch_norm_legit_functional
    native_batch_norm_backward

    select_backward slice_backward diagonal_backward unfold_backward diag_embed block_diag rot90
    take _chunk_cat pixel_shuffle pixel_unshuffle channel_shuffle
    reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d
"""

# The ops that have a `_foreach_` form, which applies them to each tensor of a list.
_FOREACH = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min clone copy cos cosh div erf exp
    expm1 floor frac lerp log log10 log1p log2 max maximum minimum mul neg norm pow reciprocal round
    rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc zero
"""
_ON_ONE_TENSOR = {
    "maximum": aten.clamp_min,
    "minimum": aten.clamp_max,
    "addcmul": lambda x, a, b, value=1: aten.addcmul(x, a, b, value=value),
    "addcdiv": lambda x, a, b, value=1: aten.addcdiv(x, a, b, value=value),
    "norm": lambda x, order=2, dtype=None: aten.linalg_vector_norm(x, order, dtype=dtype),
}


def _for_each(op: Callable[..., Tensor], *args: Any, **kwargs: Any) -> list[Tensor]:
    count = next(len(arg) for arg in args if isinstance(arg, list | tuple))
    columns = [arg if isinstance(arg, list | tuple) else [arg] * count for arg in args]
    return [op(*row, **kwargs) for row in zip(*columns, strict=True)]


def _functional_overloads(name: str) -> list[Any]:
    """None if this version of PyTorch lacks the op."""
    packet = getattr(aten, name, None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return [overload for overload in overloads if not overload._schema.is_mutable]


def _collect() -> dict[Any, Callable[..., Any]]:
    ops = [op for name in _FROM_PYTORCH.split() for op in _functional_overloads(name)]
    table: dict[Any, Callable[..., Any]] = dict(get_decompositions(ops))
    for name in _FOREACH.split():
        for overload in _functional_overloads(f"_foreach_{name}"):
            # These take a number for each tensor from a tensor on the host.
            if overload not in (aten._foreach_addcmul.Tensor, aten._foreach_addcdiv.Tensor):
                table[overload] = partial(
                    _for_each, _ON_ONE_TENSOR.get(name) or getattr(aten, name)
                )
    return table | attention.decompositions()


DECOMPOSITIONS = _collect()
