"""Runs artifacts on the GPU: in one process, and with a process for each rank.

Starting processes is slow, so the sweep of a world is two graphs. Each program is compiled and
checked once, by whichever pytest-xdist worker comes first, and every other run must give its bits.
"""

import contextlib
import fcntl
import importlib.util
import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import sweep
from harness import (
    CHECK_PASSED,
    EXAMPLES,
    PKB_RUN,
    SECONDS_TO_RUN,
    assert_same_bits,
    read_outputs,
)

from pkb._launch import NCCL_LIBRARY_VARIABLE, machine_flags, rank_variables
from pkb._tools import CompileError, compile_graph

pytestmark = pytest.mark.gpu

FLAGS = ("--timeout=20", "--repeat=2")
SANITIZER = shutil.which("compute-sanitizer") or shutil.which(
    f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin/compute-sanitizer"
)
SECONDS_TO_END = 40
HALVES = {"a": list(sweep.CASES)[::2], "b": list(sweep.CASES)[1::2]}


class Program(NamedTuple):
    world: int
    source: str
    flags: tuple[str, ...] = ()


def half_of_sweep(world, half, *flags):
    return Program(world, str(sweep.build(world, *HALVES[half])), flags)


def example(path):
    world = re.search(r"pkb\.world_size = (\d+)", path.read_text())
    return Program(int(world[1]) if world else 1, path.read_text())


FROM_EXAMPLES = {path.stem: example(path) for path in EXAMPLES}
LAUNCHED = {
    **{name: program for name, program in FROM_EXAMPLES.items() if program.world > 1},
    **{f"sweep{w}{half}": half_of_sweep(w, half) for w in (8, 4, 2) for half in HALVES},
}
TWO_HOSTS = '--machine={"ranks_per_host": 2, "shares_gpu": true}'
ON_HOSTS = {
    f"hosts_{name}": LAUNCHED[name]._replace(flags=(TWO_HOSTS,))
    for name in ("tp_mlp", "gemm_ar", "sharded_adam", "sweep4a", "sweep4b")
}
PROGRAMS = {
    **FROM_EXAMPLES,
    **ON_HOSTS,
    **LAUNCHED,
    "sweep1a": half_of_sweep(1, "a", "--transport=peer"),
    "sweep3b": half_of_sweep(3, "b", "--transport=peer"),
    "unfused2a": half_of_sweep(2, "a", "--transport=peer", "--no-fuse"),
}


@contextlib.contextmanager
def locked(path):
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@pytest.fixture(scope="module")
def shared(request, tmp_path_factory):
    """A folder for all workers, with the artifacts of the selected tests, compiled side by side."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    items = (item for item in request.session.items if item.path == request.path)
    names = {item.callspec.params["name"] for item in items if "name" in item.fixturenames}

    def compile_program(name):
        world, source, flags = PROGRAMS[name]
        flags += () if TWO_HOSTS in flags else tuple(machine_flags(world))
        # A failure is kept for the tests of this one program.
        try:
            compile_graph(source, folder / f"{name}.pkb", flags)
        except CompileError as error:
            (folder / f"{name}.error").write_text(str(error))

    with locked(folder / "compile.lock"), ThreadPoolExecutor(os.cpu_count()) as pool:
        if not (folder / "compiled").exists():
            list(pool.map(compile_program, names))
            (folder / "compiled").touch()
    return folder


@pytest.fixture
def prepared(shared, runner, name):
    """The artifact of the program `name`, and its checked results in one process."""
    artifact, checked, error = (shared / f"{name}.{kind}" for kind in ("pkb", "checked", "error"))
    with locked(shared / f"{name}.lock"):
        if not checked.exists() and not error.exists():
            done = runner.invoke(artifact, *FLAGS, "--check", f"--outputs={checked}", device="cuda")
            if done.returncode != 0 or CHECK_PASSED not in done.stdout:
                error.write_text(f"status {done.returncode} in one process: {done.stderr}")
    assert not error.exists(), error.read_text()
    return artifact, read_outputs(checked)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def end(process):
    process.terminate()  # Unlike a kill, this lets a launcher end its own children.
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(SECONDS_TO_END)
    process.kill()


def launch(commands_and_variables):
    """Runs processes side by side, expects success, and returns what each printed."""
    with contextlib.ExitStack() as stack:
        processes = []
        for command, variables in commands_and_variables:
            process = subprocess.Popen(
                command,
                env={**os.environ, **variables},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(end, process)
        printed = [process.communicate(timeout=SECONDS_TO_RUN)[0] for process in processes]
    assert not any(process.returncode for process in processes), "\n".join(printed)
    return printed


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_process(runner, prepared):
    artifact, checked = prepared
    assert_same_bits(runner.run(artifact, *FLAGS, device="cuda"), checked)


def launch_ranks(name, command, mps):
    """Runs `command` once for each rank of the program `name`."""
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    nccl = os.environ.get(NCCL_LIBRARY_VARIABLE)
    with rank_variables(PROGRAMS[name].world, mps, nccl) as ranks:
        return launch((command, own | meeting) for own in ranks)


@pytest.mark.parametrize(("transport", "words"), [("peer", "peer memory"), ("nccl", "NCCL")])
@pytest.mark.parametrize("name", LAUNCHED)
def test_process_for_each_rank(prepared, tmp_path, name, transport, words):
    artifact, checked = prepared
    world = PROGRAMS[name].world
    command = [PKB_RUN, artifact, *FLAGS, f"--transport={transport}", f"--outputs={tmp_path}"]
    # Without MPS, each of the sweep's many exchanges would cost a round of time slices.
    for rank, text in enumerate(launch_ranks(name, command, mps=True)):
        assert re.search(f"on rank {rank} of {world} .*, through {words}", text), text
    assert_same_bits(read_outputs(tmp_path), checked)


@pytest.mark.parametrize("name", ON_HOSTS)
def test_two_hosts_of_two_ranks(prepared, tmp_path, name, monkeypatch):
    artifact, checked = prepared
    monkeypatch.setenv("PKB_RANKS_PER_HOST", "2")
    command = [PKB_RUN, artifact, *FLAGS, f"--outputs={tmp_path}"]
    for text in launch_ranks(name, command, mps=True):
        assert "through peer memory and NCCL" in text, text
    assert_same_bits(read_outputs(tmp_path), checked)


@pytest.mark.skipif(not SANITIZER, reason="needs compute-sanitizer")
@pytest.mark.parametrize("transport", ["peer", "nccl"])
@pytest.mark.parametrize("name", FROM_EXAMPLES)
def test_memcheck_is_clean(prepared, tmp_path, name, transport):
    artifact, checked = prepared
    # NCCL's kernels are not ours to check, and it expects some of its calls of CUDA to fail.
    flags = "--tool=memcheck", "--kernel-name=kns=pkb_", "--report-api-errors=no"
    flags += "--error-exitcode=1", "--max-connections=64"
    kernels = json.loads(artifact.with_suffix(".json").read_text())["kernels"]
    assert all("pkb_" in kernel["name"] for kernel in kernels)
    # A checked kernel is slow to load and to run, and its peers wait for it.
    run = PKB_RUN, artifact, "--timeout=100", "--repeat=2", f"--transport={transport}"
    command = [SANITIZER, *flags, *run, f"--outputs={tmp_path}"]
    # Under MPS, a bad access would end the kernels of the other ranks too.
    for text in launch_ranks(name, command, mps=False):
        assert "ERROR SUMMARY: 0 errors" in text, text
    assert_same_bits(read_outputs(tmp_path), checked)


@pytest.mark.parametrize("launcher", ["torchrun", "mpirun"])
@pytest.mark.parametrize("name", ["tp_mlp"])
def test_launcher(prepared, tmp_path, launcher):
    if launcher == "torchrun":
        if not importlib.util.find_spec("torch"):
            pytest.skip("needs PyTorch")
        start = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4", "--no-python"]
        start += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    else:
        if not shutil.which("mpirun"):
            pytest.skip("needs mpirun")
        start = ["mpirun", "-n", "4"]
    open_mpi = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMPI_MCA_oob_tcp_if_include": "lo",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }
    artifact, checked = prepared
    command = [*start, PKB_RUN, artifact, *FLAGS, "--check", f"--outputs={tmp_path}"]
    (printed,) = launch([(command, open_mpi)])
    assert printed.count(CHECK_PASSED) == 4
    assert_same_bits(read_outputs(tmp_path), checked)


def read_spans(path):
    return [event for event in json.loads(path.read_text())["traceEvents"] if "ts" in event]


@pytest.mark.parametrize("name", ["tp_mlp"])
def test_trace(runner, prepared, tmp_path):
    artifact, checked = prepared
    trace = tmp_path / "trace.json"
    assert_same_bits(runner.run(artifact, *FLAGS, f"--trace={trace}", device="cuda"), checked)
    spans = read_spans(trace)
    for rank in range(4):
        own = [span for span in spans if span["pid"] == rank + 1]
        assert {span["name"] for span in own} >= {"multiply", "load", "put", "wait", "fence"}
        first, second = (span for span in own if span["cat"] == "launch")
        assert 0 < first["dur"] <= second["ts"] - first["ts"] < 100_000
    for a, b in itertools.pairwise(spans):
        if (a["pid"], a["tid"]) == (b["pid"], b["tid"]):
            assert a["ts"] + a["dur"] <= b["ts"] + 1e-6


@pytest.mark.parametrize("name", ["gemm_rs"])
def test_a_launched_rank_writes_a_trace_of_its_own(prepared, tmp_path, name):
    launch_ranks(name, [PKB_RUN, prepared[0], *FLAGS, f"--trace={tmp_path}/t.json"], mps=True)
    for rank in range(4):
        assert {span["pid"] for span in read_spans(tmp_path / f"t.rank{rank}.json")} == {rank + 1}


def test_tiny(runner):
    runner.run(sweep.tiny(2), *FLAGS, "--check", device="cuda")


@pytest.mark.parametrize("name", ["ag_gemm"])
def test_median_time(runner, prepared):
    done = runner.invoke(prepared[0], "--timeout=20", "--repeat=5", device="auto")
    median = re.search(r"Median time of a call: ([\d.]+) us \(4 ranks (sharing|on) ", done.stdout)
    assert median, done.stdout + done.stderr
    assert float(median[1]) > 1
