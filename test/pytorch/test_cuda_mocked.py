"""The path of CUDA tensors on a machine with no GPU.

The stand-in for the driver from test/runtime loads real artifacts, and runs no kernel. CPU tensors
play the GPU's.
"""

import ctypes
import os
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import pkb
from pkb import _execution, _graphs, _launch, _runtime, _tools
from pkb._execution import tuning

DRIVER = _tools.lib_dir().parent / "test/runtime/mocks/libcuda.so.1"

MODULE = """
module attributes {pkb.world_size = 2 : i32} {
  func.func @main(%x: tensor<4x8xf32>) -> (tensor<8x8xf32>, tensor<4x8xbf16>) {
    %all = pkb.all_gather %x axis 0 : tensor<4x8xf32> -> tensor<8x8xf32>
    %half = arith.truncf %x : tensor<4x8xf32> to tensor<4x8xbf16>
    return %all, %half : tensor<8x8xf32>, tensor<4x8xbf16>
  }
}
"""


@pytest.fixture
def pool(cpu_ranks, tmp_path, monkeypatch):
    if _launch.find_gpus() or not DRIVER.exists():
        pytest.skip("needs the stand-in for the driver, and no real one")
    monkeypatch.setenv("PKB_CACHE_DIR", str(tmp_path))
    return cpu_ranks(2, fresh=True)


def pretend(uuid="one", minor=0, major=9, capturing=False):
    ctypes.CDLL(str(DRIVER))
    gpu = SimpleNamespace(name="Some GPU", major=major, minor=minor, uuid=uuid)
    torch.cuda.get_device_properties = lambda index: gpu
    torch.cuda.is_current_stream_capturing = lambda: capturing
    torch._C._cuda_getDevice = lambda: 0
    torch._C._cuda_getCurrentRawStream = lambda index: 0
    guards = torch._C._dynamo.guards
    guards._empty_strided_cuda = guards._empty_strided_cpu


def load(module=MODULE):
    return _execution.load(_execution.Team.of((0, 1)), module, "cuda:0")


def load_and_call(shared_gpu):
    pretend(uuid="one" if shared_gpu else str(dist.get_rank()))
    executable = load()
    results = executable(torch.ones(4, 8))
    pkb.check()
    with pytest.raises(pkb.Error, match=r"argument 0 .* is null"):
        executable(torch.empty(0))
    return executable.compiled, [(each.dtype, each.shape, each.stride()) for each in results]


def test_load_finds_what_was_compiled_ahead_for_its_gpus(pool):
    assert _execution.precompile(MODULE, shared_gpu=True)
    assert not _execution.precompile(MODULE, shared_gpu=True)
    types = [(torch.float32, (8, 8), (8, 1)), (torch.bfloat16, (4, 8), (8, 1))]
    assert pool.run(load_and_call, shared_gpu=True) == [(False, types)] * 2
    assert pool.run(load_and_call, shared_gpu=False) == [(True, types)] * 2


def refuse_on_one_rank():
    is_odd = dist.get_rank() == 1
    pretend(major=8 if is_odd else 9)
    with pytest.raises(pkb.CompileError, match=r"for sm_90 .*, but Some GPU is sm_80"):
        load()
    pretend(capturing=is_odd)
    with pytest.raises(pkb.Error, match="while a CUDA graph is being captured"):
        load()
    with pytest.raises(pkb.Error, match="rank 0 has cuda tensors, but rank 1 has cpu tensors"):
        _execution.load(_execution.Team.of((0, 1)), MODULE, "cpu" if is_odd else "cuda:0")
    pretend()
    # The stand-in has 1 GiB.
    with pytest.raises(pkb.CompileError, match=r"cannot allocate \d+ bytes on the GPU"):
        load(MODULE.replace("x8x", f"x{1 << 27}x"))
    return load().report["world_size"]


def test_all_ranks_refuse_what_one_cannot_load(pool):
    assert pool.run(refuse_on_one_rank) == [2, 2]


def limit_sms(text):
    pretend()
    with (
        mock.patch.dict(os.environ, PKB_MAX_SMS=text if dist.get_rank() else ""),
        mock.patch.object(_runtime.Group, "limit_sms", autospec=True) as limit,
    ):
        try:
            load()
        except pkb.Error as error:
            return str(error)
    return limit.call_args.args[1]


def test_a_limit_on_sms_reaches_the_runtime(pool):
    assert all("PKB_MAX_SMS" in each and "'half'" in each for each in pool.run(limit_sms, "half"))
    assert pool.run(limit_sms, "24") == [0, 24]


def tune(times_of_ranks):
    """Returns the kernels that a first call leaves, how many plans were timed, and the compiles."""
    pretend()
    graph = _graphs.gemm_rs(2, 256, 128, 256)

    def measure(runs):
        for run in runs:
            run()
        return times_of_ranks[dist.get_rank()][: len(runs)]

    with (
        mock.patch.dict(os.environ, PKB_TUNE=str(dist.get_rank())),
        mock.patch.object(tuning, "measure", side_effect=measure) as measured,
        mock.patch.object(tuning, "list_rivals", return_value=["unfused"]),
        mock.patch.object(torch.cuda, "device"),
    ):
        executable = load(str(graph))
        for _ in range(2):
            executable(*(torch.ones(x.dims).bfloat16() for x in graph.arguments.values()))
    return len(executable.report["kernels"]), measured.call_count, executable.compiled


@pytest.mark.parametrize(
    ("times", "kernels"), [([[9, 1], [5, 7]], 2), ([[9, 1], [5, 10]], 1), ([[9, 8.9]] * 2, 1)]
)
def test_tuning_goes_by_the_slowest_rank_and_is_cached(pool, times, kernels):
    assert pool.run(tune, times) == [(kernels, 1, True)] * 2
    assert pool.run(tune, []) == [(kernels, 0, False)] * 2


def call_after_offers():
    pretend()
    executable, team = load(), _execution.Team.of((0, 1))
    team.offer(1 + dist.get_rank(), "a call")
    with pytest.raises(_execution.Disagreement):
        executable(torch.empty(0))  # The runtime would refuse it.
    team.offer(3, "a call")
    return len(executable(torch.ones(4, 8)))


def test_nothing_is_launched_if_the_offers_differ(pool):
    assert pool.run(call_after_offers) == [2, 2]
