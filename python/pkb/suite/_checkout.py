"""Runs the benchmark's own code, unmodified, in one rank."""

import contextlib
import gc
import importlib.util
import os
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from pkb._verdict import Inputs
from pkb._verdict.outputs import list_outputs
from pkb.suite._plan import GENERATOR, Plan, Problem

# The benchmark's defaults.
TRIALS = 5
_TOLERANCE = 0.01
_DTYPE = torch.bfloat16

_LARGEST_KEPT_BYTES = 256 << 20
_SAMPLE_VALUES = 64


def load(path: Path) -> ModuleType:
    """Leaves no bytecode in the checkout."""
    name = f"pkb_suite_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path.resolve(), "exec", dont_inherit=True), vars(module))
    return module


@contextlib.contextmanager
def _share_of_memory(world: int) -> Iterator[None]:
    """An input too large for the host then raises, where the kernel would kill some process."""
    used = int(Path("/proc/self/statm").read_text().split()[5])
    share = (used + os.sysconf("SC_PHYS_PAGES") // (2 * world)) * resource.getpagesize()
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limit = share if soft == resource.RLIM_INFINITY else min(share, soft)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def _list_tensors(inputs: Inputs) -> list[Tensor]:
    return [t for t in tree_leaves(inputs) if isinstance(t, Tensor) and t.layout == torch.strided]


class Generator:
    """The benchmark's inputs for one problem. They are kept, so change only copies."""

    def __init__(self, plan: Plan, problem: Problem) -> None:
        self._create = load(plan.checkout / GENERATOR).create_input_tensor
        self._plan, self._id = plan, problem.id
        self._kept: dict[int, Inputs] = {}
        self._samples: set[str] = set()
        self._is_large = False

    def make(self, trial: int) -> Inputs:
        if trial in self._kept:
            return self._kept[trial]
        if self._is_large:
            gc.collect()  # There may be no room for two trials.
        plan, on_cpu = self._plan, self._plan.device == "cpu"
        device = (
            torch.device("cpu") if on_cpu else torch.device("cuda", torch.cuda.current_device())
        )
        with _share_of_memory(plan.world) if on_cpu else contextlib.nullcontext():
            inputs: Inputs = self._create(
                dist.get_rank(),
                plan.world,
                self._id,
                plan.shape,
                _DTYPE,
                trial=trial,
                device=device,
            )
        if trial < TRIALS:
            tensors = _list_tensors(inputs)
            self._samples.add(str([t.flatten()[:_SAMPLE_VALUES].tolist() for t in tensors]))
            self._is_large = sum(tensor.nbytes for tensor in tensors) > _LARGEST_KEPT_BYTES
            if not self._is_large:
                self._kept[trial] = inputs
        return inputs

    @property
    def is_constant(self) -> bool:
        """Whether the trials so far all began with the same values."""
        return len(self._samples) == 1

    def make_random(self, trial: int) -> Inputs:
        """The same shapes and integers, with random floats."""
        inputs = self.make(0)
        torch.manual_seed(trial * self._plan.world + dist.get_rank())
        varied: Inputs = tree_map_only(
            Tensor, lambda t: torch.randn_like(t) if t.is_floating_point() else t, inputs
        )
        return varied


def passes_benchmark(ours: Any, reference: Any) -> bool:
    """The benchmark's own check of one rank's result."""
    found, expected = (dict(list_outputs(result, "")) for result in (ours, reference))

    def matches(a: Any, b: Any) -> bool:
        if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
            return type(a) is type(b) and a == b
        a, b = a.detach().real.float(), b.detach().real.float().to(a.device)
        return bool(a.shape == b.shape and torch.allclose(a, b, _TOLERANCE, _TOLERANCE))

    return found.keys() == expected.keys() and all(matches(expected[k], found[k]) for k in found)


class _CpuForCuda(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        def move(device: str | torch.device) -> str | torch.device:
            return "cpu" if re.fullmatch(r"cuda(:\d+)?", str(device)) else device

        args, kwargs = tree_map_only((str, torch.device), move, (args, kwargs or {}))
        return (torch.Tensor.cpu if function is torch.Tensor.cuda else function)(*args, **kwargs)


@contextlib.contextmanager
def accommodate(problem: Problem, device: str) -> Iterator[None]:
    """Lets a reference run on CPUs though it names the GPU, and where TorchScript is gone."""
    with contextlib.ExitStack() as stack:
        if device == "cpu" and re.search(rb"""["'.]cuda\b""", problem.path.read_bytes()):
            stack.enter_context(mock.patch("torch.cuda.current_device", lambda: "cpu"))
            stack.enter_context(_CpuForCuda())
        if not hasattr(torch.jit, "script"):
            stack.enter_context(mock.patch("torch.jit.script", lambda code: code, create=True))
        yield
