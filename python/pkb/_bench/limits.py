"""Runs a contender on fewer SMs than its rank has.

MPS reserves no SMs. When all ranks fill their shares at once, one of them gets only part of its
own, and the rest of its blocks start late. Slightly smaller grids all fit, so each contender is
timed with several and keeps its best.
"""

import ctypes
import functools
import os
from collections.abc import Callable

import torch

from pkb._bench.timing import Run
from pkb._launch import MPS_SHARE_VARIABLE
from pkb._runtime import Group

_SIXTEENTHS = (16, 15, 14, 13)


def _list_limits() -> list[int]:
    """Returns the numbers of SMs to try. They are even, since SMs are handed out in pairs."""
    sms: int = torch.cuda.get_device_properties().multi_processor_count
    if MPS_SHARE_VARIABLE not in os.environ:
        return [sms]
    return sorted({2 * round(sms * part / 32) for part in _SIXTEENTHS} - {0}, reverse=True)


@functools.cache
def _find_cublas() -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    """Returns the library and PyTorch's handle, which cannot be made during a capture."""
    handle = ctypes.c_void_p(torch.cuda.current_blas_handle())
    return ctypes.CDLL(f"libcublas.so.{torch.version.cuda.split('.')[0]}"), handle


def _limit_cublas(sms: int) -> None:
    cublas, handle = _find_cublas()
    if status := cublas.cublasSetSmCountTarget(handle, sms):
        raise RuntimeError(f"cuBLAS refused a target of {sms} SMs, with status {status}")


def _vary(run: Run, set_limit: Callable[[int], None]) -> dict[int, Run]:
    def limited(sms: int) -> None:
        set_limit(sms)
        try:
            run()
        finally:
            set_limit(0)

    return {sms: functools.partial(limited, sms) for sms in _list_limits()}


def vary_program(run: Run, group: Group) -> dict[int, Run]:
    """Returns `run` for each limit on the SMs of our kernels."""
    return _vary(run, group.limit_sms)


def vary_peer(run: Run, uses_cublas: bool) -> dict[int, Run]:
    """The same for a peer. Only cuBLAS takes a limit at each call."""
    return _vary(run, _limit_cublas) if uses_cublas else {_list_limits()[0]: run}
