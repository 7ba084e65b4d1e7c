"""GEMMs in PyTorch, alone and with collectives."""

import functools
from collections.abc import Sequence

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory  # Defines torch.ops.symm_mem.
from torch import Tensor
from torch.nn import functional

from pkb._accuracy import Pool
from pkb._bench.cases import Case
from pkb._bench.timing import Run
from pkb._bench.workload import EPSILON, Workload


class _Plain:
    """cuBLAS and NCCL, one after the other. Weights are K x N."""

    def gemm(self, x: Tensor, weight: Tensor) -> Tensor:
        return x @ weight

    def ag_gemm(self, x: Tensor, *weights: Tensor) -> list[Tensor]:
        gathered = x.new_empty(x.shape[0] * dist.get_world_size(), x.shape[1])
        dist.all_gather_into_tensor(gathered, x)
        return [gathered @ weight for weight in weights]

    def gemm_rs(self, x: Tensor, weight: Tensor) -> Tensor:
        y = x.new_empty(x.shape[0] // dist.get_world_size(), weight.shape[1])
        dist.reduce_scatter_tensor(y, x @ weight)
        return y

    def gemm_ar(self, x: Tensor, weight: Tensor) -> Tensor:
        y = x @ weight
        dist.all_reduce(y)
        return y

    def run(self, case: Case, arguments: Sequence[Tensor]) -> Tensor:
        if case.kind == "tp_mlp":
            x, w_norm, w_gate, w_up, w_down = arguments
            normed = functional.rms_norm(x, w_norm.shape, w_norm, eps=EPSILON)
            gate, up = self.ag_gemm(normed, w_gate.T, w_up.T)
            return x + self.gemm_rs(functional.silu(gate) * up, w_down.T)
        operands = [t.T if c == "t" else t for t, c in zip(arguments, case.layout, strict=True)]
        if case.kind == "ag_gemm":
            return self.ag_gemm(*operands)[0]
        return getattr(self, case.kind)(*operands)


class _AsyncTp(_Plain):
    """PyTorch's asynchronous tensor parallelism, which has no all-reduce."""

    def ag_gemm(self, x: Tensor, *weights: Tensor) -> list[Tensor]:
        name = dist.group.WORLD.group_name
        fused = torch.ops.symm_mem.fused_all_gather_matmul
        return list(fused(x, list(weights), 0, name, return_A=False)[1])

    def gemm_rs(self, x: Tensor, weight: Tensor) -> Tensor:
        name = dist.group.WORLD.group_name
        return torch.ops.symm_mem.fused_matmul_reduce_scatter(x, weight, "sum", 0, name)


class _CublasLt(_Plain):
    """cuBLAS's other interface, which sometimes picks another kernel."""

    def gemm(self, x: Tensor, weight: Tensor) -> Tensor:
        usual = torch.backends.cuda.preferred_blas_library()
        torch.backends.cuda.preferred_blas_library("cublaslt")
        try:
            return x @ weight
        finally:
            torch.backends.cuda.preferred_blas_library(usual)


class Gemms(Workload):
    uses_cublas = True

    def draw(self, arguments: Sequence[Tensor]) -> None:
        """Scales the weights as a model does, so that no term of a sum drowns the others."""
        x, *weights = arguments
        x.normal_()
        for weight in weights:
            if weight.dim() == 1:
                weight.normal_(1, 0.1)
            else:
                weight.normal_(0, weight.shape[-1] ** -0.5)

    def compare(
        self, arguments: Sequence[Tensor], results: Sequence[Tensor], pools: Sequence[Pool]
    ) -> None:
        truth = _Plain().run(self.case, [argument.double() for argument in arguments])
        pools[0].add(results[0], truth, _Plain().run(self.case, arguments))

    def list_peers(self, arguments: Sequence[Tensor]) -> dict[str, Run]:
        peers: dict[str, _Plain] = {}
        if self.case.group == "gemm":
            peers = {"cublas": _Plain(), "cublaslt": _CublasLt()}
        elif self.case.group not in ("paced", "random"):
            peers = {"cublas+nccl": _Plain()}
            if self.case.kind != "gemm_ar":
                peers["async_tp"] = _AsyncTp()
        return {n: functools.partial(peer.run, self.case, arguments) for n, peer in peers.items()}

    def make_floor(self, arguments: Sequence[Tensor]) -> Run | None:
        """Returns one rank's GEMMs alone, on random operands that are already in place."""
        if self.case.world == 1 or self.case.group == "random":
            return None
        weights = [argument for argument in arguments[1:] if argument.dim() == 2]
        operands = [(w.new_empty(self.case.sizes[0], w.shape[1]).normal_(), w.T) for w in weights]
        return lambda: [x @ weight for x, weight in operands]
