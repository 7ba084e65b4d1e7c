"""Layouts, pointwise ops and the rewrites of whole graphs, against the evaluator and NumPy."""

import math
import random

import numpy as np
import pytest

from pkb._graphs import Graph

INTEGERS = {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}


@pytest.fixture
def check(runner, device):
    """Applies the accuracy rule, which is exact for integers."""
    return lambda graph, *flags: runner.run(graph, "--check", *flags, device=device)


def report_of(runner, graph):
    return runner.compile(graph, "--transport=peer", "--emit=ptx").report


class Chain:
    """Adds random ops whose indices the compiler rewrites. Sums of i32 hide no wrong element."""

    def __init__(self, graph, rng):
        self.g, self.rng = graph, rng

    def axis(self, x):
        return self.rng.randrange(len(x.dims))

    def like(self, shape):
        return self.g.argument(shape, "i32")

    def reshape(self, x):
        shape, left = [], math.prod(x.dims)
        for _ in range(self.rng.randrange(4)):
            shape.append(self.rng.choice([d for d in range(1, 33) if left % d == 0]))
            left //= shape[-1]
        return self.g.reshape(x, (*shape, left))

    def transpose(self, x):
        return self.g.transpose(x, self.rng.sample(range(len(x.dims)), len(x.dims)))

    def slice(self, x):
        axis, step = self.axis(x), self.rng.choice([1, 1, 2])
        offsets, sizes, steps = [0] * len(x.dims), list(x.dims), [1] * len(x.dims)
        offsets[axis], steps[axis] = self.rng.randrange(x.dims[axis] // 2 + 1), step
        sizes[axis] = self.rng.randint(1, -((offsets[axis] - x.dims[axis]) // step))
        return self.g.slice(x, offsets, sizes, steps)

    def concat(self, x):
        axis, shape = self.axis(x), list(x.dims)
        shape[axis] = self.rng.randint(1, 4)
        return self.g.concat(self.rng.sample([x, self.like(shape)], 2), axis)

    def pad(self, x):
        low, high = ([self.rng.choice([0, 0, 1]) for _ in x.dims] for _ in range(2))
        return self.g.pad(x, low, high, 7)

    def insert(self, x):
        sizes = [self.rng.randint(1, size) for size in x.dims]
        offsets = [self.rng.randint(0, a - b) for a, b in zip(x.dims, sizes, strict=True)]
        return self.g.insert(self.like(sizes), x, offsets)

    def add(self, x):
        added = [axis for axis in range(len(x.dims)) if self.rng.random() < 0.4]
        kept = self.like([size for axis, size in enumerate(x.dims) if axis not in added])
        return self.g.map("arith.addi", x, self.g.broadcast(kept, x.dims, added))

    def centre(self, x):
        axes = sorted({self.axis(x), self.axis(x)})
        return self.g.map("arith.subi", x, self.g.broadcast(self.g.reduce(x, axes), x.dims, axes))

    def cumsum(self, x):
        return self.g.cumsum(x, self.axis(x))

    def exchange(self, x):
        split, concat = self.axis(x), self.axis(x)
        if x.dims[split] % self.g.world:
            return self.g.all_gather(x, concat)
        if self.rng.random() < 0.5:
            return self.g.all_to_all(x, split, concat)
        return self.g.reduce_scatter(x, split)

    def grow(self, length):
        steps = [self.reshape, self.reshape, self.add, self.transpose, self.slice, self.concat]
        steps += [self.pad, self.insert, self.centre, self.cumsum, self.exchange]
        x = self.like([self.rng.choice([1, 2, 3, 4, 8]) for _ in range(3)])
        for _ in range(length):
            x = self.rng.choice(steps)(x)
        return x


@pytest.mark.parametrize("seed", range(6))
def test_chains_of_layouts(check, seed):
    g = Graph("chains", 2)
    chain = Chain(g, random.Random(seed))
    for _ in range(4):
        g.result(chain.grow(6))
    check(g)


@pytest.mark.parametrize("dtype", ["f64", "bf16", "f8E4M3FN", "i1", "i8", "i64"])
def test_layouts_move_every_type(check, dtype):
    g = Graph("types")
    x = g.argument((6, 5, 14), dtype)
    turned = g.transpose(g.slice(x, (1, 0, 3), (2, 5, 4), (3, 1, 2)), (2, 0, 1))
    g.result(g.pad(g.concat([turned, turned], 1), (1, 0, 2), (0, 3, 1), 1))
    g.result(g.insert(turned, g.reshape(x, (7, 6, 10)), (2, 4, 1)))
    check(g)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_at_their_edges(runner, device, dtype):
    info = np.iinfo(INTEGERS[dtype])
    edges = [info.min, -7, -1, 0, 1, 3, info.bits - 1, info.bits, info.bits + 1, info.max]
    pairs = [(a, b) for a in edges for b in edges]

    def quotient(a, b):
        return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    expected = {
        "divsi": quotient,
        "remsi": lambda a, b: a - quotient(a, b) * b if b else 0,
        "shli": lambda a, b: a << b % info.bits,
        "shrsi": lambda a, b: a >> b % info.bits,
        "shrui": lambda a, b: a % 2**info.bits >> b % info.bits,
        "muli": lambda a, b: a * b,
        "absi": lambda a, _: abs(a),
    }
    g = Graph("integers")
    x, y = (g.argument((len(pairs),), dtype, name) for name in "xy")
    for op in expected:
        g.result(g.map("math.absi", x) if op == "absi" else g.map(f"arith.{op}", x, y), op)
    inputs = dict(zip("xy", np.array(pairs, info.dtype).T.copy(), strict=True))
    [results] = runner.run(g, device=device, inputs=[inputs])
    for op, function in expected.items():
        wrapped = [(function(*pair) - info.min) % 2**info.bits + info.min for pair in pairs]
        assert results[op].tolist() == wrapped, op


def test_classes_of_floats(runner, device):
    values = np.array([np.nan, np.inf, -np.inf, -0.0, 1e-45, 3e38], np.float32)
    g = Graph("classes")
    x = g.argument(values.shape, "f32", "x")
    for op in ("isnan", "isinf", "isfinite"):
        g.result(g.classify(f"math.{op}", x), op)
    [results] = runner.run(g, device=device, inputs=[{"x": values}])
    for op, result in results.items():
        np.testing.assert_array_equal(result, getattr(np, op)(values), op)


@pytest.mark.parametrize("dtype", ["f64", "f32", "bf16", "f16"])
def test_float_functions(check, dtype):
    g = Graph("floats")
    x, y, z = (g.argument((33, 40), dtype) for _ in range(3))
    positive = g.map("arith.addf", g.map("math.absf", y), g.constant(0.5, y))
    for op in ("expm1", "exp2", "tan", "erf", "floor", "ceil", "round", "roundeven", "trunc"):
        g.result(g.map(f"math.{op}", x), op)
    for op in ("log1p", "log2", "log10", "rsqrt"):
        g.result(g.map(f"math.{op}", positive), op)
    g.result(g.map("arith.remf", x, positive), "remf")
    g.result(g.map("math.copysign", x, y), "copysign")
    g.result(g.map("math.fma", x, y, z), "fma")
    check(g)


def test_reshapes_cost_a_linear_layer_nothing(runner, check):
    def layers(shape):
        g = Graph("layers", 2)
        x, residual = g.argument(shape, "bf16"), g.argument(shape, "bf16")
        w, bias = g.argument((64, 64), "bf16"), g.argument((64,), "bf16")
        y = g.reshape(g.gemm(g.reshape(x, (48, 64)), w), shape)
        y = g.all_reduce(g.map("arith.addf", y, g.broadcast(bias, shape, range(len(shape) - 1))))
        y = g.norm("rms_norm", g.map("arith.addf", y, residual), bias)
        g.result(g.reshape(g.gemm(g.reshape(y, (48, 64)), w), shape))
        return g

    check(layers((4, 12, 64)))
    assert report_of(runner, layers((4, 12, 64))) == report_of(runner, layers((48, 64)))


@pytest.mark.parametrize("transposes", [False, True])
def test_an_exchange_of_heads_fuses_with_both_gemms(runner, check, transposes):
    g = Graph("heads", 4)
    x, w = g.argument((24, 64), "bf16"), g.argument((64, 64), "bf16")
    if transposes:
        heads = g.transpose(g.reshape(g.gemm(x, w), (24, 4, 16)), (1, 0, 2))
        back = g.transpose(g.all_to_all(g.silu(g.all_to_all(heads))), (1, 0, 2))
    else:
        heads = g.reshape(g.gemm(x, w), (24, 8, 8))
        back = g.all_to_all(g.silu(g.all_to_all(heads, 1, 0)), 0, 1)
    g.result(g.gemm(g.reshape(back, (24, 64)), w))
    check(g)
    first, second = report_of(runner, g)["collectives"]
    assert "from a GEMM" in first["reason"]
    assert "by a GEMM" in second["reason"]


def test_collectives_along_the_sequence_of_a_batch_fuse_with_gemms(runner, check):
    g = Graph("sequences", 2)
    x, w = g.argument((3, 64, 64), "bf16"), g.argument((64, 64), "bf16")
    hidden = g.silu(g.gemm(g.reshape(g.all_gather(x, 1), (384, 64)), w))
    g.result(g.reduce_scatter(g.reshape(g.gemm(hidden, w), (3, 128, 64)), 1))
    check(g)
    gather, scatter = report_of(runner, g)["collectives"]
    assert "by a GEMM as chunks arrive" in gather["reason"]
    assert "from a GEMM" in scatter["reason"]


@pytest.mark.parametrize("replicated", [True, False])
def test_a_norm_moves_into_an_all_reduce_if_its_weight_is_replicated(runner, check, replicated):
    g = Graph("moved", 4)
    x = g.argument((4, 34, 512), "f32")
    w = g.argument((512,), "f32", replicated=replicated)
    g.result(g.cast(g.norm("layer_norm", g.all_reduce(x), w), "bf16"))
    check(g)
    report = report_of(runner, g)
    assert [collective["kind"] for collective in report["collectives"]] == ["all_reduce"]
    # A rank gets three quarters of the elements to sum, and as many that others finished.
    assert report["link_bytes"] == math.prod(x.dims) * 3 // 4 * (4 + (2 if replicated else 4))


@pytest.mark.parametrize("dtype", ["f32", "i8"])
def test_small_collectives_of_every_kind_share_an_exchange(runner, check, dtype):
    g = Graph("shared", 3)
    groups = [[2, 0]]
    for shape, axis in (((2, 5), 0), ((3, 4, 7), 1), ((6,), 0)):
        x = g.argument(shape, dtype)
        g.result(g.all_reduce(x, groups))
        g.result(g.broadcast_from(x, 1, groups))
        g.result(g.reduce_to(x, 1, groups, "max"))
        g.result(g.permute(x, [[0, 1], [1, 2]]))
        g.result(g.all_gather(x, axis, groups))
        g.result(g.gather(x, axis, 0, groups))
        g.result(g.reduce_scatter(x, axis, groups))
        g.result(g.scatter(x, axis, 0, groups))
        g.result(g.all_to_all(x, axis, len(shape) - 1, groups))
    check(g)
    collectives = report_of(runner, g)["collectives"]
    assert len(collectives) == len(g.results)
    assert all("3 that share an exchange" in collective["reason"] for collective in collectives)
