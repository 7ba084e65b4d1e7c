"""Scenarios of norms on one rank."""

import math

import torch
from torch.nn import functional

from pkb import _graphs
from pkb._accuracy import find_violation

KINDS = ("layer_norm", "rms_norm")


def large_mean(world):
    """The variance is not a difference of two large numbers, in a short row or a split one."""
    device = torch.cuda.current_device()
    row = torch.tensor([[10000.0, 10001, 10002, 10003]], device=device)
    expected = torch.tensor([[-1.34164, -0.44721, 0.44721, 1.34164]], device=device)
    # A long row's sum is rounded, and near 10000 an f32 mean has steps of 0.001.
    tolerances = {1: 1e-5, 1 << 18: 5e-3}
    graphs = [_graphs.norm("layer_norm", 1, 4 * repeats, "f32") for repeats in tolerances]
    for (repeats, tolerance), artifact in zip(tolerances.items(), world.start(graphs), strict=True):
        x = row.repeat(1, repeats)
        [y] = world.load(artifact)([x, torch.ones_like(x[0]), torch.zeros_like(x[0])])
        world.group.check()
        torch.testing.assert_close(y, expected.repeat(1, repeats), rtol=0, atol=tolerance)


def evaluate(kind, dtype, dy, *tensors):
    """Returns PyTorch's y, and the gradients of x and the vectors."""
    x, *vectors = inputs = [tensor.detach().to(dtype).requires_grad_() for tensor in tensors]
    y = getattr(functional, kind)(x, x.shape[1:], *vectors, eps=1e-5)
    return [y.detach(), *torch.autograd.grad(y, inputs, dy.to(dtype))]


def past_32_bits(world):
    """On over 2^32 elements, every row is as PyTorch computes it among a few."""
    rows, width, step = 1048577, 4096, 8192
    families = _graphs.norm, _graphs.norm_backward
    artifacts = iter(world.start([f(kind, rows, width) for kind in KINDS for f in families]))

    def draw(*shape):
        return torch.randn(shape, dtype=torch.bfloat16, device=world.group.device)

    x, dy, y, dx = (draw(rows, width) for _ in range(4))
    dy[-1] *= math.sqrt(rows)  # The last row then weighs as much in the sums as all the others.
    for kind in KINDS:
        vectors = [draw(width) for _ in range(1 + (kind == "layer_norm"))]
        gradients = [torch.full_like(vector, math.nan) for vector in vectors]
        world.load(next(artifacts))([x, *vectors], [y.fill_(math.nan)])
        world.load(next(artifacts))([dy, x, vectors[0]], [dx.fill_(math.nan), *gradients])
        world.group.check()

        sums = [0] * len(vectors)
        for first in range(0, rows, step):
            piece = slice(first, first + step)
            arguments = dy[piece], x[piece], *vectors
            truths, baselines = (evaluate(kind, to, *arguments) for to in (torch.float64, x.dtype))
            for index, (name, result) in enumerate({"y": y, "dx": dx}.items()):
                violation = find_violation(result[piece], truths[index], baselines[index])
                assert not violation, f"{name} of {kind}, from row {first}: {violation}"
            sums = [so_far + part for so_far, part in zip(sums, truths[2:], strict=True)]
        for gradient, truth in zip(gradients, sums, strict=True):
            violation = find_violation(gradient, truth, truth.to(x.dtype))
            assert not violation, f"a vector's gradient in {kind}: {violation}"
