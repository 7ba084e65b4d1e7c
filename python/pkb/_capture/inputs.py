"""The tensors and numbers that a call starts from, with their guards and their stand-ins."""

import enum
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import TensorGuards
from torch._subclasses.fake_tensor import FakeTensorMode

from pkb._capture.code import Code, listed
from pkb._capture.numbers import Symbol, stand_in
from pkb._capture.recorder import Layout


class Symbolic(enum.IntEnum):
    """Which numbers a trace leaves open. Each level includes those below it."""

    NONE = 0
    FLOATS = 1
    CHANGED_INTS = 2
    # Followed through arithmetic such as 0.9 ** step, but constants if an op takes one as it is.
    INT_ARGUMENTS = 3


@dataclass
class History:
    """What earlier traces of a function have seen, by its path."""

    # How often the data has kept away from the paths that were compiled.
    wrong_guesses: int = 0
    _first: dict[str, Any] = field(default_factory=dict)
    _changed: set[str] = field(default_factory=set)

    def varies(self, path: str, value: Any) -> bool:
        if self._first.setdefault(path, value) != value:
            self._changed.add(path)
        return path in self._changed


@dataclass(eq=False)
class Input:
    real: Tensor
    fake: Tensor
    name: str
    path: str
    # The leaf that gets its gradient, if it requires one.
    leaf: Tensor | None
    # The state of `fake` when the call began.
    layout: Layout
    version: int
    grad_fn: Any
    gradient: Tensor | None = None
    attributes: dict[str, Any] = field(default_factory=dict)


def is_dense_tensor(value: Any) -> bool:
    return (
        type(value) in (Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized or value.is_conj() or value.is_neg())
    )


class Inputs:
    def __init__(self, code: Code, history: History, symbolic: Symbolic) -> None:
        with torch._functorch.config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
            self.mode = FakeTensorMode()
        self.tensors: list[Input] = []
        # The ids of the tensors in which an optimiser may count its steps.
        self.counters: set[int] = set()
        # The levels at which some number is symbolic.
        self.levels = {Symbolic.NONE}
        self._code = code
        self._history = history
        self._symbolic = symbolic

    def number(self, value: float, name: str, path: str, is_argument: bool = False) -> Any:
        self._code.require_same(f"type({name})", type(value), f"the type of {path}")
        varies = type(value) is int and self._history.varies(path, value)
        if isinstance(value, float):
            level = Symbolic.FLOATS
        else:
            level = Symbolic.CHANGED_INTS if varies else Symbolic.INT_ARGUMENTS
        if level > self._symbolic or (level == Symbolic.INT_ARGUMENTS and not is_argument):
            self._code.require_equal(name, value, f"the value of {path}")
            return value
        self.levels.add(level)
        return stand_in(Symbol(self._code, name, value, path, varies))

    def tensor(self, real: Tensor, name: str, path: str) -> Input:
        with self.mode, torch.inference_mode(False), torch.enable_grad():
            fake = torch.empty_strided(
                real.shape, real.stride(), dtype=real.dtype, device=real.device
            )
            leaf = None
            if real.requires_grad:
                self._code.require_same(f"{name}.is_leaf", real.is_leaf, f"{path}.is_leaf")
                if real.is_leaf or 0 in real.stride():
                    leaf = fake.requires_grad_()
                else:
                    # A result of earlier ops may be changed in place, which a leaf may not.
                    leaf = torch.empty_like(fake, requires_grad=True)
                    fake.copy_(leaf)
        if type(real) is torch.nn.Parameter:
            fake._is_param = True
        tensor = Input(real, fake, name, path, leaf, Layout.of(fake), fake._version, fake.grad_fn)
        self.tensors.append(tensor)
        return tensor

    def guard(self, tensors: Sequence[Input]) -> None:
        """PyTorch's check also covers the caller's inference mode, autocast and dispatch modes."""
        code = self._code
        if not tensors:
            for query in (torch._C._len_torch_dispatch_stack, torch._C._is_any_autocast_enabled):
                code.require_equal(f"{code.constant(query)}()", query(), "the mode of PyTorch")
            return
        reals = [tensor.real for tensor in tensors]
        guards = TensorGuards(
            *reals,
            dynamic_dims_sizes=[[*real.shape] for real in reals],
            dynamic_dims_strides=[[*real.stride()] for real in reals],
        )
        check = f"{code.constant(guards.check)}({listed(t.name for t in tensors)})"
        code.require(check, "the shape, type or layout of a tensor")


def require_distinct(code: Code, names: Sequence[str]) -> None:
    """Objects that the trace kept apart must be so on each call."""
    what = "the sharing of its objects"
    if len(names) > 6:
        code.require(f"len({{*map(id, ({listed(names)}))}}) == {len(names)}", what)
    elif len(names) > 1:
        pairs = itertools.combinations(names, 2)
        code.require(" and ".join(f"{a} is not {b}" for a, b in pairs), what)
