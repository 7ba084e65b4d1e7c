"""Turns a formula into a rule, with the types in which PyTorch's pointwise kernels compute."""

from collections.abc import Callable
from typing import Any, TypeVar

from pkb._lowering.call import Call, Scalar
from pkb._lowering.dtypes import math_type, number_type
from pkb._lowering.registry import rule
from pkb._lowering.terms import Term

_Formula = TypeVar("_Formula", bound=Callable[..., Term])


def pointwise(*overloads: object, exact: bool = False) -> Callable[[_Formula], _Formula]:
    """Registers a formula. Its Tensor and Scalar operands are terms of the type to compute in.

    That is f32 for 16-bit floats. But an `exact` formula rounds at most once, so it may as well
    stay in the type of the result, unless that would round an operand which PyTorch does not.
    """

    def register(formula: _Formula) -> _Formula:
        @rule(*overloads)
        def evaluate(call: Call, *args: Any, **kwargs: Any) -> Term:
            arguments, operands = {}, {}
            for name, argument, is_operand in call.parameters(args, kwargs):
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
    # A 0-d tensor is as exact as a number. Eager rounds it if it is on a GPU, which is worse.
    return x.to(call.dtype) if isinstance(x, Term) and x.ndim else x
