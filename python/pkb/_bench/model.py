"""The block of examples/llama.py under torch.compile: a step of training, and one of decoding."""

import abc
import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed._symmetric_memory import enable_symm_mem_for_group
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import parallelize_module

from pkb._accuracy import Pool
from pkb._bench.cases import OURS, Case
from pkb._bench.timing import Run
from pkb._bench.workload import Workload
from pkb._tools import import_example

_llama = import_example("llama")

_SETTINGS: dict[str, dict[str, Any]] = {
    OURS: {"backend": "pkb", "options": {"strict": True}},
    "inductor": {},
    "async_tp": {"options": {"_micro_pipeline_tp": True}},
}


def _local(x: Tensor) -> Tensor:
    return (x.to_local() if isinstance(x, DTensor) else x).detach()


class Model(Workload):
    """Ours is a function in PyTorch too, so the workload owns the block and makes the arguments."""

    uses_cublas = True
    peers: Sequence[str]

    def __init__(self, case: Case, skipped_peers: Sequence[str]) -> None:
        super().__init__(case, skipped_peers)
        torch.compiler.reset()
        self.device = torch.device("cuda" if "nccl" in dist.get_backend_config() else "cpu")
        with self.device:
            self._block = self._make_block().bfloat16()

    @abc.abstractmethod
    def _make_block(self) -> nn.Module: ...

    @abc.abstractmethod
    def make_arguments(self) -> list[Tensor]: ...

    @abc.abstractmethod
    def _step(self, prepare: Callable[[Any], Any], block: nn.Module) -> Callable[..., list[Tensor]]:
        """`prepare` compiles a function. What a step changes in place is among its results."""

    def _make_angles(self, tokens: int) -> Tensor:
        return _llama.make_angles(tokens, self.case.heads()[2]).to(self.device, torch.bfloat16)

    def compile(self, name: str, arguments: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
        prepare = functools.partial(torch.compile, fullgraph=True, dynamic=False, **_SETTINGS[name])
        return functools.partial(self._step(prepare, self._block), *arguments)

    def list_peers(self, arguments: Sequence[Tensor]) -> dict[str, Run]:
        return {name: self.compile(name, arguments) for name in self.peers}

    def draw(self, arguments: Sequence[Tensor]) -> None:
        """The last argument holds the angles."""
        for x in filter(torch.is_floating_point, arguments[:-1]):
            x.detach().normal_()

    def compare(
        self, arguments: Sequence[Tensor], results: Sequence[Tensor], pools: Sequence[Pool]
    ) -> None:
        """`arguments` are as they were before the call."""

        def evaluate(dtype: torch.dtype) -> list[Tensor]:
            copies = (x.to(dtype, copy=True) if x.is_floating_point() else x for x in arguments)
            return self._step(lambda eager: eager, copy.deepcopy(self._block).to(dtype))(*copies)

        answers = results, evaluate(torch.float64), evaluate(torch.bfloat16)
        for pool, *tensors in zip(pools, *answers, strict=True):
            pool.add(*tensors)

    def count_held_bytes(self, arguments: Sequence[Tensor]) -> int:
        return sum(_local(x).nbytes for x in (*arguments, *self._block.parameters()))


class Train(Model):
    """Forward and backward, with tensor and sequence parallelism."""

    peers = "inductor", "async_tp"

    def _make_block(self) -> nn.Module:
        # Ranks must draw the same weights for the norms.
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            block = _llama.Block(_llama.Sizes(*self.case.sizes[2:], *self.case.heads()))
        mesh = init_device_mesh(self.device.type, (self.case.world,))
        if self.device.type == "cuda":
            # Without this, Inductor silently leaves async TP off.
            enable_symm_mem_for_group(mesh.get_group().group_name)
        return parallelize_module(block, mesh, _llama.BLOCK_PLAN, src_data_rank=None)

    def make_arguments(self) -> list[Tensor]:
        batch, tokens, width, _ = self.case.sizes
        angles = self._make_angles(tokens)
        x, dy = (angles.new_empty(batch, tokens // self.case.world, width) for _ in range(2))
        return [x, dy, angles]

    def _step(self, prepare: Callable[[Any], Any], block: nn.Module) -> Callable[..., list[Tensor]]:
        forward = prepare(block)

        def step(x: Tensor, dy: Tensor, angles: Tensor) -> list[Tensor]:
            x = x.detach().requires_grad_()
            y = forward(x, angles)
            # A limit on cuBLAS's SMs holds for one thread.
            with torch.autograd.set_multithreading_enabled(False):
                return [*map(_local, (y, *torch.autograd.grad(y, [x, *block.parameters()], dy)))]

        return step


class Decode(Model):
    """One token for each sequence, with tensor parallelism. The caches are nearly full."""

    peers = ("inductor",)
    calls_per_sample = 10

    def _make_block(self) -> nn.Module:
        (width, inner), (heads, key_heads, size) = self.case.sizes[2:], self.case.heads()
        shares = (count // self.case.world for count in (inner, heads, key_heads))
        return _llama.Block(_llama.Sizes(width, *shares, size))

    def make_arguments(self) -> list[Tensor]:
        (batch, tokens, width, _), (_, key_heads, size) = self.case.sizes, self.case.heads()
        angles = self._make_angles(tokens)
        cache = (angles.new_empty(batch, key_heads // self.case.world, tokens, size) for _ in "kv")
        positions = tokens - 1 - torch.arange(batch, device=self.device) % min(tokens, 16)
        return [angles.new_empty(batch, 1, width), *cache, positions, angles]

    def _step(self, prepare: Callable[[Any], Any], block: nn.Module) -> Callable[..., list[Tensor]]:
        decode = torch.no_grad()(prepare(_llama.decode))
        return lambda x, keys, values, *rest: [
            decode(block, x, (keys, values), *rest),
            keys,
            values,
        ]
