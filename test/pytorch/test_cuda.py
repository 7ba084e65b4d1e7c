"""Streams, CUDA graphs, the host's time and the end of the process, on a GPU."""

import math
import os
import statistics
import threading
import time
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import pkb
from pkb import _execution, _launch, _ranks, _runtime
from pkb._execution import tuning

from . import harness

gpu = pytest.mark.gpu

# About 20 ms.
DELAY_CYCLES = 40_000_000


def update(x, scale):
    y = x * scale
    dist.all_reduce(y)
    return y


def shard(value, size=4096):
    """Its sum over the ranks is `total(value)`."""
    return torch.full((size,), float(value + dist.get_rank()), device=harness.device())


def total(value):
    world = dist.get_world_size()
    return world * value + world * (world - 1) // 2


def assert_all(tensor, value):
    assert bool((tensor == value).all()), f"expected {value}, but got {tensor.unique()}"


def convert_numbers():
    numbers = _execution.Numbers(torch.float64, harness.device())
    series = [(0.0, 1.5), (-0.0, 1.5), (math.nan, 2), (math.inf, 1e-320), (0.0, 1.5)]
    tensors = []
    for values in series:
        tensors.append(numbers(values))
        assert numbers(values) is tensors[-1], "unchanged values were sent again"
    expected = torch.tensor(series, dtype=torch.float64)
    assert torch.equal(torch.stack(tensors).cpu().view(torch.int64), expected.view(torch.int64))
    integers = _execution.Numbers(torch.int64, harness.device())
    assert integers((2**63 - 1, True)).tolist() == [2**63 - 1, 1]


def test_numbers_keep_their_bits(ranks):
    ranks(2).run(convert_numbers)


def call_from_another_thread():
    fast, x, results = pkb.compile(update, strict=True), shard(1), []
    fast(x, 1.0)
    thread = threading.Thread(target=lambda: results.append(fast(x, 2.0)))
    thread.start()
    thread.join()
    assert_all(results[0], 2 * total(1))


def test_any_thread_may_call(ranks):
    ranks(2).run(call_from_another_thread)


def call_behind_a_busy_gpu():
    fast = pkb.compile(update, strict=True)
    inputs = [shard(call) for call in range(20)]
    for scale in (0.5, 0.25):
        fast(inputs[0], scale)
    torch.cuda._sleep(25 * DELAY_CYCLES)
    busy = torch.cuda.current_stream().record_event()
    results = [fast(x, float(call)) for call, x in enumerate(inputs)]
    assert not busy.query(), "a call waited for the GPU"
    for call, result in enumerate(results):
        assert_all(result, call * total(call))


@gpu
def test_a_call_with_new_numbers_does_not_wait_for_the_gpu(cuda_ranks):
    cuda_ranks(2).run(call_behind_a_busy_gpu)


def use_two_streams():
    fast = pkb.compile(update, strict=True)
    sizes, streams = (4096, 1 << 18), (torch.cuda.default_stream(), torch.cuda.Stream())
    for size in sizes:
        fast(shard(0, size), 2.0)
    for _ in range(40):  # The runtime treats a long run on the default stream apart.
        fast(shard(0), 2.0)
    results = []
    for call in range(8):
        with torch.cuda.stream(streams[call % 2]):
            if call % 2 == dist.get_rank():
                torch.cuda._sleep(DELAY_CYCLES)
            results.append(fast(shard(call, sizes[call % 2]), 2.0))
    pkb.check()
    for call, result in enumerate(results):
        assert_all(result, 2 * total(call))


@gpu
def test_two_streams_delayed_in_opposite_orders(cuda_ranks):
    cuda_ranks(2).run(use_two_streams)


def replay(captured_scale):
    fast, x, results = pkb.compile(update, strict=True), shard(0), []
    for scale in (0.5, 2.0):
        fast(x, scale)
    with _ranks.capture(lambda: results.append(fast(x, captured_scale))) as run:
        for call in range(12):
            x.copy_(shard(call))
            run()
            # The later of these grow the workspace.
            assert_all(fast(shard(call, 1 << 18 + call // 4 * 2), 8.0), 8 * total(call))
            assert_all(fast(x, 4.0), 4 * total(call))
            assert_all(results[0], captured_scale * total(call))


@gpu
@pytest.mark.parametrize("captured_scale", [2.0, 3.0], ids=["as-before", "changed"])
def test_a_cuda_graph_keeps_its_numbers_and_reads_new_inputs(cuda_ranks, captured_scale):
    cuda_ranks(2).run(replay, captured_scale)


def use_nccl():
    _execution.cuda.transport = _runtime.Transport.NCCL
    fast = pkb.compile(update, strict=True)
    assert_all(fast(shard(1), 2.0), 2 * total(1))
    return fast.report()["collectives"][0]["transport"]


@gpu
def test_ranks_without_peer_memory_use_nccl(cuda_ranks):
    assert cuda_ranks(2, fresh=True).run(use_nccl) == ["nccl"] * 2


def load_many():
    x, team = shard(1), _execution.Team.of((0, 1))
    module = """
    module attributes {pkb.world_size = 2 : i32} {
      func.func @main(%x: tensor<4096xf32>) -> tensor<4096xf32> {
        %y = pkb.all_reduce %x : tensor<4096xf32>
        return %y : tensor<4096xf32>
      }
    }"""
    _execution.load(team, module, x.device)
    free, start = torch.cuda.mem_get_info()[0], time.monotonic()
    executables = [_execution.load(team, module, x.device) for _ in range(100)]
    cost = time.monotonic() - start, free - torch.cuda.mem_get_info()[0]
    for executable in executables:
        assert_all(executable(x)[0], total(1))
    return cost


@gpu
def test_a_hundred_programs_are_cheap(cuda_ranks):
    for seconds, used in cuda_ranks(2).run(load_many):
        assert seconds < 10 and used < 256 << 20


def project(x, weight, total):
    y = x @ weight
    dist.all_reduce(y)
    total += y
    return y


def call_projection(**variables):
    """Returns the report, and how often plans were timed."""
    x, weight = (torch.ones(size, 64, device="cuda").bfloat16() for size in (2048, 64))
    total = torch.zeros_like(x)
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(tuning, "measure", wraps=tuning.measure) as measure,
    ):
        fast = pkb.compile(project, strict=True)
        for _ in range(2):
            assert_all(fast(x, weight, total), 64 * dist.get_world_size())
    assert_all(total, 2 * 64 * dist.get_world_size())
    pkb.check()
    return fast.report(), measure.call_count


@gpu
def test_tuning_changes_no_result_and_no_argument(cuda_ranks):
    assert [count for _, count in cuda_ranks(2).run(call_projection, PKB_TUNE="1")] == [1, 1]


@gpu
def test_two_hosts_of_two_ranks(cuda_ranks):
    for report, _ in cuda_ranks(4, fresh=True).run(call_projection, PKB_RANKS_PER_HOST="2"):
        assert [each["transport"] for each in report["collectives"]] == ["mixed"]


def time_the_host():
    def step(a, b, c, d):
        y = a * b + c
        dist.all_reduce(y)
        return y + d

    fast, inputs, calls = pkb.compile(step, strict=True), [shard(n) for n in range(4)], 200
    fast(*inputs)
    microseconds = []
    for _ in range(15):  # Short bursts, so that the GPU's queue never fills.
        _ranks.barrier()
        fast(*inputs)
        start = time.perf_counter()
        for _ in range(calls):
            fast(*inputs)
        microseconds.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(microseconds)


@gpu
@pytest.mark.parametrize("world", [2, 4])
def test_a_warm_call_takes_the_host_15_microseconds(cuda_ranks, world, capsys):
    slowest = max(cuda_ranks(world).run(time_the_host))
    with capsys.disabled():
        print(f"\nhost time of a call of four tensors on {world} ranks: {slowest:.1f} us")
    assert slowest <= 15


SCRIPT = """
import os, sys, torch, torch.distributed as dist, pkb

def reduce(x):
    dist.all_reduce(x)

backend, ending = sys.argv[1:]
rank = int(os.environ["RANK"])
torch.cuda.set_device(rank % torch.cuda.device_count())
store = dist.FileStore(os.environ["PKB_STORE_FILE"], 2)
dist.init_process_group(backend, store=store, rank=rank, world_size=2)
fast, x = pkb.compile(reduce, strict=True), torch.ones(1024, device="cuda")
fast(x)
assert x[0] == 2
fast(x)
if ending == "destroy":
    dist.destroy_process_group()
"""


@gpu
@pytest.mark.parametrize(("backend", "ending"), [("nccl", "destroy"), ("gloo", "exit")])
def test_a_plain_script_ends_with_a_call_in_flight(backend, ending):
    # As for the CPU: with none of the variables that help ranks to share a GPU.
    _launch.run_ranks(2, ["-c", SCRIPT, backend, ending], timeout_seconds=120, device="cpu")
