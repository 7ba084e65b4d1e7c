"""Ranks that run different functions, against the evaluator, which does not join them."""

import itertools
import random

import numpy as np
import pytest

from pkb._graphs import Graph, Module

SHAPE = (24, 40)


@pytest.fixture
def check(run):
    def check(*functions, **options):
        return run(Module(*functions), "--repeat=2", "--check", **options)

    return check


def add(graph, a, b):
    return graph.map("arith.addf", a, b)


def layer(graph, x, width):
    return graph.map("math.tanh", graph.gemm(x, graph.argument((width, x.dims[1]), "bf16")))


def test_pipeline(check):
    first = Graph("first", 4, [0])
    first.send_to(layer(first, first.argument((24, 16), "bf16"), 40), [[0, 1]])
    middle = Graph("middle", 4, [1, 2])
    hidden = layer(middle, middle.receive_from(SHAPE, "bf16", [[0, 1], [1, 2]]), 40)
    middle.send_to(hidden, [[1, 2], [2, 3]])
    middle.result(hidden, "hidden")
    last = Graph("last", 4, [3])
    last.result(layer(last, last.receive_from(SHAPE, "bf16", [[2, 3]]), 8), "y")
    outputs = check(last, middle, first)
    assert [list(tensors) for tensors in outputs] == [[], ["hidden"], ["hidden"], ["y"]]


def test_pipeline_of_parallel_stages(check):
    pairs = [[0, 2], [1, 3], [2, 4], [3, 5]]
    graph = Graph("stage", 6)
    x = add(graph, graph.receive_from(SHAPE, "f32", pairs), graph.argument(SHAPE, "f32", "x"))
    y = graph.all_reduce(x, [[0, 1], [2, 3], [4, 5]])
    graph.send_to(y, pairs)
    graph.result(y, "y")
    outputs = check(graph, inputs=[{"x": np.full(SHAPE, rank, np.float32)} for rank in range(6)])
    assert [set(tensors["y"].flat) for tensors in outputs] == [{1}, {1}, {7}, {7}, {23}, {23}]


def test_halo_ends(check):
    """The end ranks have one neighbour, and so fewer rows in their results."""

    def function(name, ranks):
        graph = Graph(name, 4, ranks)
        x = graph.argument(SHAPE, "f32", "x")
        parts = {0: x}
        for side, row in [(-1, 0), (1, SHAPE[0] - 1)]:
            if 0 <= ranks[0] + side < 4:
                parts[side] = graph.receive_from((1, 40), "f32", [[r + side, r] for r in ranks])
                graph.send_to(graph.slice(x, (row, 0), (1, 40)), [[r, r + side] for r in ranks])
        graph.result(graph.concat([parts[side] for side in sorted(parts)]), "y")
        return graph

    whole = np.arange(96 * 40, dtype=np.float32).reshape(96, 40)
    functions = function("top", [0]), function("middle", [1, 2]), function("bottom", [3])
    outputs = check(*functions, inputs=[{"x": part} for part in np.split(whole, 4)])
    for rank, tensors in enumerate(outputs):
        np.testing.assert_array_equal(tensors["y"], whole[max(24 * rank - 1, 0) : 24 * rank + 25])


def test_root_with_its_own_signature(check):
    root = Graph("root", 3, [1])
    part = root.scatter(root.argument((72, 40), "f32", "all"), root=1)
    root.result(root.reduce_to(part, root=1, by="max"), "most")
    root.result(root.reduce(root.gather(part, root=1), [0]), "sums")
    workers = Graph("workers", 3, [0, 2])
    part = workers.scatter(workers.full(0, (72, 40), "f32"), root=1)
    rank = workers.cast(workers.splat(workers.rank(), SHAPE), "f32")
    workers.reduce_to(add(workers, part, rank), root=1, by="max")
    workers.gather(add(workers, part, workers.argument(SHAPE, "f32", "bias")), root=1)
    assert [sorted(tensors) for tensors in check(root, workers)] == [[], ["most", "sums"], []]


def test_overlapping_groups(check):
    """The middle rank passes the left pair's sum on to the right pair."""
    functions = [Graph(f"rank{rank}", 3, [rank]) for rank in range(3)]
    for rank, graph in enumerate(functions):
        x = graph.argument(SHAPE, "f32", "x")
        for group in [0, 1], [1, 2]:
            x = graph.all_reduce(x, [group]) if rank in group else x
        graph.result(x, "y")
    outputs = check(*functions, inputs=[{"x": np.full(SHAPE, 2**r, np.float32)} for r in range(3)])
    assert [set(tensors["y"].flat) for tensors in outputs] == [{3}, {7}, {7}]


def test_uneven_capacities(check):
    sizes = [[1, 30, 0], [2, 5, 9], [0, 70, 3]]
    functions = [Graph(f"rank{rank}", 3, [rank]) for rank in range(3)]
    for rank, graph in enumerate(functions):
        x = graph.argument((sum(sizes[rank]), 40), "f32")
        y = graph.uneven_all_to_all(x, sizes, capacity=sum(row[rank] for row in sizes))
        graph.result(graph.map("arith.negf", y), "y")
    assert [len(tensors["y"]) for tensors in check(*functions)] == [3, 105, 12]


def test_many_pieces_of_an_uneven_join(check):
    """Their views are too many for one kernel, and start and end beside the senders' parts."""
    rows, pieces, rng = [300, 500, 200, 400], 48, random.Random(0)
    edges = [0, *itertools.accumulate(rows)]
    whole = np.arange(edges[-1] * 40, dtype=np.float32).reshape(-1, 40)
    near = sorted({min(max(edge + by, 0), edges[-1]) for edge in edges for by in (-1, 0, 1)})
    cuts = [rng.sample([*itertools.combinations(near, 2)], pieces) for _ in rows]
    functions = [Graph(f"rank{rank}", 4, [rank]) for rank in range(4)]
    for graph, own, ranges in zip(functions, rows, cuts, strict=True):
        x = graph.argument((4 * own, 40), "f32", "x")
        joined = graph.uneven_all_to_all(x, [[count] * 4 for count in rows])
        graph.result(graph.concat([graph.slice(joined, (a, 0), (b - a, 40)) for a, b in ranges]))
    inputs = [{"x": np.tile(part, (4, 1))} for part in np.split(whole, edges[1:-1])]
    for tensors, ranges in zip(check(*functions, inputs=inputs), cuts, strict=True):
        [y] = tensors.values()
        np.testing.assert_array_equal(y, np.concatenate([whole[a:b] for a, b in ranges]))


def test_an_index_is_checked_only_where_it_is_used(check):
    """Rank 0 receives zeros, from which the other function would make a bad index."""
    source = Graph("source", 2, [0])
    source.result(source.permute(source.full(3, (8,), "i32"), [[0, 1]]), "zeros")
    target = Graph("target", 2, [1])
    indices = target.permute(target.full(0, (8,), "i32"), [[0, 1]])
    indices = target.map("arith.subi", indices, target.constant(1, indices))
    target.result(target.take(target.argument((5,), "f32"), indices), "y")
    check(source, target)


def random_functions(seed):
    """Plays one list of events to all functions, so that every op has its match."""
    rng = random.Random(seed)
    world = rng.randint(2, 5)
    owners = [rng.randrange(3) for _ in range(world)]
    graphs = [
        Graph(f"f{owner}", world, [r for r in range(world) if owners[r] == owner])
        for owner in sorted(set(owners))
    ]
    values = {graph: [graph.argument(SHAPE, "f32")] for graph in graphs}

    def pick(graph):
        return add(graph, values[graph][-1], rng.choice(values[graph]))

    for _ in range(6):
        order = rng.sample(range(world), rng.randint(2, world))
        pairs = list(itertools.pairwise(order))
        size = rng.randint(1, len(order))
        groups = [order[i : i + size] for i in range(0, len(order) - size + 1, size)]
        kind = rng.choice(["chain", "shift", "all_reduce", "broadcast_from", "permute"])
        for graph in graphs:
            sent = [pair for pair in pairs if pair[0] in graph.ranks]
            received = [pair for pair in pairs if pair[1] in graph.ranks]
            if kind == "permute":
                values[graph].append(graph.permute(pick(graph), pairs))
            elif kind not in ("chain", "shift"):
                values[graph].append(getattr(graph, kind)(pick(graph), groups=groups))
            else:
                before = pick(graph)
                if received:
                    values[graph].append(graph.receive_from(SHAPE, "f32", received))
                if sent:
                    graph.send_to(pick(graph) if kind == "chain" else before, sent)
    for graph in graphs:
        graph.result(pick(graph))
    return graphs


@pytest.mark.parametrize("seed", range(8))
def test_random_functions(check, seed):
    check(*random_functions(seed))


def test_ranks_that_disagree(runner):
    functions = [Graph(f"rank{rank}", 2, [rank]) for rank in range(2)]
    for graph, by in zip(functions, ["sum", "max"], strict=True):
        graph.result(graph.all_reduce(graph.argument(SHAPE, "f32"), by=by))
    error = runner.refuse(Module(*functions))
    assert "by max of tensor<24x40xf32> on rank 1, but all_reduce by sum" in error


def test_no_rank_has_work(check):
    g = Graph("idle", 2)
    x = g.argument(SHAPE, "f32")
    add(g, x, x)
    assert check(g) == [{}, {}]
