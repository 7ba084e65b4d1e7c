"""Runs the problems of ParallelKernelBench through pkb.compile, and checks and times each."""

import argparse
import contextlib
import math
import os
import pickle
import re
import signal
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from pkb._launch import NCCL_LIBRARY_VARIABLE, LaunchError, find_gpus, ranks_per_gpu, run_ranks
from pkb.suite import _table
from pkb.suite._plan import Plan, Problem, Row, find_problems

_NAME = "python -m pkb.suite"
_LINES_OF_A_LOG = 12
_INTERRUPTED = 128 + signal.SIGINT


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, but got {text!r}")
    return int(text)


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=_NAME, description=__doc__)
    add = parser.add_argument
    add("checkout", type=Path, metavar="CHECKOUT", help="a checkout of ParallelKernelBench")
    add("--ranks", type=_positive, default=4, help="the world size (default: %(default)s)")
    add("--problems", nargs="+", metavar="IDS", help="such as 1-9,11,40 (default: all)")
    add(
        "--device",
        choices=["auto", "cuda", "cpu", "sim"],
        default="auto",
        help="on cpu, or sim, pkb runs in its simulator (default: cuda if there is a GPU)",
    )
    add("--shape", nargs="+", default=["1024x1024"], metavar="MxN", help="default: 1024x1024")
    add("--json", type=Path, metavar="FILE", help="write a row for each problem, as it ends")
    add("--mlir", type=Path, metavar="DIR", help="write each problem's graph as ID_NAME.mlir")
    add(
        "--timeout",
        type=_positive,
        metavar="SECONDS",
        help="for each problem (default: 300 on a GPU, and 3600 in the simulator)",
    )
    return parser


def _parse_shape(words: Sequence[str]) -> tuple[int, int]:
    text = " ".join(words)
    if not (match := re.fullmatch(r"0*([1-9]\d*)\s*[x, ]\s*0*([1-9]\d*)", text)):
        raise ValueError(f"--shape takes two positive sizes, such as 1024x512, but got {text!r}")
    return int(match[1]), int(match[2])


def _select(problems: Mapping[int, Problem], words: Sequence[str] | None) -> list[Problem]:
    if words is None:
        return list(problems.values())
    chosen: set[int] = set()
    for item in " ".join(words).replace(",", " ").split() or [""]:
        match = re.fullmatch(r"(\d+)(?:-(\d+))?", item)
        if not match or (first := int(match[1])) > (last := int(match[2] or first)):
            raise ValueError(f"--problems takes ids and ranges, such as 1-9,11, but got {item!r}")
        if missing := {first, last} - problems.keys():
            raise ValueError(
                f"there is no problem {min(missing)}:"
                f" the checkout's ids run from {min(problems)} to {max(problems)}"
            )
        chosen.update(id for id in problems if first <= id <= last)
    return [problems[id] for id in sorted(chosen)]


def _choose_device(name: str) -> str:
    if name in ("auto", "cuda") and find_gpus():
        return "cuda"
    if name == "cuda":
        raise ValueError("found no CUDA driver or no GPU; --device cpu runs in the simulator")
    return "cpu"


def _make_plan(options: argparse.Namespace, folder: Path) -> Plan:
    """Raises ValueError or OSError for what would fail only after minutes."""
    problems = _select(find_problems(options.checkout), options.problems)
    device, shape = _choose_device(options.device), _parse_shape(options.shape)
    if (nccl := os.environ.get(NCCL_LIBRARY_VARIABLE)) and not Path(nccl).is_file():
        raise ValueError(f"{NCCL_LIBRARY_VARIABLE} names {nccl}, which is no file")
    if options.json:
        if options.json.is_dir():
            raise ValueError(f"--json takes a file, but {options.json} is a folder")
        options.json.parent.mkdir(parents=True, exist_ok=True)
        _table.write_json(options.json, [])
    if options.mlir:
        options.mlir.mkdir(parents=True, exist_ok=True)
    timeout = options.timeout or (300 if device == "cuda" else 3600)
    return Plan(
        *(options.checkout, problems, options.ranks, device, shape, timeout),
        *(options.mlir, options.json, folder),
    )


def _describe_setting(plan: Plan) -> str:
    place = "on CPUs, in the simulator: the times say nothing of a GPU"
    if plan.device == "cuda":
        sharers = ranks_per_gpu(plan.world)
        place = f"{sharers} to a GPU"
        if sharers > 1 and not os.environ.get(NCCL_LIBRARY_VARIABLE):
            place += f"; without {NCCL_LIBRARY_VARIABLE} the references are slowed by sockets"
    return f"{plan.world} ranks at {plan.shape[0]}x{plan.shape[1]}, {place}"


def _explain(plan: Plan, error: LaunchError) -> str:
    """The rank that failed first is the cause, and the others then lost it."""
    logs = [(plan.log(rank), rank) for rank in range(plan.world)]
    written = [(log.stat().st_mtime, r) for log, r in logs if log.exists() and log.stat().st_size]
    if not written:
        return str(error)
    _, rank = min(written)
    lines = plan.log(rank).read_text(errors="replace").strip().splitlines()
    return "\n".join([f"{error}; rank {rank} said:", *lines[:_LINES_OF_A_LOG]])


def _run(plan: Plan) -> None:
    """Starts the ranks again after each problem that ends them."""
    plan_file = plan.folder / "plan.pickle"
    may_put_off = len(plan.problems) > 1
    while remaining := [p for p in plan.problems if p.id not in plan.read_rows()]:
        for path in [plan.current, *map(plan.log, range(plan.world))]:
            path.unlink(missing_ok=True)
        plan_file.write_bytes(pickle.dumps((plan, remaining, may_put_off)))
        try:
            run_ranks(
                plan.world,
                ["-m", "pkb.suite._worker", str(plan_file)],
                timeout_seconds=math.inf,  # The ranks end themselves when a problem hangs.
                nccl=os.environ.get(NCCL_LIBRARY_VARIABLE),
                device=plan.device,
            )
            return
        except LaunchError as error:
            cause = _explain(plan, error)
            if not plan.current.exists():
                raise LaunchError(cause) from error
            current = plan.current.read_text()
            # A compile that ends the ranks must do so in its own problem's turn.
            may_put_off &= bool(current)
            for problem in remaining:
                if str(problem.id) == current and problem.id not in plan.read_rows():
                    _table.record(plan, Row.failed(problem, plan.world, cause))


def main(arguments: Sequence[str] | None = None) -> int:
    options = _make_parser().parse_args(arguments)
    # Unwinding stops the ranks and the MPS daemon.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="pkb-suite-") as folder:
        try:
            plan = _make_plan(options, Path(folder))
            print(_describe_setting(plan), flush=True)
            with contextlib.suppress(KeyboardInterrupt):
                _run(plan)
        except (ValueError, OSError, LaunchError) as error:
            print(f"{_NAME}: error: {error}", file=sys.stderr)
            return 1
        rows = list(plan.read_rows().values())
    if rows:
        print("", _table.HEADING, *map(_table.describe, rows), "", sep="\n")
        print(*_table.summarize(rows), sep="\n")
    if len(rows) < len(plan.problems):
        print(f"interrupted after {len(rows)} of {len(plan.problems)} problems", file=sys.stderr)
        return _INTERRUPTED
    return int(any(row.correct is False for row in rows))
