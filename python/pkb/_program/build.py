"""The steps that the ranks of a team take together to get from their graphs to a program.

Each decision is a function of what all ranks have gathered, so that all take the same steps.
"""

import hashlib
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import asdict

import torch
from torch import fx

from pkb._builder import module_text
from pkb._errors import CompileError, Error, Unsupported
from pkb._execution import Executable, Team, load
from pkb._program.calls import Call, Meeting, match
from pkb._program.functions import SharedFunction, Sketch, share
from pkb._program.program import Program, Stage, connect
from pkb._program.segments import Cutter, Segment

# A module is loaded once, since two copies of it would not hear each other's signals.
_loaded: weakref.WeakKeyDictionary[Team, dict[tuple[str, str], Executable]] = (
    weakref.WeakKeyDictionary()
)


def build(team: Team, graph: fx.GraphModule | Unsupported, device: torch.device) -> Program:
    """All members call this, each with its graph or the reason why it has none."""
    try:
        return _build(team, graph, device)
    except (Unsupported, CompileError) as reason:
        return Program(_digest(["eager"]), "eager", str(reason), len(team.ranks))


def _build(team: Team, graph: fx.GraphModule | Unsupported, device: torch.device) -> Program:
    try:
        if isinstance(graph, Unsupported):
            raise graph
        cutter = Cutter(graph.graph, device)
        calls = [asdict(Call.of(node)) for node in cutter.collectives]
    except Unsupported as reason:
        team.gather({"refusal": str(reason)})
        raise
    fallbacks = [*map(str, cutter.fallbacks.values())]
    views = team.gather({"device": device.type, "calls": calls, "fallbacks": fallbacks})
    for rank, view in zip(team.ranks, views, strict=True):
        if "refusal" in view:
            raise Unsupported(f"{view['refusal']} (on rank {rank})")

    world_size, rank = len(team.ranks), team.ranks[team.place]
    communicates = any(view["calls"] for view in views)
    if not communicates:
        team, views = Team.of((rank,)), [views[team.place]]
    for other, view in zip(team.ranks, views, strict=True):
        if view["device"] != device.type:
            raise Error(f"rank {rank} has {device.type} tensors, but rank {other} {view['device']}")
        fallbacks += [
            f"{text} (on rank {other})" for text in view["fallbacks"] if not cutter.fallbacks
        ]

    meetings = match([[Call(**call) for call in view["calls"]] for view in views], team.ranks)
    cuts = _cut(team, cutter, meetings, sum(len(view["fallbacks"]) for view in views))
    modules = _write(team, [segment for _, segment in cuts], meetings)

    loaded, stages, compiles = _loaded.setdefault(team, {}), [], 0
    for (theirs, segment), module in zip(cuts, modules, strict=True):
        if module and (module, device.type) not in loaded:
            loaded[module, device.type] = load(team, module, device)
            compiles += loaded[module, device.type].compiled
        stages.append(Stage(theirs, segment, loaded.get((module, device.type))))
    return Program(
        id=_digest([device.type, *modules]),
        status="partial" if fallbacks else "whole",
        complaint=fallbacks[0] if fallbacks else None,
        world_size=world_size,
        communicates=communicates,
        compiles=compiles,
        modules=[module for module in modules if module],
        stages=stages,
        run=connect(graph.graph, stages, device),
    )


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
