"""pkb.grouped_gemm, whose groups may be empty, skewed, or end before their axis does."""

import numpy as np
import pytest
from harness import DTYPES, assert_same_bits, random_inputs

from pkb._graphs import Graph

SIZES = [
    [100, 100, 100, 100, 0],
    [0, 0, 0, 0, 400],
    [1, 0, 255, 3, 2],
    [128, 128, 0, 64, 17],
    [0, 0, 0, 0, 0],
    [335, 1, 60, 2, 2],
]


def stored(layout, *shape):
    return (*shape[:-2], shape[-1], shape[-2]) if layout == "t" else shape


def with_sizes(g, sizes, seed=0):
    """Random inputs, with a list of `sizes` for each rank."""
    dtype = DTYPES[g.arguments["sizes"].dtype]
    ranks = zip(random_inputs(g, seed), sizes, strict=True)
    return [own | {"sizes": np.array(each, dtype)} for own, each in ranks]


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
def test_both_forms_in_each_layout(run, dtype, layout):
    g = Graph("grouped", len(SIZES))
    sizes = g.argument((5,), "i32", "sizes")
    left, right = layout
    x = g.argument(stored(left, 400, 72), dtype)
    g.result(g.grouped_gemm(x, g.argument(stored(right, 5, 72, 40), dtype), sizes, layout))
    dy = g.argument(stored(left, 40, 400), dtype)
    g.result(g.grouped_gemm(dy, g.argument(stored(right, 400, 72), dtype), sizes, layout))
    run(g, "--check", inputs=with_sizes(g, SIZES))


@pytest.mark.parametrize(
    ("rows", "groups", "n", "k"), [(1, 1, 1, 1), (7, 3, 13, 5), (129, 70, 9, 130), (130, 1, 300, 8)]
)
@pytest.mark.parametrize("dtype", ["f16", "f64"])
def test_odd_shapes(run, dtype, rows, groups, n, k):
    g = Graph("odd")
    sizes, x = g.argument((groups,), "i64", "sizes"), g.argument((rows, k), dtype)
    g.result(g.grouped_gemm(x, g.argument((groups, n, k), dtype), sizes))
    g.result(g.grouped_gemm(g.argument((rows, n), dtype), x, sizes, "tn"))
    cuts = np.sort(np.random.default_rng(0).integers(rows + 1, size=groups - 1))
    inputs = with_sizes(g, [np.diff([0, *cuts, rows])])
    for name, array in inputs[0].items():
        if name != "sizes":
            inputs[0][name] = np.rint(array * 2).astype(array.dtype)
    [ours], [exact] = run(g, inputs=inputs), run(g, "--evaluate=baseline", inputs=inputs)
    np.testing.assert_equal(ours, exact)


@pytest.mark.parametrize("sizes", [[16, 0, 16], [1, 0, 31]])
def test_the_gradient_of_an_empty_group_is_zero(run, sizes):
    g = Graph("empty")
    dy, x = g.argument((32, 48), "bf16", "dy"), g.argument((32, 64), "bf16", "x")
    g.result(g.grouped_gemm(dy, x, g.argument((3,), "i32", "sizes"), "tn"), "dw")
    [inputs] = with_sizes(g, [sizes])
    [results] = run(g, inputs=[inputs | {n: np.ones_like(inputs[n]) for n in ("dy", "x")}])
    expected = np.broadcast_to(np.reshape(sizes, (3, 1, 1)), (3, 48, 64))
    np.testing.assert_array_equal(results["dw"].astype(int), expected)


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.parametrize("rows", [48, 300])
def test_rows_past_the_last_group_have_no_effect(run, dtype, rows):
    g = Graph("tail")
    sizes, w = g.argument((2,), "i32", "sizes"), g.argument((2, 24, 64), dtype)
    x, dy = g.argument((rows, 64), dtype, "x"), g.argument((rows, 24), dtype, "dy")
    g.result(g.grouped_gemm(x, w, sizes), "y")
    g.result(g.grouped_gemm(dy, w, sizes, "nn"), "dx")
    g.result(g.grouped_gemm(dy, x, sizes, "tn"), "dw")
    [clean] = with_sizes(g, [[16, 16]])
    spoilt = clean | {name: clean[name].copy() for name in ("x", "dy")}
    spoilt["x"][32:] = spoilt["dy"][32:] = np.nan
    results = run(g, inputs=[spoilt])
    assert_same_bits(results, run(g, "--check", inputs=[clean]))
    assert not results[0]["y"][32:].any()
    assert not results[0]["dx"][32:].any()


@pytest.mark.parametrize(
    "sizes", [[16, 32, 48, 64], [16, -1, 16, 16], [0, 0, 0, 65], [2**62] * 4, [2**32, 0, 0, 0]]
)
@pytest.mark.parametrize("layout", ["nt", "tn"])
def test_bad_sizes_fail_the_call(runner, device, layout, sizes):
    g = Graph("bad")
    x, counts = g.argument((64, 32), "bf16"), g.argument((4,), "i64", "sizes")
    other = g.argument((4, 8, 32) if layout == "nt" else (64, 8), "bf16")
    g.result(g.grouped_gemm(x, other, counts, layout))
    error = runner.refuse(g, device=device, inputs=with_sizes(g, [sizes]))
    assert "sizes in argument 'sizes' must not be negative or add up to more than 64" in error
    assert "in grouped_gemm at graph" in error
    assert "more than 64" in runner.refuse(g, "--evaluate=truth", inputs=with_sizes(g, [sizes]))


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_collectives_on_each_side(run, dtype):
    g = Graph("between", 3)
    sizes = g.argument((4,), "i32", "sizes")
    x = g.all_gather(g.argument((128, 40), dtype))
    w = g.all_gather(g.argument((4, 16, 40), dtype), 1)
    y = g.grouped_gemm(x, w, sizes)
    g.result(g.reduce_scatter(y))
    g.result(g.all_reduce(g.grouped_gemm(y, x, g.all_reduce(sizes, by="min"), "tn")))
    g.result(g.all_to_all(g.grouped_gemm(g.all_to_all(x), w, sizes), 1, 0))
    run(g, "--check", inputs=with_sizes(g, [[90, 0, 200, 94], [1, 2, 300, 0], [129, 127, 3, 1]]))


@pytest.mark.parametrize("is_grouped", [True, False])
def test_a_gather_along_k_whose_rows_data_decides(run, is_grouped):
    """The plain GEMM's rows are limited by the groups of the GEMM that follows it."""
    g = Graph("along_k", 3)
    sizes = g.argument((2,), "i32", "sizes")
    x = g.all_gather(g.silu(g.argument((200, 128), "bf16")), 1)
    if not is_grouped:
        x = g.gemm(x, g.argument((64, 384), "bf16"))
    g.result(g.grouped_gemm(x, g.argument((2, 24, x.dims[1]), "bf16"), sizes))
    run(g, "--check", inputs=with_sizes(g, [[100, 100], [3, 70], [0, 0]]))


def test_a_received_row_before_the_others(run):
    """Only the first tile of rows waits for it, and the proof must see that only that reads it."""
    g = Graph("prefixed", 2)
    sizes = g.argument((2,), "i32", "sizes")
    first = g.reshape(g.all_reduce(g.argument((512,), "bf16")), (1, 512))
    x = g.concat([first, g.argument((199, 512), "bf16")], 0)
    g.result(g.grouped_gemm(x, g.argument((2, 24, 512), "bf16"), sizes))
    run(g, "--check", inputs=with_sizes(g, [[100, 100], [3, 70]]))


def expert_mlp(rows=200, hidden=64, inner=48, is_packed=False):
    g = Graph("experts")
    sizes, x = g.argument((3,), "i32", "sizes"), g.argument((rows, hidden), "bf16")
    if is_packed:
        both = g.grouped_gemm(x, g.argument((3, 2 * inner, hidden), "bf16"), sizes)
        gate, up = (g.slice(both, (0, start), (rows, inner)) for start in (0, inner))
    else:
        gate, up = (
            g.grouped_gemm(x, g.argument((3, inner, hidden), "bf16"), sizes) for _ in range(2)
        )
    scores = g.broadcast(g.argument((rows,), "bf16"), (rows, inner), [1])
    h = g.map("arith.mulf", g.map("arith.mulf", g.silu(gate), up), scores)
    g.result(g.grouped_gemm(h, g.argument((3, hidden, inner), "bf16"), sizes))
    return g


@pytest.mark.parametrize("is_packed", [False, True])
def test_the_expert_mlp_stores_only_its_activations(run, runner, is_packed):
    g = expert_mlp(is_packed=is_packed)
    run(g, "--check", inputs=with_sizes(g, [[70, 0, 61]]))
    report = runner.compile(g, "--transport=peer").report
    assert len(report["kernels"]) == 2
    assert report["workspace_bytes"] < 2 * (200 * 48 * 2)


def test_the_expert_mlps_backward_pass_takes_four_kernels(run, runner):
    g = Graph("backward")
    sizes = g.argument((3,), "i32", "sizes")
    x, dy = (g.argument((200, 64), "bf16") for _ in range(2))
    gate, up, h = (g.argument((200, 48), "bf16") for _ in range(3))
    w_gate, w_up = (g.argument((3, 48, 64), "bf16") for _ in range(2))
    dh = g.grouped_gemm(dy, g.argument((3, 64, 48), "bf16"), sizes, "nn")
    d_up = g.map("arith.mulf", dh, g.silu(gate))
    d_gate = g.map("arith.mulf", g.map("arith.mulf", dh, up), g.map("math.tanh", gate))
    terms = [g.grouped_gemm(d, w, sizes, "nn") for d, w in ((d_gate, w_gate), (d_up, w_up))]
    g.result(g.map("arith.addf", *terms))
    for d, source in (d_gate, x), (d_up, x), (dy, h):
        g.result(g.grouped_gemm(d, source, sizes, "tn"))
    run(g, "--check", inputs=with_sizes(g, [[70, 0, 61]]))
    assert len(runner.compile(g, "--transport=peer").report["kernels"]) == 4


def test_a_bias_for_each_group_rides_in_the_epilogue(run, runner):
    g = Graph("bias")
    sizes = g.argument((3,), "i32", "sizes")
    y = g.grouped_gemm(g.argument((200, 64), "bf16"), g.argument((3, 48, 64), "bf16"), sizes)
    experts = g.broadcast(g.argument((200,), "i32", "experts"), (200, 48), [1])
    g.result(g.map("arith.addf", y, g.take(g.argument((3, 48), "bf16"), experts)))
    [inputs] = with_sizes(g, [[70, 1, 129]])
    inputs["experts"] = np.repeat(np.arange(3, dtype=np.int32), inputs["sizes"])
    run(g, "--check", inputs=[inputs])
    assert runner.compile(g, "--transport=peer").report["workspace_bytes"] < 200 * 48


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_a_take_finds_zeros_past_the_last_group(run, dtype):
    """They are never stored, and the simulator has NaN in their place."""
    g = Graph("taken", len(SIZES))
    sizes, x = g.argument((5,), "i32", "sizes"), g.argument((2000, 64), dtype)
    y = g.grouped_gemm(x, g.argument((5, 72, 64), dtype), sizes)
    g.result(g.take(y, g.broadcast(g.argument((2000,), "i32", "rows"), y.dims, [1])))
    rows = {"rows": np.random.default_rng(0).permutation(2000).astype(np.int32)}
    run(g, "--check", inputs=[own | rows for own in with_sizes(g, SIZES)])
