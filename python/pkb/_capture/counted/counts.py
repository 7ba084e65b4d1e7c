"""Integers that the code reads from tensors, and the conditions that it puts on them."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from pkb._capture.counted.branches import needed_outcome
from pkb._capture.numbers import Unread, is_symbolic, pinned
from pkb._capture.origins import current_line
from pkb._capture.refusals import HOST_READ, refuse
from pkb._capture.tracer import Tracer
from pkb._errors import Unsupported
from pkb._lowering import require


class Ledger:
    """What a trace has come to take for granted about its counts."""

    def __init__(self, tracer: Tracer, may_fork: bool) -> None:
        self.tracer = tracer
        # Whether a branch on a count is traced both ways, as it is while no length depends on data.
        self.may_fork = may_fork
        self.has_forked = False
        # A tensor that fails the call, when it is computed, if a requirement does not hold.
        self.receipt: Tensor | None = None
        # Whether the trace took the branches that the data takes. The host reads it after a call.
        self.guess: Tensor | None = None
        self._capacities: dict[Hashable, int] = {}
        self._values: dict[Hashable, int] = {}
        self._checked: set[Hashable] = set()
        # Holding each stand-in keeps its id its own.
        self._unused: dict[int, tuple[object, Unsupported]] = {}

    def expect_use(self, stand_in: object, source: str) -> None:
        """One that is never used was returned, or compared by `is`, which no object can follow."""
        self._unused[id(stand_in)] = stand_in, Unsupported(f"{source} {HOST_READ}", current_line())

    def use(self, stand_in: object) -> None:
        self._unused.pop(id(stand_in), None)

    def check_uses(self) -> None:
        for _, refusal in self._unused.values():
            raise refusal

    def require(self, condition: Tensor, message: str) -> None:
        """PyTorch would raise if `condition` were false."""
        holds = condition.all()
        if self.guess is not None:
            holds = holds | ~self.guess
        earlier = holds if self.receipt is None else self.receipt
        self.receipt = require(earlier, holds, message)

    def require_equal(self, one: Count | int, other: Count | int, message: str) -> None:
        difference = one - other
        if isinstance(difference, Count) and difference.key not in self._checked:
            self._checked.add(difference.key)
            self.require(difference.tensor() == 0, message)
            if isinstance(one, Count) and not isinstance(other, Count):
                self._values[one.key] = other
                self.bound(one, other)
        elif not isinstance(difference, Count) and difference:
            raise RuntimeError(message)

    def assume(self, condition: Tensor) -> None:
        self.guess = condition.all() if self.guess is None else self.guess & condition.all()

    def bound(self, count: Count | int, most: int) -> None:
        """Expects that something checks it."""
        if isinstance(count, Count):
            self._capacities[count.key] = min(most, self._capacities.get(count.key, most))

    def resolve(self, count: Count | int) -> Count | int:
        """A count that has been required to equal a constant is as good as that."""
        return self._values.get(count.key, count) if isinstance(count, Count) else count

    def capacity(self, count: Count) -> int | None:
        return self._capacities.get(count.key)


@dataclass(frozen=True, eq=False)
class Read:
    """The integers of one tensor at one time, as a vector of int64."""

    values: Tensor


class _Unreadable:
    """The SymNode of a Count. Whoever asks it anything wants the value."""

    def __getattr__(self, name: str) -> NoReturn:
        refuse_read()


def refuse_read(*_: Any) -> NoReturn:
    refuse(f"it needs the number itself where it {HOST_READ}")


class Count(Unread, torch.SymInt):
    """A sum of multiples of elements that were read, so that equal sums are known to be equal."""

    def __init__(self, ledger: Ledger, terms: dict[tuple[Read, int], int], offset: int = 0):
        self.node = _Unreadable()
        self.ledger = ledger
        self.terms = terms
        self.offset = offset

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Lets isinstance(count, int) hold."""
        return int

    @staticmethod
    def of(ledger: Ledger, value: Tensor) -> Count:
        return Count(ledger, {(Read(value.to(torch.int64).reshape(1)), 0): 1})

    @property
    def key(self) -> Hashable:
        return frozenset(self.terms.items()), self.offset

    def tensor(self) -> Tensor:
        """Computes it, as a tensor without axes."""
        by_read: dict[Read, dict[int, int]] = {}
        for (read, index), factor in self.terms.items():
            by_read.setdefault(read, {})[index] = factor
        parts = []
        for read, factors in by_read.items():
            first, last = min(factors), max(factors)
            if factors == dict.fromkeys(range(first, last + 1), 1) and first < last:
                parts.append(read.values[first : last + 1].sum())
            else:
                parts += [
                    read.values[i] * n if n != 1 else read.values[i] for i, n in factors.items()
                ]
        total = sum(parts[1:], parts[0])
        return total + self.offset if self.offset else total

    def as_float(self) -> Any:
        return self.ledger.tracer.as_float(self.tensor())

    def _with_float(self, function: Callable[[Any, Any], Any], other: Any) -> Any:
        if isinstance(other, Count):
            other = other.as_float()
        is_real = is_integer(other) or isinstance(other, float)
        return function(self.as_float(), other) if is_real else NotImplemented

    def _combine(self, other: Any, sign: int) -> Any:
        if not is_integer(other):
            return self._with_float(operator.add if sign > 0 else operator.sub, other)
        if not isinstance(other, Count):
            return Count(self.ledger, self.terms, self.offset + sign * pinned(other))
        terms = dict(self.terms)
        for element, factor in other.terms.items():
            terms[element] = terms.get(element, 0) + sign * factor
        return self._with(terms, self.offset + sign * other.offset)

    def _with(self, terms: dict[tuple[Read, int], int], constant: int) -> Count | int:
        terms = {element: factor for element, factor in terms.items() if factor}
        return Count(self.ledger, terms, constant) if terms else constant

    def _divide(self, function: Callable[..., Tensor], other: Any) -> Count:
        if isinstance(other, Count) or not is_integer(other) or not pinned(other):
            refuse_read()
        return Count.of(self.ledger, function(self.tensor(), pinned(other)))

    def __add__(self, other: Any) -> Any:
        return self._combine(other, 1)

    def __sub__(self, other: Any) -> Any:
        return self._combine(other, -1)

    def __rsub__(self, other: Any) -> Any:
        return (-self)._combine(other, 1)

    def __neg__(self) -> Any:
        return self * -1

    def __mul__(self, other: Any) -> Any:
        if not is_integer(other):
            return self._with_float(operator.mul, other)
        if isinstance(other, Count):
            return Count.of(self.ledger, self.tensor() * other.tensor())
        terms = {element: factor * pinned(other) for element, factor in self.terms.items()}
        return self._with(terms, self.offset * pinned(other))

    def __truediv__(self, other: Any) -> Any:
        return self._with_float(operator.truediv, other)

    def __rtruediv__(self, other: Any) -> Any:
        return self._with_float(lambda own, other: other / own, other)

    def __floordiv__(self, other: Any) -> Count | int:
        if isinstance(other, Count):
            # As in `x.numel() // len(x)`.
            element, factor = next(iter(other.terms.items()))
            quotient = self.terms.get(element, 0) // factor
            if quotient and (other * quotient).key == self.key:
                self.ledger.require(other.tensor() != 0, "a count is divided by 0")
                return quotient
        return self._divide(operator.floordiv, other)

    def __mod__(self, other: Any) -> Count:
        return self._divide(operator.mod, other)

    def __bool__(self) -> bool:
        return _Condition(operator.ne, self, 0).decide(sys._getframe(1))

    def __deepcopy__(self, memo: Any = None) -> Count:
        return self

    __radd__ = __add__
    __rmul__ = __mul__
    __copy__ = __deepcopy__
    __int__ = __index__ = __float__ = __hash__ = __repr__ = __str__ = __format__ = refuse_read


def is_integer(x: Any) -> bool:
    return issubclass(type(x), int | Count) or (is_symbolic(x) and x.node.is_int())


class _Condition:
    """A comparison of a count with another, or with a constant."""

    def __init__(self, relation: Callable[[Any, Any], Any], count: Count, other: Count | int):
        self._relation, self._count, self._other = relation, count, other
        count.ledger.expect_use(self, "a comparison of a count")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return bool

    def _tensor(self, outcome: bool) -> Tensor:
        self._count.ledger.use(self)
        other = self._other.tensor() if isinstance(self._other, Count) else self._other
        holds: Tensor = self._relation(self._count.tensor(), other)
        return holds if outcome else ~holds

    def require(self, outcome: bool = True) -> None:
        """A bound that the code asserts becomes the capacity for that count."""
        ledger, relation, other = self._count.ledger, self._relation, self._other
        message = "an assertion on a count has failed"
        slack = {operator.le: 0, operator.lt: 1} if outcome else {operator.gt: 0, operator.ge: 1}
        if relation in slack and not isinstance(other, Count):
            ledger.bound(self._count, other - slack[relation])
            message = f"a count is above the {other - slack[relation]} that is asserted for it"
        ledger.require(self._tensor(outcome), message)

    def decide(self, frame: Any) -> bool:
        """Takes the branch that does not raise, or forks, or takes that for a count above 0."""
        outcome, ledger = needed_outcome(frame), self._count.ledger
        if outcome is not None:
            self.require(outcome)
            return outcome
        if ledger.may_fork:
            ledger.has_forked = True
            return ledger.tracer.decide(self._tensor(True))
        outcome = not isinstance(self._other, Count) and self._relation(1, self._other)
        if isinstance(self._other, Count) or any(
            self._relation(count, self._other) != (outcome == (count > 0))
            for count in (0, 2, sys.maxsize)
        ):
            refuse(f"a branch on other than whether a count is 0 {HOST_READ}")
        ledger.assume(self._tensor(outcome))
        return bool(outcome)

    def __bool__(self) -> bool:
        return self.decide(sys._getframe(1))

    __eq__ = __ne__ = __hash__ = __repr__ = refuse_read


def check(condition: Any, *_: Any) -> None:
    """Stands in for torch._check."""
    if isinstance(condition, _Condition):
        condition.require()
    else:
        _check(condition, *_)


_check = torch._check


def _add_comparisons() -> None:
    def comparison(relation: Callable[[Any, Any], Any]) -> Any:
        def method(self: Count, other: Any) -> Any:
            if other is None or isinstance(other, Tensor):
                return NotImplemented
            if not is_integer(other):
                refuse_read()
            if not isinstance(difference := self - other, Count):
                return relation(difference, 0)
            return _Condition(relation, self, other if isinstance(other, Count) else pinned(other))

        return method

    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        setattr(Count, f"__{name}__", comparison(getattr(operator, name)))


_add_comparisons()


def as_vector(numbers: Sequence[Count | int], device: torch.device) -> Tensor:
    """Neighbouring elements of one read are a slice of it."""
    runs: list[tuple[Read, int, int] | Count | int] = []
    for number in numbers:
        if not isinstance(number, Count) or [*number.terms.values(), number.offset] != [1, 0]:
            runs.append(number)
            continue
        [(read, index)] = number.terms
        if runs and isinstance(last := runs[-1], tuple) and last[::2] == (read, index):
            runs[-1] = read, last[1], index + 1
        else:
            runs.append((read, index, index + 1))

    def compute(run: Any) -> Tensor:
        if isinstance(run, tuple):
            return run[0].values[run[1] : run[2]].to(device)
        if isinstance(run, Count):
            return run.tensor().reshape(1).to(device)
        return torch.full((1,), pinned(run), dtype=torch.int64, device=device)

    return torch.cat([*map(compute, runs)])
