"""take, put, sort and top_k. They move data or add in a given order, so every bit is compared."""

import re

import numpy as np
import pytest
from harness import DTYPES, assert_same_bits

from pkb._graphs import Graph


class Case:
    """A graph of one rank, built together with its inputs."""

    def __init__(self):
        self.g = Graph("indexing")
        self.rng = np.random.default_rng(0)
        self.inputs = {}

    def given(self, array, dtype):
        name = f"arg{len(self.inputs)}"
        self.inputs[name] = np.asarray(array).astype(DTYPES[dtype])
        return self.g.argument(self.inputs[name].shape, dtype, name)

    def numbers(self, shape, dtype):
        return self.given(self.rng.standard_normal(shape) * 20, dtype)

    def indices(self, shape, size, dtype="i32"):
        return self.given(self.rng.integers(size, size=shape), dtype)

    def awkward(self, shape, dtype):
        """Many ties, among the type's extremes."""
        if dtype.startswith("i"):
            info = np.iinfo(DTYPES[dtype])
            values = np.array([info.min, info.max, *range(-9, 9)], DTYPES[dtype])
        else:
            values = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 0, 1e-40, *self.rng.normal(size=30)]
        return self.given(self.rng.choice(values, shape), dtype)

    def expect(self, *results):
        for result in results:
            self.g.result(result)

    def compare(self, runner, run):
        expected = runner.run(self.g, "--evaluate=baseline", inputs=[self.inputs])
        assert_same_bits(run(self.g, inputs=[self.inputs]), expected)


def test_take(runner, run):
    case = Case()
    g = case.g
    for dtype in "f64", "bf16", "i8":
        x = case.numbers((5, 33, 12), dtype)
        case.expect(g.take(x, case.indices((7, 33, 12), 5), 0))
        case.expect(g.take(x, case.indices((5, 2, 12), 33, "i64"), 1))
        case.expect(g.take(x, case.indices((5, 33, 300), 12), 2))
    for width in 64, 20, 7, 1:
        rows = g.broadcast(case.indices((45,), 9, "i64"), (45, width), [1])
        case.expect(g.take(case.numbers((9, width), "f16"), rows))
    case.expect(g.take(case.numbers((1,), "f32"), case.indices((50,), 1)))
    case.compare(runner, run)


def test_take_among_other_ops(runner, run):
    case = Case()
    g = case.g
    x, indices = case.numbers((24, 40), "f32"), case.indices((16, 24), 20)
    tables = (
        g.transpose(x),
        g.slice(g.transpose(g.map("arith.negf", x)), [3, 0], (20, 24)),
        g.reshape(x, (40, 24)),
        g.broadcast(case.numbers((20,), "f32"), (20, 24), [1]),
    )
    case.expect(*(g.take(table, indices) for table in tables))
    # Past the edge of a tile the indices load as 0, and become -1.
    shifted = case.given(case.rng.integers(1, 25, (13, 40)), "i32")
    taken = g.take(x, g.map("arith.subi", shifted, g.constant(1, shifted)))
    case.expect(g.pad(g.transpose(g.map("arith.negf", taken)), [2, 3], [1, 4]))
    case.compare(runner, run)


def test_rows_that_are_taken_again_move_once(runner, run):
    case = Case()
    g, y = case.g, case.numbers((50, 1000), "bf16")
    for rows, keeps_true in (300, True), (70, False), (120, None):
        y = g.take(y, g.broadcast(case.indices((rows,), y.dims[0], "i64"), (rows, 1000), [1]))
        if keeps_true is not None:
            mask = g.broadcast(case.indices((rows,), 2, "i1"), y.dims, [1])
            filler = g.broadcast(case.numbers((1000,), "bf16"), y.dims, [0])
            y = g.select(mask, *((y, filler) if keeps_true else (filler, y)))
    case.expect(g.reduce(g.reshape(y, (30, 4, 1000)), [1], "max"))
    case.compare(runner, run)
    assert runner.compile(g, "--transport=peer").report["workspace_bytes"] < 70 * 1000 * 2


@pytest.mark.parametrize("index", [-1, 9, 2**32 + 1])
def test_a_bad_index_of_a_row_that_is_not_taken_again(runner, device, index):
    case = Case()
    y = case.numbers((9, 64), "f32")
    for rows in [0, 1, index], [1, 0]:
        y = case.g.take(y, case.g.broadcast(case.given(rows, "i64"), (len(rows), 64), [1]))
    case.expect(y)
    error = runner.refuse(case.g, device=device, inputs=[case.inputs])
    assert "index out of range in take at graph" in error


def test_take_across_ranks(run):
    g = Graph("across", 3)
    table = g.all_gather(g.argument((10, 48), "bf16"))
    rows = g.iota((21, 48))
    picked = g.take(g.slice(table, [0, 8], (30, 32)), g.slice(rows, [0, 0], (21, 32)))
    g.result(g.reduce_scatter(picked))
    run(g, "--check")


@pytest.mark.parametrize("by", [None, "sum", "product", "min", "max"])
def test_put(runner, run, by):
    case = Case()
    g = case.g
    for dtype in "bf16", "f64", "i16":
        x = case.numbers((6, 9, 12), dtype)
        for axis, shape in enumerate([(4, 9, 12), (6, 20, 12), (6, 9, 1)]):
            indices = case.indices(shape, x.dims[axis], "i64" if axis == 1 else "i32")
            case.expect(g.put(case.numbers(shape, dtype), x, indices, axis, by))
    rows = g.broadcast(case.indices((30,), 11), (30, 40), [1])
    case.expect(g.put(case.numbers((30, 40), "f32"), case.numbers((11, 40), "f32"), rows, 0, by))
    case.compare(runner, run)


def test_a_histogram_needs_no_sort(runner, run):
    case = Case()
    for dtype, bins in ("i64", 8), ("i8", 1), ("i32", 256):
        updates, x = case.numbers((5000,), dtype), case.numbers((bins,), dtype)
        case.expect(case.g.put(updates, x, case.indices((5000,), bins, "i64"), 0, "sum"))
    case.compare(runner, run)
    assert "argsort" not in runner.fuse(case.g)


def test_a_histogram_refuses_an_index_past_its_bins(runner, device):
    case = Case()
    updates, x = case.numbers((9,), "i32"), case.numbers((8,), "i32")
    case.expect(case.g.put(updates, x, case.given(range(9), "i32"), 0, "sum"))
    error = runner.refuse(case.g, device=device, inputs=[case.inputs])
    assert "index out of range in put at graph" in error


def test_indices_that_are_computed_from_a_broadcast_are_sorted_once(runner, run):
    case = Case()
    g = case.g
    rows = g.broadcast(case.indices((30,), 10), (30, 40), [1])
    rows = g.map("arith.maxsi", g.map("arith.subi", rows, g.constant(1, rows)), g.constant(0, rows))
    case.expect(g.put(case.numbers((30, 40), "f32"), case.numbers((9, 40), "f32"), rows, 0, "sum"))
    case.compare(runner, run)
    assert re.search(r"pkb.argsort %\w+ : tensor<(1x)?30xi32>", runner.fuse(g))


def test_put_of_more_updates_than_a_tile_sorts(runner, run):
    case = Case()
    rows = case.g.broadcast(case.indices((9000,), 700), (9000, 8), [1])
    updates, x = case.numbers((9000, 8), "f32"), case.numbers((700, 8), "f32")
    case.expect(case.g.put(updates, x, rows, 0, "sum"))
    case.compare(runner, run)


def test_put_into_a_cache(runner, run):
    """Indices repeat, and the last update of each must win."""
    case = Case()
    g = case.g
    for dtype, shape, axis in ("bf16", (40, 3, 64), 0), ("f32", (3, 50, 7), 1), ("i8", (5, 90), 1):
        new = (*shape[:axis], 9, *shape[axis + 1 :])
        rows = case.indices((9,), 6, "i64")
        rows = g.broadcast(rows, new, [other for other in range(len(new)) if other != axis])
        for indices in rows, case.indices(new, 6):
            cache = g.put(case.numbers(new, dtype), case.numbers(shape, dtype), indices, axis)
            case.expect(cache, g.slice(cache, [0] * len(shape), new))
    assert runner.fuse(g).count("pkb.overwrite") == 6
    case.compare(runner, run)


@pytest.mark.parametrize("index", [-1, 40])
def test_index_past_a_cache(runner, device, index):
    case = Case()
    rows = case.g.broadcast(case.given([3, index], "i64"), (2, 16), [1])
    case.expect(case.g.put(case.numbers((2, 16), "f32"), case.numbers((40, 16), "f32"), rows))
    assert "pkb.overwrite" in runner.fuse(case.g)
    assert "index" in runner.refuse(case.g, device=device, inputs=[case.inputs])


@pytest.mark.parametrize("op", ["take", "put"])
@pytest.mark.parametrize(("index", "dtype"), [(-1, "i32"), (9, "i32"), (2**32 + 1, "i64")])
def test_index_out_of_range(runner, device, op, index, dtype):
    case = Case()
    g = case.g
    array = case.rng.integers(9, size=(70, 5))
    array[69, 4] = index
    x, indices = case.numbers((9, 5), "f32"), case.given(array, dtype)
    updates = case.numbers((70, 5), "f32")
    case.expect(g.take(x, indices) if op == "take" else g.put(updates, x, indices))
    error = runner.refuse(g, device=device, inputs=[case.inputs])
    assert "index" in error
    assert f"{op} at graph" in error


@pytest.mark.parametrize("dtype", ["f64", "f32", "bf16", "f16", "i8", "i64"])
def test_sort_in_a_tile(runner, run, dtype):
    case = Case()
    g = case.g
    x = case.awkward((3, 70, 5), dtype)
    for axis in range(3):
        case.expect(*g.sort(x, axis, descending=axis == 1, index_dtype=["i32", "i64"][axis % 2]))
    case.expect(*g.top_k(x, 4, 1), *g.sort(case.awkward((40, 1), dtype), 1))
    case.compare(runner, run)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, 4096), "f16"), ((2, 4097), "i32"), ((20000,), "f64")]
)
def test_sort_of_long_rows(runner, run, shape, dtype):
    case = Case()
    case.expect(*case.g.sort(case.awkward(shape, dtype), len(shape) - 1, dtype == "f64"))
    case.compare(runner, run)


@pytest.mark.parametrize(("length", "k"), [(8195, 5), (20000, 1000), (12290, 3000), (9000, 5000)])
def test_top_k_of_long_rows(runner, run, length, k):
    case = Case()
    case.expect(*case.g.top_k(case.awkward((2, length), "f32"), k, 1))
    case.expect(*case.g.top_k(case.numbers((length, 2), "bf16"), k, 0))
    case.compare(runner, run)


def test_router_on_rows_without_an_order(run):
    g = Graph("router")
    g.result(g.top_k(g.argument((3, 8), "f32", "scores"), 2, 1)[1], "experts")
    scores = np.array([[np.nan] * 8, [-np.inf] * 8, [0, 5, 1, 7, 2, 7, 3, 4]], np.float32)
    (out,) = run(g, inputs=[{"scores": scores}])
    assert out["experts"].tolist() == [[0, 1], [0, 1], [3, 5]]
