"""The ops that tracing replaces with others.

They are those that PyTorch can write with ops that have rules here, in f32 or with no rounding of
their own. An op that would still need PyTorch for some part is better left whole.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions

from pkb._lowering import attention, dropout, fourier, optimisers
from pkb._lowering.registry import functional_overloads

_NAMES = """
    celu elu_backward glu glu_backward hardshrink hardsigmoid hardsigmoid_backward hardswish
    hardswish_backward hardtanh_backward log_sigmoid_forward log_sigmoid_backward mish mish_backward
    _prelu_kernel _prelu_kernel_backward softplus_backward softshrink softshrink_backward
    _safe_softmax native_dropout_backward

    deg2rad rad2deg heaviside logaddexp logaddexp2 logit logit_backward sinc special_entr
    special_xlog1py xlogy addr linalg_cross linspace logspace

    binary_cross_entropy_backward binary_cross_entropy_with_logits huber_loss
    huber_loss_backward mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward
    soft_margin_loss soft_margin_loss_backward

    count_nonzero nansum norm dist renorm trace _euclidean_dist _weight_norm_interface
    native_group_norm_backward
    _native_batch_norm_legit_functional native_batch_norm_backward
    _unsafe_masked_index _unsafe_masked_index_put_accumulate

    select_backward slice_backward diagonal_backward unfold_backward diag_embed block_diag rot90
    _chunk_cat pixel_shuffle pixel_unshuffle channel_shuffle
    reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d
"""


def _batch_norm_at_rest(*arguments: Any) -> Any:
    """PyTorch's own goes through an op that claims to write the statistics."""
    *tensors, momentum, epsilon = arguments
    return torch.ops.aten.native_batch_norm(*tensors, False, momentum, epsilon)


FROM_PYTORCH = get_decompositions(
    [op for name in _NAMES.split() for op in functional_overloads(name)]
)
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    **FROM_PYTORCH,
    torch.ops.aten._native_batch_norm_legit_no_training.default: _batch_norm_at_rest,
    dropout.keeps: dropout.draw_mask,
    **attention.decompositions(),
    **fourier.decompositions(),
    **optimisers.decompositions(),
}
