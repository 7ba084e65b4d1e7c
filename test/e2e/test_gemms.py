"""GEMMs with batches, views, sums, wide types and collectives on either side."""

import numpy as np
import pytest
from harness import DTYPES, assert_same_bits, random_inputs

from pkb._graphs import Graph

LAYOUTS = ["nn", "nt", "tn", "tt"]


def product(g, m, n, k, dtype, layout="nt", batches=((), ())):
    a = g.argument((*batches[0], *((k, m) if layout[0] == "t" else (m, k))), dtype)
    b = g.argument((*batches[1], *((n, k) if layout[1] == "t" else (k, n))), dtype)
    return g.gemm(a, b, layout)


def count_kernels(runner, graph):
    return len(runner.compile(graph, "--transport=peer").report["kernels"])


@pytest.mark.parametrize("dtype", ["bf16", "f32", "f64"])
def test_batches(run, dtype):
    g = Graph("batches")
    for layout in LAYOUTS:
        g.result(product(g, 70, 19, 67, dtype, layout, [(2, 3)] * 2))
    g.result(product(g, 8, 136, 72, dtype, "nn", [(3,)] * 2))
    g.result(product(g, 5, 40, 24, dtype, "nt", [(2, 3), ()]))
    g.result(product(g, 5, 40, 21, dtype, "nt", [(7,), ()]))
    g.result(product(g, 128, 8, 16, dtype, "nt", [(2,), ()]))
    g.result(product(g, 9, 24, 16, dtype, "tn", [(), (2, 1, 2)]))
    g.result(product(g, 1, 1, 1, dtype, "nn", [(300,)] * 2))
    run(g, "--check")


@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_operands_under_views(run, dtype):
    g = Graph("views")
    x, w = g.argument((40, 96), dtype), g.argument((24, 32), dtype)
    for source in x, g.map("math.tanh", x):
        for offsets, steps in ([0, 32], ()), ([1, 3], ()), ([2, 0], [2, 1]), ([0, 0], [1, 3]):
            g.result(g.gemm(g.slice(source, offsets, (17, 32), steps), w))
        g.result(g.gemm(g.reshape(g.slice(source, [8, 0], (16, 96)), (48, 32)), w))
        g.result(g.gemm(g.reshape(g.transpose(source), (120, 32)), w))
    g.result(g.gemm(g.broadcast(g.argument((32,), dtype), (20, 32), [0]), w))
    scalar = g.map("arith.negf", g.argument((), dtype))
    g.result(g.gemm(x, g.broadcast(scalar, (96, 1), [0, 1]), "nn"))
    g.result(g.gemm(g.broadcast(w, (3, 24, 32), [0]), g.argument((3, 16, 32), dtype)))
    run(g, "--check")


def test_f32_operands_that_are_stored_transposed(run):
    g = Graph("turned")
    x = g.argument((513, 6), "f32")
    g.result(g.gemm(g.map("arith.negf", x), x))
    run(g, "--check")


def test_short_f32_products_beat_a_running_sum(run):
    """With errors only as small as the baseline's, the largest would now and then be twice its."""
    g = Graph("short")
    g.result(product(g, 64, 64, 48, "f32"), "y")
    (inputs,) = random_inputs(g)
    a, b = inputs.values()
    truth = a.astype(np.float64) @ b.T
    running = np.cumsum(a[:, None] * b, axis=2)[..., -1]
    (out,) = run(g, inputs=[inputs])
    assert np.std(out["y"] - truth) < 0.7 * np.std(running - truth)


@pytest.mark.parametrize("k", [4, 16])
def test_very_short_f32_products_round_once(run, k):
    g = Graph("very_short")
    g.result(product(g, 268, 2, k, "f32"), "y")
    (inputs,) = random_inputs(g)
    a, b = inputs.values()
    (out,) = run(g, inputs=[inputs])
    np.testing.assert_array_equal(out["y"], (a.astype(np.float64) @ b.T).astype(np.float32))


def test_heads_are_read_where_they_lie(runner, run):
    g = Graph("heads")
    qkv = g.argument((2, 20, 96), "bf16")
    q, k = (g.reshape(g.slice(qkv, [0, 0, at], (2, 20, 32)), (2, 20, 4, 8)) for at in (0, 32))
    g.result(g.gemm(g.transpose(q, (0, 2, 1, 3)), g.transpose(k, (0, 2, 3, 1)), "nn"))
    assert runner.compile(g, "--transport=peer").report["workspace_bytes"] == 0
    run(g, "--check")


def test_padded_rows_that_are_also_reshaped(run):
    g = Graph("padded", 2)
    whole = g.all_gather(g.argument((6, 10), "bf16"))
    for x in whole, g.map("math.tanh", g.argument((12, 10), "bf16")):
        g.result(g.gemm(x, g.argument((32, 10), "bf16")))
        g.result(g.map("arith.negf", g.reshape(x, (8, 15))))
        g.result(g.gemm(g.reshape(x, (15, 8)), g.argument((32, 8), "bf16")))
    run(g, "--check")


@pytest.mark.parametrize("dtype", ["bf16", "f32", "f64"])
def test_sums(runner, run, dtype):
    g = Graph("sums")
    a, b, c, d = (
        product(g, 70, 72, k, dtype, layout, [(2,), (2,)])
        for k, layout in zip((200, 8, 64, 136), LAYOUTS, strict=True)
    )
    g.result(g.map("arith.addf", g.map("arith.addf", a, b), g.map("arith.addf", c, d)))
    assert count_kernels(runner, g) == 1

    # A sum that is longer than a chain, and one with a term that is also a result.
    total = product(g, 16, 24, 8, dtype)
    for k in range(9, 19):
        total = g.map("arith.addf", total, product(g, 16, 24, k, dtype))
    g.result(total)
    x, w = g.argument((16, 40), dtype), g.argument((24, 40), dtype)
    g.result(g.map("arith.addf", g.gemm(x, w), product(g, 16, 24, 8, dtype)))
    g.result(g.gemm(x, w))
    run(g, "--check")


def test_a_sum_is_rounded_once(run):
    """257 is no bf16, so rounding each product would give 0."""
    g = Graph("once")
    a, b, ones = (g.argument((1, 8), "bf16", name) for name in ("a", "b", "ones"))
    g.result(g.map("arith.addf", g.gemm(a, ones), g.gemm(b, ones)), "y")
    rows = {"a": [256, 1] + [0] * 6, "b": [-256] + [0] * 7, "ones": [1] * 8}
    (out,) = run(g, inputs=[{name: np.array([row], DTYPES["bf16"]) for name, row in rows.items()}])
    assert out["y"].item() == 1


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_several_roots(runner, run, dtype):
    g = Graph("roots")
    y = product(g, 70, 72, 40, dtype, batches=[(2,), (2,)])
    biased = g.map("arith.addf", y, g.broadcast(g.argument((72,), dtype), y.dims, [0, 1]))
    for root in y, g.silu(biased), g.compare("ogt", g.argument(y.dims, dtype), g.constant(0, y)):
        g.result(root)
    assert count_kernels(runner, g) == 1
    run(g, "--check")


def exchanges_along_k(world, dtype):
    g = Graph("along_k", world)

    def multiply(x):
        g.result(g.gemm(x, g.argument((24, x.dims[-1]), dtype)))

    for part in 128, 96, 5:
        multiply(g.all_gather(g.argument((70, part), dtype), axis=1))
    weights = g.all_gather(g.argument((64, 24), dtype))
    g.result(g.gemm(g.argument((20, 64 * world), dtype), weights, "nn"))
    multiply(g.all_to_all(g.argument((12 * world, 72), dtype), split=0, concat=1))
    heads = g.all_to_all(g.argument((12 * world, 2, 32), dtype), split=0, concat=1)
    multiply(g.reshape(heads, (12, 64 * world)))
    return g


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_exchanges_along_k(run, dtype):
    run(exchanges_along_k(3, dtype), "--check")


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_order_along_k_depends_on_the_graph_alone(runner, dtype):
    g = exchanges_along_k(2, dtype)
    expected = runner.run(g, "--transport=peer")
    assert_same_bits(runner.run(g, "--transport=nccl"), expected)
    assert_same_bits(runner.run(g, "--transport=peer", "--no-fuse"), expected)


def test_ranks_agree_on_a_product_of_what_they_share(run):
    g = Graph("agree", 2)
    x = g.all_gather(g.argument((8, 128), "f32"), axis=1)
    g.result(g.gemm(x, g.argument((32, 256), "f32", replicated=True)))
    first, second = run(g)
    assert_same_bits([first], [second])


@pytest.mark.parametrize(("dtype", "batch"), [("f32", ()), ("f64", (3,)), ("bf16", (3,))])
def test_collectives_on_both_sides(runner, run, dtype, batch):
    g = Graph("both_sides", 3)
    rows = len(batch)
    w = g.argument((*batch, 24, 16), dtype)
    y = g.gemm(g.all_gather(g.argument((*batch, 23, 16), dtype), axis=rows), w)
    g.result(g.reduce_scatter(y, axis=rows))
    y = g.gemm(g.all_gather(g.argument((1, 128, 16), dtype)), w)
    g.result(g.all_to_all(y, split=0, concat=2))
    g.result(g.all_reduce(g.gemm(g.broadcast_from(g.argument((20, 16), dtype), root=1), w)))
    report = runner.compile(g, "--transport=peer").report
    assert all(collective["fused"] for collective in report["collectives"])
    run(g, "--check")
