"""Every collective with every anchor: as the source of its tiles, and as their sink."""

import itertools

import pytest
from harness import assert_same_bits

from pkb._builder import Graph, Scores
from pkb._launch import machine_flags

WORLD = 3
SHAPE = (96, 72)
RING = [[rank, (rank + 1) % WORLD] for rank in range(WORLD)]


def send_and_receive(g, x):
    g.send_to(x, RING[:-1])
    return g.receive_from(x.shape, x.dtype, RING[:-1])


COLLECTIVES = {
    "all_gather": lambda g, x: g.all_gather(x),
    "reduce_scatter": lambda g, x: g.reduce_scatter(x),
    "all_reduce": lambda g, x: g.all_reduce(x),
    "all_to_all": lambda g, x: g.all_to_all(x, 0, len(x.shape) - 1),
    "uneven_all_to_all": lambda g, x: g.uneven_all_to_all(
        x, [[9, 40, 23], [31, 0, 8], [5, 17, 48]]
    ),
    "broadcast": lambda g, x: g.broadcast_from(x, root=1),
    "reduce": lambda g, x: g.reduce_to(x, root=2, by="max"),
    "scatter": lambda g, x: g.scatter(x, root=1),
    "gather": lambda g, x: g.gather(x, root=2),
    "permute": lambda g, x: g.permute(x, RING),
    "send_and_receive": send_and_receive,
}
# Each anchor, and what a report calls it.
ANCHORS = {
    "gemm": (lambda g, x: g.gemm(x, g.argument((48, x.shape[1]), x.dtype)), "a GEMM"),
    "rows": (lambda g, x: g.reduce(x, [1]), "reduce"),
    "columns": (lambda g, x: g.reduce(x, [0]), "reduce"),
    "map": (lambda g, x: g.map("arith.mulf", x, g.argument(x.shape, x.dtype)), "pointwise ops"),
}
SIDES = {"source": "read by", "sink": "sent tile by tile from"}
# The tensor cores read plain memory, so a sum or a result with zeros in it is first written there.
STAGED_FOR_A_GEMM = {
    *("reduce_scatter", "all_reduce", "reduce"),
    *("uneven_all_to_all", "gather", "send_and_receive"),
}
CASES = list(itertools.product(COLLECTIVES, ANCHORS, SIDES))


def add_pair(g, collective, anchor, side):
    steps = COLLECTIVES[collective], ANCHORS[anchor][0]
    first, second = steps if side == "source" else reversed(steps)
    g.result(second(g, first(g, g.argument(SHAPE, "bf16"))))


@pytest.mark.parametrize(("collective", "anchor", "side"), CASES)
def test_pair(runner, collective, anchor, side):
    g = Graph("pair", WORLD)
    add_pair(g, collective, anchor, side)
    peer = runner.run(g, "--transport=peer", "--sim-late-rank=1", "--check")
    assert_same_bits(runner.run(g, "--transport=nccl", "--sim-late-rank=2"), peer)
    for transport in "peer", "nccl":
        report = runner.compile(g, f"--transport={transport}", "--emit=ptx").report
        [entry] = report["collectives"]
        assert len(report["kernels"]) == 1
        if (anchor, side) != ("gemm", "source") or collective not in STAGED_FOR_A_GEMM:
            assert entry["fused"], entry
            assert f"{SIDES[side]} {ANCHORS[anchor][1]}" in entry["reason"]
        else:
            why = "beside a GEMM" if entry["fused"] else "a GEMM reads its operands from memory"
            assert why in entry["reason"]


@pytest.mark.parametrize("form", ["nt", "tn"])
@pytest.mark.parametrize("collective", COLLECTIVES)
def test_grouped_gemm_between_two(runner, collective, form):
    g = Graph("pair", WORLD)
    x = COLLECTIVES[collective](g, g.argument((3 * SHAPE[0], SHAPE[1]), "bf16"))
    other = g.argument((3, 48, x.shape[1]) if form == "nt" else (x.shape[0], 48), "bf16")
    y = g.grouped_gemm(x, other, g.argument((3,), "i32"), form)
    g.result(COLLECTIVES[collective](g, y if form == "nt" else g.collapse(y, [[0, 1], [2]])))
    peer = runner.run(g, "--transport=peer", "--sim-late-rank=1", "--check")
    assert_same_bits(runner.run(g, "--transport=nccl", "--sim-late-rank=2"), peer)


@pytest.mark.parametrize("operand", [0, 1])
@pytest.mark.parametrize("collective", COLLECTIVES)
def test_attention_between_two(runner, collective, operand):
    g = Graph("pair", WORLD)
    x = COLLECTIVES[collective](g, g.argument((3 * SHAPE[0], SHAPE[1]), "bf16"))
    x = g.reshape(x, (1, 1, *x.shape))
    other = g.argument((1, 1, SHAPE[0], x.shape[3]), "bf16")
    y, _ = g.attention([other, x, x] if operand else [x, other, other], Scores(0.1))
    g.result(COLLECTIVES[collective](g, g.reshape(y, y.shape[2:])))
    peer = runner.run(g, "--transport=peer", "--sim-late-rank=1", "--check")
    assert_same_bits(runner.run(g, "--transport=nccl", "--sim-late-rank=2"), peer)


@pytest.mark.parametrize("transport", ["peer", "nccl"])
@pytest.mark.parametrize("anchor", ANCHORS)
def test_barrier_beside_an_anchor(runner, anchor, transport):
    """A barrier carries no data, so it is no tile's source or sink."""
    g = Graph("pair", WORLD)
    g.barrier()
    g.result(ANCHORS[anchor][0](g, g.argument(SHAPE, "bf16")))
    g.barrier([[2, 0]])
    runner.run(g, f"--transport={transport}", "--sim-late-rank=0", "--check")
    stopped = runner.refuse(g, f"--transport={transport}", "--sim-stopped-rank=1")
    assert "rank 1" in stopped


@pytest.mark.gpu
@pytest.mark.parametrize("side", SIDES)
def test_pairs_on_a_gpu(runner, side):
    """Starting a process is slow, so one graph has each collective, with the anchors in turn."""
    g = Graph("pairs", WORLD)
    for collective, anchor in zip(COLLECTIVES, itertools.cycle(ANCHORS)):
        add_pair(g, collective, anchor, side)
    runner.run(g, *machine_flags(WORLD), "--timeout=20", "--check", device="cuda")
