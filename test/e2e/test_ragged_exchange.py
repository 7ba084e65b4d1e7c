"""pkb.ragged_all_to_all, and the layer of experts that it joins."""

import numpy as np
import pytest
from harness import assert_same_bits, random_inputs

from pkb._graphs import Graph, Module


def with_sizes(graph, table):
    ranks = zip(random_inputs(graph), table, strict=True)
    return [own | {"sizes": np.array(sizes, np.int32)} for own, sizes in ranks]


def exchange(world, shape, dtype="bf16", capacity=None, groups=None, ranks=None):
    g = Graph(f"exchange{ranks[0] if ranks else ''}", world, ranks)
    x = g.argument(shape, dtype, "x")
    sizes = g.argument((len(groups[0]) if groups else world,), "i32", "sizes")
    y, received = g.ragged_all_to_all(x, sizes, groups, capacity)
    g.result(y, "y")
    g.result(received, "received")
    return g


def expected_of(inputs, groups, capacity):
    results = {}
    for group in groups:
        parts = [np.split(inputs[r]["x"], np.cumsum(inputs[r]["sizes"])) for r in group]
        for place, rank in enumerate(group):
            rows = np.concatenate([own[place] for own in parts])
            y = np.zeros((capacity, *rows.shape[1:]), rows.dtype)
            y[: len(rows)] = rows
            received = np.array([len(own[place]) for own in parts], np.int32)
            results[rank] = {"received": received, "y": y}
    return [results[rank] for rank in sorted(results)]


TABLES = {
    "mixed": [[100, 0, 31], [1, 200, 99], [7, 7, 7]],
    "all to one": [[0, 300, 0]] * 3,
    "a rank without rows": [[0, 0, 0], [300, 0, 0], [0, 0, 0]],
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize(
    ("row", "dtype"),
    [((), "i64"), ((512,), "bf16"), ((1,), "i1"), ((3, 5), "f32"), ((130,), "f8E4M3FN")],
)
def test_rows_arrive_packed(run, row, dtype, table):
    g = exchange(3, (300, *row), dtype)
    inputs = with_sizes(g, table)
    assert_same_bits(run(g, inputs=inputs), expected_of(inputs, [range(3)], 900))


@pytest.mark.parametrize("flags", [(), ("--no-fuse",), ("--evaluate=baseline",)])
def test_groups_and_functions(run, flags):
    groups = [[3, 0], [1, 2]]
    graph = Module(*(exchange(4, (9, 16), groups=groups, ranks=r) for r in ([0, 1], [2, 3])))
    inputs = with_sizes(graph, [[2, 7], [0, 1], [9, 0], [3, 3]])
    assert_same_bits(run(graph, *flags, inputs=inputs), expected_of(inputs, groups, 18))


def test_one_rank(run):
    g = exchange(1, (5, 8))
    inputs = with_sizes(g, [[3]])
    assert_same_bits(run(g, inputs=inputs), expected_of(inputs, [[0]], 5))


def test_a_capacity_may_be_filled_but_not_passed(runner, run, device):
    g = exchange(2, (40, 64), capacity=30)
    inputs = with_sizes(g, [[30, 10], [0, 20]])
    assert_same_bits(run(g, inputs=inputs), expected_of(inputs, [range(2)], 30))
    for table, rank in ([[30, 10], [0, 21]], 1), ([[31, 0], [0, 0]], 0):
        for flags in [], ["--evaluate=truth"]:
            error = runner.refuse(g, *flags, device=device, inputs=with_sizes(g, table))
            assert "more rows arrive than the capacity of 30 in ragged_all_to_all at" in error
            assert f"on rank {rank}" in error


@pytest.mark.parametrize("sizes", [[-1, 2], [40, 1]])
def test_bad_sizes_fail_the_call(runner, device, sizes):
    g = exchange(2, (40, 64))
    error = runner.refuse(g, device=device, inputs=with_sizes(g, [[1, 1], sizes]))
    assert "sizes in argument 'sizes' must not be negative or add up to more than 40" in error
    assert "on rank 1" in error


def test_the_workspace_is_a_region_for_each_sender(runner):
    for capacity, region in (None, 256), (100, 100):
        report = runner.compile(exchange(4, (256, 512), capacity=capacity)).report
        assert 0 <= report["workspace_bytes"] - 4 * region * 1024 < 2**15


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
@pytest.mark.parametrize("is_grouped", [False, True])
def test_there_and_back_around_an_mlp(run, dtype, is_grouped):
    """The simulator fills with NaN what the limits keep from being computed."""
    g = Graph("layer", 3)
    x, sizes = g.argument((300, 64), dtype), g.argument((3,), "i32", "sizes")
    tokens, received = g.ragged_all_to_all(g.map("math.tanh", x), sizes)

    def multiply(a, n):
        if is_grouped:
            return g.grouped_gemm(a, g.argument((3, n, a.dims[1]), dtype), received)
        return g.gemm(a, g.argument((n, a.dims[1]), dtype))

    y = multiply(g.map("arith.mulf", g.silu(multiply(tokens, 40)), multiply(tokens, 40)), 64)
    g.result(g.ragged_all_to_all(y, received, capacity=300)[0])
    for table in TABLES.values():
        run(g, "--check", inputs=with_sizes(g, table))


def test_products_stop_at_the_last_row_that_is_taken(runner, run):
    """One product is stored for the epilogue of the other, and is limited too."""
    g = Graph("taken", 2)
    x, sizes = g.argument((520, 64), "bf16"), g.argument((2,), "i32", "sizes")
    tokens, _ = g.ragged_all_to_all(x, sizes)
    low = g.gemm(g.gemm(tokens, g.argument((8, 64), "bf16")), g.argument((1024, 8), "bf16"))
    y = g.map("arith.addf", g.silu(g.gemm(tokens, g.argument((1024, 64), "bf16"))), low)
    g.result(g.take(y, g.broadcast(g.argument((50,), "i32", "rows"), (50, 1024), [1])))
    inputs = with_sizes(g, [[300, 20], [0, 500]])
    for own, last in zip(inputs, (1039, 128), strict=True):
        own["rows"] = np.linspace(last, 0, 50).astype(np.int32)
    run(g, "--check", inputs=inputs)
    phases = runner.fuse(g).split("pkb.phase ")
    assert ["pkb.limit" in phase for phase in phases if phase.startswith("gemm")] == [True] * 3


def test_require(runner, run, device):
    g = Graph("required", 2)
    x = g.argument((70, 33), "i32", "x")
    holds = g.compare("sgt", x, g.constant(0, x))
    g.result(g.require(x, holds, 'x must be "positive" {0} %s'), "x")
    inputs = [{"x": np.ones((70, 33), np.int32)} for _ in range(2)]
    assert_same_bits(run(g, inputs=inputs), inputs)
    inputs[1]["x"][69, 32] = 0
    for flags in [], ["--evaluate=truth"]:
        error = runner.refuse(g, *flags, device=device, inputs=inputs)
        assert 'x must be "positive" {0} %s in require at graph' in error
        assert "on rank 1" in error
