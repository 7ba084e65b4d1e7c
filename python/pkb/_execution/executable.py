"""What the programs of both devices have in common."""

import abc
import math
from dataclasses import dataclass
from typing import Any

import torch

from pkb._runtime import DTYPES


@dataclass(frozen=True)
class Operand:
    """An argument or a result of one rank."""

    element: str
    shape: tuple[int, ...]

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.element]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def operands(manifest: dict[str, Any], place: int, role: str) -> list[Operand]:
    """The "arguments" or the "results" of a member."""
    return [Operand(each["dtype"], tuple(each["shape"])) for each in manifest["ranks"][place][role]]


class Executable(abc.ABC):
    """A module that a team has loaded. All members call it together."""

    def __init__(self, manifest: dict[str, Any], place: int, compiled: bool) -> None:
        #: As pkb-compile's --report, but with this member's kernels.
        self.report: dict[str, Any] = manifest["report"] | {
            "compiles": int(compiled),
            "kernels": manifest["ranks"][place]["kernels"],
        }
        #: False if the code came from the cache.
        self.compiled = compiled

    @abc.abstractmethod
    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        """Takes the contiguous arguments of this member's function, and gives its results."""
