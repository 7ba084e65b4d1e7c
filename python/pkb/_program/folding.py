"""Settles what the ranks' traces ask of each other, such as the shapes of their tensors.

Every build starts from an empty board, and a program's id covers the boards of all its ranks. So
when one rank meets a new shape, the others notice that it offers another program, and ask again.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pkb._capture.folds import LATER, Board, Folds, Questions, Share
from pkb._execution import Team

# One capacity may follow from another. Those that still differ make the function run as written.
_MOST_ROUNDS = 16


def settle(team: Team, trace: Callable[[Board], Folds]) -> None:
    """All members call this. Each `trace` is with a longer board, and the last has no question."""
    board: dict[str, list[Share] | None] = {}
    folds, rank = trace(board), team.ranks[team.place]
    waiting: Questions = {}
    for_capacities = 0
    while True:
        questions, capacities = zip(*team.gather([folds.questions, folds.capacities]), strict=True)
        asked = {key: ranks for own in questions for key, ranks in own.items()}
        if not asked:
            larger = _differing(capacities)
            if not larger or (for_capacities := for_capacities + 1) > _MOST_ROUNDS:
                return
            board = board | {key: [[n]] for key, n in larger.items() if key in folds.capacities}
            folds = trace(board)
            continue
        own = {key: folds.share(key) for key in asked}
        offers = dict(zip(team.ranks, team.gather(own), strict=True))
        shares = {key: [offers.get(r, {}).get(key) for r in ranks] for key, ranks in asked.items()}
        answers = {
            k: _agreed(each) for k, each in shares.items() if None in each or LATER not in each
        }
        if not answers and asked == waiting:
            # The ranks wait for each other.
            answers = dict.fromkeys(asked)
        waiting = asked
        board = board | {key: each for key, each in answers.items() if rank in asked[key]}
        folds = trace(board)


def _differing(capacities: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    """The largest of each capacity that is not yet the same on all its ranks."""
    found = defaultdict[str, set[int]](set)
    for own in capacities:
        for key, capacity in own.items():
            found[key].add(capacity)
    return {key: max(each) for key, each in found.items() if len(each) > 1}


def _agreed(shares: Sequence[Any]) -> list[Share] | None:
    """Calls that do not fit each other stay in the graphs, where their error is found."""
    return None if None in shares or len({share[0] for share in shares}) > 1 else [*shares]
