"""The mutable objects that a function can reach.

While it is traced they hold stand-ins for their tensors and numbers. Afterwards they get their own
contents back, and what the function did to them becomes code that does the same on each call.
"""

import inspect
import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pkb._capture.code import Code, listed
from pkb._errors import Unsupported

ABSENT: Any = object()


class Holder(ABC):
    def __init__(self, owner: Any, name: str, path: str) -> None:
        self.owner = owner
        # The owner's variable in the generated code.
        self.name = name
        self.path = path

    @abstractmethod
    def lend(self) -> None:
        """Puts the stand-ins in."""

    @abstractmethod
    def restore(self) -> None: ...

    @abstractmethod
    def changes(self) -> list[Any]:
        """Returns what has been written since `lend`, or nothing if all is as it was."""

    @abstractmethod
    def replay(self, code: Code, describe: Callable[[Any], str]) -> list[str]:
        """Returns the lines that make the changes."""


class Collection(Holder):
    """A list, a deque, a set or a dict."""

    def __init__(self, owner: Any, name: str, path: str) -> None:
        super().__init__(owner, name, path)
        self.real = contents(owner)
        self.stand_ins = self.real

    def lend(self) -> None:
        self._hold(self.stand_ins)
        # A set orders its members anew.
        self.stand_ins = contents(self.owner)

    def restore(self) -> None:
        self._hold(self.real)

    def changes(self) -> list[Any]:
        now = contents(self.owner)
        return [] if are_same(now, self.stand_ins) else [self.owner, *now]

    def replay(self, code: Code, describe: Callable[[Any], str]) -> list[str]:
        now = contents(self.owner)
        if isinstance(self.owner, list | deque) and len(now) != len(self.real):
            # The next call would find another length, and so would each one after it.
            raise Unsupported(f"it changes the length of the list {self.path}")
        return [f"{code.constant(refill)}({self.name}, [{listed(map(describe, now))}])"]

    def _hold(self, items: list[Any]) -> None:
        if not are_same(contents(self.owner), items):
            refill(self.owner, items)


class Namespace(Holder):
    """Names and their values, of which only those that some code mentions are looked at."""

    def __init__(self, owner: Any, name: str, path: str) -> None:
        super().__init__(owner, name, path)
        self.stand_ins: dict[str, Any] = {}
        self._real: dict[str, Any] = {}

    @abstractmethod
    def read(self) -> dict[str, Any]: ...

    @abstractmethod
    def access(self, key: str) -> str:
        """The expression for an entry, given that for its key."""

    @staticmethod
    @abstractmethod
    def write(owner: Any, key: str, value: Any) -> None:
        """Deletes the entry if `value` is ABSENT."""

    def lend(self) -> None:
        self._real = self.read()
        self._hold(self._real | self.stand_ins)

    def restore(self) -> None:
        self._hold(self._real)

    def changes(self) -> list[Any]:
        return [*self._writes().values()]

    def replay(self, code: Code, describe: Callable[[Any], str]) -> list[str]:
        write = code.constant(self.write)
        return [
            f"{write}({self.name}, {code.constant(key)}, {describe(value)})"
            for key, value in self._writes().items()
        ]

    def _writes(self) -> dict[str, Any]:
        return _difference(self._real | self.stand_ins, self.read())

    def _hold(self, entries: dict[str, Any]) -> None:
        for key, value in _difference(self.read(), entries).items():
            self.write(self.owner, key, value)


class Variables(Namespace):
    """The __dict__ of an object."""

    def read(self) -> dict[str, Any]:
        return dict(self.owner)

    def access(self, key: str) -> str:
        return f"{self.name}[{key}]"

    @staticmethod
    def write(owner: Any, key: str, value: Any) -> None:
        if value is ABSENT:
            owner.pop(key, None)
        else:
            owner[key] = value


class Globals(Variables):
    """Those of a module. Other threads may be using the entries that the function does not."""

    def __init__(self, owner: Any, name: str, path: str) -> None:
        super().__init__(owner, name, path)
        self.keys: set[str] = set()

    def read(self) -> dict[str, Any]:
        return {key: self.owner[key] for key in self.keys if key in self.owner}


class Fields(Namespace):
    """Attributes that no __dict__ holds: slots, the value of a cell, a function's defaults."""

    def __init__(self, owner: Any, name: str, path: str, keys: Iterable[str]) -> None:
        super().__init__(owner, name, path)
        self._keys = tuple(keys)

    def read(self) -> dict[str, Any]:
        entries = {key: field(self.owner, key) for key in self._keys}
        return {key: value for key, value in entries.items() if value is not ABSENT}

    def access(self, key: str) -> str:
        return f"getattr({self.name}, {key})"

    @staticmethod
    def write(owner: Any, key: str, value: Any) -> None:
        # The base class passes by the checks of a frozen dataclass.
        base: Any = type if isinstance(owner, type) else object
        if value is ABSENT:
            base.__delattr__(owner, key)
        else:
            base.__setattr__(owner, key, value)


class ClassVariables(Namespace):
    def read(self) -> dict[str, Any]:
        # Python and the copy module note these on a class when they first need them.
        caches = ("__annotations__", "__slotnames__")
        return {key: value for key, value in vars(self.owner).items() if key not in caches}

    def access(self, key: str) -> str:
        return f"{self.name}.__dict__[{key}]"

    write = staticmethod(Fields.write)


def slots(cls: type) -> list[str]:
    members = (vars(base).items() for base in cls.__mro__ if "__slots__" in vars(base))
    return [key for each in members for key, member in each if inspect.ismemberdescriptor(member)]


def field(owner: Any, key: str) -> Any:
    try:
        return object.__getattribute__(owner, key)
    except (AttributeError, ValueError):
        return ABSENT


def _difference(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    values = {key: new.get(key, ABSENT) for key in (*old, *new)}
    return {key: value for key, value in values.items() if value is not old.get(key, ABSENT)}


def are_same(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))


def contents(collection: Any) -> list[Any]:
    """The items in order. For a dict, keys and values alternate."""
    if isinstance(collection, dict):
        return [*itertools.chain.from_iterable(collection.items())]
    return [*collection]


def refill(collection: Any, items: list[Any]) -> Any:
    """The inverse of `contents`."""
    collection.clear()
    if isinstance(collection, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            collection[key] = value
    elif isinstance(collection, set):
        collection.update(items)
    else:
        collection.extend(items)
    return collection


def make_tuple(cls: Any, items: Iterable[Any]) -> Any:
    """Also makes a named tuple, a torch.Size, or the result of an op such as torch.max."""
    return tuple.__new__(cls, items) if hasattr(cls, "_fields") else cls(items)
