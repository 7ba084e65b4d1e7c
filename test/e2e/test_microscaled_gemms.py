"""pkb.scaled_gemm of MXFP8 and NVFP4, on sm_100's tensor cores and dequantised on sm_90a."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from harness import CHECK_PASSED, DTYPES, SCALE_DTYPES, assert_same_bits, read_outputs

from pkb._graphs import Graph

E4, E5, E8 = "f8E4M3FN", "f8E5M2", "f8E8M0FNU"
TYPES = DTYPES | SCALE_DTYPES
# For each type of elements: that of the scales, and how many bytes share one.
SCALES = {E4: (E8, 32), E5: (E8, 32), "i8": (E4, 8)}
each_format = pytest.mark.parametrize("element", [E4, "i8"], ids=["mxfp8", "nvfp4"])


@pytest.fixture(
    params=[
        "sm_100-sim-peer",
        "sm_100-sim-nccl",
        "sm_90a-sim-peer",
        pytest.param("sm_90a-cuda-peer", marks=pytest.mark.gpu),
    ]
)
def run(request, runner):
    target, device, transport = request.param.split("-")

    def run(graph, *flags, **options):
        outputs = runner.new_path("outputs")
        common = f"--target={target}", f"--transport={transport}", f"--outputs={outputs}"
        done = runner.invoke(graph, *common, *flags, device=device, **options)
        assert done.returncode == 0, done.stderr
        assert (CHECK_PASSED in done.stdout) == ("--check" in flags)
        return read_outputs(outputs)

    return run


def operand(g, rows, size, element, ends_in_k=True, groups=()):
    """`size` counts bytes along K."""
    scale, block = SCALES[element]
    order = 1 if ends_in_k else -1
    return (
        g.argument((*groups, *(rows, size)[::order]), element),
        g.argument((*groups, *(rows, -(-size // block))[::order]), scale),
    )


def exact_inputs(g, sizes=None):
    """Small numbers and powers of two, whose sums of products are exact in any order."""
    rng = np.random.default_rng(0)

    def make(index, value):
        if value.dtype == "i32":
            return np.array(sizes, np.int32)
        if value.dtype == "i8":
            return rng.integers(-128, 128, value.shape, np.int8)
        choices = [0.5, 1, 2, 4] if index % 2 else [-2, -1, 0, 1, 2]
        return rng.choice(choices, value.shape).astype(TYPES[value.dtype])

    arguments = list(enumerate(g.arguments.items()))
    return [{name: make(i, value) for i, (name, value) in arguments} for _ in range(g.world)]


def assert_exact(run, g, *flags, sizes=None):
    inputs = exact_inputs(g, sizes)
    ours = run(g, *flags, inputs=inputs)
    np.testing.assert_equal(ours, run(g, "--evaluate=baseline", inputs=inputs))


def dequantize(elements, scales):
    block = 32
    if elements.dtype == np.int8:
        halves = np.stack([elements & 15, elements >> 4 & 15], -1).reshape(len(elements), -1)
        elements, block = halves.view(ml_dtypes.float4_e2m1fn), 16
    factors = np.abs(scales.astype(np.float64)).repeat(block, 1)
    return elements.astype(np.float64) * factors[:, : elements.shape[1]]


@each_format
@pytest.mark.parametrize("evaluate", [[], ["--evaluate=baseline"]])
@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_each_block_takes_its_own_scale(run, element, dtype, evaluate):
    g = Graph("blocks")
    g.result(g.scaled_gemm(operand(g, 130, 300, element), operand(g, 70, 300, element), dtype), "y")
    [inputs] = exact_inputs(g)
    x, x_scales, w, w_scales = inputs.values()
    expected = dequantize(x, x_scales) @ dequantize(w, w_scales).T
    [results] = run(g, *evaluate, inputs=[inputs])
    np.testing.assert_array_equal(results["y"], expected.astype(DTYPES[dtype]))


@each_format
def test_every_scale_has_its_value(run, element):
    """Each row of the result is one scale of the left operand: the least, NaN and all."""
    g = Graph("scales")
    g.result(g.scaled_gemm(operand(g, 256, 1, element), operand(g, 1, 1, element)), "y")
    scale = TYPES[SCALES[element][0]]
    scales = np.arange(256, dtype=np.uint8).view(scale)[:, None]
    ones = np.full((256, 1), 0b0010 if element == "i8" else 1, TYPES[element])
    inputs = dict(zip(g.arguments, [ones, scales, ones[:1], np.ones((1, 1), scale)], strict=True))
    [results] = run(g, inputs=[inputs])
    expected = np.abs(scales.astype(np.float32))
    np.testing.assert_array_equal(results["y"].astype(np.float32), expected)


def test_low_halves_meet_low_halves(run):
    g = Graph("pairs")
    g.result(g.scaled_gemm(operand(g, 256, 1, "i8"), operand(g, 256, 1, "i8")), "y")
    pairs, scales = np.arange(256).astype(np.int8)[:, None], np.ones((256, 1), DTYPES[E4])
    [results] = run(g, inputs=[dict(zip(g.arguments, [pairs, scales] * 2, strict=True))])
    numbers = dequantize(pairs, scales)
    np.testing.assert_array_equal(results["y"], (numbers @ numbers.T).astype(DTYPES["bf16"]))


@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 13, 5), (129, 9, 130), (64, 264, 136)])
def test_layouts_types_and_odd_shapes(run, shape, layout):
    g, (m, n, k) = Graph("layouts"), shape
    for left, right in [*itertools.product((E4, E5), repeat=2), ("i8", "i8")]:
        x = operand(g, m, k, left, layout[0] == "n")
        g.result(g.scaled_gemm(x, operand(g, n, k, right, layout[1] == "t"), layout=layout))
    assert_exact(run, g)


@each_format
@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
def test_a_long_sum_meets_the_accuracy_rule(run, element, dtype):
    g = Graph("long")
    g.result(g.scaled_gemm(operand(g, 70, 2100, element), operand(g, 50, 2100, element), dtype))
    run(g, "--check")


def test_random_inputs_use_all_of_their_types(run):
    g = Graph("random")
    mx, nv = operand(g, 64, 512, E4), operand(g, 64, 512, "i8")
    g.result(g.scaled_gemm(mx, mx))
    g.result(g.scaled_gemm(nv, nv))
    g.result(mx[1], "powers")
    g.result(nv[0], "pairs")
    [results] = run(g, "--check")
    assert {0.25, 0.5, 1, 2, 4} <= set(results["powers"].astype(float).flat)
    counts = np.bincount(results["pairs"].view(np.uint8).flat, minlength=256)
    assert counts.max() < 2 * counts.min()


@each_format
@pytest.mark.parametrize("sizes", [[100, 100, 100], [1, 0, 130], [0, 0, 0]])
def test_groups(run, element, sizes):
    g = Graph("grouped")
    x = operand(g, 300, 160, element)
    weights = [operand(g, 136, 160, element, ends, groups=(3,)) for ends in (True, False)]
    counts = g.argument((3,), "i32", "sizes")
    for w, layout in zip(weights, ["nt", "nn"], strict=True):
        g.result(g.scaled_gemm(x, w, "bf16", layout, counts))
    assert_exact(run, g, sizes=sizes)


@each_format
@pytest.mark.parametrize("size", [256, 96])
def test_collectives_on_each_side(run, element, size):
    g = Graph("between", 2)
    x, w = operand(g, 256, size, element), operand(g, 128, size, element)
    along_k = [tuple(g.all_gather(each, 1) for each in side) for side in (x, w)]
    g.result(g.scaled_gemm(*along_k))
    g.result(g.reduce_scatter(g.scaled_gemm(x, tuple(map(g.all_gather, w)))))
    g.result(g.all_reduce(g.scaled_gemm(tuple(map(g.all_to_all, x)), w)))
    g.result(g.all_to_all(g.scaled_gemm(x, w), 1, 0))
    assert_exact(run, g, "--sim-late-rank=1")


@each_format
def test_a_gather_of_rows_that_tma_needs_padded(run, element):
    g = Graph("odd_rows", 3)
    x = tuple(map(g.all_gather, operand(g, 50, 136, element)))
    g.result(g.scaled_gemm(x, operand(g, 40, 136, element)))
    assert_exact(run, g)


@each_format
@pytest.mark.parametrize("target", ["sm_90a", "sm_100"])
def test_a_gather_moves_quantised_data_in_the_kernel_that_multiplies(runner, element, target):
    g = Graph("gathered", 4)
    x = tuple(map(g.all_gather, operand(g, 128, 256, element)))
    g.result(g.scaled_gemm(x, operand(g, 64, 256, element)))
    report = runner.compile(g, "--transport=peer", f"--target={target}").report
    assert len(report["kernels"]) == 1
    assert all(each["fused"] for each in report["collectives"])
    assert report["link_bytes"] == 3 * 128 * (256 + 256 // SCALES[element][1])


def test_a_graph_can_quantise_to_mxfp8(run):
    g = Graph("quantised", 2)
    x = g.reshape(g.cast(g.argument((70, 256), "bf16"), "f32"), (70, 8, 32))
    largest = g.convert("arith.bitcast", g.reduce(g.map("math.absf", x), [2], "max"), "i32")
    shift = g.constant(23, largest)
    exponents = g.map("arith.subi", g.map("arith.shrui", largest, shift), g.constant(7, largest))
    powers = g.convert("arith.bitcast", g.map("arith.shli", exponents, shift), "f32")
    elements = g.cast(g.map("arith.divf", x, g.broadcast(powers, x.dims, [2])), E4)
    scales = g.convert("arith.bitcast", g.cast(exponents, "i8"), E8)
    gathered = g.all_gather(g.reshape(elements, (70, 256))), g.all_gather(scales)
    g.result(g.scaled_gemm(gathered, operand(g, 64, 256, E4)))
    run(g, "--check")


@each_format
def test_an_epilogue_and_a_sum(run, element):
    g = Graph("gated")
    x = operand(g, 130, 144, element)
    gate, up, other = (g.scaled_gemm(x, operand(g, 72, 144, element)) for _ in range(3))
    g.result(g.map("arith.mulf", g.silu(gate), up))
    plain = g.gemm(g.argument((130, 16), "bf16"), g.argument((72, 16), "bf16"))
    g.result(g.map("arith.addf", other, plain))
    run(g, "--check")


@each_format
def test_the_widest_tile(runner, element):
    g = Graph("wide", 8)
    g.result(g.scaled_gemm(operand(g, 500, 144, element), operand(g, 1000, 144, element)))
    assert "tile = array<i64: 128, 256>" in runner.fuse(g, "machine=h100-shared target=sm_100")
    inputs, outputs = exact_inputs(g), runner.new_path("outputs")
    flags = "--machine=h100-shared", "--target=sm_100", f"--outputs={outputs}"
    assert runner.invoke(g, *flags, inputs=inputs).returncode == 0
    assert_same_bits(read_outputs(outputs), runner.run(g, "--evaluate=baseline", inputs=inputs))
