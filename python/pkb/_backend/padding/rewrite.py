"""Turns a graph with symbolic sizes into one for all counts up to a capacity."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensorMode

from pkb._backend.padding.lengths import Lengths, find_device, tensors_in
from pkb._backend.padding.operation import Operation
from pkb._backend.padding.rules import find_rule
from pkb._backend.padding.writer import Writer
from pkb._errors import Unsupported
from pkb._lowering import padding


def traced(node: fx.Node) -> Any:
    return node.meta.get("val")


def find_sizes(body: fx.GraphModule) -> Iterator[Any]:
    """The sizes of the graph's tensors, and the integers that its ops take."""
    for node in body.graph.nodes:
        if tensors := [*tensors_in(traced(node))]:
            yield from (size for x in tensors for size in x.shape)
            yield from (x for x in map(traced, node.all_input_nodes) if isinstance(x, torch.SymInt))


def rewrite(body: fx.GraphModule, lengths: Lengths, results: Sequence[fx.Node]) -> fx.GraphModule:
    """The new graph takes what `Writer` says, and then the arguments that are not sizes.

    Raises Unsupported if the padding could change a result.
    """
    writer = Writer(lengths)
    placeholders = body.graph.find_nodes(op="placeholder")
    inputs = {x: writer.add_input(x.name) for x in placeholders if not lengths.knows(traced(x))}
    new: dict[fx.Node, Any] = {}

    def look_up(node: fx.Node) -> Any:
        return lengths.padded(traced(node)) if lengths.knows(traced(node)) else new[node]

    for node in body.graph.nodes:
        if node.op == "output" or lengths.knows(traced(node)):
            continue
        last = next(iter(reversed(writer.graph.nodes)))
        try:
            if node.op == "placeholder":
                new[node] = writer.mark(padding.enter, inputs[node], traced(node))
            elif node.target is operator.getitem:
                new[node] = look_up(node.args[0])[node.args[1]]
            elif not _has_padding(node, lengths):
                args, kwargs = fx.map_arg((node.args, node.kwargs), look_up)
                new[node] = writer.tracer.create_proxy(node.op, node.target, args, kwargs)
            elif rule := find_rule(node.target):
                new[node] = rule(Operation(writer, node, look_up))
            else:
                raise Unsupported("it cannot take padding")
        except Unsupported as reason:
            raise Unsupported(f"{node.target}: {reason.cause}", node.meta.get("line")) from None
        while (last := last.next).op != "root":
            last.meta["line"] = node.meta.get("line")

    writer.graph.output(tuple(writer.mark(padding.leave, new[x], traced(x)).node for x in results))
    padded = fx.GraphModule(body, writer.graph, type(body).__name__)
    _check_shapes(padded, lengths, new)
    return padded


def _has_padding(node: fx.Node, lengths: Lengths) -> bool:
    values = [traced(each) for each in (node, *node.all_input_nodes)]
    return any(map(lengths.varies, values)) or any(
        lengths.axes(x) for value in values for x in tensors_in(value)
    )


def _check_shapes(padded: fx.GraphModule, lengths: Lengths, new: dict[fx.Node, Any]) -> None:
    """Finds sizes that agree only by chance in this call, such as a constant and the count."""

    def make_example(x: Any) -> Any:
        if isinstance(x, Tensor):
            return torch.empty(lengths.padded_shape(x), dtype=x.dtype, device=x.device)
        return 1 if isinstance(x, torch.SymInt) else 1.0 if isinstance(x, torch.SymFloat) else x

    interpreter = fx.Interpreter(padded, garbage_collect_values=False)
    interpreter.extra_traceback = False
    with FakeTensorMode(allow_non_fake_inputs=True):
        inputs = [make_example(traced(node)) for node in new if node.op == "placeholder"]
        counts = lengths.as_arguments(find_device([*map(traced, new)]))
        try:
            interpreter.run(*counts, *inputs)
        except (RuntimeError, IndexError, ValueError) as error:
            raise Unsupported(f"its sizes do not fit once they are padded: {error}") from None
    for node, result in new.items():
        x = traced(node)
        if isinstance(x, Tensor) and [*interpreter.env[result.node].shape] != lengths.padded_shape(
            x
        ):
            cause = f"{node.target}: its size does not follow the padding"
            raise Unsupported(cause, node.meta.get("line"))
