"""Convolutions, as sums of GEMMs on one copy of the image."""

import numpy as np
import pytest
from harness import DTYPES, random_inputs
from numpy.lib.stride_tricks import sliding_window_view

from pkb._graphs import Graph

# The shapes of the images and the weights, the strides and the dilations.
CASES = [
    ((2, 70, 19), (9, 70, 3), [1], [1]),
    ((1, 3, 40), (5, 3, 7), [3], [2]),
    ((1, 64, 10, 18), (136, 64, 3, 3), [1, 1], [1, 1]),
    ((3, 5, 9, 12), (7, 5, 2, 4), [2, 3], [3, 2]),
    ((2, 8, 7, 5), (1, 8, 1, 1), [2, 1], [1, 1]),
    ((1, 1, 3, 3), (4, 1, 3, 3), [1, 1], [1, 1]),
    ((2, 12, 5, 6, 11), (10, 12, 3, 2, 3), [1, 2, 1], [2, 1, 1]),
]


def convolve(x, weight, strides, dilations):
    axes = range(2, x.ndim)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(weight.shape[2:], dilations, strict=True)]
    steps = (slice(None, None, step) for step in (1, 1, *strides, *dilations))
    windows = sliding_window_view(x, spans, axes)[tuple(steps)]
    taps = [1, *range(x.ndim, windows.ndim)]
    return np.moveaxis(np.tensordot(windows, weight, (taps, [1, *axes])), -1, 1)


@pytest.mark.parametrize("flags", [(), ("--evaluate=baseline",)])
@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_each_tap_meets_its_pixel(run, dtype, flags):
    """Small whole numbers, whose sums are exact in any order."""
    g, rng, inputs, expected = Graph("taps"), np.random.default_rng(0), {}, {}
    for index, (*shapes, strides, dilations) in enumerate(CASES):
        arrays = {f"{n}{index}": rng.integers(-2, 3, s) for n, s in zip("xw", shapes, strict=True)}
        x, weight = (g.argument(array.shape, dtype, name) for name, array in arrays.items())
        g.result(g.convolution(x, weight, strides, dilations), f"y{index}")
        inputs |= {name: array.astype(DTYPES[dtype]) for name, array in arrays.items()}
        expected[f"y{index}"] = convolve(*arrays.values(), strides, dilations).astype(DTYPES[dtype])
    np.testing.assert_equal(run(g, *flags, inputs=[inputs]), [expected])


def test_a_nan_spoils_only_its_own_windows(run):
    g = Graph("spoiled")
    x, weight = g.argument((2, 5, 6, 7), "bf16", "x"), g.argument((4, 5, 3, 3), "bf16", "w")
    g.result(g.convolution(x, weight, [1, 1], [1, 1]), "y")
    [inputs] = random_inputs(g)
    inputs["x"][1, 0, 3, 0] = np.nan
    expected = convolve(*(array.astype(np.float32) for array in inputs.values()), [1, 1], [1, 1])
    np.testing.assert_equal(np.isnan(run(g, inputs=[inputs])[0]["y"]), np.isnan(expected))


@pytest.mark.parametrize("flags", [(), ("--no-fuse",)])
def test_between_collectives(run, flags):
    g = Graph("between", 3)
    x = g.pad(g.all_gather(g.argument((1, 32, 4, 16), "f16"), 2), [0, 0, 1, 1], [0, 0, 1, 1])
    y = g.convolution(x, g.argument((24, 32, 3, 3), "f16"), [1, 1], [1, 1])
    g.result(g.silu(g.all_reduce(y)))
    run(g, "--check", *flags)


def test_no_window_is_written_out(runner):
    g = Graph("large")
    x, weight = g.argument((1, 256, 66, 66), "bf16"), g.argument((256, 256, 3, 3), "bf16")
    g.result(g.convolution(x, weight, [1, 1], [1, 1]))
    report = runner.compile(g, "--transport=peer").report
    assert len(report["kernels"]) == 1
    assert report["workspace_bytes"] < 3 * (256 * 66 * 66 * 2)


@pytest.mark.parametrize("step", [64, 0])
def test_a_long_sum_of_slices_in_any_order(run, step):
    """Its terms share one loop, though no convolution wrote them."""
    g = Graph("slices")
    x, w = g.argument((70, 6 * 64), "bf16"), g.argument((48, 6 * 64), "bf16")
    total = None
    for i in 3, 0, 5, 1, 4, 2:
        term = g.gemm(g.slice(x, (0, i * 64), (70, 40)), g.slice(w, (0, i * step), (48, 40)))
        total = g.map("arith.addf", total, term) if total else term
    g.result(total)
    run(g, "--check")
