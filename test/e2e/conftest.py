import pytest
from harness import Runner

from pkb._launch import find_gpus


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not find_gpus():
        pytest.skip("needs a GPU")


@pytest.fixture
def runner(tmp_path):
    return Runner(tmp_path)


@pytest.fixture(params=["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["sim-peer", "sim-nccl", pytest.param("cuda-peer", marks=pytest.mark.gpu)])
def run(request, runner):
    """Runs a graph with rank 1 late, where the device can arrange that."""
    device, transport = request.param.split("-")

    def run(graph, *flags, **options):
        late = f"--sim-late-rank={1 % graph.world}"
        common = f"--transport={transport}", "--timeout=20", late
        return runner.run(graph, *common, *flags, device=device, **options)

    return run
