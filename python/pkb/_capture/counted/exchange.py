"""An all-to-all whose splits are counts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pkb._capture.counted.counts import Count, as_vector
from pkb._capture.counted.extents import DEPENDS, Extents
from pkb._capture.counted.rows import Length, Rows
from pkb._capture.peers import Peers
from pkb._capture.refusals import refuse

Splits = Sequence[Length]


class Exchanger:
    def __init__(self, extents: Extents, rows: Rows) -> None:
        self._extents = extents
        self._ledger = extents.ledger
        self._rows = rows

    def into(self, output: Tensor, peers: Peers, x: Tensor, received: Splits, sent: Splits) -> None:
        """As `dist.all_to_all_single`, which autograd does not see."""
        promised, length = self._extents.promised(output), self._length(output)
        _require_alike([output, x])
        with torch.no_grad():
            capacity = None if promised is not None else output.shape[0]
            result = self._exchange(peers, x, received, sent, capacity)
            self._ledger.require_equal(sum(received), length, "the output's splits do not add up")
            if promised is None:
                self._extents.require_writable(output)
                with self._extents.unchecked():
                    output.copy_(result)
            else:
                self._ledger.bound(promised, result.shape[0])
                output.data = self._extents.pad(result, promised)

    def into_each(self, outputs: Sequence[Tensor], peers: Peers, parts: Sequence[Tensor]) -> None:
        """As `dist.all_to_all`. Each output is a part of one split of all that arrives."""
        _require_alike([*outputs, *parts])
        received, sent = [*map(self._length, outputs)], [*map(self._rows.length, parts)]
        with torch.no_grad():
            result = self._exchange(peers, self._rows.concat(parts), received, sent, None)
            arrivals = self._rows.split(self._extents.pad(result, sum(received)), received)
            for output, arrival in zip(outputs, arrivals, strict=True):
                self._rows.fill(output, arrival)

    def differentiably(self, peers: Peers, x: Tensor, received: Splits, sent: Splits) -> Tensor:
        """As the functional collective."""

        class Exchange(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, x: Tensor) -> Tensor:
                total = self._ledger.resolve(sum(received))
                capacity = self._ledger.capacity(total) if isinstance(total, Count) else total
                return self._extents.pad(self._exchange(peers, x, received, sent, capacity), total)

            @staticmethod
            def backward(ctx: Any, gradient: Tensor) -> Tensor:
                with torch._C.DisableTorchFunction():
                    return self._exchange(peers, gradient, sent, received, x.shape[0])

        result: Tensor = Exchange.apply(x)
        return result

    def _length(self, output: Tensor) -> Length:
        promised = self._extents.promised(output)
        return self._rows.length(output) if promised is None else promised

    def _exchange(
        self, peers: Peers, x: Tensor, received: Splits, sent: Splits, capacity: int | None
    ) -> Tensor:
        """Without a capacity, all the rows of all members fit."""
        if len(sent or ()) != peers.size or len(received or ()) != peers.size or not x.numel():
            refuse(f"it exchanges {DEPENDS} with no rows, or without a split for each rank")
        self._ledger.require_equal(
            sum(sent), self._rows.length(x), "the input's splits do not add up"
        )
        tracer = self._ledger.tracer
        rows = tracer.common_capacity(peers.ranks, x.shape[0])
        capacity = capacity or peers.size * rows
        room = tracer.common_capacity(peers.ranks, capacity)
        self._ledger.bound(sum(sent), x.shape[0])
        self._ledger.bound(sum(received), capacity)
        with self._extents.unchecked():
            result = peers.ragged_all_to_all(x, as_vector(sent, x.device), rows, room)
            if room == capacity:
                return result
            fits = as_vector([sum(received)], x.device) <= capacity
            self._ledger.require(fits, f"more rows arrive than the capacity of {capacity}")
            return result[:capacity].clone()


def _require_alike(tensors: Sequence[Tensor]) -> None:
    if len({(x.dtype, x.shape[1:]) for x in tensors}) > 1 or not all(x.dim() for x in tensors):
        refuse(f"it exchanges rows of {DEPENDS} into another shape or type")
