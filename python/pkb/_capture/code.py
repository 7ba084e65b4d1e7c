"""Generates the two flat functions that a warm call consists of."""

import itertools
import math
import numbers
import re
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch

# Returns the values that a call needs, or else a phrase for what has changed since the trace.
Match = Callable[[Any, tuple[Any, ...], dict[str, Any]], tuple[Any, ...] | str]

# The constants that `share` knows by their values. The collections among them never change.
_PLAIN = (str, bytes, numbers.Number, torch.Size, torch.device, list, dict, set, deque)


class Code:
    """`match` checks that a trace holds for a call, and `call` then runs its program.

    Whatever comes from the user, even a key or the name of an attribute, enters the text only as
    the name of a constant.
    """

    def __init__(self) -> None:
        self.match: list[str] = []
        self.call: list[str] = []
        self._constants: dict[str, Any] = {}
        self._serials = itertools.count()
        self._locals = itertools.count()
        self._shared: dict[Hashable, int] | None = None

    def share(self, serials: dict[Hashable, int]) -> None:
        """From here on, all code that shares `serials` has one name for one thing."""
        serials.setdefault(None, next(self._serials))
        self._shared = serials

    def absorb(self, other: "Code") -> None:
        """Takes the guards of code that was the same as this until they began to share."""
        self._constants = other._constants | self._constants
        known = {*self.match}
        self.match += [line for line in other.match if line not in known]

    def _serial(self, key: Hashable) -> int:
        if self._shared is None:
            return next(self._serials)
        return self._shared.setdefault(key, self._shared[None] + len(self._shared))

    def constant(self, value: Any) -> str:
        is_plain = self._shared is not None and isinstance(value, _PLAIN)
        name = f"c{self._serial((type(value), repr(value)) if is_plain else id(value))}"
        self._constants[name] = value
        return name

    def let(self, expression: str) -> str:
        """Evaluates this in `match`, and returns a variable that `call` may use too."""
        [name] = self.unpack(f"{expression},", 1)
        return name

    def unpack(self, expression: str, count: int) -> list[str]:
        names = [f"v{self._serial((expression, n))}" for n in range(count)]
        if names:
            self.match.append(f"{listed(names)} = {expression}")
        return names

    def require(self, condition: str, what: str) -> None:
        self.match.append(f"if not ({condition}): return {self.constant(what)}")

    def require_same(self, expression: str, value: Any, what: str) -> None:
        self.require(f"{expression} is {self.constant(value)}", what)

    def require_equal(self, expression: str, value: Any, what: str) -> None:
        if isinstance(value, float) and (value == 0 or math.isnan(value)):
            # These two compare equal to another number, or not even to themselves.
            expression, value = f"repr({expression})", repr(value)
        self.require(f"{expression} == {self.constant(value)}", what)

    def local(self) -> str:
        """Returns a new variable of `call`."""
        return f"r{next(self._locals)}"

    def define(self) -> tuple[Match, Callable[..., Any]]:
        """`call` takes the program's function, the backward function, and what `match` gave."""
        shared = listed(dict.fromkeys(re.findall(r"\bv\d+\b", "\n".join(self.call))))
        lines = [
            "def match(fn, args, kwargs):",
            "    try:",
            *(f"        {line}" for line in self.match),
            f"        return ({shared})",
            "    except Exception:",
            "        return 'the structure of its arguments or state'",
            "def call(run, backward, found):",
            f"    ({shared}) = found",
            *(f"    {line}" for line in self.call),
        ]
        namespace = {**self._constants, "__name__": __name__}
        exec(compile("\n".join(lines), "<pkb>", "exec"), namespace)
        return namespace["match"], namespace["call"]


def listed(names: Iterable[str]) -> str:
    """The inside of a tuple, a list or a call, for any number of items."""
    return "".join(f"{name}, " for name in names)
