"""A million calls, in rounds whose inputs are drawn and whose results are checked all at once.

So nothing but a delay comes between two calls. Inputs are integers whose sums are exact.
"""

import math
import os
import random
import time
from pathlib import Path

import torch
from inputs import bits

from pkb import _graphs
from pkb._ranks import barrier, gather

ROUNDS, CALLS_OF_A_PROGRAM = 1000, 125  # Of eight programs.
# The ranks talk after this many. By the first time, every pool and cache has its size.
ROUNDS_OF_A_STRETCH = 50
MOST_SECONDS = 120
# The smallest leak of each call would come to 29 MiB.
MOST_HOST_GROWTH = 8 << 20


def list_graphs(w):
    return [
        _graphs.collective("all_reduce", w, (1, 1024), "f32"),
        _graphs.collective("all_reduce", w, (72, 1024), "f32"),  # In two exchanges.
        _graphs.collective("all_gather", w, (3, 111), "f32"),  # Most calls are misaligned.
        _graphs.collective("reduce_scatter", w, (8 * w, 256), "f32"),
        _graphs.collective("all_to_all", w, (4 * w, 512), "f32"),
        _graphs.ag_gemm(w, 32 * w, 64 * w, 128),
        _graphs.gemm_rs(w, 32 * w, 128, 64 * w),
        _graphs.gemm_ar(w, 64, 128, 64 * w),
    ]


def evaluate(kind, rank, x, weight=None):
    """Returns the results of `rank`. The first two axes of an argument are the rank and call."""

    def own_rows(tensor):
        return tensor.chunk(len(x), dim=-2)[rank]

    if kind in ("all_gather", "ag_gemm"):
        gathered = torch.cat(x.unbind(), dim=1)
        return gathered if weight is None else gathered @ weight[rank].mT
    if kind == "all_to_all":
        return torch.cat(own_rows(x).unbind(), dim=1)
    total = (x if weight is None else x @ weight.mT).sum(0)
    return own_rows(total) if kind in ("reduce_scatter", "gemm_rs") else total


class Batch:
    """The tensors of one program's calls in a round. Each rank draws the arguments of all."""

    def __init__(self, world, kind, program):
        def allocate(like, *axes):
            return torch.empty((*axes, *like.shape), dtype=like.dtype, device=world.group.device)

        self.kind, self.rank = kind, world.rank
        self.arguments = [allocate(t, world.size, CALLS_OF_A_PROGRAM) for t in program.arguments]
        self.results = allocate(program.results[0], CALLS_OF_A_PROGRAM)
        self.calls = [
            (program, [x[world.rank, i] for x in self.arguments], [self.results[i]])
            for i in range(CALLS_OF_A_PROGRAM)
        ]

    def draw(self, generator):
        for x in self.arguments:
            most = 1 << 20 if x.dtype == torch.float32 else 1
            x.random_(-most, most + 1, generator=generator)
        self.results.fill_(math.nan)

    def count_wrong(self):
        expected = evaluate(self.kind, self.rank, *self.arguments)
        return (bits(self.results) != bits(expected)).flatten(1).any(1).sum()


def measure_memory():
    """Returns the bytes in use on the whole GPU and in this process, while no rank is at work."""
    barrier()
    free, total = torch.cuda.mem_get_info()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    barrier()
    return total - free, pages * os.sysconf("SC_PAGE_SIZE")


def million_calls(world):
    """No bit is wrong and no memory grows, with programs in random order and random delays."""
    graphs = list_graphs(world.size)
    # The epochs wrap halfway.
    artifacts = world.start(graphs, first_epoch=2**32 - ROUNDS * CALLS_OF_A_PROGRAM // 2)
    batches = [Batch(world, g.name, world.load(a)) for g, a in zip(graphs, artifacts, strict=True)]
    calls = [call for batch in batches for call in batch.calls]
    generator = torch.Generator(world.group.device).manual_seed(0)
    order, delays = random.Random(0), random.Random(1 + world.rank)

    def play_round():
        for batch in batches:
            batch.draw(generator)
        order.shuffle(calls)
        for program, arguments, results in calls:
            if (chance := delays.random()) < 0.001:
                time.sleep(delays.uniform(0, 0.002))
            elif chance < 0.01:
                world.be_late(world.rank, cycles=delays.randrange(400_000))
            program(arguments, results)
        return torch.stack([batch.count_wrong() for batch in batches])

    start, memory = time.monotonic(), []
    for done in range(ROUNDS_OF_A_STRETCH, ROUNDS + 1, ROUNDS_OF_A_STRETCH):
        wrong = sum(play_round() for _ in range(ROUNDS_OF_A_STRETCH)).tolist()
        world.group.check()
        memory.append(measure_memory())
        # All ranks stop together, so that none is left in a kernel.
        wrongs, seconds = zip(*gather((wrong, time.monotonic() - start)), strict=True)
        progress = f"{done * len(calls)} calls in {max(seconds):.0f} s"
        assert not any(map(any, wrongs)), f"wrong calls by rank and program: {wrongs}; {progress}"
        assert max(seconds) < MOST_SECONDS, f"only {progress}"

    print(f"rank {world.rank}: {progress}")
    on_gpu, on_host = zip(*memory, strict=True)
    assert on_gpu[-1] <= on_gpu[0], f"the GPU's memory grew: {on_gpu}"
    assert on_host[-1] - on_host[0] < MOST_HOST_GROWTH, f"the process grew: {on_host}"
