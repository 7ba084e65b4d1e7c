"""Where the windows of a convolution lie."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from pkb._builder import Shape
from pkb._lowering.layouts import positions
from pkb._lowering.terms import Term, where


@dataclass(frozen=True)
class Axis:
    """A tap of window i, one of `count`, reads element `i * stride + tap * dilation - padding`."""

    size: int
    count: int
    taps: int
    stride: int
    padding: int
    dilation: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation

    @property
    def span(self) -> int:
        """The number of elements from the first that is read to the last."""
        return (self.count - 1) * self.stride + self.reach + 1


@dataclass
class Convolution(ABC):
    """It maps the shape `x` to `y`. A transposed convolution is the backward pass of one."""

    x: Shape
    y: Shape
    axes: Sequence[Axis]
    has_channels_last: bool

    @abstractmethod
    def forward(self, x: Term, weight: Term, bias: Term | None = None) -> Term: ...

    @abstractmethod
    def backward(self, dy: Term, weight: Term, bias: Term | None = None) -> Term: ...

    @abstractmethod
    def weight_gradient(self, dy: Term, x: Term) -> Term: ...


def spread(x: Term, axis: int, step: int) -> Term:
    """Puts `step - 1` zeros after each element."""
    if step == 1:
        return x
    at = positions(x, axis, x.shape[axis] * step)
    return where((at % step).equals(0), x.take(axis, at / step), 0)
