"""What the generator knows about the numbers in a tensor, and why it must.

The accuracy rule compares our error with the baseline's. That says something only if both are
finite, and if their ratio is not left to chance. So the generator never overflows, gives only
exact values to ops that jump, and follows where our roundings may differ from the baseline's.
"""

import enum
from dataclasses import dataclass, replace
from typing import Any

from pkb._builder import Shape, Value
from pkb._scalars import BITS, is_float


class Error(enum.IntEnum):
    """How far a tensor may be from the truth."""

    NONE = 0
    SHARED = 1
    """We round as the baseline does, so the two errors are alike however few the values."""
    OWN_F64 = 2
    """Our last bits in f64 are our own, after a sum in another order or another library's `exp`."""
    OWN_F32 = 3
    """The same in f32. Rounding to a narrower type hides either."""

    def stored_in(self, dtype: str) -> "Error":
        """The error after rounding to `dtype`."""
        hidden = BITS[dtype] < {Error.OWN_F64: 64, Error.OWN_F32: 32}.get(self, 0)
        return Error.SHARED if hidden or self is Error.NONE else self


@dataclass(frozen=True)
class Term:
    value: Value
    bound: float = 1
    """A size that its floats will hardly exceed."""
    error: Error = Error.NONE
    centered: bool = False
    """Its elements have independent signs, so a sum of n grows as the root of n."""
    generic: bool = False
    """Its elements obey no equation, so no sum or variance of them cancels by design."""
    averages_out: bool = False
    """Its own errors are many and independent, so the rule can judge them as they are."""
    is_product: bool = False
    """It is the result of a GEMM."""

    @property
    def shape(self) -> Shape:
        return self.value.dims

    @property
    def dtype(self) -> str:
        return self.value.dtype

    def moved(self, value: Value, **facts: Any) -> "Term":
        """The same numbers in other places."""
        return replace(self, value=value, averages_out=False, is_product=False, **facts)

    def repeated(self, value: Value) -> "Term":
        """The same numbers, some of them many times or among constants."""
        return self.moved(value, centered=False, generic=False)

    def bound_of_sum(self, count: int) -> float:
        return self.bound * float(count**0.5 if self.centered else count)


def chosen_from(value: Value, *terms: Term) -> Term:
    """Describes a tensor whose every element is a copy of one in `terms`."""
    return Term(
        value,
        max(term.bound for term in terms),
        max(term.error for term in terms),
        all(term.centered for term in terms),
        all(term.generic for term in terms),
    )


def rounded(value: Value, bound: float, *operands: Term, **facts: Any) -> Term:
    """Describes the result of an op that has only one right answer in its type."""
    if not is_float(value.dtype):
        return Term(value)
    error = max(operand.error for operand in operands).stored_in(value.dtype)
    return Term(value, bound, error, **facts)


def approximated(
    value: Value, bound: float, *operands: Term, independent: bool, **facts: Any
) -> Term:
    """Describes the result of an op whose last bits depend on how it is computed.

    Its errors are `independent` unless many elements get theirs from the same few numbers.
    """
    if not is_float(value.dtype):
        return Term(value)
    inherited = max(operand.error for operand in operands)
    own = Error.OWN_F64 if value.dtype == "f64" else Error.OWN_F32
    fresh = inherited <= Error.SHARED and all(operand.generic for operand in operands)
    error = max(inherited, own).stored_in(value.dtype)
    return Term(value, bound, error, averages_out=independent and fresh, **facts)
