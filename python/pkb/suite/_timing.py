"""Times back-to-back calls from Python, as the benchmark does."""

import math
import timeit
from collections.abc import Callable

import torch

from pkb._ranks import barrier, gather

_MOST_CALLS = 2000
_GROWTH = 20  # Each round warms up for the next, and says how many calls that can afford.
_SLOW_SECONDS = 2  # Such a call, as in the simulator, gains nothing from a warm-up.


def _time_round(run: Callable[[], object], calls: int) -> float:
    """The seconds that the slowest rank takes."""

    def run_all() -> None:
        for _ in range(calls):
            run()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    barrier()
    return max(gather(timeit.timeit(run_all, number=1)))


def time_calls(run: Callable[[], object], seconds: float) -> float:
    """Returns the mean in microseconds over about `seconds` of calls. All ranks call this."""
    calls, taken = 1, _time_round(run, 1)
    is_done = taken > _SLOW_SECONDS
    while not is_done:
        calls = min(math.ceil(calls * seconds / taken), calls * _GROWTH, _MOST_CALLS)
        taken = _time_round(run, calls)
        is_done = taken > seconds / 2 or calls == _MOST_CALLS
    return round(1e6 * taken / calls, 2)
