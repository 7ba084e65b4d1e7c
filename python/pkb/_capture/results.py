"""Writes the code that rebuilds what a traced call returned, and repeats its changes of state."""

import collections
import copy
import types
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from pkb._capture import holders, kinds
from pkb._capture.code import Code, listed
from pkb._capture.counted import Calls, Count
from pkb._capture.inputs import Input
from pkb._capture.numbers import is_symbolic
from pkb._capture.origins import is_library_class
from pkb._capture.recorder import Layout
from pkb._capture.sparse import is_untouched
from pkb._capture.state import State
from pkb._errors import Unsupported


@dataclass(eq=False)
class Wanted:
    """A tensor that the call made, and the variable that is to hold it."""

    name: str
    layout: Layout
    fake: Tensor


class Results:
    """Must be used while the state still holds its stand-ins."""

    def __init__(self, code: Code, state: State, calls: Calls | None) -> None:
        self.wanted: list[Wanted] = []
        # The end of a call, which finds each wanted tensor in its variable.
        self.lines: list[str] = []
        self._code = code
        self._state = state
        self._calls = calls
        self._names = state.variables()
        self._described: list[Any] = []

    def describe(self, value: Any) -> str:
        """Returns an expression for `value`. Objects that were one stay one."""
        if is_symbolic(value) and value.node.tensor is not None:
            return self._assign(f"{self.want(value.node.tensor.clone())}.item()")
        if is_symbolic(value):
            return str(value.node.name) if value.node.code else self.describe(value.node.value)
        if id(value) not in self._names:
            self._described.append(value)
            self._names[id(value)] = self._build(value)
        return self._names[id(value)]

    def repeat_changes(self, changed: list[holders.Holder], inputs: list[Input]) -> None:
        for holder in changed:
            lines = holder.replay(self._code, self.describe)
            self.lines += lines
        for tensor in inputs:
            fake = tensor.fake
            if Layout.of(fake) != tensor.layout:
                data = self.want(fake, is_data=True)
                self.lines.append(f"{tensor.name}.data = {data}")
            if fake.is_leaf and fake.grad is not tensor.gradient:
                gradient = self.describe(fake.grad)
                self.lines.append(f"{tensor.name}.grad = {gradient}")
            if fake._backward_hooks or self._has_new_attributes(fake, tensor.attributes):
                raise Unsupported(f"it sets an attribute or a hook on the tensor {tensor.path}")
        for path, fake, values in self._state.matrices:
            if not is_untouched(fake, values) or self._has_new_attributes(fake, {}):
                raise Unsupported(f"it changes the sparse tensor {path}")

    def _has_new_attributes(self, fake: Tensor, old: dict[str, Any]) -> bool:
        named = self._state.definitions.attributes & vars(fake).keys() - _OF_FAKES
        return any(vars(fake)[key] is not old.get(key, holders.ABSENT) for key in named)

    def _build(self, value: Any) -> str:
        code, cls = self._code, type(value)
        if cls is Count:
            return self._assign(f"{self.want(value.tensor())}.item()")
        if cls is torch.Size and any(isinstance(size, Count) for size in value):
            return self._assign(f"{code.constant(cls)}([{listed(map(self.describe, value))}])")
        if value is holders.ABSENT or kinds.is_constant(value):
            return code.constant(value)
        if cls is FakeTensor:
            return self._build_tensor(value)
        if isinstance(value, tuple):
            items = f"({listed(map(self.describe, value))})"
            if cls is not tuple:
                items = f"{code.constant(holders.make_tuple)}({code.constant(cls)}, {items})"
            return self._assign(items)
        if cls is types.MethodType:
            function, owner = self.describe(value.__func__), self.describe(value.__self__)
            return self._assign(f"{code.constant(cls)}({function}, {owner})")
        if cls in (*kinds.COLLECTIONS, collections.OrderedDict) or kinds.is_plain_object(value):
            return self._build_object(value)
        if cls is collections.defaultdict and isinstance(value.default_factory, type):
            return self._build_object(value)
        if isinstance(value, type) and is_library_class(value):
            return code.constant(value)
        if isinstance(value, torch.layout | torch.memory_format):
            return code.constant(value)
        raise Unsupported(f"it returns or keeps a new {cls.__name__}, which pkb cannot rebuild")

    def _build_tensor(self, fake: Tensor) -> str:
        if self._has_new_attributes(fake, {}):
            raise Unsupported("it returns or keeps a tensor that has attributes of its own")
        name = self._names[id(fake)] = self.want(fake)
        if self._calls and (extent := self._calls.extents.of(fake)):
            self._calls.extents.pad_gradient(fake)
            rows = self.describe(extent.count)
            self.lines.append(f"{name} = {name}[{':, ' * extent.axis}:{rows}]")
        if isinstance(fake, torch.nn.Parameter):
            self.lines.append(f"{name} = {self._code.constant(torch.nn.Parameter)}({name}, False)")
        if fake.is_leaf and fake.requires_grad:
            self.lines.append(f"{name}.requires_grad_()")
        if fake.is_leaf and fake.grad is not None:
            gradient = self.describe(fake.grad)
            self.lines.append(f"{name}.grad = {gradient}")
        return name

    def _build_object(self, value: Any) -> str:
        code, cls = self._code, type(value)
        is_collection = isinstance(value, kinds.COLLECTIONS)
        if is_collection and is_library_class(cls):
            # A copy keeps a deque's limit and a defaultdict's factory.
            empty = holders.refill(copy.copy(value), [])
            name = self._assign(f"{code.constant(empty)}.copy()")
        else:
            base = next(
                base for base in cls.__mro__ if "__new__" in vars(base) and is_library_class(base)
            )
            name = self._assign(f"{code.constant(base.__new__)}({code.constant(cls)})")
        self._names[id(value)] = name
        if is_collection:
            items = listed(map(self.describe, holders.contents(value)))
            self.lines.append(f"{code.constant(holders.refill)}({name}, [{items}])")
        fields = holders.Fields(value, name, "", holders.slots(cls)).read()
        for key, item in (getattr(value, "__dict__", {}) | fields).items():
            arguments = f"{name}, {code.constant(key)}, {self.describe(item)}"
            self.lines.append(f"{code.constant(object.__setattr__)}({arguments})")
        return name

    def want(self, fake: Tensor, is_data: bool = False) -> str:
        """Returns the variable for a new result of the graph."""
        name = self._code.local()
        self.wanted.append(Wanted(name, Layout.of(fake), fake.detach() if is_data else fake))
        return name

    def _assign(self, expression: str) -> str:
        name = self._code.local()
        self.lines.append(f"{name} = {expression}")
        return name


# The attributes that every fake tensor has.
_OF_FAKES = {"constant", "fake_device", "fake_mode", "real_tensor", "pytype", "dispatch_keys"}
