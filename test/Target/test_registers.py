"""No loop carries a register that was never written.

ptxas takes such a register for the value that the loop gives it next, even where the loop still
needs the one before. The simulator cannot see that, so this reads the PTX.
"""

import re
import subprocess

import pytest

from pkb._fuzz.generator import generate
from pkb._graphs import Graph
from pkb._tools import bin_dir

REGISTER = re.compile(r"%(?:r|rs|rd|f|fd|p)\d+")
WRITES_NOTHING = ("st.", "stmatrix", "red.", "bra", "bar.", "cp.", "mbarrier.init", "nanosleep")


def find_unwritten(function):
    """The registers that a loop can read and then write, before anything has written them."""
    lines = [line.strip() for line in function.splitlines()]
    labels = {line[:-1]: at for at, line in enumerate(lines) if line.endswith(":")}
    reads, writes, successors = [], [], []
    for at, line in enumerate(lines):
        guard, opcode, operands = re.fullmatch(r"(@\S+\s+)?(\S*)\s*(.*)", line).groups()
        first = re.match(r"\{.*?\}|[^,\[]*", operands)[0]
        first = "" if opcode.startswith(WRITES_NOTHING) else first
        writes.append(set(REGISTER.findall(first)))
        reads.append(set(REGISTER.findall(f"{guard} {operands.removeprefix(first)}")))
        jumps = [labels[name] for name in re.findall(r"\$\w+", operands) if name in labels]
        falls = guard or not opcode.startswith(("bra", "ret", "exit", "trap"))
        successors.append(jumps + [at + 1] * bool(falls))

    live = [set() for _ in range(len(lines) + 1)]
    is_changing = True
    while is_changing:
        is_changing = False
        for at in reversed(range(len(lines))):
            now = set().union(*(live[n] for n in successors[at])) - writes[at] | reads[at]
            is_changing |= now != live[at]
            live[at] = now
    return live[0] & set().union(*writes)


def find_all_unwritten(graph):
    command = [bin_dir() / "pkb-compile", "-", "--emit=ptx", "--transport=peer"]
    done = subprocess.run(command, input=str(graph), capture_output=True, text=True, check=True)
    return set().union(*map(find_unwritten, re.split(r"\.entry|\.func", done.stdout)))


def test_the_search_finds_one():
    loop = "$L:\n mov.b32 %r2, %r1;\n add.s32 %r1, %r3, 1;\n @%p1 bra $L;\n ret;"
    assert find_unwritten(loop) == {"%r1"}
    assert not find_unwritten(f"mov.b32 %r1, 0;\n{loop}")


def test_long_epilogue():
    g = Graph("epilogue")
    y = g.gemm(g.argument((24, 32), "bf16"), g.argument((40, 32), "bf16"))
    for op in ("math.sin", "math.exp", "math.log1p"):
        y = g.map(op, y)
    g.result(y)
    assert not find_all_unwritten(g)


@pytest.mark.parametrize("seed", range(8))
def test_random_graph(seed):
    assert not find_all_unwritten(generate(seed).module)
