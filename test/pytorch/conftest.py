import contextlib
import os
import shutil

import pytest

from pkb import _launch

from .harness import Pool


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _launch.find_gpus():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    """Each test starts with an empty cache, unless the caller of pytest has chosen one."""
    if "PKB_CACHE_DIR" not in os.environ:
        monkeypatch.setenv("PKB_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def _pools():
    """Gives the one pool of each world size and device, since a rank is slow to start."""
    pools, mps = {}, {}
    with contextlib.ExitStack() as stack:

        def get(world, device_type):
            if (world, device_type) not in pools:
                shares = device_type == "cuda" and _launch.ranks_per_gpu(world) > 1
                if shares and not mps and shutil.which(_launch.MPS_CONTROL):
                    mps.update(stack.enter_context(_launch.shared_mps()))
                pools[world, device_type] = Pool(world, device_type, mps if shares else None)
                stack.callback(pools[world, device_type].close)
            return pools[world, device_type]

        yield get


def _ranks_on(device_type, pools):
    with contextlib.ExitStack() as stack:

        def ranks(world, fresh=False):
            """With `fresh`, processes for this test alone, which it may leave in any state."""
            if fresh:  # Without MPS, where the end of one client can take the others along.
                return stack.enter_context(contextlib.closing(Pool(world, device_type)))
            return pools(world, device_type)

        ranks.device_type = device_type
        yield ranks


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def ranks(request, _pools):
    """`ranks(world).run(function, *arguments)` gives what `function` returns on each rank."""
    yield from _ranks_on(request.param, _pools)


@pytest.fixture
def cpu_ranks(_pools):
    """`ranks` for a test that a GPU would add nothing to."""
    yield from _ranks_on("cpu", _pools)


@pytest.fixture
def cuda_ranks(_pools):
    """`ranks` for a test with the mark `gpu`."""
    yield from _ranks_on("cuda", _pools)
