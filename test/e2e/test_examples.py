"""What the examples say of themselves. test_simulator.py checks their results."""

import pytest

from pkb._tools import ROOT


def report_on(runner, example, transport="peer"):
    path = ROOT / "examples" / f"{example}.mlir"
    return runner.compile(path, f"--transport={transport}").report


@pytest.mark.parametrize(
    ("example", "most_kernels", "kinds"),
    [
        ("allreduce_rmsnorm", 1, ["all_reduce"]),
        ("layer_norm_backward", 2, ["all_reduce", "all_reduce"]),
        ("sharded_adam", 2, ["reduce_scatter", "all_gather"]),
        ("ulysses", 1, ["all_to_all", "all_to_all"]),
    ],
)
def test_every_collective_is_fused(runner, example, most_kernels, kinds):
    report = report_on(runner, example)
    assert len(report["kernels"]) <= most_kernels
    assert [(c["kind"], c["fused"]) for c in report["collectives"]] == [(k, True) for k in kinds]


def test_the_grouped_mlp_takes_two_kernels(runner):
    assert len(report_on(runner, "grouped_mlp")["kernels"]) == 2


def test_residual_is_added_between_the_halves_of_its_all_reduce(runner):
    [all_reduce] = report_on(runner, "allreduce_rmsnorm")["collectives"]
    assert "between them; read by rms_norm" in all_reduce["reason"]


def test_weight_gradients_share_an_exchange(runner):
    first, second = report_on(runner, "layer_norm_backward")["collectives"]
    assert "share an exchange" in first["reason"]
    assert "share an exchange" in second["reason"]


def test_halo_moves_only_its_rows(runner):
    report = report_on(runner, "halo")
    assert len(report["kernels"]) == 1
    assert report["link_bytes"] == 2 * 256 * 4
