"""The time model against the measured times of the manual, and against published kernels.

Run with -s, this prints the errors that docs/machines.md gives.
"""

import re
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor

from manual import read_table

from pkb import _graphs
from pkb._bench.cases import Case
from pkb._tools import bin_dir

MLP = (8192, 4096, 14336)
FUSED = {
    "All-gather + GEMM": "ag_gemm",
    "GEMM + reduce-scatter": "gemm_rs",
    "GEMM + all-reduce": "gemm_ar",
}


def estimate(graph, machine, options=""):
    """In microseconds."""
    passes = [
        f"--pkb-to-tile=machine={machine} {options}",
        f"--pkb-estimate-time=machine={machine}",
    ]
    done = subprocess.run(
        [bin_dir() / "pkb-opt", *passes, "-o", "/dev/null"],
        input=str(graph),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return float(re.search(r"a call takes about (\S+) us", done.stderr)[1])


def time(cell):
    return float(re.match(r"[\d.]+", cell)[0])


def sizes(cell):
    return tuple(map(int, cell.split(" x ")))


def measured_alone():
    for shape, ours, *_ in read_table("A GEMM alone"):
        yield Case("gemm", "gemm", 1, sizes(shape)), "", ours
    for shape, *cells in read_table("Norms", 1):
        for group, ours in zip(("norm_forward", "norm_backward"), cells, strict=True):
            yield Case(group, "layer_norm", 1, sizes(shape), "f16"), "", ours
    for shape, *cells in read_table("FP8"):
        for kind, ours in zip(("by_tensor", "by_row"), cells, strict=True):
            yield Case("fp8", kind, 1, sizes(shape)), "", ours
    for size, mask, forward, _, backward, _ in read_table("Attention"):
        kind, shape = "full" if mask == "None" else "causal", (2, 16, 8192, int(size))
        yield Case("attention_forward", kind, 1, shape), "", forward
        yield Case("attention_backward", kind, 1, shape), "", backward


def measured_on_ranks():
    for name, world, ours, *_ in read_table("A GEMM with a collective"):
        yield Case("overlap", FUSED[name], int(world), MLP), "", ours
    for name, world, fused, unfused, transfer, _ in read_table("On a slow link"):
        case = Case("paced", FUSED[name], int(world), MLP)
        exchanges = 2 if case.kind == "gemm_ar" else 1
        sent = exchanges * MLP[0] * MLP[1] * 2 * (case.world - 1) / case.world
        pace = f"pace={sent / time(transfer) / 1e3}"
        yield case, pace, fused
        yield case, f"{pace} fuse=false", unfused
    yield Case("mlp", "tp_mlp", 4, MLP), "", read_table("The whole MLP block")[0][0]
    for name, world, *cells in read_table("A collective alone"):
        kind = "allreduce_rmsnorm" if "RMSNorm" in name else name.lower().replace("-", "_")
        for rows, ours in zip((1, 128, 4096), cells, strict=True):
            yield Case("collective", kind, int(world), (rows, 8192)), "", ours
    for name, world, ours, *_ in read_table("Attention", 1):
        kind = "ulysses" if name == "Ulysses" else "gathered"
        yield Case("ring", kind, int(world), (1, 16, 32768, 128)), "", ours


def describe(name, errors):
    median, worst = statistics.median(map(abs, errors)), max(errors, key=abs)
    print(f"{name}: {len(errors)} cases, median {median:.0%}, worst {worst:+.0%}")
    return median


def test_measured_cases():
    def error(case, options, ours):
        return estimate(case.graph(), "h100-shared", options) / time(ours) - 1

    cases = [*measured_alone(), *measured_on_ranks()]
    with ThreadPoolExecutor(2) as pool:
        errors = list(pool.map(error, *zip(*cases, strict=True)))
    groups = {}
    for (case, _, _), found in zip(cases, errors, strict=True):
        groups.setdefault(case.group, []).append(found)
    medians = {name: describe(name, found) for name, found in groups.items()}
    assert len(errors) > 100
    assert describe("all", errors) < 0.15
    assert medians["paced"] < 0.15


def test_published_kernels():
    """H100s with NVSwitch: ParallelKittens (arXiv 2511.13940), and JAX's collective matmul."""
    published = [
        (_graphs.gemm_rs(8, 32768, 32768, 8 * k), ours)
        for k, ours in {512: 6480, 1024: 6610, 2048: 7530, 4096: 11830, 8192: 25330}.items()
    ] + [
        (_graphs.ag_gemm(world, 1024 * world, 4096 * world, 4096), ours)
        for world, ours in {2: 102, 4: 212, 8: 436}.items()
    ]
    with ThreadPoolExecutor(2) as pool:
        errors = list(
            pool.map(lambda case: estimate(case[0], "h100-nvlink") / case[1] - 1, published)
        )
    assert describe("published", errors) < 0.2
