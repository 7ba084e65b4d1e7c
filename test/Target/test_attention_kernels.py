"""Attention at full size fits its registers, and keeps the tensor cores' pipeline."""

import subprocess

import pytest

from pkb._builder import Graph, Scores
from pkb._tools import bin_dir


@pytest.mark.parametrize(("size", "causal"), [(64, 0), (128, None), (128, 0), (256, 0)])
def test_full_sizes(size, causal):
    g = Graph("full")
    dy, *heads = (g.argument((2, 16, 8192, size), "bf16") for _ in range(4))
    scores = Scores(size**-0.5, causal)
    results = g.attention(heads, scores)
    for result in results + g.attention_backward(dy, heads, results, scores):
        g.result(result)
    command = [bin_dir() / "pkb-compile", "-", "--emit=ptx", "--transport=peer"]
    done = subprocess.run(command, input=str(g), capture_output=True, text=True)
    # A spill is a warning, and so is a product that ptxas has made wait.
    assert (done.returncode, done.stderr) == (0, "")
    assert "ex2.approx.ftz.f32" in done.stdout
