"""Graphs as frameworks write them should run as the graphs that they mean."""

import re

import numpy as np
import pytest
from harness import DTYPES, assert_same_bits, random_inputs

from pkb._builder import Graph
from pkb._fuzz.idioms import pieces, stack, take_by_rank, unstack


def phases(runner, graph):
    return re.findall(r"pkb\.(kernel|phase \w+|send)", runner.fuse(graph))


def assert_runs_as(literal, plain, run, runner):
    assert phases(runner, literal) == phases(runner, plain)
    inputs = random_inputs(plain)
    assert_same_bits(run(literal, inputs=inputs), run(plain, inputs=inputs))


def sequence_parallel_mlp(gather, scatter):
    g = Graph("mlp", 2)
    x = g.argument((2, 64, 32), "bf16")
    up, down = g.argument((48, 32), "bf16"), g.argument((32, 48), "bf16")
    hidden = g.silu(g.gemm(g.reshape(gather(g, x), (256, 32)), up))
    g.result(scatter(g, g.reshape(g.gemm(hidden, down), (2, 128, 32))))
    return g


def test_collectives_on_the_first_axis_between_splits_and_concats(run, runner):
    literal = sequence_parallel_mlp(
        lambda g, x: g.concat(pieces(g, g.all_gather(x, 0), 0, 2), 1),
        lambda g, y: g.reduce_scatter(g.concat(pieces(g, y, 1, 2), 0), 0),
    )
    plain = sequence_parallel_mlp(
        lambda g, x: g.all_gather(x, 1), lambda g, y: g.reduce_scatter(y, 1)
    )
    assert_runs_as(literal, plain, run, runner)


@pytest.mark.parametrize("split, concat", [(2, 1), (1, 2), (0, 2)])
def test_an_all_to_all_of_lists(run, runner, split, concat):
    literal, plain = Graph("lists", 3), Graph("axes", 3)
    sent = stack(literal, pieces(literal, literal.argument((3, 6, 9, 8), "f32"), split, 3))
    literal.result(literal.concat(unstack(literal, literal.all_to_all(sent)), concat))
    plain.result(plain.all_to_all(plain.argument((3, 6, 9, 8), "f32"), split, concat))
    assert_runs_as(literal, plain, run, runner)


def test_a_list_gathered_into_slices_of_zeros(run, runner):
    literal, plain = Graph("inserts", 4), Graph("axis", 4)
    entries = literal.all_gather(stack(literal, [literal.argument((5, 16), "f32")]))
    whole = literal.full(0, (5, 64), "f32")
    for member, entry in enumerate(unstack(literal, entries)):
        whole = literal.insert(entry, whole, (0, 16 * member))
    literal.result(whole)
    plain.result(plain.all_gather(plain.argument((5, 16), "f32"), 1))
    assert_runs_as(literal, plain, run, runner)


def test_each_rank_keeps_its_part_of_a_sum(run, runner):
    literal, plain = Graph("sliced", 3), Graph("scattered", 3)
    whole = literal.map("arith.negf", literal.all_reduce(literal.argument((120,), "f32")))
    literal.result(take_by_rank(literal, whole, 0, 40, [0, 40, 80]))
    plain.result(plain.map("arith.negf", plain.reduce_scatter(plain.argument((120,), "f32"))))
    assert_runs_as(literal, plain, run, runner)


def test_a_gather_and_a_product_of_transposes(run, runner):
    literal, plain = Graph("transposed", 2), Graph("straight", 2)
    a, b = literal.argument((72, 64), "bf16"), literal.argument((128, 40), "bf16")
    whole = literal.all_gather(literal.transpose(a))
    literal.result(literal.transpose(literal.gemm(literal.transpose(b), whole, "nn")))
    a, b = plain.argument((72, 64), "bf16"), plain.argument((128, 40), "bf16")
    plain.result(plain.gemm(plain.all_gather(a, 1), b, "nn"))
    assert_runs_as(literal, plain, run, runner)


@pytest.mark.parametrize("normalizes", [False, True])
def test_a_bias_is_added_before_a_product_rounds(run, normalizes):
    """The product is 257, which bf16 lacks, and the bias takes 256 off."""
    g = Graph("linear")
    x, w = g.argument((70, 257), "bf16", "x"), g.argument((72, 257), "bf16", "w")
    bias = g.broadcast(g.cast(g.argument((72,), "bf16", "bias"), "f32"), (70, 72), [0])
    y = g.cast(g.map("arith.addf", g.cast(g.gemm(x, w, unrounded=True), "f32"), bias), "bf16")
    g.result(g.norm("rms_norm", y) if normalizes else y, "y")
    numbers = {"x": 1, "w": 1, "bias": -256}
    inputs = {k: np.full(v.shape, numbers[k], DTYPES["bf16"]) for k, v in g.arguments.items()}
    assert (run(g, inputs=[inputs])[0]["y"] == 1).all()


@pytest.mark.parametrize("m, n, layout", [(17, 19, "nt"), (17, 19, "tn"), (70, 33, "nt")])
def test_a_long_product_with_a_small_result(run, runner, m, n, layout):
    g, k = Graph("long"), 1031
    a = g.argument((k, m) if layout[0] == "t" else (m, k), "f32")
    g.result(g.gemm(a, g.argument((n, k) if layout[1] == "t" else (k, n), "f32"), layout))
    assert "reduce_axis" in runner.fuse(g)
    run(g, "--check")


def test_ranks_share_a_product_of_their_sum(run, runner):
    g = Graph("square", 3)
    x = g.all_reduce(g.argument((390, 390), "f32"))
    g.result(g.map("arith.addf", x, g.gemm(x, x, "nn")))
    assert re.search(r"pkb\.gemm .* -> tensor<130x390xf32>", runner.fuse(g))
    run(g, "--check")


@pytest.mark.parametrize("by", [None, "sum"])
def test_a_put_of_few_updates_needs_no_sort(run, runner, by):
    g = Graph("few")
    x, indices = g.argument((90, 3), "bf16", "x"), g.argument((90, 2), "i64", "indices")
    g.result(g.put(g.argument((90, 2), "bf16"), x, indices, 1, by))
    assert "argsort" not in runner.fuse(g)
    [inputs] = random_inputs(g)
    inputs["indices"] %= 3
    run(g, "--check", inputs=[inputs])
    inputs["indices"][89, 1] = 3
    assert "put" in runner.refuse(g, inputs=[inputs])


def test_a_number_known_at_the_call_costs_no_phase(runner):
    g = Graph("scaled")
    x, numbers = g.argument((1024, 1024), "bf16"), g.argument((3,), "f64")
    factor = g.cast(g.reshape(g.slice(numbers, (1,), (1,)), ()), "bf16")
    g.result(g.map("arith.mulf", x, g.broadcast(factor, x.dims, [0, 1])))
    assert phases(runner, g) == ["kernel", "phase map"]
