"""Matches the collectives in the graphs of a team's ranks, and writes them as graph ops."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import fx

from pkb._builder import Graph, Shape, Value
from pkb._errors import Error, Unsupported
from pkb._lowering import stored_type
from pkb._scalars import FP8S, is_float

# A call, as the place of its rank in the team and its number among that rank's calls.
Site = tuple[int, int]

_MESSAGES = ("send", "receive")


def is_collective(node: fx.Node) -> bool:
    return getattr(node.target, "namespace", None) == "pkb"


@dataclass(frozen=True)
class Call:
    """One rank's part in a collective. Its fields are the arguments of an op of peers.py."""

    kind: str
    line: str | None
    ranks: Sequence[int]
    channel: str
    dtype: str = ""
    shape: Sequence[int] = ()
    by: str = ""
    root: int = 0
    sent: Sequence[int] = ()
    received: Sequence[int] = ()
    capacity: int = 0

    @staticmethod
    def of(node: fx.Node) -> "Call":
        op: Any = node.target
        named: dict[str, Any] = {
            argument.name: value
            for argument, value in zip(op._schema.arguments, node.args, strict=True)
        }
        line = node.meta.get("line")
        if "x" not in named:
            return Call(op._opname, line, **named)
        x = named.pop("x").meta["val"]
        named.pop("sizes", None)
        for key in ("sent", "received") if "sent" in named and x.is_complex() else ():
            named[key] = [2 * size for size in named[key]]
        try:
            shape, dtype = stored_type(x)
            call = Call(op._opname, line, dtype=dtype, shape=shape, **named)
        except Unsupported as reason:
            raise Unsupported(f"{op._opname}: {reason.cause}", line) from None
        if call.dtype == "i1" and call.by in ("sum", "product"):
            # As in NCCL, where the bytes would otherwise pass 1.
            return replace(call, by="max" if call.by == "sum" else "min")
        is_unsigned = not x.dtype.is_signed and call.dtype != "i1"
        if (
            (call.by and call.dtype in FP8S)
            or (call.by == "mean" and not is_float(call.dtype))
            or (call.by in ("min", "max") and is_unsigned)
            or (call.by in ("min", "max", "product") and x.is_complex())
        ):
            raise Unsupported(f"pkb has no {call.kind} by {call.by} of {x.dtype}", line)
        return call

    def __str__(self) -> str:
        text = self.kind + (f" by {self.by}" if self.by else "")
        if self.dtype:
            text += f" of {self.dtype}{list(self.shape)}"
        if self.kind in ("broadcast", "reduce", "gather", "scatter"):
            text += f" with root {self.ranks[self.root]}"
        if self.sent:
            text += f" that sends {list(self.sent)} elements and receives {list(self.received)}"
        return text + (f" at {self.line}" if self.line else "")


@dataclass(frozen=True)
class Form:
    """What the graph ops of all the calls that meet have in common."""

    by: str
    root: int
    dtype: str
    # The shape of one index of axis 0 for an all-to-all, and otherwise that of the operand.
    shape: Shape
    # Those of an uneven all-to-all.
    sizes: tuple[tuple[int, ...], ...] | None = None


@dataclass(frozen=True)
class Meeting:
    """The calls of one collective in the order of its group, or a send and its receive."""

    sites: tuple[Site, ...]
    form: Form
    is_message: bool


def match(calls: Sequence[Sequence[Call]], team: Sequence[int]) -> list[Meeting]:
    """Pairs up the calls of each place of `team`.

    Raises Error if PyTorch could not run them either, and otherwise Unsupported if we cannot.
    """
    found: dict[tuple[bool, tuple[int, ...], int], dict[int, Site]] = defaultdict(dict)
    for place, own in enumerate(calls):
        counts = Counter[tuple[str, tuple[int, ...]]]()
        for number, call in enumerate(own):
            if outside := sorted(set(call.ranks) - set(team)):
                cause = f"{call.kind} involves ranks {outside}, which are not in the group given"
                raise Unsupported(cause, call.line)
            is_message, ranks = call.kind in _MESSAGES, tuple(call.ranks)
            series = (call.kind if is_message else "", ranks)
            seat = _MESSAGES.index(call.kind) if is_message else ranks.index(team[place])
            found[is_message, ranks, counts[series]][seat] = (place, number)
            counts[series] += 1

    meetings = []
    for (is_message, ranks, _), seats in found.items():
        parts = {ranks[seat]: calls[place][n] for seat, (place, n) in sorted(seats.items())}
        rank, first = next(iter(parts.items()))
        if len(seats) < len(ranks):
            absent = next(other for seat, other in enumerate(ranks) if seat not in seats)
            if is_message:
                cause = f"this {first.kind} has no match on rank {absent} within the function"
                raise Unsupported(cause, first.line)
            raise Error(f"rank {rank} calls {first}, which rank {absent} does not call")
        sites = tuple(site for _, site in sorted(seats.items()))
        meetings.append(Meeting(sites, _agree(parts, is_message), is_message))
    return meetings


def _agree(parts: dict[int, Call], is_message: bool) -> Form:
    calls = list(parts.values())
    first = calls[0]
    if any(call.channel != first.channel for call in calls):
        raise Unsupported(
            "the ranks use their process groups or tags in different orders", first.line
        )
    capacities = {(*call.shape[:1], call.capacity) for call in calls}
    if any(call.capacity for call in calls) and len(capacities) > 1:
        cause = "its splits depend on data, and the ranks' tensors have different capacities"
        raise Unsupported(cause, first.line)
    for i, (rank, call) in enumerate(parts.items()):
        for j, (peer, other) in enumerate(parts.items()):
            if not (
                (is_message or call.kind == other.kind)
                and (call.by, call.root, call.dtype) == (other.by, other.root, other.dtype)
                and (
                    call.sent[j] == other.received[i]
                    if call.sent
                    else math.prod(call.shape) == math.prod(other.shape)
                )
            ):
                raise Error(
                    f"the ranks disagree: rank {rank} calls {call}, but rank {peer} {other}"
                )

    shapes = {tuple(call.shape[1:] if call.sent else call.shape) for call in calls}
    flat: Shape = () if first.sent else (math.prod(first.shape),)
    if first.capacity:
        flat = (first.shape[0], math.prod(first.shape[1:]))
    form = Form(first.by, first.root, first.dtype, shapes.pop() if len(shapes) == 1 else flat)
    row = math.prod(form.shape)
    sizes = tuple(tuple(size // row for size in call.sent) for call in calls)
    distinct = {size for sent in sizes for size in sent}
    return replace(form, sizes=sizes) if len(distinct) > 1 or 0 in distinct else form


def write(
    g: Graph,
    kind: str,
    form: Form,
    groups: list[list[int]],
    operands: Sequence[Value],
    shape: Shape | None,
) -> Value | None:
    """Adds the op for `groups`, or for the pairs of a message. `shape` is that of the result."""
    if not operands:
        g.barrier(groups)
        return None
    x = operands[0]
    row = math.prod(form.shape)
    x = _shaped(
        g, x, (math.prod(x.dims) // row, *form.shape) if kind == "all_to_all" else form.shape
    )
    if shape is None:
        g.send_to(x, groups)
        return None

    lists = None if groups == [list(range(g.world))] else groups
    match kind:
        case "all_reduce":
            y = g.all_reduce(x, lists, form.by)
        case "reduce":
            y = g.reduce_to(x, form.root, lists, form.by)
        case "broadcast":
            y = g.broadcast_from(x, form.root, lists)
        case "all_gather":
            y = g.all_gather(x, 0, lists)
        case "gather":
            y = g.gather(x, 0, form.root, lists)
        case "reduce_scatter":
            y = g.reduce_scatter(x, 0, lists, form.by)
        case "scatter":
            y = g.scatter(x, 0, form.root, lists)
        case "all_to_all" if form.sizes:
            y = g.uneven_all_to_all(x, form.sizes, 0, lists, math.prod(shape) // row)
        case "all_to_all":
            y = g.all_to_all(x, 0, 0, lists)
        case "ragged_all_to_all":
            y, _ = g.ragged_all_to_all(x, operands[1], lists, shape[0])
        case _:
            y = g.receive_from(x.dims, x.dtype, groups)
    return _shaped(g, y, shape)


def _shaped(g: Graph, x: Value, shape: Shape) -> Value:
    return x if x.dims == shape else g.reshape(x, shape)
