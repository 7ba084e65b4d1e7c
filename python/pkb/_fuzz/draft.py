"""A function while it is being generated: its pool of tensors, and ways to get operands."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pkb._builder import Graph, Shape, Value, resized
from pkb._fuzz.chance import Chance
from pkb._fuzz.terms import Error, Term, rounded
from pkb._scalars import BITS, FLOATS, FP8S, INTEGERS, is_float

NUMBERS = (*FLOATS, *INTEGERS)
DTYPES = (*NUMBERS, *FP8S, "i1")

_ARGUMENT_BOUND = 4
_POOL_BOUND = 32
SAFE_BOUND = 4096
"""Far enough below the largest f16 to allow for a bound that was too hopeful."""


@dataclass
class Entry:
    """A tensor that later steps may use."""

    term: Term
    is_written: bool
    """False while it comes from a step that is left out, and no argument stands in for it."""
    is_wanted: bool
    """It is returned even if it is used."""
    is_spent: bool = False
    """A step that is kept uses it, or it is an argument."""


class Draft:
    """Steps that are left out run all the same, into a graph that is thrown away.

    So leaving a step out changes no choice of any other, and only turns its results into arguments.
    """

    def __init__(self, graph: Graph, chance: Chance) -> None:
        self.graph = self.g = graph
        self.chance = chance
        self.ranks = graph.ranks or range(graph.world)
        self.entries: list[Entry] = []
        self._pool: list[Entry] = []

    def begin_step(self, is_kept: bool) -> None:
        self.g = self.graph if is_kept else Graph("discarded", self.graph.world)

    def offer(self, term: Term) -> None:
        """Makes a step's result an operand for later steps."""
        if term.dtype in FLOATS and self.chance.count_slow_calls(term.shape):
            # Keeps it from ops that jump, since a check would also pool their choices.
            term = replace(term, error=max(term.error, Error.SHARED))
        self.output(self.within(term, _POOL_BOUND), is_wanted=self.chance.odds(0.15))
        self._pool.append(self.entries[-1])

    def output(self, term: Term, is_wanted: bool = True) -> None:
        """Makes a step's result one of the function's, if the step is kept."""
        self.entries.append(Entry(term, self.g is self.graph, is_wanted))

    # Operands.

    def argument(self, shape: Shape, dtype: str) -> Term:
        value = self.g.argument(shape, dtype, replicated=self.chance.odds(self.chance.replication))
        term = Term(value, _ARGUMENT_BOUND, centered=True, generic=True)
        self._pool.append(Entry(term, self.g is self.graph, is_wanted=False, is_spent=True))
        return term

    def pick(self, dtypes: Sequence[str], axes: int = 1, exact: bool = False) -> Term:
        """Returns a tensor with at least `axes` axes, most often a recent one."""
        entries = [
            entry
            for entry in self._pool
            if entry.term.dtype in dtypes
            and len(entry.term.shape) >= axes
            and not (exact and entry.term.error)
        ]
        if entries and self.chance.odds(0.92):
            return self._use(entries)
        shape = self.chance.shape()
        shape = shape if len(shape) >= axes else self.chance.shape(axes)
        return self.argument(shape, self.chance.dtype(dtypes))

    def _use(self, entries: Sequence[Entry]) -> Term:
        entry = entries[-1] if self.chance.odds(0.6) else self.chance.choice(entries)
        if self.g is self.graph:
            if not entry.is_written:
                stand_in = self.g.argument(entry.term.shape, entry.term.dtype)
                entry.term, entry.is_written = replace(entry.term, value=stand_in), True
                entry.is_wanted = False
            entry.is_spent = True
        return entry.term

    def like(self, shape: Shape, dtype: str, exact: bool = False, besides: object = None) -> Term:
        """Returns a tensor of this type, made from the pool if it can be."""
        chance = self.chance
        usable = [
            entry
            for entry in self._pool
            if entry.term.value is not besides
            and (is_float(entry.term.dtype) == is_float(dtype) or not entry.term.error)
            and not (exact and (entry.term.error or entry.term.dtype != dtype))
            and (dtype not in FP8S or not entry.term.error)
        ]
        same = [entry for entry in usable if entry.term.shape == shape]
        narrower = [e for e in usable if _find_added_axes(e.term.shape, shape)]
        others = [entry for entry in usable if len(entry.term.shape) == len(shape) > 0]
        if narrower and chance.odds(0.4):
            return self.broadcast(self.cast(self._use(narrower), dtype), shape)
        if same and chance.odds(0.6):
            return self.cast(self._use(same), dtype)
        if others and chance.odds(0.2):
            return self.cast(self.resize(self._use(others), shape), dtype)
        if shape and chance.odds(0.25):
            kept = sorted(chance.sample(range(len(shape)), chance.randrange(len(shape))))
            return self.broadcast(self.argument(tuple(shape[axis] for axis in kept), dtype), shape)
        if shape and dtype in NUMBERS and chance.odds(0.2):
            return self._invent(shape, dtype)
        return self.argument(shape, dtype)

    def _invent(self, shape: Shape, dtype: str) -> Term:
        """Returns small whole numbers that come from no argument."""
        g, kind = self.g, self.chance.randrange(4)
        number = self.chance.choice([-2, -1, 1, 3])
        if kind == 0:
            value = g.full(number, shape, dtype)
        elif kind == 1:
            value = g.fill(g.full(number, None, dtype), shape)
        elif kind == 2:
            rank = g.rank()
            value = g.splat(g.cast(g.map("arith.subi", rank, g.constant(2, rank)), dtype), shape)
        else:
            counts = g.iota(shape, self.chance.randrange(len(shape)), self.index_type())
            value = g.cast(g.map("arith.remsi", counts, g.constant(5, counts)), dtype)
        return Term(value, 5)

    def signs(self, shape: Shape, dtype: str) -> Term:
        """Returns -1, 0 and 1 at random. Sums of up to 256 of these are exact in every type."""
        whole = self.g.argument(shape, "i8")
        return Term(self.g.cast(self.apply("arith.remsi", whole, 2), dtype))

    def index_type(self) -> str:
        return self.chance.choice(["i32", "i64"])

    def indices(self, shape: Shape, axis: int, size: int) -> Value:
        """Returns indices below `size`, which half the time vary only along `axis`."""
        own = shape[axis : axis + 1] if self.chance.odds(0.5) else shape
        x = self.like(own, self.index_type()).value
        x = self.g.map("math.absi", self.apply("arith.remsi", x, size))
        if own == shape:
            return x
        return self.g.broadcast(x, shape, [other for other in range(len(shape)) if other != axis])

    # Changes of type and shape.

    def cast(self, x: Term, dtype: str) -> Term:
        """Only an exact float may become an integer or an fp8."""
        if x.dtype == dtype:
            return x
        if not is_float(dtype):
            return Term(self.g.cast(x.value, dtype))
        if not is_float(x.dtype):
            small = x.value if x.dtype == "i1" else self.apply("arith.remsi", x.value, 5)
            return Term(self.g.cast(small, dtype), 4)
        value = self.g.cast(x.value, dtype)
        if dtype in FP8S:
            return x.repeated(value)
        if BITS[dtype] > BITS[x.dtype]:
            return x.moved(value)
        return x.moved(value, error=x.error.stored_in(dtype))

    def broadcast(self, x: Term, shape: Shape) -> Term:
        added = self.chance.choice(_find_added_axes(x.shape, shape))
        return x.repeated(self.g.broadcast(x.value, shape, added))

    def resize(self, x: Term, shape: Shape) -> Term:
        """Cuts the axes that are too long, and pads those that are too short."""
        kept = tuple(map(min, x.shape, shape))
        if kept != x.shape:
            offsets = [
                self.chance.offset(old - new) for old, new in zip(x.shape, kept, strict=True)
            ]
            x = x.moved(self.g.slice(x.value, offsets, kept))
        if kept == shape:
            return x
        lacking = [new - old for old, new in zip(kept, shape, strict=True)]
        low = [self.chance.offset(count) for count in lacking]
        high = [count - before for count, before in zip(lacking, low, strict=True)]
        padded = x.repeated(self.g.pad(x.value, low, high, self.chance.randrange(2)))
        return replace(padded, bound=max(x.bound, 1))

    def make_room(self, x: Term, factor: int) -> Term:
        """Cuts x, if `factor` times its size would be far beyond the budget."""
        excess = math.ceil(math.prod(x.shape) * factor / (2 * self.chance.budget))
        if excess <= 1:
            return x
        axis = x.shape.index(max(x.shape))
        return self.resize(x, resized(x.shape, axis, self.chance.size(-(-x.shape[axis] // excess))))

    # Changes that keep an op's result finite and well-conditioned.

    def apply(self, op: str, x: Value, number: float) -> Value:
        return self.g.map(op, x, self.g.constant(number, x))

    def within(self, x: Term, bound: float) -> Term:
        """Scales floats down by a power of two, if they may exceed `bound`."""
        if x.bound <= bound or x.dtype not in FLOATS:
            return x
        factor = 2.0 ** -math.ceil(math.log2(x.bound / min(bound, 2 * _ARGUMENT_BOUND)))
        value = self.apply("arith.mulf", x.value, factor)
        return rounded(value, x.bound * factor, x, centered=x.centered, generic=x.generic)

    def positive(self, x: Term) -> Term:
        value = self.apply("arith.maximumf", self.g.map("math.absf", x.value), 0.5)
        return Term(value, max(x.bound, 0.5), x.error)

    def generic(self, x: Term) -> Term:
        if x.generic:
            return x
        noise = self.argument(x.shape, x.dtype)
        value = self.g.map("arith.addf", x.value, noise.value)
        return rounded(value, x.bound + noise.bound, x, generic=True)

    def summand(self, x: Term, count: int) -> Term:
        """Prepares x for sums of `count` elements. One that cancels would leave only our errors."""
        if x.error > Error.SHARED:
            x = self.generic(x)
        return self.within(x, SAFE_BOUND * x.bound / x.bound_of_sum(count))

    def factor(self, x: Term, count: int) -> Term:
        """Prepares x for products of `count` elements, which then stay near 1."""
        if not is_float(x.dtype):
            return Term(self.apply("arith.ori", x.value, 1))
        x = self.within(x, max(2 * x.bound / x.bound_of_sum(count), 2**-14))
        return rounded(self.apply("arith.addf", x.value, 1), 1 + x.bound, x)


def _find_added_axes(narrow: Shape, wide: Shape) -> list[list[int]]:
    """Lists the ways in which a broadcast can turn one shape into the other."""
    axes = range(len(wide))
    return [
        [axis for axis in axes if axis not in kept]
        for kept in itertools.combinations(axes, len(narrow))
        if len(narrow) < len(wide) and tuple(wide[axis] for axis in kept) == narrow
    ]
