"""One op of a graph that is being padded, as its rule sees it."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from pkb._backend.padding.lengths import tensors_in
from pkb._backend.padding.writer import Writer
from pkb._capture.recorder import name_arguments
from pkb._errors import Unsupported


class Operation:
    """Has the arguments by name: as `nodes`, as `traced`, and as `given` in the new graph."""

    def __init__(self, writer: Writer, node: fx.Node, look_up: Callable[[fx.Node], Any]) -> None:
        self.writer, self.lengths = writer, writer.lengths
        self.target: Any = node.target
        self.result: Any = node.meta["val"]
        self._parameters = {each.name: each for each in self.target._schema.arguments}
        defaults = {name: each.default_value for name, each in self._parameters.items()}
        self._named = name_arguments(self.target, node.args, dict(node.kwargs))
        self.nodes = defaults | self._named
        self.traced = fx.map_arg(self.nodes, lambda x: x.meta.get("val"))
        self._look_up = look_up

    @property
    def first(self) -> Tensor:
        return next(iter(self.traced.values()))

    @functools.cached_property
    def given(self) -> dict[str, Any]:
        """A size that is part of a shape is padded, and one that is an operand is not."""
        given = dict(fx.map_arg(self.nodes, self._look_up))
        for name, parameter in self._parameters.items():
            is_operand = any(kind in str(parameter.type) for kind in ("Tensor", "number"))
            if is_operand and self.lengths.varies(self.traced[name]):
                # A float in its place must not change the result's type, or be rounded.
                if not all(x.is_floating_point() for x in tensors_in(self.result)):
                    raise Unsupported("it computes integers from a size that varies")
                given[name] = self.writer.number(self.traced[name])
        return given

    def actual(self, number: Any) -> Any:
        """Raises Unsupported for a number that is no size, and may be another in the next call."""
        if not isinstance(number, torch.SymInt):
            return number
        if not self.lengths.knows(number):
            raise Unsupported("it takes an integer that changes")
        return self.lengths.actual(number)

    def axes(self, x: Tensor, name: str) -> list[int]:
        """The axes of `x` that an argument names. As in a reduction, none means all."""
        axes = self.traced.get(name)
        axes = [axes] if isinstance(axes, int) else axes or range(x.ndim)
        return [axis % x.ndim for axis in axes]

    def varies_along(self, x: Tensor, name: str) -> bool:
        return not set(self.axes(x, name)).isdisjoint(self.lengths.axes(x))

    def run(self, /, **changes: Any) -> Any:
        """Adds the op itself to the new graph, with other values for some arguments."""
        given = {name: self.given[name] for name in self._named} | changes
        args = []
        for name, parameter in self._parameters.items():
            if name not in given or parameter.kwarg_only:
                break
            args.append(given.pop(name))
        return self.writer.call(self.target, *args, **given)

    def zeroed(self) -> dict[str, Any]:
        """The padded operands, with their zeros written anew.

        This is for an op that reads padding. What computes its operands can then skip theirs.
        """
        return {
            name: self.writer.fill(self.given[name], x)
            for name, x in self.traced.items()
            if isinstance(x, Tensor) and self.lengths.axes(x)
        }

    def clear(self, result: Any) -> Any:
        """Makes the padding of the op's results zero."""

        def clear_one(x: fx.Proxy, traced: Any) -> fx.Proxy:
            return self.writer.fill(x, traced) if isinstance(traced, Tensor) else x

        if isinstance(self.result, Tensor):
            return clear_one(result, self.result)
        return [clear_one(result[index], traced) for index, traced in enumerate(self.result)]
