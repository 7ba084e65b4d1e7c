"""The host's part in a padded call: it pads the arguments, and gives results their own shapes."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from pkb._backend.padding.lengths import Lengths, Place, find_device
from pkb._backend.padding.rewrite import traced
from pkb._execution import Team


def _outputs(body: fx.GraphModule) -> list[fx.Node]:
    return [*body.graph.output_node().args[0]]


def _base(node: fx.Node) -> fx.Node:
    """The node of which this one is a view that differs only in its shape, strides and offset."""
    op, x = node.args[0] if node.target is operator.getitem else node, traced(node)
    if not (getattr(op.target, "is_view", False) and isinstance(x, Tensor)):
        return node
    source = traced(op.args[0])
    is_plain = (x.dtype, x.is_conj(), x.is_neg()) == (
        source.dtype,
        source.is_conj(),
        source.is_neg(),
    )
    return _base(op.args[0]) if is_plain else node


def find_results(body: fx.GraphModule, lengths: Lengths) -> list[fx.Node]:
    """What the padded graph must give. The host makes the views, so that they stay views."""
    bases = (_base(node) for node in _outputs(body) if not lengths.knows(traced(node)))
    return [base for base in dict.fromkeys(bases) if base.op != "placeholder"]


class PaddedCall:
    """Does what `body` does at these `lengths`, by a call of its `padded` form."""

    def __init__(
        self, body: fx.GraphModule, lengths: Lengths, padded: Callable[..., Any], team: Team
    ) -> None:
        self._padded, self._lengths, self._team = padded, lengths, team
        self._device = find_device([*map(traced, body.graph.nodes)])
        self._inputs = [node for node in body.graph.nodes if node.op == "placeholder"]
        self._results, self._outputs = find_results(body, lengths), _outputs(body)
        self._bases = {node: _base(node) for node in self._outputs}
        nodes = *self._inputs, *self._results, *self._outputs
        self._sizes = {x: lengths.actual(traced(x)) for x in nodes if lengths.knows(traced(x))}
        self._places = {
            x: Place(lengths, traced(x)) for x in nodes if isinstance(traced(x), Tensor)
        }

    def __call__(self, *arguments: Any) -> list[Any]:
        values = dict(zip(self._inputs, arguments, strict=True))
        try:
            counts = self._lengths.as_arguments(self._device)
            padded = [
                self._places[node].pad(x) if node in self._places else x
                for node, x in values.items()
                if node not in self._sizes
            ]
        except torch.OutOfMemoryError as error:
            self._team.expect()
            self._team.withdraw(error)
        for node, x in zip(self._results, self._padded(*counts, *padded), strict=True):
            values[node] = self._places[node].unpad(x) if node in self._places else x
        values |= self._sizes
        return [
            values[node] if node in values else self._view(node, values) for node in self._outputs
        ]

    def _view(self, node: fx.Node, values: dict[fx.Node, Any]) -> Tensor:
        place, base_place = self._places[node], self._places[self._bases[node]]
        base = base_place.unpad(values[self._bases[node]])
        offset = base.storage_offset() + place.offset - base_place.offset
        return base.as_strided(place.shape, place.strides, offset)
