"""One rank of test_calls.py: runs scenarios, and writes the outcome of each to a file."""

import contextlib
import importlib
import os
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import torch.distributed as dist

from pkb._launch import machine_flags
from pkb._ranks import barrier, gather, join
from pkb._runtime import Group, Program, Transport
from pkb._tools import CompileError, compile_graph

HOSTS_OF_TWO = '--machine={"ranks_per_host": 2}'


class World:
    """A scenario's own group. Ranks talk outside it only in `start`, so they can fail alone."""

    def __init__(self, stack, folder, transport):
        self.stack, self.folder, self.transport = stack, folder, transport
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.is_mixed = transport == "mixed"

    def start(self, graphs, first_epoch=0, timeout_seconds=20):
        """Compiles `graphs`, makes the group, and returns the artifacts."""
        artifacts = gather(self._compile(graphs) if self.rank == 0 else None)[0]
        if isinstance(artifacts, CompileError):
            raise artifacts
        transport = Transport.AUTO if self.is_mixed else Transport[self.transport.upper()]
        group = Group(timeout_seconds=timeout_seconds, transport=transport, first_epoch=first_epoch)
        self.group = self.stack.enter_context(group)
        assert group.mapped_ranks == {"peer": self.size, "nccl": 1, "mixed": 2}[self.transport]
        return artifacts

    def _compile(self, graphs):
        def build(graph):
            output = Path(tempfile.mkdtemp(dir=self.folder), f"{graph.name}.pkb")
            machine = [HOSTS_OF_TWO] if self.is_mixed else machine_flags(self.size)
            flags = [f"--transport={self.transport}", "--plan=rules", *machine]
            return compile_graph(str(graph), output, flags)

        try:
            with ThreadPoolExecutor() as pool:
                return list(pool.map(build, graphs))
        except CompileError as error:
            return error

    def load(self, artifact):
        return self.stack.enter_context(Program(self.group, artifact.path))

    def be_late(self, rank, cycles=2_000_000):
        if rank % self.size == self.rank:
            torch.cuda._sleep(cycles)


def main(folder, transport, *scenarios):
    if transport == "mixed":
        os.environ["PKB_RANKS_PER_HOST"] = "2"
    with join():
        for scenario in scenarios:
            outcome = Path(folder, f"{scenario}.{dist.get_rank()}")
            with contextlib.ExitStack() as stack:
                try:
                    module, function = scenario.split(".")
                    getattr(importlib.import_module(module), function)(
                        World(stack, folder, transport)
                    )
                    outcome.write_text("passed")
                except Exception:
                    outcome.write_text(traceback.format_exc())
            barrier()


if __name__ == "__main__":
    main(*sys.argv[1:])
