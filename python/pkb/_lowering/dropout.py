"""Dropout as a function of one random seed and each element's index, so that it fuses.

PyTorch's generator draws the seed. Seeding, checkpoints and CUDA graphs therefore work as they do
for its own dropout, though the masks are others.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

# The key of Widynski's counter-based generator Squares. It is odd, and its digits are irregular.
_KEY = 0x58E4FD1B4CE32F6D

SEED = torch.ops.aten.randint.default

_library = torch.library.Library("pkb_random", "DEF")
_library.define("keeps(Tensor seed, SymInt[] shape, float p) -> Tensor")

keeps = torch.ops.pkb_random.keeps.default
"""A mask that is false with the probability `p`."""


def _upper_half(x: Tensor) -> Tensor:
    return (x >> 32) & 0xFFFFFFFF


def draw_at(counters: Tensor, p: float) -> Tensor:
    """All seeds share one sequence of 2^64 numbers. A counter is a seed plus an element's index."""
    x = y = counters * _KEY
    z = y + _KEY
    for term in y, z, y:
        x = x * x + term
        x = _upper_half(x) | (x << 32)
    return _upper_half(x * x + z) >= round(p * 2**32)


def draw_mask(seed: Tensor, shape: Sequence[int], p: float) -> Tensor:
    """Computes `keeps`."""
    columns = shape[-1] if shape else 1
    starts = torch.arange(math.prod(shape[:-1]), device=seed.device) * columns + seed
    return draw_at(starts[:, None] + torch.arange(columns, device=seed.device), p).view(shape)


_library.impl(keeps, draw_mask, "CompositeExplicitAutograd")
torch.library.register_fake(
    keeps, lambda seed, shape, _: seed.new_empty(shape, dtype=torch.bool), lib=_library
)


def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """Stands for `native_dropout`."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    mask = keeps(SEED(2**63 - 1, [], device=x.device), x.shape, p)
    return x * mask * (1 / (1 - p) if p < 1 else 0), mask
