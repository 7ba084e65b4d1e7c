"""Finds the built tools and libraries, and runs the compiler."""

import importlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import pkb

# The folder that `pkb` is imported from, and the checkout or bundle that holds it.
PACKAGE_PARENT = Path(__file__).resolve().parents[1]
ROOT = PACKAGE_PARENT.parent

_COMPILE_SECONDS = 120


class CompileError(Exception):
    """The compiler refused a graph, or could not be run."""


@dataclass(frozen=True)
class Artifact:
    """A .pkb file, with what `--report` said of it."""

    path: Path
    report: dict[str, Any]


def import_example(name: str) -> ModuleType:
    with mock.patch("sys.path", [str(ROOT / "examples"), *sys.path]):
        return importlib.import_module(name)


def bin_dir() -> Path:
    """The tools that pip installed with the package, or else those of the checkout or bundle."""
    # An editable installation spreads the package over two folders.
    installed = (Path(folder, "_native", "bin") for folder in pkb.__path__)
    default = next(filter(Path.is_dir, installed), ROOT / "build" / "bin")
    return Path(os.environ.get("PKB_BIN_DIR", default)).resolve()


def lib_dir() -> Path:
    return bin_dir().parent / "lib"


def compile_graph(
    graph: str, output: Path, flags: Sequence[str] = (), command: Sequence[str] = ()
) -> Artifact:
    """Compiles the text `graph` into `output`, and leaves the text and the report beside it.

    `command` stands in for pkb-compile, and finds the built tools first on its PATH.
    """
    source, report = output.with_suffix(".mlir"), output.with_suffix(".json")
    source.write_text(graph)
    program = command or [str(bin_dir() / "pkb-compile")]
    try:
        done = subprocess.run(
            [*program, str(source), "-o", str(output), f"--report={report}", *flags],
            env={**os.environ, "PATH": os.pathsep.join([str(bin_dir()), *os.get_exec_path()])},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_COMPILE_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CompileError(str(error)) from error
    if done.returncode != 0:
        raise CompileError(done.stderr.strip() or f"the compiler ended with {done.returncode}")
    return Artifact(output, json.loads(report.read_text()))
