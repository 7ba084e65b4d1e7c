"""Special values, numbers that change, kernels that only CUDA has, and ops that are refused."""

import math
import subprocess

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import pkb
from pkb._builder import Graph
from pkb._tools import bin_dir

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_special_values_follow_pytorch():
    def program(x, y):
        return [
            [x.maximum(y), x.minimum(y), x.fmax(y), x.clamp(-1, 1), x.clamp(max=y), x.relu()],
            [x // y, x % y, x.atan2(y), x.hypot(y), x.asinh(), x.sinh(), x.sigmoid(), x.sign()],
            [x.isnan(), x.isinf(), x.isfinite(), x.nan_to_num(), x != y, x >= y, x.bool()],
            [x.max(1), x.argmin(1), y.argmax(1), x.sort(stable=True), x.cummax(1)],
            [x[:, :-1].logsumexp(1), y.logsumexp(1), x.median(1)[0], x[:, :-1].signbit()],
            [
                x.to(torch.float16),
                x.to(torch.float8_e5m2).float(),
                x.to(torch.float8_e4m3fn).float(),
            ],
            torch.addmm(x, torch.ones_like(x), torch.ones_like(x), beta=0),
        ]

    x = torch.tensor([0.0, -0.0, 1.5, -7.0, 500.0, 1e30, math.inf, -math.inf, math.nan]).repeat(
        9, 1
    )
    y = x.t().contiguous()
    assert_close(pkb.compile(program, strict=True)(x, y), program(x, y), equal_nan=True)


def test_numbers_are_not_rounded_and_may_change():
    def program(x, i, number, count):
        return [
            [x * number, x + number, x / number, x.add(x.flip(0), alpha=number), x > number],
            [x.addcmul(x, x, value=number), x.lerp(x.flip(0), number), x.clamp(max=number)],
            [x.masked_fill(i > 3, number), torch.full_like(x, number), i * number, i + count],
            torch._foreach_mul([x, x.t()], number),
        ]

    x, i = torch.randn(8, 32).bfloat16(), torch.randint(9, (8, 32))
    compiled = pkb.compile(program, strict=True)
    for number, count in ((0.1, 2), (0.7, 3), (1.003, 5), (-0.31, -4)):
        ours = compiled(x, i, number, count)
        assert_close(
            ours[0][:3], [op(x.float(), number).bfloat16() for op in _SCALED], rtol=0, atol=0
        )
        assert_close(ours, program(x, i, number, count), rtol=0.02, atol=0.02)


_SCALED = (torch.mul, torch.add, torch.div)


@pytest.mark.parametrize("kernel", ["flash", "efficient", "cudnn"])
def test_attention_kernels_of_cuda_are_written_out(kernel):
    op = getattr(aten, f"_scaled_dot_product_{kernel}_attention")
    extra = () if kernel == "flash" else (None, True)

    def program(attend, dy, *inputs):
        leaves = [x.detach().requires_grad_() for x in inputs]
        y = attend(*(x.transpose(1, 2) for x in leaves), is_causal=True, scale=0.3)
        return y.detach(), torch.autograd.grad(y, leaves, dy.transpose(1, 2))

    def attend(*inputs, **options):
        return op(*inputs, *extra, **options)[0]

    inputs = list(torch.randn(4, 2, 5, 3, 8))
    ours = pkb.compile(lambda *inputs: program(attend, *inputs), strict=True)(*inputs)
    assert_close(ours, program(F.scaled_dot_product_attention, *inputs))


def test_norm_gradients_use_the_statistics_that_they_are_given():
    def program(dy, x, mean, scale, weight):
        layer = aten.native_layer_norm_backward(
            dy, x, [16], mean, scale, weight, weight, [True] * 3
        )
        return layer, aten._fused_rms_norm_backward(dy, x, [16], scale, weight, [True, True])

    (dy, x), (mean, scale), weight = torch.randn(2, 4, 16), torch.randn(2, 4, 1), torch.randn(16)
    layer, rms = pkb.compile(program, strict=True)(dy, x, mean, scale, weight)
    expected = aten.native_layer_norm_backward(dy, x, [16], mean, scale, weight, weight, [True] * 3)
    assert_close(layer, expected)
    normal, weighted = x * scale, dy * weight
    dx = (weighted - normal * (weighted * normal).mean(1, keepdim=True)) * scale
    assert_close(rms, (dx, (dy * normal).sum(0)))


@pytest.mark.parametrize("column", [6, -7, 2**32])
def test_an_index_past_one_of_several_axes_fails(column):
    compiled = pkb.compile(lambda x, rows, columns: x[rows, columns], strict=True)
    with pytest.raises(pkb.Error, match="index"):
        compiled(torch.randn(4, 6), torch.tensor([1]), torch.tensor([column]))
        pkb.check()


def test_what_the_compiler_would_refuse_falls_back_alone():
    def program(x):
        whole = (x * 4).long()
        return (whole @ whole.t()).float().lgamma().exp()

    x, compiled = torch.rand(3, 3) / 2 + 0.25, pkb.compile(program)
    with pytest.warns(Warning, match="no product of matrices of torch.int64"):
        assert_close(compiled(x), program(x))
    assert compiled.report()["status"] == "partial"
    assert len(compiled.report()["fallback_ops"]) == 2


def test_a_line_stays_text():
    g = Graph("f")
    g.line = 'a "b"\\c\né.py:12'
    g.result(g.map("math.exp", g.argument([4], "i32", 'x"é')))
    done = subprocess.run([bin_dir() / "pkb-opt"], input=str(g), capture_output=True, text=True)
    assert done.stderr.startswith('a "b"\\c\né.py:12:0: error: ')
