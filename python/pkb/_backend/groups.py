"""Finds the ranks that run a graph together.

They are those that the graph's own process groups connect. The rest of the world may be running
something else, such as another stage of a pipeline, so it is never asked.
"""

import weakref
from collections.abc import Iterator

import torch.distributed as dist
from torch import fx

from pkb._execution import Team

Groups = frozenset[tuple[int, ...]]

# For the team of a first group, which ends with its world, what each set of groups connects.
_connected: weakref.WeakKeyDictionary[Team, dict[Groups, tuple[int, ...]]] = (
    weakref.WeakKeyDictionary()
)


def find_groups(graph: fx.GraphModule) -> Groups:
    """Returns the global ranks of each group that a collective of the graph names."""
    groups = map(dist.distributed_c10d._resolve_process_group, set(_find_names(graph)))
    return frozenset(tuple(sorted(dist.get_process_group_ranks(group))) for group in groups)


def _find_names(graph: fx.GraphModule) -> Iterator[str]:
    parts = (module for module in graph.modules() if isinstance(module, fx.GraphModule))
    for node in (node for part in parts for node in part.graph.nodes):
        if schema := getattr(node.target, "_schema", None):
            named = dict(zip((a.name for a in schema.arguments), node.args, strict=False))
            if isinstance(name := (named | node.kwargs).get("group_name"), str):
                yield name


def find_team(groups: Groups) -> Team:
    """The first time for several groups that no one covers, all their members must call this."""
    if not groups:
        return Team.of((dist.get_rank() if dist.is_available() and dist.is_initialized() else 0,))
    members = tuple(sorted(set().union(*groups)))
    if members in groups:
        return Team.of(members)
    # In one order on all ranks, so that none waits in a group whose members wait for it elsewhere.
    teams = [Team.of(group) for group in sorted(groups)]
    known = _connected.setdefault(teams[0], {})
    if groups not in known:
        known[groups] = _explore(teams)
    return Team.of(known[groups])


def _explore(teams: list[Team]) -> tuple[int, ...]:
    """Passes on the ranks found so far, in rounds.

    Each round finds a rank until all are found. So there are as many rounds as connected ranks,
    on each of them.
    """
    found = {rank for team in teams for rank in team.ranks}
    rounds = 0
    while rounds < len(found):
        for team in teams:
            found.update(*team.gather(sorted(found), "the search for the ranks of a graph"))
        rounds += 1
    return tuple(sorted(found))
