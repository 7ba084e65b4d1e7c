"""Walks functions, classes and modules for `state`, and the namespaces that their code reads."""

import importlib
import math
import os
import types
from collections.abc import Callable, Iterable
from typing import Any

import torch

from pkb._capture import holders, kinds, numbers
from pkb._capture.code import Code
from pkb._capture.holders import Holder, Namespace
from pkb._capture.mentions import LIFE_CYCLE, inherited_mentions, mentions
from pkb._capture.objects import STAND_INS
from pkb._capture.origins import is_library, is_library_class
from pkb._capture.refusals import (
    Barrier,
    Environment,
    Facade,
    barrier,
    is_forbidden,
    is_pure,
    refuse,
)
from pkb._errors import Unsupported

Visit = Callable[[Any, str, str], Any]

_TENSOR_TYPES = ("Tensor", ".Tensor", "Parameter", ".Parameter")


class Definitions:
    def __init__(self, code: Code, visit: Visit, found: list[Holder]) -> None:
        # The function that is being compiled, without its decorators.
        self.root: Any = None
        # The attributes that the user's code names.
        self.attributes: set[str] = set()
        self.compares_types = self.compares_tensor_types = False
        self._code = code
        self._visit = visit
        self._holders = found
        self._reflects = False
        self._uses_numpy = False
        self._globals: dict[int, holders.Globals] = {}
        self._classes: set[type] = set()
        # Namespaces of which code that is found later may name more, each with a test for the
        # entries that matter in any case.
        self._watched: list[tuple[Namespace, Callable[[str], bool]]] = []

    @staticmethod
    def covers(value: Any) -> bool:
        if isinstance(value, types.BuiltinFunctionType):
            return value.__self__ is None or isinstance(value.__self__, types.ModuleType | type)
        classes = (types.FunctionType, types.ModuleType, type, kinds.CACHED_FUNCTION)
        if _script_source(value):
            return True
        return isinstance(value, (*classes, *kinds.C_FUNCTIONS)) or bool(_wrapped(value))

    def visit(self, value: Any, name: str, path: str) -> Any:
        if isinstance(value, types.FunctionType) and not is_library(value.__globals__):
            self._visit_function(value, name, path)
            return value
        self._code.require_same(name, value, path)
        if isinstance(value, types.ModuleType):
            return self._visit_module(value, path)
        if isinstance(value, kinds.CACHED_FUNCTION):
            return _uncached(self._visit_fixed(value.__wrapped__, path), path)
        if source := _script_source(value):
            return self._visit_fixed(source, path)
        if isinstance(value, type) and not is_library_class(value):
            self._visit_class(value)
        elif keys := _wrapped(value):
            for key in keys:
                self._visit_fixed(getattr(value, key), path)
        else:
            return self._visit_library_function(value, path)
        return value

    def watch(self, namespace: Namespace, matters: Callable[[str], bool]) -> None:
        self._holders.append(namespace)
        self._watched.append((namespace, matters))

    def visit_fields(self, owner: Any, name: str, path: str, keys: Iterable[str]) -> None:
        fields = holders.Fields(owner, name, path, keys)
        self._holders.append(fields)
        entries = fields.read()
        for key in keys:
            if key in entries:
                self._visit_entry(fields, key, entries[key])
            else:
                self._code.require(f"not hasattr({name}, {self._code.constant(key)})", path)

    def finish(self) -> None:
        """Visits what is named in the watched namespaces, until that brings no more names."""
        is_growing = True
        while is_growing:
            is_growing = False
            for namespace, matters in self._watched:
                if isinstance(namespace, holders.Globals):
                    namespace.keys |= {*namespace.owner} if self._reflects else self.attributes
                for key, value in namespace.read().items():
                    is_named = key in self.attributes or (self._reflects and key[:2] != "__")
                    if key not in namespace.stand_ins and (is_named or matters(key)):
                        self._visit_entry(namespace, key, value)
                        is_growing = True

    def shadow_builtins(self) -> None:
        # NumPy would take our `float` for the type of an array of objects.
        names = ("len", "min", "max") if self._uses_numpy else numbers.BUILTINS
        for namespace in self._globals.values():
            for key in namespace.keys.intersection(names).difference(namespace.owner):
                namespace.stand_ins[key] = numbers.BUILTINS[key]

    def _visit_entry(self, namespace: Namespace, key: str, value: Any) -> None:
        namespace.stand_ins[key] = value
        path = key if isinstance(namespace, holders.Globals) else f"{namespace.path}.{key}"
        path = path.removesuffix(".cell_contents")
        entry = namespace.access(self._code.constant(key))
        namespace.stand_ins[key] = self._visit(value, entry, path)

    def _visit_fixed(self, value: Any, path: str) -> Any:
        """Visits what a guard on its owner vouches for."""
        return None if value is None else self._visit(value, self._code.constant(value), path)

    def _visit_function(self, function: types.FunctionType, name: str, path: str) -> None:
        """Guards its parts and not its identity, since a caller may make it anew for each call."""
        code, found = self._code, mentions(function.__code__)
        code.require_same(f"type({name})", types.FunctionType, path)
        code.require_same(f"{name}.__code__", function.__code__, path)
        self.attributes |= found.attributes
        self.compares_types |= not found.compared_types.isdisjoint(("float", "int", "bool"))
        self.compares_tensor_types |= not found.compared_types.isdisjoint(_TENSOR_TYPES)
        self._reflects |= found.reflects

        if found.globals:
            code.require_same(f"{name}.__globals__", function.__globals__, path)
            self._visit_globals(function.__globals__, found.globals, path)
        for module in sorted(found.imports):
            self._visit_import(module, function.__globals__.get("__package__"), path)
        cells = function.__closure__ or ()
        variables = code.unpack(f"{name}.__closure__", len(cells))
        for cell, variable, key in zip(
            cells, variables, function.__code__.co_freevars, strict=True
        ):
            self._visit_cell(cell, variable, key)
        self._visit_defaults(function, name, path)
        if vars(function).keys() - {"__wrapped__"}:
            attributes = holders.Variables(vars(function), code.let(f"{name}.__dict__"), path)
            self.watch(attributes, lambda key: False)

    def _visit_cell(self, cell: types.CellType, name: str, path: str) -> None:
        same = next((h for h in self._holders if h.owner is cell), None)
        if same:
            self._code.require(f"{name} is {same.name}", path)
            return
        fields = holders.Fields(cell, name, path, ["cell_contents"])
        self._holders.append(fields)
        for key, value in fields.read().items():
            self._visit_entry(fields, key, value)

    def _visit_defaults(self, function: types.FunctionType, name: str, path: str) -> None:
        for key in ("__defaults__", "__kwdefaults__"):
            if not (defaults := getattr(function, key)):
                continue
            values = defaults.values() if isinstance(defaults, dict) else defaults
            # A helper's default is as good as a literal, but a caller may soon override the root's.
            if function is not self.root and all(map(kinds.is_constant, values)):
                copy = defaults.copy() if isinstance(defaults, dict) else defaults
                self._code.require_equal(f"{name}.{key}", copy, f"a default of {path}")
            else:
                self.visit_fields(function, name, path, [key])

    def _namespace_of(self, variables: dict[str, Any]) -> holders.Globals:
        if id(variables) not in self._globals:
            namespace = holders.Globals(variables, self._code.constant(variables), "")
            self._globals[id(variables)] = namespace
            self._holders.append(namespace)
        return self._globals[id(variables)]

    def _visit_globals(self, variables: dict[str, Any], names: set[str], path: str) -> None:
        if hidden := names.intersection(("eval", "exec", "globals", "__import__")):
            raise Unsupported(f"{path} uses {min(hidden)}(), which hides what it depends on")
        namespace = self._namespace_of(variables)
        namespace.keys |= names
        for key in sorted(names):
            if key in variables and key not in namespace.stand_ins:
                self._visit_entry(namespace, key, variables[key])

    def _visit_import(self, name: str, package: str | None, path: str) -> None:
        try:
            module = importlib.import_module(name, package)
        except ImportError:
            return
        # An import within a function finds the real module, whatever stands in for it.
        stand_in = self._visit_fixed(module, name)
        is_numpy = name == "numpy" and "random" not in self.attributes
        if stand_in is not module and not is_numpy:
            raise Unsupported(f"{path} imports {name}, whose state and effects pkb cannot follow")

    def _visit_module(self, module: types.ModuleType, path: str) -> Any:
        if module is os:
            environment = Environment(self._code)
            return Facade(barrier(module, path), environ=environment, getenv=environment.get)
        if not is_library(vars(module)):
            self._watched.append((self._namespace_of(vars(module)), lambda key: False))
        elif module.__name__ == "numpy":
            self._uses_numpy = True
            return Facade(module, random=barrier(module.random, path))
        elif not is_pure(module.__name__):
            return barrier(module, path)
        return module

    def _visit_class(self, cls: type) -> None:
        # A class that the code names may be instantiated, but that of an object need not be.
        is_function = issubclass(cls, torch.autograd.Function)
        inherited = inherited_mentions(cls)

        def matters(key: str) -> bool:
            if key in LIFE_CYCLE:
                return any(cls.__name__ in each.keys for each in self._globals.values())
            if key.startswith("__"):
                return isinstance(vars(cls)[key], types.FunctionType)
            return key in inherited or (is_function and not key.startswith("_"))

        self.watch(holders.ClassVariables(cls, self._code.constant(cls), cls.__name__), matters)
        for base in cls.__bases__:
            if not is_library_class(base):
                self._visit_fixed(base, base.__name__)

    def _visit_library_function(self, function: Any, path: str) -> Any:
        """Also takes a library's class."""
        if isinstance(function, types.FunctionType) and function in STAND_INS:
            return STAND_INS[function]
        owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
        module = (owner if isinstance(owner, type) else function).__module__
        if isinstance(function, types.FunctionType):
            # What a decorator returns claims the module of the function that it wraps.
            module = function.__globals__["__name__"]
            for cell in function.__closure__ or ():
                inner = holders.field(cell, "cell_contents")
                if _is_users(inner) and type(self._visit_fixed(inner, path)) is Barrier:
                    return barrier(function, path)
        if not is_pure(module) or is_forbidden(function):
            return barrier(function, path)
        return numbers.MATH[function.__name__] if owner is math else function


def _wrapped(value: Any) -> tuple[str, ...]:
    is_compiled = type(value).__module__ == "pkb._compiled"
    return ("_fn",) if is_compiled else kinds.WRAPPERS.get(type(value), ())


def _script_source(value: Any) -> Any:
    """The Python behind TorchScript, which once it has run may hold kernels that no trace sees."""
    is_script = type(value).__name__ == "ScriptFunction"
    return getattr(value, "_torchdynamo_inline", None) if is_script else None


def _is_users(value: Any) -> bool:
    """Whether something that a library's closure holds may lead to the user's code."""
    if isinstance(value, types.MethodType):
        return _is_users(value.__func__) or kinds.is_plain_object(value.__self__)
    if isinstance(value, types.FunctionType):
        cells = value.__closure__ or ()
        return not is_library(value.__globals__) or (bool(cells) and hasattr(value, "__wrapped__"))
    return callable(value) and (kinds.is_plain_object(value) or bool(_wrapped(value)))


def _uncached(function: Any, path: str) -> Callable[..., Any]:
    """Passes by the cache of functools, which would keep what the trace made."""

    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if any(isinstance(x, torch.Tensor) for x in torch.utils._pytree.tree_leaves(result)):
            refuse(f"{path}() keeps tensors in a cache that pkb cannot look into")
        return result

    return call
