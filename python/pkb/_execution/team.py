"""The ranks that call a compiled function, and how their hosts talk.

In each round of `agree` a member writes its word into a row and reads until all words are of that
round. Rounds alternate between two rows, and the top bit of a word flips with each use of its row:

    round   0  1  2  3  4
    row     A  B  A  B  A
    bit     1  1  0  0  1

No member can overwrite a word that another has yet to read, since it would have had to finish the
round between. A word carries its own round, so no order among stores to memory is relied on.
"""

import contextlib
import hashlib
import itertools
import json
import os
import secrets
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn, TypeVar

import torch
import torch.distributed as dist

from pkb._errors import CompileError, Error
from pkb._execution import waiting
from pkb._execution.rows import Row, StoreRow, map_shared_rows, offer_shared_rows
from pkb._execution.waiting import default_store

T = TypeVar("T")

_ROUND_BIT = 1 << 63
_GOING_ON, _WITHDRAWN = 1 << 40, 1 << 41  # Unlike the odd ids of programs, and 32-bit checksums.
_SPINS = 300
_PIECE_BYTES = 4 << 20  # A TCPStore refuses values above 8 MiB.

# Where PyTorch keeps the default process group.
_world: Any = (
    dist.distributed_c10d._world if dist.is_available() else SimpleNamespace(default_pg=None)
)

_teams: dict[tuple[int, ...], "Team"] = {}
os.register_at_fork(after_in_child=_teams.clear)


def _word_of(step: str, what: str) -> int:
    """What members agree on within a step of the team's own, to notice one that is elsewhere."""
    return zlib.crc32(f"{step} {what}".encode(errors="replace")) + 1


class OutOfMemory(Error, torch.OutOfMemoryError):
    """Some member could not allocate what a call needs. Later calls work."""


class Disagreement(Exception):
    """A call found that the members' offers differ, before it had any effect."""


class Team:
    """Some global `ranks`, among which this process has the index `place`.

    Every member makes the same calls in the same order, and no other rank takes part. After a
    wait has failed, so does each later one, at once.
    """

    def __init__(self, ranks: tuple[int, ...]) -> None:
        group = _world.default_pg
        rank, world = (0, 1) if group is None else (dist.get_rank(), dist.get_world_size())
        if rank not in ranks or not all(0 <= member < world for member in ranks):
            raise Error(f"rank {rank} of {world} cannot call a function of the ranks {list(ranks)}")
        self.ranks = ranks
        self.place = ranks.index(rank)
        self._size = len(ranks)
        self._group = None if group is None else weakref.ref(group)
        self._name = hashlib.sha256(repr(ranks).encode()).hexdigest()[:16]
        self._gathers = itertools.count()
        self._failure: str | None = None
        # Each round's row and bit. None before the members have met, and after a failure.
        self._rounds: Iterator[tuple[Row, int]] | None = None
        self._spins = range(0)
        self._offer: tuple[int, str] | None = None

    @staticmethod
    def of(ranks: tuple[int, ...]) -> "Team":
        team = _teams.get(ranks)
        if team is None or team.expired:
            team = _teams[ranks] = Team(ranks)
        return team

    @property
    def expired(self) -> bool:
        """Whether the default process group, which gives `ranks` their meaning, is another now."""
        group = _world.default_pg
        if self._group is None:
            return group is not None
        return group is None or group is not self._group()

    def busy(self) -> contextlib.AbstractContextManager[None]:
        """Makes the members go on waiting for this one while the block lasts."""
        return waiting.busy()

    def agree(self, word: int, what: str = "a call") -> bool:
        """Waits for all members, and says if all gave this word of 63 bits and it is not 0."""
        self.offer(word, what)
        return self.conclude() and word != 0

    def offer(self, word: int, what: str) -> None:
        """The first half of `agree`. Until the second, this member can still `withdraw`."""
        if self._size > 1:
            self._offer = word, what

    def expect(self) -> None:
        """Makes sure that there is an offer, for a step that might be withdrawn from."""
        if self._offer is None:
            self.offer(_GOING_ON, "a call")

    def conclude(self) -> bool:
        """Waits for the others' offers, and says if they equal this member's, if it made one."""
        if self._offer is None:
            return True
        (word, what), self._offer = self._offer, None
        try:
            row, bit = next(self._rounds or self._meet(what))
            row[self.place] = own = word | bit
            for _ in self._spins:
                if row.tolist().count(own) == self._size:
                    return True
            words = self._await_round(row, bit, what)
        except BaseException as error:
            self._fail(error, what)
            raise
        if word != _WITHDRAWN and _WITHDRAWN | bit in words:
            raise OutOfMemory(next(filter(None, self.gather(None, what))))
        return words.count(own) == self._size

    def withdraw(self, error: torch.OutOfMemoryError) -> NoReturn:
        """Takes back the open offer. All members raise, and stay in step for their next call."""
        if isinstance(error, OutOfMemory):
            raise error
        message = f"rank {self.ranks[self.place]} ran out of memory: {error}"
        if self._offer is not None:
            what = self._offer[1]
            self.agree(_WITHDRAWN, what)
            self.gather(message, what)
        raise OutOfMemory(message) from error

    def gather(self, value: Any, what: str = "the set-up of a call") -> list[Any]:
        """Returns each member's `value`, which goes through JSON."""
        data = json.dumps(value).encode()
        if self._size == 1:
            return [json.loads(data)]
        try:
            if self._rounds is None:
                self._meet(what)
            return [json.loads(data) for data in self._exchange(data, what)]
        except BaseException as error:
            self._fail(error, what)
            raise

    def together(self, step: Callable[[], T], what: str) -> T:
        """Returns what `step` does, unless it raises on some member. Then all raise an Error."""
        failure, cause = None, None
        try:
            with self.busy():
                result = step()
        except Error as error:
            failure = isinstance(error, CompileError), str(error)
        except Exception as error:
            failure, cause = (False, f"rank {self.ranks[self.place]} raised {error!r}"), error
        except BaseException as error:
            if self._size > 1:
                self._fail(error, what)
            raise
        if self.agree(0 if failure else _word_of("together", what), what):
            return result
        is_compile_error, message = next(filter(None, self.gather(failure, what)))
        raise (CompileError if is_compile_error else Error)(message) from cause

    def _fail(self, error: BaseException, what: str) -> None:
        """The members no longer count the same rounds, whatever cut this one short."""
        self._rounds = None
        if self._failure is None:
            cause = str(error) if isinstance(error, Error) else f"left {what} with {error!r}"
            self._failure = f"rank {self.ranks[self.place]} {cause}"
        if isinstance(error, RuntimeError):  # Ours, or the store's.
            raise Error(self._failure) from (None if isinstance(error, Error) else error)

    def _await_round(self, row: Row, bit: int, what: str) -> list[int]:
        # The others cannot write this row again before this member's next round.
        words: list[int] = []

        def find_missing() -> list[int]:
            nonlocal words
            words = row.tolist()
            pairs = zip(self.ranks, words, strict=True)
            return [rank for rank, word in pairs if word & _ROUND_BIT != bit]

        waiting.wait_for(find_missing, what)
        return words

    def _barrier(self, step: str, what: str) -> None:
        if not self.agree(_word_of(step, what), what):
            raise Error(f"is in {what}, but not all of the ranks {list(self.ranks)} are")

    def _exchange(self, data: bytes, what: str) -> list[bytes]:
        store, name = default_store(), f"{self._name}/{next(self._gathers)}"
        pieces = [data[at : at + _PIECE_BYTES] for at in range(0, len(data), _PIECE_BYTES)]
        pieces[0] = b"%d %b" % (len(pieces), pieces[0])
        keys = [f"{name}/{self.place}/{index}" for index in range(len(pieces))]
        with _posted(store, keys, pieces):
            self._barrier("gather", what)
            gathered = []
            firsts = store.multi_get([f"{name}/{place}/0" for place in range(self._size)])
            for place, first in enumerate(firsts):
                count, piece = first.split(b" ", 1)
                rest = (store.get(f"{name}/{place}/{index}") for index in range(1, int(count)))
                gathered.append(b"".join([piece, *rest]))
            self._barrier("gather", what)
        return gathered

    def _await_keys(self, keys: Sequence[str], what: str) -> None:
        """Waits for the first members to post one key each."""
        store, pairs = default_store(), list(zip(self.ranks, keys, strict=False))

        def find_missing() -> list[int]:
            pairs[:] = [(rank, key) for rank, key in pairs if not store.check([key])]
            return [rank for rank, _ in pairs]

        waiting.wait_for(find_missing, what)

    def _meet(self, what: str) -> Iterator[tuple[Row, int]]:
        """Waits for all members, and sets up the rows."""
        if self._failure is not None:
            raise Error(self._failure)
        store, size = default_store(), self._size
        arrivals = [f"{self._name}/arrival/{place}" for place in range(size)]
        invitation = f"{self._name}/name"
        with contextlib.ExitStack() as stack:
            stack.enter_context(_posted(store, [arrivals[self.place]], [b"1"]))
            self._await_keys(arrivals, what)
            # A new name, since the store may outlive a process group and its teams' keys.
            if self.place == 0:
                name = f"pkb-{secrets.token_hex(16)}"
                stack.enter_context(offer_shared_rows(name, size))
                stack.enter_context(_posted(store, [invitation], [name.encode()]))
            self._await_keys([invitation], what)
            self._name = store.get(invitation).decode()

            shared = map_shared_rows(self._name, size)
            stored = [StoreRow(f"{self._name}/{row}", size) for row in "AB"]
            for row in stored:
                row[self.place] = 0
            self._await_keys(stored[-1].keys, what)
            self._use(stored, spins=0)
            if on_one_host := self.agree(shared is not None, what):
                self._use(shared or [], spins=_SPINS)
        # Nobody may leave, and meet again in a new process group, before those keys are gone.
        self.agree(1, what)
        if on_one_host:
            _delete(store, [row.keys[self.place] for row in stored])
        assert self._rounds is not None
        return self._rounds

    def _use(self, rows: Sequence[Row], spins: int) -> None:
        self._rounds = itertools.cycle([(row, bit) for bit in (_ROUND_BIT, 0) for row in rows])
        self._spins = range(spins)


@contextlib.contextmanager
def _posted(store: dist.Store, keys: Sequence[str], values: Sequence[bytes]) -> Iterator[None]:
    try:
        for key, value in zip(keys, values, strict=True):
            store.set(key, value)
        # A write has no reply. One that a reply has followed is there for all to read.
        store.check(list(keys))
        yield
    finally:
        _delete(store, keys)


def _delete(store: dist.Store, keys: Sequence[str]) -> None:
    with contextlib.suppress(RuntimeError):  # The rank that holds the store may be done, and gone.
        for key in keys:
            store.delete_key(key)
