"""Scenarios of many calls, and of the memory around them.

Inputs are small integers, so that every sum is exact in any order.
"""

import random
import time

import pytest
import torch

from pkb import _graphs
from pkb._ranks import barrier, capture
from pkb._runtime import Error

GUARD_BYTES = 1 << 16
GUARD = 0xFF  # Reads as NaN, so that a load out of bounds shows too.


def draw(world, program, kind, seed):
    """Returns this rank's arguments for a call, and the result that they must give."""
    generator = torch.Generator(world.group.device).manual_seed(seed)

    def draw_one(tensor):
        empty = torch.empty(tensor.shape, dtype=tensor.dtype, device=world.group.device)
        return empty.random_(-1, 2, generator=generator)

    ranks = [[draw_one(tensor) for tensor in program.arguments] for _ in range(world.size)]
    own, gathered = ranks[world.rank], torch.cat([arguments[0] for arguments in ranks])
    if kind == "all_gather":
        return own, gathered
    if kind == "ag_gemm":
        return own, gathered @ own[1].T
    if kind == "tp_mlp":  # It is not exact, so a call on plain tensors stands in.
        return own, program(own)[0]
    total = sum(x @ weight.T for x, weight in ranks)
    return own, total.chunk(world.size)[world.rank] if kind == "gemm_rs" else total


def signal_reuse(world):
    """No call takes another's signal, when the host never waits and the epochs wrap."""
    calls, shapes = 10_000, [(1, 1024), (257, 2048)]
    graphs = [_graphs.collective("all_reduce", world.size, shape, "f32") for shape in shapes]
    programs = [world.load(artifact) for artifact in world.start(graphs, first_epoch=2**32 - 100)]
    inputs = [torch.empty(shape, device=world.group.device) for shape in shapes]
    wrong = torch.ones(calls, dtype=torch.bool, device=world.group.device)
    chance = random.Random(0)
    for i in range(calls):
        if chance.random() < 0.1:
            world.be_late(chance.randrange(world.size), cycles=chance.randrange(500_000))
        [y] = programs[i % 2]([inputs[i % 2].fill_(i + world.rank)])
        wrong[i] = (y != world.size * i + sum(range(world.size))).any()
    world.group.check()
    assert not wrong.any(), f"wrong calls: {wrong.nonzero().flatten()[:10].tolist()}"


def graph_replay(world):
    """A captured call survives new inputs, and larger programs that grow the workspace."""
    graphs = [_graphs.gemm_ar(world.size, 384, 256, 64 * world.size)]
    graphs += [_graphs.collective("all_gather", world.size, (m, 4096)) for m in (512, 2048, 8192)]
    small, *larger = artifacts = world.start(graphs)
    sizes = [artifact.report["workspace_bytes"] for artifact in artifacts]
    assert sizes == sorted(set(sizes)), f"the workspaces do not grow: {sizes}"

    program = world.load(small)
    arguments, _ = draw(world, program, "gemm_ar", seed=100)
    [y] = program(arguments)
    replay = world.stack.enter_context(capture(lambda: program(arguments, [y])))
    matches = []
    for i in range(12):
        if i % 4 == 0:
            large = world.load(larger[i // 4])
        shard, gathered = draw(world, large, "all_gather", seed=200 + i)
        fresh, expected = draw(world, program, "gemm_ar", seed=i)
        for argument, values in zip(arguments, fresh, strict=True):
            argument.copy_(values)
        [z] = large(shard)
        world.be_late(i)
        replay()
        matches.append(torch.stack([(y == expected).all(), (z == gathered).all()]))
    world.group.check()
    assert torch.stack(matches).all(), f"replay and larger call right: {torch.stack(matches)}"


def kept_results(world):
    """The results of earlier calls keep their values."""
    [artifact] = world.start([_graphs.collective("all_gather", world.size, (129, 1024))])
    program = world.load(artifact)
    calls = [draw(world, program, "all_gather", seed) for seed in range(4)]
    results = []
    for i, (arguments, _) in enumerate(calls):
        world.be_late(i)
        results += program(arguments)
    world.group.check()
    for i, (result, (_, expected)) in enumerate(zip(results, calls, strict=True)):
        assert torch.equal(result, expected), f"call {i}"


def between_guards(like):
    """Returns a tensor of NaNs that is typed as `like`, and the guards on its two sides."""
    size = like.nbytes + 2 * GUARD_BYTES
    memory = torch.full((size,), GUARD, dtype=torch.uint8, device=like.device)
    before, inside, after = memory.split([GUARD_BYTES, like.nbytes, GUARD_BYTES])
    return inside.view(like.dtype).view(like.shape), [before, after]


def guard_bytes(world):
    """Fused kernels on ragged shapes write their results, and nothing else of the caller's."""
    w = world.size
    graphs = [
        _graphs.ag_gemm(w, 65 * w, 136 * w, 72),
        _graphs.ag_gemm(w, 129 * w, 37 * w, 111),
        _graphs.gemm_rs(w, 127 * w, 264, 72 * w),
        _graphs.gemm_rs(w, 65 * w, 111, 35 * w),
        _graphs.gemm_ar(w, 1031, 520, 40 * w),
        _graphs.tp_mlp(w, 65 * w, 136, 200 * w),
    ]
    problems = []
    for seed, (graph, artifact) in enumerate(zip(graphs, world.start(graphs), strict=True)):
        program = world.load(artifact)
        plain, expected = draw(world, program, graph.name, seed)
        tensors, guards = zip(*map(between_guards, [*plain, expected]), strict=True)
        *arguments, y = tensors
        for argument, values in zip(arguments, plain, strict=True):
            argument.copy_(values)
        world.be_late(seed)
        program(arguments, [y])
        world.group.check()
        # Between hosts, ragged parts go through memory.
        holds = {
            "fused": world.is_mixed
            or all(each["fused"] for each in artifact.report["collectives"]),
            "right": torch.equal(y, expected),
            "arguments kept": all(map(torch.equal, arguments, plain)),
            "guards intact": all((side == GUARD).all() for sides in guards for side in sides),
        }
        problems += [f"{seed}, {graph.name}: not {what}" for what, ok in holds.items() if not ok]
    assert not problems, problems


def absent_rank(world):
    """All others learn of it in one deadline, also those of another host."""
    graph, deadline = _graphs.gemm_rs(world.size, 256, 128, 256), 5
    program = world.load(*world.start([graph], timeout_seconds=deadline))
    arguments, expected = draw(world, program, "gemm_rs", seed=0)
    assert torch.equal(program(arguments)[0], expected)
    world.group.check()
    barrier()
    start = time.monotonic()
    if world.rank < world.size - 1:
        program(arguments)
        with pytest.raises(Error, match="timed out"):
            world.group.check()
        assert deadline - 1 < time.monotonic() - start < deadline + 2
