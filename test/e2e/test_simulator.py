"""Compiles graphs to the tile level and checks what the simulator makes of them."""

import random

import pytest
import sweep
from harness import EXAMPLES, assert_same_bits, random_inputs

from pkb import _graphs

WORLDS = [1, 2, 3, 4, 8]
TRANSPORTS = ["--transport=peer", "--transport=nccl"]


def check_every_way(runner, graph, seed):
    """Runs both transports, each on its own schedule with a late rank, and then separate kernels.

    One of the transports has a single block resident.
    """
    rng = random.Random(seed)

    def schedule(blocks):
        return f"--sim-late-rank={rng.randrange(graph.world)}", f"--sim-resident-blocks={blocks}"

    first, second = rng.sample(TRANSPORTS, 2)
    checked = runner.run(graph, first, *schedule(3), "--check")
    assert_same_bits(runner.run(graph, second, *schedule(1)), checked)
    runner.run(graph, rng.choice(TRANSPORTS), *schedule(2), "--no-fuse", "--check")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example(runner, example):
    checked = runner.run(example, "--transport=peer", "--sim-late-rank=0", "--check")
    last = f"--sim-late-rank={len(checked) - 1}"
    assert_same_bits(runner.run(example, "--transport=nccl", last), checked)


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("name", sweep.CASES)
def test_sweep(runner, name, world):
    check_every_way(runner, sweep.build(world, name), f"{name} {world}")


@pytest.mark.parametrize("world", [1, 3])
def test_tiny(runner, world):
    check_every_way(runner, sweep.tiny(world), world)


def test_whole_sweep_as_one_graph(runner):
    runner.run(sweep.build(2, *sweep.CASES), "--check")


def test_bits_do_not_depend_on_the_schedule(runner):
    graph = _graphs.gemm_ar(3, 150, 72, 99)
    inputs = random_inputs(graph)
    first, *others = (runner.run(graph, f"--seed={seed}", inputs=inputs) for seed in range(3))
    for other in others:
        assert_same_bits(other, first)


@pytest.mark.parametrize("flags", [(), ("--transport=nccl", "--no-fuse")])
def test_artifact_runs_as_its_graph(runner, flags):
    graph = sweep.build(2, "tp_mlp")
    artifact = runner.compile(graph, *flags).path
    assert_same_bits(runner.run(artifact, "--check"), runner.run(graph, *flags))
    assert ("through NCCL" in runner.invoke(artifact).stdout) == bool(flags)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_stopped_rank_is_an_error(runner, transport):
    error = runner.refuse(sweep.build(2, "ag_gemm"), transport, "--sim-stopped-rank=1")
    assert "rank 1" in error
