"""Runs a random graph, and shrinks one that fails."""

import random
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pkb._fuzz.generator import Sample, generate
from pkb._launch import machine_flags
from pkb._tools import bin_dir

DEVICES = ("sim", "cuda", "none")
"""On "none" a graph is only compiled, down to the cubins of every transport."""

_FRAME_OF_OURS = re.compile(r"^ *#\d+ 0x\w+ (.*?(?:pkb|namespace\))(?:::\w+)+)", re.M)
GRAPH_FILE = "graph.mlir"
SECONDS_TO_RUN = 300
_DEPARTURES = (
    *("other-tiles", "fine-chunks", "puts", "late-sums", "deep-relay", "no-relay"),
    *("one-exchange", "two-exchanges"),
)
_HOSTS = '--machine={"ranks_per_host":'
CUDA_FLAGS = ("--device=cuda", "--timeout=5", "--check")


@dataclass(frozen=True)
class Failure:
    sample: Sample
    commands: Sequence[Sequence[str]]
    message: str

    @property
    def headline(self) -> str:
        frames = _FRAME_OF_OURS.findall(self.message)
        if frames and "Assertion" not in self.message:
            return f"a crash in {frames[0]}"
        lines = self.message.splitlines() or [""]
        return next((line for line in lines if "error: " in line), lines[0]).split("error: ")[-1]

    @property
    def kind(self) -> str:
        """The headline without what changes as a graph shrinks: places, numbers and types."""
        return " ".join(re.sub(r"\S*\d\S*|RMS|largest", "", self.headline).split())


def choose_flags(sample: Sample, device: str) -> tuple[random.Random, list[str]]:
    """Returns the flags of the compiler, and the source of any further choices."""
    rng = random.Random(f"flags {sample.seed}")
    flags = ["--no-fuse"] * (rng.random() < 0.12)
    if rng.random() < 0.25:
        flags.append(f"--plan={'+'.join(rng.sample(_DEPARTURES, 3))}")
    if device == "cuda":
        return rng, [*flags, *machine_flags(sample.module.world), "--transport=peer"]
    if sample.module.world > 2 and rng.random() < 0.4:
        return rng, [*flags, f"{_HOSTS}{rng.randint(2, max(2, sample.module.world // 2))}}}"]
    return rng, flags + ["--machine=h100-shared"] * (rng.random() < 0.5)


def list_commands(sample: Sample, device: str) -> list[list[str]]:
    """Commands that follow the first must give its bits."""
    (rng, flags), world = choose_flags(sample, device), sample.module.world
    if device == "none":
        return [["pkb-compile", GRAPH_FILE, *flags, "-o", "graph.pkb"]]
    if device == "cuda":
        return [["pkb-run", GRAPH_FILE, *flags, *CUDA_FLAGS]]
    run = ["pkb-run", GRAPH_FILE, *flags, "--device=sim", f"--seed={sample.seed}"]
    run += ["--target=sm_100"] * (sample.seed % 5 == 0)
    commands = []
    transports = rng.sample(["peer", "nccl"], 2)
    if any(flag.startswith(_HOSTS) for flag in flags):
        transports[0] = "mixed"
    for index, transport in enumerate(transports):
        schedule = [f"--sim-resident-blocks={rng.randint(1, 3)}"]
        schedule += [f"--sim-late-rank={rng.randrange(world)}"] * (rng.random() < 0.6)
        outputs = f"--outputs={index}"
        commands.append([*run, f"--transport={transport}", *schedule, outputs])
    commands[0].append("--check")
    return commands


def execute(command: Sequence[str], folder: Path, sample: Sample) -> str | None:
    """Returns what went wrong, if anything did. Warnings are kept with the sample."""
    try:
        done = subprocess.run(
            [bin_dir() / command[0], *command[1:]],
            cwd=folder,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=SECONDS_TO_RUN,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"{command[0]} ran for over {SECONDS_TO_RUN} s"
    if done.returncode:
        return done.stderr.strip() or f"{command[0]} ended with {done.returncode}"
    sample.warnings.extend(line for line in done.stderr.splitlines() if "warning" in line)
    return None


def try_sample(sample: Sample, device: str) -> Failure | None:
    commands = list_commands(sample, device)
    with tempfile.TemporaryDirectory(prefix="pkb-fuzz-") as name:
        folder = Path(name)
        (folder / GRAPH_FILE).write_text(str(sample.module))
        for command in commands:
            if message := execute(command, folder, sample):
                return Failure(sample, [command], message)
        if device == "sim":
            first, second = (
                {file.name: file.read_bytes() for file in (folder / outputs).iterdir()}
                for outputs in "01"
            )
            if first != second:
                return Failure(sample, commands, "the two transports give different bits")
    return None


def shrink(failure: Failure, device: str) -> Failure:
    """Leaves out ever shorter runs of steps, for as long as the graph fails in the same way."""
    length = (len(failure.sample.steps) + 1) // 2
    while length:
        for first in reversed(range(0, len(failure.sample.steps), length)):
            steps = failure.sample.steps
            if fewer := steps[:first] + steps[first + length :]:
                smaller = try_sample(generate(failure.sample.seed, fewer), device)
                if smaller and smaller.kind == failure.kind:
                    failure = smaller
        length //= 2
    return failure
