"""Collects the compiles of a cold cache, to run them side by side while nothing is timed."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn
from unittest import mock

import torch.distributed as dist

from pkb._errors import CompileError, Error
from pkb._execution import cache, compiler
from pkb._ranks import gather

Job = tuple[str, tuple[str, ...]]  # A module and its flags.

_PUT_OFF = "the compile was put off"


class Backlog:
    """All ranks make the same calls."""

    def __init__(self) -> None:
        # Each with the problem that needs it.
        self._jobs: dict[Job, int] = {}

    def __len__(self) -> int:
        return len(self._jobs)

    def put_off(self, problem: int, first_call: Callable[[], object]) -> bool:
        """Makes the first call of a compiled function, unless it has to compile. Says if so."""
        own: list[Job] = []

        def note(module: str, flags: Sequence[str]) -> NoReturn:
            own.append((module, tuple(flags)))
            raise Error(_PUT_OFF)

        with mock.patch.object(compiler, "compile_module", note):
            try:
                first_call()
            except Error as error:
                if _PUT_OFF not in str(error):
                    raise
        jobs = [job for some in gather(own) for job in some]
        self._jobs |= dict.fromkeys(jobs, problem)
        return bool(jobs)

    def compile(self) -> dict[int, float]:
        """Returns the seconds that each problem's compile took."""

        def fill_cache(job: Job) -> tuple[int, float]:
            start = time.monotonic()
            with contextlib.suppress(CompileError):  # The problem's own turn will show it.
                cache.write(cache.key_of(*job), compiler.compile_module(*job))
            return self._jobs[job], time.monotonic() - start

        world = dist.get_world_size()
        longest_first = sorted(self._jobs, key=lambda job: -len(job[0]))
        with ThreadPoolExecutor(max(len(os.sched_getaffinity(0)) // world, 1)) as pool:
            own = list(pool.map(fill_cache, longest_first[dist.get_rank() :: world]))
        return dict(sorted(each for some in gather(own) for each in some))
