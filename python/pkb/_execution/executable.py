"""What the programs of both devices have in common."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from pkb._runtime import DTYPES

Shape = tuple[int, ...]
Call = Callable[..., list[torch.Tensor]]
#: Makes a call that writes some results, by their places, over the arguments at other places.
MakeCall = Callable[[Mapping[int, int]], Call]


@dataclass(frozen=True)
class Operand:
    """An argument or a result of one rank."""

    element: str
    shape: Shape
    #: For a result that a call may write over an argument, the place of that argument.
    updates: int | None = None

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.element]

    @property
    def strides(self) -> Shape:
        sizes = [max(size, 1) for size in self.shape]
        return tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * int(self.dtype.itemsize)


def operands(manifest: dict[str, Any], place: int, role: str) -> list[Operand]:
    """The "arguments" or the "results" of a member."""
    return [
        Operand(each["dtype"], tuple(each["shape"]), each.get("updates"))
        for each in manifest["ranks"][place][role]
    ]


class Executable:
    """A module that a team has loaded. All members call it together.

    A call concludes the team's open offer, if there is one, and may then raise Disagreement.
    """

    def __init__(
        self, manifest: dict[str, Any], place: int, compiled: bool, make_call: MakeCall
    ) -> None:
        #: False if the code came from the cache.
        self.compiled = compiled
        self._place = place
        self.describe(manifest)
        #: The same as calling this object, for those who count microseconds.
        self.call = make_call({})
        self._make_call, self._results = make_call, operands(manifest, place, "results")

    def describe(self, manifest: dict[str, Any]) -> None:
        #: As pkb-compile's --report, but with this member's kernels.
        self.report: dict[str, Any] = manifest["report"] | {
            "compiles": int(self.compiled),
            "kernels": manifest["ranks"][self._place]["kernels"],
        }

    def overwriting(self, wishes: Mapping[int, int]) -> Call:
        """As `call`, but each of these results lies in the given argument if the code allows it."""
        granted = {y: x for y, x in wishes.items() if self._results[y].updates == x}
        return self._make_call(granted) if granted else self.call

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        """Takes the contiguous arguments of this member's function, and gives its results."""
        return self.call(*tensors)
