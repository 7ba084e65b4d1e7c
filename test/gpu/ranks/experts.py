"""Scenarios of experts."""

import math

import torch

from pkb import _expert_graphs
from pkb._accuracy import find_violation


def past_32_bits(world):
    """All rows are in the last group, whose matrix starts past element 2^31 of the weights."""
    groups, rows, width, device = 129, 200, 4096, torch.cuda.current_device()
    passes = _expert_graphs.PASSES
    graphs = [_expert_graphs.grouped_gemm(kind, groups, rows, width, width) for kind in passes]
    forward, input_gradient, weight_gradient = map(world.load, world.start(graphs))

    def draw(*shape):
        return torch.randn(shape, dtype=torch.bfloat16, device=device)

    def check(result, a, b):
        world.group.check()
        violation = find_violation(result, a.double() @ b.double(), a @ b)
        assert not violation, violation

    sizes = torch.tensor([0] * (groups - 1) + [rows], dtype=torch.int32, device=device)
    x, dy, weights = draw(rows, width), draw(rows, width), draw(groups, width, width)
    check(*forward([sizes, x, weights]), x, weights[-1].T)
    check(*input_gradient([sizes, dy, weights]), dy, weights[-1])
    weight_gradient([sizes, dy, x], [weights.fill_(math.nan)])
    check(weights[-1], dy.T, x)
    assert not weights[:-1].any()
