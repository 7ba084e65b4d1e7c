"""Replaces the collectives whose results the code reads, and that move no data, with constants.

A trace never communicates, since one rank may be tracing alone. Where it needs such a result it
stops with a *question*. The ranks then gather their *shares* of that collective onto a *board*, and
trace again: see `_program/folding.py`.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes

from pkb._capture.constants import Constants
from pkb._capture.recorder import Layout, is_collective, name_arguments
from pkb._capture.refusals import refuse

# What all members must have in common, and then what this one sends. It goes through JSON.
Share = list[Any]
# The share of each member, by a key for the collective. None if that depends on data.
Board = Mapping[str, list[Share] | None]

# In place of a share that the trace can give only once it has its own answers.
LATER = "later"
ASKS = "it needs what other ranks send"

_MESSAGES = ("send", "receive")
_MOST_ELEMENTS = 1 << 16
_REDUCTIONS = {"sum": "sum", "mean": "mean", "product": "prod", "min": "amin", "max": "amax"}


class Folds:
    """What one trace has taken from the board, and what it can give to the next one."""

    def __init__(self, board: Board) -> None:
        self.board = board
        self.constants = Constants((), {})
        # The ranks of each collective that the trace has stopped for, or that a share waits for.
        self.questions: dict[str, Sequence[int]] = {}
        # After a branch on data, what a collective sends depends on data too.
        self.is_open = True
        self._counts = Counter[tuple[str, tuple[int, ...]]]()
        self._nodes: dict[str, fx.Node] = {}
        self._objects: dict[str, Share] = {}

    def next_key(self, kind: str, ranks: Sequence[int]) -> str:
        """The members of a collective have one key for it."""
        series = kind if kind in _MESSAGES else "", tuple(ranks)
        self._counts[series] += 1
        return f"{'message' if series[0] else 'call'} {self._counts[series]} of {[*ranks]}"

    def note(self, key: str, node: fx.Node) -> None:
        """Takes a collective that stays in the graph."""
        if self.is_open and key not in self.board and "x" in (named := _named(node)):
            is_small = named["x"].meta["val"].numel() <= _MOST_ELEMENTS
            if is_small and "sizes" not in named and len({*named["ranks"]}) > 1:
                node.meta["key"], self._nodes[key] = key, node

    def read(self, x: Layout, last: fx.Node) -> Any:
        """Returns what `x.tolist()` gives after `last`, or None if that depends on data."""
        steps = self.constants.trace_back(x, last, self._sources)
        if steps is None:
            return None
        if collectives := [*filter(is_collective, steps)]:
            self.questions = {node.meta["key"]: node.args[0] for node in collectives}
            refuse(ASKS)
        return self.constants.evaluate(x, steps)

    def share(self, key: str) -> Share | str | None:
        """Answers a question of any member's."""
        if key in self._nodes:
            return self._share(self._nodes[key])
        return self._objects.get(key, LATER if self.questions else None)

    def fold(self, key: str, node: fx.Node) -> Tensor | None:
        """Returns the result of a collective that is on the board, as a real tensor."""
        named, kind, result = _named(node), node.target._opname, node.meta["val"]
        place = named["ranks"].index(torch.distributed.get_rank())
        shares = self._verified(key, self._share(node), place)
        if result is None:
            return None
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            if kind == "all_to_all":
                pieces = [values[sum(sent[:place]) :][: sent[place]] for _, values, sent in shares]
                if [*map(len, pieces)] != named["received"]:
                    refuse("the ranks disagree on the splits of an all-to-all")
                values = [value for piece in pieces for value in piece] or [0] * result.numel()
                return torch.tensor(values, dtype=result.dtype).view(result.shape)
            parts = [torch.tensor(values, dtype=result.dtype) for _, values, _ in shares]
            whole = torch.cat(parts)
            if "by" in named:
                whole = getattr(torch.stack(parts), _REDUCTIONS[named["by"]])(0).to(result.dtype)
            own = whole.chunk(len(parts))[place] if kind.endswith("scatter") else whole
            return own.view(result.shape)

    def exchange(self, ranks: Sequence[int], what: str, payload: str) -> list[str]:
        """Returns the payload of each member of a collective of objects."""
        key = self.next_key("", ranks)
        if not self.is_open:
            refuse("it sends Python objects after a branch on a tensor's value")
        if key not in self.board:
            self._objects[key], self.questions = [what, payload], {key: ranks}
            refuse(ASKS)
        place = ranks.index(torch.distributed.get_rank())
        return [payload for _, payload in self._verified(key, [what, payload], place)]

    def _verified(self, key: str, own: Any, place: int) -> list[Share]:
        """The guards of this trace then vouch for the share, as those of an earlier one did."""
        shares = self.board[key]
        if shares is None or repr(shares[place]) != repr(own) or not self.is_open:
            refuse("it exchanges sizes or objects that some rank does not know at compile time")
        return shares

    def _sources(self, node: fx.Node) -> list[fx.Node] | None:
        return _operands(node) if "key" in node.meta else None

    def _share(self, node: fx.Node) -> Share | str | None:
        named, op, values = _named(node), node.target, []
        for x in _operands(node):
            steps = self.constants.trace_back(x.meta["layout"], node.prev, self._sources)
            if steps is None:
                return None
            if waits := [*filter(is_collective, steps)]:
                self.questions |= {each.meta["key"]: each.args[0] for each in waits}
                return LATER
            try:
                values = _flattened(self.constants.evaluate(x.meta["layout"], steps))
            except RuntimeError:  # The CPU lacks an op.
                return None
        like = named["x"].meta["val"]
        common = [named.get(name) for name in ("channel", "by", "root")]
        common += [None if op._opname in _MESSAGES else op._opname, like.dtype]
        return [f"{common} {'sent' in named or like.numel()}", values, [*named.get("sent", ())]]


def _named(node: fx.Node) -> dict[str, Any]:
    op: OpOverload = node.target
    return name_arguments(op, node.args, node.kwargs)


def _operands(node: fx.Node) -> list[fx.Node]:
    """That of a collective, unless it gives only a type on this rank."""
    named, kind = _named(node), node.target._opname
    if kind in ("broadcast", "scatter"):
        return [named["x"]] * (named["ranks"][named["root"]] == torch.distributed.get_rank())
    return [named["x"]] * (kind != "receive")


def _flattened(values: Any) -> list[Any]:
    return [x for each in values for x in _flattened(each)] if type(values) is list else [values]
