"""Times contenders against each other on the GPU."""

import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import torch
import torch.distributed as dist

from pkb._ranks import barrier, gather

Run = Callable[[], object]
Name = TypeVar("Name")

_WARM_UP_ROUNDS = 3
_FLUSH_BYTES = 256 << 20  # Several times the L2 of a Hopper GPU.
_HEAD_START_CYCLES = 400_000
_SAMPLE_SECONDS = 5
_SAMPLES_AHEAD = 8
_POLL_SECONDS = 0.0001


class Stopwatch:
    """Takes samples with CUDA events. Every rank makes the same calls."""

    def __init__(self, samples: int) -> None:
        self._samples = samples
        self._alone = dist.get_world_size() == 1
        self._scratch = torch.zeros(_FLUSH_BYTES // 4 if self._alone else 1, device="cuda")
        self._prepare()

    def _prepare(self) -> None:
        """Empties the L2 of a lone rank, and lines several ranks up.

        The host enqueues the sample while the GPU idles, so its own speed is not timed.
        """
        torch.cuda._sleep(_HEAD_START_CYCLES)
        if self._alone:
            self._scratch.zero_()
        else:
            dist.all_reduce(self._scratch)

    def _sample(self, run: Run) -> tuple[torch.cuda.Event, torch.cuda.Event]:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._prepare()
        start.record()
        run()
        stop.record()
        return start, stop

    def _await(self, samples: Sequence[tuple[object, torch.cuda.Event]]) -> None:
        """Not every peer has a deadline of its own, so this names one that hangs."""
        for name, stop in samples:
            deadline = time.monotonic() + _SAMPLE_SECONDS
            while not stop.query():
                if time.monotonic() > deadline:
                    print(f"{name} ran for over {_SAMPLE_SECONDS} s", file=sys.stderr, flush=True)
                    os._exit(1)  # Unwinding would wait for the GPU.
                time.sleep(_POLL_SECONDS)

    def time(self, contenders: Mapping[Name, Run]) -> dict[Name, float]:
        """Returns each contender's median, in microseconds, of the slowest rank's samples."""
        names = list(contenders)
        events: dict[Name, list[tuple[torch.cuda.Event, torch.cuda.Event]]] = {n: [] for n in names}
        # The clock depends on the heat that came before, so every round has a new order.
        orders = random.Random(0)
        samples: list[tuple[Name, torch.cuda.Event]] = []
        barrier()
        for _ in range(_WARM_UP_ROUNDS + self._samples):
            for name in orders.sample(names, len(names)):
                events[name].append(self._sample(contenders[name]))
                samples.append((name, events[name][-1][1]))
                # Behind a hang, a full queue would block this process before it could tell.
                self._await(samples[:-_SAMPLES_AHEAD])
                del samples[:-_SAMPLES_AHEAD]
        self._await(samples)
        ranks = gather(
            {
                name: [start.elapsed_time(stop) for start, stop in pairs[_WARM_UP_ROUNDS:]]
                for name, pairs in events.items()
            }
        )
        slowest = {n: map(max, zip(*(rank[n] for rank in ranks), strict=True)) for n in names}
        return {name: round(1000 * statistics.median(slowest[name]), 2) for name in names}
