"""Python numbers that change from call to call."""

import math
from math import sqrt

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import randn

from .stories import story

OPEN = {
    "operators": lambda x, a: (x * a + a) / a - (a - x) + a / x,
    "arithmetic": lambda x, a: x * (1 - math.pow(a, 3)) / sqrt(a) + abs(-a) % 0.3,
    "alpha": lambda x, a: x.clone().add_(x, alpha=-a * a).addcmul_(x, x, value=1 - a),
    "lerp and clamp": lambda x, a: x.clone().lerp_(-x, a).clamp_(-a, a),
    "fills": lambda x, a: torch.where(x > a, x, a).masked_fill(x < 0, a) + torch.full_like(x, a),
    "assignment": lambda x, a: x.index_fill(0, torch.tensor([1]), a).fill_diagonal_(a),
    "addmm": lambda x, a: torch.addmm(x, x, x, alpha=a, beta=1 - a),
    "foreach": lambda x, a: torch._foreach_mul([x, x], [a, 2 * a]),
    "tensor": lambda x, a: x * torch.tensor(a, dtype=x.dtype),
    "builtins": lambda x, a: x * float(a) * min(a, 0.3) * max(0.3, a),
    "isinstance": lambda x, a: x * a if isinstance(a, float) else x,
    "validation": lambda x, a: x * a if 0 < a <= 1 and math.isfinite(a) else x,
    "results": lambda x, a: (x + 1, a, 0.1 + a + 0.2, round(a * 10), a // 0.1),
    "backward": lambda x, a: torch.autograd.grad((x.requires_grad_() * a / (1 + a)).sum(), x),
}


@pytest.mark.parametrize("name", OPEN)
@story(traces=1, graphs=1)
def test_a_new_float_costs_nothing(compile, name):
    f = compile(OPEN[name])
    yield [f(randn(3, 3), a) for a in (0.1, 0.7, 0.25)]


def assign(x, a):
    x[0] = a
    return x


ESCAPING = {
    "branch": lambda x, a: x + 1 if a > 0.5 else x - 1,
    "size": lambda x, a: x[: int(a * 4)] * 2,
    "exponent": lambda x, a: x.abs() ** a,
    "base": lambda x, a: a**x,
    "epsilon": lambda x, a: F.layer_norm(x, (3,), eps=a),
    "range": lambda x, a: torch.arange(0, 2, a),
    "text": lambda x, a: x * len(f"{a}"),
    "key": lambda x, a: x * {0.7: 2}.get(a, 3),
    "exact type": lambda x, a: x * a if type(a) is float else x,
    "list": lambda x, a: x * torch.tensor([a, 1, a]),
    "numpy": lambda x, a: x * np.cos(a) * np.float64(a) * np.mean([a, 1]),
    "complex": lambda x, a: x * abs((a - 0.5) ** 0.5),
    "setitem": assign,
    "known tensor": lambda x, a: x * (torch.tensor(1.0) * 2).shape.numel() * a,
}


@pytest.mark.parametrize("name", ESCAPING)
@story()
def test_a_float_that_escapes_is_guarded(compile, name):
    f = compile(ESCAPING[name])
    yield [f(randn(3, 3), a) for a in (0.1, 0.7, 0.25)]


@story()
def test_zeros_and_nans_are_told_apart(compile):
    f = compile(lambda x, a: (x * a, repr(a)))
    yield [f(randn(2), a) for a in (0.0, -0.0, math.nan, math.nan, math.inf, 1, True, 1.0)]


@story(traces=1, graphs=1)
def test_a_count_of_steps(compile):
    @compile
    def f(x, step):
        assert step >= 1
        return x / (1 - 0.9**step) * math.sqrt(int(step))

    yield [f(randn(2), step) for step in range(1, 6)]


@story(traces=2, graphs=2)
def test_an_int_is_a_constant_until_it_changes(compile):
    f = compile(lambda x, n: x * n + n // 2)
    yield [f(torch.arange(3), n) for n in (2, 2, 3, 4, -5)]


@story()
def test_ints_as_sizes(compile):
    @compile
    def f(x, n, dim):
        y = x.view(n, -1).sum(dim)[: n - 1].repeat(n) + sum(range(n))
        return y / n, x.reshape([-1, n]).topk(n, 1).values, x.split(n)[-1] * 2, x[n] * 2

    yield [f(randn(12), n, dim) for n, dim in [(2, 0), (3, 0), (4, 1), (2, 0)]]


def test_an_error_in_the_arithmetic_is_pythons():
    @story(eager="ZeroDivisionError")
    def divide(compile):
        f = compile(lambda x, a: x * (1 / a))
        yield f(randn(2), 2.0)
        with pytest.raises(ZeroDivisionError):
            f(randn(2), 0.0)
        yield f(randn(2), 4.0)

    divide()
