"""Checks pkb's kernels by the accuracy rule, and times them beside PyTorch's.

Times are medians in microseconds, of the slowest rank. A speed-up is the best peer's time over
ours. The exit status is 1 if a case of ours is wrong or did not run.
"""

import argparse
import os
import pickle
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pkb._bench import rows
from pkb._bench.cases import (
    DTYPES,
    GROUPS,
    NORM_GROUPS,
    OURS,
    UNFUSED,
    Case,
    Compilers,
    Plan,
    Sizes,
    Tickets,
    list_cases,
)
from pkb._graphs import LAYOUTS
from pkb._launch import NCCL_LIBRARY_VARIABLE, LaunchError, find_gpus, ranks_per_gpu, run_ranks

_PEERS = (
    *("cublas", "cublaslt", "cublas+nccl", "async_tp", "aten", "inductor"),
    *("grouped_mm", "scaled_mm", "cudnn", "cudnn_ring", "flash"),
    *("nccl", "one_shot", "two_shot", "two_shot_in_place", "pull", "low_contention"),
)
_SECONDS_FOR_A_WORLD = 120
_MOST_JOBS = 16  # Each holds about a gigabyte of the GPU's memory.


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def shape(text: str) -> Sizes:
    return tuple(map(positive, text.split("x")))


def variant(text: str) -> tuple[str, list[str]]:
    name, command = text.split("=", 1)
    if name in ("", OURS, UNFUSED, "floor", *_PEERS) or not command.strip():
        raise ValueError(text)
    return name, shlex.split(command)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    add = parser.add_argument
    add("groups", nargs="+", choices=GROUPS, metavar="GROUP", help=", ".join(GROUPS))
    add("--json", type=Path, metavar="FILE", help="write a row for each case, as it ends")
    add("--case", nargs="+", metavar="TEXT", help="only cases with one of these in their names")
    add("--world", nargs="+", type=positive, help="numbers of ranks, where there are collectives")
    add(
        "--shape",
        nargs="+",
        type=shape,
        help="MxNxK for gemm and fp8, ROWSxWIDTH for norms and collective,"
        " GROUPSxROWSxNxK for grouped and moe, SEQUENCESxTOKENSxHIDDENxINNER for model,"
        " else TOKENSxHIDDENxINNER",
    )
    add("--dtype", nargs="+", choices=DTYPES, help="for gemm and the norms")
    add("--layout", nargs="+", choices=LAYOUTS, default=LAYOUTS, help="for gemm")
    add(
        "--variant",
        action="append",
        type=variant,
        default=[],
        metavar="NAME=COMMAND",
        help="also time what COMMAND compiles, in place of pkb-compile",
    )
    add("--skip-peer", nargs="+", choices=_PEERS, default=[], help="peers to leave out")
    add("--samples", type=positive, default=30, help="for each median (default: %(default)s)")
    add(
        "--nccl",
        default=os.environ.get(NCCL_LIBRARY_VARIABLE),
        metavar="FILE",
        help=f"NCCL 2.30.3 or newer, for ranks that share a GPU (or ${NCCL_LIBRARY_VARIABLE})",
    )
    add(
        "--timeout",
        type=positive,
        metavar="SECONDS",
        help=f"for each world, of which a wait on a peer gets a tenth"
        f" (default: {_SECONDS_FOR_A_WORLD}, and 1 more for each case)",
    )
    add(
        "--jobs",
        type=positive,
        default=min(len(os.sched_getaffinity(0)), _MOST_JOBS),
        help="processes that compile Inductor's norms (default: %(default)s)",
    )
    return parser.parse_args(arguments)


def _select(options: argparse.Namespace) -> list[Case]:
    """Returns the cases to run, or raises ValueError if they cannot be."""
    choices = options.world, options.shape, options.dtype, options.layout
    cases = [case for group in options.groups for case in list_cases(group, *choices)]
    cases = [case for case in cases if any(text in case.name for text in options.case or [""])]
    if not cases:
        raise ValueError("no case matches --case")
    if 1 in (options.world or []):
        raise ValueError("--world needs at least 2 ranks")
    for case in cases:
        case.check()
    if not find_gpus():
        raise ValueError("found no CUDA driver or no GPU")
    shared = any(ranks_per_gpu(case.world) > 1 for case in cases)
    if shared and not (options.nccl and Path(options.nccl).is_file()):
        raise ValueError("ranks share a GPU, so --nccl must name NCCL 2.30.3 or newer")
    return cases


def _run_plan(plan: Plan, world: int, jobs: int, timeout: float, nccl: str | None) -> list[str]:
    """Starts the ranks of a world `jobs` times, side by side, and returns what went wrong."""
    plan_file = plan.compilers.folder / "plan.pickle"
    plan_file.write_bytes(pickle.dumps(plan))

    def run_job() -> list[str]:
        arguments = ["-m", "pkb._bench.worker", str(plan_file)]
        try:
            run_ranks(world, arguments, timeout_seconds=timeout, nccl=nccl)
        except LaunchError as error:
            return [str(error)]
        return []

    if not plan.tickets:
        return run_job()
    plan.tickets.issue(len(plan.builds))
    with ThreadPoolExecutor(jobs) as pool:
        try:
            futures = [pool.submit(run_job) for _ in range(jobs)]
            return [error for future in futures for error in future.result()]
        finally:  # If this process is interrupted, the jobs find no more work and end.
            for index in range(len(plan.builds)):
                plan.tickets.claim(index)


def _run(options: argparse.Namespace, cases: Sequence[Case], folder: Path) -> bool:
    output = options.json or folder / "rows.json"
    rows.write(output, [])
    compilers = Compilers({OURS: (), **dict(options.variant)}, folder)
    start = time.monotonic()
    builds = compilers.build(dict.fromkeys(cases))
    print(f"compiled in {time.monotonic() - start:.1f} s", flush=True)

    finished = True
    for world in sorted({case.world for case in cases}):
        own = {case: built for case, built in builds.items() if case.world == world}
        timeout = options.timeout or _SECONDS_FOR_A_WORLD + len(own)
        # Inductor takes far longer to compile a norm than it takes to time one.
        jobs = min(options.jobs, sum(case.group in NORM_GROUPS for case in own))
        tickets = Tickets(folder) if jobs > 1 and "inductor" not in options.skip_peer else None
        deadline = timeout / 10
        plan = Plan(own, compilers, output, options.samples, options.skip_peer, deadline, tickets)
        start = time.monotonic()
        for error in _run_plan(plan, world, jobs, timeout, options.nccl):
            print(f"bench: error: in the world of {world}: {error}", file=sys.stderr)
            finished = False
        seconds = time.monotonic() - start
        print(f"W={world}, {ranks_per_gpu(world)} to a GPU: {seconds:.1f} s", flush=True)

    measured = rows.read(output)
    print("", *rows.summarize(measured), f"{len(measured)} of {len(builds)} cases ran", sep="\n")
    return finished and all(row["correct"] for row in measured)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    # PyTorch's low-contention collectives warn at every call on an ordinary tensor.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    # Unwinding stops the ranks and the MPS daemon.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        cases = _select(options)
        with tempfile.TemporaryDirectory(prefix="pkb-bench-") as folder:
            return 0 if _run(options, cases, Path(folder)) else 1
    except (ValueError, OSError, LaunchError) as error:
        print(f"bench: error: {error}", file=sys.stderr)
        return 1
