"""Runs CPU tensors: the first member gets all arguments, simulates, and hands the results out."""

import ctypes
import datetime
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist

from pkb._errors import CompileError, Error
from pkb._execution import compiler
from pkb._execution.compiler import Compilation, StringCallback
from pkb._execution.executable import Call, Operand, operands
from pkb._execution.team import Disagreement, Team
from pkb._execution.waiting import timeout_seconds

FLAGS = (compiler.FOR_SIMULATOR, "--transport=peer")

_CPU = torch.device("cpu")
_TAG = 0x706B62  # Keeps our messages apart from the user's.
_WHAT = "a call on CPU tensors"


class _HostTensor(ctypes.Structure):
    _fields_ = (
        ("rank", ctypes.c_int64),
        ("element_type", ctypes.c_char_p),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("num_dimensions", ctypes.c_size_t),
        ("data", ctypes.c_void_p),
    )


def _describe(
    types: Sequence[Sequence[Operand]], messages: Sequence[torch.Tensor]
) -> ctypes.Array[_HostTensor]:
    """Points at the tensors that lie end to end in each member's message."""
    tensors = []
    for place, message in enumerate(messages):
        address = message.data_ptr()
        for each in types[place]:
            shape = (ctypes.c_int64 * len(each.shape))(*each.shape)
            tensors.append(_HostTensor(place, each.element.encode(), shape, len(shape), address))
            address += each.nbytes
    return (_HostTensor * len(tensors))(*tensors)


def _new_message(types: Sequence[Operand]) -> torch.Tensor:
    return torch.empty(sum(each.nbytes for each in types), dtype=torch.uint8, device=_CPU)


def _pack(tensors: Sequence[torch.Tensor], types: Sequence[Operand]) -> torch.Tensor:
    found = [(each.dtype, tuple(each.shape), each.is_cpu, each.is_contiguous()) for each in tensors]
    if found != [(each.dtype, each.shape, True, True) for each in types]:
        raise Error(f"expected contiguous CPU tensors of {types}, but got {found}")
    message = _new_message(types)
    address = message.data_ptr()
    for tensor in tensors:
        ctypes.memmove(address, tensor.data_ptr(), tensor.nbytes)
        address += tensor.nbytes
    return message


def _unpack(message: torch.Tensor, types: Sequence[Operand]) -> list[torch.Tensor]:
    tensors = [torch.empty(each.shape, dtype=each.dtype, device=_CPU) for each in types]
    address = message.data_ptr()
    for tensor in tensors:
        ctypes.memmove(tensor.data_ptr(), address, tensor.nbytes)
        address += tensor.nbytes
    return tensors


def _find_gloo(team: Team) -> tuple[Any, list[int]]:
    """The oldest gloo back end that holds all members, and their ranks in it."""
    for group, ranks in dist.distributed_c10d._world.pg_group_ranks.items():
        if _CPU in group._device_types and all(rank in ranks for rank in team.ranks):
            backend = group._get_backend(_CPU)
            if backend.name() == "gloo":
                return backend, [ranks[rank] for rank in team.ranks]
    raise CompileError(f"CPU tensors need a gloo process group with the ranks {list(team.ranks)}")


def check_team(team: Team) -> None:
    """Raises CompileError unless the members can send each other CPU tensors."""
    if len(team.ranks) > 1:
        team.together(lambda: _find_gloo(team), _WHAT)


def _call(function: Callable[..., Any], *arguments: object) -> Any:
    errors: list[bytes] = []
    result = function(*arguments, StringCallback(errors.append))
    if errors:
        raise Error(errors[0].decode(errors="replace"))
    return result


class Simulator:
    """Each member has one, and that of the first holds the program."""

    def __init__(self, team: Team, compilation: Compilation) -> None:
        manifest, places = compilation.manifest, range(len(team.ranks))
        self._team = team
        self._arguments = [operands(manifest, place, "arguments") for place in places]
        self._results = [operands(manifest, place, "results") for place in places]
        self._handle = team.together(lambda: self._create(compilation.code), _WHAT)

    def _create(self, code: bytes) -> int | None:
        if self._team.place != 0:
            return None
        handle: int = _call(compiler.library().pkbSimulatorCreate, code, len(code))
        destroy: Any = weakref.finalize(self, compiler.library().pkbSimulatorDestroy, handle)
        destroy.atexit = False  # Another thread may still be simulating.
        return handle

    def make_call(self, in_place: Mapping[int, int]) -> Call:
        def call(*tensors: torch.Tensor) -> list[torch.Tensor]:
            results = self._call(tensors)
            for index, x in ((index, tensors[place]) for index, place in in_place.items()):
                ctypes.memmove(x.data_ptr(), results[index].data_ptr(), x.nbytes)
                results[index] = x
            return results

        return call

    def _call(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        team, place = self._team, self._team.place
        if not team.conclude():
            raise Disagreement
        # Gloo closes all its connections when a wait times out, and cannot name the absent. So
        # it is used only when all are known to be here.
        own = team.together(lambda: _pack(tensors, self._arguments[place]), _WHAT)
        if place == 0:
            arguments = [own, *map(_new_message, self._arguments[1:])]
            results = [_new_message(types) for types in self._results]
            team.together(lambda: self._serve(arguments, results), _WHAT)
            self._transfer("send", dict(enumerate(results[1:], 1)))
            return _unpack(results[0], self._results[0])
        message = _new_message(self._results[place])
        team.together(lambda: self._transfer("send", {0: own}), _WHAT)
        self._transfer("recv", {0: message})
        return _unpack(message, self._results[place])

    def _serve(self, arguments: list[torch.Tensor], results: list[torch.Tensor]) -> None:
        self._transfer("recv", dict(enumerate(arguments[1:], 1)))
        inputs, outputs = _describe(self._arguments, arguments), _describe(self._results, results)
        simulate = compiler.library().pkbSimulatorCall
        _call(simulate, self._handle, inputs, len(inputs), outputs, len(outputs))

    def _transfer(self, verb: str, messages: dict[int, torch.Tensor]) -> None:
        """Sends or receives a message for each of some places."""
        messages = {place: message for place, message in messages.items() if message.numel()}
        if not messages:
            return
        ranks = self._team.ranks
        backend, peers = _find_gloo(self._team)
        timeout = datetime.timedelta(seconds=timeout_seconds())
        for place, message in messages.items():
            try:
                getattr(backend, verb)([message], peers[place], _TAG).wait(timeout)
            except RuntimeError as error:
                own = ranks[self._team.place]
                raise Error(f"rank {own} lost rank {ranks[place]} in {_WHAT}: {error}") from error
