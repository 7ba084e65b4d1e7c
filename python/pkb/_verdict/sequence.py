"""Sums in sequence. PyTorch's trees err less in f32 than the accuracy rule asks of anyone."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

# A longer sum adds runs of terms, which errs a little less and makes the rule stricter.
_MOST_STEPS = 1024


def _sum(x: Tensor, dim: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    axes = [axis % x.dim() for axis in dim or range(x.dim())]
    terms = x.movedim(axes, list(range(len(axes)))).flatten(0, len(axes) - 1)
    total = terms.new_zeros(terms.shape[1:])
    for run in terms.split(math.ceil(len(terms) / _MOST_STEPS)):
        total += aten.sum.dim_IntList(run, [0])
    return total.view([1 if a in axes else n for a, n in enumerate(x.shape)]) if keepdim else total


def _mean(x: Tensor, dim: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    total = _sum(x, dim, keepdim)
    return total / (x.numel() // total.numel())


def _product(a: Tensor, b: Tensor) -> Tensor:
    step = math.ceil(a.shape[-1] / _MOST_STEPS)
    multiply = torch.mul if step == 1 else torch.bmm if a.dim() == 3 else torch.mm
    total = a.new_zeros(*a.shape[:-1], b.shape[-1])
    for left, right in zip(a.split(step, -1), b.split(step, -2), strict=True):
        total += multiply(left, right)
    return total


def _running_sum(x: Tensor, dim: int) -> Tensor:
    runs = [run.cumsum(dim) for run in x.split(math.ceil(x.shape[dim] / _MOST_STEPS), dim)]
    for before, run in itertools.pairwise(runs):
        run += before.narrow(dim, -1, 1)
    return torch.cat(runs, dim)


_SUMS: dict[Any, Callable[..., Tensor]] = {
    aten.sum.default: _sum,
    aten.sum.dim_IntList: _sum,
    aten.mean.default: _mean,
    aten.mean.dim: _mean,
    aten.mm.default: _product,
    aten.bmm.default: _product,
    aten.cumsum.default: _running_sum,
}
_HOLDERS_OF_SUMS = get_decompositions(
    [
        *(aten.addmm, aten.baddbmm, aten.mv, aten.dot, aten.linalg_vector_norm, aten.mse_loss),
        *(aten._softmax, aten._log_softmax, aten.logsumexp),
        *(aten._softmax_backward_data, aten._log_softmax_backward_data),
        aten.native_layer_norm_backward,
    ]
)


class InSequence(TorchDispatchMode):
    """Within the mode, the sums inside ops on f32 tensors add their terms one by one."""

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        tensors = [argument for argument in args if isinstance(argument, Tensor)]
        if kwargs.get("dtype") in (None, torch.float32) and all(
            t.dtype == torch.float32 and t.layout == torch.strided and t.dim() and t.numel()
            for t in tensors
        ):
            if op in _SUMS:
                return _SUMS[op](*args)
            if op in _HOLDERS_OF_SUMS:
                with self:
                    return _HOLDERS_OF_SUMS[op](*args, **kwargs)
        return op(*args, **kwargs)
