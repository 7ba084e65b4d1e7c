"""One rank of a benchmark: checks each case of a plan, then times it beside its peers."""

import contextlib
import pickle
import sys
from pathlib import Path

import torch

import pkb
from pkb._bench import attention, experts, fp8, model, norms, rows
from pkb._bench.cases import OURS, UNFUSED, Builds, Case, Plan
from pkb._bench.collectives import Collective
from pkb._bench.field import FLOOR, Field
from pkb._bench.gemms import Gemms
from pkb._bench.timing import Stopwatch
from pkb._bench.workload import Workload
from pkb._launch import ranks_per_gpu
from pkb._ranks import barrier, gather, join
from pkb._runtime import Group
from pkb._tools import Artifact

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
_KINDS: dict[str, type[Workload]] = {
    "layer": experts.Layer,
    "train": model.Train,
    "decode": model.Decode,
}


def find_workload(case: Case) -> type[Workload]:
    return _KINDS.get(case.kind) or _WORKLOADS.get(case.group, Gemms)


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
            field = Field(self._prepare(case), self._group, stack)
            field.add_floor()
            floor_us = field.time(self._stopwatch)[0][FLOOR]
        return round(float(unpaced.report["link_bytes"]) / floor_us / 1000, 3)

    def _measure(self, workload: Workload, builds: Builds, pace: float | None) -> rows.Row:
        case = workload.case
        with contextlib.ExitStack() as stack:
            field = Field(workload, self._group, stack)
            ours = builds.get(OURS)
            report = ours.report if isinstance(ours, Artifact) else {}
            if isinstance(workload, model.Model):
                report = field.add_model(workload)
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
                pkb.check()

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
            "floor_us": times.pop(FLOOR, None),
            "variants_us": {n: times.pop(n) for n in self._plan.compilers.commands if n in times},
            "peers_us": times,
            "workspace_bytes": report.get("workspace_bytes"),
            "link_bytes": report.get("link_bytes"),
            "problems": field.problems,
        }
        if field.peak_bytes:
            row["peak_bytes"] = field.peak_bytes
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
