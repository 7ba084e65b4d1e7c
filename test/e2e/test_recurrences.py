"""Recurrences: alone, beside collectives, and at their edges."""

import numpy as np
import pytest
from harness import assert_same_bits, random_inputs

from pkb._builder import Graph, Step


def delta_rule(g, q, k, v, reverse=False):
    """Time comes first. Returns the last state, with the key's axis last, and the outputs."""
    domain = (*v.shape[:-1], k.shape[-1])
    first = g.argument((1, *domain[1:]), "f32", "state")
    step = Step()
    state, query, key, value = (step.cast(step.element(x.dtype), "f32") for x in (first, q, k, v))

    def times(a, b):
        return step.map("arith.mulf", a, b)

    key = times(key, step.constant(0.5 * domain[-1] ** -0.5, key))
    state = times(state, step.constant(0.875, state))
    change = step.map("arith.subf", value, step.reduce_row(times(key, state)))
    state = step.map("arith.addf", state, times(key, change))
    output = step.cast(step.reduce_row(times(query, state)), v.dtype)
    text = step.finish([state, output])
    return g.recurrence(domain, [first], [q, k, v], [(v.shape, v.dtype)], text, reverse)


def declare(g, steps, heads, rows, columns, dtype="bf16"):
    shapes = {"q": (1, columns), "k": (1, columns), "v": (rows, 1)}
    return [g.argument((steps, heads, *shape), dtype, name) for name, shape in shapes.items()]


def in_numpy(inputs, reverse):
    q, k, v, state = (inputs[name].astype(np.float64) for name in ("q", "k", "v", "state"))
    k, y = k * 0.5 * k.shape[-1] ** -0.5, np.empty_like(v)
    for t in range(len(v))[:: -1 if reverse else 1]:
        state = state * 0.875
        state = state + k[t] * (v[t] - (k[t] * state).sum(-1, keepdims=True))
        y[t] = (q[t] * state).sum(-1, keepdims=True)[0]
    return {"last": state, "y": y}


@pytest.mark.parametrize("flags", [(), ("--evaluate=truth",)])
@pytest.mark.parametrize(
    ("sizes", "reverse"),
    [
        ((9, 2, 20, 64), False),
        ((5, 3, 7, 13), True),
        ((2, 3, 1, 1024), False),
        ((7, 1, 300, 1), True),
    ],
)
def test_against_numpy(runner, device, flags, sizes, reverse):
    g = Graph("delta")
    for name, x in zip(
        ("last", "y"), delta_rule(g, *declare(g, *sizes, "f32"), reverse), strict=True
    ):
        g.result(x, name)
    [inputs] = random_inputs(g)
    [results] = runner.run(g, *flags, inputs=[inputs], device=device)
    for name, expected in in_numpy(inputs, reverse).items():
        np.testing.assert_allclose(results[name], expected, atol=1e-4)


def test_a_state_for_each_row_and_a_choice(runner, device):
    """A running maximum that starts again wherever a flag is set."""
    g, step = Graph("peaks"), Step()
    first, x = g.argument((1, 40, 1), "f32", "first"), g.argument((6, 40, 21), "f32", "x")
    resets = g.argument((6, 1, 1), "i1", "resets")
    peak, element, reset = (step.element(each.dtype) for each in (first, x, resets))
    own = step.reduce_row(element, "max")
    peak = step.select(reset, own, step.map("arith.maximumf", own, peak))
    text = step.finish([peak, step.map("arith.subf", element, peak)])
    last, y = g.recurrence(x.shape, [first], [x, resets], [(x.shape, "f32")], text)
    g.result(last, "last")
    g.result(y, "y")

    [inputs] = random_inputs(g)
    inputs["x"] -= 10  # Below what lies past the end of a row.
    inputs["resets"] = np.array([0, 0, 1, 0, 1, 0], bool).reshape(6, 1, 1)
    peak, rows = inputs["first"][0], []
    for reset, row in zip(inputs["resets"], inputs["x"], strict=True):
        peak = np.maximum(row.max(-1, keepdims=True), -np.inf if reset else peak)
        rows.append(row - peak)
    expected = {"last": peak[None], "y": np.stack(rows)}
    assert_same_bits(runner.run(g, inputs=[inputs], device=device), [expected])


def over_gathered_time(g, steps=4):
    _, y = delta_rule(g, *(g.all_gather(x) for x in declare(g, steps, 2, 24, 32)))
    g.result(g.reduce_scatter(y))


def ulysses(g, steps=4):
    _, y = delta_rule(g, *(g.all_to_all(x, 1, 0) for x in declare(g, steps, 2 * g.world, 24, 32)))
    g.result(g.all_to_all(y, 0, 1))


def with_its_state_passed_on(g, steps=4):
    last, y = delta_rule(g, *declare(g, steps, 2, 24, 32))
    g.result(g.permute(g.cast(last, "bf16"), [[0, 1], [1, 2], [2, 0]]))
    g.result(g.all_gather(g.silu(y), 2))


BESIDE_COLLECTIVES = [over_gathered_time, ulysses, with_its_state_passed_on]


@pytest.mark.parametrize("build", BESIDE_COLLECTIVES)
@pytest.mark.parametrize("flags", [(), ("--no-fuse",)])
def test_beside_collectives(run, build, flags):
    g = Graph("context", 3)
    build(g)
    run(g, "--check", *flags)


@pytest.mark.parametrize("build", BESIDE_COLLECTIVES)
def test_it_is_one_kernel_with_them(runner, build):
    g = Graph("context", 3)
    build(g, steps=2048)  # Small collectives would be packed into one, and then copied apart.
    report = runner.compile(g, "--transport=peer", "--emit=ptx").report
    assert len(report["kernels"]) == 1
    assert all(each["fused"] and "recurrence" in each["reason"] for each in report["collectives"])


def test_the_code_does_not_grow_with_time(runner):
    def count_lines(steps):
        g = Graph("long")
        g.result(delta_rule(g, *declare(g, steps, 8, 128, 128))[1])
        return len(
            runner.compile(g, "--transport=peer", "--emit=ptx").path.read_text().splitlines()
        )

    assert count_lines(8192) < 1.1 * count_lines(64)
