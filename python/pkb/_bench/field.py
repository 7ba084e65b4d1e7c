"""Checks the contenders of one case, and captures them for the stopwatch."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping

import torch

import pkb
from pkb._accuracy import Pool
from pkb._bench import limits
from pkb._bench.cases import OURS
from pkb._bench.model import Model
from pkb._bench.timing import Run, Stopwatch
from pkb._bench.workload import Workload
from pkb._builder import Value
from pkb._execution import Team, cuda
from pkb._ranks import capture, gather
from pkb._runtime import DTYPES, Group, Program
from pkb._tools import Artifact

FLOOR = "floor"


class Field:
    """The contenders of one case, on the same arguments. Every rank keeps the same ones."""

    def __init__(self, workload: Workload, group: Group, stack: contextlib.ExitStack) -> None:
        self._workload, self._case = workload, workload.case
        self._group, self._stack = group, stack
        self._memory = torch.cuda.graph_pool_handle()
        if isinstance(workload, Model):
            self.arguments = workload.make_arguments()
        else:
            self.arguments = self._allocate(self._case.graph().arguments.values())
        self.peak_bytes: dict[str, int] = {}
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
            self._weigh(name, run)
            eager = limits.vary_peer(self._repeat(run), self._workload.uses_cublas)
            if self._workload.can_capture_peers:
                self._capture(name, eager)
            else:
                self.runs[name] = eager
            if name in self._workload.eager_peers:
                self.runs[f"{name}_eager"] = eager

    def _weigh(self, name: str, run: Run, workspace_bytes: int = 0) -> None:
        """Notes the most memory that a model's warm call holds, with its weights and arguments."""
        if isinstance(self._workload, Model):
            held = self._workload.count_held_bytes(self.arguments) + workspace_bytes
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            run()
            self.peak_bytes[name] = max(gather(held + torch.cuda.max_memory_allocated() - before))

    def _repeat(self, run: Run) -> Run:
        def repeated() -> None:
            for _ in range(self._workload.calls_per_sample):
                run()

        return repeated

    def add_floor(self) -> None:
        if floor := self._workload.make_floor(self.arguments):
            self.add_torch(FLOOR, floor)

    def _make_graphs(self, run: Run) -> Run:
        """Returns a replay of `run`, by the workload's number of CUDA graphs in turn."""
        # A model's graphs are large, and keep nothing from one replay to the next.
        memory = self._memory if isinstance(self._workload, Model) else None
        captures = (capture(run, memory) for _ in range(self._workload.graphs))
        replays = [*map(self._stack.enter_context, captures)]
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
            self._judge(name, dict(zip(self._case.graph().results, pools, strict=True)))

    def _judge(self, name: str, pools: Mapping[str, Pool]) -> None:
        for result, pool in pools.items():
            violation = pool.find_violation()
            self._agree(name, violation and f"{result}: {violation}")

    def add_model(self, model: Model) -> dict[str, int]:
        """As `add_artifact`, for the back end of torch.compile. Returns the sizes in a report."""
        step, earlier = model.compile(OURS, self.arguments), len(pkb.reports())
        results: list[torch.Tensor] = []

        def run() -> None:
            results[:] = step()

        def attempt(call: Run) -> bool:
            return self._attempt(OURS, call) and self._attempt(OURS, pkb.check)

        if not attempt(step):
            return {}
        group = cuda.TeamGroup.of(Team.of(tuple(range(self._case.world))), self._group.device)
        reports = pkb.reports()[earlier:]
        workspace = max(report["workspace_bytes"] for report in reports)
        self._weigh(OURS, step, group.runtime.workspace_bytes)

        with capture(run) as replay:
            model.draw(self.arguments)
            before = [x.clone() for x in self.arguments]
            if not attempt(replay):
                return {}
            pools = [Pool() for _ in results]
            model.compare(before, results, pools)
            self._judge(OURS, {f"result {index}": pool for index, pool in enumerate(pools)})
            del before, results[:]
        torch.cuda.empty_cache()
        self._capture(OURS, limits.vary_program(self._repeat(step), group.runtime))
        return {"workspace_bytes": workspace, "link_bytes": sum(r["link_bytes"] for r in reports)}
