"""What a rule knows about the node that it lowers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from pkb._builder import Graph, Shape, Value
from pkb._errors import Unsupported
from pkb._lowering.terms import Term, full


@dataclass(frozen=True)
class Number:
    """A Python number that is known only at the call. `value` is a 0-d tensor of f64 or i64."""

    value: Value


Scalar = Number | float
"""What an op's schema calls a Scalar. One may also stand for a Tensor of a pointwise op."""


@dataclass(frozen=True)
class Call:
    """`result`, `shape` and `dtype` are those of the node's first result."""

    g: Graph
    node: fx.Node

    @property
    def results(self) -> list[Tensor | None]:
        """Tensors without data, as tracing saw them."""
        traced = self.node.meta.get("val")
        return list(traced) if isinstance(traced, list | tuple) else [traced]

    @property
    def result(self) -> Tensor:
        return next(result for result in self.results if result is not None)

    @property
    def shape(self) -> Shape:
        return shape_of(self.result)

    @property
    def dtype(self) -> torch.dtype:
        return self.result.dtype

    def traced(self, position: int) -> Any:
        """An argument as tracing saw it. A tensor has its strides and its device."""
        return fx.node.map_arg(self.node.args[position], lambda node: node.meta["val"])

    def has_channels_last(self, position: int) -> bool:
        """Whether axis 1 of an argument is its innermost in memory, though not its last."""
        x = self.traced(position)
        return bool(x.shape[1] > 1 and x.stride(1) == 1 and not x.is_contiguous())

    def operand(self, x: Term | Scalar, dtype: torch.dtype, shape: Shape | None = None) -> Term:
        """Converts a tensor or a number. A constant gets `shape`, or else that of the result."""
        if isinstance(x, Number):
            x = Term(self.g, x.value, torch.float64 if x.value.dtype == "f64" else torch.int64)
        if isinstance(x, Term):
            return x.to(dtype)
        return full(self.g, x, self.shape if shape is None else shape, dtype)

    def parameters(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Iterator[tuple[str, Any, bool]]:
        """Yields each argument after its name, with whether it is a Tensor or a Scalar."""
        declared = {each.name: str(each.type) for each in self.node.target._schema.arguments}
        for name, argument in (*zip(declared, args, strict=False), *kwargs.items()):
            yield name, argument, "Tensor" in declared[name] or "number" in declared[name]


def shape_of(tensor: Tensor) -> Shape:
    if not all(isinstance(size, int) or size.node.expr.is_number for size in tensor.shape):
        raise Unsupported("the size of a tensor depends on data")
    return tuple(map(int, tensor.shape))


def known(number: Scalar, name: str) -> float:
    """For a number that decides which ops are written."""
    if isinstance(number, Number):
        raise Unsupported(f"the {name} is known only at the call")
    return number
