"""Chooses capacities. Each costs a compile, and its padding costs memory but little time."""

import math
from dataclasses import replace

import torch
from torch import fx

from pkb._backend.padding.lengths import Lengths, tensors_in
from pkb._backend.padding.rewrite import traced
from pkb._backend.padding.rules import can_attend
from pkb._lowering.attention import kernels

# A tile's rows. A program with this capacity is as fast for few tokens as an exact one.
_TILE = 128
# Beyond that, a capacity leaps by this factor and to at least this count, if memory allows.
_LEAP, _LEAST_COUNT = 8, 8192
_LARGE_BYTES = 64 << 20


def align(room: int) -> int:
    """Runs then keep rows aligned for every element type, and long ones are whole tiles."""
    unit = 16 if room <= _TILE // 2 else _TILE
    return math.ceil(room / unit) * unit


def may_grow(body: fx.GraphModule) -> bool:
    """Not if the graph changes an input, which padding would copy."""
    return not body.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)


def grow(body: fx.GraphModule, lengths: Lengths) -> Lengths:
    """Gives a power of two that holds the count, and more while no tensor gets large."""
    padded = [x for node in body.graph.nodes for x in tensors_in(traced(node)) if lengths.axes(x)]
    attentions = [
        kernels.name_arguments(node.target, fx.map_arg(node.args, traced), {})
        for node in body.graph.nodes
        if node.target in (*kernels.FORWARD, *kernels.BACKWARD)
    ]

    def is_small(capacity: int) -> bool:
        larger = replace(lengths, capacity=capacity)
        sizes = (math.prod(larger.padded_shape(x)) * x.itemsize for x in padded)
        return max(sizes, default=0) <= _LARGE_BYTES and all(
            can_attend(larger, each.query, each.value) for each in attentions
        )

    capacity = 1 << (lengths.count - 1).bit_length()
    goal = _TILE if capacity <= _TILE else max(_LEAP * capacity, _LEAST_COUNT)
    while capacity < goal and is_small(2 * capacity):
        capacity *= 2
    return replace(lengths, capacity=align(capacity))
