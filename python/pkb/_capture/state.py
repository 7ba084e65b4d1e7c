"""Finds all that a call depends on, starting from the function and its arguments.

The walk follows containers, closures, globals, classes and attributes. For each value it writes the
code that finds and checks it again, and chooses what the trace sees in its place: a fake tensor, a
symbolic number, a barrier, or the value itself. This file walks data, and `definitions` walks code.
"""

import contextlib
import functools
import inspect
import os
import re
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from pkb._capture import holders, kinds, sparse
from pkb._capture.code import Code
from pkb._capture.definitions import Definitions
from pkb._capture.holders import Holder
from pkb._capture.inputs import Inputs, is_dense_tensor
from pkb._capture.mentions import inherited_mentions
from pkb._capture.refusals import Barrier, Environment, barrier
from pkb._capture.triton import is_from_triton, stand_in_for
from pkb._errors import Unsupported

# Each takes some 30 ns of every call.
_MOST_GUARDS = 200_000


class State:
    def __init__(self, code: Code, inputs: Inputs) -> None:
        self.holders: list[Holder] = []
        # The path of each sparse tensor, and the stand-ins for it and for its values.
        self.matrices: list[tuple[str, Tensor, Tensor]] = []
        self.definitions = Definitions(code, self._visit, self.holders)
        self._code = code
        self._inputs = inputs
        # By the id of a real object: itself, its variable and its stand-in.
        self._seen: dict[int, tuple[Any, str, Any]] = {}

    def enter(
        self, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, list[Any], dict[str, Any]]:
        """Walks everything, and returns the stand-ins for these three."""
        code = self._code
        code.require(f"len(args) == {len(args)}", "the number of arguments")
        keys = f"[*kwargs] == {code.constant([*kwargs])}" if kwargs else "not kwargs"
        code.require(keys, "the set of keywords")
        self.definitions.root = inspect.unwrap(getattr(fn, "__func__", fn))
        names = code.unpack("args", len(args))
        positional = [*map(self._visit_argument, args, names, _parameters(fn, len(args)))]
        keywords = {
            key: self._visit_argument(value, code.let(f"kwargs[{code.constant(key)}]"), key)
            for key, value in kwargs.items()
        }
        function = self._visit(fn, code.constant(fn), getattr(fn, "__name__", "self"))
        self.definitions.finish()
        return function, positional, keywords

    def enter_gradients(self) -> None:
        for tensor in self._inputs.tensors[:]:
            if tensor.real.is_leaf:
                path = f"{tensor.path}.grad"
                tensor.fake.grad = self._visit(tensor.real.grad, f"{tensor.name}.grad", path)
                tensor.gradient = tensor.fake.grad

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for holder in self.holders:
                stack.callback(holder.restore)
                holder.lend()
            yield

    def variables(self) -> dict[int, str]:
        """The variable of each object that was there before the call, by its stand-in's id."""
        return {id(stand_in): name for _, name, stand_in in self._seen.values()}

    def _visit_argument(self, value: Any, name: str, path: str) -> Any:
        if type(value) is int:
            return self._inputs.number(value, name, path, is_argument=True)
        return self._visit(value, name, path)

    def _visit(self, value: Any, expression: str, path: str) -> Any:
        """Returns the stand-in for `value`, which `expression` finds on each call."""
        code = self._code
        if len(code.match) > _MOST_GUARDS:
            raise Unsupported(f"it can reach more state than a call can check, such as {path}")
        if isinstance(value, kinds.SINGLETONS):
            code.require_same(expression, value, path)
            return value
        if id(value) in self._seen:
            _, name, stand_in = self._seen[id(value)]
            code.require(f"{expression} is {name}", path)
            return stand_in

        name = expression if re.fullmatch(r"[vc]\d+", expression) else code.let(expression)
        if isinstance(value, float) or type(value) is int:
            return self._inputs.number(value, name, path)
        if isinstance(value, kinds.VALUES):
            code.require_same(f"type({name})", type(value), path)
            code.require_equal(name, value, path)
            return value
        if type(value) is tuple:
            # Whether two equal tuples are one object is an accident.
            code.require(f"type({name}) is tuple", f"the type of {path}")
            return self._visit_items(value, name, path)

        self._seen[id(value)] = (value, name, value)
        stand_in = self._visit_object(value, name, path)
        self._seen[id(value)] = (value, name, stand_in)
        return stand_in

    def _visit_object(self, value: Any, name: str, path: str) -> Any:
        code = self._code
        if is_dense_tensor(value):
            return self._visit_tensor(value, name, path)
        if sparse.is_matrix(value):
            return self._visit_matrix(value, name, path)
        if is_from_triton(value):
            code.require_same(name, value, path)
            return stand_in_for(value, path)
        if self.definitions.covers(value):
            return self.definitions.visit(value, name, path)
        if kinds.is_inert(value) and not kinds.is_plain_object(value):
            code.require_same(name, value, path)
            return value

        code.require_same(f"type({name})", type(value), f"the type of {path}")
        if isinstance(value, types.MethodType | types.BuiltinMethodType):
            return self._visit_method(value, name, path)
        if type(value) is functools.partial:
            function, args, keywords = (
                self._visit(getattr(value, key), f"{name}.{key}", f"{path}.{key}")
                for key in ("func", "args", "keywords")
            )
            # The keywords get their stand-ins only when the trace begins.
            return lambda *more, **named: function(*args, *more, **(keywords | named))
        if isinstance(value, weakref.ref):
            target = self._visit(value(), f"{name}()", path)
            return value if target is value() else lambda: target
        if value is os.environ:
            return Environment(code)
        if isinstance(value, (tuple, *kinds.COLLECTIONS)):
            stand_in = self._visit_items(value, name, path)
            if kinds.is_plain_object(value):
                self._visit_attributes(value, name, path)
            return stand_in
        if kinds.is_plain_object(value) and not isinstance(value, Tensor):
            self._visit_attributes(value, name, path)
            return value
        return barrier(value, path)

    def _visit_tensor(self, value: Tensor, name: str, path: str) -> Tensor:
        tensor = self._inputs.tensor(value, name, path)
        self._seen[id(value)] = (value, name, tensor.fake)
        for key, item in vars(value).items():
            if not key.startswith("_dynamo"):
                entry = f"{name}.__dict__[{self._code.constant(key)}]"
                vars(tensor.fake).setdefault(key, self._visit(item, entry, f"{path}.{key}"))
        tensor.attributes = dict(vars(tensor.fake))
        return tensor.fake

    def _visit_matrix(self, value: Tensor, name: str, path: str) -> Tensor:
        """Its indices and its values are inputs, whose shapes hold the number of its entries."""
        code = self._code
        code.require(f"{code.constant(sparse.is_matrix)}({name})", f"the type of {path}")
        code.require_same(f"type({name})", type(value), f"the type of {path}")
        code.require_equal(f"{name}.shape", value.shape, f"the shape of {path}")
        code.require_same(f"{name}.is_coalesced()", value.is_coalesced(), f"{path}.is_coalesced()")
        indices, values = (
            self._visit(getattr(value, part)(), f"{name}.{part}()", f"{path}.{part}()")
            for part in ("_indices", "_values")
        )
        fake = sparse.stand_in_for_matrix(value, indices, values)
        self.matrices.append((path, fake, values))
        return fake

    def _visit_method(self, value: Any, name: str, path: str) -> Any:
        owner = self._visit(value.__self__, f"{name}.__self__", f"{path}.__self__")
        if type(owner) is Barrier:
            return barrier(value, path)
        if isinstance(value, types.MethodType):
            function = self._visit(value.__func__, f"{name}.__func__", path)
            is_same = owner is value.__self__ and function is value.__func__
            return value if is_same else types.MethodType(function, owner)
        self._code.require_equal(f"{name}.__name__", value.__name__, path)
        return value if owner is value.__self__ else getattr(owner, value.__name__)

    def _visit_items(self, value: Any, name: str, path: str) -> Any:
        code = self._code
        code.require(f"len({name}) == {len(value)}", f"the length of {path}")
        if isinstance(value, dict):
            items = self._visit_entries(value, name, path)
        else:
            paths = (f"{path}[{index}]" for index in range(len(value)))
            items = [*map(self._visit, value, code.unpack(name, len(value)), paths)]
        if isinstance(value, tuple):
            is_same = holders.are_same(items, value)
            return value if is_same else holders.make_tuple(type(value), items)
        holder = holders.Collection(value, name, path)
        holder.stand_ins = items
        self.holders.append(holder)
        return value

    def _visit_entries(self, value: dict[Any, Any], name: str, path: str) -> list[Any]:
        code = self._code
        keys = [*value]
        paths = [f"{path}[{k!r}]" if _is_key(k) else f"{path}[#{n}]" for n, k in enumerate(keys)]
        if not all(map(_is_key, keys)):
            labels = (f"the key of {each}" for each in paths)
            keys = [*map(self._visit, keys, code.unpack(name, len(keys)), labels)]
        elif keys:
            code.require_equal(f"[*{name}]", keys, f"the set of keys of {path}")
        if isinstance(step := dict.get(value, "step"), Tensor):
            self._inputs.counters.add(id(step))
        variables = code.unpack(f"{name}.values()", len(keys))
        items = map(self._visit, [*value.values()], variables, paths)
        return [each for pair in zip(keys, items, strict=True) for each in pair]

    def _visit_attributes(self, value: Any, name: str, path: str) -> None:
        code = self._code
        cls: type = type(value)
        self._visit(cls, code.constant(cls), cls.__name__)
        # The code that a dataclass generates reads its fields.
        inherited = inherited_mentions(cls) | {*getattr(cls, "__dataclass_fields__", ())}
        if cls.__dictoffset__:
            variables = holders.Variables(vars(value), code.let(f"{name}.__dict__"), path)
            count = len(variables.owner)
            code.require(f"len({variables.name}) == {count}", f"the set of attributes of {path}")
            self.definitions.watch(variables, inherited.__contains__)
        if slots := holders.slots(cls):
            self.definitions.visit_fields(value, name, path, slots)


def _is_key(value: Any) -> bool:
    return kinds.is_constant(value) or (type(value) is tuple and all(map(_is_key, value)))


def _parameters(fn: Callable[..., Any], count: int) -> list[str]:
    """What to call the positional arguments in a message."""
    try:
        parameters = inspect.signature(getattr(fn, "forward", fn)).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        names = []
    return [*names, *(f"args[{index}]" for index in range(len(names), count))][:count]
