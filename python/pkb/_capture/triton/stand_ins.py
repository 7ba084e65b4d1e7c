"""What a trace finds in place of Triton's modules, functions and kernels."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from pkb._capture import kinds
from pkb._capture.layouts import group_overlapping
from pkb._capture.numbers import compute, is_symbolic, pinned
from pkb._capture.recorder import Layout
from pkb._capture.refusals import Barrier, Facade, barrier, refuse
from pkb._capture.tracer import Tracer
from pkb._capture.triton.launch import LAUNCH, Grid, Launch, Memory, Open, Pointer
from pkb._capture.triton.source import makes_pointers, written_parameters

_KERNELS = ("JITFunction", "InterpretedFunction")
_ARITHMETIC = ("cdiv", "next_power_of_2")


def is_from_triton(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__ in ("triton", "triton.language")
    home = value.__module__ if inspect.isfunction(value) else type(value).__module__
    return (home or "").partition(".")[0] == "triton"


def stand_in_for(value: Any, path: str) -> Any:
    triton, kind = sys.modules["triton"], type(value).__name__
    if isinstance(value, ModuleType):
        members = {name: x for name, x in vars(value).items() if name in _ARITHMETIC or _is_type(x)}
        members = {name: stand_in_for(x, f"{path}.{name}") for name, x in members.items()}
        return Facade(barrier(value, path), **members)
    if any(value is getattr(triton, name) for name in _ARITHMETIC):
        return functools.partial(compute, value)
    if kind in _KERNELS or (kind == "Autotuner" and _is_plainly_tuned(value)):
        return _Kernel(value)
    return value if _is_type(value) else barrier(value, path)


def _is_type(value: Any) -> bool:
    return type(value).__name__ == "dtype" and is_from_triton(value)


def _is_plainly_tuned(tuner: Any) -> bool:
    """A hook could do anything."""
    hooks = [tuner.user_defined_pre_hook, tuner.user_defined_post_hook]
    return type(tuner.fn).__name__ in _KERNELS and not any(
        [*hooks, *(config.pre_hook for config in tuner.configs)]
    )


class _Kernel:
    def __init__(self, kernel: Any) -> None:
        is_tuned = type(kernel).__name__ not in _KERNELS
        self._kernel = kernel
        self._function = (kernel.fn if is_tuned else kernel).fn
        self._name = self._function.__name__
        self._signature = inspect.signature(self._function)
        self._choices = [config.kwargs for config in kernel.configs] if is_tuned else [{}]
        self._zeroed = kernel.reset_to_zero if is_tuned else ()

    def __getitem__(self, grid: Any) -> Callable[..., Barrier]:
        return functools.partial(self._launch, grid)

    def __getattr__(self, name: str) -> Any:
        self._refuse(f"is asked for its {name}")

    def _refuse(self, why: str) -> Any:
        refuse(f"the Triton kernel {self._name} {why}")

    def _launch(self, grid: Any, /, *args: Any, **kwargs: Any) -> Barrier:
        if makes_pointers(self._function):
            self._refuse("makes pointers of its own")
        [tracer] = (mode for mode in _get_current_dispatch_mode_stack() if type(mode) is Tracer)
        named = dict(self._signature.bind_partial(*args).arguments, **kwargs)
        tensors = {name: x for name, x in named.items() if isinstance(x, Tensor)}
        if len(devices := {x.device for x in tensors.values()}) != 1:
            self._refuse("does not get its tensors from one device")

        bases = {Layout.of(x).storage: self._base(tracer, x) for x in tensors.values()}
        changed = written_parameters(self._function).union(self._zeroed)
        written = {Layout.of(x).storage for name, x in tensors.items() if name in changed}
        self._require_apart(tracer, bases, written)
        # Storages go by their numbers, so that another trace makes the same launch.
        numbers = {storage: number for number, storage in enumerate(bases)}
        scalars: list[Any] = []

        def layout_of(x: Tensor) -> Layout:
            return Layout.of(x)._replace(storage=numbers[Layout.of(x).storage])

        def describe(x: Any) -> Any:
            if isinstance(x, Tensor):
                return Pointer(layout_of(x).storage, layout_of(x))
            if is_symbolic(x):
                scalars.append(x)
                return Open(len(scalars) - 1)
            if not (kinds.is_constant(x) or _is_type(x)):
                self._refuse("gets other than tensors, numbers and types")
            return x

        memories = tuple(
            Memory(layout_of(x), storage in written, _is_blank(tracer, x))
            for storage, x in bases.items()
        )
        arguments = tuple(map(describe, args)), {name: describe(x) for name, x in kwargs.items()}
        launch = Launch(self._kernel, memories, *arguments, *self._grids(grid, named))
        given = [x for x, each in zip(bases.values(), memories, strict=True) if not each.is_blank]
        # Autograd does not see what a kernel writes.
        with torch.no_grad():
            results = LAUNCH(launch.register(self._name), given, scalars, device=devices.pop())
            for x, result in zip((bases[s] for s in bases if s in written), results, strict=True):
                x.data.copy_(result)
        return Barrier(f"it uses what the launch of the Triton kernel {self._name} returns")

    def _base(self, tracer: Tracer, x: Tensor) -> Tensor:
        whole = tracer.whole(tracer.node_of(x).meta["layout"].storage)
        base = tracer.nodes[whole].meta["val"]
        if Layout.of(base) != whole:
            self._refuse("gets a tensor whose layout was changed in place")
        return base

    def _require_apart(self, tracer: Tracer, bases: dict[int, Tensor], written: set[int]) -> None:
        """The kernel gets a copy of what it writes, which would no longer overlap the others."""
        inputs = [tracer.inputs[storage] for storage in bases if storage in tracer.inputs]
        groups = group_overlapping(inputs, [x for x in inputs if x.layout.storage in written])
        if any(len(group) > 1 for group in groups):
            self._refuse("may write to an input that overlaps another")

    def _grids(
        self, grid: Any, named: dict[str, Any]
    ) -> tuple[tuple[str, ...], dict[tuple[Any, ...], Grid]]:
        """A function that gives the grid holds stand-ins, so it cannot wait for the launch."""
        parameters = self._signature.parameters
        tuned = tuple(name for name in parameters if any(name in each for each in self._choices))
        defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
        grids = {}
        for choice in self._choices:
            values = defaults | named | choice
            sizes = tuple(map(pinned, grid(values) if callable(grid) else grid))
            if not all(type(size) is int for size in sizes):
                self._refuse("has a grid that depends on data")
            grids[tuple(values[name] for name in tuned)] = sizes
        return tuned, grids


def _is_blank(tracer: Tracer, base: Tensor) -> bool:
    is_written = Layout.of(base).storage in tracer.writes
    return not is_written and "empty" in getattr(tracer.node_of(base).target, "_opname", "")
