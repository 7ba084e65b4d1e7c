"""Runs the tutorial's commands, and finds each line of its excerpts in what they print."""

import os
import re
import subprocess

import pytest

from pkb._launch import find_gpus
from pkb._tools import ROOT, bin_dir

TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text()
STEPS = re.findall(r"```console\n\$ (.*?)\n(.*?)```", TUTORIAL, re.DOTALL)
# What the prose suggests in place of the commands' own flags.
FLAGS = set(re.findall(r"`(--[^`]+)`", TUTORIAL))
ON_A_GPU = "--device=cuda"


def matches(shown, printed):
    """Spacing is free, and `...` stands for any text."""
    pattern = ".*".join(map(re.escape, " ".join(shown.split()).split("...")))
    return re.fullmatch(pattern, " ".join(printed.split()))


@pytest.fixture
def run(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    def run(command, status=0):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=tmp_path,
            env={**os.environ, "PATH": os.pathsep.join([str(bin_dir()), *os.get_exec_path()])},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=240,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    return run


def test_commands_print_their_excerpts(run):
    assert 0 < len(STEPS) == TUTORIAL.count("```") / 2
    for command, excerpt in STEPS:
        rest = iter(run(command, status=int("error:" in excerpt)).splitlines())
        for shown in excerpt.splitlines():
            assert any(matches(shown, printed) for printed in rest), f"{command}: {shown}"


def test_the_steps_work_on_the_other_graph(run):
    other = re.search(r"The steps above on `examples/(\w+)\.mlir`", TUTORIAL)[1]
    for command, excerpt in STEPS:
        printed = run(command.replace("gemm_rs", other), status=int("error:" in excerpt))
    assert "Every result meets the accuracy rule" in printed


def test_suggested_flags_show_what_the_page_says(run):
    shown = {
        "--pkb-to-tile=transport=nccl": "pkb_tile.plan",
        "--pkb-fuse --mlir-print-ir-after-all": "IR Dump After",
    }
    assert {*shown, ON_A_GPU} == FLAGS
    for flags, words in shown.items():
        assert words in run(f"pkb-opt examples/gemm_rs.mlir {flags}")


@pytest.mark.gpu
def test_the_last_step_runs_on_a_gpu(run):
    if not find_gpus():
        pytest.skip("needs a GPU")
    for command, _ in STEPS[-2:]:
        printed = run(command.replace("--device=sim", ON_A_GPU))
    assert "GPU" in printed
    assert "Every result meets the accuracy rule" in printed
