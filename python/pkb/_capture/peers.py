"""The pure collectives that a traced graph holds, and how a process group's calls become them.

Each op splits and joins along axis 0, and none of its tensors is empty. `ranks` are the global
ranks of the group in its order, or a message's source and target. `channel` names the process
group and a message's tag: PyTorch matches calls within a channel, and a graph within its ranks.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_library = torch.library.Library("pkb", "DEF")

# What makes a blank result of each op.
_RESULTS: dict[Any, Callable[..., Tensor | None]] = {}


def _define(name: str, arguments: str, result: Callable[..., Tensor | None]) -> Any:
    returns = "()" if result is _nothing else "Tensor"
    _library.define(f"{name}(int[] ranks, str channel{arguments}) -> {returns}")
    torch.library.register_fake(f"pkb::{name}", result, lib=_library)
    op = getattr(torch.ops.pkb, name).default
    # Other ranks need this rank's part even where it ignores the result.
    torch.fx.node.has_side_effect(op)
    _RESULTS[op] = result
    return op


def _nothing(*_: Any) -> None:
    return None


def _same(ranks: list[int], channel: str, x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


def _joined(ranks: list[int], channel: str, x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(len(x) * len(ranks), *x.shape[1:])


def _split(ranks: list[int], channel: str, x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(len(x) // len(ranks), *x.shape[1:])


def _exchanged(
    ranks: list[int], channel: str, x: Tensor, sent: list[int], received: list[int]
) -> Tensor:
    return x.new_empty(max(1, sum(received) // math.prod(x.shape[1:])), *x.shape[1:])


def _filled(ranks: list[int], channel: str, x: Tensor, sizes: Tensor, capacity: int) -> Tensor:
    return x.new_empty(capacity, *x.shape[1:])


_all_reduce = _define("all_reduce", ", Tensor x, str by", _same)
_reduce = _define("reduce", ", Tensor x, str by, int root", _same)
_broadcast = _define("broadcast", ", Tensor x, int root", _same)
_all_gather = _define("all_gather", ", Tensor x", _joined)
_gather = _define("gather", ", Tensor x, int root", _joined)
_reduce_scatter = _define("reduce_scatter", ", Tensor x, str by", _split)
_scatter = _define("scatter", ", Tensor x, int root", _split)
_all_to_all = _define("all_to_all", ", Tensor x, int[] sent, int[] received", _exchanged)
_ragged = _define("ragged_all_to_all", ", Tensor x, Tensor sizes, int capacity", _filled)
_send = _define("send", ", Tensor x", _nothing)
# Its operand gives only the type.
_receive = _define("receive", ", Tensor x", _same)
_barrier = _define("barrier", "", _nothing)


class Peers:
    """A process group whose collectives are traced. A root or a peer is a place in the group."""

    def __init__(self, group: Any) -> None:
        self.ranks = [dist.get_global_rank(group, place) for place in range(group.size())]
        self._channel: str = group.group_name
        self.size = len(self.ranks)
        self.place: int = group.rank()

    def _call(self, op: Any, x: Tensor, *arguments: Any) -> Tensor:
        if self.size == 1:
            return x.clone(memory_format=torch.contiguous_format)
        run = op if x.numel() else _RESULTS[op]
        return run(self.ranks, self._channel, x, *arguments)

    def all_reduce(self, x: Tensor, by: str) -> Tensor:
        return self._call(_all_reduce, x, by)

    def reduce(self, x: Tensor, by: str, root: int) -> Tensor:
        return self._call(_reduce, x, by, root)

    def broadcast(self, x: Tensor, root: int) -> Tensor:
        return self._call(_broadcast, x, root)

    def all_gather(self, x: Tensor) -> Tensor:
        return self._call(_all_gather, x if x.dim() else x[None])

    def gather(self, x: Tensor, root: int) -> Tensor:
        """Stacks the parts."""
        return self._call(_gather, x[None], root)

    def reduce_scatter(self, x: Tensor, by: str) -> Tensor:
        return self._call(_reduce_scatter, self._in_parts(x), by)

    def scatter(self, x: Tensor, root: int) -> Tensor:
        return self._call(_scatter, x, root)

    def all_to_all(self, x: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """The sizes count elements. Ranks may send or receive none."""
        if sum(sent) != x.numel() or {len(sent), len(received)} != {self.size}:
            raise ValueError(f"the splits {sent} and {received} do not fit {tuple(x.shape)}")
        row = math.prod(x.shape[1:])
        if x.dim() == 0 or row == 0 or any(size % row for size in (*sent, *received)):
            x, row = x.flatten(), 1
        operand = x if len(x) else x.new_zeros(1, *x.shape[1:])
        return self._call(_all_to_all, operand, sent, received)[: sum(received) // row]

    def ragged_all_to_all(self, x: Tensor, sizes: Tensor, rows: int, capacity: int) -> Tensor:
        """The sizes count rows. Those that arrive are the first of `capacity`.

        All members give the same `capacity`, and the same `rows`, to which `x` is padded.
        """
        if self.size == 1:
            return _padded(x[:capacity], capacity)
        return self._call(_ragged, x if len(x) == rows else _padded(x, rows), sizes, capacity)

    def send(self, x: Tensor, target: int, tag: int) -> None:
        if x.numel():
            _send(*self._link(self.place, target, tag), x)

    def receive(self, like: Tensor, source: int, tag: int) -> Tensor:
        blank = like.new_zeros(like.shape)
        return _receive(*self._link(source, self.place, tag), blank) if like.numel() else blank

    def barrier(self) -> None:
        if self.size > 1:
            _barrier(self.ranks, self._channel)

    def _link(self, source: int, target: int, tag: int) -> tuple[list[int], str]:
        return [self.ranks[source], self.ranks[target]], f"{self._channel}, tag {tag}"

    def _in_parts(self, x: Tensor) -> Tensor:
        if x.numel() % self.size:
            raise ValueError(f"{tuple(x.shape)} does not divide among {self.size} ranks")
        return x.flatten() if len(x) % self.size else x

    # The list forms, in which the parts may differ in size.

    def all_gather_parts(self, x: Tensor, like: Sequence[Tensor]) -> Sequence[Tensor]:
        if _are_alike([x, *like]):
            return [*self.all_gather(x[None]).unbind()]
        own, *parts = _as_rows([x, *like])
        most = max(map(len, parts))
        padded = self.all_gather(_padded(own, most)[None])
        return [padded[place, : len(part)] for place, part in enumerate(parts)]

    def reduce_scatter_parts(self, parts: Sequence[Tensor], by: str) -> Tensor:
        if _are_alike(parts):
            return self.reduce_scatter(torch.stack(list(parts)), by)
        parts = _as_rows(parts)
        most = max(map(len, parts))
        padded = torch.stack([_padded(part, most) for part in parts])
        return self.reduce_scatter(padded, by)[0, : len(parts[self.place])]

    def all_to_all_parts(self, parts: Sequence[Tensor], like: Sequence[Tensor]) -> Sequence[Tensor]:
        sent, received = ([x.numel() for x in side] for side in (parts, like))
        if _are_alike([*parts, *like]) and sent[0]:
            return [*self.all_to_all(torch.stack(list(parts)), sent, received).unbind()]
        rows = _as_rows([*parts, *like])
        result = self.all_to_all(torch.cat(rows[: len(parts)]), sent, received)
        return [*result.split([len(x) for x in rows[len(parts) :]])]


def _are_alike(parts: Sequence[Tensor]) -> bool:
    return all(part.shape == parts[0].shape for part in parts)


def _as_rows(parts: Sequence[Tensor]) -> list[Tensor]:
    """The same parts, in shapes that differ only along axis 0."""
    row = parts[0].shape[1:]
    if math.prod(row) and all(part.dim() and part.shape[1:] == row for part in parts):
        return list(parts)
    return [part.flatten() for part in parts]


def _padded(x: Tensor, rows: int) -> Tensor:
    return torch.cat([x, x.new_zeros(rows - len(x), *x.shape[1:])])
