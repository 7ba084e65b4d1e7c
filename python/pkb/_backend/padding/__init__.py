"""One program for all lengths up to a capacity, which grows unless the user has set it.

lengths.py shows the layout. A call whose sizes or ops do not fit it takes the exact program.
"""

import functools
import hashlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
import torch
from torch import fx

from pkb._backend.padding.calls import PaddedCall, find_results
from pkb._backend.padding.growth import align, grow, may_grow
from pkb._backend.padding.lengths import Lengths, evaluate, symbols_of, tensors_in
from pkb._backend.padding.rewrite import find_sizes, rewrite, traced
from pkb._errors import Error, Unsupported
from pkb._execution import Team

Function = Callable[..., Any]

_REMEMBERED_CALLS = 1024
_SENDS_NO_PADDING = 1


@dataclass
class Capacity:
    """A bound on the `sizes` of a forward graph's inputs, which its backward graph shares."""

    limit: int | None
    sizes: list[torch.SymInt] = field(default_factory=list)


@dataclass(frozen=True)
class _Choice:
    """How this rank would run a call."""

    call: Function | None = None
    # Ranks with the same word agree on where the padding is in all that they send.
    word: int = _SENDS_NO_PADDING
    error: str | None = None


class Padding:
    def __init__(
        self,
        source: fx.GraphModule,
        body: fx.GraphModule,
        capacity: Capacity,
        compile: Callable[[fx.GraphModule], Function],
    ) -> None:
        """`body` is what the host calls in `source`, whose arguments give the symbols values."""
        self._body, self._name, self._compile = body, type(body).__name__, compile
        self._symbols = _find_symbols(source)
        self._sizes = _distinct(find_sizes(body))
        if not capacity.sizes:
            inputs = [*map(traced, source.graph.find_nodes(op="placeholder"))]
            capacity.sizes = [*inputs, *(size for x in tensors_in(inputs) for size in x.shape)]
        self._limit, self._bounded = capacity.limit, _distinct(filter(self._knows, capacity.sizes))
        self._programs: dict[Any, Function | Unsupported] = {}
        self._choose = functools.lru_cache(_REMEMBERED_CALLS)(self._choose_anew)
        self._has_warned = False
        # Without a limit: the capacity so far, or None if this graph is not to be padded.
        self._room = 0 if may_grow(body) else None

    def find_call(self, team: Team, arguments: Sequence[Any]) -> Function | None:
        """What stands for the body in this call, if it is padded. All members call this."""
        choice = self._choose(team, *(arguments[index] for index in self._symbols.values()))
        if team.agree(choice.word, f"a call of {self._name}"):
            return choice.call
        errors, rooms = zip(*team.gather([choice.error, self._room or 0]), strict=True)
        if error := next(filter(None, errors), None):
            raise Error(error)
        # A rank that has compiled anew does not know how far the others have grown.
        if self._room is not None:
            self._make_room(max(rooms))
        return None

    def _make_room(self, room: int) -> None:
        if room != self._room:
            self._room = room
            self._choose.cache_clear()

    def _knows(self, size: Any) -> bool:
        return symbols_of(size) <= self._symbols.keys()

    def _choose_anew(self, team: Team, *numbers: int) -> _Choice:
        values = dict(zip(self._symbols, map(sympy.Integer, numbers), strict=True))
        longest = max((evaluate(size, values) for size in self._bounded), default=0)
        if not self._limit and self._room is None:
            return _Choice()
        if self._limit and longest > self._limit:
            call = f"rank {team.ranks[team.place]} calls {self._name} with a length of {longest}"
            return _Choice(word=0, error=f"{call}, above the capacity of {self._limit}")

        # The largest symbol varies, with as many others as follow it. A batch's size seldom does.
        used = {symbol for size in self._sizes for symbol in symbols_of(size)} & values.keys()
        symbols, refusals = sorted(used, key=lambda x: (-values[x], x.name)), []
        for number in range(1, len(symbols) + 1):
            try:
                with team.busy():
                    return self._pad(team, values, frozenset(symbols[:number]))
            except Unsupported as refusal:
                refusals.append(refusal)
        if refusals and self._limit and not self._has_warned:
            self._has_warned = True
            warnings.warn(f"pkb compiles {self._name} for each size: {refusals[0]}", stacklevel=1)
        return _Choice()

    def _pad(self, team: Team, values: dict[Any, Any], varying: frozenset[Any]) -> _Choice:
        def measure(sizes: list[torch.SymInt]) -> list[int]:
            return [abs(evaluate(x, values)) for x in sizes if symbols_of(x) & varying]

        if not all(map(self._knows, self._sizes)):
            raise Unsupported("a size does not follow from the shapes of its inputs")
        if len({x.device for x in _find_tensors(self._body) if x.ndim}) > 1:
            raise Unsupported("its tensors lie on several devices")
        sizes = measure(self._sizes)
        count = min(sizes)
        if count < 2:  # A trace may rely on such a size, as in a broadcast.
            return _Choice()
        if any(size % count for size in sizes):
            raise Unsupported(f"the sizes {sorted(set(sizes))} are not multiples of one count")
        lengths = Lengths(values, varying, count, self._room or 0)
        if self._limit:
            room = self._limit * count // max(measure(self._bounded), default=count)
            lengths = replace(lengths, capacity=align(max(room, count)))
        elif count > lengths.capacity:
            lengths = grow(self._body, lengths)
        call = PaddedCall(self._body, lengths, self._find_program(lengths), team)
        if not self._limit:
            self._make_room(lengths.capacity)
        return _Choice(call, _find_word(self._body, lengths))

    def _find_program(self, lengths: Lengths) -> Function:
        key = lengths.capacity, lengths.describe(self._sizes)
        if key not in self._programs:
            try:
                padded = rewrite(self._body, lengths, find_results(self._body, lengths))
                self._programs[key] = self._compile(padded)
            except Unsupported as refusal:
                self._programs[key] = refusal
        if isinstance(program := self._programs[key], Unsupported):
            raise program.with_traceback(None)
        return program


def _distinct(sizes: Iterable[Any]) -> list[torch.SymInt]:
    return [*{size.node.expr: size for size in sizes if symbols_of(size)}.values()]


def _find_tensors(graph: fx.GraphModule) -> Iterator[torch.Tensor]:
    return (x for node in graph.graph.nodes for x in tensors_in(traced(node)))


def _find_symbols(source: fx.GraphModule) -> dict[Any, int]:
    """For each symbol of a shape or a layout, the argument that gives it."""
    layouts = ((*x.shape, *x.stride(), x.storage_offset()) for x in _find_tensors(source))
    wanted = {symbol for layout in layouts for size in layout for symbol in symbols_of(size)}
    inputs = map(traced, source.graph.find_nodes(op="placeholder"))
    return {
        x.node.expr: index
        for index, x in enumerate(inputs)
        if isinstance(x, torch.SymInt) and x.node.expr in wanted
    }


def _find_word(body: fx.GraphModule, lengths: Lengths) -> int:
    collectives = (x for x in body.graph.nodes if "c10d" in getattr(x.target, "namespace", ""))
    shapes = [lengths.describe(x.shape) for node in collectives for x in tensors_in(traced(node))]
    if not any(varies for shape in shapes for varies, _ in shape):
        return _SENDS_NO_PADDING
    text = repr((lengths.count, lengths.capacity, shapes))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest()) * 2 + 3
