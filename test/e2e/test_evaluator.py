"""The evaluator, which everything else is checked against, checked against NumPy."""

import math
import operator

import numpy as np
import pytest
from harness import DTYPES, assert_same_bits, bits, random_array, random_inputs

from pkb import _graphs
from pkb._builder import resized
from pkb._graphs import Graph, Module


def evaluate(runner, graph, precision, inputs):
    return runner.run(graph, f"--evaluate={precision}", inputs=inputs)


def sum_in_sequence(terms):
    return np.cumsum(np.asarray(terms, np.float32), axis=0, dtype=np.float32)[-1]


class Expectations:
    """Collects the arguments of a graph of one rank, and what each result must be."""

    def __init__(self):
        self.graph, self.inputs, self.expected = Graph("expected"), {}, {}

    def given(self, array):
        name = f"arg{len(self.inputs)}"
        self.inputs[name] = array
        dtype = next(name for name, known in DTYPES.items() if array.dtype == known)
        return self.graph.argument(array.shape, dtype, name)

    def expect(self, name, value, array):
        self.graph.result(value, name)
        self.expected[name] = np.asarray(array).astype(DTYPES[value.dtype])

    def check(self, runner, precision="baseline"):
        assert_same_bits(evaluate(runner, self.graph, precision, [self.inputs]), [self.expected])


def any_bits(shape, dtype):
    """For floats, that includes NaNs of every payload."""
    width = np.dtype(DTYPES[dtype]).itemsize
    array = random_array(np.random.default_rng(1), shape, f"i{8 * width}")
    array.flat[:2] = -1, -3 << 8 * width - 8 | 1
    return array.view(DTYPES[dtype])


def normal(*shape, dtype="f32"):
    return random_array(np.random.default_rng(shape), shape, dtype)


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f8E4M3FN", "f8E5M2"])
def test_conversions(runner, dtype):
    """Widens every value, and narrows each midpoint between two and the floats next to it."""
    width = np.dtype(DTYPES[dtype]).itemsize
    every = np.arange(1 << 8 * width, dtype=f"u{width}").view(DTYPES[dtype])
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        middle = (wide[:-1].astype(np.float64) + wide[1:]).astype(np.float64) / 2
        middle = np.append(middle, [464, 61440, 65520, 1e30, 1e-30, np.finfo("f").max])
        middle = middle.astype(np.float32)
        near = [middle, np.nextafter(middle, np.inf), np.nextafter(middle, -np.inf)]
        floats = np.concatenate([wide, *near])
        narrow = floats.astype(DTYPES[dtype])

    g = Graph("convert")
    g.result(g.cast(g.argument(every.shape, dtype, "every"), "f32"), "wide")
    g.result(g.cast(g.argument(floats.shape, "f32", "floats"), dtype), "narrow")
    (out,) = evaluate(runner, g, "baseline", [{"every": every, "floats": floats}])
    for actual, expected in (out["wide"], wide), (out["narrow"], narrow):
        nan = np.isnan(expected.astype(np.float32))
        np.testing.assert_array_equal(np.isnan(actual.astype(np.float32)), nan)
        np.testing.assert_array_equal(bits(actual)[~nan], bits(expected)[~nan])


@pytest.mark.parametrize("layout", _graphs.LAYOUTS)
def test_gemm(runner, layout):
    g = Graph("gemm")
    shapes = _graphs.operand_shapes(19, 37, 300, layout)
    g.result(g.cast(g.gemm(*(g.argument(shape, "f16") for shape in shapes), layout), "f32"), "y")
    inputs = random_inputs(g)
    a, b = (
        (x.T if letter == "t" else x).astype(np.float64)
        for x, letter in zip(inputs[0].values(), layout, strict=True)
    )
    truth = (a @ b).astype(np.float32)
    baseline = sum_in_sequence([np.outer(a[:, k], b[k]) for k in range(300)])
    baseline = baseline.astype(np.float16).astype(np.float32)
    assert (truth != baseline).any()
    assert_same_bits(evaluate(runner, g, "truth", inputs), [{"y": truth}])
    assert_same_bits(evaluate(runner, g, "baseline", inputs), [{"y": baseline}])


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_collectives(runner, axis, dtype):
    groups = [[4, 0, 3], [1, 5, 2]]
    g = Graph("collectives", 6)
    x = g.argument((6, 3, 9), dtype, "x")
    g.result(g.all_gather(x, axis, groups), "gathered")
    g.result(g.reduce_scatter(x, axis, groups), "shard")
    g.result(g.all_reduce(x, groups), "sum")
    inputs = random_inputs(g)

    expected = [None] * 6
    for group in groups:
        parts = [inputs[rank]["x"] for rank in group]
        total = sum_in_sequence(parts).astype(DTYPES[dtype])
        for rank, shard in zip(group, np.split(total, 3, axis), strict=True):
            expected[rank] = {"gathered": np.concatenate(parts, axis), "shard": shard, "sum": total}
    assert_same_bits(evaluate(runner, g, "baseline", inputs), expected)


@pytest.mark.parametrize("kind", ["rms_norm", "layer_norm"])
@pytest.mark.parametrize("precision", ["truth", "baseline"])
def test_norms(runner, kind, precision):
    g = _graphs.norm(kind, 5, 77, "f32")
    inputs = random_inputs(g)
    # Small enough for epsilon to matter.
    inputs[0]["x"][0] *= 1e-3
    real = np.float64 if precision == "truth" else np.float32
    x, weight = (inputs[0][name].astype(real) for name in ("x", "weight"))

    def mean(rows):
        return np.cumsum(rows, axis=1, dtype=real)[:, -1:] / real(77)

    if kind == "layer_norm":
        x = x - mean(x)
    y = x / np.sqrt(mean(x * x) + real(np.float32(1e-5))) * weight + inputs[0].get("bias", 0)
    assert_same_bits(evaluate(runner, g, precision, inputs), [{"y": y.astype(np.float32)}])


IN_NUMPY = ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt"]
IN_NUMPY += ["tanh", "sin", "cos", "tan", "floor", "ceil", "trunc"]
UNARY = {
    "arith.negf": np.negative,
    "math.absf": np.abs,
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "math.round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "math.roundeven": np.rint,
    "math.erf": np.vectorize(math.erf),
    **{f"math.{name}": getattr(np, name) for name in IN_NUMPY},
}
BINARY = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.remf": np.fmod,
    "math.copysign": np.copysign,
    "math.powf": np.power,
}
PREDICATES = {
    "olt": np.less,
    "oge": np.greater_equal,
    "oeq": np.equal,
    "une": np.not_equal,
    "ugt": lambda x, y: ~(x <= y),
}


def test_pointwise(runner):
    values = np.array([-np.inf, -2.5, -1, 0, 0.3, 1, 2, 7.25, np.inf, np.nan], np.float32)
    x, y = np.meshgrid(values, values)
    g = Graph("pointwise")
    a, b = g.argument(x.shape, "f32", "x"), g.argument(x.shape, "f32", "y")
    wide = x.astype(np.float64), y.astype(np.float64)
    expected = {}
    with np.errstate(all="ignore"):
        for op, function in UNARY.items():
            g.result(g.map(op, a), op)
            expected[op] = function(wide[0])
        for op, function in BINARY.items():
            g.result(g.map(op, a, b), op)
            expected[op] = function(*wide)
        g.result(g.map("math.fma", a, b, a), "fma")
        expected["fma"] = wide[0] * wide[1] + wide[0]
    for name in "isnan", "isinf", "isfinite":
        g.result(g.cast(g.classify(f"math.{name}", a), "f32"), name)
        expected[name] = getattr(np, name)(x)
    for predicate, function in PREDICATES.items():
        g.result(g.select(g.compare(predicate, a, b), a, g.constant(9, a)), predicate)
        expected[predicate] = np.where(function(x, y), x, 9)

    (truth,) = evaluate(runner, g, "truth", [{"x": x, "y": y}])
    (baseline,) = evaluate(runner, g, "baseline", [{"x": x, "y": y}])
    for name, array in expected.items():
        np.testing.assert_array_equal(truth[name], array.astype(np.float32), name)
        # The C library's f32 functions are not correctly rounded.
        error = 2**-22 if name.startswith("math.") else 0
        np.testing.assert_allclose(baseline[name], truth[name], rtol=error, err_msg=name)


def test_functions_of_f32_are_rounded_from_f64(runner):
    e, x = Expectations(), np.random.default_rng(0).uniform(0.1, 2, 5000).astype(np.float32)
    for name, function in ("expm1", np.expm1), ("tanh", np.tanh), ("rsqrt", lambda a: a**-0.5):
        e.expect(name, e.graph.map(f"math.{name}", e.given(x)), function(x.astype(np.float64)))
    e.check(runner)


def test_integers_and_broadcasts(runner):
    g = Graph("integers", 4)
    rank = g.rank()
    wrapped = g.map("arith.muli", rank, g.constant(1 << 30, rank))
    small = g.map("arith.subi", g.map("arith.addi", rank, rank), g.constant(3, rank))
    chosen = g.select(g.compare("ult", small, g.constant(3, rank)), rank, small)
    for name, value in ("wrapped", wrapped), ("chosen", chosen):
        g.result(g.splat(g.cast(value, "f32"), (1,)), name)
    g.result(g.broadcast(g.argument((2, 4), "f32", "x"), (2, 3, 4, 5), [1, 3]), "wide")
    inputs = random_inputs(g)

    out = evaluate(runner, g, "baseline", inputs)
    assert [o["wrapped"][0] for o in out] == [0, 2**30, -(2**31), -(2**30)]
    assert [o["chosen"][0] for o in out] == [-3, -1, 2, 3]
    wide = np.broadcast_to(inputs[2]["x"][:, None, :, None], (2, 3, 4, 5))
    np.testing.assert_array_equal(out[2]["wide"], wide)


def test_only_the_baseline_rounds_between_ops(runner):
    g = Graph("cancel")
    x = g.argument((1,), "bf16", "x")
    large = g.constant(512, x)
    g.result(g.map("arith.subf", g.map("arith.addf", x, large), large), "y")
    inputs = [{"x": np.ones(1, DTYPES["bf16"])}]
    assert evaluate(runner, g, "truth", inputs)[0]["y"] == 1
    assert evaluate(runner, g, "baseline", inputs)[0]["y"] == 0


def test_tp_mlp(runner):
    g = _graphs.tp_mlp(3, tokens=12, hidden=16, inner=15, dtype="bf16")
    inputs = random_inputs(g)
    ranks = [{name: x.astype(np.float64) for name, x in tensors.items()} for tensors in inputs]
    h = np.concatenate(
        [
            r["x"] / np.sqrt(np.mean(r["x"] ** 2, 1, keepdims=True) + 1e-5) * r["w_norm"]
            for r in ranks
        ]
    )
    x, gate, up = (np.concatenate([r[name] for r in ranks]) for name in ("x", "w_gate", "w_up"))
    down = np.concatenate([r["w_down"] for r in ranks], axis=1)
    y = x + (h @ gate.T / (1 + np.exp(-h @ gate.T)) * (h @ up.T)) @ down.T
    expected = [{"y": shard} for shard in np.split(y.astype(DTYPES["bf16"]), 3)]
    assert_same_bits(evaluate(runner, g, "truth", inputs), expected)


def test_casts_round_once(runner):
    e = Expectations()
    g, cast = e.graph, e.graph.cast
    for dtype, half in ("bf16", 2**-8), ("f16", 2**-11), ("f8E4M3FN", 2**-4):
        x = e.given(np.array([1 + half + 2**-40, 1 + 3 * half - 2**-40, 1 + half]))
        e.expect(dtype, cast(x, dtype), [1 + 2 * half, 1 + 2 * half, 1])
    large = e.given(np.array([2**62 + 2**54 + 1, -(2**62) - 2**54 - 1, 2**62 + 2**54]))
    e.expect("sitofp", cast(large, "bf16"), np.array([129, -129, 128]) * 2.0**55)
    small = e.given(np.array([-1, 5], np.int8))
    e.expect("uitofp", g.convert("arith.uitofp", small, "f16"), [255, 5])
    e.expect("extui", g.convert("arith.extui", small, "i64"), [255, 5])
    e.expect("extsi", cast(small, "i64"), [-1, 5])
    e.expect("trunci", cast(large, "i8"), [1, -1, 0])
    floats = e.given(np.array([np.nan, -np.inf, -1.9, 200.5, 1e30], np.float32))
    e.expect("to i8", cast(floats, "i8"), [0, -128, -1, 127, 127])
    e.expect("to i64", cast(floats, "i64"), [0, -(2**63), -1, 200, 2**63 - 1])
    raw = any_bits((9,), "f16")
    e.expect("bitcast", g.convert("arith.bitcast", e.given(raw), "i16"), raw.view(np.int16))
    e.check(runner)


@pytest.mark.parametrize("width", [8, 16, 32, 64])
def test_integer_arithmetic(runner, width):
    def quotient(a, b):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0

    functions = {
        "addi": operator.add,
        "subi": operator.sub,
        "muli": operator.mul,
        "divsi": quotient,
        "remsi": lambda a, b: a - b * quotient(a, b) if b else 0,
        "minsi": min,
        "maxsi": max,
        "andi": operator.and_,
        "ori": operator.or_,
        "xori": operator.xor,
        "shli": lambda a, b: a << b % width,
        "shrsi": lambda a, b: a >> b % width,
        "shrui": lambda a, b: a % 2**width >> b % width,
    }
    limit = 2 ** (width - 1)
    x, y = np.meshgrid(*[np.array([-limit, -77, -1, 0, 3, 70, limit - 1], f"int{width}")] * 2)
    e = Expectations()
    a, b = e.given(x), e.given(y)
    for op, function in functions.items():
        exact = np.frompyfunc(function, 2, 1)(x.astype(object), y.astype(object))
        e.expect(op, e.graph.map(f"arith.{op}", a, b), (exact + limit) % (2 * limit) - limit)
    e.expect("absi", e.graph.map("math.absi", a), np.abs(x))
    e.expect("slt", e.graph.compare("slt", a, b), x < y)
    e.expect("uge", e.graph.compare("uge", a, b), bits(x) >= bits(y))
    e.check(runner)


@pytest.mark.parametrize("dtype", ["f8E5M2", "bf16", "f16", "f32", "f64", "i64"])
def test_layout_ops_keep_every_bit(runner, dtype):
    e = Expectations()
    g, x = e.graph, any_bits((4, 5, 6), dtype)
    a = e.given(x)
    e.expect("transpose", g.transpose(a, (1, 2, 0)), x.transpose(1, 2, 0))
    e.expect("reshape", g.reshape(a, (3, 40)), x.reshape(3, 40))
    e.expect("collapse", g.collapse(a, [[0], [1, 2]]), x.reshape(4, 30))
    e.expect("expand", g.expand(a, [[2, 2], [5], [6]]), x.reshape(2, 2, 5, 6))
    part = g.slice(a, (0, 1, 0), (2, 2, 2), (3, 2, 1))
    e.expect("slice", part, x[::3, 1::2, :2])
    inserted = x.copy()
    inserted[1:3, :2, 4:] = x[::3, 1::2, :2]
    e.expect("insert", g.insert(part, a, (1, 0, 4)), inserted)
    e.expect("concat", g.concat([a, a], 1), np.concatenate([x, x], 1))
    padded = np.pad(x, [(1, 0), (0, 2), (3, 1)], constant_values=3)
    e.expect("pad", g.pad(a, (1, 0, 3), (0, 2, 1), 3), padded)
    e.expect("fill", g.fill(g.full(-2, None, dtype), (2, 3)), np.full((2, 3), -2))
    mask = normal(4, 5, 6) < 0
    e.expect("select", g.select(e.given(mask), a, e.given(x[::-1])), np.where(mask, x, x[::-1]))
    e.check(runner, "truth")


REDUCTIONS = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum}


def fold(by, terms):
    """In sequence, and in f32 if they are narrower floats."""
    terms = np.asarray(terms)
    wide = terms.astype(np.float32) if terms.dtype == DTYPES["bf16"] else terms
    total = REDUCTIONS.get(by, np.add).accumulate(wide, dtype=wide.dtype)[-1]
    return (total / len(terms) if by == "mean" else total).astype(terms.dtype)


@pytest.mark.parametrize("dtype", ["bf16", "f64", "i8", "i64", "i1"])
def test_reductions(runner, dtype):
    e = Expectations()
    x, init = normal(3, 4, 2, dtype=dtype), normal(4, dtype=dtype)
    a, start = e.given(x), e.given(init)
    for by in ("min", "max") if dtype == "i1" else REDUCTIONS:
        terms = [init, *x.transpose(0, 2, 1).reshape(6, 4)]
        e.expect(by, e.graph.reduce(a, [0, 2], by, start), fold(by, terms))
    if dtype != "i1":
        sums = [fold("sum", x.swapaxes(0, 1)[: i + 1]) for i in range(4)]
        e.expect("cumsum", e.graph.cumsum(a, 1), np.stack(sums, 1))
    e.check(runner)


@pytest.mark.parametrize("axis", range(3))
def test_indexing(runner, axis):
    e = Expectations()
    g, x = e.graph, normal(3, 4, 5, dtype="bf16")
    shape = resized(x.shape, axis, 7)
    where = np.random.default_rng(0).integers(x.shape[axis], size=shape)
    updates = normal(*shape, dtype="bf16")
    a, i, u = e.given(x), e.given(where), e.given(updates)
    e.expect("iota", g.iota(shape, axis), np.indices(shape)[axis])
    e.expect("take", g.take(a, i, axis), np.take_along_axis(x, where, axis))
    for by, function in {**REDUCTIONS, None: lambda _, new: new}.items():
        y = x.astype(np.float32)
        for place in np.ndindex(shape):
            target = resized(place, axis, where[place])
            y[target] = function(y[target], np.float32(updates[place]))
        e.expect(f"put by {by}", g.put(u, a, i, axis, by), y)
    e.check(runner)


@pytest.mark.parametrize("index", [-1, 3])
def test_index_out_of_range(runner, index):
    g = Graph("take", 2)
    g.result(g.take(g.argument((3,), "f32", "x"), g.argument((1,), "i64", "i")))
    inputs = [{"x": normal(3), "i": np.array([i])} for i in (2, index)]
    error = runner.refuse(g, "--evaluate=truth", inputs=inputs)
    assert "index out of range in take at graph" in error
    assert f"on rank 1: expected 0 to 2, but found {index}" in error


def test_sorts(runner):
    e = Expectations()
    g = e.graph
    column = np.array([1, np.nan, 0.0, -np.inf, -0.0, 1, np.nan, np.inf], np.float16)
    floats = e.given(np.stack([column, column], 1))
    for name, (values, indices), order in [
        ("up", g.sort(floats, 0), [3, 2, 4, 0, 5, 7, 1, 6]),
        ("down", g.sort(floats, 0, descending=True), [1, 6, 7, 0, 5, 2, 4, 3]),
        ("top", g.top_k(floats, 4, 0, "i64"), [1, 6, 7, 0]),
    ]:
        e.expect(name, values, np.stack([column[order]] * 2, 1))
        e.expect(f"{name} indices", indices, np.stack([order] * 2, 1))
    large = 2**62 + normal(3, 20, dtype="i8").astype(np.int64)
    e.expect("integers", g.sort(e.given(large), 1)[1], np.argsort(large, 1, kind="stable"))
    e.check(runner)


def test_batched_gemms_and_softmax(runner):
    e = Expectations()
    g, a, b = e.graph, normal(2, 3, 11, 9), normal(2, 3, 5, 11)
    x, y = e.given(a), e.given(b)
    a, b = a.astype(np.float64).swapaxes(2, 3), b.astype(np.float64).swapaxes(2, 3)
    e.expect("both", g.gemm(x, y, "tt"), a @ b)
    e.expect("left", g.gemm(x, e.given(b[1, 2].astype(np.float32)), "tn"), a @ b[1, 2])
    e.expect("right", g.gemm(e.given(a[1, 0].astype(np.float32)), y, "nt"), a[1, 0] @ b)
    e.expect("softmax", g.softmax(y, 1), (np.exp(b) / np.exp(b).sum(1)[:, None]).swapaxes(2, 3))
    e.check(runner, "truth")


@pytest.mark.parametrize("kind", ["rms_norm", "layer_norm"])
@pytest.mark.parametrize("weighted", [False, True])
def test_backward_norms_are_the_derivatives(runner, kind, weighted):
    g = Graph("backward")
    x, dy = (g.argument((3, 2, 5), "f64", name) for name in ("x", "dy"))
    w = g.argument((2, 5), "f64", "w") if weighted else None
    g.result(g.norm(kind, x, w, epsilon=0.25, axes=2), "y")
    grads = g.norm_backward(kind, dy, x, w, epsilon=0.25, axes=2)
    for name, grad in zip("xwb", grads, strict=False):
        g.result(grad, name)
    inputs = random_inputs(g)
    point = {"w": np.ones((2, 5)), "b": np.zeros((2, 5)), **inputs[0]}

    def forward(x, w, b, dy):
        d = x - x.mean((1, 2), keepdims=True) * (kind == "layer_norm")
        return d / np.sqrt((d * d).mean((1, 2), keepdims=True) + 0.25) * w + b

    (out,) = evaluate(runner, g, "baseline", inputs)
    np.testing.assert_allclose(out.pop("y"), forward(**point), rtol=1e-12)
    for name, grad in out.items():
        # The imaginary part of a tiny imaginary step is the derivative, without cancellation.
        steps = 1e-30j * np.eye(grad.size).reshape(-1, *grad.shape)
        moved = [forward(**{**point, name: point[name] + step}) for step in steps]
        expected = [(y * point["dy"]).sum().imag / 1e-30 for y in moved]
        np.testing.assert_allclose(grad.ravel(), expected, atol=1e-12)


@pytest.mark.parametrize("dtype", ["bf16", "f64", "i16"])
def test_every_collective_on_some_ranks(runner, dtype):
    group, sizes = [3, 0, 2], [[1, 0, 2], [0, 0, 0], [3, 1, 1]]
    g = Graph("collectives", 4)
    x, groups = g.argument((6, 3), dtype, "x"), [group]
    inputs = random_inputs(g)
    parts = [inputs[rank]["x"] for rank in group]
    expected = [{} for _ in range(4)]

    def expect(name, value, received):
        g.result(value, name)
        for rank, own in enumerate(expected):
            own[name] = np.zeros(value.shape, DTYPES[dtype])
            if rank in group and (array := received[group.index(rank)]) is not None:
                own[name][: len(array)] = array

    for by in [*REDUCTIONS, *["mean"] * (dtype != "i16")]:
        total = fold(by, parts)
        expect(f"all {by}", g.all_reduce(x, groups, by), [total] * 3)
        expect(f"shard {by}", g.reduce_scatter(x, 1, groups, by), np.split(total, 3, 1))
        expect(f"root {by}", g.reduce_to(x, 1, groups, by), [None, total, None])
    expect("broadcast", g.broadcast_from(x, 2, groups), [parts[2]] * 3)
    expect("scatter", g.scatter(x, 0, 1, groups), np.split(parts[1], 3))
    expect("gather", g.gather(x, 1, 0, groups), [np.hstack(parts), None, None])
    exchanged = [np.hstack([np.split(part, 3)[j] for part in parts]) for j in range(3)]
    expect("all_to_all", g.all_to_all(x, 0, 1, groups), exchanged)
    cut = [np.split(part, np.cumsum(row)) for part, row in zip(parts, sizes, strict=True)]
    uneven = [np.vstack([pieces[j] for pieces in cut]) for j in range(3)]
    expect("uneven", g.uneven_all_to_all(x, sizes, 0, groups), uneven)
    expect("permute", g.permute(x, [[3, 0], [2, 2]]), [None, parts[0], parts[2]])
    expect("received", g.receive_from((6, 3), dtype, [[0, 3]]), [parts[1], None, None])
    g.send_to(x, [[0, 3]])
    g.barrier(groups)
    assert_same_bits(evaluate(runner, g, "baseline", inputs), expected)


def pair_of_functions():
    graphs = Graph("first", 3, [0]), Graph("second", 3, [1, 2])
    return Module(*graphs), *((g, g.argument((2,), "i32", "x")) for g in graphs)


def test_functions_match_in_order(runner):
    module, (first, x), (second, y) = pair_of_functions()
    first.send_to(first.all_reduce(x, [[0, 2]]), [[0, 1]])
    first.send_to(x, [[0, 1]])
    first.result(first.all_reduce(first.map("arith.muli", x, x), [[0, 2]], "max"), "max")
    second.result(second.all_reduce(y, [[1, 2]]), "own")
    second.all_reduce(y, [[0, 2]])
    second.all_reduce(y, [[0, 2]], "max")
    for name in "sum", "x":
        second.result(second.receive_from((2,), "i32", [[0, 1]]), name)
    inputs = [{"x": np.array(x, np.int32)} for x in ([2, 3], [10, 20], [5, 6])]
    out = evaluate(runner, module, "truth", inputs)
    assert [{name: x.tolist() for name, x in rank.items()} for rank in out] == [
        {"max": [5, 9]},
        {"own": [15, 26], "sum": [7, 9], "x": [2, 3]},
        {"own": [15, 26], "sum": [0, 0], "x": [0, 0]},
    ]


def exchange_after_receiving(g, source, target):
    g.send_to(g.receive_from((2,), "i32", [[target, source]]), [[source, target]])


MISMATCHES = {
    "has no match on rank 1": (lambda g, x: g.barrier(), lambda g, x: None),
    "differs from its match": (Graph.all_reduce, lambda g, x: g.all_reduce(x, by="max")),
    "differs from": (Graph.all_gather, lambda g, x: g.all_gather(g.cast(x, "i64"))),
    "has no match on rank 2": (lambda g, x: g.send_to(x, [[0, 2]]), lambda g, x: None),
    "deadlock": (
        lambda g, x: exchange_after_receiving(g, 0, 1),
        lambda g, x: exchange_after_receiving(g, 1, 0),
    ),
}


@pytest.mark.parametrize("message", MISMATCHES)
def test_functions_that_do_not_match(runner, message):
    module, *functions = pair_of_functions()
    for add, (g, x) in zip(MISMATCHES[message], functions, strict=True):
        add(g, x)
    assert message in runner.refuse(module, "--evaluate=truth")


def test_the_truth_keeps_quantisation_and_outdoes_f64(runner):
    e = Expectations()
    g, x = e.graph, e.given(np.array([1.3, 2.9]))
    twice = g.map("arith.addf", x, x)
    e.expect("fp8", g.cast(g.cast(twice, "f8E5M2"), "f64"), [2.5, 6])
    e.expect("integer", g.cast(g.cast(twice, "i8"), "f64"), [2, 5])
    one, large = g.constant(1, x), g.constant(2**55, x)
    e.expect("cancelled", g.map("arith.subf", g.map("arith.addf", one, large), large), [1, 1])
    e.check(runner, "truth")
