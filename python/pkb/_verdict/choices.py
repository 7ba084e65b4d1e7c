"""The ops that turn a rounding into a jump, and the other ways in which they could have gone.

include/pkb/Accuracy.h observes a program's choices and replays them. From Python they cannot be
seen. So the function is run again with every doubtful choice leaning up, and once more leaning
down, and any result between those truths is taken for the truth. A choice is doubtful if an input
that meets the accuracy rule could change it, or if it is among equal keys.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

COMPARISONS = {aten.lt, aten.le, aten.gt, aten.ge}
STEPS = {aten.round, aten.floor, aten.ceil, aten.trunc, aten.sign, aten.sgn}
ORDERINGS = {
    *(aten.sort.default, aten.sort.stable, aten.topk.default),
    *(aten.max.dim, aten.min.dim, aten.argmax.default, aten.argmin.default),
}
# Backward ops that only compare their argument `self` with a bound.
KINKS = {aten.threshold_backward, aten.hardtanh_backward, aten.leaky_relu_backward}


@dataclass(frozen=True)
class Operand:
    """What a choice is made on."""

    truth: Tensor
    doubt: Tensor  # How far from the truth a correct program may have each value.

    @classmethod
    def of(cls, baseline: Tensor, truth: Tensor, is_moved: Tensor) -> "Operand":
        error = (baseline - truth).nan_to_num(0, 0, 0).abs()
        typical = torch.linalg.vector_norm(error) / math.sqrt(max(error.numel(), 1))
        # A value with no error at all, such as the zero of a mask, has none in any program.
        error = torch.where(error > 0, torch.maximum(error, typical), 0)
        unit = truth.nan_to_num(0, 0, 0).abs() * torch.finfo(baseline.dtype).eps
        return cls(truth, torch.maximum(2 * error, unit).masked_fill(is_moved, 0))

    def lean(self, side: int) -> Tensor:
        return self.truth + side * self.doubt


def find_axis(arguments: dict[str, Any]) -> int | None:
    """The axis of an ordering, or None if it takes all elements as one line."""
    return arguments["dim"] if arguments["self"].dim() else None


def order(op: Callable[..., Any], arguments: dict[str, Any], doubt: Tensor, side: int) -> Tensor:
    """Returns the indices of an ordering, with keys that cannot be told apart in order of place.

    A negative `side` reverses that order.
    """
    keys, axis = arguments["self"], find_axis(arguments)
    if axis is None:
        keys, doubt, axis = keys.flatten(), doubt.flatten(), 0
    largest = op in (aten.max.dim, aten.argmax.default)
    descending = arguments.get("descending", arguments.get("largest", largest))
    keys, doubt = keys.double().movedim(axis, -1), doubt.movedim(axis, -1)
    keys, indices = keys.sort(stable=True, descending=descending)
    doubt = doubt.gather(-1, indices)

    # The difference of equal infinities is NaN, which is no gap either.
    gaps = keys.diff().abs() > doubt[..., 1:] + doubt[..., :-1]
    gaps |= keys[..., 1:].isnan() != keys[..., :-1].isnan()
    clusters = torch.nn.functional.pad(gaps.cumsum(-1), (1, 0))
    places = clusters * keys.shape[-1] + (-indices if side < 0 else indices)
    indices = indices.gather(-1, places.argsort())
    return indices[..., : arguments.get("k", 1 if "keepdim" in arguments else None)].movedim(
        -1, axis
    )
