"""Steps that move elements within a rank: layout ops, and those that index."""

import math

from pkb._builder import Shape, resized
from pkb._fuzz.chance import Chance
from pkb._fuzz.draft import DTYPES, NUMBERS, Draft
from pkb._fuzz.terms import Term, chosen_from, rounded
from pkb._scalars import is_float

_MOST_AXES = 5


def _factorize(chance: Chance, size: int, count: int) -> Shape:
    factors = []
    for _ in range(count - 1):
        small = chance.choice([d for d in range(1, math.isqrt(size) + 1) if size % d == 0][-4:])
        factors.append(small)
        size //= small
    return tuple(chance.shuffled([*factors, size]))


def transpose(f: Draft) -> None:
    x = f.pick(DTYPES, axes=2)
    axes = range(len(x.shape))
    order = f.chance.shuffled(axes)
    f.offer(x.moved(f.g.transpose(x.value, order[::-1] if order == list(axes) else order)))


def reshape(f: Draft) -> None:
    x, chance = f.pick(DTYPES), f.chance
    axes, kind = len(x.shape), chance.randrange(3)
    if kind == 0 and axes > 1:
        value = f.g.collapse(x.value, chance.partition(range(axes), chance.randint(1, axes - 1)))
    elif kind == 1 and axes < _MOST_AXES:
        split = chance.randrange(axes)
        factors = [_factorize(chance, n, 1 + (axis == split)) for axis, n in enumerate(x.shape)]
        value = f.g.expand(x.value, factors)
    else:
        value = f.g.reshape(x.value, _factorize(chance, math.prod(x.shape), chance.randint(1, 3)))
    f.offer(x.moved(value))


def broadcast(f: Draft) -> None:
    x = f.pick(DTYPES, axes=0)
    if len(x.shape) < _MOST_AXES:
        axis, size = (
            f.chance.randint(0, len(x.shape)),
            f.chance.size_beside(math.prod(x.shape), 300),
        )
        f.offer(f.broadcast(x, (*x.shape[:axis], size, *x.shape[axis:])))


def _smaller(chance: Chance, shape: Shape) -> Shape:
    return tuple(chance.size(size) if chance.odds(0.6) else size for size in shape)


def extract(f: Draft) -> None:
    x, chance = f.pick(DTYPES), f.chance
    steps = [chance.choice([1, 1, 1, 1, 2, 3]) for _ in x.shape]
    sizes = _smaller(chance, tuple(-(-n // step) for n, step in zip(x.shape, steps, strict=True)))
    spare = [n - 1 - (size - 1) * step for n, size, step in zip(x.shape, sizes, steps, strict=True)]
    f.offer(x.moved(f.g.slice(x.value, [chance.offset(most) for most in spare], sizes, steps)))


def split(f: Draft) -> None:
    x = f.pick(DTYPES)
    axis = f.chance.randrange(len(x.shape))
    size = max(1, x.shape[axis] // 2)
    for first in sorted({0, x.shape[axis] - size}):
        offsets = resized((0,) * len(x.shape), axis, first)
        f.offer(x.moved(f.g.slice(x.value, offsets, resized(x.shape, axis, size))))


def insert(f: Draft) -> None:
    x = f.pick(DTYPES)
    part = f.like(_smaller(f.chance, x.shape), x.dtype)
    offsets = [f.chance.offset(n - size) for n, size in zip(x.shape, part.shape, strict=True)]
    f.offer(chosen_from(f.g.insert(part.value, x.value, offsets), part, x))


def concat(f: Draft) -> None:
    count = f.chance.randint(2, 4)
    x = f.make_room(f.pick(DTYPES), count)
    axis = f.chance.randrange(len(x.shape))
    sizes = [
        f.chance.choice([x.shape[axis], f.chance.size(x.shape[axis]), 1]) for _ in range(count)
    ]
    others = [f.like(resized(x.shape, axis, size), x.dtype) for size in sizes[1:]]
    parts = f.chance.shuffled([x, *others])
    joined = chosen_from(f.g.concat([part.value for part in parts], axis), *parts)
    f.offer(joined.repeated(joined.value))


def pad(f: Draft) -> None:
    x = f.make_room(f.pick(DTYPES), 2)
    axes = f.chance.sample(range(len(x.shape)), f.chance.randint(1, min(2, len(x.shape))))
    growth = [f.chance.size(n // 2 + 1) * (axis in axes) for axis, n in enumerate(x.shape)]
    f.offer(f.resize(x, tuple(map(sum, zip(x.shape, growth, strict=True)))))


def _reindexed(f: Draft, x: Term) -> tuple[int, Shape]:
    """Chooses an axis of x, and a shape that differs from x's only there."""
    axis = f.chance.randrange(len(x.shape))
    size = f.chance.size_beside(math.prod(x.shape) // x.shape[axis], 4 * x.shape[axis])
    return axis, resized(x.shape, axis, size)


def take(f: Draft) -> None:
    x = f.pick(DTYPES)
    axis, shape = _reindexed(f, x)
    f.offer(x.repeated(f.g.take(x.value, f.indices(shape, axis, x.shape[axis]), axis)))


def put(f: Draft) -> None:
    by = f.chance.choice([None, None, "sum", "sum", "product", "min", "max"])
    x = f.pick(NUMBERS if by else DTYPES)
    axis, shape = _reindexed(f, x)
    updates, indices = f.like(shape, x.dtype), f.indices(shape, axis, x.shape[axis])
    if by == "sum":
        updates = f.summand(updates, shape[axis])
    elif by == "product":
        updates = f.factor(updates, shape[axis])
    value = f.g.put(updates.value, x.value, indices, axis, by)
    if by in ("sum", "product") and is_float(x.dtype):
        bound = x.bound + updates.bound_of_sum(shape[axis]) if by == "sum" else 8 * x.bound
        f.offer(rounded(value, bound, x, updates, generic=x.generic))
    else:
        f.offer(chosen_from(value, x, updates).repeated(value))


def order(f: Draft) -> None:
    """A check replays our choice of order, so even that of inexact values is exact."""
    x, chance = f.pick(NUMBERS), f.chance
    if x.error and chance.count_slow_calls(x.shape):
        x = f.pick(NUMBERS, exact=True)
    axis = chance.randrange(len(x.shape))
    if chance.odds(0.5):
        values, indices = f.g.sort(x.value, axis, chance.odds(0.5), f.index_type())
    else:
        k = chance.size(min(x.shape[axis], chance.choice([1, 2, 8, 1000])))
        values, indices = f.g.top_k(x.value, k, axis, f.index_type())
    uses = chance.choice(["v", "i", "vi", "t", "vt"])
    if "i" in uses:
        f.offer(Term(indices))
    if "v" in uses:
        f.offer(x.repeated(values))
    if "t" in uses:
        table = f.like(x.shape, chance.float_type())
        f.offer(table.repeated(f.g.take(table.value, indices, axis)))


STEPS = {
    transpose: 5,
    reshape: 7,
    broadcast: 2,
    extract: 3,
    split: 1,
    insert: 2,
    concat: 3,
    pad: 2,
    take: 3,
    put: 2,
    order: 3,
}
