"""The plans for Ampere and Blackwell, and Ampere's kernels on a later GPU."""

import pytest
from harness import CHECK_PASSED

from pkb import _expert_graphs, _graphs

GRAPHS = {
    **{layout: _graphs.gemm(264, 520, 200, "f16", layout) for layout in _graphs.LAYOUTS},
    "mlp": _graphs.tp_mlp(2, 256, 136, 272),
    "grouped": _expert_graphs.grouped_gemm("weight_gradient", 3, 300, 136, 200),
    "attention": _graphs.attention(False, (1, 2, 200, 72), True),
    "attention_backward": _graphs.attention(True, (1, 2, 200, 128), False),
}


@pytest.mark.parametrize(
    ("target", "device"),
    [("sm_80", "sim"), ("sm_100", "sim"), pytest.param("sm_80", "cuda", marks=pytest.mark.gpu)],
)
@pytest.mark.parametrize("name", GRAPHS)
def test_results(runner, name, target, device):
    done = runner.invoke(GRAPHS[name], f"--target={target}", "--check", "--repeat=2", device=device)
    assert CHECK_PASSED in done.stdout, done.stderr
