"""What tools/bench does without a GPU: its cases, its arithmetic and its refusals."""

import math
import os
import subprocess
import sys

import pytest

from pkb._bench import rows
from pkb._bench.cases import Case, Tickets, list_cases
from pkb._bench.experts import list_sizes
from pkb._tools import ROOT


def make_row(group="overlap", ours=100.0, peer=200.0, **fields):
    return {
        "group": group,
        "case": "ag_gemm 8x8x8",
        "world": 2,
        "ours_us": ours,
        "variants_us": {},
        "peers_us": {"slow": 1000.0, "best": peer},
        "floor_us": 100.0,
        "transfer_us": 100.0,
        "problems": {},
    } | fields


@pytest.mark.parametrize(
    ("kind", "shapes"),
    [
        ("ag_gemm", [(2048, 4096), (3584, 4096)]),
        ("gemm_rs", [(8192, 3584), (4096, 3584)]),
        ("gemm_ar", [(8192, 3584), (4096, 3584)]),
    ],
)
def test_overlap_cases_are_the_layers_of_one_mlp(kind, shapes):
    graph = Case("overlap", kind, 4, (8192, 4096, 14336)).graph()
    assert [argument.shape for argument in graph.arguments.values()] == shapes


def test_mean_is_geometric_over_the_best_peers_of_right_rows():
    wrong = make_row(ours=1.0, problems={"ours": "wrong"})
    [line] = rows.summarize([make_row(peer=200.0), make_row(peer=800.0), wrong])
    assert line.endswith(
        "2 of 3 rows count: geometric mean 4.000x, least 2.000x (ag_gemm 8x8x8, W=2)"
    )


def test_norms_are_also_measured_against_the_floor():
    cases = {"rms_norm 2x4 f16": 100.0, "rms_norm 8x4 f16": 400.0}
    measured = [make_row("norm_forward", ours, case=case) for case, ours in cases.items()]
    speed_up, floor, *_ = rows.summarize(measured)
    assert speed_up.endswith("geometric mean 1.000x, least 0.500x (rms_norm 8x4 f16, W=2)")
    assert floor.endswith("geometric mean 2.000x, most 4.000x (rms_norm 8x4 f16, W=2)")


def test_norm_groups_have_every_shape_kind_and_type():
    cases = set(list_cases("norm_backward", None, None, None, []))
    assert len(cases) == 37 * 2 * 3
    assert {(128, 2097152), (32768, 8192), (802816, 64)} <= {case.sizes for case in cases}


def test_collectives_are_sized_by_their_whole_tensor():
    cases = list(list_cases("collective", None, None, None, []))
    assert len(cases) == 5 * 3 * 3
    for case in cases:
        graph = case.graph()
        largest = max(math.prod(v.shape) for v in (graph.arguments["x"], graph.results["y"]))
        assert 2 * largest in (16 << 10, 2 << 20, 64 << 20)


@pytest.mark.parametrize(("groups", "rows"), [(8, 16384), (64, 8192), (3, 7)])
def test_skewed_groups_hold_the_same_rows(groups, rows):
    even, skewed = (list_sizes(groups, rows, is_skewed) for is_skewed in (False, True))
    assert sum(even) == sum(skewed) == rows
    assert skewed.count(0) >= groups // 4
    assert skewed[0] > 2 * rows / groups


def test_each_ticket_is_claimed_once(tmp_path):
    Tickets(tmp_path).issue(2)
    assert [Tickets(tmp_path).claim(index) for index in (1, 1, 0, 2)] == [True, False, True, False]


def test_paced_rows_count_only_if_the_pace_held():
    assert rows.find_objection(make_row("paced", ours=100.0, peer=229.0)) is None
    assert "2.3 times the floor" in rows.find_objection(make_row("paced", peer=231.0))
    assert "paced transfer" in rows.find_objection(make_row("paced", ours=99.0))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gemm"], "no GPU"),
        (["gemm", "--case", "conv"], "no case matches"),
        (["norm_forward", "--shape", "2x3x4"], "has 2 sizes"),
        (["overlap", "--world", "3"], "does not divide among 3 ranks"),
    ],
)
def test_refusals(tmp_path, arguments, cause):
    done = subprocess.run(
        [sys.executable, ROOT / "tools" / "bench", *arguments, "--json", tmp_path / "rows.json"],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    [diagnostic] = done.stderr.splitlines()
    assert done.returncode == 1
    assert cause in diagnostic
    assert not list(tmp_path.iterdir())
