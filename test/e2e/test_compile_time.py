"""Large graphs compile in time and memory that grow with their size, and no faster.

PKB_TEST_MANY_OPS=1 also compiles 10,000 ops, which takes minutes.
"""

import functools
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from pkb._graphs import Graph
from pkb._tools import bin_dir

WORLD, TOKENS, HIDDEN, HEAD = 4, 256, 512, 32


def weight(g, *shape):
    return g.argument(shape, "bf16")


def mlp(g, x):
    return g.mlp(x, 1024 * WORLD, f"_{len(g.arguments)}")


def attention(g, x):
    """Has one batch of heads on each rank, and the Ulysses exchanges around it."""
    normed = g.norm("layer_norm", x, weight(g, HIDDEN), weight(g, HIDDEN))

    def project():
        heads = g.expand(
            g.gemm(normed, weight(g, HIDDEN, HIDDEN)), [[TOKENS], [HIDDEN // HEAD, HEAD]]
        )
        return g.all_to_all(g.transpose(heads, [1, 0, 2]), 0, 1)

    scores = g.gemm(project(), project())
    scores = g.map("arith.mulf", scores, g.constant(HEAD**-0.5, scores))
    mixed = g.all_to_all(g.gemm(g.softmax(scores, 2), project(), "nn"), 1, 0)
    return g.map("arith.addf", x, g.collapse(g.transpose(mixed, [1, 0, 2]), [[0], [1, 2]]))


def norm_backward(g, dy):
    dx, *gradients = g.norm_backward("layer_norm", dy, weight(g, *dy.shape), weight(g, HIDDEN))
    for gradient in gradients:
        g.result(g.all_reduce(gradient))
    return g.map("arith.addf", dy, dx)


def optimizer(g, x):
    """Leaves x as it is, and updates a weight with a gradient that is computed from it."""
    gradient = g.gemm(weight(g, TOKENS, HIDDEN), x, "tn")
    step = g.cast(g.reduce_scatter(gradient, by="mean"), "f32")
    moment, master = (g.argument(step.shape, "f32") for _ in range(2))
    moment = g.map("math.fma", moment, g.constant(0.9, step), step)
    master = g.map("math.fma", moment, g.constant(-1e-3, step), master)
    for value in moment, master, g.all_gather(g.cast(master, "bf16")):
        g.result(value)
    return x


def count_ops(g):
    return len(re.findall(r"^ +%\d+.* = ", str(g), re.M))


def build_model(ops):
    """Returns a run of layers with at least `ops` ops.

    They repeat, as a model's do. Most of the time goes into each kernel that is unlike the others.
    """
    g = Graph("model", WORLD)
    x = weight(g, TOKENS, HIDDEN)
    while count_ops(g) < ops:
        for layer in attention, mlp, norm_backward, optimizer:
            x = layer(g, x)
    g.result(x)
    return g


class Cost(NamedTuple):
    ops: int
    seconds: float
    cpu_seconds: float
    kilobytes: int


@functools.cache
def measure(ops):
    """Compiles for both transports, and counts ptxas too."""
    g = build_model(ops)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "model.mlir")
        source.write_text(str(g))
        start = time.monotonic()
        with subprocess.Popen([bin_dir() / "pkb-compile", source], cwd=folder) as process:
            _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds = time.monotonic() - start
    return Cost(count_ops(g), seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)


def test_thousand_ops_compile_in_twenty_seconds():
    """The compiler has threads and the machine may be busy. An idle one beats both times."""
    cost = measure(1000)
    assert min(cost.seconds, cost.cpu_seconds) < 20


@pytest.mark.parametrize("ops", [100, 1000] if os.environ.get("PKB_TEST_MANY_OPS") else [100])
def test_ten_times_the_ops_cost_at_most_fifteen_times_as_much(ops):
    small, large = measure(ops), measure(10 * ops)
    limit = 1.5 * large.ops / small.ops
    assert large.cpu_seconds <= limit * small.cpu_seconds
    assert large.kilobytes <= limit * small.kilobytes
