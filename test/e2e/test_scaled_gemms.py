"""pkb.scaled_gemm: 8-bit floats with a scale for a matrix, a row or a block."""

import itertools
import subprocess

import numpy as np
import pytest
from harness import DTYPES, assert_same_bits, random_inputs

from pkb._graphs import Graph
from pkb._tools import bin_dir

E4, E5 = "f8E4M3FN", "f8E5M2"
# The rows and the length of K that share a scale. None is all of them.
FORMS = [(None, None), (1, None), (1, 128), (128, 128), (128, None), (None, 128)]


def operand(g, rows, k, form, ends_in_k=True, dtype=E4, groups=()):
    counts = [-(-size // (block or size)) for size, block in zip((rows, k), form, strict=True)]
    order = 1 if ends_in_k else -1
    return (
        g.argument((*groups, *(rows, k)[::order]), dtype),
        g.argument((*groups, *counts[::order]), "f32"),
    )


def exact_inputs(g, sizes=None):
    """Small whole numbers and powers of two, whose sums of products are exact in any order."""
    rng, ranks = np.random.default_rng(0), random_inputs(g)
    for own in ranks:
        for name, array in own.items():
            choices = [0.5, 1, 2, 4] if array.dtype == np.float32 else [-2, -1, 0, 1, 2]
            own[name] = rng.choice(choices, array.shape).astype(array.dtype)
        if sizes:
            own["sizes"] = np.array(sizes, np.int32)
    return ranks


def assert_exact(run, g, sizes=None):
    inputs = exact_inputs(g, sizes)
    np.testing.assert_equal(run(g, inputs=inputs), run(g, "--evaluate=baseline", inputs=inputs))


@pytest.mark.parametrize("evaluate", [[], ["--evaluate=baseline"]])
@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_each_block_takes_its_own_scale(run, dtype, evaluate):
    g = Graph("blocks")
    x, w = operand(g, 3, 300, (1, 128)), operand(g, 130, 300, (128, 128))
    g.result(g.scaled_gemm(x, w, dtype), "y")
    [inputs] = exact_inputs(g)
    x, x_scales, w, w_scales = (array.astype(np.float32) for array in inputs.values())
    x *= x_scales.repeat(128, 1)[:, :300]
    w *= w_scales.repeat(128, 0).repeat(128, 1)[:130, :300]
    [results] = run(g, *evaluate, inputs=[inputs])
    np.testing.assert_array_equal(results["y"], (x @ w.T).astype(DTYPES[dtype]))


@pytest.mark.parametrize("left", FORMS)
@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_every_pair_of_scales(run, dtype, left):
    g = Graph("forms")
    x = operand(g, 140, 272, left)
    for right in FORMS:
        g.result(g.scaled_gemm(x, operand(g, 136, 272, right), dtype))
    assert_exact(run, g)


@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 13, 5), (129, 9, 130), (64, 264, 136)])
def test_layouts_types_and_odd_shapes(run, shape, layout):
    g, (m, n, k) = Graph("layouts"), shape
    for left, right in itertools.product((E4, E5), repeat=2):
        x = operand(g, m, k, (1, 128), layout[0] == "n", left)
        w = operand(g, n, k, (128, 128), layout[1] == "t", right)
        g.result(g.scaled_gemm(x, w, layout=layout))
    assert_exact(run, g)


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
def test_a_long_sum_meets_the_accuracy_rule(run, dtype):
    g = Graph("long")
    g.result(g.scaled_gemm(operand(g, 64, 4096, (1, None)), operand(g, 64, 4096, (1, None)), dtype))
    run(g, "--check")


@pytest.mark.parametrize("sizes", [[100, 100, 100], [0, 300, 0], [1, 0, 130], [0, 0, 0]])
@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_groups(run, dtype, sizes):
    g = Graph("grouped")
    counts = g.argument((3,), "i32", "sizes")
    for form, layout in zip(FORMS[:4], ["nt", "nn"] * 2, strict=True):
        w = operand(g, 136, 160, form, layout == "nt", groups=(3,))
        g.result(g.scaled_gemm(operand(g, 300, 160, form), w, dtype, layout, counts))
    assert_exact(run, g, sizes)


def test_scales_past_the_last_group_have_no_effect(run):
    g = Graph("tail")
    x, w = operand(g, 48, 256, (1, 128)), operand(g, 24, 256, (1, None), groups=(2,))
    g.result(g.scaled_gemm(x, w, sizes=g.argument((2,), "i32", "sizes")))
    [inputs] = exact_inputs(g, [16, 16])
    clean = run(g, inputs=[inputs])
    inputs["arg0"][32:] = inputs["arg1"][32:] = np.nan
    assert_same_bits(run(g, inputs=[inputs]), clean)


def quantized(g, x):
    """Returns 8-bit elements, and a scale for each row."""
    x, (rows, _) = g.cast(x, "f32"), x.dims
    largest = g.reduce(g.map("math.absf", x), [1], "max")
    scales = g.map("arith.divf", largest, g.constant(448, largest))
    elements = g.cast(g.map("arith.divf", x, g.broadcast(scales, x.dims, [1])), E4)
    return elements, g.reshape(scales, (rows, 1))


def test_a_gather_after_quantising_moves_8_bit_data(run, runner):
    g = Graph("gathered", 4)
    x = quantized(g, g.argument((128, 256), "bf16"))
    g.result(g.scaled_gemm(tuple(map(g.all_gather, x)), operand(g, 64, 256, (1, None))))
    run(g, "--check")
    report = runner.compile(g, "--transport=peer").report
    assert len(report["kernels"]) == 1
    assert all(each["fused"] for each in report["collectives"])
    assert report["link_bytes"] == 3 * 128 * (256 + 4)


def test_collectives_on_each_side(run):
    g = Graph("between", 2)
    x, w = operand(g, 256, 256, (1, 128)), operand(g, 128, 256, (128, 128))
    along_k = [tuple(g.all_gather(each, 1) for each in side) for side in (x, w)]
    g.result(g.scaled_gemm(*along_k))
    g.result(g.reduce_scatter(g.scaled_gemm(x, tuple(map(g.all_gather, w)))))
    g.result(g.all_reduce(g.scaled_gemm(tuple(map(g.all_to_all, x)), w)))
    g.result(g.all_to_all(g.scaled_gemm(x, w), 1, 0))
    assert_exact(run, g)


def test_products_share_an_epilogue_or_a_sum(run):
    g = Graph("gated")
    x = operand(g, 130, 144, (1, None))
    gate, up = (g.scaled_gemm(x, operand(g, 72, 144, (1, None))) for _ in range(2))
    plain = g.gemm(g.argument((130, 16), "bf16"), g.argument((72, 16), "bf16"))
    g.result(g.map("arith.mulf", g.silu(gate), up))
    g.result(g.map("arith.addf", g.scaled_gemm(x, operand(g, 72, 144, (None, None))), plain))
    g.result(g.transpose(g.scaled_gemm(x, operand(g, 40, 144, (1, 128)))))
    g.result(g.slice(g.scaled_gemm(x, operand(g, 200, 144, (128, 128))), (2, 120), (64, 64)))
    run(g, "--check")


@pytest.mark.parametrize("n", [1000, 776])
def test_a_tile_of_two_blocks(run, runner, n):
    """With few SMs, tiles are wide. The last one's second block is cut short, or is not there."""
    g = Graph("wide", 8)
    for form in (None, None), (1, None), (128, 128):
        g.result(g.scaled_gemm(operand(g, 500, 144, form), operand(g, n, 144, form)))
    assert runner.fuse(g, "machine=h100-shared").count("tile = array<i64: 128, 256>") == 3
    inputs = exact_inputs(g)
    ours = run(g, "--machine=h100-shared", inputs=inputs)
    np.testing.assert_equal(ours, run(g, "--evaluate=baseline", inputs=inputs))


@pytest.mark.parametrize("left", FORMS[1:4])
def test_no_pair_of_scales_spills_at_a_large_size(runner, left, tmp_path):
    g = Graph("large")
    for right in FORMS[1:4]:
        g.result(g.scaled_gemm(operand(g, 4096, 1024, left), operand(g, 4096, 1024, right)))
    command = [bin_dir() / "pkb-compile", runner.path_of(g), "--transport=peer"]
    done = subprocess.run([*command, "-o", tmp_path / "a.pkb"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
