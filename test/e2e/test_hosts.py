"""Groups that span hosts. test_cuda.py runs them on a GPU."""

import json
import re

import numpy as np
import pytest
import sweep
from harness import assert_same_bits

from pkb import _graphs
from pkb._builder import Graph


def hosts_of(ranks):
    return f"--machine={json.dumps({'ranks_per_host': ranks})}"


@pytest.mark.parametrize(("world", "ranks"), [(4, 2), (6, 3), (6, 2), (3, 2)])
@pytest.mark.parametrize("kind", ["ag_gemm", "gemm_rs", "gemm_ar"])
def test_all_transports_give_the_same_right_bits(runner, kind, world, ranks):
    graph = getattr(_graphs, kind)(world, 24 * world, 16 * world, 40 * world)
    flags = hosts_of(ranks), "--repeat=2", "--sim-late-rank=1"
    mixed = runner.run(graph, *flags, "--transport=mixed", "--check")
    for transport in "peer", "nccl":
        assert_same_bits(runner.run(graph, *flags, f"--transport={transport}"), mixed)


@pytest.mark.parametrize("case", list(sweep.CASES)[::3])
def test_sweep(runner, case):
    runner.run(sweep.build(4, case), hosts_of(2), "--transport=mixed", "--check")


def test_a_sum_is_rounded_once(runner):
    """The first host's sum, 257, is no bf16."""
    graph = _graphs.collective("all_reduce", 4, (8,), "bf16")
    [name] = graph.arguments
    inputs = [{name: np.full(8, term, "bfloat16")} for term in (256, 1, -256, 0)]
    for results in runner.run(graph, hosts_of(2), "--transport=mixed", inputs=inputs):
        assert [x.tolist() for x in results.values()] == [[1] * 8]


def test_each_collective_names_its_way(runner):
    g = Graph("ways", 4)
    x = g.argument((8, 8), "f32")
    for groups in [[0, 1], [2, 3]], [[0, 2], [1, 3]], None:
        g.result(g.all_reduce(x, groups))
    report = runner.compile(g, hosts_of(2)).report
    assert [each["transport"] for each in report["collectives"]] == ["peer", "nccl", "mixed"]


def test_only_a_share_of_a_gather_crosses_the_network(runner):
    fused = runner.fuse(
        _graphs.ag_gemm(8, 2048, 8192, 2048), "transport=mixed machine='{\"ranks_per_host\": 4}'"
    )
    assert re.findall(r"via nccl.*-> <tensor<(\w+)>>", fused) == ["512x2048xbf16"]
    assert re.search(r"phase relay(.*\n){1,4}.*via peer", fused), fused


def test_a_stopped_rank_is_named(runner):
    flags = hosts_of(2), "--transport=mixed", "--sim-stopped-rank=3"
    assert "rank 3" in runner.refuse(_graphs.gemm_rs(4, 64, 64, 128), *flags)
