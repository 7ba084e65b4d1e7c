"""Steps whose sizes are data: grouped and scaled GEMMs, and exchanges of uneven runs of rows."""

import math
from collections.abc import Callable

from pkb._builder import Value
from pkb._fuzz import collectives
from pkb._fuzz.collectives import Drafts, Later
from pkb._fuzz.draft import SAFE_BOUND, Draft
from pkb._fuzz.terms import Term, approximated
from pkb._scalars import FLOATS, FP8S

_MOST_PRODUCTS = 1 << 24


def _sizes(f: Draft, count: int, total: int) -> Value:
    """The gaps between random cuts. Many are 0, and the last may or may not reach `total`."""
    g, reach = f.g, f.chance.choice([total, 2 * total])
    cuts = g.argument((count,), f.index_type())
    cuts = f.apply(
        "arith.minsi", g.map("math.absi", f.apply("arith.remsi", cuts, reach + 1)), total
    )
    ends, _ = g.sort(cuts, 0)
    starts = g.slice(g.pad(ends, [1], [0]), [0], [count])
    return g.map("arith.subi", ends, starts)


def grouped_gemm(f: Draft) -> None:
    """The latest matrix of the pool, if there is one, is an operand of either form."""
    x, chance = f.pick(FLOATS, axes=2), f.chance
    if len(x.shape) > 2:
        x = x.moved(f.g.reshape(x.value, (math.prod(x.shape[:-1]), x.shape[-1])))
    layout = "".join(chance.choices("nt", k=2))
    m, k = x.shape[:: 1 if layout[0] == "n" else -1]
    groups = chance.choice([1, 2, 3, 5, 8, 19])
    most = min(300, _MOST_PRODUCTS // (m * k * chance.world))
    n = chance.size_beside(groups * max(m, k), max(most, 1))
    has_rows = chance.odds(0.6)
    other = f.argument((groups,) * has_rows + ((k, n) if layout[1] == "n" else (n, k)), x.dtype)
    x = f.within(f.summand(x, 1), SAFE_BOUND / (math.sqrt(k) * other.bound))
    value = f.g.grouped_gemm(x.value, other.value, _sizes(f, groups, m if has_rows else k), layout)
    # The groups may leave few elements that are not zero.
    y = approximated(value, x.bound * other.bound * math.sqrt(k) / 4, x, other, independent=False)
    f.offer(y)


def scaled_gemm(f: Draft) -> None:
    """Each side has scales in any form. Half of these products have groups."""
    x, chance = f.pick(FLOATS, axes=2, exact=True), f.chance
    x = x.moved(f.g.reshape(x.value, (math.prod(x.shape[:-1]), x.shape[-1])))
    layout = "".join(chance.choices("nt", k=2))
    m, k = x.shape[:: 1 if layout[0] == "n" else -1]
    groups = (chance.choice([1, 3, 8]),) * chance.odds(0.5)
    most = min(300, _MOST_PRODUCTS // (m * k * chance.world))
    n = chance.size_beside(math.prod(groups) * max(m, k), max(most, 1))
    other = f.argument(groups + ((k, n) if layout[1] == "n" else (n, k)), "bf16")

    def with_scales(y: Term, inner: int) -> tuple[Value, Value]:
        shape = list(y.shape)
        for axis in -2, -1:
            size = shape[axis]
            shape[axis] = chance.choice([1, -(-size // 128), *[size] * (axis != inner)])
        return f.cast(y, chance.choice(FP8S)).value, f.argument(tuple(shape), "f32").value

    left = with_scales(x, -1 if layout[0] == "n" else -2)
    right = with_scales(other, -2 if layout[1] == "n" else -1)
    sizes = _sizes(f, groups[0], m) if groups else None
    value = f.g.scaled_gemm(left, right, "bf16", layout, sizes)
    f.offer(
        approximated(value, x.bound * other.bound * math.sqrt(k) * 4, x, other, independent=False)
    )


def ragged_all_to_all(drafts: Drafts) -> None:
    p = collectives.moving(drafts)
    p.prepare_to_join()
    rows = p.x.shape[0]
    capacity = p.chance.choice([rows * p.size, rows * p.size + 3, rows])
    most = min(rows, capacity // p.size)
    owners = {id(f.g): f for f in drafts}
    p.exchange(
        lambda g, x: g.ragged_all_to_all(
            x, _sizes(owners[id(g)], p.size, most), p.groups, capacity
        )[0],
        fills=False,
    )


def experts_beside_a_collective(drafts: Drafts) -> Later | None:
    """Each step most often takes what the one before it has made."""
    chance = drafts[0].chance
    collective = chance.choice([*collectives.STEPS, ragged_all_to_all])
    for f in drafts if chance.odds(0.5) else ():
        grouped_gemm(f)
    later = collective(drafts)
    for f in drafts:
        grouped_gemm(f)
    return later


STEPS: dict[Callable[[Draft], None], float] = {grouped_gemm: 4, scaled_gemm: 3}
COLLECTIVE_STEPS: dict[Callable[[Drafts], Later | None], float] = {
    ragged_all_to_all: 3,
    experts_beside_a_collective: 3,
}
