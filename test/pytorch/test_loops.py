"""A loop that fills rows by one formula becomes a few ops, unless its rows depend on each other."""

import pytest
import torch

import pkb

from . import harness
from .stories import tell

ROWS = 12


def fade(x, y):
    bias = x[0, 0] * 2
    for i in range(ROWS):
        y[:, i] = x[i - ROWS] * (1 - i / ROWS) + y[:, i] * (i / ROWS) - bias
    return y * 2


def shift(x, y):
    for i in range(1, ROWS):
        y[:, i] = (x[:, i - 1] + i).tanh()


def recurrence(x, y):
    for i in range(1, ROWS):
        y[i] = y[i - 1] * 0.5 + x[i]


def watched(x, y):
    sums = []
    for i in range(ROWS):
        y[i] = x[i] * i
        sums.append(y.sum())
    return sums


def kept(x, y):
    rows = []
    for i in range(ROWS):
        rows.append(x[i] * i)
        y[i] = rows[-1]
    return rows


def changed_between(x, y):
    for i in range(ROWS):
        y[i] = x[i] * i
        x += 1


@pytest.mark.parametrize("fn", [fade, shift, recurrence, watched, kept, changed_between])
def test_results_are_those_of_the_loop(fn):
    def calls(compile):
        f, x, y = compile(fn), torch.randn(16, 16, 3), torch.randn(16, 16, 3)
        yield f(x, y), x, y
        yield f(x, x), x
        yield f(y.transpose(0, 1), y), y

    [code, *_] = min(tell(calls).graphs, key=lambda graph: len(graph[0]))
    assert ("select_scatter" in code) == (fn not in (fade, shift))


def fade_in_bf16():
    x, y = torch.randn(2, 16, 16, 8, device=harness.device()).bfloat16().unbind()
    assert torch.equal(pkb.compile(fade, strict=True)(x, y.clone()), fade(x, y))


def test_each_op_rounds_as_in_the_loop(ranks):
    ranks(2).run(fade_in_bf16)
