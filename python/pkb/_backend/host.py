"""Parts a graph of AOTAutograd into what the host works out and a body of tensor ops.

Dynamo makes a float a constant until it has seen it change, and then a tensor to read it from.
The body takes it as an argument either way, so that both graphs are one program:

    mul(x, 0.1)                      host: body(x, 0.1)             body: mul(x, number)
    mul(x, 1 - lr.item())            host: body(x, 1 - lr.item())   body: mul(x, number)

The host also draws the seeds of dropout.
"""

import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from pkb._lowering.dropout import SEED

aten = torch.ops.aten

# The ops whose constant floats become arguments. They are those of schedules and optimisers, and
# none is cheaper for a known operand, as pow is.
_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "addcmul", "addcdiv", "lerp"}

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_PYTORCH = Path(torch.__file__).parent


def split(source: fx.GraphModule, name: str) -> tuple[Callable[..., Any], fx.GraphModule]:
    """Returns `host` and `body`, of which `host(body, *inputs)` does what `source` does.

    `name` is that of the body in messages.
    """
    host, body = fx.Graph(), _Body()
    callee = host.placeholder("body")
    on_host: dict[Any, fx.Node] = {}
    *nodes, output = source.graph.nodes
    inputs = (node.meta.get("val") for node in nodes if node.op == "placeholder")
    sizes = {*free_symbols([x.shape for x in inputs if isinstance(x, torch.Tensor)])}
    tracer, symbols = fx.proxy.GraphAppendingTracer(host), dict[Any, fx.Proxy]()
    for node in nodes:
        value = node.meta.get("val")
        size = value.node.expr if isinstance(value, torch.SymInt) else None
        if node.op == "placeholder" or _is_for_host(node, on_host):
            on_host[node] = host.node_copy(node, on_host.__getitem__)
            if size in sizes:
                symbols[size] = fx.Proxy(on_host[node], tracer)
        elif size is not None and size.free_symbols and size.free_symbols <= symbols.keys():
            # The size of a tensor that the host does not have.
            on_host[node] = sympy_interp(PythonReferenceAnalysis, symbols, size).node
        else:
            body.add(node, sizes)

    results = [node for node in output.all_input_nodes if node not in on_host]
    if body.nodes:
        arguments = [
            host.call_function(_as_constant, (on_host[x],))
            if x in body.sizes
            else on_host.get(x, x)
            for x in body.arguments
        ]
        call = host.call_method("__call__", (callee, *arguments))
        for index, node in enumerate(results):
            on_host[node] = host.call_function(operator.getitem, (call, index))
    host.output(tuple(fx.map_arg(output.args[0], on_host.__getitem__)))
    body.graph.output(tuple(body.nodes[node] for node in results))
    return fx.GraphModule({}, host).forward, fx.GraphModule(source, body.graph, name)


def _as_constant(size: int) -> torch.Size:
    """A trace leaves no such value open, so a size gives one graph, static or symbolic."""
    return torch.Size([size])


def _is_for_host(node: fx.Node, on_host: dict[fx.Node, fx.Node]) -> bool:
    """Whether it is a seed, or a number that follows from the inputs without reading a device."""
    if node.target is SEED:
        return not node.all_input_nodes
    if node.op != "call_function" or not isinstance(node.meta.get("val"), _NUMBERS):
        return False
    if not all(operand in on_host for operand in node.all_input_nodes):
        return False
    if node.target is aten._local_scalar_dense.default:
        return bool(node.all_input_nodes[0].meta["val"].is_cpu)
    return not isinstance(node.target, torch._ops.OpOverload) or node.target._opname.startswith(
        "sym_"
    )


class _Body:
    """A graph whose arguments are in the order of their uses, which Dynamo's own order is not."""

    def __init__(self) -> None:
        self.graph = fx.Graph()
        # What the host passes: nodes of the source, and constants.
        self.arguments: list[fx.Node | float] = []
        # The arguments that follow from the shapes of tensors.
        self.sizes: set[fx.Node] = set()
        self.nodes: dict[fx.Node, fx.Node] = {}
        self._inputs: dict[fx.Node, fx.Node] = {}
        self._last_input: fx.Node | None = None

    def add(self, node: fx.Node, sizes: set[Any]) -> None:
        name = getattr(node.target, "_opname", "").removeprefix("_foreach_")

        def translate(value: Any) -> Any:
            if not isinstance(value, fx.Node):
                is_lifted = isinstance(value, float) and name in _ARITHMETIC
                return self._add_input(value) if is_lifted else value
            if value in self.nodes:
                return self.nodes[value]
            # Each use of a float has its own argument, as that of a constant must.
            example = value.meta.get("val")
            if value not in self._inputs or isinstance(example, torch.SymFloat):
                self._inputs[value] = given = self._add_input(value)
                if isinstance(example, torch.SymInt) and sizes.issuperset(free_symbols(example)):
                    self.sizes.add(value)
                    self._inputs[value] = self.graph.call_function(operator.getitem, (given, 0))
                    self._inputs[value].meta["val"] = example
            return self._inputs[value]

        arguments = fx.node.map_aggregate((node.args, node.kwargs), translate)
        self.nodes[node] = self.graph.create_node(node.op, node.target, *arguments)
        self.nodes[node].meta.update(line=_find_line(node), val=node.meta.get("val"))

    def _add_input(self, value: fx.Node | float) -> fx.Node:
        with self.graph.inserting_after(self._last_input or self.graph._root):
            self._last_input = self.graph.placeholder(f"input{len(self.arguments)}")
        self._last_input.meta["val"] = value if isinstance(value, float) else value.meta.get("val")
        self.arguments.append(value)
        return self._last_input


def _find_line(node: fx.Node) -> str | None:
    """The innermost line of the user's that led to the node, or to its forward op."""
    frames = re.findall(r'^\s*File "(.*)", line (\d+)', node.stack_trace or "", re.MULTILINE)
    lines = [f"{path}:{line}" for path, line in frames if not Path(path).is_relative_to(_PYTORCH)]
    return lines[-1] if lines else None
