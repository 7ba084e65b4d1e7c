"""Interpolation and its gradients, against eager PyTorch."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import pkb
from pkb._verdict import find_violations

from . import harness

LINES, IMAGES, VOLUMES = (3, 4, 23), (2, 3, 7, 10), (1, 3, 4, 5, 6)

LINEAR = [
    (LINES, {"mode": "linear", "scale_factor": 2.7}),
    (LINES, {"mode": "linear", "size": 1, "align_corners": True}),
    (IMAGES, {"mode": "bilinear", "size": (17, 4), "align_corners": True}),
    (IMAGES, {"mode": "bilinear", "scale_factor": (0.6, 1.55), "recompute_scale_factor": True}),
    (VOLUMES, {"mode": "trilinear", "scale_factor": (2, 1, 0.7)}),
]
REPEATING = [
    (IMAGES, {"mode": "nearest", "scale_factor": 2}),
    (VOLUMES, {"mode": "nearest-exact", "size": (12, 5, 12)}),
]
NEAREST = [
    (LINES, {"scale_factor": 1.7}),
    # Rounding decides some neighbours at these sizes.
    ((1, 2, 14, 26), {"size": (46, 22)}),
    ((1, 2, 2, 26), {"size": (82, 11)}),
    (VOLUMES, {"scale_factor": (0.5, 2.5, 1.4)}),
]


def make_inputs(cases, dtype, has_channels_last, seed):
    generator = torch.Generator().manual_seed(seed)
    inputs = []
    for shape, options in cases:
        x = torch.randn(shape, generator=generator)
        pair = x, torch.randn(F.interpolate(x, **options).shape, generator=generator)
        if has_channels_last:
            pair = (each.movedim(1, -1).contiguous().movedim(-1, 1) for each in pair)
        inputs.append([each.to(harness.device(), dtype) for each in pair])
    return inputs


def violations_of(cases, dtype, has_channels_last):
    def program(*inputs):
        results = []
        for (_, options), (x, dy) in zip(cases, inputs, strict=True):
            leaf = x.detach().requires_grad_()
            y = F.interpolate(leaf, **options)
            results.append([y.detach(), torch.autograd.grad(y, leaf, dy)])
        return results

    inputs = partial(make_inputs, cases, dtype, has_channels_last)
    return find_violations(program, pkb.compile(program, strict=True), inputs)


@pytest.mark.parametrize(
    ("dtype", "has_channels_last"), [(torch.float32, False), (torch.bfloat16, True)]
)
def test_interpolation_meets_the_accuracy_rule(ranks, dtype, has_channels_last):
    assert ranks(1).run(violations_of, LINEAR + REPEATING, dtype, has_channels_last) == [[]]


def check_neighbours(mode):
    def program(*inputs):
        return [F.interpolate(x, mode=mode, **o) for x, (_, o) in zip(inputs, NEAREST, strict=True)]

    inputs = [torch.randn(shape, device=harness.device()) for shape, _ in NEAREST]
    ours = pkb.compile(program, strict=True)(*inputs)
    torch.testing.assert_close(ours, program(*inputs), rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_the_neighbours_are_those_of_pytorch(ranks, mode):
    ranks(1).run(check_neighbours, mode)


def test_a_factor_that_kernels_read_differently_stays_in_pytorch():
    x, compiled = torch.randn(IMAGES), pkb.compile(lambda x: F.interpolate(x, scale_factor=2.09))
    with pytest.warns(UserWarning, match="kernels differ"):
        assert torch.equal(compiled(x), F.interpolate(x, scale_factor=2.09))
    assert compiled.report()["status"] == "partial"
