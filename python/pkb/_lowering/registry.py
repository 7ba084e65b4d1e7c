"""The rule of each op, and what is done before and after every rule."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, fx

from pkb._builder import Graph, Value
from pkb._errors import Unsupported
from pkb._lowering.call import Call, known, shape_of
from pkb._lowering.dtypes import stored_type
from pkb._lowering.terms import Term

aten = torch.ops.aten

Rule = Callable[..., Term | Sequence[Term | None]]
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[object, Rule] = {}
# For the nodes that have a complex operand or result.
COMPLEX_RULES: dict[object, Rule] = {}

# They say where and how a result is stored, which does not change its values.
_STORAGE_OPTIONS = ("device", "layout", "memory_format", "non_blocking", "pin_memory")


def functional_overloads(name: str) -> list[Any]:
    """Those of an ATen op that change no argument, or none if this PyTorch lacks the op."""
    packet = getattr(aten, name, None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return [overload for overload in overloads if not overload._schema.is_mutable]


def rule(*overloads: object, table: dict[object, Rule] = RULES) -> Callable[[_Rule], _Rule]:
    """Registers a function of a Call and the op's arguments, in which tensors are terms.

    Each result that it returns is then rounded to the type of the node's result, and broadcast or
    reshaped to its shape. So a rule may leave a result wide, or keep the axes that it has reduced.
    """

    def register(function: _Rule) -> _Rule:
        for overload in overloads:
            assert overload not in table, f"{overload} has two rules"
            table[overload] = function
        return function

    return register


def lower(
    g: Graph, node: fx.Node, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Value | list[Value | None]:
    """Adds the ops of `node` to `g`, and returns its result or a list of its results.

    Among the arguments and the results, a tensor is a Value, or None if it has no elements.
    `Unsupported` may leave ops in `g` that the compiler refuses.
    """
    call = Call(g, node)
    function = _find_rule(call)
    _check(call, args, kwargs)
    terms = _wrap(g, args, node.args)
    options = {
        name: _wrap(g, option, node.kwargs[name])
        for name, option in kwargs.items()
        if name not in _STORAGE_OPTIONS
    }
    try:
        inspect.signature(function).bind(call, *terms, **options)
    except TypeError as error:
        raise Unsupported(f"{node.target} has an argument that pkb lacks") from error
    results = function(call, *terms, **options)
    if isinstance(results, Term):
        return _fitted(results, call.result)
    return [
        _fitted(term, traced) if term and traced is not None and traced.numel() else None
        for term, traced in zip(results, call.results, strict=bool(results))
    ]


def _tensors(call: Call) -> list[Tensor]:
    inputs = [node.meta["val"] for node in call.node.all_input_nodes]
    return [x for x in (*inputs, *call.results) if isinstance(x, Tensor)]


def _find_rule(call: Call) -> Rule:
    op, is_complex = call.node.target, any(x.is_complex() for x in _tensors(call))
    table = COMPLEX_RULES if is_complex else RULES
    if op not in table:
        raise Unsupported(f"pkb has no kernel for {op}{' on complex numbers' * (op in RULES)}")
    return table[op]


def _check(call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    for tensor in _tensors(call):
        shape_of(tensor)
        stored_type(tensor)
        # Flash attention has such a tensor for its dropout, which only passes through.
        is_flash = "flash_attention" in str(call.node.target)
        if tensor.dtype == torch.uint64 and not (
            is_flash or call.node.target is aten.zeros.default
        ):
            raise Unsupported(f"pkb has no kernels for {tensor.dtype}")
    for name, argument, is_operand in call.parameters(args, kwargs):
        for item in argument if isinstance(argument, list | tuple) else [argument]:
            if isinstance(item, complex) and not call.dtype.is_complex:
                raise Unsupported(f"pkb has no kernel for {call.node.target} on complex numbers")
            if not is_operand:
                known(item, f"argument `{name}` of {call.node.target}")


def _wrap(g: Graph, argument: Any, source: Any) -> Any:
    if isinstance(source, list | tuple):
        return [_wrap(g, *pair) for pair in zip(argument, source, strict=True)]
    if isinstance(source, fx.Node) and isinstance(tensor := source.meta["val"], Tensor):
        return Term(g, argument, tensor.dtype, shape_of(tensor))
    return argument


def _fitted(term: Term, traced: Tensor) -> Value:
    return term.to(traced.dtype).expand(shape_of(traced)).value
