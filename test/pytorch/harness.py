"""Processes that play the ranks of a world, and run the functions that tests send them."""

import contextlib
import multiprocessing
import os
import pickle
import tempfile
import time
import traceback
from multiprocessing.connection import wait
from pathlib import Path
from unittest import mock

import pytest
import torch

from pkb import _launch, _ranks

_RUN_SECONDS = 240
# Once a rank has failed, the others are probably waiting for it.
_GRACE_SECONDS = 2
# A test's values of these reach its ranks.
_FORWARDED = ("PKB_CACHE_DIR", "PKB_TIMEOUT", "PKB_BIN_DIR", "XDG_CACHE_HOME")

# Forking from one process saves each rank the seconds that these take to import.
multiprocessing.set_forkserver_preload(
    [
        "pytest",
        "torch",
        "torch._dynamo",
        "torch._functorch.aot_autograd",
        "torch.distributed.tensor",
    ]
)

_device = torch.device("cpu")


def device():
    """The device of this rank, or the CPU outside a pool."""
    return _device


def _run(function, arguments, options, variables):
    with mock.patch.dict(os.environ):
        for name in _FORWARDED:
            os.environ.pop(name, None)
        os.environ.update(variables)
        torch.manual_seed(int(os.environ["RANK"]))
        result = function(*arguments, **options)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result


def _serve(connection, device_type, variables):
    global _device
    os.environ.update(variables)
    torch.set_num_threads(1)
    with _ranks.join(device_type):
        if device_type == "cuda":
            _device = torch.device("cuda", torch.cuda.current_device())
        while True:
            try:
                request = connection.recv_bytes()
            except EOFError:
                return
            # Not `send`, whose pickler would pass tensors as handles of shared memory.
            try:
                reply = pickle.dumps(("returned", _run(*pickle.loads(request))))
            except pytest.skip.Exception as skip:
                reply = pickle.dumps(("skipped", skip.msg))
            except (Exception, pytest.fail.Exception):
                reply = pickle.dumps(("raised", traceback.format_exc()))
            connection.send_bytes(reply)


class Pool:
    """A process for each of `world` ranks. They start at the first `run`, and after a failure."""

    def __init__(self, world, device_type, mps=None):
        """Ranks that share a GPU take turns on it, unless `mps` has the variables of a daemon."""
        self.world = world
        self.device_type = device_type
        self._mps = mps or {}
        self._stack = contextlib.ExitStack()
        self._connections = []
        self._processes = []

    def _start(self):
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="pkb-ranks-"))
        common = self._mps | {_launch.STORE_VARIABLE: str(Path(folder, "store"))}
        nccl = os.environ.get(_launch.NCCL_LIBRARY_VARIABLE)
        with mock.patch.dict(os.environ, self._mps):
            ranks = self._stack.enter_context(
                _launch.rank_variables(self.world, bool(self._mps), nccl, self.device_type)
            )
        # Only a new program can preload NCCL.
        spawns = "LD_PRELOAD" in ranks[0]
        context = multiprocessing.get_context("spawn" if spawns else "forkserver")
        for own in ranks:
            ours, theirs = context.Pipe()
            variables = common | own
            process = context.Process(target=_serve, args=(theirs, self.device_type, variables))
            with theirs, mock.patch.dict(os.environ, variables if spawns else {}):
                process.start()
            self._connections.append(ours)
            self._processes.append(process)

    def close(self):
        for connection in self._connections:
            connection.close()
        deadline = time.monotonic() + _GRACE_SECONDS
        for process in self._processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()
        self._connections, self._processes = [], []
        self._stack.close()

    def _collect(self, may_exit):
        outcomes = [("hung", "it was still running")] * self.world
        pending = {connection: rank for rank, connection in enumerate(self._connections)}
        deadline = time.monotonic() + _RUN_SECONDS
        while pending and (ready := wait(pending, max(deadline - time.monotonic(), 0))):
            for connection in ready:
                rank = pending.pop(connection)
                try:
                    outcomes[rank] = pickle.loads(connection.recv_bytes())
                except (EOFError, ConnectionError):
                    self._processes[rank].join()
                    died = "died", f"its status was {self._processes[rank].exitcode}"
                    outcomes[rank] = ("returned", None) if rank in may_exit else died
                if outcomes[rank][0] != "returned":
                    deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        return outcomes

    def run(self, function, *arguments, may_exit=(), **options):
        """Calls a module-level function on every rank, seeded by its rank, and returns the results.

        The ranks in `may_exit` may end their process instead, and then give None.
        """
        variables = {name: os.environ[name] for name in _FORWARDED if name in os.environ}
        request = pickle.dumps((function, arguments, options, variables))
        try:
            if not self._processes:
                self._start()
            for connection in self._connections:
                connection.send_bytes(request)
            outcomes = self._collect(may_exit)
        except BaseException:
            self.close()
            raise

        kinds = {kind for kind, _ in outcomes}
        if may_exit or kinds not in ({"returned"}, {"skipped"}):
            self.close()
        if kinds == {"returned"}:
            return [result for _, result in outcomes]
        if kinds == {"skipped"}:
            pytest.skip(outcomes[0][1])
        ranks_of = {}
        for rank, outcome in enumerate(outcomes):
            if outcome[0] != "returned":
                ranks_of.setdefault(outcome, []).append(rank)
        reports = (f"ranks {ranks} {kind}: {text}" for (kind, text), ranks in ranks_of.items())
        pytest.fail("\n".join(reports), pytrace=False)
