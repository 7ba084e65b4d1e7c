"""GEMMs that are large enough for their exchange to be summed beside them.

Eight ranks that share a GPU have few SMs each, which is where that starts soonest.
"""

import pytest
from harness import assert_same_bits

from pkb._graphs import Graph

PAIRS = [[0, 5], [1, 4], [7, 2], [3, 6]]
QUADS = [[3, 1, 4, 7], [0, 2, 6, 5]]
MACHINE = "h100-shared"


def product(g, m, n, k):
    return g.gemm(g.argument((m, k), "bf16"), g.argument((n, k), "bf16"))


def ragged_rows(g):
    part = g.reduce_scatter(product(g, 2000, 1024, 750), 0, QUADS)
    return g.map("arith.addf", part, g.argument(part.shape, "bf16"))


def columns(g):
    return g.reduce_scatter(product(g, 1024, 2048, 512), 1)


def two_exchanges(g):
    return g.all_reduce(product(g, 2045, 1024, 832), QUADS)


def own_part_in_place(g):
    return g.all_reduce(product(g, 2048, 1024, 2400), QUADS)


def pulled(g):
    return g.all_reduce(product(g, 2048, 1024, 832), QUADS)


def one_exchange(g):
    return g.all_reduce(product(g, 2040, 1024, 1280), PAIRS)


@pytest.mark.parametrize("device", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "build", [ragged_rows, columns, two_exchanges, own_part_in_place, pulled, one_exchange]
)
def test_same_bits_as_unfused(runner, build, device):
    g = Graph("early", 8)
    g.result(build(g), "y")
    fused = runner.fuse(g, f"machine={MACHINE}")
    assert "early_items" in fused
    assert ("in_place" in fused) == (build is own_part_in_place)
    assert (" pull" in fused) == (build is pulled)

    flags = f"--machine={MACHINE}", "--transport=peer", "--plan=rules", "--timeout=20"
    late = ["--sim-late-rank=1", "--sim-resident-blocks=1"] if device == "sim" else []
    early = runner.run(g, *flags, *late, "--check", device=device)
    assert_same_bits(early, runner.run(g, *flags, "--no-fuse", device=device))
