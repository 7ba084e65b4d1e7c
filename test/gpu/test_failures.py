"""A fault costs a rank one deadline, and gives an error that names the cause and the rank.

The ranks then make a new group, and check its results. ranks/failures.py has the faults.
"""

import json
import re
from pathlib import Path

import pytest

from pkb import _graphs
from pkb._launch import machine_flags, run_ranks
from pkb._tools import compile_graph

pytestmark = pytest.mark.gpu

SCRIPT = Path(__file__).parent / "ranks" / "failures.py"
DEADLINE_SECONDS = 5
MOST_SECONDS = DEADLINE_SECONDS + 2
GRAPHS = {
    "usual": _graphs.gemm_ar(2, 1024, 512, 256),
    "other": _graphs.gemm_ar(2, 768, 512, 256),
    # It sends the same messages as the usual one.
    "twin": _graphs.gemm_ar(2, 1024, 512, 384),
    # Its workspace takes 192 GiB or more. Filling a GPU instead would fail the tests beside this.
    "huge": _graphs.collective("all_gather", 2, (3 << 16, 1 << 17), "f64"),
}


@pytest.fixture(params=["peer", "nccl"])
def transport(request):
    return request.param


@pytest.fixture
def play(tmp_path, transport):
    def play(*fault, programs=("usual",)):
        """Returns what each rank saw."""
        for name in programs:
            flags = [f"--transport={transport}", *machine_flags(2)]
            compile_graph(str(GRAPHS[name]), tmp_path / f"{name}.pkb", flags)
        arguments = [SCRIPT, tmp_path, transport, DEADLINE_SECONDS, *fault]
        # Under MPS, a client that dies can take the others with it.
        run_ranks(2, list(map(str, arguments)), timeout_seconds=120, mps=False)
        ranks = [json.loads((tmp_path / f"seen.{rank}").read_text()) for rank in range(2)]
        for seen in ranks:
            assert seen["calls_again"] == 3
            assert max(seen.get("seconds", 0), seen.get("seconds_to_end", 0)) < MOST_SECONDS
        return ranks

    return play


def assert_timed_out(seen, absent, where):
    assert re.search(f"timed out after 5 s waiting for rank {absent} .*{where}", seen["error"])
    assert seen["seconds"] > DEADLINE_SECONDS - 1


def assert_lost(seen, absent):
    """The rank may hear of it before its deadline: from NCCL, or from the peer that gave up."""
    own = 1 - absent
    causes = (
        f"rank {own} timed out .* waiting for rank {absent}",
        f"rank {own} abandoned .* because rank {absent} timed out",
        f"rank {absent}.*NCCL failed|NCCL failed.*rank {absent}",
    )
    assert re.search("|".join(causes), seen["error"]), seen["error"]


def assert_call_failed(seen):
    assert seen["all_nan"] or not seen["is_enqueued"]
    assert seen["later_error"] == seen["error"]
    assert seen["later_seconds"] < 0.5


@pytest.mark.parametrize("point", ["set-up", "load", "call_3"])
def test_a_rank_that_dies_is_named_and_can_be_replaced(play, transport, point):
    seen, _ = play("dies", point)
    assert_lost(seen, absent=1)
    if point == "call_3":
        assert_call_failed(seen)
        if transport == "peer":
            assert_timed_out(seen, 1, "all_reduce")


@pytest.mark.parametrize(
    ("point", "where"),
    [("set-up", "set-up"), ("load", "load"), ("call_1", "all_reduce"), ("call_3", "all_reduce")],
)
def test_a_rank_that_stalls_is_named_and_fails_when_it_comes(play, point, where):
    punctual, late = play("stalls", point)
    assert_timed_out(punctual, 1, where)
    assert_lost(late, absent=0)
    if point.startswith("call"):
        assert punctual["is_enqueued"]
        assert_call_failed(punctual)
        assert_call_failed(late)


def test_ranks_that_load_different_programs_see_both(play):
    for seen in play("loads_another_program", programs=("usual", "other")):
        assert re.search("disagree: rank 0 has .*1024x128.* rank 1 has .*768x128", seen["error"])


def test_ranks_that_call_different_programs_give_up(play, transport):
    for rank, seen in enumerate(play("calls_another_program", programs=("usual", "twin"))):
        if transport == "peer":
            assert_lost(seen, absent=1 - rank)
            assert_call_failed(seen)
        else:
            assert f"rank {rank} and rank {1 - rank} have called different" in seen["error"]
            assert seen["later_error"] == seen["error"]


def test_a_load_without_memory_fails_on_all_and_leaves_the_group_usable(play):
    for seen in play("lacks_memory", programs=("usual", "other", "huge")):
        assert re.search(r"rank 0: cannot allocate \d+ bytes .*CUDA error 2\)", seen["error"])


def test_ctrl_c_ends_a_rank_and_its_peer_names_it(play):
    seen, interrupted = play("is_interrupted")
    assert_timed_out(seen, 1, "all_reduce")
    assert_call_failed(seen)
    assert "seconds_to_end" in interrupted
