"""Takes a call through the steps of a capture."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import torch

# A dispatch mode imports this when it is first used, which must not be in the middle of a trace.
import torch._dynamo
from torch import fx

from pkb._capture.assembly import assemble
from pkb._capture.code import Match
from pkb._capture.folds import Board, Folds
from pkb._capture.inputs import History
from pkb._capture.origins import is_users, line_of
from pkb._capture.path import Manner, Path, apart_from_caller
from pkb._capture.recorder import is_collective
from pkb._capture.refusals import may_be_for_counts, refusing
from pkb._capture.tracer import MOST_PATHS, TOO_MANY_PATHS
from pkb._errors import Unsupported

# A trace borrows the user's state, and patches modules that all threads share.
_lock = threading.RLock()


@dataclass(frozen=True)
class Capture:
    match: Match
    # Takes the function of the graph's program, that of `backward`, and what `match` returned.
    call: Callable[..., Any]
    graph: fx.GraphModule | Unsupported
    device: torch.device
    folds: Folds
    backward: fx.GraphModule | None = None
    # What ended the trace, if it was not pkb. PyTorch may well raise the same.
    error: Exception | None = None
    is_users_error: bool = False

    @property
    def communicates(self) -> bool:
        return has_collectives(self.graph) or bool(self.folds.questions or self.folds.board)


def has_collectives(graph: fx.GraphModule | Unsupported | None) -> bool:
    return isinstance(graph, fx.GraphModule) and any(map(is_collective, graph.graph.nodes))


def capture(
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    history: History,
    board: Board,
) -> Capture:
    """Traces `fn(*args, **kwargs)`, which changes nothing that the user can see."""
    manner = Manner()
    with _lock:
        while True:
            attempt = _Attempt(history, manner, board)
            try:
                return attempt.run(fn, args, kwargs)
            except Exception as error:
                if not (other := attempt.other_manner(error)):
                    return attempt.give_up(error)
                manner = other


class _Attempt:
    def __init__(self, history: History, manner: Manner, board: Board) -> None:
        self._history = history
        self._manner = manner
        self._board = board
        self._tried: list[Path] = []

    def run(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Capture:
        paths = self._explore(fn, args, kwargs)
        with apart_from_caller(), torch.no_grad(), torch._C._DisableAutocast(), refusing():
            code, graph, device, backward = assemble(paths, self._history)
        graph.meta["folded"] = {key: each for key, each in self._board.items() if each}
        taken = Capture(*code.define(), graph, device, paths[0].folds, backward)
        if isinstance(found := taken.match(fn, args, kwargs), str):
            self._tried[-1].code.match.clear()
            raise Unsupported(f"pkb cannot keep track of {found}")
        return taken

    def _explore(self, fn: Any, args: Any, kwargs: Any) -> list[Path]:
        """Returns the paths that can be traced. A call whose data takes another runs in PyTorch."""
        routes: list[list[bool]] = [[]]
        names: dict[Hashable, int] = {}
        paths = []
        while routes:
            route = routes.pop()
            self._tried.append(path := Path(self._history, self._manner, route, self._board))
            failure = None
            try:
                path.trace(fn, args, kwargs, names)
                paths.append(path)
            except Exception as error:
                failure = error
            if failure and path.folds.questions:
                raise failure
            later = range(len(route), len(path.outcomes))
            routes += [[*path.outcomes[:depth], False] for depth in later]
            if path.forks_on_lengths or len(self._tried) + len(routes) > MOST_PATHS:
                raise Unsupported(TOO_MANY_PATHS, path.tracer.forks[-1].meta["line"])
            # No other manner keeps a branch from raising what it means to.
            if failure and (
                not (paths or routes) or (self.other_manner(failure) and not is_users(failure))
            ):
                raise failure
        return paths

    def other_manner(self, error: Exception) -> Manner | None:
        manner, path = self._manner, self._tried[-1]
        if not isinstance(error, Unsupported):
            # Some code cannot do with a symbolic number, so try again with fewer.
            *fewer, _ = sorted(path.inputs.levels)
            return replace(manner, symbolic=fewer[-1]) if fewer else None
        if not manner.follows_counts:
            return replace(manner, follows_counts=True) if may_be_for_counts(error) else None
        if manner.forks_on_counts and error.cause == TOO_MANY_PATHS:
            return replace(manner, forks_on_counts=False)
        return None

    def give_up(self, error: Exception) -> Capture:
        """The guards so far tell which other calls would fail in the same way."""
        path = self._tried[-1]
        devices = [tensor.real.device for tensor in path.inputs.tensors]
        device = next((each for each in devices if each.type == "cuda"), torch.device("cpu"))
        if isinstance(error, Unsupported):
            reason = Unsupported(error.cause, error.line or line_of(error))
            return Capture(*path.code.define(), reason, device, path.folds)
        summary = str(error).strip().partition("\n")[0]
        reason = Unsupported(f"tracing it raised {type(error).__name__}: {summary}", line_of(error))
        is_users_error = is_users(error) and not path.outcomes
        return Capture(*path.code.define(), reason, device, path.folds, None, error, is_users_error)
