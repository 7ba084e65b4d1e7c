"""The two rows of words through which a team agrees: in shared memory, or else in the store."""

import contextlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from pkb._execution.waiting import default_store

_SHARED_FOLDER = Path("/dev/shm")
_WORD_BYTES = 8
_CACHE_LINE_BYTES = 128


class Row(Protocol):
    """A word of 64 bits for each member, which only that member writes. All start as 0."""

    def __setitem__(self, place: int, word: int, /) -> None: ...

    def tolist(self) -> list[int]: ...


class StoreRow:
    """Every member must have written its word before any reads the row."""

    def __init__(self, name: str, size: int) -> None:
        self.keys = [f"{name}/{place}" for place in range(size)]

    def __setitem__(self, place: int, word: int, /) -> None:
        default_store().set(self.keys[place], str(word))

    def tolist(self) -> list[int]:
        return [int(word) for word in default_store().multi_get(self.keys)]


def _row_bytes(size: int) -> int:
    return -(-size * _WORD_BYTES // _CACHE_LINE_BYTES) * _CACHE_LINE_BYTES


@contextlib.contextmanager
def offer_shared_rows(name: str, size: int) -> Iterator[None]:
    """While the block lasts, this user's processes on this host can map the rows."""
    path = _SHARED_FOLDER / name
    try:
        with contextlib.suppress(OSError):  # Then nobody maps them, and the store serves.
            path.touch(0o600, exist_ok=False)
            # Written out, since a hole in a full file system would fault at its first use.
            path.write_bytes(bytes(2 * _row_bytes(size)))
        yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()


def map_shared_rows(name: str, size: int) -> list[Row] | None:
    """Returns None unless the rows are on offer on this host."""
    pitch = _row_bytes(size)
    try:
        descriptor = os.open(_SHARED_FOLDER / name, os.O_RDWR)
        try:
            memory = memoryview(mmap.mmap(descriptor, 2 * pitch))
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return None
    return [memory[start : start + size * _WORD_BYTES].cast("Q") for start in (0, pitch)]
