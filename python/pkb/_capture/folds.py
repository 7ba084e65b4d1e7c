"""Replaces the collectives whose results the code reads, and that move no data, with constants.

A trace never communicates, since one rank may be tracing alone. Where it needs such a result it
stops with a *question*. The ranks then gather their *shares* of that collective onto a *board*, and
trace again: see `_program/folding.py`.

Two more things get onto the board. A collective that moves constants among data stays in the graph,
and has a second key for those elements. And ranks whose capacities differ learn the largest.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes

from pkb._capture.constants import Constants, on_host
from pkb._capture.elements import UNKNOWN, WHOLE, Elements
from pkb._capture.recorder import Layout, is_collective, name_arguments
from pkb._capture.refusals import refuse

# What all members must have in common, and then what this one sends. It goes through JSON.
Share = list[Any]
# The share of each member, by a key for the collective. None if that depends on data.
Board = Mapping[str, list[Share] | None]
# The ranks of some collectives, by their keys.
Questions = dict[str, Sequence[int]]

# In place of a share that the trace can give only once it has its own answers.
LATER = "later"
ASKS = "it needs what other ranks send"

_MESSAGES = ("send", "receive")
_MOVING = ("all_gather", "all_to_all")
_MOST_ELEMENTS = 1 << 16
_REDUCTIONS = {"sum": "sum", "mean": "mean", "product": "prod", "min": "amin", "max": "amax"}


class Folds:
    """What one trace has taken from the board, and what it can give to the next one."""

    def __init__(self, board: Board) -> None:
        self.board = board
        # What the trace has stopped for, or that a share waits for.
        self.questions: Questions = {}
        # What this trace took for each capacity that some ranks must have in common.
        self.capacities: dict[str, int] = {}
        # After a branch on data, what a collective sends depends on data too.
        self.is_open = True
        self._counts = Counter[tuple[str, tuple[int, ...]]]()
        self._shares: dict[str, Share] = {}
        # The questions on which each further share depends.
        self._waits: dict[str, Questions] = {}

    def next_key(self, kind: str, ranks: Sequence[int]) -> str:
        """The members of a collective have one key for it."""
        series = kind if kind in _MESSAGES else "", tuple(ranks)
        self._counts[series] += 1
        return f"{'message' if series[0] else 'call'} {self._counts[series]} of {[*ranks]}"

    def note(self, key: str, node: fx.Node, constants: Constants) -> None:
        """Takes a collective that stays in the graph, though some rank may ask for it."""
        named = _named(node)
        if not self.is_open or "x" not in named or "sizes" in named:
            return
        if named["x"].meta["val"].numel() > _MOST_ELEMENTS or len({*named["ranks"]}) == 1:
            return
        if key not in self.board and (share := _share(node, constants)):
            node.meta["key"] = key
            self._keep(key, share)
        if node.target._opname in _MOVING and named["x"].meta["val"].dtype in WHOLE:
            self._note_elements(f"the elements of {key}", node, constants)

    def _note_elements(self, key: str, node: fx.Node, constants: Constants) -> None:
        elements = Elements(constants)
        values = elements.find(_named(node)["x"].meta["layout"], node.prev)
        share = _questions(elements.pending) or _with_values(node, values)
        if self.board.get(key):
            result = self._result(key, node, share)
            with on_host():
                node.meta["elements"] = result.tolist()
        elif key not in self.board:
            self._keep(key, share)
            # A rank that sends data alone does not ask, which would cost most exchanges a trace.
            if elements.pending or {*values} != {UNKNOWN}:
                node.meta["key of elements"] = key

    def _keep(self, key: str, share: Share | Questions) -> None:
        if isinstance(share, dict):
            self._waits[key] = share
        else:
            self._shares[key] = share

    def common_capacity(self, ranks: Sequence[int], own: int) -> int:
        """The largest among `ranks`. It is taken to be `own` until they have compared."""
        self._counts[series := ("capacity", tuple(ranks))] += 1
        key = f"capacity {self._counts[series]} of {[*ranks]}"
        [[largest]] = self.board.get(key) or [[own]]
        self.capacities[key] = max(own, largest)
        return self.capacities[key]

    def read(self, x: Layout, last: fx.Node, constants: Constants) -> Any:
        """Returns what `x.tolist()` gives after `last`, or None if that depends on data."""
        steps = constants.trace_back(x, last)
        self._ask(steps or [])
        return None if steps is None else constants.evaluate(x, steps)

    def read_elements(self, x: Layout, last: fx.Node, constants: Constants) -> list[int | None]:
        """As `read` for the flattened `x`, with None for each integer that depends on data."""
        elements = Elements(constants)
        values = elements.find(x, last)
        self._ask(elements.pending)
        return [None if value == UNKNOWN else value for value in values]

    def _ask(self, steps: Sequence[fx.Node]) -> None:
        if questions := _questions(steps):
            self.questions = questions
            refuse(ASKS)

    def share(self, key: str) -> Share | str | None:
        """Answers a question of any member's."""
        self.questions |= self._waits.get(key, {})
        return self._shares.get(key, LATER if self.questions else None)

    def fold(self, key: str, node: fx.Node, constants: Constants) -> Tensor | None:
        """Returns the result of a collective that is on the board, as a real tensor."""
        return self._result(key, node, _share(node, constants))

    def _result(self, key: str, node: fx.Node, share: Share | Questions | None) -> Any:
        named, kind, result = _named(node), node.target._opname, node.meta["val"]
        place = named["ranks"].index(torch.distributed.get_rank())
        shares = self._verified(key, share, place)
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
            self._shares[key], self.questions = [what, payload], {key: ranks}
            refuse(ASKS)
        place = ranks.index(torch.distributed.get_rank())
        return [payload for _, payload in self._verified(key, [what, payload], place)]

    def _verified(self, key: str, own: Any, place: int) -> list[Share]:
        """The guards of this trace then vouch for the share, as those of an earlier one did."""
        shares = self.board[key]
        if shares is None or repr(shares[place]) != repr(own) or not self.is_open:
            refuse("it exchanges sizes or objects that some rank does not know at compile time")
        return shares


def _share(node: fx.Node, constants: Constants) -> Share | Questions | None:
    values = []
    for x in _operands(node):
        steps = constants.trace_back(x.meta["layout"], node.prev)
        if steps is None or _questions(steps):
            return None if steps is None else _questions(steps)
        try:
            values = _flattened(constants.evaluate(x.meta["layout"], steps))
        except RuntimeError:  # The CPU lacks an op.
            return None
    return _with_values(node, values)


def _with_values(node: fx.Node, values: list[Any]) -> Share:
    named, kind = _named(node), node.target._opname
    like = named["x"].meta["val"]
    common = [named.get(name) for name in ("channel", "by", "root")]
    common += [kind in _MESSAGES or kind, like.dtype, "sent" in named or like.numel()]
    return [str(common), values, [*named.get("sent", ())]]


def _questions(steps: Sequence[fx.Node]) -> Questions:
    return {
        node.meta.get("key") or node.meta["key of elements"]: node.args[0]
        for node in filter(is_collective, steps)
    }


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
