"""One rank of a benchmark: checks each case of a plan, then times it beside its peers."""

import contextlib
import functools
import itertools
import math
import pickle
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import torch

from pkb._accuracy import Pool
from pkb._bench import attention, experts, fp8, limits, norms, rows
from pkb._bench.cases import OURS, UNFUSED, Builds, Case, Plan
from pkb._bench.collectives import Collective
from pkb._bench.gemms import Gemms
from pkb._bench.timing import Run, Stopwatch
from pkb._bench.workload import Workload
from pkb._builder import Value
from pkb._launch import ranks_per_gpu
from pkb._ranks import barrier, capture, gather, join
from pkb._runtime import DTYPES, Group, Program
from pkb._tools import Artifact

_FLOOR = "floor"
_WORKLOADS: dict[str, type[Workload]] = {
    "collective": Collective,
    "norm_forward": norms.Forward,
    "norm_backward": norms.Backward,
    "grouped": experts.Grouped,
    "moe": experts.Mlp,
    "fp8": fp8.ScaledGemm,
    "attention_forward": attention.Forward,
    "attention_backward": attention.Backward,
    "ring": attention.Context,
}


def find_workload(case: Case) -> type[Workload]:
    return experts.Layer if case.kind == "layer" else _WORKLOADS.get(case.group, Gemms)


class _Field:
    """The contenders of one case, on the same arguments. Every rank keeps the same ones."""

    def __init__(self, workload: Workload, group: Group, stack: contextlib.ExitStack) -> None:
        self._workload, self._case = workload, workload.case
        self._group, self._stack = group, stack
        self.arguments = self._allocate(self._case.graph().arguments.values())
        self.runs: dict[str, dict[int, Run]] = {}  # For each name, by limit on SMs.
        self.problems: dict[str, str] = {}
        workload.draw(self.arguments)

    def _allocate(self, values: Iterable[Value]) -> list[torch.Tensor]:
        device = self._group.device
        return [torch.empty(v.dims, dtype=DTYPES[v.dtype], device=device) for v in values]

    def _agree(self, name: str, problem: str | None) -> bool:
        """Returns whether no rank has a problem with a contender, and keeps the first."""
        for rank, text in enumerate(gather(problem)):
            if text:
                self.problems.setdefault(name, f"rank {rank}: {text}")
                return False
        return True

    def _attempt(self, name: str, step: Callable[[], object]) -> bool:
        problem = None
        try:
            step()
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        try:
            torch.cuda.synchronize()
        except RuntimeError as error:  # A fault on the GPU, which ends the process.
            place = f"in {name} of {self._case.name}, after: {problem or 'no error'}"
            raise RuntimeError(f"the GPU failed {place}") from error
        return self._agree(name, problem)

    def add_torch(self, name: str, run: Run) -> None:
        """Adds a contender as a CUDA graph, or eagerly if it cannot be captured."""
        if self._attempt(name, run):
            eager = limits.vary_peer(self._repeat(run), self._workload.uses_cublas)
            if self._workload.can_capture_peers:
                self._capture(name, eager)
            else:
                self.runs[name] = eager
            if name in self._workload.eager_peers:
                self.runs[f"{name}_eager"] = eager

    def _repeat(self, run: Run) -> Run:
        def repeated() -> None:
            for _ in range(self._workload.calls_per_sample):
                run()

        return repeated

    def add_floor(self) -> None:
        if floor := self._workload.make_floor(self.arguments):
            self.add_torch(_FLOOR, floor)

    def _make_graphs(self, run: Run) -> Run:
        """Returns a replay of `run`, by the workload's number of CUDA graphs in turn."""
        replays = [self._stack.enter_context(capture(run)) for _ in range(self._workload.graphs)]
        for replay in replays[1:]:
            replay()  # A first replay is slow, and the warm-up may not reach these.
        turns = itertools.cycle(replays)
        return lambda: next(turns)()

    def _capture(self, name: str, eager: dict[int, Run]) -> None:
        def step() -> None:
            for limited in eager.values():
                limited()  # Whatever a first run sets up must not be captured.
            self.runs[name] = {sms: self._make_graphs(limited) for sms, limited in eager.items()}

        if not self._attempt(name, step):
            self.runs[name] = eager
            self.problems[name] = f"could not be captured, on {self.problems[name]}"

    def time(self, stopwatch: Stopwatch) -> tuple[dict[str, float], dict[str, int]]:
        """Returns each contender's best time for a call, and the limit on SMs that gave it."""
        times = stopwatch.time(
            {(name, sms): run for name, runs in self.runs.items() for sms, run in runs.items()}
        )
        best = {name: min((times[name, n], n) for n in runs) for name, runs in self.runs.items()}
        calls = self._workload.calls_per_sample
        per_call = {name: round(us / calls, 2) for name, (us, _) in best.items()}
        return per_call, {name: sms for name, (_, sms) in best.items()}

    def add_artifact(self, name: str, artifact: Artifact) -> None:
        """Adds a compiled program, and applies the accuracy rule to the very run that is timed."""
        results = self._allocate(self._case.graph().results.values())
        calls: list[Run] = []

        def load() -> None:
            program = self._stack.enter_context(Program(self._group, artifact.path))
            calls.append(functools.partial(program, self.arguments, results))
            calls[0]()
            self._group.check()

        def replay(run: Run) -> None:
            run()
            self._group.check()

        if not self._attempt(name, load):
            return
        self._capture(name, limits.vary_program(self._repeat(calls[0]), self._group))
        for run in self.runs[name].values():
            pools = [Pool() for _ in results]
            while not all(pool.is_full for pool in pools):
                # On new arguments, what an earlier call left in the workspace is wrong.
                self._workload.draw(self.arguments)
                for result in results:
                    result.fill_(math.nan)
                if not self._attempt(name, functools.partial(replay, run)):
                    del self.runs[name]
                    return
                self._workload.compare(self.arguments, results, pools)
            for result_name, pool in zip(self._case.graph().results, pools, strict=True):
                violation = pool.find_violation()
                self._agree(name, violation and f"{result_name}: {violation}")


class _Worker:
    def __init__(self, plan: Plan, stopwatch: Stopwatch, group: Group) -> None:
        self._plan, self._stopwatch, self._group = plan, stopwatch, group

    def run(self) -> None:
        paced = [case for case in self._plan.builds if case.group == "paced"]
        tickets = self._plan.tickets
        for index, (case, builds) in enumerate(self._plan.builds.items()):
            if case in paced or (tickets and not tickets.claim(index)):
                continue
            workload = self._prepare(case)
            with tickets.turn() if tickets else contextlib.nullcontext():
                self._record(self._measure(workload, builds, pace=None))
                torch.cuda.empty_cache()
        paces = {case: self._find_pace(case) for case in paced}
        built = gather(self._plan.compilers.build(paces) if self._group.rank == 0 else {})[0]
        for case, builds in built.items():
            self._record(self._measure(self._prepare(case), builds, paces[case]))

    def _prepare(self, case: Case) -> Workload:
        workload = find_workload(case)(case, self._plan.skipped_peers)
        gather(None)  # Ranks take unequal times to compile, and our waits have a deadline.
        return workload

    def _find_pace(self, case: Case) -> float | None:
        """Returns the GB/s at which the case's transfer takes as long as its floor."""
        unpaced = self._plan.builds[case][OURS]
        if not isinstance(unpaced, Artifact):
            return None
        with contextlib.ExitStack() as stack:
            field = _Field(self._prepare(case), self._group, stack)
            field.add_floor()
            floor_us = field.time(self._stopwatch)[0][_FLOOR]
        return round(float(unpaced.report["link_bytes"]) / floor_us / 1000, 3)

    def _measure(self, workload: Workload, builds: Builds, pace: float | None) -> rows.Row:
        case = workload.case
        with contextlib.ExitStack() as stack:
            field = _Field(workload, self._group, stack)
            for name, build in builds.items():
                if isinstance(build, Artifact):
                    field.add_artifact(name, build)
                else:
                    field.problems[name] = str(build)
            if UNFUSED in field.problems:
                field.runs.pop(UNFUSED, None)
            has_programs = bool(field.runs)
            for name, run in workload.list_peers(field.arguments).items():
                if name not in self._plan.skipped_peers:
                    field.add_torch(name, run)
            field.add_floor()
            times, sms = field.time(self._stopwatch)
            if has_programs:  # A call that missed its deadline makes the later ones look fast.
                self._group.check()

        ours = builds[OURS]
        report = ours.report if isinstance(ours, Artifact) else {}
        row = {
            "group": case.group,
            "case": case.name,
            "world": case.world,
            "gpu": torch.cuda.get_device_name(),
            "ranks_per_gpu": ranks_per_gpu(case.world),
            "sms_per_rank": torch.cuda.get_device_properties().multi_processor_count,
            "best_sms": sms,
            "correct": OURS not in field.problems,
            "ours_us": times.pop(OURS, None),
            "floor_us": times.pop(_FLOOR, None),
            "variants_us": {n: times.pop(n) for n in self._plan.compilers.commands if n in times},
            "peers_us": times,
            "workspace_bytes": report.get("workspace_bytes"),
            "link_bytes": report.get("link_bytes"),
            "problems": field.problems,
        }
        if pace and report:
            row |= {"pace_gb_per_s": pace, "transfer_us": report["link_bytes"] / pace / 1000}
        return row | {"counts": rows.find_objection(row) is None}

    def _record(self, row: rows.Row) -> None:
        if self._group.rank == 0:
            rows.write(self._plan.rows, [*rows.read(self._plan.rows), row])
            print(rows.describe(row))


def main() -> None:
    plan: Plan = pickle.loads(Path(sys.argv[1]).read_bytes())
    with join():
        stopwatch = Stopwatch(plan.samples)
        barrier()  # CUDA and NCCL are loaded by now, so the deadline need not allow for that.
        group = Group(timeout_seconds=plan.deadline_seconds)
        _Worker(plan, stopwatch, group).run()
        barrier()
        group.close()  # Not after an exception, when it would wait for the other ranks.


if __name__ == "__main__":
    main()
