"""The rows, as a table and as JSON."""

import dataclasses
import json
import statistics
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pkb.suite._plan import Plan, Row

_COLUMNS = "{:>3} {:<36.36} {:<7} {:>7} {:>9} {:>7} {:>10} {:>12} {:>8} {:>9}"
_ANSWERS = {True: "yes", False: "NO", None: "-"}

HEADING = _COLUMNS.format(
    *("id", "name", "status", "correct", "benchmark"),
    *("kernels", "ours us", "reference us", "speed-up", "compile s"),
)


def write_json(path: Path, entries: Sequence[dict[str, Any]]) -> None:
    """Replaces the file in one step, so that it is whole whenever the run ends."""
    draft = path.with_name(f"{path.name}.part")
    draft.write_text(json.dumps(entries, indent=1) + "\n")
    draft.replace(path)


def report_progress(plan: Plan, text: str) -> None:
    print(f"[{time.time() - plan.start:3.0f} s] {text}", file=sys.stderr, flush=True)


def record(plan: Plan, row: Row) -> None:
    """Adds a row to the files, and shows the progress."""
    rows = plan.read_rows() | {row.id: row}
    entries = [dataclasses.asdict(rows[id]) for id in sorted(rows)]
    write_json(plan.rows, entries)
    if plan.json:
        for entry in entries:
            del entry["notes"], entry["makes_groups"]
        write_json(plan.json, entries)
    report_progress(plan, f"{len(rows):2}/{len(plan.problems)} {describe(row)}")


def _find_speed_up(row: Row) -> float | None:
    return row.reference_us / row.ours_us if row.ours_us and row.reference_us else None


def describe(row: Row) -> str:
    """One line for the row, and its notes below it."""
    numbers = [
        *((row.kernels, "{}"), (row.ours_us, "{:.1f}"), (row.reference_us, "{:.1f}")),
        *((_find_speed_up(row), "{:.2f}x"), (row.compile_s, "{:.1f}")),
    ]
    line = _COLUMNS.format(
        *(row.id, row.name, row.status, _ANSWERS[row.correct], _ANSWERS[row.benchmark_correct]),
        *("-" if number is None else form.format(number) for number, form in numbers),
    )
    return "\n".join([line, *(textwrap.indent(note, " " * 6) for note in row.notes)])


def summarize(rows: Sequence[Row]) -> Iterator[str]:
    statuses = Counter(row.status for row in rows)
    yield ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    judged = [row for row in rows if row.correct is not None]
    ours = sum(bool(row.correct) for row in judged)
    theirs = sum(bool(row.benchmark_correct) for row in judged)
    yield f"{ours} of {len(judged)} are correct, and {theirs} pass the benchmark's own check"

    compiled = [row for row in rows if row.status == "whole" and row.correct]
    ratios = {r.id: ratio for r in compiled if (ratio := _find_speed_up(r)) and not r.makes_groups}
    if ratios:
        slowest = min(ratios, key=ratios.__getitem__)
        yield (
            f"geometric mean of the speed-ups: {statistics.geometric_mean(ratios.values()):.3g}x"
            f" over {len(ratios)} whole and correct problems,"
            f" of which {sum(ratio > 1 for ratio in ratios.values())} are faster;"
            f" the least is {ratios[slowest]:.3g}x (problem {slowest})"
        )
    if seconds := {row.id: row.compile_s for row in rows if row.compile_s is not None}:
        longest = max(seconds, key=seconds.__getitem__)
        yield (
            f"capture and compile: {statistics.median(seconds.values()):.1f} s in the median,"
            f" and at most {seconds[longest]:.1f} s (problem {longest})"
        )
    if left_out := [str(row.id) for row in compiled if row.makes_groups]:
        yield f"not in the mean, as the reference makes groups at each call: {', '.join(left_out)}"
