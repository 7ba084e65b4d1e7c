"""Sorts Python values by how a trace can follow them."""

import argparse
import collections
import contextlib
import enum
import functools
import numbers
import operator
import re
import threading
import types
from typing import Any

import torch
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.nn.parallel import DistributedDataParallel

from pkb._capture.numbers import is_symbolic
from pkb._capture.origins import is_library_class
from pkb._capture.refusals import is_pure

SINGLETONS = (type(None), bool, type(...), torch.dtype, enum.Enum)
VALUES = (str, bytes, numbers.Number, range, slice, frozenset, torch.device, torch.Size)
COLLECTIONS = (list, dict, set, collections.deque)
C_FUNCTIONS = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
CACHED_FUNCTION = type(functools.cache(abs))
# Objects that only pass calls on, with the attributes that say where to.
WRAPPERS: dict[type, tuple[str, ...]] = {
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools.partialmethod: ("func",),
}

# The classes of libraries whose objects keep all their state in attributes.
_TRANSPARENT = (
    torch.nn.Module,
    torch.optim.Optimizer,
    torch.optim.lr_scheduler.LRScheduler,
    torch.amp.GradScaler,
    torch.distributions.Distribution,
    types.SimpleNamespace,
    argparse.Namespace,
    collections.UserDict,
)
_STATELESS = (
    re.Pattern,
    contextlib.nullcontext,
    operator.itemgetter,
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    types.GenericAlias,
    types.UnionType,
    type(threading.Lock()),
    type(threading.RLock()),
    type(vars(collections.namedtuple("Pair", "first"))["first"]),
)
# These keep tensors or hooks in C++.
_NATIVE_MODULES = (torch.jit.ScriptModule, DistributedDataParallel, FullyShardedDataParallel)
_STATEFUL = (torch.Generator, torch.Stream, torch.cuda.Event, torch.UntypedStorage, torch.nn.Module)


def is_constant(value: Any) -> bool:
    """Whether `value` is immutable and holds no tensor."""
    return issubclass(type(value), SINGLETONS + VALUES) and not is_symbolic(value)


def is_plain_object(value: Any) -> bool:
    """Whether all the state of `value` is in its attributes and, if it is a collection, items."""
    cls = type(value)
    if issubclass(cls, _TRANSPARENT):
        return not issubclass(cls, _NATIVE_MODULES)
    return not is_library_class(cls) and not any(map(_hides_state, cls.__mro__))


def _hides_state(cls: type) -> bool:
    if is_library_class(cls):
        return not is_pure(cls.__module__)
    # A class that is written in C has its own allocator.
    is_native = isinstance(vars(cls).get("__new__"), C_FUNCTIONS)
    return is_native or type(cls).__name__ == "pybind11_type"


def is_inert(value: Any) -> bool:
    """Whether `value` is a library's object that never changes, such as a group or an op."""
    cls = type(value)
    package = cls.__module__.partition(".")[0]
    if package == "torch":
        is_data = cls.__module__.startswith(("torch.utils.data", "torch.utils.tensorboard"))
        is_work = issubclass(cls, torch.distributed.Work)
        return not (is_data or is_work or issubclass(cls, (*_STATEFUL, torch.Tensor)))
    if package == "numpy":
        return callable(value) or cls.__name__.endswith("DType")
    return cls is object or package in ("typing", "__future__") or issubclass(cls, _STATELESS)
