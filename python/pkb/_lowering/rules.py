"""Lets an op be lowered by a rule: a function from terms to terms."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, fx

from pkb._builder import Graph, Shape, Value
from pkb._errors import Unsupported
from pkb._lowering.dtypes import element_type, math_type, number_type
from pkb._lowering.registry import Lowered, Number, lowers
from pkb._lowering.terms import Term, full

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims

Scalar = Number | float
"""What an op's schema calls a Scalar. One may also stand for a Tensor of a pointwise op."""

_Rule = TypeVar("_Rule", bound=Callable[..., Term | Sequence[Term | None]])
_Formula = TypeVar("_Formula", bound=Callable[..., Term])

# They say where and how a result is stored, which does not change its values.
_STORAGE_OPTIONS = ("device", "layout", "memory_format", "non_blocking", "pin_memory")


@dataclass(frozen=True)
class Call:
    """The node that a rule lowers. `shape` and `dtype` are those of its first result."""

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

    def operand(self, x: Term | Scalar, dtype: torch.dtype, shape: Shape | None = None) -> Term:
        """Converts a tensor or a number. A constant gets `shape`, or else that of the result."""
        if isinstance(x, Number):
            x = Term(self.g, x.value, torch.float64 if x.value.dtype == "f64" else torch.int64)
        if isinstance(x, Term):
            return x.to(dtype)
        return full(self.g, x, self.shape if shape is None else shape, dtype)


def shape_of(tensor: Tensor) -> Shape:
    if not all(isinstance(size, int) or size.node.is_constant() for size in tensor.shape):
        raise Unsupported("the size of a tensor depends on data")
    return tuple(map(int, tensor.shape))


def known(number: Scalar, name: str) -> float:
    """For a number that decides which ops are written."""
    if isinstance(number, Number):
        raise Unsupported(f"the {name} is known only at the call")
    return number


def rule(*overloads: Any) -> Callable[[_Rule], _Rule]:
    """Registers a function of a Call and the op's arguments, in which tensors are terms.

    Each result that it returns is then rounded to the type of the node's result, and broadcast or
    reshaped to its shape. So a rule may leave a result wide, or keep the axes that it has reduced.
    """

    def register(function: _Rule) -> _Rule:
        signature = inspect.signature(function)

        @lowers(*overloads)
        def lowering(g: Graph, node: fx.Node, *args: Any, **kwargs: Any) -> Lowered:
            call = Call(g, node)
            _check(call, args, kwargs)
            terms = _wrap(g, args, node.args)
            options = {
                name: _wrap(g, option, node.kwargs[name])
                for name, option in kwargs.items()
                if name not in _STORAGE_OPTIONS
            }
            try:
                signature.bind(call, *terms, **options)
            except TypeError as error:
                raise Unsupported(f"{node.target} has an argument that pkb lacks") from error
            return _finish(call, function(call, *terms, **options))

        return function

    return register


def _check(call: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    inputs = [node.meta["val"] for node in call.node.all_input_nodes]
    for tensor in (*inputs, *call.results):
        if isinstance(tensor, Tensor):
            element_type(tensor.dtype)
            shape_of(tensor)
            if tensor.layout != torch.strided:
                raise Unsupported(f"pkb has no kernels for {tensor.layout}")
    for name, argument, is_operand in _parameters(call, args, kwargs):
        for item in argument if isinstance(argument, list | tuple) else [argument]:
            if isinstance(item, complex):
                raise Unsupported("pkb has no kernels for complex numbers")
            if not is_operand:
                known(item, f"argument `{name}` of {call.node.target}")


def _parameters(
    call: Call, args: Sequence[Any], kwargs: dict[str, Any]
) -> Iterator[tuple[str, Any, bool]]:
    """Yields each argument after its name, with whether it is declared a Tensor or a Scalar."""
    op: Any = call.node.target
    declared = {parameter.name: str(parameter.type) for parameter in op._schema.arguments}
    for name, argument in (*zip(declared, args, strict=False), *kwargs.items()):
        yield name, argument, "Tensor" in declared[name] or "number" in declared[name]


def _wrap(g: Graph, argument: Any, source: Any) -> Any:
    if isinstance(source, list | tuple):
        return [_wrap(g, *pair) for pair in zip(argument, source, strict=True)]
    if isinstance(source, fx.Node) and isinstance(tensor := source.meta["val"], Tensor):
        return Term(g, argument, tensor.dtype, shape_of(tensor))
    return argument


def _finish(call: Call, results: Term | Sequence[Term | None]) -> Lowered:
    def fitted(term: Term, traced: Tensor) -> Value:
        return term.to(traced.dtype).expand(shape_of(traced)).value

    if isinstance(results, Term):
        return fitted(results, call.result)
    return [
        fitted(term, traced) if term and traced is not None and traced.numel() else None
        for term, traced in zip(results, call.results, strict=bool(results))
    ]


def pointwise(*overloads: Any, exact: bool = False) -> Callable[[_Formula], _Formula]:
    """Registers a formula. Its Tensor and Scalar operands are terms of the type to compute in.

    That is f32 for 16-bit floats. But an `exact` formula rounds at most once, so it may as well
    stay in the type of the result, unless that would round an operand which PyTorch does not.
    """

    def register(formula: _Formula) -> _Formula:
        @rule(*overloads)
        def evaluate(call: Call, *args: Any, **kwargs: Any) -> Term:
            arguments, operands = {}, {}
            for name, argument, is_operand in _parameters(call, args, kwargs):
                arguments[name] = argument
                if is_operand and argument is not None:
                    operands[name] = _promoted(call, argument)
            narrow = all(isinstance(x, Term) and x.dtype == call.dtype for x in operands.values())
            dtype = number_type(call.dtype) if exact and narrow else math_type(call.dtype)
            arguments.update({name: call.operand(x, dtype) for name, x in operands.items()})
            positional = list(arguments.values())[: len(args)]
            return formula(*positional, **{name: arguments[name] for name in kwargs})

        return formula

    return register


def _promoted(call: Call, x: Term | Scalar) -> Term | Scalar:
    """Brings an operand to the type of the result, where PyTorch does so before it computes."""
    if not call.dtype.is_floating_point:
        return call.operand(x, call.dtype)
    if not isinstance(x, Term):
        return x
    # A 0-d tensor on the host is passed to a kernel as a number is.
    on_host = any(
        isinstance(traced := node.meta["val"], Tensor) and traced.device.type == "cpu"
        for node in call.node.all_input_nodes
    )
    return x if on_host and not x.ndim and call.shape else x.to(call.dtype)
