"""Long graphs and huge tensors, which the workspace's plan and the proof must take in stride."""

import re
import subprocess

import pytest

from pkb import _expert_graphs, _graphs
from pkb._graphs import Graph
from pkb._tools import bin_dir

TRANSPORTS = ["peer", "nccl"]
# Each proof takes a few seconds. One that compared all pairs would take many minutes.
SECONDS = 90


def prove(graph, transport="peer"):
    """Returns the bytes of the workspace."""
    command = [bin_dir() / "pkb-opt", f"--pkb-to-tile=transport={transport}"]
    program = subprocess.check_output(
        [*command, "--pkb-verify-protocol"], input=str(graph), text=True, timeout=SECONDS
    )
    return int(re.search(r"workspace_bytes = (\d+)", program)[1])


def layers(count, world=2):
    g = Graph("layers", world)
    x = g.argument((64, 256), "bf16")
    for layer in range(count):
        x = g.mlp(x, 256 * world, str(layer))
    g.result(x)
    return g


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_layers_share_the_workspace(transport):
    assert prove(layers(100), transport) <= 1.25 * prove(layers(2), transport)


def test_very_wide_rows():
    """Tens of thousands of tiles lie side by side, in the workspace and in the result."""
    g = Graph("wide", 2)
    x = g.transpose(g.argument((2097152, 128), "bf16"))
    g.result(g.all_gather(x, axis=1))
    assert prove(g) > 0


def test_very_many_rows():
    assert prove(_graphs.norm_backward("layer_norm", 1048577, 4096)) > 0


@pytest.mark.parametrize("kind", _expert_graphs.PASSES)
def test_very_many_weights(kind):
    assert prove(_expert_graphs.grouped_gemm(kind, 129, 200, 4096, 4096)) > 0


def test_table_that_every_item_reads():
    g = Graph("table", 2)
    table = g.all_gather(g.argument((65536, 1024), "bf16"))
    indices = g.broadcast(g.argument((262144,), "i32"), (262144, 1024), [1])
    g.result(g.take(table, indices))
    assert prove(g) > 0
