"""What the benchmarks need of a family of cases in PyTorch."""

import abc
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pkb._accuracy import Pool
from pkb._bench.cases import Case
from pkb._bench.timing import Run

EPSILON = 1e-5

Function = Callable[..., Sequence[Tensor]]


class Workload(abc.ABC):
    """One case in PyTorch. Creating it may compile peers, but runs nothing on the GPU."""

    uses_cublas = False
    calls_per_sample = 1
    graphs = 1
    """How many captures of each contender share its samples."""
    eager_peers: Sequence[str] = ()
    """Peers that are timed outside a CUDA graph too."""
    can_capture_peers = True
    """False if they read the GPU's memory on the host."""

    def __init__(self, case: Case, skipped_peers: Sequence[str]) -> None:
        self.case = case

    @abc.abstractmethod
    def draw(self, arguments: Sequence[Tensor]) -> None:
        """Fills the arguments with new random values."""

    @abc.abstractmethod
    def compare(
        self, arguments: Sequence[Tensor], results: Sequence[Tensor], pools: Sequence[Pool]
    ) -> None:
        """Adds each result of a call to its pool, with its truth and baseline."""

    @abc.abstractmethod
    def list_peers(self, arguments: Sequence[Tensor]) -> dict[str, Run]:
        """A peer that cannot run the case raises when it is called, and not here."""

    def make_floor(self, arguments: Sequence[Tensor]) -> Run | None:
        return None


def compile_with_inductor(
    function: Function, types: Sequence[tuple[Sequence[int], torch.dtype]]
) -> Function:
    """Gives the kernels of `torch.compile` for contiguous tensors of these shapes and types.

    Unlike `torch.compile`, this does not run them. So it can go on while another process is
    timing, and Inductor tunes them at their first call, with the GPU to itself.
    """
    # These take seconds to import, and most groups do without them.
    from torch import _inductor
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    try:
        with FakeTensorMode(shape_env=ShapeEnv()):
            examples = [torch.empty(shape, dtype=dtype, device="cuda") for shape, dtype in types]
        graph = make_fx(lambda *tensors: tuple(function(*tensors)), tracing_mode="fake")(*examples)
        # The processes that call this fill the cores already.
        compiled: Function = _inductor.compile(graph, examples, {"compile_threads": 1})
    except Exception as error:
        message = f"Inductor failed: {error}"

        def fail(*_: Tensor) -> Sequence[Tensor]:
            raise RuntimeError(message)

        return fail
    return compiled
