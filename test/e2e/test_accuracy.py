"""The accuracy rule must fail wrong programs. Each is checked against the graph it should be."""

import numpy as np
import pytest
from harness import DTYPES

from pkb import _graphs
from pkb._graphs import Graph, Module

BASELINE = ("--evaluate=baseline", "--check")


def against(runner, reference):
    return *BASELINE, f"--check-against={runner.path_of(reference)}"


def scaled(graph, factor):
    y = graph.results["y"]
    graph.result(graph.map("arith.mulf", y, graph.constant(factor, y)), "y")
    return graph


FAMILIES = {
    "gemm": lambda dtype: _graphs.gemm(32, 32, 512, dtype),
    "gemm_ar": lambda dtype: _graphs.gemm_ar(8, 32, 32, 512, dtype),
    "tp_mlp": lambda dtype: _graphs.tp_mlp(4, 32, 64, 128, dtype),
    "one_value": lambda dtype: _graphs.gemm_ar(2, 1, 1, 64, dtype),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_two_percent_scale_error(runner, family, dtype):
    flags = against(runner, FAMILIES[family](dtype))
    runner.run(scaled(FAMILIES[family](dtype), 1), *flags)
    assert "the RMS error" in runner.refuse(scaled(FAMILIES[family](dtype), 1.02), *flags)


@pytest.mark.parametrize("world", [2, 8])
def test_dropped_rank(runner, world):
    g = Graph("dropped", world)
    x, rank = g.argument((16, 16), "bf16", "x"), g.rank()
    is_last = g.compare("eq", rank, g.constant(world - 1, rank))
    g.result(g.all_reduce(g.select(is_last, g.constant(0, x), x)), "y")
    reference = _graphs.collective("all_reduce", world, (16, 16))
    assert "result 'y' on rank 0 fails" in runner.refuse(g, *against(runner, reference))


def offer(runner, ours, x, *, moved=False, dtype="bf16"):
    """Returns the arguments of a run that gives `ours` for x * x, or for x if `moved`."""
    program, reference = Graph("ours"), Graph("reference")
    for g in program, reference:
        g.argument(x.shape, dtype, "ours")
        g.argument(x.shape, dtype, "x")
    program.result(program.arguments["ours"], "y")
    value = reference.arguments["x"]
    reference.result(value if moved else reference.map("arith.mulf", value, value), "y")
    inputs = runner.write_inputs(
        [{"ours": ours.astype(DTYPES[dtype]), "x": x.astype(DTYPES[dtype])}]
    )
    return program, *against(runner, reference), f"--inputs={inputs}"


def with_element(array, value):
    array = array.copy()
    array[7] = value
    return array


ONES = np.ones(1024)


@pytest.mark.parametrize(
    ("dtype", "unit"), [("bf16", 2**-7), ("f16", 2**-10), ("f32", 2**-23), ("f64", 2**-52)]
)
def test_floor_of_one_unit(runner, dtype, unit):
    runner.run(*offer(runner, ONES + unit, ONES, dtype=dtype))
    outlier = with_element(ONES, 1 + 2 * unit)
    assert "the largest error" in runner.refuse(*offer(runner, outlier, ONES, dtype=dtype))


def test_factors_over_the_baseline(runner):
    """The baseline of (x + 512) - 512 is 0 for x = 1, an error of exactly 1."""

    def arguments(ours):
        program, reference = Graph("ours"), Graph("reference")
        for g in program, reference:
            g.result(g.argument(ours.shape, "bf16", "ours"), "y")
        one, large = (reference.constant(number, reference.results["y"]) for number in (1, 512))
        y = reference.map("arith.subf", reference.map("arith.addf", one, large), large)
        reference.result(y, "y")
        inputs = runner.write_inputs([{"ours": ours.astype(DTYPES["bf16"])}])
        return program, *against(runner, reference), f"--inputs={inputs}"

    runner.run(*arguments(ONES + 1.5))
    assert "the RMS error" in runner.refuse(*arguments(ONES + 1.52))
    runner.run(*arguments(with_element(ONES, 3)))
    assert "the largest error" in runner.refuse(*arguments(with_element(ONES, 3.02)))


def test_moved_data_is_exact(runner):
    runner.run(*offer(runner, ONES, ONES, moved=True))
    off = with_element(ONES, 1 + 2**-7)
    assert "element 7 is 1.0078125, and should be 1" in runner.refuse(
        *offer(runner, off, ONES, moved=True)
    )


@pytest.mark.parametrize(
    ("ours", "x", "right"),
    [
        (np.nan, 1, False),
        (np.inf, 1, False),
        (1, np.nan, False),
        (1, np.inf, False),
        (-np.inf, np.inf, False),
        (np.nan, np.inf, False),
        (65504, 300, False),
        (np.nan, np.nan, True),
        (np.inf, -np.inf, True),
        (np.inf, 300, True),
    ],
)
def test_values_that_are_not_finite(runner, ours, x, right):
    arguments = offer(runner, with_element(ONES, ours), with_element(ONES, x), dtype="f16")
    if right:
        assert "NaN or infinite, as expected: 1\n" in runner.invoke(*arguments).stdout
    else:
        assert "fails the accuracy rule" in runner.refuse(*arguments)


def test_too_few_given_values_are_still_judged(runner):
    assert "over 8 values" in runner.refuse(*offer(runner, ONES[:8] * 1.5, ONES[:8]))


@pytest.mark.parametrize(("size", "calls"), [(1, "256 calls"), (100, "3 calls"), (256, "1 call")])
def test_small_results_are_pooled(runner, size, calls):
    done = runner.invoke(_graphs.collective("all_reduce", 2, (size,), "f32"), *BASELINE)
    assert f": {calls} on 2 ranks" in done.stdout


def repeated_sums(size):
    g = Graph("repeated", 2)
    sums = g.all_reduce(g.argument((size,), "f32"))
    g.result(g.concat([sums] * (256 // size), 0), "y")
    return g


@pytest.mark.parametrize(("size", "calls"), [(32, 8), (64, 4)])
def test_copies_of_a_value_count_once(runner, size, calls):
    flags = against(runner, repeated_sums(size))
    assert ": 1 call on 2 ranks" in runner.invoke(repeated_sums(size), *flags).stdout
    message = runner.refuse(scaled(repeated_sums(size), 1.02), *flags)
    assert f"call {calls - 1}: " in message
    assert f"the RMS error over {256 * calls} values" in message


def claim(runner, define, *claims, **inputs):
    """Returns the arguments of a run that gives `claims` for the results of `define`."""
    program, reference = Graph("ours"), Graph("reference")
    inputs |= {f"claim{index}": array for index, array in enumerate(claims)}
    for g in program, reference:
        for name, array in inputs.items():
            g.argument(array.shape, next(n for n, t in DTYPES.items() if array.dtype == t), name)
    given = [value for name, value in reference.arguments.items() if "claim" not in name]
    for index, value in enumerate(define(reference, *given)):
        reference.result(value)
        program.result(program.arguments[f"claim{index}"])
    return program, *against(runner, reference), f"--inputs={runner.write_inputs([inputs])}"


def test_integers_are_exact_to_the_last_bit(runner):
    def double(g, x):
        return [g.map("arith.addi", x, x)]

    x = np.full(9, 2**61)
    runner.run(*claim(runner, double, 2 * x, x=x))
    error = runner.refuse(*claim(runner, double, with_element(2 * x, 2**62 + 1), x=x))
    assert f"element 7 is {2**62 + 1}, and should be {2**62}" in error


@pytest.mark.parametrize(("ours", "x"), [(0x7E00, 0x7C01), (0, 0x8000)])
def test_moved_data_keeps_nans_and_zeros_apart(runner, ours, x):
    def move(g, x):
        return [g.transpose(g.all_gather(x))]

    ours, x = (np.full((2, 2), bits, np.uint16).view(np.float16) for bits in (ours, x))
    runner.run(*claim(runner, move, x, x=x))
    assert "element 0 is" in runner.refuse(*claim(runner, move, ours, x=x))


def test_f64_sums_in_any_order_pass_and_f32_ones_fail(runner):
    def add_up(g, x):
        return [g.reduce(x, [1])]

    x = np.random.default_rng(0).standard_normal((256, 500))
    runner.run(*claim(runner, add_up, x.sum(1), x=x))
    narrow = x.sum(1).astype(np.float32).astype(np.float64)
    assert "the RMS error" in runner.refuse(*claim(runner, add_up, narrow, x=x))


def computed(g, x):
    """The same numbers, but as a rounded value."""
    return g.map("arith.mulf", x, g.constant(1, x))


def f32(*numbers):
    return np.array(numbers, np.float32)


BELOW_3, ABOVE_3 = np.nextafter(f32(3, 3), f32(0, 9))


def test_sort_is_valid_within_rounding_and_replayed(runner):
    def route(g, x, table):
        indices = g.top_k(computed(g, x), 2, 0)[1]
        return [indices, computed(g, g.take(table, indices))]

    def arguments(indices, taken):
        inputs = {"x": f32(3, 2.999, ABOVE_3, 5), "table": f32(10, 20, 30, 40)}
        return claim(runner, route, np.array(indices, np.int32), f32(*taken), **inputs)

    runner.run(*arguments([3, 2], [40, 30]))
    runner.run(*arguments([3, 0], [40, 10]))
    assert "result 'result1'" in runner.refuse(*arguments([3, 0], [40, 30]))
    for wrong in [3, 1], [2, 3], [3, 3], [3, 4]:
        assert "the choice of top_k at" in runner.refuse(*arguments(wrong, [40, 30]))


def test_sort_of_moved_data_is_exact(runner):
    arguments = claim(runner, lambda g, x: g.sort(x, 0)[1:], np.int32([1, 0]), x=f32(3, 3))
    assert "element 0 is 1, and should be 0" in runner.refuse(*arguments)


CHOICES = {  # The op, an input that rounding could move to give the outcome, and one that not.
    "fptosi": (lambda g, x: g.cast(x, "i64"), np.int64(3), BELOW_3, 2.999),
    "floor": (lambda g, x: g.map("math.floor", x), np.float32(2), 3, 3.001),
    "cmpf": (lambda g, x: g.compare("oeq", x, g.constant(3, x)), np.True_, ABOVE_3, 3.001),
    "truncf": (lambda g, x: g.cast(x, "f8E5M2"), DTYPES["f8E5M2"](2.5), 2.75, 2.751),
    "bitcast": (
        lambda g, x: g.convert("arith.bitcast", x, "i32"),
        np.int32(0x40400000),
        ABOVE_3,
        3.001,
    ),
}


@pytest.mark.parametrize("op", CHOICES)
def test_pointwise_choice_is_valid_within_rounding(runner, op):
    choose, outcome, near, far = CHOICES[op]

    def arguments(x, prepare=computed):
        return claim(runner, lambda g, x: [choose(g, prepare(g, x))], np.array([outcome]), x=f32(x))

    runner.run(*arguments(near))
    assert f"the choice of {op} at" in runner.refuse(*arguments(far))
    assert "element 0 is" in runner.refuse(*arguments(near, prepare=lambda g, x: x))


@pytest.mark.parametrize("op", ["sort", "fp8", "compare"])
def test_flips_do_not_hide_a_scale_error(runner, op):
    """In bf16, the baseline and the truth often choose differently. No choice is a result."""

    def build(factor):
        g = Graph("flips", 2)
        x, table = (g.argument((16, 64), "bf16") for _ in range(2))
        x = g.all_reduce(g.map("arith.mulf", x, x))
        if op == "sort":
            y = g.take(table, g.sort(x, 1)[1], 1)
        elif op == "fp8":
            y = g.cast(g.cast(x, "f8E5M2"), "bf16")
        else:
            y = g.select(g.compare("ogt", x, g.constant(1, x)), table, x)
        g.result(y, "y")
        return scaled(g, factor)

    flags = against(runner, build(1))
    assert "replayed: 1\n" in runner.invoke(build(1), *flags).stdout
    assert "the RMS error" in runner.refuse(build(1.02), *flags)


def test_choices_of_a_compiled_program_are_observed(runner, device):
    first, second = Graph("first", 3, [1]), Graph("second", 3, [0, 2])
    for g in first, second:
        scores = g.softmax(g.all_reduce(g.argument((8, 40), "f32")), 1)
        if g is first:
            g.result(g.take(g.argument((8, 40), "f32"), g.top_k(scores, 9, 1)[1], 1))
            continue
        g.result(g.cast(g.cast(scores, "f8E5M2"), "f32"))
        rank = computed(g, g.cast(g.rank(), "f32"))
        g.result(g.splat(g.cast(rank, "i8"), (3,)))
    done = runner.invoke(Module(first, second), "--check", device=device)
    assert "replayed: 3\n" in done.stdout, done.stderr
