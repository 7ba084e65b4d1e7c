"""Says whether one PyTorch function computes what another does, by the accuracy rule.

Every rank calls `judge` together. docs/suite.md states the rule and its limits.
"""

import contextlib
import copy
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_leaves

from pkb import _ranks
from pkb._verdict import gloo
from pkb._verdict.outputs import Expected, Output, list_outputs
from pkb._verdict.sequence import InSequence
from pkb._verdict.truth import Truth

Function = Callable[..., Any]
Inputs = Sequence[Any]

_LARGEST_COPY_BYTES = 2 << 30
_MOST_TRIALS = 1024


@dataclass(frozen=True)
class Verdict:
    """The findings of all ranks."""

    violations: list[str]
    ops_without_truth: list[str]  # They count as exact as PyTorch runs them.


def copy_inputs(inputs: Inputs) -> Inputs:
    """Keeps strides and aliasing. Groups, and tensors too large to hold twice, are shared."""
    shared = {
        id(leaf): leaf
        for leaf in tree_leaves(inputs)
        if isinstance(leaf, dist.ProcessGroup | dist.DeviceMesh)
        or (isinstance(leaf, Tensor) and leaf.numel() * leaf.element_size() > _LARGEST_COPY_BYTES)
    }
    return copy.deepcopy(inputs, shared)


def call(function: Function, inputs: Inputs) -> Any:
    """Calls `function` with the random numbers that the next such call gets too, and waits."""
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices):
        result = function(*inputs)
    if devices:
        torch.cuda.synchronize()
    return result


def _gather(value: Any) -> list[Any]:
    return _ranks.gather(value) if dist.is_initialized() else [value]


def _observe(function: Function, inputs: Inputs, *modes: Any) -> dict[str, Any]:
    own = copy_inputs(inputs)
    with contextlib.ExitStack() as stack:
        for mode in modes:
            stack.enter_context(mode)
        result = call(function, own)
    arguments = dict(list_outputs(own, "argument"))
    gradients = {
        f"{name}.grad": value.grad
        for name, value in arguments.items()
        if isinstance(value, Tensor) and value.requires_grad and value.is_leaf
    }
    return dict(list_outputs(result, "result")) | arguments | gradients


class _Trials:
    """Calls of the two functions on the same inputs."""

    def __init__(self, function: Function, candidate: Function, is_thorough: bool) -> None:
        self._function, self._candidate, self._is_thorough = function, candidate, is_thorough
        self.outputs: defaultdict[str, Output] = defaultdict(Output)
        self.ops_without_truth: set[str] = set()
        self.least_nonzeros = 256 if is_thorough else 16

    def _list_modes(self) -> list[list[Any]]:
        if not self._is_thorough:
            return [[Truth()]]
        return [[Truth()], [InSequence(), Truth(0)], [Truth(1)], [Truth(-1)]]

    def add(self, inputs: Inputs) -> None:
        ours = _observe(self._candidate, inputs)
        runs = [(_observe(self._function, inputs, *m), m[-1]) for m in self._list_modes()]
        expected, truth = runs[0]
        self.ops_without_truth |= truth.ops_without_truth
        for name in ours.keys() ^ expected.keys():
            self.outputs[name].flaw = "is missing" if name in expected else "is not expected"
        with torch.no_grad():
            for name in filter(ours.__contains__, expected):
                found = [_expect(run[name], truth) for run, truth in runs if name in run]
                if ours[name] is not found[0].baseline:
                    self.outputs[name].add(ours[name], found)
                elif found[0].truth:
                    self.outputs[name].flaw = "is changed in place, and too large to check"


def _expect(baseline: Any, truth: Truth) -> Expected:
    values = truth.read(baseline) if isinstance(baseline, Tensor) else None
    return Expected(baseline, values, truth.has_unspecified_values)


def _run(
    trials: _Trials, make_inputs: Callable[[int], Inputs], least: int, seconds: float
) -> Verdict:
    deadline, outputs = time.monotonic() + seconds, trials.outputs
    for trial in range(max(least, _MOST_TRIALS)):
        trials.add(make_inputs(trial))
        lacking = any(o.needs_more_calls(trials.least_nonzeros) for o in outputs.values())
        wants_more = lacking or trial + 1 < least
        must_stop = time.monotonic() > deadline or any(o.is_hopeless for o in outputs.values())
        wants_more, must_stop = map(any, zip(*_gather((wants_more, must_stop)), strict=True))
        if must_stop or not wants_more:
            break
    found = {name: output.find_violation() for name, output in outputs.items()}
    ranks = _gather((found, trials.ops_without_truth))
    return Verdict(
        [
            f"{name} on rank {rank}: {violation}"
            for rank, (violations, _) in enumerate(ranks)
            for name, violation in violations.items()
            if violation
        ],
        sorted(set().union(*(ops for _, ops in ranks))),
    )


def judge(
    function: Function,
    candidate: Function,
    make_inputs: Callable[[int], Inputs],
    *,
    trials: int = 2,
    seconds: float = math.inf,
) -> Verdict:
    """Calls both on `make_inputs(0)`, `make_inputs(1)` and so on, which must be repeatable.

    There are at least `trials` calls, and as many as small outputs need. After `seconds`, the calls
    so far may acquit the candidate, but never convict it.
    """
    is_gloo = dist.is_initialized() and "nccl" not in dist.get_backend()
    with gloo.completed() if is_gloo else contextlib.nullcontext():
        verdict = _run(_Trials(function, candidate, False), make_inputs, trials, seconds)
        # What the thorough runs add can only widen the limits, and most candidates need none of it.
        if verdict.violations:
            verdict = _run(_Trials(function, candidate, True), make_inputs, trials, math.inf)
    return verdict


def find_violations(
    function: Function, candidate: Function, make_inputs: Callable[[int], Inputs]
) -> list[str]:
    """How `candidate` breaks the rule on any rank. The list is empty if it is correct."""
    return judge(function, candidate, make_inputs).violations
