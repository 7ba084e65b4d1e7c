"""Runs pkb-run, with NumPy arrays for its inputs and outputs."""

import itertools
import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import deserialize
from safetensors.numpy import save_file

from pkb._graphs import Module
from pkb._tools import ROOT, bin_dir, compile_graph

PKB_RUN = str(bin_dir() / "pkb-run")
EXAMPLES = sorted((ROOT / "examples").glob("*.mlir"))
DTYPES = {
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "i1": np.bool_,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
}
# No maths works on this type, so the tests that try every one leave it out.
SCALE_DTYPES = {"f8E8M0FNU": ml_dtypes.float8_e8m0fnu}
CHECK_PASSED = "Every result meets the accuracy rule"
# The simulator multiplies many times slower under the sanitizers.
SECONDS_TO_RUN = 1200 if "ASAN_OPTIONS" in os.environ else 240


def load_file(path):
    """Unlike safetensors' own, this knows the 8-bit floats."""
    irregular = {"F8_E4M3": "f8E4M3FN", "F8_E5M2": "f8E5M2", "F8_E8M0": "f8E8M0FNU", "BOOL": "i1"}
    tensors = {}
    for name, entry in sorted(deserialize(path.read_bytes())):
        dtype = (DTYPES | SCALE_DTYPES)[irregular.get(entry["dtype"], entry["dtype"].lower())]
        tensors[name] = np.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    return tensors


def read_outputs(folder):
    """Returns a dict of arrays for each rank."""
    count = len(list(folder.iterdir()))
    assert count > 0
    return [load_file(folder / f"rank{rank}.safetensors") for rank in range(count)]


def random_array(rng, shape, dtype):
    """Floats are normal, and integers take any value of their type."""
    if dtype == "i1":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.startswith("i"):
        info = np.iinfo(DTYPES[dtype])
        return rng.integers(info.min, info.max, shape, info.dtype, endpoint=True)
    return rng.standard_normal(shape).astype(DTYPES[dtype])


def random_inputs(graph, seed=0):
    """Returns a dict of arrays for each rank of a Graph or a Module."""
    rng = np.random.default_rng(seed)
    shared, ranks = {}, []
    for rank in range(graph.world):
        g = graph.function_of(rank) if isinstance(graph, Module) else graph
        own = {name: random_array(rng, x.shape, x.dtype) for name, x in g.arguments.items()}
        ranks.append(own | {name: shared.setdefault((g, name), own[name]) for name in g.replicated})
    return ranks


def bits(array):
    return array.view(f"u{array.itemsize}")


def assert_same_bits(actual, expected):
    for rank, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert ours.keys() == theirs.keys()
        for name in ours:
            np.testing.assert_array_equal(
                bits(ours[name]), bits(theirs[name]), f"{name} on rank {rank}", strict=True
            )


class Runner:
    """Keeps its files in `folder`. A program is a Graph, its text, or the path of a file."""

    def __init__(self, folder):
        self.folder = folder
        self._numbers = itertools.count()

    def new_path(self, stem, suffix=""):
        return self.folder / f"{stem}{next(self._numbers)}{suffix}"

    def path_of(self, program):
        if isinstance(program, Path):
            return program
        path = self.new_path("graph", ".mlir")
        path.write_text(str(program))
        return path

    def compile(self, program, *flags):
        text = self.path_of(program).read_text()
        return compile_graph(text, self.new_path("program", ".pkb"), flags)

    def fuse(self, program, options=""):
        """Returns the text of the fused graph."""
        command = [bin_dir() / "pkb-opt", self.path_of(program), f"--pkb-fuse={options}"]
        return subprocess.check_output(command, text=True)

    def write_inputs(self, ranks):
        folder = self.new_path("inputs")
        folder.mkdir()
        for rank, tensors in enumerate(ranks):
            # It would write the storage of a transposed array as it lies.
            tensors = {name: np.asarray(x, order="C") for name, x in tensors.items()}
            save_file(tensors, folder / f"rank{rank}.safetensors")
        return folder

    def invoke(self, program, *flags, device="sim", inputs=None, env=None):
        command = [PKB_RUN, self.path_of(program), f"--device={device}", *flags]
        if inputs is not None:
            folder = inputs if isinstance(inputs, Path) else self.write_inputs(inputs)
            command.append(f"--inputs={folder}")
        return subprocess.run(
            command,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            timeout=SECONDS_TO_RUN,
        )

    def run(self, program, *flags, **options):
        """Expects success, and returns the results of each rank."""
        outputs = self.new_path("outputs")
        done = self.invoke(program, *flags, f"--outputs={outputs}", **options)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        assert (CHECK_PASSED in done.stdout) == ("--check" in flags)
        return read_outputs(outputs)

    def refuse(self, program, *flags, **options):
        """Expects one diagnostic, exit status 1 and no output, and returns the diagnostic."""
        outputs = self.new_path("outputs")
        done = self.invoke(program, *flags, f"--outputs={outputs}", **options)
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
        assert done.stderr.count("error: ") == 1, done.stderr
        assert not outputs.exists()
        return done.stderr
