"""Computes the tensors of a trace that depend on no input's values, such as a list of sizes."""

import contextlib
import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import _disable_current_modes

from pkb._capture.recorder import Layout, is_collective, name_arguments

_MOST_BYTES = 16 << 20


@dataclass(frozen=True)
class Constants:
    """Works on the first trace, in which ops write to storages and views are only layouts."""

    # The storages of the inputs, and the real tensor behind each constant's placeholder.
    inputs: Collection[int]
    given: Mapping[fx.Node, Tensor]

    def trace_back(self, x: Layout, last: fx.Node) -> list[fx.Node] | None:
        """Returns the ops up to `last` that decide `x`, or None if it depends on data.

        The search ends at collectives that have a `key`, which move no data of this rank's.
        """
        needed, steps = {x.storage}, []
        if x.storage in self.inputs:
            return None
        while needed and last.op != "root":
            node, last = last, last.prev
            targets = [each for each in targets_of(node) if each.meta["layout"].storage in needed]
            if not targets:
                continue
            operands = self._sources(node)
            if operands is None or not all(map(self.is_fit, [*targets, *operands])):
                return None
            if node.op == "placeholder" or not node.target._schema.is_mutable:
                needed -= {each.meta["layout"].storage for each in targets}
            needed |= {each.meta["layout"].storage for each in operands}
            steps.append(node)
        return None if needed else steps[::-1]

    def evaluate(self, x: Layout, steps: list[fx.Node]) -> Any:
        """Runs steps that hold no collective on the CPU. Returns what `x.tolist()` would."""
        memory: dict[int, Tensor] = {}

        def view(layout: Layout) -> Tensor:
            end = (layout.offset + layout.span) * layout.dtype.itemsize
            if layout.storage not in memory:
                return torch.zeros((), dtype=layout.dtype).expand(layout.shape)
            typed = memory[layout.storage][: end + -end % 16].view(layout.dtype)
            return typed.as_strided(layout.shape, layout.strides, layout.offset)

        with on_host():
            for node in steps:
                for each in targets_of(node):
                    blank = torch.zeros(_size(each) + 16, dtype=torch.uint8)
                    memory.setdefault(each.meta["layout"].storage, blank)
                if node.op == "placeholder":
                    view(node.meta["layout"]).copy_(self.given[node])
                elif "empty" not in node.target._opname:
                    run_step(node, view)
            return view(x).tolist()

    def _sources(self, node: fx.Node) -> list[fx.Node] | None:
        if node.op == "placeholder":
            return [] if node in self.given else None
        if is_collective(node):
            return [] if "key" in node.meta else None
        op: Any = node.target
        if op.namespace != "aten" or torch.Tag.nondeterministic_seeded in op.tags:
            return None
        takes_only_a_type = op._opname.startswith("new_") or op._opname.endswith("_like")
        return [*node.all_input_nodes[takes_only_a_type:]]

    def is_fit(self, node: fx.Node) -> bool:
        """A node without a layout is a number that may change."""
        layout = node.meta.get("layout")
        is_plain = layout and not any(layout.is_lazy) and not layout.dtype.is_complex
        return bool(is_plain and layout.storage not in self.inputs and _size(node) <= _MOST_BYTES)


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """Within this, ops run on real tensors in the middle of a trace."""
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
        yield


def _size(node: fx.Node) -> int:
    return int(node.meta["val"].untyped_storage().nbytes())


def targets_of(node: fx.Node) -> Iterator[fx.Node]:
    """The nodes whose storages `node` makes or changes."""
    op: Any = node.target
    if op is operator.getitem or getattr(op, "is_view", False):
        return
    results = [node, *(user for user in node.users if user.target is operator.getitem)]
    if node.op != "placeholder" and op._schema.is_mutable:
        named = name_arguments(op, node.args, node.kwargs)
        written = [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]
        fx.map_arg([*map(named.get, written)], results.append)
    yield from (each for each in results if "layout" in each.meta)


def run_step(node: fx.Node, view: Callable[[Layout], Tensor]) -> None:
    args, kwargs = fx.map_arg((node.args, node.kwargs), lambda each: view(each.meta["layout"]))
    result = node.target(*args, **({**kwargs, "device": "cpu"} if "device" in kwargs else kwargs))
    for each in targets_of(node):
        if each is node:
            view(each.meta["layout"]).copy_(result)
        elif each.target is operator.getitem and each.args[0] is node:
            view(each.meta["layout"]).copy_(result[each.args[1]])
