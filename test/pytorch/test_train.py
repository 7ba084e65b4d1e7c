"""examples/train_tp.py, against the same training in eager PyTorch."""

import os
import re
import runpy
import subprocess
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

import pkb
from pkb._tools import PACKAGE_PARENT, ROOT

from . import harness

EXAMPLE = ROOT / "examples" / "train_tp.py"


def train(*flags):
    """Returns the losses, the reports, and the number of collectives that PyTorch ran."""
    example = runpy.run_path(str(EXAMPLE))
    # A group apart from the default one, which carries the simulator's tensors.
    mesh = DeviceMesh.from_group(dist.new_group(), harness.device().type)
    count_collectives = mesh.get_group()._get_sequence_number_for_group
    torch.compiler.reset()
    reports, collectives = len(pkb.reports()), count_collectives()
    losses = torch.tensor(list(example["train"](example["parse"](flags), mesh)))
    pkb.check()
    return losses, pkb.reports()[reports:], count_collectives() - collectives


def test_loss_follows_eager_with_every_collective_ours(ranks):
    pool = ranks(4 if ranks.device_type == "cuda" else 2)
    [(narrow, _, in_eager), *_] = pool.run(train, "--eager")
    [(wide, _, _), *_] = pool.run(train, "--eager", "--dtype=float32")
    assert len(narrow) == 100
    assert narrow[-10:].mean() < narrow[:10].mean() / 2
    assert in_eager >= 100 * 10

    for losses, reports, in_pytorch in pool.run(train):
        assert (losses - narrow).abs().max() <= (wide - narrow).abs().max()
        assert (losses - narrow).norm() <= (wide - narrow).norm()
        assert in_pytorch == 0
        assert {report["status"] for report in reports} == {"whole"}
        assert sum(report["compiles"] for report in reports) <= 3
        forward, backward, update, *_ = (report["collectives"] for report in reports)
        assert all(collective["fused"] for collective in forward + backward + update)
        for collectives, gathers in (forward, 2), (backward, 4):
            kinds = [collective["kind"] for collective in collectives]
            assert (kinds.count("all_gather"), kinds.count("reduce_scatter")) == (gathers, 2)
        assert [collective["kind"] for collective in update] == ["all_reduce"] * 2


def test_under_torchrun():
    launcher = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *launcher
    done = subprocess.run(
        [*torchrun, EXAMPLE, "--steps=1", "--blocks=1"],
        env={**os.environ, "PYTHONPATH": str(PACKAGE_PARENT), "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"step   1: loss [\d.]+\n(whole, in .*\n){3}", done.stdout)
