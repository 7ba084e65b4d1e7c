"""Tests of capture tell a story twice, with and without pkb.compile, and compare what they saw.

PyTorch runs the captured graphs in place of the compiler, which keeps the tests quick.
"""

import functools
import inspect
import warnings
from dataclasses import dataclass, field
from unittest import mock

import torch
from torch.utils._pytree import tree_flatten

import pkb
from pkb import _compiled, _program
from pkb._errors import Unsupported
from pkb._lowering import require
from pkb._program.program import verifying


@dataclass
class Costs:
    traces: int = 0
    graphs: set = field(default_factory=set)
    complaints: list = field(default_factory=list)


def _require(x, condition, message):
    assert condition.all(), message
    return x


def _build(costs, team, graph, device):
    if isinstance(graph, Unsupported):
        costs.complaints.append(str(graph))
        return _program.Program(1, "eager", str(graph), 1)
    expected = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
    costs.graphs.add((graph.code, *(x.shape for x in expected if torch.is_tensor(x))))
    for node in graph.graph.nodes:
        assert not (hasattr(node.target, "_schema") and node.target._schema.is_mutable), node
        assert node.op != "call_function" or node.meta["line"], node

    # Only our kernels have this check.
    for node in graph.graph.find_nodes(op="call_function", target=require):
        node.target = _require
    graph.recompile()

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def run(*inputs):
        for x, like in zip(inputs, expected, strict=True):
            if torch.is_tensor(like):
                assert x.is_contiguous() and (x.shape, x.dtype) == (like.shape, like.dtype)
        return [x.clone(memory_format=torch.contiguous_format) for x in graph(*inputs)]

    if graph.meta.get("guess") is not None:
        run = verifying(run, graph.meta["guess"], team, graph.meta.get("guard"))
    return _program.Program(2, "whole", None, 1, communicates=False, run=run)


def tell(story, strict=True):
    """`story(compile)` yields what it observes. Returns what it cost with pkb.compile."""
    costs = Costs()
    with (
        mock.patch.object(_program, "build", functools.partial(_build, costs)),
        mock.patch.object(_compiled, "capture", wraps=_compiled.capture) as capture,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "pkb runs")
        expected = _observe(story, lambda fn: fn)
        actual = _observe(story, functools.partial(pkb.compile, strict=strict))
    assert expected and len(actual) == len(expected)
    for (ours, our_shape), (theirs, their_shape) in zip(actual, expected, strict=True):
        assert our_shape == their_shape
        for a, b in zip(ours, theirs, strict=True):
            assert type(a) is type(b)
            if torch.is_tensor(b):
                torch.testing.assert_close(a, b, equal_nan=True)
            else:
                assert repr(a) == repr(b)
    costs.traces = capture.call_count
    return costs


def _observe(story, compile):
    torch.manual_seed(0)
    return [
        ([x.detach().clone() if torch.is_tensor(x) else x for x in leaves], shape)
        for leaves, shape in map(tree_flatten, story(compile))
    ]


def story(traces=None, graphs=None, eager=None):
    """Makes a test of a story. `eager` is a part of the cause, if it is not to be captured."""

    def decorate(function):
        @functools.wraps(function)
        def test(**parameters):
            costs = tell(functools.partial(function, **parameters), strict=eager is None)
            assert traces in (None, costs.traces)
            assert graphs in (None, len(costs.graphs))
            assert eager is None or eager in costs.complaints[0]

        signature = inspect.signature(function)
        test.__signature__ = signature.replace(parameters=[*signature.parameters.values()][1:])
        return test

    return decorate
