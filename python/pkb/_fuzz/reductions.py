"""Steps that combine many elements: reductions, norms and GEMMs."""

import math

from pkb._builder import Shape, Value
from pkb._fuzz.draft import NUMBERS, SAFE_BOUND, Draft
from pkb._fuzz.terms import Term, approximated, chosen_from, rounded
from pkb._scalars import BITS, FLOATS

_MOST_EXACT_SIGNS = 256
_MOST_PRODUCTS = 20_000_000
_MANY_LINES = 256
"""The errors of a line share those of its sum, so only this many lines average out."""


def _exact_sum(value: Value, length: int) -> Term:
    """Describes a sum of `Draft.signs`. Being exact, it lets ops that jump follow an anchor."""
    return Term(value, 2 * math.sqrt(length))


def reduce(f: Draft) -> None:
    x, chance = f.pick((*NUMBERS, "i1")), f.chance
    count = 1 if chance.odds(0.7) else chance.randint(1, len(x.shape))
    axes = chance.sample(range(len(x.shape)), count)
    length = math.prod(x.shape[axis] for axis in axes)
    kinds = ["min", "max"] if x.dtype == "i1" else ["min", "max", "product", *["sum"] * 4]
    by = chance.choice(kinds)
    if by == "sum" and length <= _MOST_EXACT_SIGNS and chance.odds(0.1):
        f.offer(_exact_sum(f.g.reduce(f.signs(x.shape, x.dtype).value, axes), length))
        return
    x = f.summand(x, length) if by == "sum" else f.factor(x, length) if by == "product" else x
    rest = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    init = [f.like(rest, x.dtype)] if chance.odds(0.15) else []
    value = f.g.reduce(x.value, axes, by, *(term.value for term in init))
    start = max((term.bound for term in init), default=1)
    if by == "sum":
        bound, facts = (
            x.bound_of_sum(length) + start,
            {"generic": x.generic, "centered": x.centered},
        )
        f.offer(approximated(value, bound, x, *init, independent=True, **facts))
    elif by == "product":
        f.offer(approximated(value, 8 * start, x, *init, independent=False))
    else:
        f.offer(chosen_from(value, x, *init).moved(value, centered=False))


def _has_many_lines(x: Term, length: int) -> bool:
    return math.prod(x.shape) >= _MANY_LINES * length


def softmax(f: Draft) -> None:
    x = f.within(f.pick(FLOATS), 8)
    axis = f.chance.randrange(len(x.shape))
    f.offer(approximated(f.g.softmax(x.value, axis), 1, x, independent=False))


def cumsum(f: Draft) -> None:
    x = f.pick(NUMBERS)
    axis = f.chance.randrange(len(x.shape))
    length = x.shape[axis]
    x = f.summand(x, length)
    value, independent = f.g.cumsum(x.value, axis), _has_many_lines(x, length)
    f.offer(approximated(value, x.bound_of_sum(length), x, independent=independent))


def _choose_norm(f: Draft) -> tuple[str, Term, int, float, list[Term]]:
    """Returns the kind, the input, the number of axes, epsilon, and a weight or none."""
    kind = f.chance.choice(["rms_norm", "layer_norm"])
    x = f.pick(FLOATS)
    # A row without spread is all noise after a LayerNorm, and so are the gradients of either norm.
    x = f.generic(x) if kind == "layer_norm" or x.error else x
    axes = 1 if f.chance.odds(0.75) else f.chance.randint(1, len(x.shape))
    epsilon = 1e-5 if math.prod(x.shape[-axes:]) >= 16 and x.generic else 0.25
    weight = [f.within(f.like(x.shape[-axes:], x.dtype), 4)] if f.chance.odds(0.7) else []
    return kind, x, axes, epsilon, weight


def norm(f: Draft) -> None:
    kind, x, axes, epsilon, weight = _choose_norm(f)
    row = x.shape[-axes:]
    bias = [f.like(row, x.dtype)] if kind == "layer_norm" and f.chance.odds(0.6) else []
    vectors = (terms[0].value if terms else None for terms in (weight, bias))
    value = f.g.norm(kind, x.value, next(vectors), next(vectors), epsilon, axes)
    bound = 4 * (1 + len(weight)) + sum(term.bound for term in bias)
    independent = _has_many_lines(x, math.prod(row))
    f.offer(approximated(value, bound, x, *weight, *bias, independent=independent))


def norm_backward(f: Draft) -> None:
    kind, x, axes, epsilon, weight = _choose_norm(f)
    rows = math.prod(x.shape[:-axes])
    # dx cancels if dy is a multiple of x, or is the same along a row.
    if f.chance.odds(0.6):
        dy = f.argument(x.shape, x.dtype)
    else:
        dy, x = f.generic(f.within(x, 4)), f.argument(x.shape, x.dtype)
    dy = f.within(dy, SAFE_BOUND * dy.bound / dy.bound_of_sum(rows))
    vector = weight[0].value if weight else None
    dx, *sums = f.g.norm_backward(kind, dy.value, x.value, vector, max(epsilon, 0.01), axes)
    terms = [approximated(value, dy.bound_of_sum(rows), dy, x, independent=False) for value in sums]
    terms.append(approximated(dx, 8 * dy.bound, dy, x, *weight, independent=False))
    for term in f.chance.sample(terms, f.chance.choice([1, 2, len(terms), len(terms)])):
        f.offer(term)


def _stored(batch: Shape, rows: int, columns: int, letter: str) -> Shape:
    return (*batch, columns, rows) if letter == "t" else (*batch, rows, columns)


def _multiply(f: Draft, a: Term, b: Term, layout: str) -> Term:
    k = a.shape[-2 if layout[0] == "t" else -1]
    growth = math.sqrt(k) if (a.centered or b.centered) and a.value is not b.value else k
    a = f.within(f.summand(a, 1), SAFE_BOUND / (growth * b.bound))
    value = f.g.gemm(a.value, b.value, layout)
    bound, generic = a.bound * b.bound * growth / 4, a.generic and b.generic
    return approximated(value, bound, a, b, independent=True, generic=generic, is_product=True)


def gemm(f: Draft) -> None:
    """A tensor of the pool is either operand, in either layout."""
    x, chance = f.pick(FLOATS, axes=2), f.chance
    side, layout = chance.weighted({0: 3, 1: 1}), "".join(chance.choices("nt", k=2))
    k_is_last = (layout[side] == "n") == (side == 0)
    k, own = x.shape[-1:-3:-1] if k_is_last else x.shape[-2:]
    batch = x.shape[:-2] or tuple(chance.choices([1, 2, 3], k=chance.weighted({0: 8, 1: 1, 2: 1})))
    other_batch = () if x.shape[:-2] and chance.odds(0.4) else batch
    most = min(600, _MOST_PRODUCTS // (math.prod(batch) * own * k * chance.world))
    free = chance.size_beside(math.prod(batch) * max(own, k), most)
    shape = _stored(other_batch, *((k, free) if side == 0 else (free, k)), layout[1 - side])
    if k <= _MOST_EXACT_SIGNS and chance.odds(0.1):
        a, b = (f.signs(sizes, x.dtype).value for sizes in (x.shape, shape)[:: 1 - 2 * side])
        f.offer(_exact_sum(f.g.gemm(a, b, layout), k))
        return
    y = f.argument(shape, x.dtype) if chance.odds(0.6) else f.summand(f.like(shape, x.dtype), 1)
    f.offer(_multiply(f, y, x, layout) if side else _multiply(f, x, y, layout))


def convolution(f: Draft) -> None:
    x, chance = f.pick(FLOATS, axes=3), f.chance
    channels, *image = x.shape[1:]
    dilations = [chance.choice([1, 1, 2, 3]) if size > 3 else 1 for size in image]
    strides = [min(chance.choice([1, 1, 2, 3]), size) for size in image]
    kernel = [
        chance.randint(1, min(7 // len(image) + 1, (size - 1) // gap + 1))
        for size, gap in zip(image, dilations, strict=True)
    ]
    depth, size = channels * math.prod(kernel), math.prod(x.shape)
    most = _MOST_PRODUCTS // (size * math.prod(kernel) * chance.world)
    filters = chance.size_beside(max(depth, size // channels), max(min(most, 200), 1))
    weight = f.argument((filters, channels, *kernel), x.dtype)
    x = f.within(f.summand(x, 1), SAFE_BOUND / (math.sqrt(depth) * weight.bound))
    value = f.g.convolution(x.value, weight.value, strides, dilations)
    bound = x.bound * weight.bound * math.sqrt(depth) / 4
    f.offer(approximated(value, bound, x, weight, independent=False))


def sum_of_gemms(f: Draft) -> None:
    """We round such a sum once, and the baseline at every term.

    In 16 bits no narrower type can hide that, so only a collective may follow.
    """
    chance, dtype = f.chance, f.chance.float_type()
    m, n = (min(size, 600) for size in chance.shape(2))
    terms = []
    for _ in range(chance.randint(2, 3)):
        k, layout = chance.size_beside(max(m, n), 100), "".join(chance.choices("nt", k=2))
        a = f.generic(f.like(_stored((), m, k, layout[0]), dtype))
        terms.append(_multiply(f, a, f.argument(_stored((), k, n, layout[1]), dtype), layout))
    total = terms[0]
    for term in terms[1:]:
        value = f.g.map("arith.addf", *chance.shuffled([total.value, term.value]))
        total = rounded(value, total.bound + term.bound, total, term, generic=True)
    if BITS[dtype] > 16:
        f.offer(total)
        return
    if len(f.ranks) == chance.world and chance.odds(0.6):
        scatters = m % chance.world == 0
        total = total.moved((f.g.reduce_scatter if scatters else f.g.all_reduce)(total.value))
    f.output(total)


STEPS = {
    reduce: 10,
    softmax: 2,
    cumsum: 2,
    norm: 4,
    norm_backward: 3,
    gemm: 10,
    convolution: 2.5,
    sum_of_gemms: 1.5,
}
