"""Finds the constants among a tensor's integers, where the others depend on data.

Code often packs sizes and counts into one tensor, to exchange them at once. A constant is followed
through the ops that only move it.
"""

import contextlib
from dataclasses import dataclass, field

import torch
from torch import Tensor, fx

from pkb._capture.constants import Constants, on_host, run_step, targets_of
from pkb._capture.recorder import Layout, is_collective

aten = torch.ops.aten

# Stands for an element that depends on data. Those that a conversion could change count as such.
UNKNOWN = -(2**31)
WHOLE = (torch.int32, torch.int64)

_MOVES = (
    aten.cat.default, aten.stack.default, aten.clone.default, aten.copy_.default,
    aten._to_copy.default,
)  # fmt: skip


@dataclass
class Elements:
    """Runs the moves of a first trace on the host, in int64."""

    constants: Constants
    # The collectives that may bring further constants, once the ranks have gathered their shares.
    pending: list[fx.Node] = field(default_factory=list)
    _memory: dict[int, Tensor] = field(default_factory=dict)

    def find(self, x: Layout, last: fx.Node) -> list[int]:
        """The flattened `x` after `last`."""
        with on_host():
            for node, targets in self._trace_back(x, last):
                for each in targets:
                    # The first layout in a storage is the one that it was made for.
                    blank = torch.full((each.offset + each.span,), UNKNOWN, device="cpu")
                    self._memory.setdefault(each.storage, blank)
                    if node.target in _MOVES:
                        run_step(node, self._view)
                    else:
                        self._view(each).copy_(self._compute(each, node))
            return [*self._view(x).flatten().tolist()]

    def _trace_back(self, x: Layout, last: fx.Node) -> list[tuple[fx.Node, list[Layout]]]:
        """The ops that decide `x`, and what they write. It gives up on memory of two types."""
        types, steps = {x.storage: x.dtype}, []
        needed = {x.storage}
        while needed and last.op != "root":
            node, last = last, last.prev
            targets = [each for each in targets_of(node) if each.meta["layout"].storage in needed]
            if not targets:
                continue
            sources = [*filter(self._is_followed, node.all_input_nodes)] * (node.target in _MOVES)
            layouts = [each.meta["layout"] for each in (*targets, *sources)]
            if any(types.setdefault(each.storage, each.dtype) != each.dtype for each in layouts):
                return []
            if not all(map(self._is_followed, targets)):
                return []
            if node.op == "placeholder" or not node.target._schema.is_mutable:
                needed -= {each.meta["layout"].storage for each in targets}
            needed |= {each.meta["layout"].storage for each in sources}
            steps.append((node, layouts[: len(targets)]))
        return steps[::-1]

    def _is_followed(self, node: fx.Node) -> bool:
        return self.constants.is_fit(node) and node.meta["layout"].dtype in WHOLE

    def _view(self, x: Layout) -> Tensor:
        if x.storage not in self._memory or x.dtype not in WHOLE or any(x.is_lazy):
            return torch.full((), UNKNOWN, device="cpu").expand(x.shape)
        return self._memory[x.storage].as_strided(x.shape, x.strides, x.offset)

    def _compute(self, x: Layout, node: fx.Node) -> Tensor:
        """What an op that is no move has written."""
        values = node.meta.get("elements", UNKNOWN)
        if node.target is aten.fill_.Scalar and type(node.args[1]) is int:
            values = node.args[1]
        elif (steps := self.constants.trace_back(x, node)) is None:
            self.pending += [node] * ("key of elements" in node.meta)
        elif collectives := [*filter(is_collective, steps)]:
            self.pending += collectives
        else:
            with contextlib.suppress(RuntimeError):  # The CPU lacks an op.
                values = self.constants.evaluate(x, steps)
        found = torch.tensor(values, dtype=torch.int64, device="cpu")
        found = torch.where((found > UNKNOWN) & (found < -UNKNOWN), found, UNKNOWN)
        return found.reshape(x.shape) if found.dim() else found
