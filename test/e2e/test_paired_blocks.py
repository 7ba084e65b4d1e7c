"""GEMMs whose blocks work in clusters of two, and load a shared operand once."""

import pytest

from pkb import _graphs

# No row of these fills whole cache lines, and on few SMs all are large.
FEW_SMS = '--machine={"sms": 4}'
GRAPHS = {
    **{layout: _graphs.gemm(1000, 1000, 200, "bf16", layout) for layout in _graphs.LAYOUTS},
    "ag_gemm": _graphs.ag_gemm(2, 1024, 1040, 200),
    "gemm_rs": _graphs.gemm_rs(2, 1024, 1000, 400),
    "gemm_ar": _graphs.gemm_ar(4, 1024, 512, 800),
    "mlp": _graphs.tp_mlp(2, 1024, 264, 400),
}


def check_in_pairs(runner, graph, device, *flags):
    artifact = runner.compile(graph, "--transport=peer", *flags).path
    assert b"multicast::cluster" in artifact.read_bytes()
    runner.run(artifact, "--check", "--repeat=2", "--timeout=5", device=device)


@pytest.mark.parametrize("name", GRAPHS)
def test_hopper(runner, name, device):
    check_in_pairs(runner, GRAPHS[name], device, FEW_SMS, "--plan=rules")


@pytest.mark.parametrize("name", GRAPHS)
def test_blackwell(runner, name):
    """The simulator runs some blocks of a launch in pairs, and others alone."""
    check_in_pairs(runner, GRAPHS[name], "sim", "--target=sm_100", "--plan=rules")


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["nt", "tn"])
def test_many_waves(runner, layout):
    check_in_pairs(runner, _graphs.gemm(3800, 4088, 136, "bf16", layout), "cuda")
