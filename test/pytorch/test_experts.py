"""Grouped and scaled products, and examples/moe.py against the same layer in eager PyTorch."""

import itertools
import runpy
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.nn import functional

import pkb
from pkb._tools import ROOT
from pkb._verdict import find_violations

from . import harness

EXAMPLE = ROOT / "examples" / "moe.py"
ENDS = [[40, 40, 48], [0, 1, 48], [48, 48, 48]]


def whole_numbers(*shape):
    """Their sums of products are exact."""
    return torch.randint(-1, 2, shape, device=harness.device()).bfloat16()


def offsets(ends):
    return torch.tensor(ends, dtype=torch.int32, device=harness.device())


def forms():
    def multiply(x, w, dy, offs):
        return (
            torch._grouped_mm(x, w.transpose(1, 2), offs=offs),
            torch._grouped_mm(dy, w, offs=offs),
            torch._grouped_mm(dy.T, x, offs=offs),
            torch._grouped_mm(w, x.T, offs=offs),
            torch._grouped_mm(w, w.transpose(1, 2)),
        )

    fast = pkb.compile(multiply, strict=True)
    for ends in ENDS:
        x, w, dy = whole_numbers(48, 32), whole_numbers(3, 16, 32), whole_numbers(48, 16)
        runs = [*map(slice, [0, *ends], ends)]
        y = torch.cat([x[run] @ each.T for run, each in zip(runs, w, strict=True)])
        dx = torch.cat([dy[run] @ each for run, each in zip(runs, w, strict=True)])
        dw = torch.stack([dy[run].T @ x[run] for run in runs])
        expected = y, dx, dw, y.T, w @ w.transpose(1, 2)
        torch.testing.assert_close(fast(x, w, dy, offsets(ends)), expected, atol=0, rtol=0)
    assert fast.report()["compiles"] <= 1


def mlp(x, gate, up, down, scores, offs):
    g, u = (torch._grouped_mm(x, w.transpose(1, 2), offs=offs) for w in (gate, up))
    return torch._grouped_mm(functional.gelu(g) * u * scores, down.transpose(1, 2), offs=offs)


def mlp_inputs(ends):
    shapes = (48, 32), (3, 16, 32), (3, 16, 32), (3, 32, 16), (48, 1)
    tensors = [torch.randn(shape, device=harness.device()).bfloat16() / 2 for shape in shapes]
    return [*(x.requires_grad_() for x in tensors), offsets(ends)]


@mock.patch.dict("pkb._compiled._reports", clear=True)
def mlp_with_autograd(fast):
    for ends in ENDS:
        inputs = mlp_inputs(ends)
        ours, theirs = (
            (y := f(*inputs), *torch.autograd.grad(y, inputs[:5], torch.ones_like(y)))
            for f in (fast, mlp)
        )
        torch.testing.assert_close(ours, theirs, atol=0.1, rtol=0.03)
    forward, backward = (len(report["kernels"]) for report in pkb.reports())
    assert forward <= 2
    assert backward <= 4


def mlp_compiled():
    mlp_with_autograd(pkb.compile(mlp, strict=True))


def mlp_through_the_back_end():
    torch.compiler.reset()
    mlp_with_autograd(torch.compile(mlp, backend="pkb", options={"strict": True}))


def eight_bits(*shape):
    return whole_numbers(*shape).to(torch.float8_e4m3fn)


def powers_of_two(*shape):
    return 2.0 ** whole_numbers(*shape).float()


def scaled_products():
    x, w = eight_bits(32, 256), eight_bits(256, 256).T
    bias = whole_numbers(256)
    forms = [((), ()), ((32, 1), (1, 256)), ((32, 2), (2, 2))]
    for shapes, dtype in itertools.product(forms, (torch.bfloat16, torch.float32)):
        scales = [powers_of_two(*shape) for shape in shapes]
        a, b = (
            each.float()
            * functional.interpolate(torch.atleast_2d(by)[None, None], each.shape)[0, 0]
            for each, by in zip((x, w), scales, strict=True)
        )
        fast = pkb.compile(torch._scaled_mm, strict=True)
        assert torch.equal(fast(x, w, *scales, out_dtype=dtype), (a @ b).to(dtype))
        if dtype == bias.dtype:
            assert torch.equal(fast(x, w, *scales, bias, out_dtype=dtype), (a @ b + bias).to(dtype))


def scaled_groups():
    x, w = eight_bits(48, 32), eight_bits(3, 16, 32).transpose(1, 2)
    x_scales, w_scales = powers_of_two(48), powers_of_two(3, 16)
    a, b = x.float() * x_scales[:, None], w.float() * w_scales[:, None]
    fast = pkb.compile(torch._scaled_grouped_mm, strict=True)
    for ends in ENDS:
        runs = map(slice, [0, *ends], ends)
        expected = torch.cat([a[run] @ each for run, each in zip(runs, b, strict=True)])
        y = fast(x, w, x_scales, w_scales, offsets(ends), out_dtype=torch.bfloat16)
        assert torch.equal(y, expected.bfloat16())


def scaled_rows_of_a_mask():
    def multiply(x, mask, w, scales):
        x = x[mask]
        largest = x.abs().amax(1, keepdim=True).float()
        x = (x / largest).to(w.dtype)
        return torch._scaled_mm(x, w, largest, scales, out_dtype=torch.bfloat16)

    x = whole_numbers(48, 32) * powers_of_two(48, 1).bfloat16()
    mask, w, scales = whole_numbers(48) > 0, eight_bits(16, 32).T, powers_of_two(1, 16)
    expected = (x[mask].float() @ (w.float() * scales)).bfloat16()
    assert torch.equal(pkb.compile(multiply, strict=True)(x, mask, w, scales), expected)


@pytest.mark.parametrize("case", [scaled_products, scaled_groups, scaled_rows_of_a_mask])
def test_8_bit_floats(ranks, case):
    ranks(1).run(case)


def falling_offsets():
    fast = pkb.compile(mlp, strict=True)
    with pytest.raises(pkb.Error, match=r"`offs` of _grouped_mm.* must not be negative, fall, or"):
        fast(*mlp_inputs([16, 8, 48]))
        pkb.check()


def a_router_with_nan():
    fast = pkb.compile(lambda scores: scores.softmax(-1).topk(2).indices, strict=True)
    scores = torch.randn(5, 8, device=harness.device())
    expected = fast(scores)
    for value in torch.nan, -torch.inf:
        chosen = fast(scores.index_fill(0, offsets([3]).long(), value))
        assert len({*chosen[3].tolist()} & {*range(8)}) == 2
        assert torch.equal(chosen[[0, 1, 2, 4]], expected[[0, 1, 2, 4]])


@pytest.mark.parametrize("case", [forms, mlp_compiled, mlp_through_the_back_end, a_router_with_nan])
def test_one_rank(ranks, case):
    ranks(1).run(case)


def test_falling_offsets_fail_the_call(ranks):
    ranks(1, fresh=ranks.device_type == "cuda").run(falling_offsets)


def layer(is_skewed):
    example = runpy.run_path(str(EXAMPLE))

    def gradients(model, x):
        y = model(x)
        y.backward(x.detach())
        return y.detach(), [parameter.grad for parameter in model.parameters()]

    def make_inputs(trial):
        torch.manual_seed(100 * trial + dist.get_rank())
        model = example["Experts"](32, 2, 2, None).to(harness.device(), torch.bfloat16)
        x = torch.randn(40, 32, device=harness.device()).bfloat16()
        # Whole numbers far apart leave no doubt about a token's experts.
        experts = len(model.router.weight)
        keys = torch.rand(40, experts) - is_skewed * torch.arange(experts)
        x[:, :experts] = keys.argsort().argsort()
        model.router.weight.data.copy_(torch.eye(experts, 32))
        return [model, x.requires_grad_()]

    fast = pkb.compile(gradients, strict=True)
    assert find_violations(gradients, fast, make_inputs) == []
    kinds = [collective["kind"] for collective in fast.report()["collectives"]]
    assert kinds.count("ragged_all_to_all") == 4
    assert fast.report()["compiles"] <= 1


@pytest.mark.parametrize("is_skewed", [False, True])
def test_the_layer_and_its_gradients(ranks, is_skewed):
    ranks(3).run(layer, is_skewed)


def serve_without_tokens():
    """Rank 0 has no tokens, and rank 1 sends it all of its own. A graph has no empty tensor."""

    def exchange(rows, sent, received):
        result = rows.new_empty(sum(received), rows.shape[1])
        dist.all_to_all_single(result, rows, received, sent)
        return result

    def serve(x, owners):
        sent = torch.bincount(owners, minlength=2)
        dist.all_to_all_single(received := torch.empty_like(sent), sent)
        sent, received = sent.tolist(), received.tolist()
        return exchange(exchange(x, sent, received) * (dist.get_rank() + 2), received, sent)

    x = torch.randn(24 * dist.get_rank(), 128, device=harness.device())
    with pytest.warns(match="as it is written.*with no rows"):
        y = pkb.compile(serve)(x, x.new_zeros(len(x), dtype=torch.int64))
    assert torch.equal(y, 2 * x)
    return y.shape


def test_a_rank_with_no_tokens_serves_the_others(cpu_ranks):
    assert cpu_ranks(2).run(serve_without_tokens) == [(0, 128), (24, 128)]


def train(*flags):
    example = runpy.run_path(str(EXAMPLE))
    return [*example["train"](example["parse"](["--steps=20", *flags]), harness.device())]


def test_the_example_learns_as_it_does_in_pytorch(ranks):
    [eager, _], [ours, _] = ranks(2).run(train, "--eager"), ranks(2).run(train, "--capacity=300")
    assert ours[:5] == pytest.approx(eager[:5], rel=0.01)
    assert ours[-1] < 0.75 * ours[0]


def replay():
    example = runpy.run_path(str(EXAMPLE))
    model = example["Experts"](32, 2, 2, None).to(harness.device(), torch.bfloat16)
    fast = pkb.compile(model.requires_grad_(False), strict=True)
    x, graph = torch.randn(40, 32, device=harness.device()).bfloat16(), torch.cuda.CUDAGraph()
    fast(x)
    with torch.cuda.graph(graph):
        y = fast(x)
    for _ in range(5):
        x.normal_()
        graph.replay()
        assert torch.equal(y, fast(x))


@pytest.mark.gpu
def test_the_layer_replays_in_a_cuda_graph_with_new_routing(cuda_ranks):
    cuda_ranks(2).run(replay)
