"""Recurrences, whose main input is a tensor of the pool."""

from collections.abc import Callable

from pkb._builder import Shape, Step, Value
from pkb._fuzz import collectives
from pkb._fuzz.collectives import Drafts, Later
from pkb._fuzz.draft import Draft
from pkb._fuzz.terms import Term
from pkb._scalars import FLOATS

_MOST_STEPS, _MOST_COLUMNS = 40, 1024


def _write_step(f: Draft, operands: list[Value], is_reduced: bool) -> str:
    """The state forgets at least half of itself in each step, and so stays below 8."""
    step = Step()
    state, x, gate = (step.cast(step.element(each.dtype), "f32") for each in operands)
    decay = step.map("arith.mulf", step.map("math.tanh", gate), step.constant(0.25, gate))
    kept = step.map("arith.mulf", decay, state)
    if f.chance.odds(0.5):
        peak = step.reduce_row(state, f.chance.choice(["min", "max"]))
        kept = step.map("math.fma", peak, decay, kept)
    output = state = step.map("arith.addf", kept, x)
    if is_reduced:
        share = step.constant(1 / operands[1].dims[-1], state)
        output = step.map("arith.mulf", step.reduce_row(state), share)
    return step.finish([state, step.cast(output, operands[1].dtype)])


def _with_ones(f: Draft, shape: Shape) -> Shape:
    return tuple(size if f.chance.odds(0.6) else 1 for size in shape)


def recurrence(f: Draft) -> None:
    x = f.pick(FLOATS, axes=3)
    steps, *outer, columns = x.shape
    domain = min(max(steps, 2), _MOST_STEPS), *outer, min(columns, _MOST_COLUMNS)
    x = f.within(f.generic(f.cast(f.resize(x, domain), f.chance.dtype(("bf16", "f16")))), 4)
    first = f.argument((1, *domain[1:]), "f32").value
    gate = f.like(_with_ones(f, domain), f.chance.choice([x.dtype, "f32"])).value
    is_reduced = f.chance.odds(0.6)
    step = _write_step(f, [first, x.value, gate], is_reduced)
    shape = (*domain[:-1], 1) if is_reduced else domain
    last, output = f.g.recurrence(
        domain, [first], [x.value, gate], [(shape, x.dtype)], step, f.chance.odds(0.3)
    )
    # The rounding of a sum with noise hides the order of our sums.
    for value in f.chance.shuffled([f.g.cast(last, x.dtype), output]):
        f.offer(f.generic(f.within(Term(value, 8), 4)))


STEPS: dict[Callable[[Draft], None], float] = {recurrence: 2}
COLLECTIVE_STEPS: dict[Callable[[Drafts], Later | None], float] = {
    collectives.between(recurrence): 1.5
}
