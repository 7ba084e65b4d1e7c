"""Tensors of a graph with PyTorch's types and broadcasting, so that a rule reads as its formula.

Nothing is promoted here: the operands of an op have one type, which a Python number takes on.
A method that would change nothing adds no op, but that is decided by shapes and types alone.
Ranks whose offsets or constants differ must get the same ops, to be joined into one function.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import torch

from pkb._builder import Graph, Shape, Value, resized
from pkb._errors import Unsupported
from pkb._lowering.dtypes import (
    element_type,
    is_fp8,
    math_type,
    number_type,
    saturation,
    stored_shape,
)
from pkb._scalars import is_float

_MAX_AXIS_SIZE = 2**30
_MAX_ELEMENTS = 2**36


class Term:
    """A tensor of `g`. A graph has no tensor without elements, so such a term has no value.

    Nor has it complex numbers. Their value has one more axis, last, for the two parts.
    """

    def __init__(self, g: Graph, value: Value | None, dtype: torch.dtype, shape: Shape = ()):
        self.g = g
        self.dtype = dtype
        self.shape = value.dims[: len(value.dims) - dtype.is_complex] if value else shape
        self._value = value
        if value and (max(self.shape, default=1) > _MAX_AXIS_SIZE or self.numel > _MAX_ELEMENTS):
            raise Unsupported(
                f"the shape {list(self.shape)} has over 2^30 elements on an axis or 2^36 in all"
            )

    @property
    def value(self) -> Value:
        if self._value is None:
            raise Unsupported("an operand has no elements")
        return self._value

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return is_float(element_type(self.dtype.to_real()))

    def axis(self, dim: int) -> int:
        """`dim` may count from the end. As in PyTorch, a 0-d tensor has an axis 0."""
        return dim % max(self.ndim, 1)

    def like(self, value: Value) -> Term:
        """Wraps the result of an op that keeps the type."""
        return Term(self.g, value, self.dtype)

    def _empty(self, shape: Iterable[int]) -> Term:
        return Term(self.g, None, self.dtype, tuple(shape))

    def full(self, number: float, shape: Sequence[int] | None = None) -> Term:
        return full(self.g, number, self.shape if shape is None else shape, self.dtype)

    def iota(self, axis: int, dtype: torch.dtype = torch.int32) -> Term:
        return iota(self.g, self.shape, axis, dtype)

    # Complex numbers.

    def as_real(self) -> Term:
        """The value as the graph has it."""
        return Term(self.g, self._value, self.dtype.to_real(), stored_shape(self.shape, self.dtype))

    def as_rows(self) -> Term:
        """The same with no axis for the parts, which would keep the compiler's tiles narrow."""
        *outer, size = self.shape or (1,)
        return self.as_real().reshape([*outer, 2 * size])

    def parts(self) -> tuple[Term, Term]:
        real, imaginary = (self.as_real().slice(self.ndim, n, 1) for n in range(2))
        return real.reshape(self.shape), imaginary.reshape(self.shape)

    def repeated_for(self, dtype: torch.dtype) -> Term:
        """Has each element once for each part of a number of `dtype`."""
        if not dtype.is_complex:
            return self
        return self.reshape([*self.shape, 1]).expand([*self.shape, 2])

    # Types.

    def to(self, dtype: torch.dtype) -> Term:
        """Converts by the same steps as PyTorch, which decide how it rounds and wraps."""
        if dtype == self.dtype or not self.numel:
            return Term(self.g, self._value, dtype, self.shape)
        if self.dtype.is_complex and dtype.is_complex:
            return Term(self.g, self.as_real().to(dtype.to_real()).value, dtype)
        if self.dtype.is_complex:
            real, imaginary = self.parts()
            return real.to(dtype) | imaginary.to(dtype) if dtype == torch.bool else real.to(dtype)
        if dtype.is_complex:
            return from_parts(self.to(dtype.to_real()), 0)
        if self.dtype == torch.uint8 and dtype.itemsize + dtype.is_floating_point > 1:
            wide = self.g.convert("arith.extui", self.value, "i32")
            return Term(self.g, wide, torch.int32).to(dtype)
        x = self
        if dtype.is_floating_point and dtype.itemsize < 4:
            x = x.to(torch.float32)
            if is_fp8(dtype) and (limit := saturation(dtype)):
                x = minimum(maximum(x, -limit), limit)
        elif x.is_float and dtype.itemsize < 4 and dtype != torch.bool:
            x = x.to(torch.int32)
        return Term(x.g, x.g.cast(x.value, element_type(dtype)), dtype)

    def widened(self) -> Term:
        return self.to(math_type(self.dtype))

    def doubled(self) -> Term:
        """Widens f32 too."""
        return self.to(torch.float64) if self.dtype == torch.float32 else self.widened()

    # Layout.

    def reshape(self, shape: Sequence[int]) -> Term:
        assert math.prod(shape) == self.numel, f"{self.shape} cannot become {shape}"
        if tuple(shape) == self.shape:
            return self
        if not self.numel:
            return self._empty(shape)
        return self.like(self.g.reshape(self.value, stored_shape(shape, self.dtype)))

    def flatten(self) -> Term:
        return self.reshape([self.numel])

    def with_axis(self) -> Term:
        """Gives a 0-d tensor the axis that PyTorch pretends it has."""
        return self.reshape(self.shape or [1])

    def permute(self, axes: Sequence[int]) -> Term:
        if list(axes) == sorted(axes):
            return self
        if not self.numel:
            return self._empty(self.shape[axis] for axis in axes)
        return self.like(
            self.g.transpose(self.value, [*axes, *range(self.ndim, len(self.value.dims))])
        )

    def transpose(self, one: int = -2, other: int = -1) -> Term:
        axes = list(range(self.ndim))
        if axes:
            axes[one], axes[other] = axes[other], axes[one]
        return self.permute(axes)

    def expand(self, shape: Sequence[int]) -> Term:
        if math.prod(shape) == self.numel:
            return self.reshape(shape)
        if not math.prod(shape):
            return self._empty(shape)
        own = (0,) * (len(shape) - self.ndim) + self.shape
        added = [axis for axis, size in enumerate(shape) if size != own[axis]]
        kept = self.reshape([size for axis, size in enumerate(shape) if axis not in added])
        return self.like(self.g.broadcast(kept.value, stored_shape(shape, self.dtype), added))

    def slice(self, axis: int, start: int, size: int, step: int = 1) -> Term:
        if self.dtype.is_complex:
            return from_reals(self.as_real().slice(axis, start, size, step))
        shape = resized(self.shape, axis, size)
        if shape == self.shape:
            return self
        if not math.prod(shape):
            return self._empty(shape)
        offsets = resized((0,) * self.ndim, axis, start)
        steps = resized((1,) * self.ndim, axis, step if size > 1 else 1)
        return self.like(self.g.slice(self.value, offsets, shape, steps))

    def insert(self, part: Term, offsets: Sequence[int]) -> Term:
        if not part.numel:
            return self
        if part.shape == self.shape:
            return part
        return self.like(
            self.g.insert(part.value, self.value, [*offsets, *[0] * self.dtype.is_complex])
        )

    def take(self, axis: int, indices: Term) -> Term:
        """As `torch.gather`, with `indices` broadcast along the other axes."""
        shape = resized(self.shape, axis, indices.shape[axis])
        if self.dtype.is_complex and axis < self.ndim - 1 and indices.shape[-1] == 1:
            return from_reals(self.as_rows().take(axis, indices).reshape([*shape, 2]))
        indices = indices.expand(shape)
        return self.like(self.g.take(self.value, indices.repeated_for(self.dtype).value, axis))

    # Reductions.

    def reduce(self, by: str, axes: Sequence[int]) -> Term:
        """Leaves `axes` with size 1. `by` is "sum", "product", "min" or "max"."""
        shape = [1 if axis in axes else size for axis, size in enumerate(self.shape)]
        if not self.numel:
            least, greatest = (-math.inf, math.inf) if self.is_float else (False, True)
            return self.full({"sum": 0, "product": 1, "min": greatest, "max": least}[by], shape)
        if tuple(shape) == self.shape:
            return self
        is_logic = self.dtype == torch.bool and by in ("min", "max")
        x = self if is_logic else self.to(number_type(self.dtype))
        return x.like(x.g.reduce(x.value, axes, by)).to(self.dtype).reshape(shape)

    def count(self, axes: Sequence[int]) -> int:
        return math.prod(self.shape[axis] for axis in axes)

    def sum(self, axes: Sequence[int]) -> Term:
        return self.reduce("sum", axes)

    def mean(self, axes: Sequence[int]) -> Term:
        return self.sum(axes) / self.count(axes)

    # Pointwise ops.

    def apply(self, function: str) -> Term:
        """Applies a function of the `math` dialect, such as "exp"."""
        return combine(f"math.{function}", None, self)

    def is_nan(self) -> Term:
        return compare("ne", self, self)

    def equals(self, other: Operand) -> Term:
        return compare("eq", self, other)

    def __add__(self, other: Operand) -> Term:
        return combine("arith.addf", "arith.addi", self, other)

    def __sub__(self, other: Operand) -> Term:
        return combine("arith.subf", "arith.subi", self, other)

    def __rsub__(self, other: Operand) -> Term:
        return combine("arith.subf", "arith.subi", other, self)

    def __mul__(self, other: Operand) -> Term:
        return combine("arith.mulf", "arith.muli", self, other)

    def __truediv__(self, other: Operand) -> Term:
        """Integers divide towards zero."""
        return combine("arith.divf", "arith.divsi", self, other)

    def __rtruediv__(self, other: Operand) -> Term:
        return combine("arith.divf", "arith.divsi", other, self)

    def __mod__(self, other: Operand) -> Term:
        """Has the sign of `self`, as in C."""
        return combine("arith.remf", "arith.remsi", self, other)

    def __neg__(self) -> Term:
        return combine("arith.negf", None, self) if self.is_float else 0 - self

    def __abs__(self) -> Term:
        return combine("math.absf", "math.absi", self)

    def __and__(self, other: Operand) -> Term:
        return combine(None, "arith.andi", self, other)

    def __or__(self, other: Operand) -> Term:
        return combine(None, "arith.ori", self, other)

    def __xor__(self, other: Operand) -> Term:
        return combine(None, "arith.xori", self, other)

    def __invert__(self) -> Term:
        return self ^ -1

    def __lt__(self, other: Operand) -> Term:
        return compare("lt", self, other)

    def __le__(self, other: Operand) -> Term:
        return compare("le", self, other)

    def __gt__(self, other: Operand) -> Term:
        return compare("gt", self, other)

    def __ge__(self, other: Operand) -> Term:
        return compare("ge", self, other)

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Term | float


def from_reals(x: Term) -> Term:
    """Undoes `as_real`."""
    return Term(x.g, x.value if x.numel else None, x.dtype.to_complex(), x.shape[:-1])


def from_parts(real: Operand, imaginary: Operand) -> Term:
    parts = [part.reshape([*part.shape, 1]) for part in _aligned([real, imaginary])]
    return from_reals(concat(parts, parts[0].ndim - 1))


def full(g: Graph, number: float, shape: Sequence[int], dtype: torch.dtype) -> Term:
    if not math.prod(shape):
        return Term(g, None, dtype, tuple(shape))
    if dtype.is_complex:
        return from_parts(*(full(g, n, shape, dtype.to_real()) for n in (number.real, number.imag)))
    if is_fp8(dtype):
        return full(g, number, shape, torch.float32).to(dtype)
    if dtype == torch.bool:
        number = bool(number)
    elif not dtype.is_floating_point:
        if not math.isfinite(number):
            raise Unsupported(f"{number} is not a value of {dtype}")
        half = 2 ** (8 * dtype.itemsize - 1)
        number = (int(number) + half) % (2 * half) - half
    return Term(g, g.full(number, tuple(shape), element_type(dtype)), dtype)


def iota(g: Graph, shape: Sequence[int], axis: int, dtype: torch.dtype = torch.int32) -> Term:
    return Term(g, g.iota(shape, axis, element_type(dtype)), dtype)


def broadcast_shape(*terms: Term) -> Shape:
    ndim = max(term.ndim for term in terms)
    shapes = [(1,) * (ndim - term.ndim) + term.shape for term in terms]
    return tuple(min(sizes) and max(sizes) for sizes in zip(*shapes, strict=True))


def _aligned(operands: Sequence[Operand], *others: Term) -> list[Term]:
    """Brings `operands` to their one type, and to the shape that they share with `others`."""
    terms = [x for x in operands if isinstance(x, Term)]
    assert len({term.dtype for term in terms}) == 1, [term.dtype for term in terms]
    shape = broadcast_shape(*terms, *others)
    return [x.expand(shape) if isinstance(x, Term) else terms[0].full(x, shape) for x in operands]


def combine(on_floats: str | None, on_integers: str | None, *operands: Operand) -> Term:
    """Applies one of two graph ops, whichever fits the operands."""
    terms = _aligned(operands)
    first = terms[0]
    op = on_floats if first.is_float else on_integers
    is_logic = op in ("arith.andi", "arith.ori", "arith.xori")
    is_number = first.dtype == number_type(first.dtype) and not first.dtype.is_complex
    if op is None or not (is_number or is_logic):
        raise Unsupported(f"pkb has no kernel for this op on {first.dtype}")
    return first.like(first.g.map(op, *(term.value for term in terms))) if first.numel else first


def compare(relation: str, a: Operand, b: Operand) -> Term:
    """`relation` is "eq", "ne", "lt", "le", "gt" or "ge". Only "ne" holds for NaN."""
    a, b = (x.to(number_type(x.dtype)) for x in _aligned([a, b]))
    if not a.numel:
        return a.to(torch.bool)
    if a.is_float:
        prefix = "u" if relation == "ne" else "o"
    else:
        prefix = "" if relation in ("eq", "ne") else "s"
    return Term(a.g, a.g.compare(prefix + relation, a.value, b.value), torch.bool)


def where(condition: Term, a: Operand, b: Operand) -> Term:
    a, b = _aligned([a, b], condition)
    if not a.numel:
        return a
    return a.like(
        a.g.select(condition.expand(a.shape).repeated_for(a.dtype).value, a.value, b.value)
    )


def maximum(a: Operand, b: Operand) -> Term:
    return combine("arith.maximumf", "arith.maxsi", a, b)


def minimum(a: Operand, b: Operand) -> Term:
    return combine("arith.minimumf", "arith.minsi", a, b)


def copysign(magnitude: Operand, sign: Operand) -> Term:
    return combine("math.copysign", None, magnitude, sign)


def concat(parts: Sequence[Term], axis: int) -> Term:
    first, *others = (part for part in parts if part.numel)
    values = [part.value for part in (first, *others)]
    return first.like(first.g.concat(values, axis)) if others else first
