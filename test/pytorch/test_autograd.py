"""Gradients that are taken within a compiled function, or through it."""

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn, randn
from torch.utils.checkpoint import checkpoint

import pkb

from . import harness
from .stories import story


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.scale = scale
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient * ctx.scale, None


def leaf(*shape):
    return randn(shape, requires_grad=True)


@story(traces=2)
def test_gradients_accumulate_within(compile):
    model = nn.Linear(3, 2)
    f = compile(lambda x: model(Reversed.apply(x, 2.0)).tanh().sum().backward())
    x = leaf(4, 3)
    for _ in range(3):
        f(x)
        yield x.grad, model.weight.grad, model.bias.grad


@story(traces=1)
def test_a_hand_written_update(compile):
    @compile
    def f(w, x):
        p = w.detach().requires_grad_()
        loss = (p * x).sin().sum()
        loss.backward()
        p.data.add_(p.grad, alpha=-0.1)
        return p, loss

    w = randn(3)
    for _ in range(2):
        p, loss = f(w, randn(3))
        yield w, p, p.grad, p.requires_grad, loss


@story(traces=1, graphs=2)
def test_gradients_through_a_call(compile):
    model = nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.SiLU())

    @compile
    def f(x, scale):
        with torch.no_grad():
            norm = x.norm()
        return model(Reversed.apply(x, scale)).t() / norm, norm

    for scale in (0.5, 2.0):
        x = leaf(4, 3)
        y, norm = f((x * 2).t(), scale)
        y += 1
        y.square().sum().backward()
        yield y, norm.requires_grad, x.grad, [p.grad for p in model.parameters()]


@story()
def test_a_result_that_is_not_used_sends_no_gradient(compile):
    a, b = leaf(2), leaf(2)
    compile(lambda a, b: (a * 2, b * 3))(a, b)[0].sum().backward()
    yield a.grad, b.grad


@story()
def test_a_view_with_a_gradient_of_its_own(compile):
    x = leaf(3)
    compile(lambda x: Reversed.apply(x, 3.0))(x).sum().backward()
    yield x.grad


@story()
def test_inputs_that_are_changed(compile):
    @compile
    def f(h, w, scale):
        y = w * scale.clone()
        scale.mul_(2)
        h.mul_(y)
        return y

    x, w, scale = leaf(3), leaf(3), randn(3)
    h = x * 2
    (f(h, w, scale) + h).sum().backward()
    yield h, scale, x.grad, w.grad


@story()
def test_dropout_keeps_its_mask(compile):
    x = leaf(32)
    y = compile(lambda x: F.dropout(x, 0.5).sin())(x)
    y.sum().backward()
    yield y, x.grad


@pytest.mark.parametrize("is_reentrant", [False, True])
@story()
def test_a_checkpoint_around(compile, is_reentrant):
    model, x = nn.Linear(3, 3), leaf(2, 3)
    f = compile(lambda x: model(x).tanh())
    checkpoint(f, x, use_reentrant=is_reentrant).sum().backward()
    yield x.grad, model.weight.grad


@story()
def test_a_checkpoint_within(compile):
    model, x = nn.Linear(3, 3), leaf(2, 3)
    compile(lambda x: checkpoint(model, x, use_reentrant=False).tanh())(x).sum().backward()
    yield x.grad, model.weight.grad


@story(eager="random numbers")
def test_a_checkpoint_of_dropout(compile):
    x = leaf(32)
    compile(lambda x: checkpoint(F.dropout, x.sin(), use_reentrant=False).sum().backward())(x)
    yield x.grad


@story(eager="ops from before the call")
def test_backward_that_leaves_the_function(compile):
    x = leaf(3)
    compile(lambda h: h.sum().backward())(x * 2)
    yield x.grad


@story(eager="has a hook")
def test_a_hook_on_a_parameter(compile):
    f, x = compile(lambda x: x.sin().sum().backward()), leaf(3)
    f(x)
    x.grad = None
    x.register_hook(lambda gradient: gradient * 2)
    f(x)
    yield x.grad


class Replicated(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, gradient):
        gradient = gradient.clone()
        dist.all_reduce(gradient)
        return gradient


def column_parallel(x, w):
    return (Replicated.apply(x) @ w).tanh()


def differentiate():
    fast, found = pkb.compile(column_parallel, strict=True), []
    for _ in range(2):
        x, w = (randn(8, 8, device=harness.device(), requires_grad=True) for _ in range(2))
        found += [[torch.autograd.grad(f(x, w).sum(), (x, w)) for f in (fast, column_parallel)]]
    for ours, theirs in found:
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    return [each["kind"] for each in pkb.reports()[-1]["collectives"]]


def test_a_backward_pass_that_communicates(ranks):
    assert ranks(2).run(differentiate) == [["all_reduce"]] * 2
