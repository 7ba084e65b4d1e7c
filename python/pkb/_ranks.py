"""What the processes of `_launch.run_ranks` have in common: joining, agreeing and capturing."""

import contextlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from pkb._launch import MPS_SHARE_VARIABLE, STORE_VARIABLE

T = TypeVar("T")


def _init_on_gpu(store: dist.Store, rank: int, world: int) -> None:
    torch.cuda.set_device(rank % torch.cuda.device_count())
    options = dist.ProcessGroupNCCL.Options()
    if MPS_SHARE_VARIABLE in os.environ:
        # NCCL's blocks wait for each other, and MPS may deliver little over half of a share.
        sms = torch.cuda.get_device_properties().multi_processor_count
        options.config.max_ctas = 1 << max(sms.bit_length() - 2, 0)
    dist.init_process_group(
        "cpu:gloo,cuda:nccl",
        timeout=options._timeout,
        store=store,
        rank=rank,
        world_size=world,
        pg_options=options,
    )


def init(device: str = "cuda") -> None:
    """Picks this rank's GPU, if `device` is "cuda", and sets torch.distributed up."""
    rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = dist.FileStore(os.environ[STORE_VARIABLE], world)
    if device == "cuda":
        _init_on_gpu(store, rank, world)
    else:
        dist.init_process_group("gloo", store=store, rank=rank, world_size=world)
    torch.manual_seed(rank)


def _synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


@contextlib.contextmanager
def join(device: str = "cuda") -> Iterator[None]:
    """As `init`, but the process ends with the block."""
    init(device)
    rank = dist.get_rank()
    status = 1
    try:
        yield
        _synchronize()
        status = 0
    except Exception:
        sys.stderr.write(f"rank {rank}: {traceback.format_exc()}")
    finally:
        # PyTorch's own shutdown waits for every peer, and for ever if one has died.
        os._exit(status)


def gather(value: T) -> list[T]:
    """Returns every rank's `value`. It goes through the hosts, and leaves the GPUs alone."""
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def barrier() -> None:
    """Waits until the GPU work of every rank is done."""
    _synchronize()
    gather(None)


@contextlib.contextmanager
def capture(run: Callable[[], object], pool: Any = None) -> Iterator[Callable[[], None]]:
    """Yields the replay of `run` as a CUDA graph, which ends with the block."""
    graph = torch.cuda.CUDAGraph()
    # Other threads, such as NCCL's watchdogs, go on using CUDA meanwhile.
    with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
        run()
    yield graph.replay
    torch.cuda.synchronize()
    graph.reset()
