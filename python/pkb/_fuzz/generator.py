"""Makes a graph from a seed, step by step.

A step is one op, with the few that give it suitable operands. It draws them from what earlier
steps made, and whatever no step uses becomes a result.
"""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from pkb._builder import Graph, Module
from pkb._fuzz import (
    attention,
    collectives,
    counts,
    idioms,
    layouts,
    pointwise,
    recurrences,
    reductions,
)
from pkb._fuzz.chance import Chance
from pkb._fuzz.draft import Draft
from pkb._fuzz.terms import Error, Term
from pkb._scalars import FLOATS

Step = TypeVar("Step")

_LOCAL_STEPS: dict[Callable[[Draft], None], float] = {
    **pointwise.STEPS,
    **layouts.STEPS,
    **reductions.STEPS,
    **idioms.STEPS,
    **counts.STEPS,
    **attention.STEPS,
    **recurrences.STEPS,
}
_COLLECTIVE_STEPS = {
    **collectives.STEPS,
    **idioms.COLLECTIVE_STEPS,
    **counts.COLLECTIVE_STEPS,
    **attention.COLLECTIVE_STEPS,
    **recurrences.COLLECTIVE_STEPS,
}


@dataclass(frozen=True)
class Sample:
    seed: int
    steps: tuple[int, ...]
    """The numbers of the steps that it holds."""
    module: Module
    warnings: list[str] = field(default_factory=list)
    """What the compiler has said of it, such as that a kernel spills registers."""


def _favor(chance: Chance, weights: Mapping[Step, float]) -> dict[Step, float]:
    """Lets a few kinds of step fill a graph, so that they meet each other."""
    return {step: weight * chance.choice([0.1, 1, 4]) for step, weight in weights.items()}


def _make_drafts(chance: Chance, name: str) -> list[Draft]:
    world = chance.world
    if world == 1 or chance.odds(0.75):
        return [Draft(Graph(name, world), chance)]
    parts = chance.partition(chance.shuffled(range(world)), chance.randint(2, min(3, world)))
    return [Draft(Graph(f"{name}_{i}", world, sorted(r)), chance) for i, r in enumerate(parts)]


def _take_steps(chance: Chance, drafts: Sequence[Draft], count: int, kept: Collection[int]) -> None:
    local, collective = _favor(chance, _LOCAL_STEPS), _favor(chance, _COLLECTIVE_STEPS)
    share_of_collectives = 0.08 if chance.world == 1 else chance.choice([0.2, 0.3, 0.5])
    if chance.starts_with_large_sum:
        for step in pointwise.arithmetic, reductions.norm:
            local[step] = sum(local.values()) / 3
    unfinished: deque[tuple[int, collectives.Later]] = deque()

    def begin(number: int) -> None:
        for f in drafts:
            f.begin_step(number in kept)

    for number in range(count):
        begin(number)
        if chance.starts_with_large_sum and (number == 0 or chance.odds(0.1)):
            collectives.large_sum(drafts)
        elif not chance.odds(share_of_collectives):
            chance.weighted(local)(chance.choice(drafts))
        elif later := chance.weighted(collective)(drafts):
            unfinished.append((number, later))
        while unfinished and (number == count - 1 or chance.odds(0.5)):
            first, later = unfinished.popleft()
            begin(first)
            later()


def _return(f: Draft, term: Term) -> None:
    """Returns a tensor in a form that the accuracy rule can judge, and in few calls."""
    g, value = f.graph, term.value
    repeats = f.chance.count_slow_calls(term.shape) if term.dtype in FLOATS else 0
    if term.error > Error.SHARED and (repeats or not term.averages_out):
        value = g.cast(value, "f32" if term.error is Error.OWN_F64 else "f16")
    if repeats:
        value = g.broadcast(value, (repeats, *term.shape), [0])
    g.result(value)


def generate(seed: int, steps: Collection[int] | None = None) -> Sample:
    """Returns the graph of a seed, or the part of it that some of its steps make."""
    chance = Chance(seed)
    drafts = _make_drafts(chance, f"random_{seed}")
    count = chance.randint(2, 8 if chance.budget > 100_000 else 18) + 2 * (len(drafts) - 1)
    kept = tuple(number for number in range(count) if steps is None or number in steps)
    _take_steps(chance, drafts, count, kept)
    for f in drafts:
        for entry in f.entries:
            if entry.is_written and (entry.is_wanted or not entry.is_spent):
                _return(f, entry.term)
    if not any(f.graph.results for f in drafts):
        drafts[0].graph.result(drafts[0].graph.argument([1], "f32"))
    return Sample(seed, kept, Module(*(f.graph for f in drafts)))
