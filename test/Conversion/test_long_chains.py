"""Graphs whose expressions are too long to write out in a lit test."""

import subprocess

import pytest

from pkb._graphs import Graph, Module
from pkb._tools import bin_dir


def lower(program):
    command = [bin_dir() / "pkb-opt", "--pkb-to-tile"]
    return subprocess.check_output(command, input=str(program), text=True, timeout=60)


def lower_chain(length, link):
    g = Graph("chain")
    x = g.argument((4,), "f32")
    for _ in range(length):
        x = link(g, x)
    g.result(x)
    return lower(g)


def test_chain_deeper_than_the_stack():
    assert lower_chain(20000, lambda g, x: g.map("math.sin", x)).count("math.sin") == 20000


def test_value_reached_by_many_paths():
    def link(g, x):
        return g.map("arith.addf", g.broadcast(x, x.shape, []), x)

    assert lower_chain(40, link).count("arith.addf") == 40


@pytest.mark.parametrize(("views", "kernels"), [(127, 1), (128, 2)])
def test_a_rank_does_not_add_its_code_to_a_large_kernel(views, kernels):
    functions = [Graph(f"rank{rank}", 2, [rank]) for rank in range(2)]
    for g in functions:
        x = g.argument((2 * views, 8), "f32")
        g.result(g.concat([g.slice(x, (2 * row, 0), (1, 8)) for row in reversed(range(views))]))
    assert lower(Module(*functions)).count("pkb_tile.kernel @") == kernels
