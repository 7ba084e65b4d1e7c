"""`python -m pkb.suite`, on a small checkout in the benchmark's form."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from pkb import _tools
from pkb.suite import _cli

GENERATOR = """
import torch

def create_input_tensor(rank, world_size, problem_id, base_shape, dtype, trial=0, device=None):
    assert problem_id != 3 or world_size == 5, "needs five ranks"
    if problem_id in (1, 4):
        return (torch.full(base_shape, rank + 1.0, dtype=dtype, device=device),)
    torch.manual_seed(1000 * trial + rank)
    return (torch.randn(base_shape, dtype=dtype, device=device),)
"""

# The body of each problem's function. `is_traced` lets a problem go wrong in pkb's hands only.
PROBLEMS = {
    "1_doubled_sum": "y = x * 2; dist.all_reduce(y); return y",
    "2_on_the_host": "y = x.clone(); dist.all_reduce(y); return y * round(y.max().item())",
    "3_five_ranks": "return x",
    "4_wrong_place": "return x.flip(0) if is_traced(x) else x.clone()",
    "5_raises": "calls.append(x); assert len(calls) < 4, 'tired'; return x",
    "6_crashes": "dist.get_rank() == 1 and os.abort(); dist.all_reduce(x); return x",
    "7_regroups": "y = x.clone(); dist.all_reduce(y, group=dist.new_group([0, 1])); return y",
    "10_hangs": "time.sleep(1000)",
}
MODULE = """
import os, time
import torch
import torch.distributed as dist

calls = []

def is_traced(x):
    return isinstance(x, torch._subclasses.FakeTensor)

def solution(x):
    {}
"""


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "a checkout"
    files = {f"reference/{name}.py": MODULE.format(body) for name, body in PROBLEMS.items()}
    for name, text in (files | {"utils/input_output_tensors.py": GENERATOR}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def start(checkout, *flags):
    rows = checkout.parent / "rows.json"
    common = [checkout, "--device=cpu", "--shape=16x24", f"--json={rows}"]
    process = subprocess.Popen(
        [sys.executable, "-m", "pkb.suite", *common, *flags],
        env=os.environ | {"PYTHONPATH": str(_tools.PACKAGE_PARENT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    return process, rows


def test_gives_each_problem_a_row_whatever_it_does(checkout, tmp_path):
    before = sorted(checkout.rglob("*"))
    process, path = start(
        checkout, "--ranks=2", "--problems", "1-5,6", "7", f"--mlir={tmp_path}/graphs"
    )
    table, progress = process.communicate()
    assert process.returncode == 1, progress
    rows = json.loads(path.read_text())
    verdicts = [(r["id"], r["status"], r["correct"], r["benchmark_correct"]) for r in rows]
    assert verdicts == [
        (1, "whole", True, True),
        (2, "eager", True, True),
        (3, "skipped", None, None),
        (4, "whole", False, True),  # Only random inputs show it.
        (5, "failed", False, False),
        (6, "failed", False, False),
        (7, "whole", True, True),
    ], table
    times = {key: rows[0].pop(key) for key in ("ours_us", "reference_us", "compile_s")}
    assert min(times.values()) > 0
    assert rows[0] == {"id": 1, "name": "doubled_sum", "world": 2, "status": "whole"} | {
        "correct": True,
        "benchmark_correct": True,
        "kernels": 1,
    }

    speed_up = times["reference_us"] / times["ours_us"]
    assert f"geometric mean of the speed-ups: {speed_up:.3g}x over 1 whole" in table
    assert "the reference makes groups at each call: 7" in table
    assert "does not allow 2 ranks at 16x24 on cpu" in table and "needs five ranks" in table
    assert "2_on_the_host.py:12" in table and "tired" in table and "6_crashes.py" in table
    assert " 7/7 " in progress
    assert sorted(checkout.rglob("*")) == before
    graph = tmp_path / "graphs" / "1_doubled_sum.mlir"
    subprocess.run([_tools.bin_dir() / "pkb-opt", graph], check=True, capture_output=True)


def test_ends_a_problem_that_hangs(checkout):
    process, path = start(checkout, "--ranks=1", "--problems=10", "--timeout=1")
    table, _ = process.communicate()
    assert "Timeout" in table and "10_hangs.py" in table
    assert [row["status"] for row in json.loads(path.read_text())] == ["failed"]


def test_keeps_the_rows_when_interrupted(checkout):
    process, path = start(checkout, "--ranks=1", "--problems=3,10")
    assert "five_ranks" in process.stderr.readline()
    process.send_signal(signal.SIGTERM)
    table, progress = process.communicate()  # The ranks share these pipes, so they have ended too.
    assert process.returncode == 130
    assert "five_ranks" in table and "interrupted after 1 of 2 problems" in progress
    assert [row["id"] for row in json.loads(path.read_text())] == [3]


@pytest.mark.parametrize(
    ("folder", "flag", "message"),
    [
        ("absent", "--ranks=2", "absent is not a folder"),
        ("utils", "--ranks=2", "is no checkout of ParallelKernelBench"),
        (".", "--problems=1,8", "there is no problem 8: the checkout's ids run from 1 to 10"),
        (".", "--problems=5-2", "takes ids and ranges"),
        (".", "--problems=first", "takes ids and ranges"),
        (".", "--shape=64", "takes two positive sizes"),
        (".", "--shape=0x64", "takes two positive sizes"),
        (".", "--json=.", "is a folder"),
    ],
)
def test_refuses_wrong_arguments(checkout, capsys, folder, flag, message):
    assert _cli.main([str(checkout / folder), flag]) == 1
    assert message in capsys.readouterr().err
