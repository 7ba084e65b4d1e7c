"""What PyTorch's kernels for attention have in common."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from pkb._lowering.registry import aten

_KERNELS = ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
_OTHER_NAMES = {"attn_bias": "attn_mask", "grad_out_": "grad_out"}

FORWARD = [getattr(aten, f"_scaled_dot_product_{name}").default for name in _KERNELS]
BACKWARD = [getattr(aten, f"_scaled_dot_product_{name}_backward").default for name in _KERNELS]


def name_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> SimpleNamespace:
    """The arguments by the names that the CPU's kernel has for them, and with a `scale`."""
    names = [_OTHER_NAMES.get(each.name, each.name) for each in op._schema.arguments]
    defaults = {"attn_mask": None, "dropout_p": 0, "is_causal": False, "scale": None}
    given = SimpleNamespace(**{**defaults, **dict(zip(names, args, strict=False)), **kwargs})
    if given.scale is None:
        given.scale = max(given.query.shape[-1], 1) ** -0.5
    return given


def is_plain(given: SimpleNamespace) -> bool:
    """Whether all kernels mean the same by these arguments, and draw no random numbers."""
    query, key, mask = given.query, given.key, given.attn_mask
    return bool(
        query.ndim == 4
        and query.shape[0] == key.shape[0] == given.value.shape[0]
        and not given.dropout_p
        and not getattr(given, "return_debug_mask", False)
        and (mask is None or mask.dtype.is_floating_point)
        # The kernels differ in where they put the diagonal of a mask that is not square.
        and (not given.is_causal or query.shape[-2] == key.shape[-2])
    )
