"""What pkb lacks runs in PyTorch, with the same results, an honest report and one warning."""

import warnings

import pytest
import torch
import torch.distributed as dist

import pkb

from . import harness


def random(*shape):
    generator = torch.Generator().manual_seed(dist.get_rank())
    return torch.randn(shape, generator=generator).to(harness.device())


def check(function, x, status, cause):
    """Returns the report."""
    fast = pkb.compile(function)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [fast(x.clone()) for _ in range(2)]
    [message] = [str(w.message) for w in caught if "pkb" in str(w.message)]
    assert "test_fallback.py:" in message
    assert cause in message
    torch.testing.assert_close(results, [function(x.clone())] * 2)
    with pytest.raises(pkb.CompileError, match=cause):
        pkb.compile(function, strict=True)(x.clone())
    assert fast.report()["status"] == status
    return fast.report()


def between_collectives():
    def filtered(x):
        dist.all_reduce(x)
        y = torch.fft.irfft(torch.fft.rfft(x.T * 2)[:, :3].contiguous(), n=8).T + x
        y = y.contiguous()
        dist.all_reduce(y)
        return y, torch.linalg.det(y[:4]), x[:0]

    report = check(filtered, random(8, 4), "partial", "det")
    assert [entry["kind"] for entry in report["collectives"]] == ["all_reduce"] * 2
    assert report["fallback_ops"] == ["aten._linalg_det.default"]


def on_one_rank():
    def inverted_by_the_root(x):
        dist.reduce(x, dst=1)
        if dist.get_rank() == 1:
            x = torch.linalg.matrix_exp(x / 8)
        dist.broadcast(x, src=1)
        return x + 1

    report = check(inverted_by_the_root, random(4, 4), "partial", "matrix_exp")
    assert bool(report["fallback_ops"]) == (dist.get_rank() == 1)


def a_host_read_on_one_rank():
    def logged(x):
        dist.all_reduce(x)
        return x * (int(x[0]) if dist.get_rank() == 0 else 2.0)

    assert check(logged, random(5), "eager", "host")["kernels"] == []


def a_host_read_inside_an_op():
    def shuffled(x):
        return torch.cat(torch.tensor_split(x, (x[:2] > 9).long().cpu() + 1)[::-1])

    check(shuffled, random(5), "eager", "RuntimeError")


def a_message_that_leaves_the_function():
    def hand_on(x):
        if dist.get_rank() == 0:
            dist.send(x, 1)
        return x + 1

    x = torch.arange(4.0, device=harness.device())
    with pytest.warns(UserWarning, match="send has no match on rank 1"):
        assert torch.equal(pkb.compile(hand_on)(x), x + 1)
    if dist.get_rank() == 1:
        received = torch.empty_like(x)
        dist.recv(received, 0)
        assert torch.equal(received, x)


def groups_in_different_orders():
    groups = [dist.new_group(backend="gloo") for _ in range(2)]

    def totals(x):
        parts = [x[0].clone(), x[1].clone()]
        order = [0, 1] if dist.get_rank() == 0 else [1, 0]
        for work in [dist.all_reduce(parts[n], group=groups[n], async_op=True) for n in order]:
            work.wait()
        return parts

    check(totals, random(2, 5), "eager", "different orders")


@pytest.mark.parametrize(
    "case",
    [
        between_collectives,
        on_one_rank,
        a_host_read_on_one_rank,
        a_host_read_inside_an_op,
        a_message_that_leaves_the_function,
        groups_in_different_orders,
    ],
)
def test_fallback(ranks, case):
    ranks(2).run(case)
