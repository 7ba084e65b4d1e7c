"""One rank of a run. It goes through the problems until one leaves the ranks out of step."""

import contextlib
import datetime
import faulthandler
import gc
import os
import pickle
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import torch.distributed as dist

from pkb import _ranks
from pkb._errors import Error
from pkb._launch import MPS_SHARE_VARIABLE
from pkb._verdict import gloo
from pkb.suite import _checkout, _table
from pkb.suite._compiles import Backlog
from pkb.suite._groups import temporary_groups
from pkb.suite._plan import SKIPPED, Plan, Problem, Row
from pkb.suite._trial import NotAllowed, Trial

_WAIT_FOR_FAILURES = datetime.timedelta(seconds=5)
_NCCL_BLOCKS = 64  # For all ranks of a GPU together: half of its SMs.


def _describe(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = "".join(traceback.format_exception_only(error)).strip()
    return f"{message} (at {Path(frame.filename).name}:{frame.lineno})"


def _all_failed_alike(problem: Problem, error: BaseException) -> bool:
    """A rank that did not is stuck in a collective, so this goes through the store."""
    store = dist.distributed_c10d._get_default_store()
    keys = [f"pkb.suite/{problem.id}/{rank}" for rank in range(dist.get_world_size())]
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    store.set(keys[dist.get_rank()], str((type(error), frames)))
    try:
        store.wait(keys, _WAIT_FOR_FAILURES)
    except RuntimeError:
        return False
    return len({store.get(key) for key in keys}) == 1


class _Worker:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._leads = plan, dist.get_rank() == 0
        self._seconds_ahead: dict[int, float] = {}
        self._log = plan.log(dist.get_rank()).open("a", buffering=1)
        faulthandler.enable(self._log, all_threads=False)

    def _say(self, text: str) -> None:
        if self._leads:
            _table.report_progress(self._plan, text)

    @contextlib.contextmanager
    def _deadline(self) -> Iterator[None]:
        faulthandler.dump_traceback_later(self._plan.timeout_seconds, exit=True, file=self._log)
        yield
        _ranks.barrier()
        faulthandler.cancel_dump_traceback_later()

    def _recover(self, problem: Problem, error: Exception) -> Row:
        """Returns the row if the ranks can go on, and else ends this one."""
        plan = self._plan
        cause = error.__cause__ if isinstance(error, NotAllowed) else error
        assert cause
        print(_describe(cause), file=self._log)
        # After a fault of pkb's at run time, all later calls fail too.
        if isinstance(error, Error) or not _all_failed_alike(problem, cause):
            os._exit(1)
        _ranks.barrier()
        self._log.truncate(0)
        if cause is error:
            return Row.failed(problem, plan.world, _describe(error))
        setting = f"{plan.world} ranks at {plan.shape[0]}x{plan.shape[1]} on {plan.device}"
        note = f"does not allow {setting}: its own code raises {_describe(cause)}"
        return Row(problem.id, problem.name, plan.world, SKIPPED, notes=[note])

    def _solve(self, problem: Problem, backlog: Backlog | None) -> bool:
        """Records the problem's row, or returns False if it has put its compile off."""
        if self._leads:
            self._plan.current.write_text(str(problem.id))
        with (
            self._deadline(),
            _checkout.accommodate(problem, self._plan.device),
            temporary_groups() as groups,
        ):
            _ranks.barrier()
            try:
                trial = Trial(self._plan, problem, groups)
                is_put_off = backlog is not None and trial.put_off(backlog)
                row = None if is_put_off else trial.run(self._seconds_ahead.get(problem.id, 0))
            except Exception as error:
                row = self._recover(problem, error)
            if row and self._leads:
                _table.record(self._plan, row)
            _ranks.barrier()  # No rank still uses a group.
        return row is not None

    def run(self, problems: Sequence[Problem], may_put_off: bool) -> None:
        backlog, waiting = Backlog(), []
        for problem in problems:
            if not self._solve(problem, backlog if may_put_off else None):
                self._say(f"captured {problem.id} {problem.name}")
                waiting.append(problem)
            if self._plan.device == "cuda":  # Ranks that share a GPU share its memory.
                gc.collect()
                torch.cuda.empty_cache()
        if waiting:
            if self._leads:
                self._plan.current.write_text("")
            self._say(f"compiling {len(backlog)} graphs")
            with self._deadline():
                self._seconds_ahead = backlog.compile()
            self.run(waiting, may_put_off=False)


def main(plan: Plan, problems: Sequence[Problem], may_put_off: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command ends its ranks.
    warnings.simplefilter("ignore")  # The references' own, once for each rank.
    on_cpu = plan.device == "cpu"
    if on_cpu:
        os.environ["TRITON_INTERPRET"] = "1"
    elif share := os.environ.get(MPS_SHARE_VARIABLE):
        # The problems' own groups must keep to the share too, or NCCL's blocks wait for ever.
        os.environ.setdefault(
            "NCCL_MAX_CTAS", str(max(round(float(share) / 100 * _NCCL_BLOCKS), 1))
        )
    with _ranks.join(plan.device), gloo.completed() if on_cpu else contextlib.nullcontext():
        gc.freeze()  # Or each collection would go through all of PyTorch.
        _Worker(plan).run(problems, may_put_off)


if __name__ == "__main__":
    main(*pickle.loads(Path(sys.argv[1]).read_bytes()))
