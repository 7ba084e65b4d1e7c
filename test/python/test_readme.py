"""Runs the README's commands as the page gives them, in a folder that stands for a checkout."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pkb._launch import NCCL_LIBRARY_VARIABLE, find_gpus, ranks_per_gpu
from pkb._tools import ROOT, bin_dir, lib_dir

README = (ROOT / "README.md").read_text()
BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```", README, re.DOTALL | re.MULTILINE)
[PROGRAM, FIRST_STEPS, ON_A_GPU] = (text for _, text in BLOCKS[:3])

# These start the tests, so no test can start them.
RUN_BY_CI = ("make", "make test", "make lint")
NCCL_PLACEHOLDER = "path/to/libnccl.so.2"

# `make` must not build what other tests are using.
PRELUDE = f"""
make() {{ command make --old-file=build "$@"; }}
python() {{ {shlex.quote(sys.executable)} "$@"; }}
"""


def list_commands(block):
    return [line.partition("#")[0].strip() for line in block.splitlines()]


def run(folder, *commands, prelude=PRELUDE, seconds=240):
    """Expects success of each command, and returns what they printed."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    variables |= {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
        "PKB_CACHE_DIR": str(folder / "cache"),
        "PET_LOCAL_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    script = "\n".join([prelude, *commands])
    done = subprocess.run(
        # Unlike our own limit, that of `timeout` ends the shell's children too.
        ["timeout", "--kill-after=30", str(seconds), "bash", "-eo", "pipefail", "-c", script],
        cwd=folder,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    """It has what is built, but nothing to build or install with."""
    (tmp_path / "build").mkdir()
    (tmp_path / "tools").mkdir()
    links = {name: ROOT / name for name in (".venv", "Makefile", "examples", "tools/bench")}
    for name, target in (links | {"build/bin": bin_dir(), "build/lib": lib_dir()}).items():
        (tmp_path / name).symlink_to(target)
    yield tmp_path
    shutil.rmtree(tmp_path)  # The Llama's tensors take half a gigabyte.


def test_the_page_has_no_other_commands():
    assert [language for language, _ in BLOCKS] == ["python", "sh", "sh"]
    programs = r"make|pip|python3?|pytest|cmake|torchrun|mpirun|pkb-\w+|[\w.]+/[\w/.-]+"
    in_prose = set(re.findall(rf"`((?:{programs}) [^`]+)`", README))
    # test/packages takes the two steps of the first: it builds the wheel, and installs it.
    assert in_prose == {"pip install .", "make bundle"}


def test_first_steps(checkout):
    (checkout / "mlp.py").write_text(PROGRAM)
    printed = run(checkout, *(c for c in list_commands(FIRST_STEPS) if c not in RUN_BY_CI))
    # The lines of two ranks may mix.
    for word in re.search("each rank prints: (.*)", FIRST_STEPS)[1].split():
        assert printed.count(word) == 2, printed
    assert "is fused" in printed
    assert "Every result meets the accuracy rule" in printed


@pytest.mark.parametrize("command", RUN_BY_CI)
def test_ci_runs_what_starts_the_tests(checkout, command):
    def expand(make):
        return run(checkout, f"{make} --dry-run", prelude="")

    assert command in list_commands(FIRST_STEPS)
    script = re.sub("#.*", "", (ROOT / ".ci/run").read_text())
    in_ci = re.sub(r"\bmake \w+", lambda make: expand(make[0]), script)
    recipe = expand(command).splitlines()
    assert recipe
    assert [line for line in recipe if line not in in_ci] == []


def test_make_bundle(checkout):
    (checkout / "examples").unlink()
    (checkout / "tools/bench").unlink()
    for name in "docs", "examples", "python", "runtime", "test", "tools":
        ignored = shutil.ignore_patterns("__pycache__", "install")
        shutil.copytree(ROOT / name, checkout / name, ignore=ignored, dirs_exist_ok=True)
    for name in "LICENSE", "README.md", "pyproject.toml":
        shutil.copy(ROOT / name, checkout)
    run(checkout, "git init --quiet", "make bundle", "tar -xf build/pkb-bundle.tar.xz")

    for name in "bin", "lib":
        (checkout / "build" / name).unlink()
    bundle = checkout / "pkb"
    printed = run(bundle, "build/bin/pkb-run examples/c/sum.mlir --check --device=sim")
    assert "Every result meets the accuracy rule" in printed
    # Without the site's packages, pkb can come only from the bundle.
    refusal = run(bundle, "! CUDA_VISIBLE_DEVICES= python -S tools/survey survey.json")
    assert "expected at least 2 GPUs, but found 0" in refusal
    listed = run(bundle, "python -m pytest -m gpu --collect-only -q test/gpu test/tools")
    assert "test_failures.py" in listed and "test_tutorial.py" in listed


@pytest.fixture
def gpu_commands():
    if not find_gpus():
        pytest.skip("needs a GPU")
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    return list_commands(ON_A_GPU)


@pytest.mark.gpu
def test_llama_mlp_meets_the_rule_against_pytorch(gpu_commands, checkout):
    printed = run(checkout, *(c for c in gpu_commands if NCCL_PLACEHOLDER not in c), seconds=360)
    assert re.search(r"on 4 ranks (sharing|on) \d+ GPU", printed), printed
    assert printed.count("meets the rule") == 4


@pytest.mark.gpu
def test_llama_mlp_is_timed(gpu_commands, checkout):
    if nccl := os.environ.get(NCCL_LIBRARY_VARIABLE):
        (checkout / NCCL_PLACEHOLDER).parent.mkdir(parents=True)
        (checkout / NCCL_PLACEHOLDER).symlink_to(Path(nccl).resolve())
    elif ranks_per_gpu(4) > 1:
        pytest.skip(f"needs four GPUs, or {NCCL_LIBRARY_VARIABLE}")
    printed = run(checkout, *(c for c in gpu_commands if NCCL_PLACEHOLDER in c), seconds=360)
    assert "1 of 1 cases ran" in printed
