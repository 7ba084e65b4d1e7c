"""Steps that say in many ops what one could, as frameworks do, and near misses of those."""

import math
from collections.abc import Callable, Sequence

from pkb._builder import Graph, Value, resized
from pkb._fuzz.chance import Chance
from pkb._fuzz.collectives import Drafts, Later, moving, reducing
from pkb._fuzz.draft import DTYPES, NUMBERS, Draft
from pkb._fuzz.terms import approximated, rounded
from pkb._scalars import BITS, FLOATS


def pieces(g: Graph, x: Value, axis: int, count: int) -> list[Value]:
    shape = resized(x.dims, axis, x.dims[axis] // count)
    corner = (0,) * len(shape)
    return [g.slice(x, resized(corner, axis, i * shape[axis]), shape) for i in range(count)]


def stack(g: Graph, parts: Sequence[Value], axis: int = 0) -> Value:
    shape = parts[0].dims
    return g.concat([g.reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in parts], axis)


def unstack(g: Graph, x: Value) -> list[Value]:
    return [g.reshape(piece, x.dims[1:]) for piece in pieces(g, x, 0, x.dims[0])]


def _order(chance: Chance, count: int) -> Sequence[int]:
    return range(count) if chance.odds(0.8) else chance.shuffled(range(count))


def take_by_rank(g: Graph, x: Value, axis: int, size: int, starts: Sequence[int]) -> Value:
    rank, start = g.rank(), g.full(starts[0], None, "i32")
    for other, number in enumerate(starts):
        is_there = g.compare("eq", rank, g.constant(other, rank))
        start = g.select(is_there, g.constant(number, rank), start)
    shape = resized(x.dims, axis, size)
    return g.take(x, g.map("arith.addi", g.iota(shape, axis), g.splat(start, shape)), axis)


def rejoin(f: Draft) -> None:
    x, chance = f.pick(DTYPES), f.chance
    cut, joined = (chance.randrange(len(x.shape)) for _ in range(2))
    parts = pieces(f.g, x.value, cut, chance.randint(1, min(5, x.shape[cut])))
    parts = [parts[i] for i in _order(chance, len(parts))][:: chance.choice([1, 1, 2])]
    stacks = len(x.shape) < 5 and chance.odds(0.4)
    f.offer(x.moved(stack(f.g, parts, joined) if stacks else f.g.concat(parts, joined)))


def slice_by_rank(f: Draft) -> None:
    x, chance = f.pick(DTYPES), f.chance
    axis = chance.randrange(len(x.shape))
    size = chance.size(x.shape[axis])
    places = range(x.shape[axis] - size + 1)
    places = places[chance.offset(len(places) - 1) :: chance.choice([1, size, size, x.shape[axis]])]
    starts = chance.choices(places, k=chance.world)
    f.offer(x.repeated(take_by_rank(f.g, x.value, axis, size, starts)))


def take_evenly(f: Draft) -> None:
    """The indices may run backwards, and those below 0 count from the end."""
    x, chance, g = f.pick(DTYPES), f.chance, f.g
    axis, step = chance.randrange(len(x.shape)), chance.choice([-1, 1, 1, 2, 3])
    length = x.shape[axis]
    numbers = range(-length, length)[::step]
    numbers = numbers[chance.offset(len(numbers) - 1) :][: chance.size(length)]
    shape = resized(x.shape, axis, len(numbers))
    indices = f.apply("arith.muli", g.iota(shape, axis, f.index_type()), step)
    indices = f.apply("arith.addi", indices, numbers.start)
    is_negative = g.compare("slt", indices, g.constant(0, indices))
    indices = g.select(is_negative, f.apply("arith.addi", indices, length), indices)
    f.offer(x.repeated(g.take(x.value, indices, axis)))


def take_few(f: Draft) -> None:
    """A take of a shifted tensor, as of a log-softmax."""
    x, g = f.pick(FLOATS, exact=True), f.g
    axis = x.shape.index(max(x.shape))
    rest = x.shape[:axis] + x.shape[axis + 1 :]
    shift = f.like(rest, x.dtype, exact=True)
    shifts = g.broadcast(shift.value, x.shape, [axis])
    y = rounded(g.map("arith.subf", x.value, shifts), x.bound + shift.bound, x, shift)
    indices = f.indices(resized(x.shape, axis, f.chance.size(3)), axis, x.shape[axis])
    f.offer(y.repeated(g.take(y.value, indices, axis)))


def shuffle_rows(f: Draft) -> None:
    """Takes rows several times over, as a router does, and may blank some or cut them into runs."""
    x, chance, g = f.pick(NUMBERS, axes=2), f.chance, f.g
    width = x.shape[-1]
    y = g.reshape(x.value, (math.prod(x.shape[:-1]), width))

    def spread(rows: int, bound: int) -> Value:
        return g.broadcast(f.indices((rows,), 0, bound), (rows, width), [1])

    for _ in range(chance.randint(1, 3)):
        if chance.odds(0.5):
            coins = spread(y.dims[0], 2)
            sides = chance.shuffled([y, g.constant(0, y)])
            y = g.select(g.compare("eq", coins, g.constant(0, coins)), *sides)
        y = g.take(y, spread(2 * chance.size_beside(2 * width, 200), y.dims[0]))
    f.offer(x.repeated(g.reshape(y, (y.dims[0] // 2, 2, width)) if chance.odds(0.4) else y))


def fill_box(f: Draft) -> None:
    x, chance = f.pick(NUMBERS), f.chance
    sizes = tuple(chance.size(size) for size in x.shape)
    offsets = [chance.offset(whole - size) for whole, size in zip(x.shape, sizes, strict=True)]
    f.offer(x.repeated(f.g.insert(f.g.full(0, sizes, x.dtype), x.value, offsets)))


def linear(f: Draft) -> None:
    """A product that is rounded after its bias, or one with a long K and a small result."""
    chance, g = f.chance, f.g
    dtype, layout = chance.dtype(FLOATS), "".join(chance.choices("nt", k=2))
    m, n = chance.size(90), chance.size(90)
    k = chance.size(100) if BITS[dtype] == 16 else 1024 + chance.size(600)
    a = f.argument((k, m) if layout[0] == "t" else (m, k), dtype)
    b = f.argument((n, k) if layout[1] == "t" else (k, n), dtype)
    if BITS[dtype] == 16:
        bias = g.cast(f.like((m, n), dtype, exact=True).value, "f32")
        sums = g.cast(g.gemm(a.value, b.value, layout, unrounded=True), "f32")
        value = g.cast(g.map("arith.addf", sums, bias), dtype)
    else:
        value = g.gemm(a.value, b.value, layout)
    f.output(approximated(value, 32 + 4 * k**0.5, a, b, independent=True, generic=True))


def gather_list(drafts: Drafts) -> None:
    p = moving(drafts)
    axis, order = p.prepare_to_join(), _order(p.chance, p.size)

    def write(g: Graph, x: Value) -> Value:
        entries = unstack(g, g.all_gather(stack(g, [x]), 0, p.groups))
        return g.concat([entries[i] for i in order], axis)

    p.exchange(write, fills=False)


def exchange_lists(drafts: Drafts) -> None:
    p = moving(drafts)
    split, concat = p.prepare_to_split(), p.choose_axis()

    def write(g: Graph, x: Value) -> Value:
        sent = stack(g, pieces(g, x, split, p.size))
        return g.concat(unstack(g, g.all_to_all(sent, 0, 0, p.groups)), concat)

    p.exchange(write, fills=False)


def scatter_pieces(drafts: Drafts) -> None:
    p, by = reducing(drafts)
    axis = p.prepare_to_split()
    p.exchange(
        lambda g, x: g.reduce_scatter(g.concat(pieces(g, x, axis, p.size)), 0, p.groups, by), by
    )


def keep_own_part(drafts: Drafts) -> None:
    """Each member keeps one part of what a collective gives all of them."""
    p, by = reducing(drafts)
    axis, other = p.prepare_to_split(), p.choose_axis()
    kind, order = p.chance.randrange(3), _order(p.chance, p.size)
    parts = [0] * p.chance.world
    for group in p.groups or [range(p.size)]:
        for rank, part in zip(group, order, strict=True):
            parts[rank] = part

    def write(g: Graph, x: Value) -> Value:
        if kind == 0:
            y = g.all_reduce(x, p.groups, by)
        else:
            y = (
                g.all_gather(x, other, p.groups)
                if kind == 1
                else g.broadcast_from(x, p.root, p.groups)
            )
        size = y.dims[axis] // p.size
        return take_by_rank(g, y, axis, size, [part * size for part in parts])

    p.exchange(write, by if kind == 0 else None, fills=False)


STEPS = {
    rejoin: 2,
    slice_by_rank: 2,
    take_evenly: 1,
    take_few: 1,
    shuffle_rows: 2,
    fill_box: 1,
    linear: 1.5,
}
COLLECTIVE_STEPS: dict[Callable[[Drafts], Later | None], float] = {
    gather_list: 2,
    exchange_lists: 1.5,
    scatter_pieces: 1.5,
    keep_own_part: 2,
}
