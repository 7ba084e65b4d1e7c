"""The commands of a survey, and how their results are read."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from pkb._bench import rows
from pkb._bench.cases import GROUPS, list_cases
from pkb._graphs import LAYOUTS

# Not the serial numbers or the UUIDs.
_GPU_FIELDS = (
    *("index", "name", "compute_cap", "memory.total", "driver_version", "power.limit"),
    *("pcie.link.gen.max", "pcie.link.width.max", "compute_mode", "mig.mode.current"),
)
_VERSIONS = """
import importlib.metadata, platform, torch
print("pkb", importlib.metadata.version("pkb"))
print("Python", platform.python_version(), "on", platform.platform())
print("PyTorch", torch.__version__, "for CUDA", torch.version.cuda)
print("NCCL", torch.cuda.nccl.version())
print("cuDNN", torch.backends.cudnn.version())
"""
_TESTS = ("test/gpu", "test/e2e", "test/pytorch", "test/python", "test/tools")
_MOST_WORLDS = 3  # Of one group.


@dataclass(frozen=True)
class Part:
    """With `read`, the command ends with a flag that takes the file for its results."""

    name: str
    command: list[str]
    read: Callable[[Path], list[rows.Row]] | None = None


def _read_tests(report: Path) -> list[rows.Row]:
    tests = []
    for case in ElementTree.parse(report).iter("testcase"):
        if "name" not in case.attrib:  # The one that was interrupted.
            continue
        ends = [each for each in case if each.tag in ("failure", "error", "skipped")]
        tests.append(
            {
                "test": f"{case.get('classname')}.{case.get('name')}",
                "outcome": ends[0].tag if ends else "passed",
                "seconds": float(case.get("time", 0)),
                "message": ends[0].text if ends else None,
            }
        )
    return tests


def _list_worlds(group: str, gpus: int) -> list[int]:
    """The group's own numbers of ranks that fit, or else 2. None if it has no collective."""
    own = {case.world for case in list_cases(group, None, None, None, LAYOUTS)} - {1}
    return sorted(world for world in own if world <= gpus) or ([2] if own else [])


def describe_host() -> Iterator[Part]:
    yield Part("gpus", ["nvidia-smi", f"--query-gpu={','.join(_GPU_FIELDS)}", "--format=csv"])
    yield Part("topology", ["nvidia-smi", "topo", "-m"])
    yield Part("versions", [sys.executable, "-c", _VERSIONS])
    if ptxas := shutil.which(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin/ptxas")):
        yield Part("ptxas", [ptxas, "--version"])


def list_work(gpus: int, seconds: int) -> Iterator[Part]:
    """The commands run in a checkout or a bundle, and each may take `seconds`."""
    for folder in _TESTS:
        # A long traceback shows the arguments of each frame, and some are the whole environment.
        flags = "-q", "-m", "gpu", "--tb=short", "-p", "no:cacheprovider", "--junit-xml"
        yield Part(folder, [sys.executable, "-m", "pytest", folder, *flags], _read_tests)
    for group in GROUPS:
        command = [sys.executable, "tools/bench", group]
        command += ["--timeout", str(max(seconds // _MOST_WORLDS, 1))]
        if worlds := _list_worlds(group, gpus):
            command += ["--world", *map(str, worlds)]
        yield Part(group, [*command, "--json"], rows.read)
