"""Stops a trace at whatever a graph could not repeat, before it has any effect."""

import builtins
import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, NoReturn
from unittest import mock

import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensor

from pkb._capture.code import Code
from pkb._capture.origins import current_line, is_library
from pkb._errors import Unsupported

# The libraries whose functions give the same result each time, and do nothing besides.
_PURE = """
    __future__ abc bisect builtins cmath collections contextlib copy dataclasses decimal einops enum
    fractions functools heapq inspect itertools json math numbers numpy operator pkb re statistics
    string struct torch types typing typing_extensions weakref
"""

HOST_READ = "reads a tensor's value on the host"
VARIES = "depends on a tensor's values"
_RESEEDS = "sets the state of the random generator"
_BLOCKS = "makes the host wait for the GPU"
_WAITS = "orders work among CUDA streams"

# What no code may call during a trace.
_FORBIDDEN: list[tuple[Any, str, str]] = [
    (FakeTensor, "tolist numpy __array__ __dlpack__", HOST_READ),
    (torch, "manual_seed seed", _RESEEDS),
    (torch.random, "manual_seed seed", _RESEEDS),
    (torch.cuda, "manual_seed manual_seed_all", _RESEEDS),
    (torch.cuda, "synchronize", _BLOCKS),
    (torch.cuda.Stream, "synchronize", _BLOCKS),
    (torch.cuda.Stream, "wait_event wait_stream", _WAITS),
    (torch.cuda.Event, "record synchronize wait", _WAITS),
    (torch.cuda.StreamContext, "__init__", _WAITS),
    (torch, "save load", "uses a file"),
    (dist.distributed_c10d, "_object_to_tensor _tensor_to_object", "sends Python objects"),
]
# What libraries call for their own ends, and only the user's code may not.
_FORBIDDEN_TO_USERS: list[tuple[Any, str, str]] = [
    (builtins, "print input open", "would happen on the first call only"),
    (FakeTensor, "__repr__ __format__", HOST_READ),
    (FakeTensor, "data_ptr untyped_storage", "takes a tensor's address"),
    (torch, "set_rng_state", _RESEEDS),
    (torch.cuda, "set_rng_state", _RESEEDS),
    (dist, "init_process_group destroy_process_group", "changes the process groups"),
]

# The refusals of the current trace, which stand even if the user's code catches them.
_raised: list[Unsupported] = []


def refuse(cause: str) -> NoReturn:
    _raised.append(Unsupported(cause, current_line()))
    raise _raised[-1]


def may_be_for_counts(reason: Unsupported) -> bool:
    """Whether a trace that follows counts could get past it."""
    return reason.cause.endswith((HOST_READ, VARIES, _BLOCKS))


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    """Within this, calls with effects outside the graph raise Unsupported."""
    with contextlib.ExitStack() as stack:
        for table, for_all in ((_FORBIDDEN, True), (_FORBIDDEN_TO_USERS, False)):
            for owner, names, why in table:
                for name in names.split():
                    check = _checked(getattr(owner, name), _cause(owner, name, why), for_all)
                    stack.enter_context(mock.patch.object(owner, name, check))
        # Fake tensors log a stack trace for each op that raises.
        logger = logging.getLogger(FakeTensor.__module__)
        stack.enter_context(mock.patch.object(logger, "disabled", True))
        try:
            yield
        finally:
            refusals = _raised[:]
            _raised.clear()
            if refusals:
                raise refusals[0]


def _cause(owner: Any, name: str, why: str) -> str:
    if name.startswith("_"):
        return f"it {why}"
    return f"{'.' if isinstance(owner, type) else ''}{name}() {why}"


def _checked(function: Callable[..., Any], cause: str, for_all: bool) -> Callable[..., Any]:
    def check(*args: Any, **kwargs: Any) -> Any:
        if for_all or not is_library(sys._getframe(1).f_globals):
            refuse(cause)
        return function(*args, **kwargs)

    return check


def is_pure(module: str | None) -> bool:
    name = (module or "builtins").lstrip("_") if module != "__future__" else module
    return name.partition(".")[0] in _PURE.split() and not name.startswith("numpy.random")


def is_forbidden(function: Any) -> bool:
    """Whether `refusing` stops this function, when it is called through its module."""
    name = getattr(function, "__name__", "")
    return any(
        name in names.split() and getattr(owner, name) is function
        for owner, names, _ in (*_FORBIDDEN, *_FORBIDDEN_TO_USERS)
    )


class Barrier:
    """Stands in for an object that a trace cannot follow. To have it around does no harm."""

    def __init__(self, cause: str) -> None:
        object.__setattr__(self, "cause", cause)

    def __getattribute__(self, name: str) -> Any:
        refuse(object.__getattribute__(self, "cause"))


_USES = """
    setattr call getitem setitem len iter next contains bool int float index eq ne lt le gt ge enter
    exit repr format add radd sub rsub mul rmul truediv rtruediv matmul rmatmul neg
"""
for _name in _USES.split():
    setattr(Barrier, f"__{_name}__", lambda self, *args, **kwargs: self.cause)


def barrier(value: Any, path: str) -> Any:
    """A stand-in for `value` that says what it is."""
    if isinstance(value, ModuleType):
        what = f"the module {value.__name__}"
    elif type(value).__module__.startswith("triton"):
        what = f"{path}, Triton's {type(value).__name__}"
    elif hasattr(value, "__name__"):
        what = f"{path}()"
    else:
        what = f"{path}, of type {type(value).__name__}"
    return Barrier(f"it uses {what}, whose state and effects pkb cannot follow")


class Facade:
    """Stands in for a module of which only some members can be followed."""

    def __init__(self, rest: Any, **members: Any) -> None:
        vars(self).update(members, _rest=rest)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rest, name)


class Environment(Mapping[str, str]):
    """Stands in for os.environ, and guards the variables that are read."""

    def __init__(self, code: Code) -> None:
        self._code = code

    def __getitem__(self, key: str) -> str:
        read = f"{self._code.constant(os.getenv)}({self._code.constant(key)})"
        self._code.require_equal(read, os.getenv(key), f"the environment variable {key}")
        return os.environ[key]

    def __iter__(self) -> Iterator[str]:
        refuse("it reads the whole environment")

    def __len__(self) -> int:
        refuse("it reads the whole environment")
