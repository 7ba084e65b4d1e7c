"""The back end of torch.compile. AOTAutograd makes the graphs, and each is a compiled function."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any
from unittest import mock

import torch._dynamo
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._functorch._aot_autograd import graph_compile

from pkb._backend.groups import find_groups, find_team
from pkb._backend.host import split
from pkb._backend.padding import Capacity, Padding
from pkb._backend.padding.rules import find_decompositions
from pkb._backend.saving import partition
from pkb._compiled import Compiled
from pkb._execution import Team, busy
from pkb._lowering.dropout import dropout

_in_dynamo = contextlib.ExitStack()


@dataclass(frozen=True)
class _Options:
    strict: bool = False
    gather_again: bool | None = None
    capacity: int | None = None


def backend(
    graph: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(backend="pkb")` finds, through the package's entry point."""
    given = _read_options(options or {}, mode)
    strict, capacity = given.strict, Capacity(given.capacity)
    may_pad = given.capacity or any(isinstance(x, torch.SymInt) for x in inputs)
    _watch_dynamo()
    title = name or InstructionTranslator.current_tx().f_code.co_name
    compile_graphs = aot_autograd(
        fw_compiler=lambda graph, _: _Graph(graph, title, strict, capacity),
        bw_compiler=lambda graph, _: _Graph(
            graph, f"the backward pass of {title}", strict, capacity
        ),
        partition_fn=functools.partial(partition, given.gather_again),
        # A cache can then be updated in place. A padded input could not.
        keep_inference_input_mutations=not (given.capacity or torch.is_grad_enabled()),
        decompositions={
            **(find_decompositions() if may_pad else {}),
            torch.ops.aten.native_dropout.default: dropout,
        },
    )
    # That pass turns some floats that vary into tensors, and has Dynamo compile anew for each value
    # of the others. We take them all as they are.
    with busy(), mock.patch.object(graph_compile, "tensorify_python_scalars", lambda *_: None):
        compiled: Callable[..., Any] = compile_graphs(graph, inputs)
    return compiled


def _read_options(options: Mapping[str, Any], mode: str | None) -> _Options:
    if mode is not None:
        raise ValueError(f"the back end pkb has no modes, but got {mode!r}")
    names = tuple(each.name for each in fields(_Options))
    for name, value in options.items():
        if name not in names:
            raise ValueError(f"the back end pkb has only the options {names}, but got {name!r}")
        if name != "capacity" and not isinstance(value, bool):
            raise TypeError(f"the option {name!r} must be True or False, but got {value!r}")
    capacity = options.get("capacity")
    if capacity is not None and (type(capacity) is not int or capacity < 1):
        raise ValueError(f"the option 'capacity' must be a positive integer, but got {capacity!r}")
    return _Options(**options)


class _Graph:
    """A forward, backward or inference graph, as AOTAutograd calls it."""

    def __init__(self, graph: fx.GraphModule, name: str, strict: bool, capacity: Capacity) -> None:
        self._groups = find_groups(graph)
        self._host, self._body = split(graph, name)
        self._strict = strict
        self._exact: Compiled | None = None
        self._padding = Padding(graph, self._body, capacity, self._compile)
        # It is called with a list. PyTorch's wrappers copy this mark only from the instance.
        self._boxed_call = True

    def _compile(self, body: fx.GraphModule) -> Compiled:
        return Compiled(body, self._ranks, self._strict)

    @functools.cached_property
    def _ranks(self) -> tuple[int, ...]:
        """Dynamo may drop a graph unused, so the ranks meet only once it is called."""
        return find_team(self._groups).ranks

    def __call__(self, arguments: list[Any]) -> Any:
        if self._exact is None:
            self._exact = self._compile(self._body)
        padded = self._padding.find_call(Team.of(self._ranks), arguments)
        # Taking the arguments lets the tensors that were saved for a backward pass go with it.
        taken, arguments[:] = arguments[:], []
        return self._host(padded or self._exact, *taken)


def _watch_dynamo() -> None:
    """One rank may recompile alone, and the others must wait for as long as that takes."""
    handler = torch._dynamo.callback_handler
    # torch.compiler.reset() forgets the callbacks.
    if _enter_dynamo not in handler.start_callbacks:
        handler.register_start_callback(_enter_dynamo)
        handler.register_end_callback(lambda _: _in_dynamo.close())


def _enter_dynamo(_: object) -> None:
    _in_dynamo.enter_context(busy())


_watch_dynamo()
