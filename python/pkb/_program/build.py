"""The steps that the ranks of a team take together to get from their graphs to a program.

Each decision is a function of what all ranks have gathered, so that all take the same steps.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

import torch
from torch import fx

from pkb import _execution
from pkb._builder import module_text
from pkb._errors import CompileError, Error, Unsupported
from pkb._execution import Executable, Team
from pkb._program.calls import Call, Meeting, match
from pkb._program.functions import SharedFunction, Sketch, share
from pkb._program.program import Program, Stage, connect, verifying
from pkb._program.segments import Cutter, Segment

# A module is loaded once, since two copies of it would not hear each other's signals.
_loaded: dict[tuple[Team, tuple[str, ...], str], Executable] = {}

# What a capture notes on a graph that holds only for some data, or some shapes of other ranks.
_NOTES = ("guess", "guard", "checks_peers", "folded")
_IN_ID = ("device", "guess", "folded")


def build(team: Team, graph: fx.GraphModule | Unsupported, device: torch.device) -> Program:
    """All members call this, each with its graph or the reason why it has none."""
    eager = Program(_digest(["eager"]), "eager", None, len(team.ranks))
    try:
        cutter, views = _introduce(team, graph, device)
    except Unsupported as reason:
        return replace(eager, complaint=str(reason))

    is_folded = any(view["folded"] for view in views)
    if not (is_folded or any(view["calls"] for view in views)):
        eager = replace(eager, communicates=False)
        team, views = Team.of((team.ranks[team.place],)), [views[team.place]]
    try:
        modules, stages, compiles = _compile(team, cutter, views, device)
    except (Unsupported, CompileError) as reason:
        return replace(eager, complaint=str(reason))
    complaint = _find_complaint(team, [view["complaints"] for view in views])
    guesses = any(view["guess"] is not None for view in views)
    run = connect(cutter.graph, stages, team, device, is_final=not guesses)
    if guesses:
        run = verifying(run, views[team.place]["guess"], team, _find_guard(views))
    return replace(
        eager,
        id=_digest([*(str([view[key] for key in _IN_ID]) for view in views), *modules]),
        status="partial" if complaint else "whole",
        complaint=complaint,
        compiles=compiles,
        modules=[module for module in modules if module],
        stages=stages,
        run=run,
    )


def _introduce(
    team: Team, graph: fx.GraphModule | Unsupported, device: torch.device
) -> tuple[Cutter, list[Any]]:
    """Gathers each rank's collectives and fallback ops. If one rank has no graph, none uses its."""
    view: dict[str, Any] = {"device": str(device), "refusals": []}
    if isinstance(graph, Unsupported):
        # It is kept, so to raise it would keep this call's frames and arguments too.
        view["refusals"].append(str(graph))
    else:
        try:
            cutter = Cutter(graph.graph, device)
            view["calls"] = [asdict(Call.of(node)) for node in cutter.collectives]
            view |= {key: graph.meta.get(key) for key in _NOTES}
            view |= {"fallbacks": len(cutter.fallbacks), "complaints": cutter.complaints}
        except Unsupported as reason:
            view["refusals"].append(str(reason))
    views = team.gather(view)
    if refusal := _find_complaint(team, [view["refusals"] for view in views]):
        raise Unsupported(refusal)
    return cutter, views


def _find_complaint(team: Team, complaints: Sequence[Sequence[str]]) -> str | None:
    """Returns this rank's first, or else another's."""
    others = (
        f"{own[0]} (on rank {r})" for r, own in zip(team.ranks, complaints, strict=True) if own
    )
    return next(chain(complaints[team.place], others), None)


def _compile(
    team: Team, cutter: Cutter, views: Sequence[Any], device: torch.device
) -> tuple[list[str], list[Stage], int]:
    """Returns each stage's module, the stages, and how many modules were in no cache."""
    meetings = _match(team, views)
    cuts = _cut(team, cutter, meetings, sum(view["fallbacks"] for view in views))
    modules = _write(team, [segment for _, segment in cuts], meetings)

    devices, stages, compiles = tuple(view["device"] for view in views), [], 0
    for (theirs, segment), module in zip(cuts, modules, strict=True):
        key = team, devices, module
        if module and key not in _loaded:
            _loaded[key] = _execution.load(team, module, device)
            compiles += _loaded[key].compiled
        stages.append(Stage(theirs, segment, _loaded.get(key)))
    return modules, stages, compiles


def _find_guard(views: Sequence[Any]) -> str | None:
    return next(filter(None, (view["guard"] for view in views)), None)


def _match(team: Team, views: Sequence[Any]) -> list[Meeting]:
    """After a branch that was guessed, a collective may be one that the function never makes."""
    calls = [[Call(**call) for call in view["calls"]] for view in views]
    if not (line := _find_guard(views)):
        return match(calls, team.ranks)
    cause = "one side of a branch on a tensor's value cannot be compiled with the other"
    if any(view["checks_peers"] for view in views):
        raise Unsupported(f"{cause}, and a collective gives an index or a divisor", line)
    try:
        return match(calls, team.ranks)
    except Error as error:
        raise Unsupported(f"{cause}, and then {error}", line) from None


def _cut(
    team: Team, cutter: Cutter, meetings: Sequence[Meeting], fallbacks: int
) -> list[tuple[list[fx.Node], Segment]]:
    """Delays collectives until each is in the same stage on all its ranks."""
    least = [0] * len(cutter.collectives)
    stages = cutter.assign_stages(least)
    last = 0
    while fallbacks:
        own = [stages[node] for node in cutter.collectives]
        views = team.gather([own, max(stages.values(), default=0)])
        last = max(most for _, most in views)
        if last > fallbacks:
            raise Unsupported("the ranks wait for each other's ops that PyTorch has to run")
        is_settled = True
        for meeting in meetings:
            found = {views[place][0][number] for place, number in meeting.sites}
            is_settled &= len(found) == 1
            for place, number in meeting.sites:
                if place == team.place:
                    least[number] = max(found)
        if is_settled:
            break
        stages = cutter.assign_stages(least)
    return cutter.cut(stages, last + 1)


def _write(team: Team, segments: Sequence[Segment], meetings: Sequence[Meeting]) -> list[str]:
    """Returns a module for each segment, or "" for one that is empty on all ranks."""
    details: list[object] = []
    sketches = [Sketch(details) for _ in segments]
    for segment, sketch in zip(segments, sketches, strict=True):
        segment.write(sketch, with_lines=False)
    views = team.gather([_digest(map(str, sketches)), details])

    places, exchanges = share([digest for digest, _ in views], meetings, team.place)
    shared = zip(*(views[place][1] for place in places), strict=True), iter(exchanges)
    functions = []
    if team.place == places[0]:
        name = "main" if len(places) == len(team.ranks) else f"main_{team.place}"
        for segment in segments:
            function = SharedFunction(name, len(team.ranks), places, *shared)
            segment.write(function, with_lines=True)
            functions.append([bool(segment.nodes), function.function()])

    return [
        module_text(len(team.ranks), [lines for _, lines in each]) * any(busy for busy, _ in each)
        for each in zip(*filter(None, team.gather(functions)), strict=True)
    ]


def _digest(texts: Iterable[str]) -> int:
    """Returns a word of 63 bits that is not 0."""
    digest = hashlib.sha256("\0".join(texts).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1 | 1
