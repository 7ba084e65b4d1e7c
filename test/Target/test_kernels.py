"""What must hold for all of a program's PTX, on the examples and at full and ragged sizes."""

import re
import subprocess

import pytest

from pkb import _graphs
from pkb._tools import ROOT, bin_dir

FAMILIES = ["ag_gemm", "gemm_rs", "gemm_ar", "tp_mlp"]
MACHINES = ["h100-nvlink", "h100-shared"]
TOKENS, HIDDEN, INNER = 8192, 4096, 14336
FULL_SIZES = {
    "ag_gemm": (TOKENS, INNER, HIDDEN),
    "gemm_rs": (TOKENS, HIDDEN, INNER),
    "gemm_ar": (TOKENS, HIDDEN, INNER),
    "tp_mlp": (TOKENS, HIDDEN, INNER),
}


def unbounded_waits(ptx):
    """The waits for an mbarrier that can come round again with no clock read and no progress.

    A warp that makes progress meets its own lanes at a `bar`, before one of them arrives.
    """
    lines = [line.strip() for line in ptx.splitlines()]
    labels = {line[:-1]: at for at, line in enumerate(lines) if line.endswith(":")}

    def successors(at):
        if re.search(r"%globaltimer|^bar\.|^(ret|trap|exit);", lines[at]):
            return []
        branch = re.fullmatch(r"(@\S+\s+)?bra(?:\.uni)?\s+(\S+);", lines[at])
        if not branch:
            return [at + 1]
        return [labels[branch[2]], at + 1] if branch[1] else [labels[branch[2]]]

    def repeats(start):
        seen, pending = set(), successors(start)
        while pending:
            if (at := pending.pop()) not in seen:
                seen.add(at)
                pending += successors(at)
        return start in seen

    return [line for at, line in enumerate(lines) if "try_wait" in line and repeats(at)]


def check(graph, *flags):
    done = subprocess.run(
        [bin_dir() / "pkb-compile", "-", "--emit=ptx", *flags],
        input=str(graph),
        capture_output=True,
        text=True,
    )
    # Spills, serialised products and an ignored register budget are all warnings.
    assert (done.returncode, done.stderr) == (0, "")
    assert "try_wait" in done.stdout
    # Each kernel has its own labels.
    for kernel in done.stdout.split(".entry"):
        assert unbounded_waits(kernel) == []
    # A sum by atomics would depend on the order of arrival.
    assert re.findall(r"\b(?:atom|red|cp\.reduce)\.\S*f(?:16|32|64)\S*", done.stdout) == []


def test_an_unbounded_wait_is_found():
    wait = "mbarrier.try_wait.parity.shared.b64 %p1, [%r1], %r2;"
    loop = f"again:\n{wait}\n@%p1 bra done;\n// clock\nbra.uni again;\ndone:\nret;"
    assert unbounded_waits(loop) == [wait]
    assert unbounded_waits(loop.replace("// clock", "mov.u64 %rd1, %globaltimer;")) == []


@pytest.mark.parametrize("transport", ["peer", "nccl"])
@pytest.mark.parametrize("family", FAMILIES)
def test_examples(family, transport):
    check((ROOT / "examples" / f"{family}.mlir").read_text(), f"--transport={transport}")


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("world", [2, 4, 8])
@pytest.mark.parametrize("family", FAMILIES)
def test_full_sizes(family, world, machine):
    check(getattr(_graphs, family)(world, *FULL_SIZES[family]), f"--machine={machine}")


@pytest.mark.parametrize("family", FAMILIES)
def test_full_sizes_on_nccl(family):
    check(getattr(_graphs, family)(8, *FULL_SIZES[family]), "--transport=nccl")


@pytest.mark.parametrize("sizes", [(3, 195, 201, 69), (3, 3003, 4101, 1005)])
@pytest.mark.parametrize("family", FAMILIES)
def test_ragged_sizes(family, sizes):
    check(getattr(_graphs, family)(*sizes))


@pytest.mark.parametrize(("groups", "rows", "n", "k"), [(8, 16384, 4096, 4096), (5, 777, 201, 69)])
def test_grouped_gemms(groups, rows, n, k):
    g = _graphs.Graph("grouped")
    sizes, w = g.argument((groups,), "i32"), g.argument((groups, n, k), "bf16")
    x, dy = g.argument((rows, k), "bf16"), g.argument((rows, n), "bf16")
    gate, up = (g.grouped_gemm(x, each, sizes) for each in (w, g.argument(w.shape, "bf16")))
    g.result(g.grouped_gemm(g.map("arith.mulf", g.silu(gate), up), w, sizes, "nn"))
    g.result(g.grouped_gemm(dy, x, sizes, "tn"))
    check(g)


@pytest.mark.parametrize("groups", [(), (8,)])
@pytest.mark.parametrize("scales", [((1, 1), (1, 1)), ((4096, 1), (2048, 1)), ((4096, 8), (16, 8))])
def test_scaled_gemms(scales, groups):
    g = _graphs.Graph("scaled")
    x = g.argument((4096, 1024), "f8E5M2"), g.argument(scales[0], "f32")
    w = g.argument((*groups, 2048, 1024), "f8E4M3FN"), g.argument(groups + scales[1], "f32")
    g.result(g.scaled_gemm(x, w, sizes=g.argument(groups, "i32") if groups else None))
    check(g)
