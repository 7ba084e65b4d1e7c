"""Series of calls, with a process for each rank. The scenarios are in ranks/."""

import fcntl
import os
from pathlib import Path

import pytest

from pkb._launch import NCCL_LIBRARY_VARIABLE, LaunchError, run_ranks

pytestmark = pytest.mark.gpu

SCRIPT = Path(__file__).parent / "ranks" / "scenarios.py"
BETWEEN_RANKS = [
    *("calls.kept_results", "calls.guard_bytes", "calls.graph_replay", "calls.signal_reuse"),
    *("inputs.misaligned", "inputs.special_values", "inputs.bad_take", "inputs.bad_put"),
]
SCENARIOS = {
    ("peer", 3): BETWEEN_RANKS,
    ("nccl", 2): BETWEEN_RANKS,
    ("mixed", 4): [*BETWEEN_RANKS, "calls.absent_rank"],
    ("peer", 1): ["norms.large_mean", "norms.past_32_bits", "experts.past_32_bits"],
    ("peer", 4): ["soak.million_calls"],
}


def launch(folder, transport, world):
    """Runs all scenarios in one set of processes, because starting it takes longest."""
    folder.mkdir()
    arguments = [str(SCRIPT), str(folder), transport, *SCENARIOS[transport, world]]
    nccl = os.environ.get(NCCL_LIBRARY_VARIABLE)
    try:
        run_ranks(world, arguments, timeout_seconds=240, nccl=nccl)
    except LaunchError as error:
        (folder / "error").write_text(str(error))


@pytest.mark.parametrize(
    ("transport", "world", "scenario"),
    [(*launched, scenario) for launched, scenarios in SCENARIOS.items() for scenario in scenarios],
)
def test_scenario(tmp_path_factory, transport, world, scenario):
    # The workers of pytest-xdist share the outcomes, and run one MPS daemon at a time.
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent
    folder = shared / f"calls-{transport}-{world}"
    with (shared / "calls.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            launch(folder, transport, world)

    for rank in range(world):
        outcome = folder / f"{scenario}.{rank}"
        if not outcome.exists():
            pytest.fail(f"did not finish: {(folder / 'error').read_text()}", pytrace=False)
        if outcome.read_text() != "passed":
            pytest.fail(f"rank {rank}: {outcome.read_text()}", pytrace=False)
    if scenario == SCENARIOS[transport, world][-1]:
        assert not (folder / "error").exists(), (folder / "error").read_text()
