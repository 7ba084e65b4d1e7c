"""What pkb.compile returns: it finds the program for each call, or has one built."""

import functools
import types
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._guards import active_fake_mode
from torch.utils._python_dispatch import _disable_current_modes

from pkb import _program
from pkb._capture import Capture, History, capture
from pkb._capture.capture import has_collectives
from pkb._capture.folds import Board, Folds
from pkb._capture.origins import current_line
from pkb._errors import CompileError, Error, Unsupported
from pkb._execution import Disagreement, Team
from pkb._program import Program, WrongGuess

# After this many traces of a function, or this many failed ones, PyTorch runs any new kind of call.
_MOST_TRACES = 128
_MOST_FAILURES = 16
# After this many calls in a row on a side of a branch that was left out, another side is compiled.
_MOST_WRONG_GUESSES = 3

# A report for each program that has been built, by its id.
_reports: dict[int, dict[str, Any]] = {}


def reports() -> list[dict[str, Any]]:
    return [dict(report) for report in _reports.values()]


@dataclass(eq=False, slots=True)
class _Entry:
    """A graph, and the program that the ranks have last built with it."""

    capture: Capture
    team: Team
    program: Program | None = None
    backward: Callable[..., list[Tensor]] | None = None


class Compiled:
    """A function or a module whose calls run in fused kernels. See pkb.compile."""

    def __init__(self, fn: Callable[..., Any], ranks: tuple[int, ...] | None, strict: bool) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn = fn
        self._ranks = ranks
        self._strict = strict
        self._name = getattr(fn, "__name__", type(fn).__name__)
        self._what = f"a call of {self._name}"
        self._history = History()
        # The one that was last used comes first.
        self._entries: list[_Entry] = []
        # The traces from which the ranks have gone on to others, that knew more of each other.
        self._drafts: deque[_Entry] = deque(maxlen=_MOST_TRACES)
        self._last_resort: _Entry | None = None
        self._latest: Program | None = None
        self._compiles = 0
        self._has_warned = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        change = ""
        for entry in self._entries:
            capture = entry.capture
            found = capture.match(self._fn, args, kwargs)
            if type(found) is str:
                change = change or found
                continue
            program, team = entry.program, entry.team
            if program is None or team.expired:
                break
            if program.communicates:
                team.offer(program.id, self._what)
                # A whole program does nothing before its launch, and so can wait until then.
                if program.status != "whole" and not team.conclude():
                    return self._build_and_call(entry, team, args, kwargs)
                if program.status == "partial":
                    team.expect()
            if program is not self._latest:
                self._promote(entry)
            if program.run is None:
                return self._fn(*args, **kwargs)
            try:
                return capture.call(program.run, entry.backward, found)
            except torch.OutOfMemoryError as error:
                team.withdraw(error)
            except Disagreement:
                is_misled = False
            except WrongGuess as error:
                is_misled = True
                self._note_wrong_guess(entry, program, error)
            # Outside the handler, the user's errors do not chain to it.
            if is_misled:
                return self._call_as_written(args, kwargs)
            return self._build_and_call(entry, team, args, kwargs)
        else:
            return self._miss(None, change, args, kwargs)
        return self._miss(entry, change, args, kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def report(self) -> dict[str, Any]:
        """Says how the latest call ran: its status, its kernels and its collectives."""
        return {**self._latest_program().report(), "compiles": self._compiles}

    def mlir(self) -> str:
        """Returns the graph of the latest call, as text that pkb-opt and pkb-run accept."""
        program = self._latest_program()
        if program.status == "eager":
            raise Error(f"{self._name} has no graph: {program.complaint}")
        return program.mlir

    def _latest_program(self) -> Program:
        if self._latest is None:
            raise Error(f"{self._name} has not been called yet")
        return self._latest

    def _promote(self, entry: _Entry) -> None:
        self._latest = entry.program
        if entry is not self._last_resort:
            self._entries = [entry, *(other for other in self._entries if other is not entry)]

    def _miss(self, entry: _Entry | None, change: str, args: Any, kwargs: Any) -> Any:
        """Takes a call for which there is no program yet."""
        if active_fake_mode() or torch._C._are_functorch_transforms_active():
            # This call is part of another trace or transformation.
            return self._fn(*args, **kwargs)
        if torch._C._len_torch_dispatch_stack():
            with _disable_current_modes():
                return self(*args, **kwargs)
        if any(each.team.expired for each in self._entries):
            self._entries, self._last_resort, entry = [], None, None
            self._drafts.clear()

        team = self._team()
        entry = entry or self._last_resort
        if self._is_local():
            # The other ranks may be running programs that ask for no agreement.
            entry = entry or self._capture(change, args, kwargs, {})
            team = team if entry.capture.communicates else _alone(team)
        program = entry.program if entry else None
        if team.agree(program.id if program else 0, self._what):
            self._latest = program
            return self._fn(*args, **kwargs)
        with team.busy():
            entry = entry or self._capture(change, args, kwargs, {})
        return self._build_and_call(entry, team, args, kwargs)

    def _team(self) -> Team:
        world = dist.get_world_size() if dist.is_initialized() else 1
        return Team.of(self._ranks or tuple(range(world)))

    def _is_local(self) -> bool:
        """Whether there have been programs, and none of them involves another rank."""
        built = [entry for entry in self._entries if entry.program]
        return bool(built) and not any(
            entry.program and entry.program.communicates and len(entry.team.ranks) > 1
            for entry in built
        )

    def _capture(self, change: str, args: Any, kwargs: Any, board: Board) -> _Entry:
        failures = [e.capture for e in self._entries if isinstance(e.capture.graph, Unsupported)]
        if len(failures) >= _MOST_FAILURES:
            taken = replace(failures[0], error=None)
        elif len(self._entries) >= _MOST_TRACES:
            cause = (
                f"it has been traced {_MOST_TRACES} times, the last because of a change in {change}"
            )
            taken = replace(self._entries[0].capture, graph=Unsupported(cause, current_line()))
        else:
            return _Entry(capture(self._fn, args, kwargs, self._history, board), self._team())
        self._last_resort = _Entry(replace(taken, folds=Folds({})), self._team())
        return self._last_resort

    def _settle(self, entry: _Entry, team: Team, args: Any, kwargs: Any) -> _Entry:
        """Returns the entry that fits what the other ranks send in this call."""

        def fits(other: _Entry, board: Board) -> bool:
            taken = other.capture
            return repr(taken.folds.board) == repr(board) and (
                other is entry or not isinstance(taken.match(self._fn, args, kwargs), str)
            )

        def trace(board: Board) -> Folds:
            nonlocal entry
            if not (entry is self._last_resort or fits(entry, board)):
                if entry not in self._drafts:
                    self._drafts.append(entry)
                found = (each for each in (*self._entries, *self._drafts) if fits(each, board))
                change = "what the ranks tell each other"
                entry = next(found, None) or self._capture(change, args, kwargs, board)
            return entry.capture.folds

        _program.settle(team, trace)
        return entry

    def _build_and_call(self, entry: _Entry, team: Team, args: Any, kwargs: Any) -> Any:
        """All members of `team` get here together."""
        with team.busy():
            entry = self._settle(entry, team, args, kwargs)
            taken = entry.capture
            program = self._build(team, taken.graph, taken.device)
            shares_backward = has_collectives(taken.backward)
            if len(team.ranks) > 1:
                shares_backward = any(team.gather(shares_backward))
        self._latest = program
        if taken.error is not None:
            return self._call_after_error(entry, team, program, args, kwargs)
        self._announce(program)

        entry.team, entry.program = team, program
        if taken.backward is not None:
            members = self._team() if shares_backward else _alone(team)
            entry.backward = _Backward(self, members, taken)
        self._promote(entry)
        if program.run is None:
            return self._fn(*args, **kwargs)
        if program.communicates:
            team.expect()
        try:
            return taken.call(program.run, entry.backward, taken.match(self._fn, args, kwargs))
        except torch.OutOfMemoryError as error:
            team.withdraw(error)
        except WrongGuess as error:
            self._note_wrong_guess(entry, program, error)
        return self._call_as_written(args, kwargs)

    def _note_wrong_guess(self, entry: _Entry, program: Program, error: WrongGuess) -> None:
        self._latest = Program(program.id, "eager", str(error), program.world_size)
        graph = entry.capture.graph
        assert not isinstance(graph, Unsupported)
        has_turns = self._history.wrong_guesses < _MOST_FAILURES
        if error.streak == _MOST_WRONG_GUESSES and graph.meta.get("has_alternatives") and has_turns:
            # The next call is traced again, for other paths.
            self._history.wrong_guesses += 1
            entry.capture = replace(entry.capture, match=lambda *_: "the side of a branch")

    def _call_as_written(self, args: Any, kwargs: Any) -> Any:
        """Repeats a call whose data does not fit its program. All ranks get here together."""
        self._announce(self._latest_program())
        return self._fn(*args, **kwargs)

    def _call_after_error(
        self, entry: _Entry, team: Team, program: Program, args: Any, kwargs: Any
    ) -> Any:
        """If the function is at fault and not its trace, the user gets its error and no warning."""
        taken = entry.capture
        if self._strict and taken.error and taken.is_users_error:
            raise taken.error
        if self._strict:
            self._announce(program)
        entry.capture, entry.team, entry.program = replace(taken, error=None), team, program
        self._promote(entry)
        result = self._fn(*args, **kwargs)
        self._announce(program)
        return result

    def _build(self, team: Team, graph: Any, device: torch.device) -> Program:
        program = _program.build(team, graph, device)
        self._compiles += program.compiles
        key = hash((program.id, program.complaint))
        _reports.setdefault(key, {**program.report(), "compiles": program.compiles})
        return program

    def _announce(self, program: Program) -> None:
        if program.status == "whole":
            return
        if self._strict:
            raise CompileError(f"{self._name} cannot be compiled whole: {program.complaint}")
        if not self._has_warned:
            self._has_warned = True
            how = "as it is written" if program.status == "eager" else "partly in PyTorch"
            file, _, line = (current_line() or "pkb:0").rpartition(":")
            message = f"pkb runs {self._name} {how}: {program.complaint}"
            warnings.warn_explicit(message, UserWarning, file, int(line))


class CompiledModule(Compiled):
    """Also has its module's attributes, such as `parameters` and `eval`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._fn, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self._fn, name, value)


class _Backward:
    """The backward graph of an entry, which is built if it is ever needed."""

    def __init__(self, owner: Compiled, team: Team, taken: Capture) -> None:
        self._owner = owner
        self._team = team
        self._capture = taken
        self._what = f"the backward pass of {owner._name}"
        self._program: Program | None = None

    def __call__(self, *inputs: Any) -> list[Tensor]:
        team, program = self._team, self._program
        if not team.agree(program.id if program else 0, self._what) or program is None:
            with team.busy(), _disable_current_modes():
                program = self._owner._build(team, self._capture.backward, self._capture.device)
            if program.run is None:
                raise CompileError(f"{self._what} cannot be compiled: {program.complaint}")
            self._owner._announce(program)
            self._program = program
        assert program.run is not None
        if program.communicates:
            team.expect()
        try:
            return program.run(*inputs)
        except torch.OutOfMemoryError as error:
            team.withdraw(error)


def _alone(team: Team) -> Team:
    return Team.of((team.ranks[team.place],))
