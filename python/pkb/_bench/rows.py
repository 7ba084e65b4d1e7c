"""The results: a JSON list with a row for each case, and a table of them."""

import json
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pkb._bench.cases import LARGE_GEMMS, NORM_GROUPS, OURS

Row = dict[str, Any]

_SLOWEST_PACED_PEER = 2.3


def read(path: Path) -> list[Row]:
    rows: list[Row] = json.loads(path.read_text())
    return rows


def write(path: Path, rows: Sequence[Row]) -> None:
    """Replaces the file in one step, so that it is whole whenever the run ends."""
    draft = path.with_name(f"{path.name}.part")
    draft.write_text(json.dumps(rows, indent=1) + "\n")
    draft.replace(path)


def _times(row: Row) -> dict[str, float]:
    """The times of ours and its variants, where they ran."""
    return ({OURS: row["ours_us"]} if row["ours_us"] else {}) | dict(row["variants_us"])


def find_objection(row: Row, name: str = OURS) -> str | None:
    """Says why a row does not count towards the mean of the contender `name`, if so."""
    if name not in _times(row):
        return "it did not run"
    if name in row["problems"]:
        return "it failed its check"
    if not row["peers_us"]:
        return "no peer ran"
    if row["group"] == "paced":
        if not row["floor_us"]:
            return "the floor did not run"
        if min(row["peers_us"].values()) > _SLOWEST_PACED_PEER * row["floor_us"]:
            return f"the peer takes over {_SLOWEST_PACED_PEER} times the floor"
        if _times(row)[name] < row["transfer_us"]:
            return "it is faster than the paced transfer"
    return None


def _speed_up(row: Row, name: str) -> float:
    return float(min(row["peers_us"].values()) / _times(row)[name])


def describe(row: Row) -> str:
    """One line for the row, and one more for each thing that went wrong."""
    cells = [f"{row['group']:7} {row['case']:28} W={row['world']}"]
    for name, time in _times(row).items():
        cells.append(f"{name} {time:7.1f}")
        cells += [f"{_speed_up(row, name):.3f}x"] if row["peers_us"] else []
    others = {**row["peers_us"], "floor": row["floor_us"], "transfer": row.get("transfer_us")}
    cells += ["|", *(f"{name} {time:.1f}" for name, time in others.items() if time)]
    if row["workspace_bytes"]:
        cells.append(f"| {row['workspace_bytes'] / 2**20:.0f} MiB")
    if peaks := row.get("peak_bytes"):
        cells += ["| peak", *(f"{name} {size / 2**20:.0f} MiB" for name, size in peaks.items())]
    notes = [f"{name}: {problem.splitlines()[0]}" for name, problem in row["problems"].items()]
    if row["correct"] and (objection := find_objection(row)):
        notes.append(f"not counted: {objection}")
    return "\n    ".join([" ".join(cells), *notes])


def _split(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Returns the rows of each group, and of the parts of it that have a mean of their own."""
    large = {"x".join(map(str, sizes)) for sizes in LARGE_GEMMS}
    has_variants = any(row["variants_us"] for row in rows)
    parts: dict[str, list[Row]] = {}
    for row in rows:
        group, (kind, sizes, *_) = row["group"], row["case"].split()
        parts.setdefault(group, []).append(row)
        if group == "gemm" and sizes in large:
            parts.setdefault("gemm, large", []).append(row)
        elif group in ("collective", *NORM_GROUPS, "grouped", "moe", "model") and not has_variants:
            parts.setdefault(f"{group}, {kind}", []).append(row)
    return dict(sorted(parts.items()))


def _describe_ratios(rows: Sequence[Row], ratios: Sequence[float], word: str, worst: float) -> str:
    row = rows[ratios.index(worst)]
    mean = statistics.geometric_mean(ratios)
    return f"geometric mean {mean:.3f}x, {word} {worst:.3f}x ({row['case']}, W={row['world']})"


def summarize(rows: Sequence[Row]) -> Iterator[str]:
    """Yields the mean and the worst speed-up of each group and contender.

    For norms it also yields their times over the floor's.
    """
    for title, part in _split(rows).items():
        for name in dict.fromkeys([OURS, *(name for row in part for name in _times(row))]):
            counted = [row for row in part if not find_objection(row, name)]
            line = f"{title:12} {name:10} {len(counted)} of {len(part)} rows count"
            if ratios := [_speed_up(row, name) for row in counted]:
                line += f": {_describe_ratios(counted, ratios, 'least', min(ratios))}"
            yield line
            norms = [row for row in counted if row["group"] in NORM_GROUPS and row["floor_us"]]
            if ratios := [_times(row)[name] / row["floor_us"] for row in norms]:
                yield f"    over the floor: {_describe_ratios(norms, ratios, 'most', max(ratios))}"
