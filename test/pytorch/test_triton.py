"""A user's Triton kernel runs between pkb's, on the memory that it would have had."""

import importlib
import importlib.util
import os
import warnings
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import pkb
from pkb._capture.triton.source import written_parameters

from . import harness

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")


def compare(fn, make, status, cause):
    """`make(call)` gives the arguments. Returns the compiled function."""
    fast = pkb.compile(fn)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for call in range(3):
            outcomes = []
            for function in fast, fn:
                torch.manual_seed(call + dist.get_rank())
                inputs = make(call)
                outcomes.append((function(*inputs), inputs))
            torch.testing.assert_close(*outcomes)
    [message] = [str(w.message) for w in caught if str(w.message).startswith("pkb")]
    assert cause in message and "test_triton.py:" in message
    assert fast.report()["status"] == status
    return fast


def random(*shape):
    return torch.randn(shape, device=harness.device())


def between_collectives(triton, kernels):
    def scaled(x, factor):
        dist.all_reduce(x)
        y = torch.empty_like(x)
        block = triton.next_power_of_2(x.shape[1])
        kernels.scale_rows[(len(x),)](x, y, x.stride(0), y.stride(0), factor, 6, BLOCK=block)
        dist.all_reduce(y)
        return y + x

    fast = compare(scaled, lambda n: (random(4, 6), n + 0.5), "partial", "kernel scale_rows")
    report = fast.report()
    assert report["fallback_ops"] == ["pkb_triton.launch.default"]
    assert len(report["collectives"]) == 2 and report["compiles"] <= 2


def through_views(triton, kernels):
    def spread(x, cache):
        # The kernel walks past the end of what it gets, and writes a part of an input.
        y = x * 2
        kernels.scale_rows[lambda meta: (3,)](y[1, 2:], cache[:, 1:], 6, cache.stride(0), 3, 4)
        kernels.scale_rows[(2,)](x, y[2:], x.stride(0), 6, -1.0, width=5)
        return y + cache.sum()

    compare(spread, lambda _: (random(4, 9)[:, :6], random(3, 12)[:, 2:9]), "partial", "Triton")


def tuned(triton, kernels):
    def count(counters):
        total = counters.numel()
        kernels.bump[lambda meta: (triton.cdiv(total, meta["BLOCK"]),)](counters, total)
        return counters * 2

    compare(count, lambda _: (random(13),), "partial", "bump")


def with_a_gradient(triton, kernels):
    def tripled(x):
        y = torch.empty_like(x)
        kernels.scale_rows[(2,)](x, y, 4, 4, 3.0, 4)
        return y

    class Triple(torch.autograd.Function):
        forward = backward = staticmethod(lambda ctx, x: tripled(x.contiguous()))

    x = random(2, 4).requires_grad_()
    with pytest.warns(UserWarning, match="Triton"):
        pkb.compile(lambda x: Triple.apply(x).square())(x).sum().backward()
    torch.testing.assert_close(x.grad, 18 * x.detach())


def what_a_copy_would_miss(triton, kernels):
    def by_address(x, addresses):
        kernels.clear_at[(1,)](addresses)
        return x + 1

    x = random(2)
    with pytest.warns(UserWarning, match="as it is written.*pointers of its own"):
        y = pkb.compile(by_address)(x, torch.tensor([x.data_ptr()], device=x.device))
    assert y[0] == 1

    def shifted(source, target):
        kernels.scale_rows[(1,)](source, target, 0, 0, 2.0, 4)

    compare(shifted, lambda _: (x := random(4), x[:]), "eager", "overlaps another")

    def sometimes(x):
        if x[0] > 0:
            kernels.scale_rows[(1,)](x, x, 0, 0, 2.0, 4)

    compare(sometimes, lambda _: (random(4),), "eager", "in a branch")


def with_kernels(case):
    with mock.patch.dict(os.environ, TRITON_INTERPRET=str(int(harness.device().type == "cpu"))):
        kernels = importlib.import_module(".triton_kernels", __package__)
        case(kernels.triton, kernels)


@pytest.mark.parametrize(
    "case", [between_collectives, through_views, tuned, with_a_gradient, what_a_copy_would_miss]
)
def test_triton(ranks, case):
    ranks(2).run(with_kernels, case)


def read_source(triton, kernels):
    assert written_parameters(kernels.scale_rows.fn) >= {"target"}
    assert "source" not in written_parameters(kernels.scale_rows.fn)
    assert "counters" in written_parameters(kernels.bump.fn.fn)


def test_only_what_may_be_written_is_copied(cpu_ranks):
    cpu_ranks(2).run(with_kernels, read_source)
