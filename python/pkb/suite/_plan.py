"""What the command and its ranks tell each other. None of it needs PyTorch."""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

GENERATOR = Path("utils", "input_output_tensors.py")

SKIPPED = "skipped"  # The problem itself does not allow the world size or the shape.
FAILED = "failed"  # It raised, crashed or hung, and so has no status of pkb's.


@dataclass(frozen=True)
class Problem:
    id: int
    name: str
    path: Path


@dataclass(frozen=True)
class Plan:
    """The options of a run, and the files through which it outlives its ranks."""

    checkout: Path
    problems: Sequence[Problem]
    world: int
    device: str
    shape: tuple[int, int]
    timeout_seconds: float
    mlir: Path | None
    json: Path | None
    folder: Path  # Private to the run.
    start: float = field(default_factory=time.time)

    @property
    def rows(self) -> Path:
        return self.folder / "rows.json"

    @property
    def current(self) -> Path:
        """Holds the id of the problem that the ranks are on, or nothing while they compile."""
        return self.folder / "current"

    def read_rows(self) -> dict[int, "Row"]:
        entries = json.loads(self.rows.read_text()) if self.rows.exists() else []
        return {entry["id"]: Row(**entry) for entry in entries}

    def log(self, rank: int) -> Path:
        """Where a rank says why it ends early."""
        return self.folder / f"rank{rank}.log"


@dataclass
class Row:
    id: int
    name: str
    world: int
    status: str
    correct: bool | None = None
    benchmark_correct: bool | None = None
    kernels: int | None = None
    ours_us: float | None = None
    reference_us: float | None = None
    compile_s: float | None = None
    # For the table only.
    notes: list[str] = field(default_factory=list)
    makes_groups: bool = False

    @classmethod
    def failed(cls, problem: Problem, world: int, cause: str) -> "Row":
        return cls(problem.id, problem.name, world, FAILED, False, False, notes=[cause])


def find_problems(checkout: Path) -> dict[int, Problem]:
    """Returns the problems in order of id. Raises ValueError for any other folder."""
    problems = [
        Problem(int(match[1]), match[2], path)
        for path in checkout.glob("reference/*.py")
        if (match := re.fullmatch(r"(\d+)_(.+)", path.stem))
    ]
    if not checkout.is_dir():
        raise ValueError(f"{checkout} is not a folder")
    if not problems or not (checkout / GENERATOR).is_file():
        missing = GENERATOR if problems else "reference/ID_NAME.py"
        raise ValueError(f"{checkout} is no checkout of ParallelKernelBench: it has no {missing}")
    return {problem.id: problem for problem in sorted(problems, key=lambda p: (p.id, p.name))}
