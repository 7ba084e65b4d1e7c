"""What `.item()` and `.tolist()` give while counts are followed."""

import operator
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, fx

from pkb._capture.counted.counts import Count, Ledger, Read, refuse_read
from pkb._capture.counted.extents import Extents
from pkb._capture.elements import WHOLE
from pkb._capture.recorder import Layout, name_arguments
from pkb._capture.tracer import Tracer

aten = torch.ops.aten


class Element:
    """A float or a bool of `.tolist()`, which the code may only put into a tensor again."""

    def __init__(self, ledger: Ledger, values: Tensor, index: int) -> None:
        self._ledger, self._values, self._index = ledger, values, index
        ledger.expect_use(self, ".tolist()")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float if self._values.is_floating_point() else bool

    def tensor(self) -> Tensor:
        self._ledger.use(self)
        return self._values[self._index]

    __bool__ = __eq__ = __hash__ = __repr__ = __format__ = __float__ = __int__ = refuse_read


class Reader:
    def __init__(self, tracer: Tracer, extents: Extents) -> None:
        self._tracer = tracer
        self._extents = extents
        self._reads: dict[Hashable, Read] = {}

    @property
    def has_copied_to_host(self) -> bool:
        copies = self._tracer.graph.find_nodes(op="call_function", target=aten._to_copy.default)
        return any(
            node.meta["val"].is_cpu and node.args[0].meta["val"].is_cuda and _is_whole(node)
            for node in copies
        )

    def tolist(self, x: Tensor) -> Any:
        if self._extents.of(x):
            refuse_read()
        if (constant := self._tracer.value_of(x)) is not None:
            return constant
        ledger = self._extents.ledger
        if x.is_floating_point() or x.dtype == torch.bool:
            values = x.detach().flatten().clone()
            return _nested([Element(ledger, values, i) for i in range(x.numel())], x.shape)
        known = self._tracer.elements_of(x)
        # Equal counts have equal capacities, so two reads of the same values are one.
        node = self._tracer.node_of(x)
        while node.target is aten._to_copy.default and self._is_unchanged(node, node.args[0]):
            if node.args[0].meta["val"].dtype != x.dtype:
                break
            node = node.args[0]
        key = node, self._tracer.writes.get(Layout.of(x).storage)
        if key not in self._reads:
            self._reads[key] = Read(x.flatten().to(torch.int64, copy=True))
        read = self._reads[key]
        items = [Count(ledger, {(read, i): 1}) if n is None else n for i, n in enumerate(known)]
        return _nested(items, x.shape)

    def as_size(self, size: Any) -> Any:
        """PyTorch reads a tensor without axes where it wants a size."""
        is_count = isinstance(size, Tensor) and not size.dim() and size.dtype in WHOLE
        return self.tolist(size) if is_count else size

    def total(self, x: Tensor) -> Count | int:
        """The sum of a vector, in terms of the reads of it, or of what it was stacked from."""
        node = self._tracer.node_of(x)
        is_stack = node.target is aten.stack.default and not _precedes_a_write(node)
        terms: list[Count | int]
        if is_stack and all(map(_is_whole, node.args[0])):
            terms = [self.tolist(part.meta["val"]) for part in node.args[0]]
        else:
            terms = self.tolist(x)
        return sum(terms)

    def bound(self, x: Tensor) -> int | None:
        """A number that all of `x` is known to be below, by the op that made it."""
        node = self._tracer.node_of(x)
        while self._is_unchanged(node):
            op, args = node.target, node.args
            if op is operator.getitem and args[0].target is aten.topk.default and args[1] == 1:
                named = name_arguments(aten.topk.default, args[0].args, args[0].kwargs)
                return int(named["self"].meta["val"].shape[named.get("dim", -1)])
            if op in (aten.remainder.Scalar, aten.remainder.Tensor) and type(args[1]) is int:
                return abs(args[1])
            keeps = op in (aten.clone.default, aten._to_copy.default) or getattr(
                op, "is_view", False
            )
            if not keeps or not _is_whole(args[0]) or op is aten.view.dtype:
                break
            node = args[0]
        return None

    def _is_unchanged(self, *nodes: fx.Node) -> bool:
        layouts = (node.meta.get("layout") for node in nodes)
        return not any(layout and layout.storage in self._tracer.writes for layout in layouts)


def _is_whole(node: fx.Node) -> bool:
    return node.meta["val"].dtype in WHOLE


def _precedes_a_write(node: fx.Node) -> bool:
    while (node := node.next).op != "root":
        if hasattr(node.target, "_schema") and node.target._schema.is_mutable:
            return True
    return False


def _nested(items: list[Any], shape: torch.Size) -> Any:
    if not shape:
        return items[0]
    step = shape[1:].numel()
    return [_nested(items[row * step : (row + 1) * step], shape[1:]) for row in range(shape[0])]
