"""The first seeds of tools/fuzz, and the generator itself."""

import subprocess

import pytest

from pkb._fuzz import batches, cli, trial
from pkb._fuzz.generator import generate
from pkb._scalars import BITS
from pkb._tools import bin_dir

SEEDS = range(200)
FEATURES = {
    "pkb.": "all_gather reduce_scatter all_reduce all_to_all broadcast reduce scatter gather"
    " permute send_to receive_from barrier rank gemm layer_norm rms_norm layer_norm_backward"
    " rms_norm_backward iota take put cumsum sort top_k grouped_gemm ragged_all_to_all"
    " attention attention_backward",
    "tensor.": "collapse_shape expand_shape reshape extract_slice insert_slice concat pad splat",
    "linalg.": "broadcast transpose fill reduce softmax conv_1d_ncw_fcw conv_2d_nchw_fchw",
    "by ": "sum mean product min max",
    "W=": "1 2 3 4 5 6 7 8",
    "functions=": "1 2 3",
    "": " ".join([*BITS, "sizes"]),
}


def test_in_the_simulator():
    assert cli.main([f"{SEEDS.start}:{SEEDS.stop}"]) == 0


def test_down_to_cubins():
    assert cli.main(["0:10", "--device=none"]) == 0


@pytest.mark.gpu
def test_on_a_gpu():
    assert cli.main(["0:32", "--device=cuda", "--shrink=0"]) == 0


def test_batches_name_the_graphs_that_fail(monkeypatch, capsys):
    """The simulator stands in for a GPU, and refuses to delay a rank that a world lacks."""
    monkeypatch.setattr(trial, "machine_flags", lambda world: [])
    monkeypatch.setattr(batches, "_PROCESSES_ON_A_GPU", 1)
    monkeypatch.setattr(batches, "CUDA_FLAGS", ["--device=sim", "--check", "--sim-late-rank=1"])
    small = [s for s in map(generate, SEEDS) if len(s.steps) < 4]
    alone, _, _ = seeds = [next(s.seed for s in small if s.module.world == w) for w in (1, 2, 3)]
    assert cli.main([*map(str, seeds), "--device=cuda", "--shrink=0"]) == 1
    printed = capsys.readouterr().out
    assert f"seed {alone} failed: --sim-late-rank must be" in printed
    assert "2 of 3 graphs passed" in printed


def test_seeds_cover_the_graph_level():
    wanted = {prefix + name for prefix, names in FEATURES.items() for name in names.split()}
    assert not wanted - cli.count_features(map(generate, SEEDS)).keys()


def test_a_seed_names_one_graph():
    assert str(generate(5).module) == str(generate(5).module) != str(generate(6).module)


def test_any_steps_make_a_valid_graph():
    parts = [generate(seed, range(first, 30, 3)) for seed in SEEDS for first in (0, 1)]
    text = "// -----\n".join(str(part.module) for part in parts)
    command = [bin_dir() / "pkb-opt", "--split-input-file", "--pkb-check-support"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


def test_failure_shrinks_to_the_step_at_fault(monkeypatch, capsys):
    def refuse_softmax(command, folder, sample):
        is_bad = "linalg.softmax" in (folder / trial.GRAPH_FILE).read_text()
        return "graph.mlir:7:3: error: no softmax" if is_bad else None

    monkeypatch.setattr(trial, "execute", refuse_softmax)
    whole = next(s for s in map(generate, SEEDS) if "softmax" in str(s.module) and len(s.steps) > 9)
    assert cli.main([str(whole.seed), "--device=none"]) == 1

    printed = capsys.readouterr().out
    [step] = printed.split(" --steps ")[1].splitlines()[0].split()
    small = str(generate(whole.seed, [int(step)]).module)
    assert "linalg.softmax" in small
    assert small in printed
