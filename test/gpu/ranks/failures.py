"""One of the two ranks of test_failures.py: goes through a fault, and then makes a new group.

Each fault returns what the rank saw of it, which goes to a file.
"""

import contextlib
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist

from pkb import _runtime
from pkb._launch import STORE_VARIABLE
from pkb._ranks import barrier, gather, init, join
from pkb._runtime import Error, Group, Program, Transport

# A process that replaces a dead one must first load CUDA and NCCL.
NEW_GROUP_SECONDS = 40
LONGEST_LIFE_SECONDS = 60


def expect_error(step):
    start = time.monotonic()
    try:
        step()
    except Error as error:
        return {"error": str(error), "seconds": time.monotonic() - start}
    raise AssertionError("there was no error")


class Steps:
    """The life of one group, whose programs are a GEMM and an all-reduce."""

    def __init__(self, folder, transport, deadline):
        self.folder, self.rank = folder, dist.get_rank()
        self.options = {"timeout_seconds": deadline, "transport": Transport[transport.upper()]}
        self.unique_id = _runtime.share_unique_id()
        self.stack = contextlib.ExitStack()
        self.calls, self.is_enqueued = 0, False

    def join(self):
        # With the id shared beforehand, the only wait is the runtime's own.
        with mock.patch.object(_runtime, "share_unique_id", return_value=self.unique_id):
            self.group = self.stack.enter_context(Group(**self.options))
        assert self.group.transport == self.options["transport"]

    def load(self, name="usual"):
        self.program = self.stack.enter_context(Program(self.group, self.folder / f"{name}.pkb"))
        return self.program

    def call(self):
        """Each call has other values than the one before, so that stale ones show."""
        self.calls += 1
        self.is_enqueued, value = False, self.calls % 50
        self.x, self.weight, self.y = (
            torch.ones(each.shape, dtype=each.dtype, device=self.group.device)
            for each in (*self.program.arguments, *self.program.results)
        )
        self.program([self.x.fill_(value + self.rank), self.weight], [self.y])
        self.is_enqueued = True
        self.group.check()
        assert (self.y == (2 * value + 1) * self.x.shape[1]).all(), f"call {self.calls} is wrong"

    def go_to(self, point):
        """Takes the steps before `point`, and returns that one. No kernel is running by then."""
        calls = {f"call_{number}": self.call for number in (1, 2, 3)}
        for name, step in {"set-up": self.join, "load": self.load, **calls}.items():
            barrier()
            if name == point:
                return step
            step()
        raise ValueError(f"there is no step {point}")

    def describe_failed_call(self):
        later = expect_error(lambda: self.program([self.x, self.weight], [self.y]))
        seen = {f"later_{key}": value for key, value in later.items()}
        return seen | {"is_enqueued": self.is_enqueued, "all_nan": bool(self.y.isnan().all())}

    def fail(self, step):
        """Takes a step that must fail, and ends the group."""
        seen = expect_error(step)
        if self.calls:
            seen |= self.describe_failed_call()
        start = time.monotonic()
        self.stack.close()
        return seen | {"seconds_to_end": time.monotonic() - start}


def dies(steps, point):
    step = steps.go_to(point)
    if steps.rank == 1:
        signal.raise_signal(signal.SIGKILL)
    return steps.fail(step)


def stalls(steps, point):
    """Rank 1 lives, but takes the step only once rank 0 has given up."""
    step = steps.go_to(point)
    if steps.rank == 1:
        gather(None)
    seen = steps.fail(step)
    if steps.rank == 0:
        gather(None)
    return seen


def loads_another_program(steps):
    load = steps.go_to("load")
    return steps.fail(lambda: load("other" if steps.rank else "usual"))


def calls_another_program(steps):
    load = steps.go_to("load")
    steps.program = [load("usual"), load("twin")][steps.rank]
    barrier()
    return steps.fail(steps.call)


def lacks_memory(steps):
    """The group, and the program that it had, are as good afterwards."""
    call = steps.go_to("call_2")
    seen = expect_error(lambda: steps.load("huge"))
    call()
    steps.load("other")
    call()
    steps.stack.close()
    return seen


def is_interrupted(steps):
    """Ctrl-C reaches rank 1 at some moment in a series of calls."""
    call, times = steps.go_to("call_2"), []

    def interrupt():
        times.append(time.monotonic())
        signal.raise_signal(signal.SIGINT)

    def call_for_long():
        end = time.monotonic() + LONGEST_LIFE_SECONDS
        while time.monotonic() < end:
            if steps.rank == 0:
                times.append(time.monotonic())
            call()

    if steps.rank == 0:
        seen = steps.fail(call_for_long)
        # Only the last call waited in vain.
        return seen | {"seconds": seen["seconds"] - (times[-1] - times[0])}

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    try:
        with steps.stack:
            threading.Timer(1, interrupt).start()
            call_for_long()
    except KeyboardInterrupt:
        return {"seconds_to_end": time.monotonic() - times[0]}
    raise AssertionError("there was no interrupt")


def outlive_a_child():
    """Returns False in a new process, and True in this one once that has been killed."""
    if not (child := os.fork()):
        signal.alarm(LONGEST_LIFE_SECONDS)  # The launcher does not know of it.
        return False
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == -signal.SIGKILL, f"the rank that was to be killed ended with {status}"
    return True


def use_another_store():
    os.environ[STORE_VARIABLE] += ".again"


def main(folder, transport, deadline, fault, *where):
    folder, rank = Path(folder), int(os.environ["RANK"])
    is_replacement = fault == "dies" and rank == 1 and outlive_a_child()
    if is_replacement:
        use_another_store()
    with join():
        seen = {}
        if not is_replacement:
            Group().close()  # Loads CUDA and NCCL, which a short deadline has no time for.
            seen = globals()[fault](Steps(folder, transport, float(deadline)), *where)
            print(f"rank {rank} saw {seen}")
        if fault == "dies" and rank == 0:
            dist.destroy_process_group()
            use_another_store()
            init()

        again = Steps(folder, transport, NEW_GROUP_SECONDS)
        again.go_to("call_3")()
        again.stack.close()
        (folder / f"seen.{rank}").write_text(json.dumps(seen | {"calls_again": again.calls}))
        barrier()


if __name__ == "__main__":
    main(*sys.argv[1:])
