"""The back end of torch.compile. AOTAutograd makes the graphs, and each is a compiled function."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest import mock

import torch._dynamo
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._functorch._aot_autograd import graph_compile

from pkb._backend.groups import find_groups, find_team
from pkb._backend.host import split
from pkb._backend.saving import partition
from pkb._compiled import Compiled
from pkb._execution import busy
from pkb._lowering.dropout import dropout

_OPTIONS = ("strict", "gather_again")

_in_dynamo = contextlib.ExitStack()


def backend(
    graph: fx.GraphModule,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(backend="pkb")` finds, through the package's entry point."""
    strict, gathers_again = _read_options(options or {}, mode)
    _watch_dynamo()
    title = name or InstructionTranslator.current_tx().f_code.co_name
    compile_graphs = aot_autograd(
        fw_compiler=lambda graph, _: _Graph(graph, title, strict),
        bw_compiler=lambda graph, _: _Graph(graph, f"the backward pass of {title}", strict),
        partition_fn=functools.partial(partition, gathers_again),
        decompositions={torch.ops.aten.native_dropout.default: dropout},
    )
    # That pass turns some floats that vary into tensors, and has Dynamo compile anew for each value
    # of the others. We take them all as they are.
    with busy(), mock.patch.object(graph_compile, "tensorify_python_scalars", lambda *_: None):
        compiled: Callable[..., Any] = compile_graphs(graph, inputs)
    return compiled


def _read_options(options: Mapping[str, Any], mode: str | None) -> list[bool]:
    if mode is not None:
        raise ValueError(f"the back end pkb has no modes, but got {mode!r}")
    for name, value in options.items():
        if name not in _OPTIONS:
            raise ValueError(f"the back end pkb has only the options {_OPTIONS}, but got {name!r}")
        if not isinstance(value, bool):
            raise TypeError(f"the option {name!r} must be True or False, but got {value!r}")
    return [options.get(name, False) for name in _OPTIONS]


class _Graph:
    """A forward, backward or inference graph, as AOTAutograd calls it."""

    def __init__(self, graph: fx.GraphModule, name: str, strict: bool) -> None:
        self._groups = find_groups(graph)
        self._host, self._body = split(graph, name)
        self._strict = strict
        self._compiled: Compiled | None = None
        # It is called with a list. PyTorch's wrappers copy this mark only from the instance.
        self._boxed_call = True

    def __call__(self, arguments: list[Any]) -> Any:
        # Dynamo may drop a graph unused, so the ranks meet only once it is called.
        if self._compiled is None:
            self._compiled = Compiled(self._body, find_team(self._groups).ranks, self._strict)
        # Taking the arguments lets the tensors that were saved for a backward pass go with it.
        taken, arguments[:] = arguments[:], []
        return self._host(self._compiled, *taken)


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
