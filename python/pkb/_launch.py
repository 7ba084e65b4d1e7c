"""Starts a process for each rank on this host, sharing the GPU where there are too few.

The parent needs no PyTorch and makes no CUDA context. Each child calls `_ranks.join`.
"""

import contextlib
import ctypes
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pkb._tools import PACKAGE_PARENT

NCCL_LIBRARY_VARIABLE = "PKB_NCCL_PRELOAD"
MPS_CONTROL = "nvidia-cuda-mps-control"
MPS_SHARE_VARIABLE = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
MPS_PIPE_VARIABLE = "CUDA_MPS_PIPE_DIRECTORY"
STORE_VARIABLE = "PKB_STORE_FILE"
SHARED_GPU_FLAG = "--machine=h100-shared"

_MPS_SECONDS = 20
_POLL_SECONDS = 0.05


class LaunchError(Exception):
    """The ranks could not be started, or did not all end well."""


@functools.cache
def find_gpus() -> range:
    """Returns the ordinals of the GPUs, and none without a driver."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return range(0)
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return range(0 if failed else count.value)


def ranks_per_gpu(world: int) -> int:
    return -(-world // len(find_gpus()))


def machine_flags(world: int) -> list[str]:
    """The flags of pkb-compile that suit `world` ranks on this host."""
    return [SHARED_GPU_FLAG] if ranks_per_gpu(world) > 1 else []


@contextlib.contextmanager
def private_mps() -> Iterator[dict[str, str]]:
    """Runs an MPS daemon that only processes with the yielded variables use."""
    # Not under TMPDIR, which may be longer than the path of a socket can be.
    with tempfile.TemporaryDirectory(prefix="pkb-mps-", dir="/tmp") as folder:
        variables = {MPS_PIPE_VARIABLE: folder, "CUDA_MPS_LOG_DIRECTORY": folder}

        def control(*arguments: str, commands: bytes = b"", check: bool = True) -> None:
            try:
                subprocess.run(
                    [MPS_CONTROL, *arguments],
                    input=commands,
                    env={**os.environ, **variables},
                    timeout=_MPS_SECONDS,
                    check=check,
                )
            except (OSError, subprocess.SubprocessError) as error:
                raise LaunchError(f"cannot control MPS: {error}") from error

        control("-d")
        try:
            yield variables
        finally:
            # The server is ended by force if a client that was killed holds it up.
            control(commands=f"quit -t {_MPS_SECONDS // 2}\n".encode(), check=False)


def shared_mps() -> contextlib.AbstractContextManager[dict[str, str]]:
    """As `private_mps`, unless the environment already names a daemon."""
    if folder := os.environ.get(MPS_PIPE_VARIABLE):
        return contextlib.nullcontext({MPS_PIPE_VARIABLE: folder})
    return private_mps()


def _sharing_variables(rank: int, sharers: int, mps: bool, nccl: str | None) -> dict[str, str]:
    """What one of `sharers` ranks on a GPU needs in its environment."""
    variables = {"NCCL_NVLS_ENABLE": "0", "TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": "1"}
    if mps:
        variables[MPS_SHARE_VARIABLE] = f"{100 / sharers:g}"
    if nccl:
        variables["LD_PRELOAD"] = f"{Path(nccl).resolve()} {os.environ.get('LD_PRELOAD', '')}"
        variables["NCCL_MULTI_RANK_GPU_ENABLE"] = "1"
    else:
        # Older releases refuse two ranks on a GPU, unless they take them for separate hosts.
        variables["NCCL_HOSTID"] = f"pkb-rank-{rank}"
    return variables


def _wait(processes: Sequence[subprocess.Popen[bytes]], timeout_seconds: float) -> None:
    deadline = time.monotonic() + timeout_seconds
    while True:
        statuses = [process.poll() for process in processes]
        for rank, status in enumerate(statuses):
            if status:
                raise LaunchError(f"rank {rank} ended with status {status}")
        if None not in statuses:
            return
        if time.monotonic() > deadline:
            raise LaunchError(f"rank {statuses.index(None)} ran past {timeout_seconds:g} s")
        time.sleep(_POLL_SECONDS)


def _start(
    stack: contextlib.ExitStack, arguments: Sequence[str], variables: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-u", "-X", "faulthandler", *arguments]
    process = stack.enter_context(subprocess.Popen(command, env={**os.environ, **variables}))
    stack.callback(process.kill)
    return process


@contextlib.contextmanager
def rank_variables(
    world: int, mps: bool, nccl: str | None, device: str = "cuda"
) -> Iterator[list[dict[str, str]]]:
    """Yields what each rank's process needs in its environment, for as long as the block lasts.

    Ranks that share a GPU run side by side with `mps`, and take turns without. `nccl` is the path
    of NCCL 2.30.3 or newer, to preload for them. Without it, NCCL uses sockets between them.
    """
    sharers = ranks_per_gpu(world) if device == "cuda" else 1
    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(shared_mps()) if sharers > 1 and mps else {}
        common = daemon | {
            "WORLD_SIZE": str(world),
            "LOCAL_WORLD_SIZE": str(world),
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "NCCL_IB_DISABLE": "1",
        }
        yield [
            common
            | (_sharing_variables(rank, sharers, mps, nccl) if sharers > 1 else {})
            | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
            for rank in range(world)
        ]


def run_ranks(
    world: int,
    arguments: Sequence[str],
    *,
    timeout_seconds: float,
    mps: bool = True,
    nccl: str | None = None,
    device: str = "cuda",
) -> None:
    """Runs Python with `arguments` once for each rank. No process outlives the call."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="pkb-ranks-"))
        common = {
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(PACKAGE_PARENT), os.environ.get("PYTHONPATH")])
            ),
            STORE_VARIABLE: str(Path(folder, "store")),
            "OMP_NUM_THREADS": "1",
        }
        ranks = stack.enter_context(rank_variables(world, mps, nccl, device))
        _wait([_start(stack, arguments, common | own) for own in ranks], timeout_seconds)
