"""GEMMs of 8-bit floats in PyTorch."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from pkb._accuracy import Pool
from pkb._bench.timing import Run
from pkb._bench.workload import Workload


def _multiply(x: Tensor, x_scales: Tensor, weight: Tensor, weight_scales: Tensor) -> list[Tensor]:
    return [torch._scaled_mm(x, weight.T, x_scales, weight_scales.T, out_dtype=torch.bfloat16)]


class ScaledGemm(Workload):
    """The peer adds up in f32, as we do: `use_fast_accum` computes something coarser."""

    uses_cublas = True

    def draw(self, arguments: Sequence[Tensor]) -> None:
        for elements, scales in zip(arguments[::2], arguments[1::2], strict=True):
            elements.copy_(torch.randn(elements.shape, device=elements.device))
            scales.uniform_(0.5, 2)

    def compare(
        self, arguments: Sequence[Tensor], results: Sequence[Tensor], pools: Sequence[Pool]
    ) -> None:
        x, x_scales, weight, weight_scales = (argument.double() for argument in arguments)
        truth = (x * x_scales) @ (weight * weight_scales).T
        pools[0].add(results[0], truth, *_multiply(*arguments))

    def list_peers(self, arguments: Sequence[Tensor]) -> dict[str, Run]:
        return {"scaled_mm": functools.partial(_multiply, *arguments)}
