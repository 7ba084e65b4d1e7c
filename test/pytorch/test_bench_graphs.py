"""The graphs of tools/bench compute what their peers do."""

import subprocess
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file

from pkb._accuracy import Pool
from pkb._bench import attention
from pkb._bench.cases import list_cases
from pkb._bench.worker import find_workload
from pkb._runtime import DTYPES
from pkb._tools import bin_dir

SHAPES = {"grouped": (4, 40, 48, 32), "moe": (6, 40, 48, 32), "fp8": (48, 32, 160)}
SHAPES |= dict.fromkeys(["attention_forward", "attention_backward", "ring"], (2, 4, 96, 32))
CASES = [
    case for group, shape in SHAPES.items() for case in list_cases(group, [2], [shape], None, [])
]


def check_against_the_peers(case, folder):
    graph, own = case.graph(), f"rank{dist.get_rank()}.safetensors"
    workload = find_workload(case)(case, ["inductor"])
    named = {n: torch.empty(v.dims, dtype=DTYPES[v.dtype]) for n, v in graph.arguments.items()}
    arguments = list(named.values())
    workload.draw(arguments)
    save_file(named, folder / "inputs" / own)

    dist.barrier()
    if dist.get_rank() == 0:
        command = [bin_dir() / "pkb-run", "graph.mlir", "--inputs=inputs", "--outputs=outputs"]
        subprocess.run([*command, "--device=sim"], cwd=folder, check=True)
    dist.barrier()
    ours = load_file(folder / "outputs" / own)

    # The others need a GPU.
    *_, peer = workload.list_peers(arguments).values()
    for results in [ours[name] for name in graph.results], peer():
        pools = [Pool() for _ in results]
        workload.compare(arguments, results, pools)
        assert [pool.find_violation() for pool in pools] == [None] * len(graph.results)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.group} {case.name}")
def test_ours_and_the_peer_meet_the_accuracy_rule(cpu_ranks, tmp_path, case):
    if case.kind == "by_row" and torch.__version__ < "2.12":
        pytest.skip("this PyTorch has scales by row only on a GPU")
    (tmp_path / "graph.mlir").write_text(str(case.graph()))
    (tmp_path / "inputs").mkdir()
    cpu_ranks(case.world).run(check_against_the_peers, case, tmp_path)


def check_a_model(case):
    workload = find_workload(case)(case, [])
    arguments = workload.make_arguments()
    workload.draw(arguments)
    before = [x.clone() for x in arguments]
    results = workload.compile("ours", arguments)()
    pools = [Pool() for _ in results]
    workload.compare(before, results, pools)
    assert [pool.find_violation() for pool in pools] == [None] * len(results)


@pytest.mark.parametrize(
    "case", [*list_cases("model", [2], [(2, 256, 1024, 128)], None, [])], ids=lambda case: case.kind
)
def test_a_model_meets_the_accuracy_rule(cpu_ranks, case):
    cpu_ranks(case.world).run(check_a_model, case)


def check_the_ring():
    def on_cpu(q, k, v, *_):
        return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(q, k, v)

    q, k, v = torch.randn(3, 1, 2, 24, 16)
    with mock.patch.object(torch.ops.aten, "_scaled_dot_product_cudnn_attention", on_cpu):
        y = attention._attend_in_a_ring(q, k, v)
    keys, values = map(attention._gather_tokens, (k, v))
    torch.testing.assert_close(y, attention.scaled_dot_product_attention(q, keys, values))


def test_the_peer_in_a_ring_attends_to_all_keys(cpu_ranks):
    cpu_ranks(3).run(check_the_ring)
