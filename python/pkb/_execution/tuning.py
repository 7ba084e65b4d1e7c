"""Times a module's best few plans on the arguments of its first call, and keeps the fastest."""

import functools
import os
import statistics
from collections.abc import Callable, Mapping, Sequence

import torch

from pkb._errors import Error
from pkb._execution import cuda
from pkb._execution.compiler import Compilation
from pkb._execution.executable import Call
from pkb._execution.team import Disagreement

_MOST_PLANS = 4
_ROUNDS, _CALLS_OF_A_SAMPLE = 7, 3
# A smaller gain may be noise, and then the compiler's own choice stands.
_CLEAR_GAIN = 0.98
_WHAT = "the tuning of a function"


def is_wanted() -> bool:
    text = os.environ.get("PKB_TUNE", "").strip()
    if text not in ("", "0", "1"):
        raise Error(f"expected PKB_TUNE to be 0 or 1, but it is {text!r}")
    return text == "1"


def list_rivals(own: Compilation) -> list[str]:
    """The plans that the time model ranks highest, besides the one that the compiler chose."""
    return [plan for plan in own.manifest["plans"] if plan != own.manifest["plan"]][
        : _MOST_PLANS - 1
    ]


def measure(runs: Sequence[Callable[[], object]]) -> list[float]:
    """Returns the median milliseconds of each. They take turns, since the GPU's clock drifts."""

    def sample(run: Callable[[], object]) -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        run()  # Lines the ranks up.
        start.record()
        for _ in range(_CALLS_OF_A_SAMPLE):
            run()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) / _CALLS_OF_A_SAMPLE

    rounds = [[*map(sample, runs)] for _ in range(_ROUNDS)]
    return [*map(statistics.median, zip(*rounds, strict=True))]


class Tuner:
    """The first of `compilations` is the compiler's choice. `keep` is told of the winner."""

    def __init__(
        self,
        group: cuda.TeamGroup,
        compilations: Sequence[Compilation],
        keep: Callable[[Compilation], None],
    ) -> None:
        self._group, self._compilations, self._keep = group, compilations, keep
        self._makers = [
            functools.partial(cuda.make_call, group, group.load(each.code), each.manifest)
            for each in compilations
        ]
        self._winner: int | None = None

    def make_call(self, in_place: Mapping[int, int]) -> Call:
        calls = [make(in_place) for make in self._makers]

        def call(*tensors: torch.Tensor) -> list[torch.Tensor]:
            if self._winner is None:
                self._winner = self._choose(tensors)
                self._keep(self._compilations[self._winner])
            return calls[self._winner](*tensors)

        return call

    def _choose(self, tensors: Sequence[torch.Tensor]) -> int:
        """Overwrites no argument, and leaves an offer open as the caller did."""
        team = self._group.team
        if not team.conclude():
            raise Disagreement

        def run(call: Call) -> None:
            team.expect()
            call(*tensors)

        with torch.cuda.device(self._group.runtime.device):
            own = measure([functools.partial(run, make({})) for make in self._makers])
        team.together(self._group.check, _WHAT)
        times = [*map(max, zip(*team.gather(own, _WHAT), strict=True))]
        team.expect()
        return times.index(min(times)) if min(times) < _CLEAR_GAIN * times[0] else 0
