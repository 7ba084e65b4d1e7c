"""Reductions, softmax, sums so far and norms, against the evaluator and NumPy."""

import itertools
import math

import numpy as np
import pytest
from harness import assert_same_bits, random_inputs

from pkb._graphs import Graph, norm, norm_backward

NORMS = ("layer_norm", "rms_norm")


@pytest.fixture
def check(runner, device):
    """Applies the accuracy rule to one call. To pool a sum's one value would take hundreds."""
    return lambda graph: runner.run(graph, "--check", inputs=random_inputs(graph), device=device)


def near_one(g, x):
    """Factors whose long products stay finite."""
    return g.map("arith.addf", g.map("arith.mulf", x, g.constant(2**-6, x)), g.constant(1, x))


def test_every_set_of_axes(check):
    g = Graph("axes")
    x = g.argument((5, 18, 7, 24), "f32")
    for count in range(1, 5):
        for axes in itertools.combinations(range(4), count):
            g.result(g.reduce(x, axes))
    check(g)


@pytest.mark.parametrize("dtype", ["bf16", "f32", "f64", "i8", "i32", "i64", "i1"])
def test_every_kind_ignores_the_padding_of_ragged_tiles(check, dtype):
    g = Graph("kinds")
    x = g.argument((67, 301), dtype)
    for by in ("min", "max") if dtype == "i1" else ("sum", "product", "min", "max"):
        source = near_one(g, x) if by == "product" and not dtype.startswith("i") else x
        for axis in (0, 1):
            g.result(g.reduce(source, [axis], by))
    check(g)


def test_padding_that_has_become_nan_is_not_summed(check):
    g = Graph("padding")
    for shape in (3, 37), (1500, 3), (2, 20001):
        x = g.argument(shape, "f32")
        ones = g.map("arith.divf", x, x)
        g.result(g.reduce(ones, [0]))
        g.result(g.reduce(ones, [1]))
    for name, sums in check(g)[0].items():
        assert np.all(sums == sums.flat[0]), name


@pytest.mark.parametrize(
    "shape, axis",
    [((70001,), 0), ((3, 40000), 1), ((70, 20000), 1), ((5001, 40), 0), ((2, 3000, 9), 1)],
)
def test_long_lines(check, shape, axis):
    g = Graph("long")
    x = g.argument(shape, "f32")
    g.result(g.reduce(x, [axis]))
    g.result(g.reduce(x, [axis], "max"))
    g.result(g.reduce(g.argument(shape, "i32"), [axis]))
    check(g)


@pytest.mark.parametrize("shape", [(300, 100), (3, 9000), (1100, 24), (2, 70, 33)])
def test_reductions_both_ways_that_feed_each_other(check, shape):
    g = Graph("crossed")
    x = g.argument(shape, "f32")
    down, along = len(shape) - 2, len(shape) - 1
    tops = g.reduce(x, [along], "max")
    below = g.map("arith.subf", x, g.broadcast(tops, shape, [along]))
    lows = g.reduce(below, [down], "min")
    g.result(tops)
    g.result(g.reduce(below, [down]))
    g.result(g.map("arith.subf", below, g.broadcast(lows, shape, [down])))
    check(g)


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64"])
def test_softmax_along_any_axis(check, dtype):
    g = Graph("softmax")
    x = g.argument((6, 33, 1, 50), dtype)
    for axis in range(4):
        g.result(g.softmax(x, axis))
    for shape, axis in ((700,), 0), ((2, 40001), 1), ((3, 20000), 1), ((1200, 10), 0):
        g.result(g.softmax(g.argument(shape, dtype), axis))
    check(g)


def test_softmax_of_large_and_masked_scores(runner, device):
    g = Graph("softmax")
    g.result(g.softmax(g.argument((2, 3), "f32", "x"), 1), "y")
    x = np.array([[1e30, 1e30, -math.inf], [-1e30, -math.inf, -math.inf]], np.float32)
    [results] = runner.run(g, inputs=[{"x": x}], device=device)
    np.testing.assert_array_equal(results["y"], [[0.5, 0.5, 0], [1, 0, 0]])


@pytest.mark.parametrize("dtype", ["bf16", "f32", "i16", "i64"])
def test_sums_so_far(check, dtype):
    g = Graph("cumsum")
    x = g.argument((9, 21, 75), dtype)
    for axis in range(3):
        g.result(g.cumsum(x, axis))
    for shape in (1,), (5, 2000), (2, 30001), (2, 36864), (40001,):
        g.result(g.cumsum(g.argument(shape, dtype), len(shape) - 1))
    check(g)


@pytest.mark.parametrize("width", [300, 30000])
def test_sums_so_far_between_reductions(check, width):
    g = Graph("mixed")
    x = g.argument((3, width), "i32")
    lows = g.broadcast(g.reduce(x, [1], "min"), x.dims, [1])
    sums = g.cumsum(g.cumsum(g.map("arith.subi", x, lows), 1), 1)
    tops = g.reduce(sums, [1], "max")
    g.result(g.map("arith.subi", sums, g.broadcast(tops, x.dims, [1])))
    g.result(tops)
    check(g)


# Narrow, odd, not a power of two, in several steps, and split with and without a short chunk.
SHAPES = [(700, 64), (37, 111), (50, 192), (9, 3584), (2, 8192), (3, 30000), (2, 36864), (1, 70003)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_norms_and_their_gradients(check, shape, dtype):
    g = Graph("norms")
    for kind in NORMS:
        x, dy, weight = (g.argument(size, dtype) for size in (shape, shape, shape[-1:]))
        bias = g.argument(shape[-1:], dtype) if kind == "layer_norm" else None
        g.result(g.norm(kind, g.argument(shape, dtype), weight, bias))
        for gradient in g.norm_backward(kind, dy, x, weight):
            g.result(gradient)
    check(g)


@pytest.mark.parametrize("dtype", ["f16", "f64"])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_norms_of_any_axes_with_or_without_weight_and_bias(check, axes, dtype):
    g = Graph("variants")
    shape = (6, 5, 52)
    x, dy, residual = (g.argument(shape, dtype) for _ in range(3))
    weight, bias = (g.argument(shape[-axes:], dtype) for _ in range(2))
    added = g.map("arith.addf", x, residual)
    g.result(added)
    for w in None, weight:
        g.result(g.norm("rms_norm", added, w, axes=axes))
        for b in None, bias:
            g.result(g.norm("layer_norm", added, w, b, axes=axes))
        for kind in NORMS:
            for gradient in g.norm_backward(kind, dy, x, w, axes=axes):
                g.result(gradient)
    check(g)


@pytest.mark.parametrize("copies", [1, 5000, 20001], ids=["held", "in_steps", "split"])
def test_the_variance_is_stable(runner, device, copies):
    g = Graph("offset")
    g.result(g.norm("layer_norm", g.argument((1, 4 * copies), "f32", "x")), "y")
    x = np.tile(np.arange(10000, 10004, dtype=np.float32), (1, copies))
    [results] = runner.run(g, inputs=[{"x": x}], device=device)
    expected = np.tile([-1.34164, -0.44721, 0.44721, 1.34164], (1, copies))
    # A long row's mean is itself rounded, to 2^-10.
    np.testing.assert_allclose(results["y"], expected, atol=1e-5 if copies == 1 else 2e-3)


def test_split_rows_whose_chunks_have_very_different_means(runner, device):
    g = norm_backward("layer_norm", 2, 50000, "f32")
    [inputs] = random_inputs(g)
    inputs["x"] += np.linspace(0, 1000, 50000, dtype=np.float32)
    inputs["dy"] += np.linspace(-3, 5, 50000, dtype=np.float32)
    runner.run(g, "--check", inputs=[inputs], device=device)


@pytest.mark.parametrize("kind", NORMS)
def test_a_norm_is_one_kernel_and_its_gradients_at_most_two(runner, kind):
    assert len(runner.compile(norm(kind, 1000, 1536)).report["kernels"]) == 1
    assert len(runner.compile(norm_backward(kind, 1000, 1536)).report["kernels"]) <= 2


def test_the_transport_does_not_change_a_sum(runner):
    g = Graph("sharded", 3)
    x, dy = (g.all_gather(g.argument((40, 520), "f32")) for _ in range(2))
    dx, dw, db = g.norm_backward("layer_norm", dy, x, g.argument((520,), "f32"))
    for result in g.reduce_scatter(dx), g.all_reduce(dw), g.all_gather(db):
        g.result(result)
    inputs = random_inputs(g)
    assert_same_bits(
        runner.run(g, "--check", "--transport=peer", inputs=inputs),
        runner.run(g, "--transport=nccl", inputs=inputs),
    )
