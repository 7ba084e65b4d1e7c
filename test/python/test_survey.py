"""tools/survey, in a checkout of stand-ins for nvidia-smi, tools/bench and the GPU tests."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pkb import _launch
from pkb._bench import cli as bench
from pkb._survey import parts
from pkb._tools import ROOT

SURVEY = """
import pathlib, socket, sys
from pkb import _launch
_launch.find_gpus = lambda: range(int(sys.argv[1]))
socket.gethostname = lambda: "node7.example.org"
from pkb._survey import cli, parts
cli.ROOT, cli._SECONDS_TO_STOP = pathlib.Path.cwd(), 2
parts._VERSIONS = "print('PyTorch 0')"
sys.exit(cli.main(sys.argv[2:]))
"""
STAND_INS = {
    "bin/nvidia-smi": "#!/bin/sh\nprintf '\\033[4mGPU0\\033[0m %s\\n' \"$1\"\n",
    "tools/bench": """
import json, os, pathlib, signal, subprocess, sys, time
group, rows = sys.argv[1], pathlib.Path(sys.argv[-1])
if group != "fp8":
    mps = [name for name in os.environ if name.startswith("CUDA_MPS")]
    rows.write_text(json.dumps([{"group": group, "mps": mps, "problems": {"ours": os.getcwd()}}]))
if group == "paced":
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    pathlib.Path("rank.part").write_text(str(subprocess.Popen(["sleep", "60"]).pid))
    os.rename("rank.part", "rank.pid")
    time.sleep(60)
sys.exit(group == "gemm")
""",
    "pytest.ini": "[pytest]\nmarkers = gpu",
    "test/gpu/test_some.py": """
import os, pytest
pytestmark = pytest.mark.gpu
def test_right(): pass
def test_absent(): pytest.skip("needs mpirun")
def test_wrong():
    home = os.environ["HOME"]
    raise OSError(f"node7:12 node7.example.org {home}/.cache /tmp/pytest-of-alice /home/ali...")
""",
    "test/tools/test_none.py": "import pytest\n@pytest.mark.gpu\ndef test_absent(): pytest.skip()",
    "test/e2e/test_slow.py": """
import pytest, time
pytestmark = pytest.mark.gpu
def test_quick(): pass
def test_slow(): time.sleep(60)
""",
}


@pytest.fixture
def start(tmp_path):
    for name, text in STAND_INS.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    variables = {
        "PATH": os.pathsep.join([str(tmp_path / "bin"), os.defpath]),
        "HOME": "/srv/people/a.smith",
        "USER": "alice",
        _launch.MPS_SHARE_VARIABLE: "25",
    }

    def start(gpus, *arguments):
        return subprocess.Popen(
            [sys.executable, "-c", SURVEY, str(gpus), *arguments],
            cwd=tmp_path,
            env=os.environ | variables,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def read_parts(file):
    return {entry["part"]: entry for entry in json.loads(file.read_text())}


def wait_until(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def assert_rank_ends(folder):
    # An orphan that nobody has waited for keeps its entry, but not its program.
    wait_until(lambda: not Path("/proc", (folder / "rank.pid").read_text(), "exe").exists())


def test_goes_on_after_each_kind_of_failure_and_names_nobody(start, tmp_path):
    statuses = {
        "test/gpu": "failed",
        "test/e2e": "timed out",
        "test/tools": "failed",
        "gemm": "failed",
        "paced": "timed out",
        "fp8": "failed",
        "mlp": "passed",
    }
    survey = start(2, "out.json", "--timeout=5", "--only", *statuses)
    assert (survey.communicate(timeout=90)[1], survey.returncode) == ("", 1)
    found = read_parts(tmp_path / "out.json")
    assert {name: found[name]["status"] for name in statuses} == statuses
    assert_rank_ends(tmp_path)

    assert found["topology"]["output"] == ["GPU0 topo"]
    assert "driver_version" in found["gpus"]["output"][0]
    assert found["versions"]["output"] == ["PyTorch 0"]
    right, absent, wrong = found["test/gpu"]["results"]
    assert [test["outcome"] for test in (right, absent, wrong)] == ["passed", "skipped", "failure"]
    assert "needs mpirun" in absent["message"]
    assert [test["test"] for test in found["test/e2e"]["results"]] == [
        "test.e2e.test_slow.test_quick"
    ]
    for group in "gemm", "paced", "mlp":
        row = {"group": group, "mps": [], "problems": {"ours": "<pkb>"}}
        assert found[group]["results"] == [row]
    assert "left no results" in found["fp8"]["output"][0]
    assert found["test/tools"]["output"][-1] == "nothing ran"

    assert "<host>:12 <host> <home>/.cache /tmp/pytest-of-<user> <home>" in wrong["message"]
    text = (tmp_path / "out.json").read_text()
    for secret in "smith", str(tmp_path), "alice", "node7":
        assert secret not in text


def test_passes_if_every_part_does(start):
    survey = start(8, "out.json", "--only", "mlp")
    assert (survey.communicate(timeout=60)[1], survey.returncode) == ("", 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_the_ranks_and_keeps_the_results(start, tmp_path, number):
    survey = start(2, "out.json", "--only", "mlp", "paced", "ring")
    wait_until((tmp_path / "rank.pid").exists)
    assert read_parts(tmp_path / "out.json")["mlp"]["status"] == "passed"
    survey.send_signal(number)
    assert (survey.communicate(timeout=60)[1], survey.returncode) == ("", 130)
    assert_rank_ends(tmp_path)
    *_, paced, ring = read_parts(tmp_path / "out.json").values()
    assert (paced["status"], len(paced["results"]), ring["status"]) == ("interrupted", 1, "not run")


@pytest.mark.parametrize(
    ("gpus", "arguments", "cause"),
    [
        (1, ["out.json"], "expected at least 2 GPUs, but found 1"),
        (2, ["out.json", "--only", "conv"], "there is no part 'conv'"),
        (2, ["missing/out.json"], "in a folder that exists"),
    ],
)
def test_refusals(start, tmp_path, gpus, arguments, cause):
    survey = start(gpus, *arguments)
    [diagnostic] = survey.communicate(timeout=60)[1].splitlines()
    assert survey.returncode == 1
    assert cause in diagnostic
    assert not list(tmp_path.glob("out*"))


def test_every_folder_of_tests_exists():
    folders = [part.name for part in parts.list_work(2, 60) if "pytest" in part.command]
    assert folders
    for folder in folders:
        assert any("mark.gpu" in path.read_text() for path in (ROOT / folder).glob("*.py")), folder


@pytest.mark.parametrize(("gpus", "worlds"), [(2, {1, 2}), (3, {1, 2}), (8, {1, 2, 4, 8})])
def test_the_benchmarks_give_each_rank_a_gpu(monkeypatch, gpus, worlds):
    """tools/bench accepts each command, and would ask for --nccl if ranks shared a GPU."""
    for module in _launch, bench:
        monkeypatch.setattr(module, "find_gpus", lambda: range(gpus))
    monkeypatch.delenv(_launch.NCCL_LIBRARY_VARIABLE, raising=False)
    commands = [part.command for part in parts.list_work(gpus, 60) if "tools/bench" in part.command]
    cases = [case for c in commands for case in bench._select(bench._parse([*c[2:], "rows.json"]))]
    assert {case.group for case in cases} == set(bench.GROUPS)
    assert {case.world for case in cases} == worlds

    world = max(worlds)
    assert _launch.machine_flags(world) == []
    with _launch.rank_variables(world, mps=True, nccl="libnccl.so.2") as ranks:
        assert [int(own["LOCAL_RANK"]) for own in ranks] == list(range(world))
        for name in (name for own in ranks for name in own):
            assert not name.startswith(("CUDA_MPS", "NCCL_HOSTID", "NCCL_MULTI", "LD_PRELOAD"))
