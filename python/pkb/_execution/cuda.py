"""Runs CUDA tensors, through a group of the runtime for each team and choice of GPUs."""

import atexit
import base64
import contextlib
import json
import os
import struct
import sys
import threading
from collections.abc import Mapping
from typing import Any

import torch

from pkb import _runtime
from pkb._errors import CompileError, Error
from pkb._execution.executable import Call, Shape, operands
from pkb._execution.team import Disagreement, Team
from pkb._execution.waiting import timeout_seconds
from pkb._launch import SHARED_GPU_FLAG

_CAPABILITY = (9, 0)
_WHAT = "the loading of a function"


#: For tests: what later groups ask the runtime for.
transport = _runtime.Transport.AUTO

_groups: dict[tuple[Team, tuple[str, ...]], "TeamGroup"] = {}
os.register_at_fork(after_in_child=_groups.clear)


def compile_flags(transport: str, shared_gpu: bool) -> list[str]:
    return [f"--transport={transport}", *([SHARED_GPU_FLAG] if shared_gpu else [])]


def _choose_flags(group: _runtime.Group, shared_gpu: bool) -> list[str]:
    if group.mapped_ranks in (1, group.world_size):
        return compile_flags(group.transport.name.lower(), shared_gpu)
    machine = {"ranks_per_host": group.mapped_ranks, "shares_gpu": shared_gpu}
    return ["--transport=mixed", f"--machine={json.dumps(machine)}"]


def _identify_gpu(index: int) -> str:
    """Raises unless a program can be loaded on it now."""
    gpu = torch.cuda.get_device_properties(index)
    if (gpu.major, gpu.minor) != _CAPABILITY or torch.version.hip:
        raise CompileError(
            f"pkb compiles for sm_90 (H100 and H200), but {gpu.name} is sm_{gpu.major}{gpu.minor}"
        )
    if torch.cuda.is_current_stream_capturing():
        raise Error(
            "cannot load a program while a CUDA graph is being captured; "
            "call the function once with such arguments before the capture"
        )
    return str(gpu.uuid)


def _read_most_sms() -> int:
    text = os.environ.get("PKB_MAX_SMS") or "0"
    if not text.strip().isdecimal():
        raise Error(f"expected PKB_MAX_SMS to be a number of SMs, but it is {text!r}")
    return min(int(text), 2**31 - 1)


class TeamGroup:
    """It lasts as long as the process: a CUDA graph or a peer may use what it holds."""

    def __init__(self, team: Team, index: int, shared_gpu: bool) -> None:
        def all_gather(record: bytes) -> bytes:
            records = team.gather(base64.b64encode(record).decode(), _WHAT)
            return b"".join(map(base64.b64decode, records))

        most_sms = team.together(_read_most_sms, _WHAT)
        self.team = team
        #: The runtime serves one thread at a time.
        self.lock = threading.Lock()
        self.runtime = _runtime.Group(
            timeout_seconds=timeout_seconds(),
            transport=transport,
            member=_runtime.Member(team.place, len(team.ranks), index, all_gather),
        )
        self.runtime.limit_sms(most_sms)
        self.flags = _choose_flags(self.runtime, shared_gpu)
        self.failure_was_told = False
        self._programs: list[_runtime.Program] = []

    @staticmethod
    def of(team: Team, device: torch.device) -> "TeamGroup":
        """All members call this, and all raise CompileError if one has a GPU that we cannot use."""
        index = torch.cuda.current_device() if device.index is None else device.index
        gpus = tuple(team.gather(team.together(lambda: _identify_gpu(index), _WHAT), _WHAT))
        if (team, gpus) not in _groups:
            team.together(_check_driver, _WHAT)
            _groups[team, gpus] = TeamGroup(team, index, shared_gpu=len(set(gpus)) < len(gpus))
        return _groups[team, gpus]

    def check(self) -> None:
        try:
            with self.lock:
                self.runtime.check()
        except Error:
            self.failure_was_told = True
            raise

    def load(self, artifact: bytes) -> _runtime.Program:
        # A member that alone knew of an earlier fault would leave the others waiting.
        self.team.together(self.check, _WHAT)
        try:
            return self._load(artifact)
        except CompileError:  # The likeliest cause is that PyTorch holds on to free memory.
            torch.cuda.empty_cache()
            return self._load(artifact)

    def _load(self, artifact: bytes) -> _runtime.Program:
        """Raises CompileError if the members are still in step, so that PyTorch can take over."""
        with self.lock:
            try:
                self._programs.append(_runtime.Program(self.runtime, artifact))
                return self._programs[-1]
            except Error as error:
                with contextlib.suppress(Error):
                    self.runtime.check()
                    error = CompileError(str(error))
                raise error from None

    def finish(self) -> None:
        """Peers need this rank's kernels to end before its process does."""
        try:
            self.check()
        finally:
            # The threads of NCCL and of its watchdog must not outlive the driver.
            if self.runtime.transport == _runtime.Transport.NCCL:
                for program in self._programs:
                    program.close()
                self.runtime.close()


def _check_driver() -> None:
    try:
        _runtime.count_gpus()
    except (Error, OSError) as error:
        raise CompileError(f"pkb cannot use this GPU: {error}") from error


# Written out for each program, since loops over its tensors would double the time spent in Python.
_CALL = """
def call({arguments}):
    allocate = allocate_here if current_gpu() == gpu else allocate_elsewhere
    {allocations}
    words = pack(head, current_stream(gpu), {addresses})
    if not conclude():
        raise Disagreement
    with lock:
        status = launch(words)
    if status:
        fail(status)
    return [{results}]
"""


def make_call(
    group: TeamGroup,
    program: _runtime.Program,
    manifest: dict[str, Any],
    in_place: Mapping[int, int],
) -> Call:
    """A call has only microseconds, so its caller must check the arguments."""
    place = group.team.place
    types = operands(manifest, place, "results")
    arguments = [f"x{index}" for index in range(len(operands(manifest, place, "arguments")))]
    results = [f"y{index}" for index in range(len(types))]

    def allocate_elsewhere(shape: Shape, strides: Shape, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=group.runtime.device)

    def fail(status: int) -> None:
        group.failure_was_told = True
        _runtime.raise_on(status)

    head = struct.pack("4Q", program.handle.value, place, len(arguments), len(results))
    scope: dict[str, Any] = {
        "__name__": __name__,
        "gpu": group.runtime.device.index,
        "current_gpu": torch._C._cuda_getDevice,
        "current_stream": torch._C._cuda_getCurrentRawStream,
        # Inductor's torch.empty, without the parsing and dispatch. It knows only the current GPU.
        "allocate_here": torch._C._dynamo.guards._empty_strided_cuda,
        "allocate_elsewhere": allocate_elsewhere,
        "layouts": [(each.shape, each.strides, each.dtype) for each in types],
        "head": head,
        "pack": struct.Struct(f"{len(head)}s{1 + len(arguments) + len(results)}Q").pack,
        "conclude": group.team.conclude,
        "Disagreement": Disagreement,
        "lock": group.lock,
        "launch": _runtime.packed_call(),
        "fail": fail,
    }
    source = _CALL.format(
        arguments=", ".join(arguments),
        allocations="; ".join(
            f"{y} = {arguments[in_place[i]] if i in in_place else f'allocate(*layouts[{i}])'}"
            for i, y in enumerate(results)
        ),
        addresses=", ".join(f"{name}.data_ptr()" for name in arguments + results),
        results=", ".join(results),
    )
    exec(compile(source, "<pkb call>", "exec"), scope)
    call: Call = scope["call"]
    return call


def check() -> None:
    """Waits for the calls so far, and raises `pkb.Error` if one failed."""
    for group in list(_groups.values()):
        # A new process group is a new start, once the failure of the old one has been told.
        if not (group.team.expired and group.failure_was_told):
            group.check()


@atexit.register
def _finish() -> None:
    for group in _groups.values():
        was_told = group.failure_was_told
        try:
            group.finish()
        except Error as error:
            if not was_told:
                print(f"pkb: {error}", file=sys.stderr)
