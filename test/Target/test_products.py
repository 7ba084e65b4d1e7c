"""Products and lookups at full size fit their registers, and use no atomics on their data."""

import re
import subprocess

import pytest

from pkb._graphs import Graph
from pkb._tools import bin_dir


def between_collectives(g, dtype):
    x = g.all_gather(g.argument((1024, 1023), dtype))
    return [g.reduce_scatter(g.gemm(x, g.argument((4096, 1023), dtype)))]


def sum_of_batches(g, dtype):
    x = g.all_gather(g.argument((4, 1024, 512), dtype), axis=2)
    first = g.gemm(x, g.argument((4, 4096, 1024), dtype))
    second = g.gemm(g.argument((4, 1024, 512), dtype), g.argument((4096, 512), dtype))
    return [g.map("arith.addf", first, second)]


def sum_of_short_products(g, dtype):
    terms = [g.gemm(*(g.argument((4096, k), dtype) for _ in range(2))) for k in (128, 50)]
    return [g.map("arith.addf", *terms)]


def index_add(g, dtype):
    rows = g.broadcast(g.argument((8192,), "i64"), (8192, 4096), [1])
    return [g.put(g.argument(rows.dims, dtype), g.argument((32000, 4096), dtype), rows, 0, "sum")]


def sort(g, dtype):
    return g.sort(g.argument((64, 10000), dtype), 1)


@pytest.mark.parametrize(
    ("build", "dtype"),
    [
        (between_collectives, "f32"),
        (between_collectives, "f64"),
        (sum_of_batches, "bf16"),
        (sum_of_short_products, "f32"),
        (index_add, "bf16"),
        (sort, "f64"),
    ],
)
def test_full_sizes(build, dtype):
    g = Graph("full", 2)
    for result in build(g, dtype):
        g.result(result)
    command = [bin_dir() / "pkb-compile", "-", "--emit=ptx", "--transport=peer"]
    done = subprocess.run(command, input=str(g), capture_output=True, text=True)
    # A spill is a warning.
    assert (done.returncode, done.stderr) == (0, "")
    assert re.findall(r"\b(?:atom|red)\.\S*f(?:16|32|64)\S*", done.stdout) == []
