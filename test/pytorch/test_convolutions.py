"""Convolutions and their gradients, against eager PyTorch."""

from functools import partial

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F

import pkb
from pkb._verdict import find_violations

from . import harness

bf16, f32 = torch.bfloat16, torch.float32

# The op, the shapes of x and the weight, and the options.
DEPTHWISE = [
    (F.conv1d, (2, 6, 23), (6, 1, 4), {"groups": 6, "padding": 3}),
    (F.conv1d, (2, 5, 24), (15, 1, 3), {"groups": 5, "stride": 3, "dilation": 2, "padding": 5}),
    (F.conv2d, (2, 5, 7, 10), (5, 1, 3, 2), {"groups": 5, "stride": (2, 1), "padding": (1, 0)}),
    (F.conv3d, (1, 4, 4, 5, 7), (8, 1, 2, 1, 2), {"groups": 4, "dilation": 2, "padding": 1}),
    (F.conv_transpose1d, (2, 8, 9), (8, 1, 3), {"groups": 4, "stride": 2, "output_padding": 1}),
]
GEMMS = [
    (F.conv2d, (2, 9, 5, 7), (12, 9, 1, 1), {}),
    (F.conv2d, (2, 7, 6, 9), (10, 7, 1, 1), {"stride": (2, 3), "padding": 1}),
    (F.conv2d, (2, 3, 9, 14), (16, 3, 2, 4), {"stride": (2, 4)}),
    (F.conv3d, (1, 3, 4, 5, 6), (8, 3, 2, 1, 3), {"stride": (2, 1, 3), "padding": (1, 0, 0)}),
    (F.conv_transpose2d, (2, 6, 3, 5), (6, 5, 2, 2), {"stride": 2, "padding": (0, 1)}),
]
DENSE = [
    (F.conv1d, (2, 6, 23), (5, 6, 4), {"padding": 3, "stride": 2}),
    (F.conv2d, (2, 9, 8, 11), (12, 9, 3, 3), {"padding": 1}),
    (F.conv2d, (1, 4, 3, 14), (6, 4, 3, 2), {"stride": (5, 3), "dilation": (1, 2)}),
    (F.conv3d, (1, 3, 4, 5, 6), (8, 3, 1, 3, 2), {"dilation": (9, 1, 2), "padding": (0, 4, 1)}),
]


def forward(cases, *operands):
    pairs = zip(cases, operands, strict=True)
    return [convolve(*inputs, **options) for (convolve, *_, options), (_, *inputs) in pairs]


def with_gradients(cases, *operands):
    results = []
    for (convolve, *_, options), (dy, *inputs) in zip(cases, operands, strict=True):
        leaves = [x.detach().requires_grad_() for x in inputs]
        y = convolve(*leaves, **options)
        results.append([y.detach(), torch.autograd.grad(y, leaves, dy)])
    return results


def make_operands(cases, dtype, has_channels_last, seed):
    """Small whole numbers, for which TF32 and every order of summation are exact."""
    generator = torch.Generator().manual_seed(seed)

    def random(shape):
        x = torch.randint(-2, 3, shape, generator=generator).to(harness.device(), dtype)
        return (
            x.movedim(1, -1).contiguous().movedim(-1, 1) if has_channels_last and x.ndim > 1 else x
        )

    operands = []
    for convolve, x, weight, options in cases:
        y = convolve(torch.empty(x), torch.empty(weight), **options).shape
        operands.append([*map(random, (y, x, weight, y[1:2]))])
    return operands


def check_exactly(function, cases, dtype, has_channels_last):
    operands = make_operands(cases, dtype, has_channels_last, 0)
    program = partial(function, cases)
    expected = program(*([x.cpu().double() for x in each] for each in operands))
    ours = pkb.compile(program, strict=True)(*operands)
    torch.testing.assert_close(
        ours, expected, rtol=0, atol=0, check_dtype=False, check_device=False
    )


@pytest.mark.parametrize(
    ("function", "cases"),
    [(with_gradients, DEPTHWISE), (with_gradients, GEMMS), (forward, DENSE)],
    ids=["depthwise", "gemms", "dense"],
)
@pytest.mark.parametrize(("dtype", "has_channels_last"), [(bf16, False), (f32, True)])
def test_each_tap_meets_its_element(ranks, function, cases, dtype, has_channels_last):
    ranks(1).run(check_exactly, function, cases, dtype, has_channels_last)


def violations_of_a_split_sequence():
    def block(x, taps, bias, mix):
        """Each rank needs the end of the part before its own."""
        ends = x.new_empty(dist.get_world_size(), *x.shape[:2], 4)
        dist.all_gather_into_tensor(ends.flatten(0, 1), x[..., -4:].contiguous())
        before = ends[dist.get_rank() - 1] * (dist.get_rank() > 0)
        filtered = F.conv1d(torch.cat([before, x], -1), taps, bias, groups=x.shape[1])
        return filtered, F.conv1d(x, mix, bias)

    def make_inputs(seed):
        generator = torch.Generator().manual_seed(2 * seed + dist.get_rank())
        shapes = (2, 16, 37), (16, 1, 5), (16,), (16, 16, 1)
        return [torch.randn(s, generator=generator).to(harness.device(), bf16) for s in shapes]

    return find_violations(block, pkb.compile(block, strict=True), make_inputs)


def test_convolutions_meet_the_accuracy_rule(ranks):
    assert ranks(2).run(violations_of_a_split_sequence) == [[], []]


@pytest.mark.parametrize(
    ("x", "weight", "dtype", "cause"),
    [
        ((1, 3, 2**16), (128, 3, 3), bf16, "few channels"),
        ((1, 2, 600), (2, 2, 513), f32, "over 512 taps"),
        ((2, 4, 70), (4, 2, 1), f32, "only if it is depthwise"),
        ((2, 4, 70), (4, 1, 65), f32, "65 taps"),
        ((1, 64, 8192), (64, 1, 11), f32, "11 taps"),
        ((1, 512, 2048), (512, 512, 1), f32, "large convolution of f32"),
        ((1, 8192, 2), (4, 8192, 1), bf16, "long sums"),
    ],
)
def test_other_convolutions_stay_in_pytorch(x, weight, dtype, cause):
    convolve = partial(F.conv1d, groups=x[1] // weight[1])
    inputs, compiled = [torch.randn(s, dtype=dtype) for s in (x, weight)], pkb.compile(convolve)
    with pytest.warns(UserWarning, match=cause):
        assert torch.equal(compiled(*inputs), convolve(*inputs))
    assert compiled.report()["fallback_ops"] == ["aten.convolution.default"]
