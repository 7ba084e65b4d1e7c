"""Compile time follows the PTX, which must not grow with repeated layers or a thread's elements."""

import subprocess

from pkb._graphs import Graph
from pkb._tools import bin_dir


def compile_to_ptx(graph):
    command = [bin_dir() / "pkb-compile", "-", "--emit=ptx"]
    return subprocess.run(
        command, input=str(graph), capture_output=True, text=True, check=True
    ).stdout


def stack_layers(count):
    g = Graph("layers", 2)
    x = g.argument((2048, 64), "bf16")
    for _ in range(count):
        h = g.all_gather(g.norm("rms_norm", x, g.argument((64,), "bf16")))
        h = g.reduce_scatter(g.gemm(h, g.argument((64, 64), "bf16")))
        x = g.map("arith.addf", x, h)
    g.result(x)
    return g


def test_layers_share_their_functions():
    few, many = (compile_to_ptx(stack_layers(count)).count(".entry") for count in (5, 20))
    assert 0 < many == few


def test_long_chain_is_written_for_few_elements():
    g = Graph("chain")
    x = y = g.argument((4096, 1024), "bf16")
    for _ in range(150):
        x = g.map("math.sin", g.map("arith.mulf", x, y))
    g.result(x)
    ptx = compile_to_ptx(g)
    # One pair of elements at a time, and no sine is inlined.
    assert ptx.count("mul.rn.bf16x2") == 150
    assert len(ptx.splitlines()) < 10000
