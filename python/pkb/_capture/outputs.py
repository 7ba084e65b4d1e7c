"""Chooses a graph's results, and writes the code that turns them into the tensors of a call."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, fx

from pkb._capture.code import Code, listed
from pkb._capture.functional import Replay
from pkb._capture.inputs import Input
from pkb._capture.layouts import Operand, inverse, memory_order
from pkb._capture.recorder import Layout
from pkb._capture.results import Results, Wanted
from pkb._capture.tracer import Tracer
from pkb._errors import Unsupported

aten = torch.ops.aten

_PUTS = (aten.index_put, aten.index_copy, aten.index_fill, aten.scatter)


class Outputs:
    def __init__(self, code: Code, tracer: Tracer, replay: Replay, results: Results) -> None:
        # The graph's results, with the variable for each.
        self.nodes: list[fx.Node] = []
        self.names: list[str] = []
        # For the results that a call may write straight into an input, that input's placeholder.
        self.write_backs: dict[int, fx.Node] = {}
        # What follows the run of the program.
        self.lines: list[str] = []
        self._code = code
        self._tracer = tracer
        self._replay = replay
        self._results = results

    def add(self, node: fx.Node) -> str:
        self.nodes.append(node)
        self.names.append(self._code.local())
        return self.names[-1]

    def write_back(
        self, operands: Sequence[Operand], written: Sequence[Input], versioned: Sequence[Input]
    ) -> None:
        """Gives the inputs that were changed in place their new values."""
        alone, together, touched = dict[str, str](), dict[str, str](), []
        for operand in operands:
            first = operand.inputs[0]
            changed = [tensor for tensor in operand.inputs if tensor in written]
            if not changed:
                continue
            if first.layout.storage in self._tracer.known and len(operand.inputs) == 1:
                count = self._results.describe(self._tracer.known[first.layout.storage])
                self.lines.append(f"{first.name}.fill_({count})")
                continue
            # Autograd must see a change if and only if it did in the trace.
            seen = [tensor.name for tensor in changed if tensor in versioned]
            if len(operand.inputs) > 1:
                target, node = operand.source, self._replay.result(operand)
            else:
                target, node = first.name, self._replay.result(self._tracer.nodes[first.layout])
            is_plain = seen == [target] and not (first.fake.requires_grad or first.leaf is not None)
            is_cache = _is_put(node) and operand.source == target
            if is_cache:
                self.write_backs[len(self.nodes)] = self._replay.placeholders[operand]
            pairs = alone if is_cache else together
            pairs[target if is_plain else f"{target}.data"] = self.add(node)
            touched += [] if is_plain else seen

        # Only a copy of its own costs nothing if the value is already in place.
        if len(together) == 1:
            alone, together = alone | together, {}
        lines = [f"{target}.copy_({value})" for target, value in alone.items()]
        if together:
            copy = self._code.constant(torch._foreach_copy_)
            lines.append(f"{copy}([{listed(together)}], [{listed(together.values())}])")
        if lines and self._tracer.writes_in_inference_mode:
            lines = [f"with {self._code.constant(torch.inference_mode)}(): {'; '.join(lines)}"]
        self.lines += lines
        if touched:
            touch = self._code.constant(torch.autograd.graph.increment_version)
            self.lines.append(f"{touch}([{listed(touched)}])")

    def define(self, wanted: Sequence[Wanted], inputs: Sequence[Input]) -> None:
        """Tensors that shared memory in the trace, with each other or with an input, still do."""
        owners = {tensor.layout.storage: tensor for tensor in inputs}
        groups: dict[int, list[Wanted]] = {}
        for each in wanted:
            groups.setdefault(each.layout.storage, []).append(each)
        for storage, group in groups.items():
            if storage in owners:
                owner = owners[storage]
                self._view(f"{owner.name}.detach()", owner.layout, group)
            elif _overlap([each.layout for each in group]):
                whole = self._tracer.whole(storage)
                if whole.span != math.prod(whole.shape):
                    raise Unsupported("it returns overlapping views of a tensor with gaps")
                self._view(self._compute(whole, self._code.local()), whole, group)
            else:
                for each in group:
                    self._compute(each.layout, each.name)

    def _compute(self, layout: Layout, name: str) -> str:
        if layout not in self._tracer.nodes:
            raise Unsupported("it returns a tensor that pkb did not see being made")
        node = self._tracer.nodes[layout]
        if layout.storage in self._tracer.known and not layout.shape:
            value = self._results.describe(self._tracer.known[layout.storage])
            make, dtype = self._code.constant(torch.tensor), self._code.constant(layout.dtype)
            self.lines.append(f"{name} = {make}({value}, dtype={dtype}, device='cpu')")
            return name
        # The graph gives the elements in the order in which PyTorch would have stored them.
        order = memory_order(layout.shape, layout.strides)
        if order == sorted(order):
            self.nodes.append(self._replay.result(node))
            self.names.append(name)
        else:
            stored = self.add(self._replay.result(node, order))
            self.lines.append(f"{name} = {stored}.permute({inverse(order)}).detach()")
        return name

    def _view(self, base: str, whole: Layout, group: Sequence[Wanted]) -> None:
        for each in group:
            layout = each.layout
            if (layout.dtype, layout.is_lazy) != (whole.dtype, whole.is_lazy):
                raise Unsupported("it returns a view that reads shared memory as another type")
            offset = f"{base}.storage_offset() + {layout.offset - whole.offset}"
            view = f".as_strided({layout.shape}, {layout.strides}, {offset})"
            self.lines.append(f"{each.name} = {base}{'' if layout == whole else view}.detach()")


def _is_put(node: fx.Node) -> bool:
    """Whether it is some tensor with new values at some indices."""
    if node.target is aten.copy.default:
        return _is_put(node.args[1])
    if getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default:
        return _is_put(node.args[0])
    return getattr(node.target, "overloadpacket", None) in _PUTS


def _overlap(layouts: Sequence[Layout]) -> bool:
    ranges = sorted(
        (x.offset * x.dtype.itemsize, x.span * x.dtype.itemsize) for x in layouts if x.span
    )
    return any(start + size > after for (start, size), (after, _) in itertools.pairwise(ranges))


def require_on_device(tracer: Tracer, device: torch.device, tensors: Sequence[Tensor]) -> None:
    for x in tensors:
        if x.device != device and Layout.of(x).storage not in tracer.known:
            node = tracer.nodes.get(Layout.of(x))
            line = node.meta.get("line") if node else None
            raise Unsupported("it computes on a GPU, and leaves a result on the host", line)
