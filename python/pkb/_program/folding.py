"""Settles what the ranks' traces ask of each other, such as the shapes of their tensors.

Every build starts from an empty board, and a program's id covers the boards of all its ranks. So
when one rank meets a new shape, the others notice that it offers another program, and ask again.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pkb._capture.folds import LATER, Board, Folds, Questions, Share
from pkb._execution import Team


def settle(team: Team, trace: Callable[[Board], Folds]) -> None:
    """All members call this. Each `trace` is with a longer board, and the last has no question."""
    board: dict[str, list[Share] | None] = {}
    folds, rank = trace(board), team.ranks[team.place]
    waiting: Questions = {}
    while asked := {k: ranks for own in team.gather(folds.questions) for k, ranks in own.items()}:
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


def _agreed(shares: Sequence[Any]) -> list[Share] | None:
    """Calls that do not fit each other stay in the graphs, where their error is found."""
    return None if None in shares or len({share[0] for share in shares}) > 1 else [*shares]
