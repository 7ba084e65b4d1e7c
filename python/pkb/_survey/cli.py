"""Runs the GPU tests and the benchmarks on a host with several GPUs, and writes one file to send.

The file also describes the GPUs, their links and the versions of the software. It holds no host
name, user name or home folder. The exit status is 1 if a part failed or ran out of time.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from pkb._bench import rows
from pkb._bench.cli import positive
from pkb._launch import MPS_PIPE_VARIABLE, MPS_SHARE_VARIABLE, find_gpus
from pkb._survey.parts import Part, describe_host, list_work
from pkb._survey.privacy import make_filter
from pkb._tools import PACKAGE_PARENT, ROOT, bin_dir

_PACKAGES = ("torch", "pytest", "numpy", "ml_dtypes", "safetensors")
_SECONDS_TO_STOP = 30
_LINES_KEPT = 200


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="survey", description=__doc__)
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="the JSON file, rewritten after each part")
    add("--only", nargs="+", metavar="PART", help="folders of tests, and groups of tools/bench")
    add(
        "--timeout",
        type=positive,
        default=3600,
        metavar="SECONDS",
        help="for each part (default: %(default)s)",
    )
    return parser.parse_args(arguments)


def _select(options: argparse.Namespace) -> list[Part]:
    """Returns the parts to run, or raises ValueError if they cannot be."""
    if (gpus := len(find_gpus())) < 2:
        raise ValueError(f"expected at least 2 GPUs, but found {gpus}; see docs/benchmarks.md")
    if missing := [name for name in _PACKAGES if not importlib.util.find_spec(name)]:
        raise ValueError(f"{sys.executable} lacks {', '.join(missing)}")
    if not (bin_dir() / "pkb-compile").is_file():
        raise ValueError(f"there is no pkb-compile in {bin_dir()}; run make first")
    if options.file.is_dir() or not options.file.parent.is_dir():
        raise ValueError(f"expected a file in a folder that exists, but got {options.file}")
    work = {part.name: part for part in list_work(gpus, options.timeout)}
    if unknown := [name for name in options.only or [] if name not in work]:
        raise ValueError(f"there is no part '{unknown[0]}'; the parts are {', '.join(work)}")
    return [*describe_host(), *(work[name] for name in dict.fromkeys(options.only or work))]


def _execute(command: Sequence[str], log: IO[bytes], seconds: int) -> str:
    """Says how the command ended. None of its processes is left."""
    path = os.pathsep.join(filter(None, [str(PACKAGE_PARENT), os.environ.get("PYTHONPATH")]))
    try:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env={**os.environ, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    except OSError as error:
        log.write(str(error).encode())
        return "failed"
    try:
        return "failed" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "timed out"
    except KeyboardInterrupt:
        return "interrupted"
    finally:
        try:
            # pytest and tools/bench then end their ranks, and keep the results so far.
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_STOP)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _run(part: Part, seconds: int) -> rows.Row:
    start, results = time.monotonic(), None
    with tempfile.TemporaryDirectory(prefix="pkb-survey-") as folder:
        log, report = Path(folder, "log"), Path(folder, "report")
        with log.open("wb") as file:
            status = _execute([*part.command, *([str(report)] if part.read else [])], file, seconds)
        output = log.read_text(errors="replace").splitlines()[-_LINES_KEPT:]
        if part.read:
            try:
                results = part.read(report)
            except (OSError, ValueError, ElementTree.ParseError) as error:
                output.append(f"left no results: {error}")
            if status == "passed" and all(r.get("outcome") == "skipped" for r in results or []):
                status = "failed"
                output.append("nothing ran")
    details = make_filter(ROOT)({"output": output, "results": results})
    return {"status": status, "seconds": round(time.monotonic() - start, 1), **details}


def _survey(parts: Sequence[Part], file: Path, seconds: int) -> bool:
    entries: list[rows.Row] = [{"part": part.name, "status": "not run"} for part in parts]
    rows.write(file, entries)
    for part, entry in zip(parts, entries, strict=True):
        print(f"{part.name}: ", end="", flush=True)
        entry |= _run(part, seconds)
        rows.write(file, entries)
        print(f"{entry['status']} after {entry['seconds']:.0f} s", flush=True)
        if entry["status"] == "interrupted":
            raise KeyboardInterrupt
    print(f"Wrote {file}. Please read it, and send it to us.")
    return all(entry["status"] == "passed" for entry in entries)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    # A background job ignores SIGINT, and without a handler here so would its parts.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.default_int_handler)
    for name in MPS_PIPE_VARIABLE, MPS_SHARE_VARIABLE:
        os.environ.pop(name, None)
    try:
        return 0 if _survey(_select(options), options.file, options.timeout) else 1
    except (ValueError, OSError) as error:
        print(f"survey: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
