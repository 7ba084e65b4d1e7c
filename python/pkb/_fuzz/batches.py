"""Runs many random graphs on a GPU in few processes."""

import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE, STDOUT

from pkb._fuzz.generator import Sample
from pkb._fuzz.trial import (
    CUDA_FLAGS,
    SECONDS_TO_RUN,
    Failure,
    choose_flags,
    execute,
    list_commands,
)
from pkb._tools import bin_dir

_BATCH_SIZE = 25
_PROCESSES_ON_A_GPU = 4


def _run_batch(built: dict[str, Sample], folder: Path, report: Callable[[Failure], None]) -> None:
    """Runs artifacts in one process, and goes on in another after one that ends it."""
    while built:
        command = [str(bin_dir() / "pkb-run"), *built, *CUDA_FLAGS]
        with subprocess.Popen(
            command, cwd=folder, stdout=PIPE, stderr=STDOUT, text=True, errors="replace"
        ) as process:
            watchdog = threading.Timer(SECONDS_TO_RUN, process.kill)
            watchdog.daemon = True
            watchdog.start()
            message, has_just_failed = "", False
            for line in process.stdout or ():
                verdict, _, name = line.strip().partition(": ")
                if name not in built or verdict not in ("passed", "failed"):
                    message += line
                    continue
                sample = built.pop(name)
                if verdict == "failed":
                    report(Failure(sample, list_commands(sample, "cuda"), message))
                message, has_just_failed = "", verdict == "failed"
            watchdog.cancel()
        # A process gives no verdict on a lone input, nor on the one that it dies of.
        if built and not has_just_failed:
            sample = built.pop(next(iter(built)))
            if process.returncode:
                message = message or f"pkb-run ended with {process.returncode}"
                report(Failure(sample, list_commands(sample, "cuda"), message))


def try_in_batches(
    samples: Sequence[Sample], pool: Executor, report: Callable[[Failure], None]
) -> None:
    """Runs graphs on a GPU, where a host can start only about one process a second.

    So `pool` compiles them, and each of a few processes runs many, as soon as they are ready.
    """
    with tempfile.TemporaryDirectory(prefix="pkb-fuzz-") as name:
        folder = Path(name)

        def build(index: int, sample: Sample) -> str | None:
            (folder / f"{index}.mlir").write_text(str(sample.module))
            flags = choose_flags(sample, "cuda")[1]
            command = ["pkb-compile", f"{index}.mlir", *flags, "-o", f"{index}.pkb"]
            if message := execute(command, folder, sample):
                report(Failure(sample, list_commands(sample, "cuda"), message))
                return None
            return f"{index}.pkb"

        def run(first: int) -> None:
            batch = builds[first : first + size]
            _run_batch({path: s for job, s in batch if (path := job.result())}, folder, report)
            worlds = sorted({sample.module.world for _, sample in batch})
            print(f"ran {len(batch)} graphs, of {worlds} ranks", flush=True)

        # A process keeps its group for as long as the world stays the same.
        ordered = sorted(samples, key=lambda sample: sample.module.world)
        builds = [(pool.submit(build, *pair), pair[1]) for pair in enumerate(ordered)]
        size = min(_BATCH_SIZE, len(samples) // _PROCESSES_ON_A_GPU + 1)
        with ThreadPoolExecutor(_PROCESSES_ON_A_GPU) as runners:
            list(runners.map(run, range(0, len(builds), size)))
