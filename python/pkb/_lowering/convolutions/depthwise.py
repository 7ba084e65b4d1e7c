"""A depthwise convolution is a sum of shifted slices, which the compiler evaluates by index."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from pkb._builder import resized
from pkb._lowering.arithmetic import plus_product
from pkb._lowering.convolutions.windows import Axis, Convolution, spread
from pkb._lowering.layouts import inverse, shifted
from pkb._lowering.terms import Term, concat


class Depthwise(Convolution):
    """Each channel of `x` feeds one of `y`, or several in a row.

    It computes with the axes in the order in which they lie in memory.
    """

    def forward(self, x: Term, weight: Term, bias: Term | None = None) -> Term:
        sums = _dot(self._windows(self._repeated(x), self.axes), self._taps(weight))
        return self._finish(sums, bias)

    def backward(self, dy: Term, weight: Term, bias: Term | None = None) -> Term:
        dy = dy.permute(self._order)
        channel, *places = inverse(self._order)[1:]
        for place, axis in zip(places, self.axes, strict=True):
            dy = spread(dy, place, axis.stride)
        mirrored = [Axis(0, a.size, a.taps, 1, a.reach - a.padding, a.dilation) for a in self.axes]
        sums = _dot(self._windows(dy, mirrored), self._taps(weight)[::-1])
        step = self.y[1] // self.x[1]
        first, *others = (sums.slice(channel, start, self.x[1], step) for start in range(step))
        return self._finish(sum(others, first), bias)

    def weight_gradient(self, dy: Term, x: Term) -> Term:
        dy, places = dy.permute(self._order), inverse(self._order)[2:]
        products = (_dot([each], [dy]) for each in self._windows(self._repeated(x), self.axes))
        # A window's rows lie apart, so one sum over all of them would need it stored.
        sums = (each.sum(places[-1:]).sum([0, *places[:-1]]) for each in products)
        return concat([each.reshape([self.y[1], 1]) for each in sums], 1)

    @property
    def _order(self) -> list[int]:
        rank = len(self.x)
        return [0, *range(2, rank), 1] if self.has_channels_last else [*range(rank)]

    def _repeated(self, x: Term) -> Term:
        """Has a channel for each of `y`."""
        if self.x[1] != self.y[1]:
            x = x.reshape([*self.x[:2], 1, *self.x[2:]])
            x = x.expand(resized(x.shape, 2, self.y[1] // self.x[1]))
        return x.reshape(resized(self.x, 1, self.y[1])).permute(self._order)

    def _by_channel(self, x: Term) -> Term:
        return x.reshape(resized((1,) * len(self.x), self._order.index(1), x.numel))

    def _finish(self, sums: Term, bias: Term | None) -> Term:
        sums = sums + self._by_channel(bias.to(sums.dtype)) if bias else sums
        return sums.permute(inverse(self._order))

    def _taps(self, weight: Term) -> list[Term]:
        table = weight.reshape([self.y[1], weight.numel // self.y[1]])
        return [self._by_channel(table.slice(1, tap, 1)) for tap in range(table.shape[1])]

    def _windows(self, x: Term, axes: Sequence[Axis]) -> Iterator[Term]:
        """Yields what each tap multiplies."""
        places = inverse(self._order)[2:]
        for place, axis in zip(places, axes, strict=True):
            x = shifted(x, place, axis.padding, axis.span)
        for taps in itertools.product(*(range(axis.taps) for axis in axes)):
            window = x
            for place, axis, tap in zip(places, axes, taps, strict=True):
                window = window.slice(place, tap * axis.dilation, axis.count, axis.stride)
            yield window


def _dot(left: Iterable[Term], right: Iterable[Term]) -> Term:
    pairs = ((a.widened(), b.widened()) for a, b in zip(left, right, strict=True))
    a, b = next(pairs)
    total = a * b
    for a, b in pairs:
        total = plus_product(total, a, b)
    return total
