"""Lone collectives in PyTorch, and the all-reduce that a residual and an RMSNorm follow."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory  # Defines torch.ops.symm_mem.
from torch import Tensor
from torch.nn import functional

from pkb._accuracy import Pool
from pkb._bench.cases import Case
from pkb._bench.timing import Run
from pkb._bench.workload import EPSILON, Function, Workload, compile_with_inductor
from pkb._runtime import DTYPES

Exchange = Callable[[Tensor], Tensor]

_symm_mem = torch.ops.symm_mem


def _group_name() -> str:
    return str(dist.group.WORLD.group_name)


def _nccl_all_reduce(x: Tensor) -> Tensor:
    """Works in place, which spares the peer a copy."""
    dist.all_reduce(x)
    return x


def _nccl_all_gather(x: Tensor) -> Tensor:
    y = x.new_empty(len(x) * dist.get_world_size())
    dist.all_gather_into_tensor(y, x)
    return y


def _nccl_reduce_scatter(x: Tensor) -> Tensor:
    y = x.new_empty(len(x) // dist.get_world_size())
    dist.reduce_scatter_tensor(y, x)
    return y


def _nccl_all_to_all(x: Tensor) -> Tensor:
    y = torch.empty_like(x)
    dist.all_to_all_single(y, x)
    return y


@functools.cache
def _allocate_symmetric(size: int, dtype: torch.dtype) -> tuple[Tensor, Any]:
    """Returns a buffer that the peers can read, and its handle. Neither is ever freed."""
    memory = torch._C._distributed_c10d._SymmetricMemory
    device = torch.device("cuda", torch.cuda.current_device())
    buffer = memory.empty_strided_p2p((size,), [1], dtype, device, _group_name())
    return buffer, memory.rendezvous(buffer)


def _symmetric_like(x: Tensor) -> Tensor:
    return _allocate_symmetric(x.numel(), x.dtype)[0].view(x.shape)


def _one_shot(x: Tensor) -> Tensor:
    return _symm_mem.one_shot_all_reduce_copy(_symmetric_like(x), x, "sum", _group_name())


def _two_shot(x: Tensor) -> Tensor:
    y = torch.empty_like(x)
    return _symm_mem.two_shot_all_reduce_out(_symmetric_like(x).copy_(x), "sum", _group_name(), y)


def _two_shot_in_place(x: Tensor) -> Tensor:
    """Leaves the sum in the symmetric buffer, which will do if a norm reads it next."""
    return _symm_mem.two_shot_all_reduce_(_symmetric_like(x).copy_(x), "sum", _group_name())


def _one_shot_reduce_scatter(x: Tensor) -> Tensor:
    y = x.new_empty(len(x) // dist.get_world_size())
    return _symm_mem.reduce_scatter_out(_symmetric_like(x).copy_(x), _group_name(), False, y)


def _low_contention_all_gather(x: Tensor) -> Tensor:
    y = _symm_mem._low_contention_all_gather(x, _group_name())
    return torch.ops._c10d_functional.wait_tensor(y)


def _low_contention_reduce_scatter(x: Tensor) -> Tensor:
    y = _symm_mem._low_contention_reduce_scatter(x, "sum", _group_name())
    return torch.ops._c10d_functional.wait_tensor(y)


def _pull(x: Tensor, size: int, offset: int) -> Tensor:
    """Joins the same run of every rank's x, in one kernel between two barriers."""
    buffer, handle = _allocate_symmetric(len(x), x.dtype)
    buffer.copy_(x)
    handle.barrier()
    ranks = range(dist.get_world_size())
    y = torch.cat([handle.get_buffer(rank, (size,), x.dtype, offset) for rank in ranks])
    handle.barrier()
    return y


def _pull_all_gather(x: Tensor) -> Tensor:
    return _pull(x, len(x), 0)


def _pull_all_to_all(x: Tensor) -> Tensor:
    size = len(x) // dist.get_world_size()
    return _pull(x, size, size * dist.get_rank())


_ALL_REDUCES: dict[str, Exchange] = {
    "nccl": _nccl_all_reduce,
    "one_shot": _one_shot,
    "two_shot": _two_shot,
}
_PEERS: dict[str, dict[str, Exchange]] = {
    "all_reduce": _ALL_REDUCES,
    "allreduce_rmsnorm": {**_ALL_REDUCES, "two_shot_in_place": _two_shot_in_place},
    "all_gather": {
        "nccl": _nccl_all_gather,
        "pull": _pull_all_gather,
        "low_contention": _low_contention_all_gather,
    },
    "reduce_scatter": {
        "nccl": _nccl_reduce_scatter,
        "one_shot": _one_shot_reduce_scatter,
        "low_contention": _low_contention_reduce_scatter,
    },
    "all_to_all": {"nccl": _nccl_all_to_all, "pull": _pull_all_to_all},
}


def _keep(y: Tensor) -> Sequence[Tensor]:
    return [y]


def _add_and_norm(total: Tensor, residual: Tensor, weight: Tensor) -> Sequence[Tensor]:
    new_residual = total + residual
    return [functional.rms_norm(new_residual, weight.shape, weight, EPSILON), new_residual]


class Collective(Workload):
    """The first argument travels. Any others are replicated, and belong to the norm."""

    eager_peers = ("nccl",)

    def __init__(self, case: Case, skipped_peers: Sequence[str]) -> None:
        super().__init__(case, skipped_peers)
        # The ranks start a sample tens of microseconds apart, which one short call would not hide.
        size = math.prod(case.sizes) * DTYPES[case.dtype].itemsize
        self.calls_per_sample = 20 if size < 16 << 20 else 2
        self._exchanges = _PEERS[case.kind]
        self._finish: Function = _add_and_norm if case.kind == "allreduce_rmsnorm" else _keep
        self._compiled_finish = self._finish
        if self._finish is not _keep and self._exchanges.keys() - set(skipped_peers):
            types = [(v.dims, DTYPES[v.dtype]) for v in case.graph().arguments.values()]
            self._compiled_finish = compile_with_inductor(self._finish, types)

    def draw(self, arguments: Sequence[Tensor]) -> None:
        for argument in arguments:
            argument.normal_()
        for replicated in arguments[1:]:
            dist.broadcast(replicated, 0)

    def compare(
        self, arguments: Sequence[Tensor], results: Sequence[Tensor], pools: Sequence[Pool]
    ) -> None:
        def evaluate(x: Tensor, *others: Tensor) -> Sequence[Tensor]:
            return self._finish(self._exchanges["nccl"](x.clone()), *others)

        baselines = evaluate(*arguments)
        if self.case.kind in ("all_gather", "all_to_all"):
            pools[0].add_moved(results[0], baselines[0])
            return
        truths = evaluate(*(argument.double() for argument in arguments))
        for pool, *tensors in zip(pools, results, truths, baselines, strict=True):
            pool.add(*tensors)

    def list_peers(self, arguments: Sequence[Tensor]) -> dict[str, Run]:
        def run(exchange: Exchange, x: Tensor) -> Sequence[Tensor]:
            return self._compiled_finish(exchange(x), *arguments[1:])

        # Each has an input of its own, since one overwrites it.
        return {
            name: functools.partial(run, exchange, arguments[0].clone())
            for name, exchange in self._exchanges.items()
        }
