"""Cuts one rank's graph around the ops that PyTorch has to run.

A segment is a run of our ops, which becomes one compiled program. Segment n runs after the
fallback ops of stage n. A graph without fallback ops is one segment. Calls of cuFFT cut it in the
same way, but leave a program `whole`.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx

from pkb._builder import Value
from pkb._errors import Unsupported
from pkb._lowering import Number, element_type, is_bare_transform, lower, stored_type
from pkb._lowering.padding import describe_result, note_argument
from pkb._program.calls import is_collective
from pkb._program.functions import Function, Sketch

# The types in which Python's floats and ints reach a kernel.
NUMBER_TYPES = (torch.float64, torch.int64)


@dataclass
class Segment:
    """Its function takes a vector for each list of `numbers` that is not empty, then `tensors`."""

    nodes: list[fx.Node] = field(default_factory=list)
    numbers: dict[torch.dtype, list[fx.Node]] = field(default_factory=dict)
    tensors: list[fx.Node] = field(default_factory=list)
    results: list[fx.Node] = field(default_factory=list)

    @staticmethod
    def of(nodes: Sequence[fx.Node]) -> "Segment":
        inside = set(nodes)
        outside = {x: None for node in nodes for x in node.all_input_nodes if x not in inside}
        segment = Segment(list(nodes))
        for node in nodes:
            if not all(user in inside or is_blank(user) for user in node.users):
                segment.results.append(node)
        for node in outside:
            value = node.meta["val"]
            if not isinstance(value, Tensor):
                dtype = NUMBER_TYPES[not isinstance(value, float | torch.SymFloat)]
                segment.numbers.setdefault(dtype, []).append(node)
            elif value.numel():
                segment.tensors.append(node)
        return segment

    def find_write_backs(self) -> dict[int, int]:
        """The places of results, and of the arguments that they replace and nothing else needs."""
        places = {node: len(self.numbers) + n for n, node in enumerate(self.tensors)}
        return {
            index: places[old]
            for index, node in enumerate(self.results)
            if (old := node.meta.get("replaces")) in places
            and all(user.op != "output" for user in old.users)
        }

    def write(self, g: Function, with_lines: bool) -> None:
        values: dict[fx.Node, Any] = {}
        for dtype, numbers in self.numbers.items():
            vector = g.argument([len(numbers)], element_type(dtype))
            for index, node in enumerate(numbers):
                values[node] = Number(g.reshape(g.slice(vector, [index], [1]), ()))
        for node in self.tensors:
            values[node] = g.argument(*stored_type(node.meta["val"]))
        for node in self.nodes:
            g.line = node.meta.get("line") if with_lines else None
            values[node] = _write(g, node, *fx.map_arg((node.args, node.kwargs), values.get))
            note_argument(g, node, values)
        for node in self.results:
            value = values[node].value if isinstance(values[node], Number) else values[node]
            g.result(value, attributes=describe_result(node, value))


def _write(g: Function, node: fx.Node, args: Any, kwargs: Any) -> Any:
    if node.target is operator.getitem:
        return args[0][args[1]]
    if node.target is torch.ops.aten._local_scalar_dense.default:
        return Number(args[0])
    if is_collective(node):
        result = node.meta.get("val")
        shape = None if result is None else stored_type(result)[0]
        return g.communicate(node.target._opname, [x for x in args if isinstance(x, Value)], shape)
    return lower(g, node, args, kwargs)


def _tensors_of(node: fx.Node) -> list[Tensor]:
    value = node.meta.get("val")
    values = value if isinstance(value, list | tuple) else [value]
    return [x for x in values if isinstance(x, Tensor)]


def is_blank(node: fx.Node) -> bool:
    """Whether it gives tensors but no elements, so that nobody has to compute it."""
    tensors = _tensors_of(node)
    return bool(tensors) and node.op != "placeholder" and not any(x.numel() for x in tensors)


class Cutter:
    """Knows which ops of a graph we lack, and why."""

    def __init__(self, graph: fx.Graph, device: torch.device) -> None:
        self.graph = graph
        self._nodes = [n for n in graph.nodes if n.op == "call_function" and not is_blank(n)]
        self.collectives = [node for node in self._nodes if is_collective(node)]
        self.fallbacks: dict[fx.Node, Unsupported] = {}
        for node in self._nodes:
            try:
                if node.target is not operator.getitem:
                    _check(node, device)
            except Unsupported as reason:
                reason.line = node.meta.get("line")
                # as_strided may reach past its operand, into storage that we never make.
                if is_collective(node) or "as_strided" in str(node.target):
                    raise
                self.fallbacks[node] = reason

    @property
    def complaints(self) -> list[str]:
        return [str(why) for node, why in self.fallbacks.items() if not is_bare_transform(node)]

    def is_fallback(self, node: fx.Node) -> bool:
        return (node.args[0] if node.target is operator.getitem else node) in self.fallbacks

    def assign_stages(self, least: Sequence[int]) -> dict[fx.Node, int]:
        """Keeps our ops in their order. Collective n gets a stage of at least `least[n]`."""
        floors = dict(zip(self.collectives, least, strict=True))
        stages: dict[fx.Node, int] = {}
        current = 0
        for node in self._nodes:
            inputs = [x for x in node.all_input_nodes if x in stages]
            if node.target is operator.getitem:
                stages[node] = stages[inputs[0]]
            elif node in self.fallbacks:
                stages[node] = max(
                    (stages[x] + (not self.is_fallback(x)) for x in inputs), default=0
                )
            else:
                stages[node] = current = max(
                    [current, floors.get(node, 0), *map(stages.__getitem__, inputs)]
                )
        return stages

    def cut(self, stages: dict[fx.Node, int], count: int) -> list[tuple[list[fx.Node], Segment]]:
        """Returns the fallback ops and the segment of each of `count` stages."""
        sides: list[tuple[list[fx.Node], list[fx.Node]]] = [([], []) for _ in range(count)]
        for node, stage in stages.items():
            sides[stage][not self.is_fallback(node)].append(node)
        return [(theirs, Segment.of(ours)) for theirs, ours in sides]


def _check(node: fx.Node, device: torch.device) -> None:
    if getattr(node.target, "namespace", None) == "pkb_triton":
        raise Unsupported(f"it launches the Triton kernel {node.args[0].rpartition(' ')[0]}")
    for x in (x for holder in (node, *node.all_input_nodes) for x in _tensors_of(holder)):
        if x.device != device:
            raise Unsupported(
                f"{node.target} has a tensor on {x.device}, and the rest is on {device}"
            )
        if x.layout != torch.strided:
            raise Unsupported(f"{node.target} has a sparse tensor")
    alone = Segment.of([node])
    alone.results = []
    alone.write(Sketch([]), with_lines=False)
