"""pkb-compile as a user meets it: its flags, outputs, report and refusals."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from pkb._tools import ROOT, bin_dir

EXAMPLES = ROOT / "examples"
AG_GEMM = EXAMPLES / "ag_gemm.mlir"

# Quick to compile, for the tests that are not about kernels.
SMALL = """\
module attributes {pkb.world_size = 2 : i32} {
  func.func @small(%x: tensor<8x16xf32>) -> tensor<16x16xf32> {
    %y = pkb.all_gather %x axis 0 : tensor<8x16xf32> -> tensor<16x16xf32>
    return %y : tensor<16x16xf32>
  }
}
"""

# MLIR 22's own parser crashes after it has reported this.
TYPO = """func.func @f(%x: tensor<2xf32>, %y: tensor<2x2xf32>) {
  %z = linalg.broadcast ins(%x : tensor<2xf32>) outs(%y : tensor<2x2xf32>) dimensions = [0 1]
}"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("small.mlir").write_text(SMALL)


def run(tool, *args, stdin=b""):
    command = [bin_dir() / tool, *args]
    return subprocess.run(command, input=stdin, capture_output=True, timeout=120, check=False)


def succeed(*args, tool="pkb-compile", stdin=b""):
    """Returns standard output. Standard error is silent, so nothing spilled."""
    done = run(tool, *args, stdin=stdin)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refuse(*args, stdin=b""):
    """Returns the one error of a compile that fails and changes no file."""
    before = snapshot()
    done = run("pkb-compile", *args, stdin=stdin)
    lines = done.stderr.decode(errors="replace").splitlines()
    errors = [line for line in lines if "error: " in line]
    assert (done.returncode, done.stdout, len(errors)) == (1, b"", 1), lines
    assert snapshot() == before
    return errors[0]


def report(*args):
    return json.loads(succeed(*args, "-o", os.devnull, "--report=-"))


def ptx(*args, stdin=b""):
    return succeed(*args, "--emit=ptx", stdin=stdin).decode()


class TestReport:
    # The least bytes are three quarters of the bf16 tensor, for each exchange.
    @pytest.mark.parametrize(
        ("example", "most_kernels", "kinds", "least_bytes"),
        [
            ("ag_gemm", 1, ["all_gather"], 768 * 384 * 2),
            ("gemm_rs", 1, ["reduce_scatter"], 768 * 512 * 2),
            ("gemm_ar", 1, ["all_reduce"], 2 * 768 * 512 * 2),
            ("tp_mlp", 3, ["all_gather", "reduce_scatter"], 2 * 768 * 256 * 2),
        ],
    )
    def test_examples_fuse(self, example, most_kernels, kinds, least_bytes):
        found = report(EXAMPLES / f"{example}.mlir")
        assert 1 <= len(found["kernels"]) <= most_kernels
        assert {"gemm", *kinds} <= {op for kernel in found["kernels"] for op in kernel["ops"]}
        assert [(c["kind"], c["transport"], c["fused"]) for c in found["collectives"]] == [
            (kind, "peer", True) for kind in kinds
        ]
        assert least_bytes <= found["link_bytes"] <= 1.05 * least_bytes

    def test_format(self):
        found = report("small.mlir")
        (kernel,), (collective,) = found.pop("kernels"), found.pop("collectives")
        assert f".entry {kernel.pop('name')}(" in ptx("small.mlir")
        assert kernel == {"ops": ["all_gather"]}
        assert collective.pop("reason")
        assert collective == {"kind": "all_gather", "transport": "peer", "fused": False}
        assert found.pop("workspace_bytes") >= 512
        assert found == {
            "status": "whole",
            "world_size": 2,
            "compiles": 1,
            "fallback_ops": [],
            "link_bytes": 512,
        }

    def test_no_fuse(self):
        found = report(AG_GEMM, "--no-fuse")
        assert [kernel["ops"] for kernel in found["kernels"]] == [["all_gather"], ["gemm"]]
        assert [collective["fused"] for collective in found["collectives"]] == [False]

    def test_nccl(self):
        found = report(AG_GEMM, "--transport=nccl")
        assert [collective["transport"] for collective in found["collectives"]] == ["nccl"]
        assert found["link_bytes"] == 768 * 384 * 2

    def test_explain(self):
        text = succeed(AG_GEMM, "--transport=peer", "--explain").decode()
        assert text.startswith("ag_gemm: 1 kernel on 4 ranks, peer transport\n")
        assert "all_gather is fused: " in text
        assert "receives at most 576.0 KiB" in text

    def test_explain_keeps_out_of_an_output(self):
        done = run("pkb-compile", "small.mlir", "--emit=ptx", "--explain")
        assert done.stdout.decode() == ptx("small.mlir")
        assert b"small: 1 kernel on 2 ranks" in done.stderr


class TestOutputs:
    def test_artifact_is_named_after_the_input(self):
        succeed("small.mlir")
        assert sorted(snapshot()) == [Path("small.mlir"), Path("small.pkb")]
        assert Path("small.pkb").read_bytes()[4:8] == b"PKBA"

    def test_same_bytes_every_time(self):
        assert succeed(AG_GEMM, "-o", "-") == succeed(AG_GEMM, "-o", "-")

    @pytest.mark.parametrize(
        ("flag", "variants"),
        [
            ("--transport=auto", 2),
            ("--transport=peer", 1),
            ("--transport=nccl", 1),
            ("--pace=9", 1),
        ],
    )
    def test_variants(self, flag, variants):
        assert succeed("small.mlir", flag, "-o", "-").count(b"\n.target sm_90a\n") == variants

    def test_writes_through_a_link(self):
        Path("link").symlink_to("file")
        succeed("small.mlir", "--emit=ptx", "-o", "link")
        assert Path("link").is_symlink()
        assert Path("file").read_text() == ptx("small.mlir")

    @pytest.mark.parametrize("folder", ["my models", "Größe 模型", "100%", "a'b\"c"])
    def test_folders_are_only_text(self, folder):
        Path(folder).mkdir()
        Path(folder, "g.mlir").write_text(SMALL)
        succeed(f"{folder}/g.mlir", "-o", f"{folder}/g.pkb")
        succeed(f"{folder}/g.pkb", "--device=sim", f"--outputs={folder}", tool="pkb-run")
        names = {"g.mlir", "g.pkb", "rank0.safetensors", "rank1.safetensors"}
        assert {path.name for path in Path(folder).iterdir()} == names

    def test_names_are_only_text(self):
        name = "a b;$(touch x)'é.mlir"
        Path(name).write_text(SMALL.replace("@small", r'@"no \22name\FF"'))
        assert report(name)["link_bytes"] == 512
        assert not Path("x").exists()

    def test_roundings_are_kept(self):
        graph = b"""
            func.func @f(%x: tensor<8x16xf32>, %y: tensor<8x16xf32>) -> tensor<8x16xf32> {
              %product = arith.mulf %x, %y : tensor<8x16xf32>
              %sum = arith.addf %product, %y : tensor<8x16xf32>
              %root = math.sqrt %sum : tensor<8x16xf32>
              return %root : tensor<8x16xf32>
            }"""
        # Without .rn, ptxas may fuse a product into a sum; .ftz flushes subnormals.
        found = set(re.findall(r"\b(?:fma|mul|add|sqrt)\S*\.f32", ptx("-", stdin=graph)))
        assert found == {"mul.rn.f32", "add.rn.f32", "sqrt.rn.f32"}


class TestInputs:
    def test_bytecode(self):
        succeed("small.mlir", "--emit-bytecode", "-o", "small.mlirbc", tool="pkb-opt")
        assert ptx("small.mlirbc") == ptx("small.mlir")

    def test_saved_on_windows(self):
        plain = ptx("small.mlir")
        Path("small.mlir").write_text(SMALL, encoding="utf-8-sig", newline="\r\n")
        assert ptx("small.mlir") == plain

    @pytest.mark.parametrize(
        ("name", "written"),
        [("grün", r"gr\303\274n"), ('"a"', "'a'"), ("a\\", r"a\\"), ("a\n;b", r"a\n;b")],
    )
    def test_instructions_carry_their_lines(self, name, written):
        path = Path("a b", name)
        path.parent.mkdir()
        path.write_text(SMALL)
        assert re.search(r"\.loc\t1 3 10\n", text := ptx(path))
        assert re.findall(r"\.file\t(.*)", text) == [f'1 "{written}"']

    def test_fused_graph_keeps_its_decisions(self):
        fused = succeed(AG_GEMM, "--pkb-fuse", "--mlir-print-debuginfo", tool="pkb-opt")
        assert ptx("-", stdin=fused) == ptx(AG_GEMM, "--plan=rules")
        edited = re.sub(rb"stages = \d+", b"stages = 2", fused)
        assert ptx("-", stdin=edited) != ptx("-", stdin=fused)

    def test_fused_graph_keeps_its_transport(self):
        succeed("small.mlir", "--pkb-fuse=transport=nccl", "-o", "fused.mlir", tool="pkb-opt")
        assert report("fused.mlir")["collectives"][0]["transport"] == "nccl"
        assert "already fused to send this via nccl" in refuse("fused.mlir", "--transport=peer")
        assert "already fused" in refuse("fused.mlir", "--no-fuse")


class TestRefusals:
    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            (["--target=sm_70"], "unknown target 'sm_70'"),
            (["--machine=abacus"], "abacus"),
            (["--pace=0"], "--pace must be a positive number"),
            (["--pace=nan"], "--pace must be a positive number"),
            (["--pace=9", "--transport=nccl"], "excludes --transport=nccl"),
            (["-o", "./small.mlir"], "would overwrite the input"),
            (["--report=small.mlir"], "would overwrite the input"),
            (["-o", "out", "--report=./out"], "both go to"),
            (["-o", "missing/out", "--report=report"], "cannot write 'missing/out'"),
            (["-o", ".", "--report=report"], "cannot write '.'"),
            (["-o", "/dev/full", "--report=report"], "'/dev/full': No space left on device"),
            (["--report=missing/report"], "cannot write 'missing/report'"),
        ],
    )
    def test_flags(self, flags, message):
        Path("small.pkb").write_text("an earlier artifact")
        assert message in refuse("small.mlir", *flags)

    @pytest.mark.parametrize(
        ("contents", "message"),
        [
            (b"", "expected a graph with a function, but 'bad' has none"),
            (b"func.func private @f()\nfunc.func private @g()", "must say which ranks run each"),
            (b"func.func private @f()", "body"),
            (SMALL[:150].encode(), "bad:3:"),
            (SMALL.encode("utf-16"), "'bad' is neither UTF-8 text nor MLIR bytecode"),
            (SMALL.replace("axis 0", "axis 0 groups [[1], [1]]").encode(), "in two groups"),
            (SMALL.replace("f32", "f128").encode(), "f128"),
            (SMALL.replace("all_gather", "all_to_none").encode(), "'pkb.all_to_none' is unknown"),
            (TYPO.encode(), "bad:2:"),
            (b"func.func @f(%x: i32) -> i32 { return %x : i32 }", "i32"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_graphs(self, contents, message):
        Path("bad").write_bytes(contents)
        assert message in refuse("bad", "--report=report")

    def test_missing_file(self):
        assert refuse("no.mlir") == (
            "pkb-compile: error: cannot read 'no.mlir': No such file or directory"
        )

    def test_standard_input_without_an_output(self):
        assert "needs -o" in refuse("-", stdin=SMALL.encode())

    def test_truncated_bytecode(self):
        bytecode = succeed("small.mlir", "--emit-bytecode", tool="pkb-opt")
        for size in range(4, len(bytecode), 23):
            Path("cut.mlirbc").write_bytes(bytecode[:size])
            assert "cut.mlirbc" in refuse("cut.mlirbc")

    def test_artifact_as_input(self):
        succeed("small.mlir")
        assert "is a compiled artifact" in refuse("small.pkb", "-o", "again.pkb")


class TestToolkit:
    @pytest.fixture
    def mock_ptxas(self, tmp_path, monkeypatch):
        """Points CUDA_HOME at an empty libdevice and a ptxas that prints `log`."""

        def install(log, status):
            home = tmp_path / "a toolkit"
            ptxas, libdevice = home / "bin/ptxas", home / "nvvm/libdevice/libdevice.10.bc"
            for path in (ptxas, libdevice):
                path.parent.mkdir(parents=True)
                path.touch(0o755)
            ptxas.write_text(
                f'#!/bin/sh\ncat >&2 <<"END"\n{log}\nEND\n'
                f'for output; do :; done\necho cubin >"$output"\nexit {status}\n'
            )
            monkeypatch.setenv("CUDA_HOME", str(home))

        return install

    def test_lost_speed_is_a_warning(self, mock_ptxas):
        mock_ptxas(
            "ptxas info    : Used 32 registers\n"
            "ptxas info    : (C7508) Potential Performance Loss: 'setmaxnreg' ignored\n"
            "ptxas warning : Registers are spilled to local memory in function 'k'",
            status=0,
        )
        done = run("pkb-compile", "small.mlir", "--transport=peer")
        assert done.returncode == 0
        assert done.stderr.decode().splitlines() == [
            "pkb-compile: warning: ptxas: (C7508) Potential Performance Loss: 'setmaxnreg' ignored",
            "pkb-compile: warning: ptxas: Registers are spilled to local memory in function 'k'",
        ]

    def test_small_spills_matter_only_beside_the_tensor_cores(self, mock_ptxas):
        gemm = re.search(r"\.entry (\w+)", ptx(AG_GEMM))[1]
        spills = [
            f"Registers are spilled to local memory in function '{name}', {size} bytes spill stores"
            for name, size in [("map", 8), ("map", 600), (gemm, 8)]
        ]
        mock_ptxas("\n".join(f"ptxas warning : {spill}" for spill in spills), status=0)
        done = run("pkb-compile", AG_GEMM, "--emit=ptx")
        assert done.stderr.decode().splitlines() == [
            f"pkb-compile: warning: ptxas: {spill}" for spill in spills[1:]
        ]

    def test_failure(self, mock_ptxas):
        mock_ptxas("ptxas fatal   : Unsupported .version 8.7", status=255)
        assert "Unsupported .version 8.7" in refuse("small.mlir")
