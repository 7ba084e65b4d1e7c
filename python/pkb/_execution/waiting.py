"""Waits for other ranks: up to a deadline, but for as long as they are busy.

A rank that traces or compiles may take any time, so a thread of its own writes a heartbeat to
torch.distributed's store meanwhile. Each new beat of a missing rank renews that rank's deadline,
and the beats end with the process.

A thread that waits is not busy, or two ranks that wait for each other would do so for ever. It
passes on the beats that it hears instead, since others may be waiting for it.
"""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import torch.distributed as dist

from pkb._errors import Error

_DEFAULT_SECONDS = 60.0
_MOST_SECONDS = 1e9  # The runtime's limit.

# Ranks in step arrive within microseconds of each other, and the shortest sleep takes about 60.
_YIELD_SECONDS = 1e-3
_LONGEST_SLEEP_SECONDS = 0.01

# How often a waiting rank listens for beats in the span of one timeout.
_LOOKS = 8
_LONGEST_BEAT_SECONDS = 0.25


def timeout_seconds() -> float:
    """The deadline of each wait for another rank."""
    text = os.environ.get("PKB_TIMEOUT")
    try:
        seconds = float(text or _DEFAULT_SECONDS)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise Error(f"expected PKB_TIMEOUT to be a positive number of seconds, but it is {text!r}")
    return min(seconds, _MOST_SECONDS)


def default_store() -> dist.Store:
    """Our part of the default store. It is never kept, so that it ends with its process group."""
    if not dist.is_initialized():
        raise Error("the default process group has been destroyed")
    # torchrun's store outlives the workers that it restarts, with all that they left in it.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return dist.PrefixStore(f"pkb/{attempt}", dist.distributed_c10d._get_default_store())


def _send_beat(beat: int) -> None:
    # The group may not exist yet, or no longer. Then nobody is listening.
    with contextlib.suppress(RuntimeError, ValueError):
        if dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
            default_store().set(f"beat/{dist.get_rank()}", str(beat))


def _hear_beat(rank: int) -> int:
    store, key = default_store(), f"beat/{rank}"
    return int(store.get(key)) if store.check([key]) else 0


class _Heart:
    """Beats while some thread of this process is busy."""

    def __init__(self) -> None:
        self._changed = threading.Lock()
        self._threads: set[int] = set()
        self._beating = False

    @contextlib.contextmanager
    def mark(self, busy: bool) -> Iterator[None]:
        thread = threading.get_ident()
        was_busy = thread in self._threads
        self._set(thread, busy)
        try:
            yield
        finally:
            self._set(thread, was_busy)

    def _set(self, thread: int, busy: bool) -> None:
        with self._changed:
            if not busy:
                self._threads.discard(thread)
                return
            self._threads.add(thread)
            if not self._beating:
                period = min(timeout_seconds() / _LOOKS, _LONGEST_BEAT_SECONDS)
                threading.Thread(target=self._beat, args=[period], daemon=True).start()
                self._beating = True

    def _beat(self, period: float) -> None:
        while True:
            with self._changed:
                if not self._threads:
                    self._beating = False
                    return
                # Under the lock, so that no thread is inside PyTorch once the process may end.
                _send_beat(time.time_ns())
            time.sleep(period)


_heart = _Heart()


def _replace_heart() -> None:
    global _heart
    _heart = _Heart()


os.register_at_fork(after_in_child=_replace_heart)


def busy() -> contextlib.AbstractContextManager[None]:
    """Makes all ranks that wait for this one go on waiting while the block lasts."""
    return _heart.mark(True)


class _Deadlines:
    """When each missing rank is given up."""

    def __init__(self, start: float) -> None:
        self.timeout = timeout_seconds()
        self._start = start
        self._next_look = start + self.timeout / _LOOKS
        self._heard: dict[int, tuple[int, float]] = {}  # A rank's latest beat, and when it came.
        self._passed_on = 0
        self._store_is_lost = False

    def overdue(self, missing: Sequence[int], now: float) -> list[int]:
        if now < self._next_look:
            return []
        self._next_look = now + self.timeout / _LOOKS
        if not self._store_is_lost:
            try:
                self._listen(missing, now)
            except RuntimeError:  # It may have lived in the missing rank's process.
                self._store_is_lost = True
        silent = {rank: now - self._heard.get(rank, (0, self._start))[1] for rank in missing}
        return [rank for rank in missing if silent[rank] >= self.timeout]

    def _listen(self, missing: Sequence[int], now: float) -> None:
        for rank in missing:
            beat = _hear_beat(rank)
            # The first may be old, and clocks of two hosts cannot be compared to tell.
            if beat != self._heard.setdefault(rank, (beat, self._start))[0]:
                self._heard[rank] = beat, now
                if beat > self._passed_on:
                    self._passed_on = beat
                    _send_beat(beat)


def wait_for(find_missing: Callable[[], Sequence[int]], what: str) -> None:
    """Returns once `find_missing` gives no more global ranks, or raises Error."""
    start = time.monotonic()
    while time.monotonic() - start < _YIELD_SECONDS:
        if not find_missing():
            return
        os.sched_yield()

    deadlines = _Deadlines(start)
    with _heart.mark(False):
        while missing := find_missing():
            now = time.monotonic()
            if overdue := deadlines.overdue(missing, now):
                absent = ", ".join(f"rank {rank}" for rank in overdue)
                raise Error(
                    f"timed out after {deadlines.timeout:g} s waiting for {absent} in {what}"
                )
            # Oversleeping adds at most a small part to the time already waited.
            time.sleep(min((now - start) / 32, _LONGEST_SLEEP_SECONDS))
