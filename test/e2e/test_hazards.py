"""Inputs on which systems like this one have gone wrong, in the simulator and on a GPU."""

import numpy as np
import pytest
from harness import DTYPES, assert_same_bits, bits

from pkb import _graphs
from pkb._graphs import Graph

ONE_EXCHANGE_BYTES = 256 * 1024


def test_tile_that_spans_ranks(runner, run):
    g = Graph("spans", 2)
    weight = g.argument((136, 64), "bf16", "weight")
    shards = {f"rows{rows}": rows for rows in (1, 65, 127, 129)}
    for name, rows in shards.items():
        g.result(g.gemm(g.all_gather(g.argument((rows, 64), "bf16", name)), weight), name)
    assert [c["fused"] for c in runner.compile(g).report["collectives"]] == [True] * 4

    bf16 = DTYPES["bf16"]
    inputs = [
        {"weight": np.ones((136, 64), bf16)}
        | {name: np.full((rows, 64), rank + 1, bf16) for name, rows in shards.items()}
        for rank in range(2)
    ]
    expected = {
        name: np.repeat([64, 128], rows * 136).reshape(-1, 136).astype(bf16)
        for name, rows in shards.items()
    }
    assert_same_bits(run(g, inputs=inputs), [expected] * 2)


def test_variance_of_a_row_far_from_zero(run):
    g = Graph("variance")
    g.result(g.norm("layer_norm", g.argument((1, 4), "f32", "x")), "y")
    (out,) = run(g, inputs=[{"x": np.array([[10000, 10001, 10002, 10003]], np.float32)}])
    np.testing.assert_allclose(out["y"], [[-1.34164, -0.44721, 0.44721, 1.34164]], atol=1e-5)


@pytest.mark.parametrize("world", [1, 3])
def test_data_that_could_be_taken_for_a_flag(run, world):
    g = Graph("special", world)
    inputs = [{} for _ in range(world)]
    floats = {dtype: DTYPES[dtype] for dtype in ("bf16", "f16", "f32", "f64")}
    for dtype, numpy_type in floats.items():
        word = np.dtype(f"u{np.dtype(numpy_type).itemsize}")
        ones = np.iinfo(word).max
        sign = ones // 2 + 1
        infinity = int(bits(np.array([np.inf], numpy_type))[0])
        # Zeros, subnormals, infinities, and quiet and signalling NaNs.
        patterns = [0, sign, 1, sign + 1, infinity, sign + infinity, ones, sign - 1, infinity + 1]
        # Every combination of them meets on three ranks.
        for rank, words in zip(inputs, np.meshgrid(*[np.array(patterns, word)] * 3), strict=False):
            rank[dtype] = words.reshape(-1).view(numpy_type)
        x = g.argument(inputs[0][dtype].shape, dtype, dtype)
        g.result(g.all_gather(x), f"gathered_{dtype}")
        g.result(g.all_reduce(x), f"sum_{dtype}")
        g.result(g.broadcast_from(x, world - 1), f"broadcast_{dtype}")
        g.result(g.all_to_all(g.all_to_all(x)), f"returned_{dtype}")

    for own, out in zip(inputs, run(g, "--repeat=3", inputs=inputs), strict=True):
        for dtype, numpy_type in floats.items():
            parts = [rank[dtype] for rank in inputs]
            np.testing.assert_array_equal(
                bits(out[f"gathered_{dtype}"]), bits(np.concatenate(parts))
            )
            np.testing.assert_array_equal(bits(out[f"broadcast_{dtype}"]), bits(parts[-1]))
            np.testing.assert_array_equal(bits(out[f"returned_{dtype}"]), bits(own[dtype]))
            with np.errstate(invalid="ignore"):
                wide = np.float64 if dtype == "f64" else np.float32
                total = np.cumsum(np.array(parts).astype(wide), axis=0)[-1]
                nan = np.isnan(total)
                np.testing.assert_array_equal(np.isnan(out[f"sum_{dtype}"]), nan)
            np.testing.assert_array_equal(
                bits(out[f"sum_{dtype}"])[~nan], bits(total[~nan].astype(numpy_type))
            )


def test_signals_over_many_calls(run):
    """Calls run back to back on fresh inputs, and the epochs wrap half way."""
    g = Graph("many_calls", 2)
    for shape in (1, 1024), (257, 2048):
        g.result(g.all_reduce(g.argument(shape, "bf16")))
    run(g, "--repeat=200", f"--first-epoch={2**32 - 100}", "--check")


@pytest.mark.parametrize("family", ["ag_gemm", "gemm_rs", "gemm_ar", "tp_mlp"])
def test_fused_signals_over_many_calls(run, family):
    graph = getattr(_graphs, family)(3, 27, 48, 24)
    run(graph, "--repeat=200", f"--first-epoch={2**32 - 100}", "--check")


@pytest.mark.parametrize("world", [1, 3])
def test_results_do_not_alias_scratch(run, world):
    """Four gathers of one shape in a call, and four calls before any result is read."""
    g = Graph("four_gathers", world)
    for _ in range(4):
        g.result(g.all_gather(g.argument((33, 40), "f16")))
    run(g, "--repeat=4", "--check")


def test_order_of_summation(run):
    """In f32, (2^25 + 1) - 2^25 is 0, and the same terms with the 1 last give 1."""
    g = Graph("order", 3)
    inputs, expected = [{}, {}, {}], {}
    for size in 1, ONE_EXCHANGE_BYTES // 4, ONE_EXCHANGE_BYTES // 4 + 1:
        name = f"size{size}"
        x = g.argument((size,), "f32", name)
        for rank, value in zip(inputs, [2**25, 1, -(2**25)], strict=True):
            rank[name] = np.full(size, value, np.float32)
        for label, groups, total in ("ascending", None, 0), ("shuffled", [[2, 0, 1]], 1):
            g.result(g.all_reduce(x, groups), f"{name}_{label}")
            expected[f"{name}_{label}"] = np.full(size, total, np.float32)
    for seed in range(2):
        assert_same_bits(run(g, f"--seed={seed}", inputs=inputs), [expected] * 3)


def test_sizes_on_both_sides_of_the_switch_take_different_algorithms(runner):
    """One exchange brings a rank the tensor from 2 peers, and two bring 4 thirds of it."""

    def copies_received(size):
        graph = _graphs.collective("all_reduce", 3, (size // 4,), "f32")
        return runner.compile(graph, "--transport=peer").report["link_bytes"] / size

    assert copies_received(ONE_EXCHANGE_BYTES) == pytest.approx(2, rel=0.05)
    assert copies_received(ONE_EXCHANGE_BYTES + 4) == pytest.approx(4 / 3, rel=0.05)


def test_buffers_are_sized_from_the_right_shape(run):
    """Each of M, N and K is by far the largest in turn.

    The simulator fails on any access outside a buffer, and CUDA has guards round the results.
    """
    g = Graph("lopsided", 3)
    for m, n, k in (301, 9, 5), (5, 523, 9), (9, 31, 1031):
        x, weight = g.argument((m, k), "bf16"), g.argument((n, k), "bf16")
        y = g.gemm(g.all_gather(x), weight)
        g.result(g.reduce_scatter(y))
        g.result(g.all_reduce(g.gemm(x, weight)))
    run(g, "--check")
