"""Branches on tensors' values, and floats that are read from tensors."""

import math
import types
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import randn

import pkb

from . import harness
from .stories import story, tell

SIGNS = (1.0, -1.0, 1.0)


def signed(sign, *shape):
    return sign * (0.5 + torch.rand(shape or (4,)))


def nested(x):
    if x[0] > 0:
        x = x * 2
        if x[1] > 2:
            x = x.exp()
    elif x.min().item() < -1:
        x = x.sin()
    return x + (1 if x[2] > 1 else 2)


def with_a_view_written(x):
    if x.sum() > 0:
        x[1:3].mul_(3)
    return x.T @ x


def unless_it_is_nan(x):
    root = x.sqrt().sum()
    return x * (0.0 if math.isnan(root) else root.item())


@pytest.mark.parametrize(
    "fn",
    [
        nested,
        unless_it_is_nan,
        lambda x: with_a_view_written(x.view(4, 1)),
        lambda x: x.log() if (x > 0).all() else x * torch.tensor([1.0, 2.0, 3.0, 4.0]),
        lambda x: x * 2 if (x > 0).sum().item() == 0 else x / (x > 0).sum().item(),
        lambda x: x * (1 / (x > 0).sum().item()) if (x > 0).any().item() is True else x + 1,
        lambda x: x * min(1.0, 2 / (float(x.norm()) + 1e-6)) - math.sqrt(x[0].item() ** 2),
        lambda x: (x.bfloat16() * x[0].item(), x.long() * x[1].item(), x[2].half() + x[3].item()),
        lambda x: (x.clamp(max=x.mean().item()), torch.tensor(x[0].item()), x.max().item()),
        # What these leave to Python differs by the side.
        lambda x: x if x.sum() > 0 else -x,
        lambda x: (x[:2] + 1, "up") if x[0] > 0 else None,
        lambda x: max(0, x[0].item()),
    ],
)
def test_one_trace_serves_both_sides(fn):
    def calls(compile):
        f = compile(fn)
        for sign in SIGNS * 3:
            x = signed(sign)
            y = f(x)
            yield y, x, y is x

    assert tell(calls).traces == 1


@story(traces=1)
def test_state_changes_only_on_its_side(compile):
    state = types.SimpleNamespace(skipped=0.0, weight=randn(4))

    @compile
    def step(gradient, rate):
        if not torch.isfinite(gradient).all():
            state.skipped += 1
            return False
        state.weight.sub_(gradient, alpha=rate * 2)
        return True

    for rate, first in enumerate([1.0, math.inf, 2.0, math.nan]):
        yield step(torch.tensor([first, 1, 2, 3]), rate / 10), vars(state)


@story(traces=1)
def test_gradients_follow_the_side(compile):
    @compile
    def f(x, w):
        y = x.sqrt() if x.min() > 0 else x * w[0]
        return y @ w

    for sign in SIGNS:
        x, w = signed(sign).requires_grad_(), randn(4, 4, requires_grad=True)
        f(x, w).sum().backward()
        yield x.grad, w.grad


@story(traces=1)
def test_clipping_after_a_backward_pass(compile):
    w = randn(4, requires_grad=True)

    @compile
    def step(x, limit):
        (w * x).sum().backward()
        if (norm := w.grad.norm().item()) > limit:
            w.grad *= limit / norm
        with torch.no_grad():
            w.sub_(w.grad)
        w.grad = None

    for limit in 0.1, 100.0, 0.2:
        yield step(randn(4), limit), w


def halved_until_small(x):
    while x.abs().max() > 0.25:
        x = x / 2
    return x


@pytest.mark.parametrize(
    ("cause", "fn"),
    [
        ("more than 16 paths", halved_until_small),
        (
            "would have to run aten.linalg",
            lambda x: torch.linalg.matrix_exp(x.diag()) if x[0] > 0 else x,
        ),
        ("would have to run aten.randn", lambda x: x + randn(4) if x[0] > 0 else x),
        ("needs the float itself", lambda x: x[: round(x[0].item())]),
        ("exact type", lambda x: x + (type(x[0].item()) is float)),
    ],
)
def test_what_is_not_safe_runs_in_pytorch(cause, fn):
    def calls(compile):
        f = compile(fn)
        yield [f(signed(sign)) for sign in SIGNS]

    [complaint] = tell(calls, strict=False).complaints
    assert cause in complaint


def on_device(*values):
    return torch.tensor(values, device=harness.device())


def compare(fast, fn, *inputs):
    """Returns the status of the call."""
    ours, theirs = ([x.clone() for x in inputs] for _ in range(2))
    torch.testing.assert_close((fast(*ours), ours), (fn(*theirs), theirs))
    pkb.check()
    return fast.report()["status"]


def ranks_take_different_sides():
    def blend(x, w, rows):
        if x.min() > 0:
            x.mul_(1 / x.min().item())
            y = x.log()[rows]
        else:
            y = x[:2] * 2
        y = y @ w
        dist.all_reduce(y)
        return y / y.abs().max().item() if y[0, 0] > 0 else -y

    fast, rank = pkb.compile(blend, strict=True), dist.get_rank()
    for positive in (True, True), (True, False), (False, True), (False, False):
        x = (0.5 + torch.rand(4, 8, device=harness.device())) * positive[rank]
        rows = on_device(3, 1) if positive[rank] else on_device(99, -99)
        compare(fast, blend, x, randn(8, 8, device=x.device), rows)
    assert fast.report()["compiles"] <= 1
    assert fast.mlir().count("pkb.gemm") == fast.mlir().count("pkb.all_reduce") == 1


def a_side_with_other_collectives():
    def repair(x):
        x += 1
        worst = x.max()
        dist.all_reduce(worst, op=dist.ReduceOp.MAX)
        if worst > 10:
            dist.broadcast(x, src=0)
        return x * 2

    fast, small, large = pkb.compile(repair), on_device(1.0, dist.get_rank()), on_device(20.0, 1.0)
    with pytest.warns(UserWarning, match=r"test_branches.py:\d+: in this call, a branch"):
        statuses = [compare(fast, repair, x) for x in (large, *[small] * 5, large)]
    assert statuses == ["whole", *["eager"] * 3, "whole", "whole", "eager"]


def a_side_that_raises():
    def checked(x):
        dist.all_reduce(x)
        if not x.isfinite().all():
            raise OverflowError(f"the sum is {x}")
        return x + 1

    fast, bad = pkb.compile(checked), on_device(math.inf if dist.get_rank() else 0.0)
    assert compare(fast, checked, on_device(1.0)) == "whole"
    with pytest.warns(UserWarning), pytest.raises(OverflowError, match="inf"):
        fast(bad)
    assert compare(fast, checked, on_device(2.0)) == "whole"


def guesses_that_do_not_meet():
    def crossed(x):
        if x[0] > 0:
            dist.all_reduce(x)
            return x.exp().sin() if dist.get_rank() else x
        dist.broadcast(x, src=0)
        return x if dist.get_rank() else x.exp().sin()

    with pytest.warns(UserWarning, match="and then the ranks disagree"):
        assert compare(pkb.compile(crossed), crossed, on_device(1.0)) == "eager"


def a_float_between_two_programs():
    def scaled(x):
        scale = x.sum().item()
        return torch.linalg.matrix_exp(x) * scale

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        x = randn(2, 2, device=harness.device())
        assert compare(pkb.compile(scaled), scaled, x) == "partial"


@pytest.mark.parametrize("case", [ranks_take_different_sides, a_float_between_two_programs])
def test_selects(ranks, case):
    ranks(2).run(case)


@pytest.mark.parametrize(
    "case", [a_side_with_other_collectives, a_side_that_raises, guesses_that_do_not_meet]
)
def test_guards(ranks, case):
    ranks(2).run(case)


def divide_by_zero():
    fast = pkb.compile(lambda x: x * (1 / x[0].item()), strict=True)
    assert fast(on_device(2.0, 4.0)).tolist() == [1, 2]
    with pytest.raises(pkb.Error, match="divided by zero"):
        fast(on_device(0.0, 4.0))
        pkb.check()


def test_what_python_would_refuse_fails_the_call(ranks):
    ranks(2, fresh=ranks.device_type == "cuda").run(divide_by_zero)
