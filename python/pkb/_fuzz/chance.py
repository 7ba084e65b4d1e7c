"""Draws the sizes, types and groups of one graph."""

import math
import random
from collections.abc import Mapping, Sequence
from typing import TypeVar

from pkb._builder import Shape
from pkb._scalars import FLOATS

T = TypeVar("T")

_WORLDS = {1: 4, 2: 5, 3: 4, 4: 5, 5: 1, 6: 2, 7: 1, 8: 2}
# The most elements in a tensor. The last is enough for two exchanges and for split reductions.
_BUDGETS = {100: 10, 2_000: 45, 20_000: 35, 300_000: 10}
_MAIN_TYPES = {"bf16": 7, "f16": 4, "f32": 7, "f64": 2}
_NUMBERS_OF_AXES = {1: 3, 2: 11, 3: 4, 4: 2}
_POOLED_VALUES = 256  # A check repeats its call until each result has had this many.
_ELEMENTS_TO_CHECK = 100_000


class Chance(random.Random):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.world = self.weighted(_WORLDS)
        self.budget = self.weighted(_BUDGETS)
        self._main_type = self.weighted(_MAIN_TYPES)
        # Fast paths need every size of a graph to be aligned, so some graphs have only such sizes.
        self._alignment = self.choice([0.1, 0.5, 1.0])
        # Work moves into an all-reduce only if that is large and the work's inputs are replicated.
        # Left to chance, hardly any graph would have both.
        self.starts_with_large_sum = seed % 12 == 11
        self.replication = 0.9 if self.starts_with_large_sum else 0.2
        if self.starts_with_large_sum:
            self.world, self.budget = self.choice([2, 3, 4, 4, 6]), max(_BUDGETS)

    def odds(self, probability: float) -> bool:
        return self.random() < probability

    def weighted(self, weights: Mapping[T, float]) -> T:
        return self.choices(list(weights), list(weights.values()))[0]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self.sample(items, len(items))

    def dtype(self, allowed: Sequence[str]) -> str:
        if self._main_type in allowed and self.odds(0.7):
            return self._main_type
        return self.choice(allowed)

    def float_type(self) -> str:
        return self.dtype(FLOATS)

    def size(self, most: int) -> int:
        """Returns a size up to `most`: aligned, beside a power of two, or anything."""
        size = self.randint((most + 1) // 2, most)
        if self.odds(self._alignment):
            units = [u for u in (8, 8 * self.world, 64, 64 * self.world, 128) if u <= size]
            return size - size % self.choice(units or [self.world if self.world <= size else 1])
        if self.odds(0.3):
            return min(most, max(1, (1 << size.bit_length() - 1) + self.choice([-1, 0, 1])))
        return size - size % self.world if size >= self.world and self.odds(0.3) else size

    def size_beside(self, others: int, most: int) -> int:
        """Returns a size that keeps a tensor within the budget, given its other axes."""
        room = max(1, min(most, self.budget // others))
        return self.size(round(room ** self.uniform(0.5, 1)) if self.odds(0.95) else 1)

    def offset(self, most: int) -> int:
        return self.choice([0, most, self.randint(0, most)])

    def shape(self, axes: int | None = None) -> Shape:
        """Some shapes are lopsided, so that long rows and long columns both occur."""
        count = axes or self.weighted(_NUMBERS_OF_AXES)
        evenness = self.choice([0.5, 3, 10])
        shares = [self.gammavariate(evenness, 1) for _ in range(count)]
        room, sizes = self.budget, []
        for index, share in enumerate(shares):
            sizes.append(self.size(math.floor(room ** (share / sum(shares[index:])))))
            room //= sizes[-1]
        return tuple(self.shuffled(sizes))

    def count_slow_calls(self, shape: Shape) -> int:
        """How many calls a check of so few values would make, if that is too slow, and else 0."""
        calls = -(-_POOLED_VALUES // math.prod(shape))
        is_slow = calls > 1 and calls * max(self.budget, 1000) * self.world > _ELEMENTS_TO_CHECK
        return calls if is_slow else 0

    def groups(self) -> list[list[int]] | None:
        """Returns groups in any order that may leave ranks out, or None for the whole world."""
        if self.odds(0.45):
            return None
        ranks = self.shuffled(range(self.world)) if self.odds(0.7) else list(range(self.world))
        size = self.randint(min(2, self.world) if self.odds(0.9) else 1, self.world)
        count = self.world // size if self.odds(0.7) else self.randint(1, self.world // size)
        return [ranks[index * size : (index + 1) * size] for index in range(count)]

    def pairs(self) -> list[list[int]]:
        """Returns sources and targets: a ring, a chain, or any part of a permutation."""
        ranks = range(self.world)
        if self.odds(0.4):
            ring = [[rank, (rank + 1) % self.world] for rank in ranks]
            return ring[:-1] if self.world > 1 and self.odds(0.5) else ring
        pairs = list(zip(self.shuffled(ranks), self.shuffled(ranks), strict=True))
        return [list(pair) for pair in pairs[: self.randint(1, self.world)]]

    def partition(self, items: Sequence[T], count: int) -> list[list[T]]:
        """Cuts `items` into `count` runs, none of them empty."""
        cuts = [0, *sorted(self.sample(range(1, len(items)), count - 1)), len(items)]
        return [list(items[cuts[index] : cuts[index + 1]]) for index in range(count)]
