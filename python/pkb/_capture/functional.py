"""The second trace: it replays the first without its mutations, in the ops that pkb lowers."""

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import _disable_current_modes

from pkb._capture.code import Code
from pkb._capture.layouts import Operand, laid_out_as
from pkb._capture.loops import Loop, find_loops
from pkb._capture.numbers import stand_in
from pkb._capture.readings import Reading
from pkb._capture.recorder import ITEM, Recorder, ancestors, call_plainly, is_collective
from pkb._capture.recurrences import Recurrence, find_recurrences
from pkb._capture.sparse_product import PRODUCT, multiply
from pkb._capture.tracer import Tracer
from pkb._errors import Unsupported
from pkb._lowering import DECOMPOSITIONS

aten = torch.ops.aten

_FUNCTIONALIZE = torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize)


class _Decomposer(Recorder):
    def dispatch(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if op in DECOMPOSITIONS:
            with self:
                result = DECOMPOSITIONS[op](*args, **kwargs)
            if result is not NotImplemented:
                expected = call_plainly(op, args, kwargs)
                with self:
                    if isinstance(result, list | tuple):
                        return (list if isinstance(result, list) else tuple)(
                            map(laid_out_as, result, expected)
                        )
                    return laid_out_as(result, expected)
        if op._schema.is_mutable:
            raise Unsupported(f"PyTorch has no functional form of {op}", self.meta.get("line"))
        return super().dispatch(op, args, kwargs)


class Replay:
    """Puts all tensors on one device, so that CPU tensors may take part in a CUDA graph."""

    def __init__(self, code: Code, tracer: Tracer, device: torch.device) -> None:
        self.recorder = _Decomposer()
        # The placeholder for each operand, constant and tangent.
        self.placeholders: dict[Operand | fx.Node, fx.Node] = {}
        self._code = code
        self._tracer = tracer
        self._device = device
        self._values: dict[fx.Node, Any] = {}
        self._shared: dict[Operand, Tensor] = {}
        self._vectors: dict[str, Tensor] = {}
        self._mode = FakeTensorMode()

    def run(self, operands: Sequence[Operand], kept: Collection[int]) -> None:
        """`kept` are the storages whose results will be asked for."""
        # The trace does not know that inputs overlap.
        are_apart = all(len(operand.inputs) == 1 for operand in operands)
        loops = [*find_loops(self._tracer.graph, kept)] if are_apart else []
        recurrences = find_recurrences(self._tracer.graph, kept) if are_apart else []
        with self._mode:
            for operand in operands:
                self._load(operand)
            for node in self._tracer.graph.nodes:
                if node.op == "placeholder" and node not in self._values and node.users:
                    self._values[node] = self._load_other(node)
        self._functionally(lambda: self._replay(loops, recurrences))

    def result(self, what: fx.Node | Operand, order: Sequence[int] | None = None) -> fx.Node:
        """The final value of a node of the first trace, or of an operand that inputs share."""
        if isinstance(what, fx.Node) and what not in self._values:
            with self._mode:
                self._values[what] = self._load_other(what)

        def settle() -> Tensor:
            value = self._shared[what] if isinstance(what, Operand) else self._values[what]
            return _unwrapped(value if order is None else value.permute(order))

        return self.recorder.node_of(self._functionally(settle))

    def _functionally(self, step: Callable[[], Any]) -> Any:
        with self._mode, self.recorder:
            torch._enable_functionalization(reapply_views=True)
            try:
                return step()
            finally:
                torch._disable_functionalization()

    def _placeholder(
        self, what: Operand | fx.Node, shape: Sequence[int], dtype: torch.dtype, source: str
    ) -> Tensor:
        value = torch.empty(shape, dtype=dtype, device=self._device)
        self.placeholders[what] = self.recorder.placeholder(value, source)
        return value

    def _load(self, operand: Operand) -> None:
        first = operand.inputs[0]
        nodes = [self._tracer.nodes[tensor.layout] for tensor in operand.inputs]
        self.recorder.meta = {"line": next((u.meta["line"] for u in nodes[0].users), None)}
        source = operand.source
        if first.real.device != self._device:
            source = f"{source}.to({self._code.constant(self._device)}, non_blocking=True)"
        value = self._placeholder(operand, operand.shape, first.layout.dtype, source)
        if len(nodes) == 1:
            # The caller writes a new value into the view, so the graph need not undo the view.
            with self.recorder:
                value = operand.views[0](value)
            self._values[nodes[0]] = torch._to_functional_tensor(value)
            return
        shared = self._shared[operand] = torch._to_functional_tensor(value)
        views = self._functionally(lambda: [view(shared) for view in operand.views])
        self._values.update(zip(nodes, views, strict=True))

    def _load_other(self, node: fx.Node) -> Any:
        """Takes a number, a constant, or the gradient of a result."""
        value, source = node.meta["val"], node.meta["source"]
        if not isinstance(value, Tensor):
            return value
        if node in self._tracer.constants:
            with _disable_current_modes():
                source = self._code.constant(self._tracer.constants[node].to(self._device))
        layout = node.meta["layout"]
        value = self._placeholder(node, layout.shape, layout.dtype, source)
        return torch._to_functional_tensor(value)

    def _vector(self, numbers: Sequence[float], dtype: torch.dtype) -> Tensor:
        """A constant, which becomes one more input of the graph."""
        key = repr((numbers, dtype))
        if key not in self._vectors:
            with _disable_current_modes(), torch._C._ExcludeDispatchKeyGuard(_FUNCTIONALIZE):
                real = torch.tensor(numbers, dtype=dtype, device=self._device)
                with self._mode:
                    fake = torch.empty(real.shape, dtype=dtype, device=self._device)
            self.recorder.placeholder(fake, self._code.constant(real)).meta["constant"] = real
            self._vectors[key] = torch._to_functional_tensor(fake)
        return self._vectors[key]

    def _replay(self, loops: Sequence[Loop], recurrences: Sequence[Recurrence]) -> None:
        rolled = {node: loop for loop in loops for node in loop.nodes}
        recurring = {node: each for each in recurrences for node in each.nodes}
        for node in self._tracer.graph.nodes:
            if node.op == "placeholder":
                continue
            self.recorder.meta = {key: node.meta.get(key) for key in ("line", "is_backward")}
            if recurrence := recurring.get(node):
                if node is recurrence.nodes[0]:
                    recurrence.run(self._values, self._device)
                continue
            if loop := rolled.get(node):
                if node is loop.nodes[-1]:
                    loop.run(self._values.__getitem__, self._vector)
                continue
            args, kwargs = fx.map_arg((node.args, node.kwargs), self._values.__getitem__)
            if "device" in kwargs:
                kwargs = {**kwargs, "device": self._device}
            if node.target is aten.as_strided.default:
                args = _rebased(node, args)
            if node.target is ITEM:
                self._values[node] = stand_in(Reading.of(self._code, _unwrapped(args[0])))
            elif node.target is PRODUCT:
                self._values[node] = multiply(*args)
            else:
                self._values[node] = node.target(*args, **kwargs)
        self.recorder.meta["is_backward"] = None


def _unwrapped(x: Tensor) -> Tensor:
    torch._sync(x)
    return torch._from_functional_tensor(x)


def _rebased(node: fx.Node, args: Any) -> Any:
    """An input begins at 0 in the first trace, and here wherever it lies in its operand."""
    x, shape, strides, *offset = args
    layout = node.args[0].meta["layout"]
    moving = [axis for axis, size in enumerate(layout.shape) if size > 1]
    if any(x.stride(axis) != layout.strides[axis] for axis in moving):
        cause = "as_strided() depends on a layout that pkb does not keep"
        raise Unsupported(cause, node.meta["line"])
    if offset and offset[0] is not None:
        return x, shape, strides, offset[0] - layout.offset + x.storage_offset()
    return args


def choose_device(tracer: Tracer, tensors: Iterable[fx.Node]) -> torch.device:
    """That of the ops and of `tensors`, in which a GPU counts before the CPU."""
    nodes = [*tensors, *(node for node in tracer.graph.nodes if node.op != "placeholder")]
    values = [(node, node.meta["val"]) for node in nodes]
    places = {value.device: node for node, value in values if isinstance(value, Tensor)}
    others = [device for device in places if device.type != "cpu"]
    if len(others) > 1 or any(device.type != "cuda" for device in others):
        names = " and ".join(map(str, others))
        raise Unsupported(f"it computes on {names}", places[others[-1]].meta.get("line"))
    for node, value in values if others else ():
        if isinstance(value, Tensor) and value.is_cpu and (is_collective(node) or is_random(node)):
            cause = "it communicates or draws random numbers on the CPU, and computes on a GPU"
            raise Unsupported(cause, node.meta["line"])
    return others[0] if others else torch.device("cpu")


def is_random(node: fx.Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return torch.Tag.nondeterministic_seeded in getattr(source.target, "tags", ())


def extract(
    source: fx.Graph,
    outputs: Sequence[fx.Node],
    effects: Iterable[fx.Node],
    is_given: Callable[[fx.Node], bool],
) -> tuple[fx.GraphModule, list[fx.Node]]:
    """Returns the part of `source` that these need, and the nodes that became its placeholders."""
    needed = ancestors([*outputs, *effects], is_given)
    ops = [node for node in source.nodes if node in needed and not is_given(node)]
    # The order of first use does not depend on where the values were found.
    used = [*(each for node in ops for each in node.all_input_nodes), *outputs]
    given = [node for node in dict.fromkeys(used) if is_given(node)]

    graph, copies = fx.Graph(), {}
    for index, node in enumerate(given):
        copies[node] = graph.placeholder(f"input{index}")
        copies[node].meta.update(val=node.meta["val"], line=node.meta.get("line"))
    for node in ops:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in outputs])
    return fx.GraphModule({}, graph), given
