"""Gives gloo the forms of collective that NCCL has, so that code for GPUs runs on CPUs.

The kernels are replaced at the bottom of the dispatcher, where no tracer sees the difference.
"""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def _find_gloo(boxed_group: Any) -> Any:
    return dist.ProcessGroup.unbox(boxed_group)._get_backend(torch.device("cpu"))


def _exchange(outputs: Sequence[Tensor], inputs: Sequence[Tensor], boxed_group: Any) -> Any:
    """An all-to-all of any sizes and types, as one of bytes. It has ended on return."""
    sizes = [[t.numel() * t.element_size() for t in side] for side in (outputs, inputs)]
    received, sent = (torch.empty(sum(side), dtype=torch.uint8) for side in sizes)
    for piece, tensor in zip(sent.split(sizes[1]), inputs, strict=True):
        piece.copy_(tensor.new_empty(tensor.shape).copy_(tensor).view(-1).view(torch.uint8))
    work = _find_gloo(boxed_group).alltoall_base(received, sent, *sizes, dist.AllToAllOptions())
    work.wait()
    for piece, tensor in zip(received.split(sizes[0]), outputs, strict=True):
        tensor.copy_(piece.clone().view(tensor.dtype).view(tensor.shape))
    return work.boxed()


def _all_to_all(outputs: list[Tensor], inputs: list[Tensor], group: Any, *_: Any) -> Any:
    return outputs, _exchange(outputs, inputs, group)


def _all_gather(outputs: list[list[Tensor]], inputs: list[Tensor], group: Any, *_: Any) -> Any:
    return outputs, _exchange(outputs[0], inputs * len(outputs[0]), group)


def _all_gather_into_tensor(output: Tensor, tensor: Tensor, group: Any, *_: Any) -> Any:
    """Gloo wants the pieces joined along the first axis, where NCCL only counts elements."""
    size = _find_gloo(group).size()
    pieces = output.view(size, *tensor.shape).unbind()
    return output, _exchange(pieces, [tensor] * size, group)


def _reduce(tensors: list[Tensor], group: Any, op: Any, root: int, *_: Any) -> Any:
    """Gloo leaves partial sums away from the root, where NCCL leaves the input."""
    gloo, options = _find_gloo(group), dist.ReduceOptions()
    options.rootRank, options.reduceOp = root, dist.ReduceOp.RedOpType(op.op())
    buffers = tensors if gloo.rank() == root else [tensor.clone() for tensor in tensors]
    work = gloo.reduce(buffers, options)
    work.wait()
    return work.boxed()


def _reduce_scatter_tensor(output: Tensor, tensor: Tensor, group: Any, op: Any, *_: Any) -> Any:
    """Gloo copies the result when it is waited for, and a dispatch mode would see only that."""
    gloo, options = _find_gloo(group), dist.AllreduceOptions()
    options.reduceOp = dist.ReduceOp.RedOpType(op.op())
    total = tensor.clone().view(gloo.size(), *output.shape)
    work = gloo.allreduce([total], options)
    work.wait()
    return output.copy_(total[gloo.rank()]), work.boxed()


def _reduce_scatter(outputs: list[Tensor], inputs: list[list[Tensor]], *rest: Any) -> Any:
    for place, piece in enumerate(inputs[0]):  # They may differ in size.
        total = piece.clone()
        work = _reduce([total], *rest[:2], place)
        if place == _find_gloo(rest[0]).rank():
            outputs[0].copy_(total.view_as(outputs[0]))
    return outputs, work


_KERNELS = {
    "alltoall_": _all_to_all,
    "allgather_": _all_gather,
    "_allgather_base_": _all_gather_into_tensor,
    "reduce_": _reduce,
    "reduce_scatter_": _reduce_scatter,
    "_reduce_scatter_base_": _reduce_scatter_tensor,
}


@contextlib.contextmanager
def completed() -> Iterator[None]:
    """Within the block, collectives on CPU tensors take what they take on a GPU."""
    with torch.library._scoped_library("c10d", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name, kernel in _KERNELS.items():
                library.impl(name, kernel, "CPU", allow_override=True)
        yield
