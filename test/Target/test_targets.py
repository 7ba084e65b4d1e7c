"""Ampere and Blackwell: what compiles for them, and to which instructions."""

import subprocess

import pytest

from pkb import _expert_graphs, _graphs
from pkb._tools import ROOT, bin_dir

EXAMPLES = sorted((ROOT / "examples").glob("*.mlir"))
GRAPHS = {
    **{path.stem: path.read_text() for path in EXAMPLES},
    "llama_mlp": _graphs.tp_mlp(4, 8192, 4096, 14336),
    "attention": _graphs.attention(False, (2, 16, 8192, 64), True),
}


def run(graph, target, *flags):
    command = [bin_dir() / "pkb-compile", "-", f"--target={target}", *flags]
    return subprocess.run(command, input=str(graph), capture_output=True, text=True)


def compile_quietly(graph, target):
    """Returns the PTX. A spill would be another warning."""
    done = run(graph, target, "--emit=ptx")
    assert done.returncode == 0, done.stderr
    never_ran = ["has never run on a GPU" in line for line in done.stderr.splitlines()]
    assert never_ran == [True] * (target == "sm_100"), done.stderr
    return done.stdout


@pytest.mark.parametrize("name", GRAPHS)
def test_ampere(name):
    ptx = compile_quietly(GRAPHS[name], "sm_80")
    assert ".target sm_80\n" in ptx
    multiplies = name == "attention" or "gemm " in str(GRAPHS[name])
    for instruction in "mma.sync", "ldmatrix", "cp.async.cg", "cp.async.mbarrier.arrive":
        assert (instruction in ptx) == multiplies


@pytest.mark.parametrize("name", GRAPHS)
def test_blackwell(name):
    ptx = compile_quietly(GRAPHS[name], "sm_100")
    assert ".target sm_100a\n" in ptx
    assert ("mma.sync" in ptx) == (name == "attention")
    assert ("tcgen05.mma" in ptx) == ("gemm " in str(GRAPHS[name]))
    assert ptx.count("tcgen05.alloc") == ptx.count("tcgen05.dealloc")


@pytest.mark.parametrize(
    ("element", "scale", "block", "kind"),
    [("f8E4M3FN", "f8E8M0FNU", 32, "mxf8f6f4"), ("i8", "f8E4M3FN", 8, "mxf4nvf4")],
)
@pytest.mark.parametrize(("rows", "size"), [(1024, 4096), (1000, 4100)])
def test_microscales(element, scale, block, kind, rows, size):
    g = _graphs.Graph("microscaled", 4)
    x, w = (
        (g.argument((count, size), element), g.argument((count, -(-size // block)), scale))
        for count in (rows, 4 * rows)
    )
    g.result(g.reduce_scatter(g.scaled_gemm(tuple(map(g.all_gather, x)), w)))
    assert f"kind::{kind}.block_scale" in compile_quietly(g, "sm_100")
    assert ".f32.bf16.bf16" in compile_quietly(g, "sm_90a")


@pytest.mark.parametrize(("is_backward", "size"), [(False, 192), (True, 128)])
def test_ampere_has_a_largest_head(is_backward, size):
    def compile_for(size):
        graph = _graphs.attention(is_backward, (1, 1, 256, size), False)
        return run(graph, "sm_80", "--for-simulator", "-o", "/dev/null")

    assert compile_for(size).returncode == 0
    assert f"too little shared memory for heads of size {size + 8}" in compile_for(size + 8).stderr


def test_ampere_refuses_fp8():
    done = run(_expert_graphs.scaled_gemm("by_row", 64, 64, 128), "sm_80", "-o=-")
    assert (done.returncode, done.stdout) == (1, "")
    assert "error: the target sm_80 has no 8-bit floats" in done.stderr
