"""The ops with which a padded graph tells the compiler where its padding lies."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, fx

from pkb._builder import Graph, Value
from pkb._lowering.call import Call
from pkb._lowering.registry import rule
from pkb._lowering.terms import Term

_library = torch.library.Library("pkb_padding", "DEF")
_library.define("mask(Tensor count, int capacity, int size, int unit) -> Tensor")
_library.define("enter(Tensor count, int capacity, Tensor x, int[] axes) -> Tensor")
_library.define("leave(Tensor count, int capacity, Tensor x, int[] axes) -> Tensor")

mask = torch.ops.pkb_padding.mask.default
"""True in the padding of an axis that has `unit` indices for each token."""
enter = torch.ops.pkb_padding.enter.default
"""An argument, whose padding along these axes is zero."""
leave = torch.ops.pkb_padding.leave.default
"""A result, whose padding along these axes nobody reads."""


def _find_mask(count: Tensor, capacity: int, size: int, unit: int) -> Tensor:
    return torch.arange(size, device=count.device) // unit % capacity >= count


def _copy(count: Tensor, capacity: int, x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.clone()


for _op, _function in (mask, _find_mask), (enter, _copy), (leave, _copy):
    _library.impl(_op, _function, "CompositeExplicitAutograd")
    torch.library.register_fake(_op, _function, lib=_library)


@rule(mask)
def _mask(call: Call, count: Term, capacity: int, size: int, unit: int) -> Term:
    g = count.g
    tokens = g.iota([size])
    if unit > 1:
        tokens = g.map("arith.divsi", tokens, g.constant(unit, tokens))
    if size > unit * capacity:
        tokens = g.map("arith.remsi", tokens, g.constant(capacity, tokens))
    return Term(g, g.compare("sge", tokens, g.broadcast(count.value, (size,), [0])), torch.bool)


@rule(enter, leave)
def _keep(call: Call, count: Term, capacity: int, x: Term, axes: Sequence[int]) -> Term:
    return x


def note_argument(g: Graph, node: fx.Node, values: dict[fx.Node, Value]) -> None:
    """Writes down what `node` says of the arguments of `g`, which are among the `values`."""
    if node.target not in (mask, enter, leave):
        return
    count, capacity, source, axes = node.args
    g.annotate(values[count], "pkb.capacity", str(capacity))
    if node.target is enter:
        x = source.meta["val"]
        while getattr(source.target, "is_view", False) and source.args[0] in values:
            source = source.args[0]
        if source.op == "placeholder":
            strides = [x.stride(axis) * (1 + x.is_complex()) for axis in axes]
            g.annotate(values[source], "pkb.padded", _array(strides))


def describe_result(node: fx.Node, value: Value) -> dict[str, str]:
    """The attributes of the result that `node` gives."""
    order = range(len(value.dims))
    if node.target is torch.ops.aten.permute.default:
        node, order = node.args
    if node.target is not leave:
        return {}
    strides = [math.prod(value.dims[order.index(axis) + 1 :]) for axis in node.args[3]]
    return {"pkb.padded": _array(strides)}


def _array(numbers: Sequence[int]) -> str:
    return f"array<i64: {', '.join(map(str, numbers))}>"
