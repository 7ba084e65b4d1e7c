"""Python numbers that may change from call to call.

A trace sees a `Float` or an `Int` in place of each. Arithmetic on them is copied, op for op, into
the code that matches a call, so the host computes just what Python would have. Whatever else reads
their values adds a guard. They derive from SymFloat and SymInt, which PyTorch passes through its
C++ as they are, but not from float and int, whose values any C function could read unnoticed.
"""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from pkb._capture.code import Code, listed

_INFIX: dict[Any, str] = {
    getattr(operator, name): sign
    for name, sign in {
        "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%",
        "pow": "**", "and_": "&", "or_": "|", "xor": "^", "lshift": "<<", "rshift": ">>",
        "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
    }.items()
}  # fmt: skip


@dataclass(eq=False)
class Symbol:
    """A variable of the matching code. Its methods are those that PyTorch asks of a SymNode."""

    # None for a constant.
    code: Code | None
    name: str
    value: Any
    # The argument or the state that it comes from, for messages.
    path: str = ""
    # Whether it comes from a number that has been seen to change.
    varies: bool = False
    # Where the number is, if it is a `Reading` and no variable.
    tensor: torch.Tensor | None = None

    def pin(self, *_: Any) -> Any:
        """Returns the value, which from now on a call must have."""
        if self.code:
            self.code.require_equal(self.name, self.value, f"the value of {self.path}")
            # A float stays an input of the graph, so that another value costs no compile.
            if not self.is_float():
                self.code = None
        return self.value

    guard_int = guard_float = guard_bool = bool_ = int_ = expect_true = pin
    guard_size_oblivious = guard_or_false = guard_or_true = statically_known_true = pin

    def is_int(self) -> bool:
        return type(self.value) is int

    def is_float(self) -> bool:
        return isinstance(self.value, float)

    def is_bool(self) -> bool:
        return type(self.value) is bool

    def is_nested_int(self) -> bool:
        return False

    def has_hint(self) -> bool:
        return True

    def maybe_as_int(self) -> None:
        return None

    def clone(self) -> Symbol:
        return self

    def wrap_int(self, value: Any) -> Symbol:
        return Symbol(None, "", value)

    wrap_float = wrap_bool = wrap_int

    def __getattr__(self, name: str) -> Any:
        if name in ("str", "_graph_repr"):
            return lambda: self.name
        if name not in _NODE_METHODS:
            raise AttributeError(name)

        def method(*others: Symbol) -> Symbol:
            result = compute(_NODE_METHODS[name], *map(stand_in, (self, *others)))
            return result.node if is_symbolic(result) else self.wrap_int(result)

        return method


_NODE_METHODS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in _INFIX},
    **dict.fromkeys(["float_truediv", "int_truediv"], operator.truediv),
    **dict.fromkeys(["float_pow", "pow_by_natural"], operator.pow),
    "int_floordiv": operator.floordiv,
    "neg": operator.neg,
    "ceil": math.ceil,
    "floor": math.floor,
    "sym_and": operator.and_,
    "sym_or": operator.or_,
    "sym_not": operator.not_,
    "sym_min": min,
    "sym_max": max,
    "sym_float": float,
}


class Unread:
    """An integer that only the device knows. It is a SymInt for the sake of PyTorch's parser."""

    def as_float(self) -> Any:
        raise NotImplementedError


def is_symbolic(x: Any) -> bool:
    is_sym = isinstance(x, torch.SymFloat | torch.SymInt | torch.SymBool)
    return is_sym and not isinstance(x, Unread)


def stand_in(symbol: Symbol) -> Any:
    if symbol.code is None:
        return symbol.value
    return Float(symbol) if symbol.is_float() else Int(symbol)


def pinned(x: Any) -> Any:
    return x.node.pin() if is_symbolic(x) else x


def compute(function: Callable[..., Any], *operands: Any) -> Any:
    """Applies a pure function now, and again on each call if an operand is symbolic."""
    if any(isinstance(x, float) for x in operands):
        operands = tuple(x.as_float() if isinstance(x, Unread) else x for x in operands)
    symbols = [x.node if is_symbolic(x) else Symbol(None, "", x) for x in operands]
    if reading := next((symbol for symbol in symbols if symbol.tensor is not None), None):
        return reading.apply(function, symbols)
    value = function(*(symbol.value for symbol in symbols))
    live = [symbol for symbol in symbols if symbol.code]
    if not live:
        return value

    code, path = live[0].code, live[0].path
    assert code
    names = [symbol.name if symbol.code else code.constant(symbol.value) for symbol in symbols]
    if function in _INFIX:
        expression = f"({names[0]} {_INFIX[function]} {names[1]})"
    else:
        expression = f"{code.constant(function)}({listed(names)})"
    if not isinstance(value, float) and type(value) is not int:
        code.require_equal(expression, value, f"a condition on {path}")
        return value
    name = code.let(expression)
    # The type of a power or of a minimum depends on the values.
    if function not in _INFIX or function is operator.pow:
        code.require_same(f"type({name})", type(value), f"the value of {path}")
    return stand_in(Symbol(code, name, value, path, any(symbol.varies for symbol in live)))


def _is_real(x: Any) -> bool:
    return isinstance(x, int | float) or is_symbolic(x)


class _Number:
    node: Symbol

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Lets isinstance(lr, float) hold."""
        return type(self.node.value)

    def __bool__(self) -> bool:
        return compute(bool, self)  # type: ignore[no-any-return]

    def __int__(self) -> int:
        return pinned(compute(int, self))  # type: ignore[no-any-return]

    def __round__(self, digits: int | None = None) -> Any:
        return compute(round, self, digits)

    def __divmod__(self, other: Any) -> Any:
        return compute(operator.floordiv, self, other), compute(operator.mod, self, other)

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self

    __copy__ = __deepcopy__

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and not options and all(map(_is_real, operands)):
            return compute(ufunc, *operands)
        return getattr(ufunc, method)(*map(pinned, operands), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.node.value, name):
            raise AttributeError(name)
        return getattr(self.node.pin(), name)


def _add_methods() -> None:
    def binary(function: Any, reflected: bool) -> Any:
        def method(self: Any, other: Any) -> Any:
            if not _is_real(other):
                # A tensor takes the number as it is. A list or a complex number needs its value.
                if isinstance(other, torch.Tensor) or other is None:
                    return NotImplemented
                self = pinned(self)
            return compute(function, *((other, self) if reflected else (self, other)))

        return method

    for function in _INFIX:
        name = function.__name__.rstrip("_")
        setattr(_Number, f"__{name}__", binary(function, False))
        setattr(_Number, f"__r{name}__", binary(function, True))
    for unary in (operator.neg, operator.pos, abs, math.floor, math.ceil, math.trunc):
        setattr(_Number, f"__{unary.__name__}__", lambda self, f=unary: compute(f, self))
    for reader in (float, hash, repr, str, format):
        setattr(_Number, f"__{reader.__name__}__", lambda x, *a, f=reader: f(pinned(x), *a))


_add_methods()


class Float(_Number, torch.SymFloat):
    def is_integer(self) -> bool:
        return compute(float.is_integer, self)  # type: ignore[no-any-return]


class Int(_Number, torch.SymInt):
    def __index__(self) -> int:
        return self.node.pin()  # type: ignore[no-any-return]


@functools.cache
def following(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a pure function of numbers, such as math.sqrt, that keeps symbolic ones so."""

    def follow(*args: Any, **kwargs: Any) -> Any:
        if not kwargs and any(map(is_symbolic, args)) and all(map(_is_real, args)):
            return compute(function, *args)
        return function(*args, **kwargs)

    return follow


class _Conversion(type):
    """A class that acts as `float` or `int`, which may only return plain numbers."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls.__bases__[0] is int and len(args) == 1:
            is_whole = torch.is_tensor(args[0]) and args[0].dtype in (torch.int32, torch.int64)
            args = (args[0].item() if is_whole else args[0],)
            if isinstance(args[0], Unread):
                return args[0]
        elif len(args) == 1:
            args = (args[0].item() if torch.is_tensor(args[0]) else args[0],)
            if isinstance(args[0], Unread):
                return args[0].as_float()
        return following(cls.__bases__[0])(*args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.__bases__[0])

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls.__bases__[0])


def _reading(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of `math` would ask a tensor for a plain float."""

    def read(*args: Any, **kwargs: Any) -> Any:
        given = (
            x.item() if torch.is_tensor(x) and x.is_floating_point() and not x.dim() else x
            for x in args
        )
        return function(*given, **kwargs)

    return read


def _length(x: Any) -> Any:
    """The built-in one could not return a count."""
    return x.shape[0] if torch.is_tensor(x) and x.dim() else len(x)


# What the user's code finds in place of these built-in names.
BUILTINS: dict[str, Any] = {
    "len": _length,
    **{name: following(getattr(builtins, name)) for name in ("min", "max")},
    **{cls.__name__: _Conversion(cls.__name__, (cls,), {}) for cls in (float, int)},
}
MATH = {name: _reading(following(f)) for name, f in vars(math).items() if type(f) is type(abs)}
