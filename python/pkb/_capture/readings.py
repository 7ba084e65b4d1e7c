"""Floats that the code reads from tensors. They stay on the device, where they are tensors of f64.

To the code and to PyTorch each is a symbolic number, so it promotes and rounds as a float does.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch
from torch import Tensor

from pkb._capture.code import Code
from pkb._capture.numbers import Symbol, stand_in
from pkb._capture.refusals import HOST_READ, refuse
from pkb._lowering import require

_ARITHMETIC: dict[Any, Callable[..., Tensor]] = {
    **{f: f for f in (operator.add, operator.sub, operator.mul, operator.neg, operator.pos, abs)},
    float: torch.clone,
    math.fabs: abs,
    math.tanh: torch.tanh,
    # Python keeps the first unless the second is beyond it, which matters for NaN.
    min: lambda a, b: torch.where(b < a, b, a),
    max: lambda a, b: torch.where(b > a, b, a),
    operator.truediv: lambda a, b: require(a / b, b != 0, "a float is divided by zero"),
}
# Python raises where these would make a NaN or an infinity.
_PARTIAL: dict[Any, Callable[..., Tensor]] = {
    operator.pow: torch.pow,
    math.pow: torch.pow,
    **{getattr(math, f): getattr(torch, f) for f in ("sqrt", "exp", "log", "log2", "log10")},
}
_CONDITIONS: dict[Any, Callable[..., Tensor]] = {
    **{getattr(operator, f): getattr(torch, f) for f in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{getattr(math, f): getattr(torch, f) for f in ("isnan", "isinf", "isfinite")},
    bool: lambda x: x != 0,
}


def _refuse(*_: Any) -> NoReturn:
    refuse(f"it needs the float itself where it {HOST_READ}")


@dataclass(eq=False)
class Reading(Symbol):
    """Its `value` is a placeholder, from which fake ops learn the type."""

    decide: Callable[[Tensor], bool] = _refuse

    @staticmethod
    def of(code: Code, x: Tensor, decide: Callable[[Tensor], bool] = _refuse) -> "Reading":
        return Reading(code, "item()", 1.0, tensor=x, decide=decide)

    def apply(self, function: Callable[..., Any], symbols: Sequence[Symbol]) -> Any:
        takes_two = function in (min, max, operator.pow, math.pow)
        if (takes_two or function in _PARTIAL) and len(symbols) != 1 + takes_two:
            _refuse()
        if function in (min, max) and not all(symbol.is_float() for symbol in symbols):
            # The type of the result depends on the values.
            return function(*map(stand_in, symbols))
        operands = [*map(self._as_tensor, symbols)]
        if function in _CONDITIONS:
            return self.decide(_CONDITIONS[function](*operands))
        result = _ARITHMETIC.get(function, _PARTIAL.get(function, _refuse))(*operands)
        if function in _PARTIAL:
            given = torch.stack(operands)
            is_given = torch.where(result.isnan(), given.isnan().any(), ~given.isfinite().all())
            message = f"{function.__name__}() of a float has no real or no finite result"
            result = require(result, result.isfinite() | is_given, message)
        return stand_in(replace(self, tensor=result))

    def _as_tensor(self, symbol: Symbol) -> Tensor:
        assert self.tensor is not None
        if symbol.tensor is not None:
            return symbol.tensor.to(self.tensor.device)
        if not isinstance(symbol.value, int | float):
            _refuse()
        return self.tensor.new_full((), stand_in(symbol))

    pin = guard_int = guard_float = guard_bool = bool_ = int_ = expect_true = _refuse
    guard_size_oblivious = guard_or_false = guard_or_true = statically_known_true = _refuse
