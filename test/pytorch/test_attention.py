"""Attention that is too large to be written out, as `pkb.attention`.

The tests lower that size to nothing.
"""

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

import pkb
from pkb._lowering.attention import written_out
from pkb._verdict import find_violations

from . import harness

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def _nothing_is_small(monkeypatch):
    monkeypatch.setattr(written_out, "_MAX_SCORES", 0)


def make_inputs(size, seed=0, dtype=torch.bfloat16):
    """dy, the query, the key and the value, with tokens outside heads as a projection has them."""
    generator = torch.Generator().manual_seed(seed)
    return [
        *torch.randn(4, 2, 70, 4, size, generator=generator)
        .to(harness.device(), dtype)
        .transpose(2, 3)
    ]


def with_gradients(attend):
    def program(dy, *inputs):
        leaves = [x.detach().requires_grad_() for x in inputs]
        y = attend(*leaves)
        return y.detach(), torch.autograd.grad(y, leaves, dy)

    return program


def grouped(q, k, v):
    return F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], is_causal=True, enable_gqa=True)


def windowed(q, k, v):
    """Its first queries see nothing."""
    distance = torch.arange(70, device=q.device)[:, None] - torch.arange(50, device=q.device)
    mask = (distance > 2) & (distance < 40)
    return F.scaled_dot_product_attention(q, k[:, :, :50], v[:, :, :50], mask, scale=0.1)


def biased(q, k, v):
    bias = v.detach()[:, :1, None, :, 0]
    return F.scaled_dot_product_attention(q, k, v, bias.contiguous())


@pytest.mark.parametrize(("attend", "size"), [(grouped, 64), (windowed, 20), (biased, 72)])
def test_meets_the_accuracy_rule(attend, size):
    program = with_gradients(attend)
    compiled = pkb.compile(program, strict=True)
    assert find_violations(program, compiled, lambda seed: make_inputs(size, seed)) == []
    assert "pkb.attention_backward" in compiled.mlir()


def compare_with_doubles(kernel, most_scores):
    def attend(*heads):
        return F.scaled_dot_product_attention(*heads, is_causal=True)

    inputs = make_inputs(64, dtype=torch.float16)
    truth = with_gradients(attend)(*(x.double() for x in inputs))
    back_end = torch.compile(attend, backend="pkb", options={"strict": True})
    with pytest.MonkeyPatch.context() as patch, sdpa_kernel(getattr(SDPBackend, kernel)):
        patch.setattr(written_out, "_MAX_SCORES", most_scores)
        ours = with_gradients(back_end)(*inputs)
    torch.compiler.reset()
    assert_close(ours, truth, atol=0.005, rtol=0.005, check_dtype=False)


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
@pytest.mark.parametrize("most_scores", [0, 2**22])
def test_each_kernel_that_pytorch_may_choose(cuda_ranks, kernel, most_scores):
    cuda_ranks(1).run(compare_with_doubles, kernel, most_scores)


def measure_peak(tokens):
    """The bytes that a forward and a backward pass take beside their inputs."""
    compiled = pkb.compile(with_gradients(F.scaled_dot_product_attention), strict=True)
    inputs = torch.randn(4, 1, 16, tokens, 128, device="cuda", dtype=torch.bfloat16)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    compiled(*inputs)
    pkb.check()
    return torch.cuda.max_memory_allocated() - before + compiled.report()["workspace_bytes"]


@pytest.mark.gpu
def test_memory_follows_the_tokens(cuda_ranks):
    [short], [long] = (cuda_ranks(1).run(measure_peak, tokens) for tokens in (4096, 40960))
    print(f"{short / 2**20:.1f} MiB and {long / 2**20:.1f} MiB")
    assert long <= 10.1 * short


def test_a_later_backward_pass_and_the_back_end():
    dy, *heads = make_inputs(32, dtype=torch.float16)
    expected = with_gradients(grouped)(dy, *heads)
    back_end = torch.compile(grouped, backend="pkb", options={"strict": True})
    for compiled in pkb.compile(grouped, strict=True), back_end:
        assert_close(with_gradients(compiled)(dy, *heads), expected, atol=0.01, rtol=0.01)


@pytest.mark.parametrize("kernel", ["efficient", "cudnn", "flash"])
def test_the_kernels_of_cuda(kernel):
    op = getattr(aten, f"_scaled_dot_product_{kernel}_attention")
    options = () if kernel == "flash" else (None, True)
    compiled = pkb.compile(
        with_gradients(lambda *heads: op(*heads, *options, is_causal=True)[0]), strict=True
    )
    inputs = make_inputs(32, dtype=torch.float16)
    expected = with_gradients(lambda *x: F.scaled_dot_product_attention(*x, is_causal=True))
    assert_close(compiled(*inputs), expected(*inputs), atol=0.01, rtol=0.01)
    assert "pkb.attention_backward" in compiled.mlir()


@pytest.mark.parametrize(
    ("size", "dtype", "options", "cause"),
    [
        (16, torch.float32, {}, "16-bit floats"),
        (264, torch.bfloat16, {}, "at most 256"),
        (16, torch.bfloat16, {"scale": -1.0}, "scale above 0"),
    ],
)
def test_what_the_op_lacks_runs_in_pytorch(size, dtype, options, cause):
    def attend(*heads):
        return F.scaled_dot_product_attention(*heads, **options)

    compiled, heads = pkb.compile(attend), make_inputs(size, dtype=dtype)[1:]
    with pytest.warns(match=cause):
        assert torch.equal(compiled(*heads), attend(*heads))
    assert compiled.report()["status"] == "partial"


def within(bounds, q, k, v):
    """Tokens lie along the first axis, and two heads of the query share each of the key."""
    first, last = bounds.tolist()
    q, k, v = (x.unsqueeze(0).transpose(1, 2) for x in (q, k[first:last], v[first:last]))
    k, v = (x.repeat_interleave(2, dim=1) for x in (k, v))
    return F.scaled_dot_product_attention(q, k, v)


def test_keys_between_two_counts():
    compiled, generator = pkb.compile(within, strict=True), torch.Generator().manual_seed(0)
    q = torch.randn(20, 4, 20, generator=generator).half()
    for first, last in (0, 300), (7, 140), (250, 999), (-30, -1):
        k, v = torch.full((2, 300, 2, 20), torch.nan).half()
        for x in k, v:
            x[first:last].normal_(generator=generator)
        inputs = torch.tensor([first, last]), q, k, v
        assert_close(compiled(*inputs), within(*inputs), atol=0.002, rtol=0.002)
    assert compiled.report()["compiles"] == 1
    assert "lengths(" in compiled.mlir()


def test_counted_keys_with_a_gradient_run_in_pytorch():
    inputs = torch.tensor([2, 9]), *(torch.randn(12, n, 8).half() for n in (4, 2, 2))
    inputs[1].requires_grad_()
    with pytest.warns(match="a mask, dropout or a gradient"):
        assert torch.equal(pkb.compile(within)(*inputs), within(*inputs))


def by_hand(q, k, v):
    scores = q @ k.transpose(-2, -1) * (1 / q.shape[-1] ** 0.5)
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    weights = F.softmax(scores.masked_fill(future, -torch.inf), -1, dtype=torch.float32)
    return weights.to(v.dtype) @ v


def attend_by_hand():
    def draw(seed):
        torch.manual_seed(seed)
        return [
            x.transpose(1, 2) for x in torch.randn(3, 2, 200, 3, 16, device=harness.device()).half()
        ]

    compiled = pkb.compile(by_hand, strict=True)
    assert find_violations(by_hand, compiled, draw) == []
    [kernel] = compiled.report()["kernels"]
    assert "attention" in kernel["ops"]
    assert compiled.report()["workspace_bytes"] < 2 * 3 * 200 * 200


def test_two_products_and_a_softmax_store_no_scores(ranks):
    ranks(1).run(attend_by_hand)


def over_all_tokens(q, k, v):
    keys, values = ([torch.empty_like(x) for _ in range(dist.get_world_size())] for x in (k, v))
    dist.all_gather(keys, k)
    dist.all_gather(values, v)
    return F.scaled_dot_product_attention(q, torch.cat(keys, 2), torch.cat(values, 2))


def attend_to_gathered_keys():
    def draw(seed):
        return [x.contiguous() for x in make_inputs(64, 10 * seed + dist.get_rank())[1:]]

    compiled = pkb.compile(over_all_tokens, strict=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(written_out, "_MAX_SCORES", 0)
        assert find_violations(over_all_tokens, compiled, draw) == []
    report = compiled.report()
    assert len(report["kernels"]) == 1
    assert all("read by attention" in each["reason"] for each in report["collectives"])


def test_gathered_keys_and_values_arrive_inside_the_kernel(cpu_ranks):
    cpu_ranks(3).run(attend_to_gathered_keys)
