"""Takes one problem from its file to its row. All ranks do that together."""

import math
import time
import warnings
from typing import Any

import torch.distributed as dist

import pkb
from pkb._ranks import gather
from pkb._verdict import Function, call, copy_inputs, judge
from pkb.suite import _checkout
from pkb.suite._compiles import Backlog
from pkb.suite._groups import GroupMaker
from pkb.suite._plan import Plan, Problem, Row
from pkb.suite._timing import time_calls

_STATUSES = ("whole", "partial", "eager")
# PyTorch against itself deserves less time than our kernels against PyTorch.
_SECONDS_TO_JUDGE = {"whole": math.inf, "partial": 2.0, "eager": 0.5}
_SECONDS_TO_TIME = {"whole": 0.1, "partial": 0.1, "eager": 0.03}
_VIOLATIONS_SHOWN = 3


class NotAllowed(Exception):
    """The benchmark's own code fails, with no pkb involved. Its exception is the cause."""


class Trial:
    def __init__(self, plan: Plan, problem: Problem, groups: GroupMaker) -> None:
        self._plan, self._problem, self._groups = plan, problem, groups
        self._inputs = _checkout.Generator(plan, problem)
        try:
            self._reference = _checkout.load(problem.path).solution
            self._call(self._reference, 0)
        except Exception as error:
            raise NotAllowed from error
        self._ours = pkb.compile(self._reference)
        self._complaints: list[str] = []
        self._longest_seconds = 0.0

    def _call(self, function: Function, trial: int) -> Any:
        return call(function, copy_inputs(self._inputs.make(trial)))

    def _call_ours(self, trial: int) -> Any:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            inputs, start = copy_inputs(self._inputs.make(trial)), time.monotonic()
            result = call(self._ours, inputs)
            self._longest_seconds = max(self._longest_seconds, time.monotonic() - start)
        self._complaints += [str(w.message) for w in caught if str(w.message).startswith("pkb")]
        return result

    def put_off(self, backlog: Backlog) -> bool:
        return backlog.put_off(self._problem.id, lambda: self._call_ours(0))

    def run(self, seconds_ahead: float) -> Row:
        """`seconds_ahead` is how long the compile took, if that was done before."""
        reports, passes = [], []
        for trial in range(_checkout.TRIALS):
            ours = self._call_ours(trial)
            reports.append(self._ours.report())
            if trial == 0:
                self._write_graph()
            passes.append(_checkout.passes_benchmark(ours, self._call(self._reference, trial)))
        statuses = [status for some in gather([r["status"] for r in reports]) for status in some]
        status = max(statuses, key=_STATUSES.index)
        row = Row(self._problem.id, self._problem.name, self._plan.world, status)
        row.kernels = max(gather(len(reports[0]["kernels"])))
        row.compile_s = round(seconds_ahead + max(gather(self._longest_seconds)), 1)
        row.benchmark_correct = all(gather(all(passes)))
        row.notes = [text for some in gather(self._complaints) for text in some][:1]
        self._judge(row)
        self._time(row)
        pkb.check()
        return row

    def _write_graph(self) -> None:
        if self._plan.mlir and dist.get_rank() == 0 and self._ours.report()["status"] != "eager":
            (self._plan.mlir / f"{self._problem.path.stem}.mlir").write_text(self._ours.mlir())

    def _judge(self, row: Row) -> None:
        makers = [self._inputs.make]
        # Constants would hide data that lands in the wrong place.
        if all(gather(self._inputs.is_constant)):
            makers.append(self._inputs.make_random)
        seconds = _SECONDS_TO_JUDGE[row.status]
        verdicts = [judge(self._reference, self._ours, make, seconds=seconds) for make in makers]
        violations = [violation for verdict in verdicts for violation in verdict.violations]
        row.correct = not violations
        row.notes += violations[:_VIOLATIONS_SHOWN]
        if ops := verdicts[0].ops_without_truth:
            row.notes.append(f"no truth in f64 for {', '.join(ops)}: PyTorch's result stands in")

    def _time(self, row: Row) -> None:
        original = self._inputs.make(0)

        def measure(function: Function) -> float:
            inputs = copy_inputs(original)
            return time_calls(lambda: function(*inputs), _SECONDS_TO_TIME[row.status])

        self._groups.may_reuse = False
        row.ours_us = measure(self._ours)
        count = len(self._groups.groups)
        row.reference_us = measure(self._reference)
        row.makes_groups = len(self._groups.groups) > count
