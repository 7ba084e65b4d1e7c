"""What users of earlier versions stored and wrote. No file in test/compatibility may change."""

import subprocess

import pytest
from harness import assert_same_bits

from pkb._tools import ROOT, bin_dir, lib_dir

STORED = ROOT / "test/compatibility"


@pytest.mark.parametrize("version", [1, 2, 3])
def test_artifact(runner, device, version):
    runner.run(STORED / f"version{version}.pkb", "--check", device=device)


@pytest.mark.parametrize("version", [1, 3])
def test_graph_as_text_and_as_bytecode(runner, version):
    text, bytecode = (STORED / f"version{version}.{kind}" for kind in ("txt", "mlirbc"))
    assert_same_bits(runner.run(bytecode, "--check"), runner.run(text))


def test_flags(tmp_path):
    for line in (STORED / "commands.txt").read_text().splitlines():
        tool, *flags = line.replace("GRAPH", "version1.txt").split()
        flags = [STORED / flag if flag.startswith("version") else flag for flag in flags]
        subprocess.run([bin_dir() / tool, *flags], cwd=tmp_path, check=True)
    assert {path.name for path in tmp_path.iterdir()} == {"a.pkb", "a.ptx", "a.json", "out"}


@pytest.mark.gpu
def test_c_program(tmp_path):
    """The runtime's tests also run it, against their stand-in for the driver."""
    program, paths = tmp_path / "program", [f"-I{ROOT}/runtime/include", f"-L{lib_dir()}"]
    libraries = f"-Wl,-rpath,{lib_dir()}", "-lpkb_runtime"
    subprocess.run(["cc", STORED / "program.c", "-o", program, *paths, *libraries], check=True)
    printed = subprocess.check_output([program, STORED / "version3.pkb"], text=True)
    assert printed.splitlines()[-2:] == [f"rank {rank} has the total 3" for rank in (0, 1)]
