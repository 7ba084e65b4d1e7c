"""The wheel, installed in an environment that borrows only PyTorch and NumPy from this one."""

import importlib.util
import os
import re
import shutil
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

from pkb._tools import ROOT

from .commands import run

GRAPH = ROOT / "examples/c/sum.mlir"
PIP = sys.executable, "-m", "pip", "--disable-pip-version-check"


@dataclass
class Environment:
    root: Path

    @property
    def packages(self):
        return Path(sysconfig.get_path("platlib", vars={"platbase": self.root}))

    def run(self, *command, status=0, **variables):
        """Runs a command of this environment, with no variable that leads to the checkout."""
        path = os.pathsep.join([str(self.root / "bin"), os.defpath])
        env = {"PATH": path, "HOME": str(self.root), "GLOO_SOCKET_IFNAME": "lo", **variables}
        return run(*command, status=status, cwd=self.root, env=env)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """ccache has the objects from `make`, so this does little more than link."""
    folder = tmp_path_factory.mktemp("wheel")
    run(*PIP, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, ROOT)
    [wheel] = folder.iterdir()
    return wheel


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("an environment"))
    venv.create(environment.root, symlinks=True)
    run(*PIP, "--python", environment.root / "bin/python", "install", "--no-deps", wheel)
    (environment.packages / "borrowed.pth").write_text(sysconfig.get_path("platlib"))
    return environment


def test_is_small_and_for_every_python(wheel):
    assert re.fullmatch(r"pkb-[\d.]+-py3-none-linux_\w+\.whl", wheel.name)
    assert wheel.stat().st_size < 40e6


def test_needs_only_the_c_and_cxx_libraries(environment):
    native = environment.packages / "pkb/_native"
    found = re.findall(r"(\S+)\.so\S* => (.*) \(", run("ldd", native / "bin/pkb-run"))
    others = {name for name, path in found if not path.startswith(str(native))}
    assert others <= {"libc", "libm", "libgcc_s", "libstdc++"}
    assert "libpkb-compiler" in dict(found)


def test_tools_are_on_the_path(environment):
    assert "pkb.kernel" in environment.run("pkb-opt", "--pkb-fuse", GRAPH)
    assert "meets the accuracy rule" in environment.run("pkb-run", GRAPH, "--check", "--device=sim")
    assert "missing.mlir" in environment.run("pkb-compile", "missing.mlir", status=1)


def test_import_leaves_pytorch_alone(environment):
    script = "import pkb, sys; print('torch' in sys.modules, pkb.__path__[0])"
    assert environment.run("python", "-c", script) == f"False {environment.packages / 'pkb'}\n"


def test_the_readmes_example_runs(environment):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    (environment.root / "mlp.py").write_text(code)
    meeting = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    torchrun = "python", "-m", "torch.distributed.run", "--nproc-per-node=2", *meeting
    printed = environment.run(*torchrun, "mlp.py")
    assert printed.count("whole") == printed.count("[True, True]") == 2


class TestToolkit:
    @staticmethod
    def mock(home, version):
        """Makes a toolkit whose ptxas fails, so that the error names it."""
        files = {
            "bin/ptxas": "#!/bin/sh\nexit 1\n",
            "nvvm/libdevice/libdevice.10.bc": "",
            "include/cuda.h": f"#define CUDA_VERSION {version}\n",
        }
        for name, text in files.items():
            (home / name).parent.mkdir(parents=True)
            (home / name).write_text(text)
        (home / "bin/ptxas").chmod(0o755)
        return home

    @pytest.fixture
    def nvidia(self, environment):
        yield self.mock(environment.packages / "nvidia/cu13", 13000)
        shutil.rmtree(environment.packages / "nvidia")

    def test_nvidias_packages_are_found(self, environment, nvidia):
        assert f"{nvidia}/bin/ptxas failed" in environment.run("pkb-compile", GRAPH, status=1)

    @pytest.mark.parametrize(("version", "chosen"), [(12080, True), (12060, False)])
    def test_cuda_home_comes_first_unless_old(self, environment, nvidia, tmp_path, version, chosen):
        home = self.mock(tmp_path, version)
        said = environment.run("pkb-compile", GRAPH, status=1, CUDA_HOME=str(home))
        assert f"{home if chosen else nvidia}/bin/ptxas failed" in said

    def test_tritons_ptxas_reads_our_ptx(self, environment):
        if not (triton := importlib.util.find_spec("triton")):
            pytest.skip("needs a PyTorch for CUDA")
        home = Path(triton.origin).parent / "backends/nvidia"
        assert (home / "bin/ptxas").is_file()
        assert (home / "lib/libdevice.10.bc").is_file()
        environment.run("pkb-compile", ROOT / "examples/tp_mlp.mlir", CUDA_HOME=str(home))
        assert (environment.root / "tp_mlp.pkb").stat().st_size
