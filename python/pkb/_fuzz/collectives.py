"""Steps between ranks. Each adds its op to every function that holds one of its ranks."""

import functools
from collections.abc import Callable, Iterable, Sequence

from pkb._builder import Graph, Groups, Value, resized
from pkb._fuzz.draft import DTYPES, NUMBERS, Draft
from pkb._fuzz.terms import Error, Term, chosen_from, rounded
from pkb._scalars import BITS, FLOATS, is_float

Drafts = Sequence[Draft]
Later = Callable[[], None]
"""The second half of a step, which other steps may come before."""


def _holding(drafts: Drafts, ranks: Iterable[int]) -> list[Draft]:
    wanted = set(ranks)
    return [f for f in drafts if wanted.intersection(f.ranks)]


def _in_groups(drafts: Drafts, groups: Groups) -> Drafts:
    return _holding(drafts, (rank for group in groups for rank in group)) if groups else drafts


class _Party:
    """The groups of one collective, the functions that take part, and their operands."""

    def __init__(self, drafts: Drafts, dtypes: Sequence[str], axes: int, groups: Groups) -> None:
        self.chance = drafts[0].chance
        self.groups = groups
        everyone = range(self.chance.world)
        self.size = len(groups[0] if groups else everyone)
        self.root = self.chance.randrange(self.size)
        self._ranks = {rank for group in groups or [everyone] for rank in group}
        self._leader, *self._others = self.chance.shuffled(_holding(drafts, self._ranks))
        self.x = self._leader.pick(dtypes, axes)

    def choose_axis(self) -> int:
        return self.chance.randrange(len(self.x.shape))

    def prepare_to_join(self) -> int:
        self.x = self._leader.make_room(self.x, self.size)
        return self.choose_axis()

    def prepare_to_split(self) -> int:
        """Returns an axis that divides among a group, and makes one if there is none."""
        shape = self.x.shape
        if even := [axis for axis, size in enumerate(shape) if size % self.size == 0]:
            return self.chance.choice(even)
        axis = shape.index(max(shape))
        size = max(self.size, shape[axis] - shape[axis] % self.size)
        self.x = self._leader.resize(self.x, resized(shape, axis, size))
        return axis

    def exchange(
        self, write: Callable[[Graph, Value], Value], by: str | None = None, fills: bool = True
    ) -> None:
        """Unless it `fills` every member's result, some get zeros."""
        members = [self._leader, *self._others]
        terms = [self.x, *(f.like(self.x.shape, self.x.dtype) for f in self._others)]
        if by == "product":
            terms = [f.factor(x, self.size) for f, x in zip(members, terms, strict=True)]
        for f, x in zip(members, terms, strict=True):
            y = chosen_from(write(f.g, x.value), *terms)
            if by in ("sum", "mean", "product") and is_float(y.dtype):
                bound = {"sum": y.bound_of_sum(self.size), "mean": y.bound, "product": 8}[by]
                y = rounded(y.value, bound, y, centered=y.centered, generic=y.generic)
            elif by:
                y = y.moved(y.value, centered=False)
            is_whole = fills and self._ranks.issuperset(f.ranks)
            f.offer(y if is_whole else y.repeated(y.value))


def moving(drafts: Drafts, axes: int = 1) -> _Party:
    return _Party(drafts, DTYPES, axes, drafts[0].chance.groups())


def reducing(drafts: Drafts, axes: int = 1) -> tuple[_Party, str]:
    chance = drafts[0].chance
    by = chance.weighted({"sum": 6, "mean": 1, "product": 1, "min": 1, "max": 1})
    dtypes = {"mean": FLOATS, "sum": NUMBERS, "product": NUMBERS}.get(by, (*NUMBERS, "i1"))
    return _Party(drafts, dtypes, axes, chance.groups()), by


def all_reduce(drafts: Drafts) -> None:
    p, by = reducing(drafts, axes=0)
    p.exchange(lambda g, x: g.all_reduce(x, p.groups, by), by)


def large_sum(drafts: Drafts) -> None:
    """An all-reduce of two exchanges, or a reduce-scatter, of an argument or a GEMM."""
    chance = drafts[0].chance
    dtype, groups = chance.float_type(), chance.groups()
    members = len(groups[0]) if groups else chance.world
    columns = chance.size(chance.choice([24, 200, 1100, 5000]))
    rows = -(-chance.randint(270 << 13, 400 << 13) // (BITS[dtype] * columns))
    scatters = chance.odds(0.15)
    rows += -rows % members if scatters or chance.odds(0.85) else 0
    k = chance.size(40) if BITS[dtype] == 16 and chance.odds(0.6) else 0
    for f in _in_groups(drafts, groups):
        x = f.g.argument((rows, k or columns), dtype)
        x = f.g.gemm(x, f.g.argument((columns, k), dtype)) if k else x
        y = f.g.reduce_scatter(x, 0, groups) if scatters else f.g.all_reduce(x, groups)
        f.offer(Term(y, 4 * members**0.5, Error.SHARED))


def reduce(drafts: Drafts) -> None:
    p, by = reducing(drafts, axes=0)
    p.exchange(lambda g, x: g.reduce_to(x, p.root, p.groups, by), by, fills=False)


def reduce_scatter(drafts: Drafts) -> None:
    p, by = reducing(drafts)
    axis = p.prepare_to_split()
    p.exchange(lambda g, x: g.reduce_scatter(x, axis, p.groups, by), by)


def all_gather(drafts: Drafts) -> None:
    p = moving(drafts)
    axis = p.prepare_to_join()
    p.exchange(lambda g, x: g.all_gather(x, axis, p.groups), fills=p.x.shape[axis] > 1)


def gather(drafts: Drafts) -> None:
    p = moving(drafts)
    axis = p.prepare_to_join()
    p.exchange(lambda g, x: g.gather(x, axis, p.root, p.groups), fills=False)


def broadcast(drafts: Drafts) -> None:
    p = moving(drafts, axes=0)
    p.exchange(lambda g, x: g.broadcast_from(x, p.root, p.groups))


def scatter(drafts: Drafts) -> None:
    p = moving(drafts)
    axis = p.prepare_to_split()
    p.exchange(lambda g, x: g.scatter(x, axis, p.root, p.groups))


def all_to_all(drafts: Drafts) -> None:
    p = moving(drafts)
    split, concat = p.prepare_to_split(), p.choose_axis()
    p.exchange(lambda g, x: g.all_to_all(x, split, concat, p.groups), fills=False)


def uneven_all_to_all(drafts: Drafts) -> None:
    p = moving(drafts)
    axis, chance = p.choose_axis(), p.chance
    length, sizes = p.x.shape[axis], []
    for _ in range(p.size):
        ends = sorted(chance.randint(0, length) for _ in range(p.size))
        ends[-1] = length if chance.odds(0.5) else ends[-1]
        parts = [end - start for start, end in zip([0, *ends], ends, strict=False)]
        sizes.append([part * chance.odds(0.85) for part in parts])
    capacity = max(1, *map(sum, zip(*sizes, strict=True))) + chance.choice([0, 0, 3])
    p.exchange(lambda g, x: g.uneven_all_to_all(x, sizes, axis, p.groups, capacity), fills=False)


def permute(drafts: Drafts) -> None:
    pairs = drafts[0].chance.pairs()
    party = _Party(drafts, DTYPES, 0, pairs)
    party.exchange(lambda g, x: g.permute(x, pairs), fills=len(pairs) == party.chance.world)


def send(drafts: Drafts) -> Later:
    pairs = drafts[0].chance.pairs()
    senders = _holding(drafts, (source for source, _ in pairs))
    first = senders[0].pick(DTYPES, axes=0)
    terms = [first, *(f.like(first.shape, first.dtype) for f in senders[1:])]
    for f, x in zip(senders, terms, strict=True):
        f.g.send_to(x.value, [pair for pair in pairs if pair[0] in f.ranks])
    return functools.partial(_receive, drafts, pairs, terms)


def _receive(drafts: Drafts, pairs: Sequence[Sequence[int]], sent: Sequence[Term]) -> None:
    for f in _holding(drafts, (target for _, target in pairs)):
        own = [pair for pair in pairs if pair[1] in f.ranks]
        value = f.g.receive_from(sent[0].shape, sent[0].dtype, own)
        f.offer(chosen_from(value, *sent).repeated(value))


def barrier(drafts: Drafts) -> None:
    groups = drafts[0].chance.groups()
    for f in _in_groups(drafts, groups):
        f.g.barrier(groups)


STEPS: dict[Callable[[Drafts], Later | None], float] = {
    all_reduce: 7,
    reduce: 2,
    reduce_scatter: 5,
    all_gather: 6,
    gather: 2,
    broadcast: 2,
    scatter: 2,
    all_to_all: 3,
    uneven_all_to_all: 2,
    permute: 2,
    send: 2,
    barrier: 0.7,
}


def between(step: Callable[[Draft], None]) -> Callable[[Drafts], Later | None]:
    """Gives a collective with `step` after it, and most often before it too."""

    def take(drafts: Drafts) -> Later | None:
        chance = drafts[0].chance
        for f in drafts if chance.odds(0.6) else ():
            step(f)
        later = chance.choice([*STEPS])(drafts)
        for f in drafts:
            step(f)
        return later

    return take
