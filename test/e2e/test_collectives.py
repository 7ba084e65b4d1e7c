"""Every collective, on both transports, against its definition in NumPy, bit for bit."""

import functools

import numpy as np
import pytest
from harness import DTYPES, assert_same_bits, random_array

from pkb._graphs import Graph, Module, allreduce_rmsnorm

COMBINERS = {
    "sum": np.add,
    "mean": np.add,
    "product": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}
ONE_EXCHANGE_BYTES = 256 * 1024
BACK_TO_BACK = "--repeat=2", "--sim-resident-blocks=2"


def combine(parts, by):
    """In the group's order, in f32 or wider, and rounded once."""
    dtype = parts[0].dtype
    if dtype.kind not in "ib" and dtype != np.float64:
        parts = [part.astype(np.float32) for part in parts]
    with np.errstate(all="ignore"):
        result = functools.reduce(COMBINERS[by], parts)
        return (result / result.dtype.type(len(parts)) if by == "mean" else result).astype(dtype)


class Cases:
    """A graph of collectives, each of an argument of its own, with its inputs and results."""

    def __init__(self, world):
        self.graph = Graph("collectives", world)
        self.rng = np.random.default_rng(world)
        self.inputs = [{} for _ in range(world)]
        self.expected = [{} for _ in range(world)]

    def check(self, run):
        assert_same_bits(run(self.graph, *BACK_TO_BACK, inputs=self.inputs), self.expected)

    def add(self, label, shape, dtype, groups, build, define):
        """`define` takes a group's inputs to its members' results, or to None for zeros."""
        name = f"{label}_{len(self.graph.arguments)}"
        for rank in self.inputs:
            rank[name] = random_array(self.rng, shape, dtype)
        y = build(self.graph.argument(shape, dtype, name))
        self.graph.result(y, name)
        for rank in self.expected:
            rank[name] = np.zeros(y.shape, DTYPES[dtype])
        for group in groups or [range(self.graph.world)]:
            results = define([self.inputs[rank][name] for rank in group])
            for rank, result in zip(group, results, strict=True):
                if result is not None:
                    self.expected[rank][name][tuple(map(slice, result.shape))] = result

    def members(self, groups):
        return len(groups[0]) if groups else self.graph.world

    def grown(self, shape, axis, groups):
        return tuple(s * self.members(groups) if a == axis else s for a, s in enumerate(shape))

    def only(self, root, result, xs):
        return [result if member == root else None for member in range(len(xs))]

    def all_reduce(self, shape, dtype, by="sum", groups=None):
        self.add(
            f"all_reduce_{by}", shape, dtype, groups,
            lambda x: self.graph.all_reduce(x, groups, by),
            lambda xs: [combine(xs, by)] * len(xs),
        )  # fmt: skip

    def reduce(self, shape, dtype, root, by="sum", groups=None):
        self.add(
            f"reduce_{by}", shape, dtype, groups,
            lambda x: self.graph.reduce_to(x, root, groups, by),
            lambda xs: self.only(root, combine(xs, by), xs),
        )  # fmt: skip

    def reduce_scatter(self, part, dtype, axis, by="sum", groups=None):
        self.add(
            f"reduce_scatter_{by}", self.grown(part, axis, groups), dtype, groups,
            lambda x: self.graph.reduce_scatter(x, axis, groups, by),
            lambda xs: np.split(combine(xs, by), len(xs), axis),
        )  # fmt: skip

    def all_gather(self, part, dtype, axis, groups=None):
        self.add(
            "all_gather", part, dtype, groups,
            lambda x: self.graph.all_gather(x, axis, groups),
            lambda xs: [np.concatenate(xs, axis)] * len(xs),
        )  # fmt: skip

    def gather(self, part, dtype, axis, root, groups=None):
        self.add(
            "gather", part, dtype, groups,
            lambda x: self.graph.gather(x, axis, root, groups),
            lambda xs: self.only(root, np.concatenate(xs, axis), xs),
        )  # fmt: skip

    def scatter(self, part, dtype, axis, root, groups=None):
        self.add(
            "scatter", self.grown(part, axis, groups), dtype, groups,
            lambda x: self.graph.scatter(x, axis, root, groups),
            lambda xs: np.split(xs[root], len(xs), axis),
        )  # fmt: skip

    def broadcast(self, shape, dtype, root, groups=None):
        self.add(
            "broadcast", shape, dtype, groups,
            lambda x: self.graph.broadcast_from(x, root, groups),
            lambda xs: [xs[root]] * len(xs),
        )  # fmt: skip

    def all_to_all(self, part, dtype, split, concat, groups=None):
        def define(xs):
            parts = [np.split(x, len(xs), split) for x in xs]
            return [np.concatenate(arrived, concat) for arrived in zip(*parts, strict=True)]

        self.add(
            "all_to_all", self.grown(part, split, groups), dtype, groups,
            lambda x: self.graph.all_to_all(x, split, concat, groups), define,
        )  # fmt: skip

    def uneven(self, shape, dtype, axis, groups=None):
        """Parts are up to `shape` in size, and a third of them are empty."""
        square = (self.members(groups),) * 2
        sizes = self.rng.integers(1, shape[axis] + 1, square) * (self.rng.random(square) > 1 / 3)
        room = int(sizes.sum(0).max()) + 2

        def define(xs):
            parts = [np.split(x, row.cumsum(), axis)[:-1] for x, row in zip(xs, sizes, strict=True)]
            return [np.concatenate(arrived, axis) for arrived in zip(*parts, strict=True)]

        self.add(
            "uneven", self.grown(shape, axis, groups), dtype, groups,
            lambda x: self.graph.uneven_all_to_all(x, sizes.tolist(), axis, groups, room), define,
        )  # fmt: skip

    def permute(self, shape, dtype, pairs):
        sources = {target: source for source, target in pairs}
        self.add(
            "permute", shape, dtype, None,
            lambda x: self.graph.permute(x, pairs),
            lambda xs: [xs[sources[rank]] if rank in sources else None for rank in range(len(xs))],
        )  # fmt: skip

    def moves(self, part, dtype, groups=None):
        """Each collective that only moves data, on random axes and roots."""
        axis = functools.partial(lambda n: int(self.rng.integers(n)), len(part))
        root = functools.partial(lambda n: int(self.rng.integers(n)), self.members(groups))
        self.all_gather(part, dtype, axis(), groups)
        self.gather(part, dtype, axis(), root(), groups)
        self.scatter(part, dtype, axis(), root(), groups)
        self.broadcast(part, dtype, root(), groups)
        self.all_to_all(part, dtype, axis(), axis(), groups)
        self.uneven(part, dtype, axis(), groups)

    def reductions(self, part, dtype, by, groups=None):
        self.all_reduce(part, dtype, by, groups)
        self.reduce(part, dtype, int(self.rng.integers(self.members(groups))), by, groups)
        self.reduce_scatter(part, dtype, int(self.rng.integers(len(part))), by, groups)


@pytest.mark.parametrize("world", [1, 2, 3, 4, 8])
def test_every_collective(run, world):
    cases = Cases(world)
    ring = [[rank, (rank + 1) % world] for rank in range(world)]
    for part, dtype in ((1,), "f32"), ((37, 21), "bf16"), ((2, 16, 64), "f16"):
        cases.moves(part, dtype)
        cases.reductions(part, dtype, "mean")
        cases.permute(part, dtype, ring)
    cases.permute((5,), "i32", ring[:-1] or ring)
    cases.permute((), "f32", [[0, 0]])
    cases.all_reduce((), "f32")
    cases.graph.barrier()
    cases.check(run)


def test_every_type_and_reduction(run):
    cases = Cases(3)
    for dtype in DTYPES:
        cases.all_to_all((3, 20), dtype, 1, 0)
        cases.gather((3, 17), dtype, 1, 1)
        if dtype.startswith("f8"):
            continue
        for by in COMBINERS:
            if by in ("min", "max") or (dtype != "i1" and (by != "mean" or dtype[0] != "i")):
                cases.all_reduce((3, 11), dtype, by)
    for by in COMBINERS:
        cases.reductions((9, 16), "bf16", by)
    cases.check(run)


@pytest.mark.parametrize(
    ("world", "groupings"),
    [
        (4, [[[3, 0], [1, 2]], [[2, 0, 3]], [[1], [2]]]),
        (8, [[[6, 1, 4], [0, 7, 2]], [[5, 4], [2, 6]]]),
    ],
)
def test_groups_that_overlap_and_leave_ranks_out(run, world, groupings):
    cases = Cases(world)
    for groups in groupings:
        cases.moves((19, 24), "f16", groups)
        cases.reductions((19, 24), "f32", "sum", groups)
        cases.graph.barrier(groups)
    cases.permute((19, 24), "i8", [[3, 1], [1, 3], [2, 2]])
    cases.check(run)


@pytest.mark.parametrize(("world", "groups"), [(2, None), (3, None), (8, [[6, 1, 4, 0, 3]])])
def test_two_exchanges(run, world, groups):
    cases = Cases(world)
    for root, shape in enumerate([(ONE_EXCHANGE_BYTES // 4 + 1,), (1, 130, 520)]):
        cases.all_reduce(shape, "f32", "mean", groups)
        cases.reduce(shape, "f32", root, "sum", groups)
        cases.broadcast(shape, "i32", root, groups)
    cases.check(run)


def test_parts_of_many_chunks(run):
    cases = Cases(4)
    cases.all_to_all((128, 256), "bf16", 0, 0)
    cases.all_to_all((100, 264), "bf16", 1, 0)
    cases.reduce_scatter((128, 256), "bf16", 0)
    cases.reduce_scatter((90, 256), "bf16", 1)
    cases.uneven((200, 136), "bf16", 0)
    cases.uneven((3, 9000), "i8", 1)
    cases.check(run)


def test_gathers_that_are_pulled(runner, run):
    g = Graph("pulled", 4)
    x = g.argument((256, 256), "bf16")
    g.result(g.all_gather(x))
    g.result(g.all_gather(g.argument((8, 16384), "i8"), 1))
    g.result(g.all_reduce(g.argument((4, 128, 256), "f32"), [[3, 1, 0, 2]], "max"))
    assert runner.fuse(g).count(" pull ") == 3
    run(g, *BACK_TO_BACK, "--check")


def test_rows_that_are_pulled(runner, device):
    """The compiler chooses this only at sizes that are slow to simulate."""
    g = Graph("pulled_rows", 4)
    g.result(g.softmax(g.all_gather(g.argument((128, 512), "f32"), 0, [[2, 0], [1, 3]]), 1))
    pulled = runner.fuse(g).replace(" via peer ", " via peer pull ")
    assert pulled.count(" pull ") == 1
    assert_same_bits(runner.run(pulled, device=device), runner.run(g, "--check", device=device))


def test_a_rank_alone_sends_uneven_parts_from_a_gemm(run):
    g = Graph("alone", 1)
    product = g.gemm(g.argument((6, 64), "f16"), g.argument((72, 64), "f16"))
    g.result(g.uneven_all_to_all(product, [[4]], 0, None, 9))
    run(g, "--check")


def test_transport_does_not_change_the_order_of_a_reduction(runner):
    """A pair's exchanges decide which GEMM's warps sum the columns."""
    g = Graph("pair", 2)
    total = g.all_reduce(g.argument((218, 776), "f32"))
    g.result(g.reduce(total, [0]))
    g.result(g.gemm(g.argument((128, 32), "f16"), g.argument((4, 32), "f16")))
    g.result(g.gemm(g.cast(total, "f16"), g.argument((19, 776), "f16")))
    peer, nccl = (runner.fuse(g, f"transport={name}") for name in ("peer", "nccl"))
    assert peer.count(" via ") == nccl.count(" via ") == 2
    assert_same_bits(runner.run(g, "--transport=peer"), runner.run(g, "--transport=nccl"))


def test_min_and_max_pass_nan_on(run):
    g = Graph("nan", 3)
    x = g.argument((3,), "bf16", "x")
    for by in "min", "max":
        g.result(g.all_reduce(x, by=by), by)
    inputs = [{"x": np.where(row, np.nan, 1).astype(DTYPES["bf16"])} for row in np.eye(3)]
    for out in run(g, *BACK_TO_BACK, inputs=inputs):
        assert np.isnan([out["min"], out["max"]]).all()


def test_parts_that_nobody_reads(run):
    """The puts must still have landed before the receiver's call ends."""
    g = Graph("slices", 3)
    x = g.argument((300, 128), "bf16")
    g.result(g.slice(g.all_gather(x), (290, 0), (20, 128)))
    g.result(g.slice(g.reduce_scatter(x), (0, 8), (3, 8)))
    run(g, *BACK_TO_BACK, "--check")


@pytest.mark.parametrize("flags", [(), ("--no-fuse",)])
def test_ranks_that_differ(run, flags):
    """Each function gives its own input, in its own tiles, and some ignore the results."""
    first, rest = Graph("first", 4, [2]), Graph("rest", 4, [0, 1, 3])
    sizes = [[1, 0, 9, 2], [0, 0, 3, 7], [40, 5, 0, 30], [2, 2, 2, 2]]
    for g in first, rest:
        x = g.argument((80, 72), "bf16")
        if g is first:
            x = g.gemm(x, g.argument((72, 72), "bf16"))
        g.result(g.all_reduce(x, by="max"))
        g.result(g.all_gather(x, 1, [[3, 2, 0]]))
        ignored = g.all_to_all(x)
        if g is first:
            g.result(ignored)
        g.result(g.broadcast_from(x, 2))
        sent = x if g is first else g.slice(x, (0, 0), (12, 72))
        g.result(g.uneven_all_to_all(sent, sizes, capacity=14 if g is first else 43))
        g.result(g.all_reduce(x, [[2], [0]]))
        g.barrier([[2, 1]])
    first.send_to(first.argument((130, 64), "bf16"), [[2, 3]])
    rest.result(rest.receive_from((130, 64), "bf16", [[2, 3]]))
    run(Module(first, rest), *BACK_TO_BACK, "--check", *flags)


def product(g, x, layout="nt", width=136):
    k = x.shape[-2 if layout[0] == "t" else -1]
    return g.gemm(x, g.argument((width, k), x.dtype), layout)


def beside_gemms(g, rows, dtype):
    """Yields each collective, first as the source of a GEMM and then as its sink."""
    world = g.world
    sizes = [[rows - 2 + (i + j) % world for j in range(world)] for i in range(world)]
    for collective in [
        lambda x: g.all_to_all(x, 0, 0),
        lambda x: g.all_to_all(x, 1, 0),
        lambda x: g.all_to_all(x, 0, 1),
        lambda x: g.uneven_all_to_all(x, sizes),
        lambda x: g.permute(x, [[rank, (rank + 1) % world] for rank in range(world)]),
        lambda x: g.broadcast_from(x, 1),
        lambda x: g.scatter(x, 0, 1),
        lambda x: g.gather(x, 0, 1),
        lambda x: g.reduce_to(x, 1),
    ]:
        shape = rows * world, 24 * world
        yield product(g, collective(g.argument(shape, dtype)))
        yield collective(product(g, g.argument(shape, dtype), width=24 * world))


@pytest.mark.parametrize(("rows", "dtype"), [(128, "bf16"), (45, "f16"), (45, "f32")])
def test_beside_gemms(run, rows, dtype):
    g = Graph("beside_gemms", 3)
    for y in beside_gemms(g, rows, dtype):
        g.result(y)
    run(g, *BACK_TO_BACK, "--check")


def test_beside_batched_gemms_and_layouts(run):
    g = Graph("batched", 2)
    x = g.argument((4, 70, 36), "bf16")
    for axis in range(3):
        g.result(product(g, g.all_gather(x, axis)))
        g.result(g.all_to_all(product(g, x), axis, (axis + 1) % 3))
    heads = g.all_to_all(g.transpose(g.argument((70, 4, 32), "bf16"), (1, 0, 2)), 0, 1)
    g.result(product(g, heads))
    g.result(product(g, g.reshape(g.all_gather(g.argument((2, 70, 32), "bf16")), (280, 32))))
    g.result(g.reduce_scatter(g.transpose(product(g, g.argument((140, 32), "bf16")))))
    run(g, *BACK_TO_BACK, "--check")


@pytest.mark.parametrize("transport", ["peer", "nccl"])
@pytest.mark.parametrize("world", [3, 8])
def test_link_bytes_are_near_the_least(runner, world, transport):
    """The least is what one rank must receive, in tensors of the input's size."""
    others = (world - 1) / world
    for least, build in [
        (1, lambda g, x: g.broadcast_from(x, 1)),
        (1, lambda g, x: g.reduce_to(x, 1)),
        (1, lambda g, x: g.permute(x, [[0, 1], [1, 2]])),
        (1 / world, lambda g, x: g.scatter(x, 0, 1)),
        (world - 1, lambda g, x: g.gather(x, 1, 1)),
        (others, lambda g, x: g.all_to_all(x, 0, 1)),
    ]:
        g = Graph("links", world)
        g.result(build(g, g.argument((264, 1001), "bf16")))
        report = runner.compile(g, f"--transport={transport}").report
        assert 1 <= report["link_bytes"] / round(least * 264 * 1001 * 2) <= 1.05


def test_report_accounts_for_every_collective(runner):
    g = Graph("report", 2)
    x, w = g.argument((64, 64), "bf16"), g.argument((64, 64), "bf16")
    g.result(g.all_to_all(g.gemm(x, w)))
    g.result(g.broadcast_from(x))
    g.result(g.gemm(g.reduce_scatter(w), w))
    g.result(g.all_reduce(x, [[0], [1]]))
    g.all_gather(x)
    g.barrier()
    collectives = runner.compile(g, "--transport=peer").report["collectives"]
    expected = [
        ("all_to_all", True, "from a GEMM"),
        ("broadcast", False, "nothing computes"),
        ("reduce_scatter", False, "a GEMM reads its operands from memory"),
        ("all_reduce", False, "no data leaves a rank"),
        ("all_gather", False, "unused"),
        ("barrier", False, "no data"),
    ]
    for entry, (kind, fused, reason) in zip(collectives, expected, strict=True):
        assert (entry["kind"], entry["fused"]) == (kind, fused)
        assert reason in entry["reason"]
    assert "--no-fuse" in runner.compile(g, "--no-fuse").report["collectives"][0]["reason"]


def test_report_explains_rewrites(runner):
    g = Graph("packed", 4)
    for size in 8, 24:
        g.result(g.all_reduce(g.argument((size,), "f32")))
    report = runner.compile(g, "--transport=peer").report
    assert [kernel["ops"] for kernel in report["kernels"]] == [["all_reduce"]]
    assert [(c["kind"], c["fused"]) for c in report["collectives"]] == [("all_reduce", False)] * 2
    assert all("one of 2 that share an exchange" in c["reason"] for c in report["collectives"])

    report = runner.compile(allreduce_rmsnorm(4, 64, 4096, "bf16"), "--transport=peer").report
    (entry,) = report["collectives"]
    assert (entry["kind"], entry["fused"]) == ("all_reduce", True)
    assert "a reduce_scatter and an all_gather" in entry["reason"]
