"""`cmake --install`, and what a build says when it lacks something."""

import os

import pytest

from pkb._launch import find_gpus
from pkb._tools import ROOT

from .commands import run


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The folder of examples/c, built against an installation that has since been moved."""
    scratch = tmp_path_factory.mktemp("cmake")
    run("cmake", "--install", ROOT / "build", "--prefix", scratch / "first")
    prefix, build = (scratch / "first").rename(scratch / "a prefix"), scratch / "build"
    run("cmake", "-S", ROOT / "examples/c", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    return build


def test_example_builds_its_artifact(example):
    said = run(example.parent / "a prefix/bin/pkb-run", example / "sum.pkb", "--check")
    assert "meets the accuracy rule" in said


def test_example_says_that_it_needs_a_driver(example, tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    hidden = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    assert "no CUDA driver" in run(example / "sum", example / "sum.pkb", status=1, env=hidden)


@pytest.mark.gpu
def test_example_sums(example):
    if not find_gpus():
        pytest.skip("needs a GPU")
    assert run(example / "sum", example / "sum.pkb").splitlines() == [
        f"rank {rank}: 1 5 13 ... {1023**2 + 1024**2}" for rank in range(2)
    ]


def test_build_without_mlir_says_what_to_install(tmp_path):
    said = run(
        "cmake", "-S", ROOT, "-B", tmp_path, "-DCMAKE_DISABLE_FIND_PACKAGE_MLIR=ON", status=1
    )
    assert "needs MLIR 22" in said
    assert "libmlir-22-dev" in said
