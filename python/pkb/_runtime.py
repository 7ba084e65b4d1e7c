"""Calls compiled programs on PyTorch tensors, through runtime/include/pkb/runtime.h."""

import ctypes
import enum
import functools
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_int32, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from pkb._errors import Error as Error
from pkb._tools import lib_dir

_UNIQUE_ID_BYTES = 128

_AllGather = ctypes.CFUNCTYPE(ctypes.c_bool, c_void_p, c_void_p, c_size_t)
_H = TypeVar("_H", bound="_Handle")

DTYPES = {
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f32": torch.float32,
    "f64": torch.float64,
    "f8E4M3FN": torch.float8_e4m3fn,
    "f8E5M2": torch.float8_e5m2,
    "f8E8M0FNU": torch.float8_e8m0fnu,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "i1": torch.bool,
}


class Transport(enum.IntEnum):
    AUTO = 0
    PEER = 1
    NCCL = 2


class _GroupOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("timeout_seconds", ctypes.c_double),
        ("transport", c_int32),
        ("first_epoch", ctypes.c_uint32),
    )


class _TensorInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("shape", POINTER(ctypes.c_int64)),
        ("num_dimensions", c_size_t),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(lib_dir() / "libpkb_runtime.so"))
    pointer, pointers, info = c_void_p, POINTER(c_void_p), POINTER(_TensorInfo)
    signatures: dict[str, tuple[Any, ...]] = {  # The result, then the parameters.
        "status_message": (c_char_p, pointer),
        "status_destroy": (None, pointer),
        "unique_id_create": (pointer, pointer),
        "group_create": (pointer, pointer, *[c_int32] * 3, POINTER(_GroupOptions), pointers),
        "internal_group_create": (pointer, _AllGather, *[c_int32] * 3, pointer, pointers),
        "device_count": (pointer, POINTER(c_int32)),
        "group_transport": (ctypes.c_int, pointer),
        "group_limit_sms": (pointer, pointer, c_int32),
        "internal_group_mapped_ranks": (c_int32, pointer),
        "internal_group_workspace_bytes": (c_size_t, pointer),
        "group_check": (pointer, pointer),
        "group_destroy": (None, pointer),
        "program_load": (pointer, pointer, c_char_p, c_size_t, pointers),
        "program_argument": (info, pointer, c_size_t),
        "program_result": (info, pointer, c_size_t),
        "program_call": (pointer, pointer, c_int32, *[pointers, c_size_t] * 2, pointer),
        "program_destroy": (None, pointer),
    }
    for name, (result, *parameters) in signatures.items():
        function = getattr(library, f"pkb_{name}")
        function.restype, function.argtypes = result, parameters
    return library


def raise_on(status: int | None) -> None:
    if status is not None:
        message = _library().pkb_status_message(status).decode(errors="replace")
        _library().pkb_status_destroy(status)
        raise Error(message)


def count_gpus() -> int:
    """Raises, saying why, if the runtime can use none."""
    count = c_int32()
    raise_on(_library().pkb_device_count(byref(count)))
    return count.value


def packed_call() -> Callable[[bytes], int | None]:
    """pkb_internal_program_call of pkb/internal.h, which returns a status."""
    function = _library().pkb_internal_program_call
    function.restype = c_void_p  # Without `argtypes`, bytes go through the fastest.
    return function


def share_unique_id() -> bytes:
    """Returns the same new id on every rank of torch.distributed's default group."""
    unique_id = ctypes.create_string_buffer(_UNIQUE_ID_BYTES)
    if dist.get_rank() == 0 and dist.get_world_size() > 1:
        raise_on(_library().pkb_unique_id_create(unique_id))
    message = [unique_id.raw]
    dist.broadcast_object_list(message, src=0)
    return message[0]


class _Handle:
    """Owns an object of the runtime until `close`, or the end of a `with` block.

    Never until garbage collection: all ranks must destroy in the same order.
    """

    def __init__(self, destroy: Callable[[c_void_p], None]) -> None:
        self._pointer = c_void_p()
        self._destroy = destroy

    @property
    def handle(self) -> c_void_p:
        if not self._pointer:
            raise Error(f"the {type(self).__name__.lower()} is closed")
        return self._pointer

    def close(self) -> None:
        self._destroy(self._pointer)
        self._pointer = c_void_p()

    def __enter__(self: _H) -> _H:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@dataclass(frozen=True)
class Member:
    """One of some ranks whose hosts can already talk."""

    rank: int
    world_size: int
    gpu: int
    #: Returns all ranks' records, end to end.
    all_gather: Callable[[bytes], bytes]


class Group(_Handle):
    """`member`, or else this process's rank of the default process group, on the current GPU."""

    def __init__(
        self,
        *,
        timeout_seconds: float = 0,
        transport: Transport = Transport.AUTO,
        first_epoch: int = 0,
        member: Member | None = None,
    ) -> None:
        super().__init__(_library().pkb_group_destroy)
        self._interruption: BaseException | None = None
        if member:
            create, place = (
                "pkb_internal_group_create",
                (member.rank, member.world_size, member.gpu),
            )
            self._link: object = _AllGather(functools.partial(self._gather, member))
        else:
            create = "pkb_group_create"
            place = dist.get_rank(), dist.get_world_size(), torch.cuda.current_device()
            self._link = share_unique_id()
        self.rank: int = place[0]
        self.world_size: int = place[1]
        self.device = torch.device("cuda", place[2])
        size = ctypes.sizeof(_GroupOptions)
        options = _GroupOptions(size, timeout_seconds, transport, first_epoch)
        self.raise_on(
            getattr(_library(), create)(self._link, *place, byref(options), byref(self._pointer))
        )

    def _gather(self, member: Member, own: int, everyone: int, size: int) -> bool:
        try:
            records = member.all_gather(ctypes.string_at(own, size))
            if len(records) != size * member.world_size:
                raise Error("the ranks run different releases of pkb")
            ctypes.memmove(everyone, records, len(records))
        except BaseException as error:  # It cannot pass through C.
            self._interruption = error
            return False
        return True

    def raise_on(self, status: int | None) -> None:
        """For a step that the ranks take together."""
        interruption, self._interruption = self._interruption, None
        if interruption:
            _library().pkb_status_destroy(status)
            raise interruption
        raise_on(status)

    @property
    def transport(self) -> Transport:
        return Transport(_library().pkb_group_transport(self.handle))

    @property
    def mapped_ranks(self) -> int:
        """How many neighbouring ranks map each other's memory."""
        return int(_library().pkb_internal_group_mapped_ranks(self.handle))

    @property
    def workspace_bytes(self) -> int:
        return int(_library().pkb_internal_group_workspace_bytes(self.handle))

    def limit_sms(self, sms: int) -> None:
        """Lets later calls use at most `sms` SMs, or all if it is 0."""
        raise_on(_library().pkb_group_limit_sms(self.handle, sms))

    def check(self) -> None:
        """Waits for the calls so far, and raises if one failed."""
        raise_on(_library().pkb_group_check(self.handle))


@dataclass(frozen=True)
class TensorType:
    """An argument or a result of a program."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]


class Program(_Handle):
    """An artifact, loaded into a group. Every rank loads the same ones in the same order.

    `arguments` and `results` describe this rank's tensors, which may differ from its peers'. A
    tensor must be contiguous, but may start at any element of its storage.
    """

    def __init__(self, group: Group, artifact: Path | bytes) -> None:
        super().__init__(_library().pkb_program_destroy)
        self._group = group
        if isinstance(artifact, Path):
            artifact = artifact.read_bytes()
        group.raise_on(
            _library().pkb_program_load(group.handle, artifact, len(artifact), byref(self._pointer))
        )
        self.arguments = self._describe(_library().pkb_program_argument)
        self.results = self._describe(_library().pkb_program_result)

    def __call__(
        self, arguments: Sequence[torch.Tensor], results: Sequence[torch.Tensor] | None = None
    ) -> list[torch.Tensor]:
        """Enqueues a call on the current stream, into `results` or else into new tensors."""
        device = self._group.device
        if results is None:
            results = [torch.empty(t.shape, dtype=t.dtype, device=device) for t in self.results]
        raise_on(
            _library().pkb_program_call(
                self.handle,
                self._group.rank,
                self._addresses(arguments, self.arguments, "arguments"),
                len(arguments),
                self._addresses(results, self.results, "results"),
                len(results),
                torch.cuda.current_stream(device).cuda_stream,
            )
        )
        return list(results)

    def _describe(self, get: Callable[[c_void_p, int], Any]) -> list[TensorType]:
        types: list[TensorType] = []
        while pointer := get(self.handle, len(types)):
            info = pointer.contents
            shape = tuple(info.shape[axis] for axis in range(info.num_dimensions))
            types.append(TensorType(info.name.decode(), DTYPES[info.dtype.decode()], shape))
        return types

    def _addresses(
        self, tensors: Sequence[torch.Tensor], types: Sequence[TensorType], role: str
    ) -> ctypes.Array[c_void_p]:
        """The runtime sees only addresses, so all else about a tensor is checked here."""
        if len(tensors) != len(types):
            raise ValueError(f"expected {len(types)} {role}, but got {len(tensors)}")
        for tensor, wanted in zip(tensors, types, strict=True):
            expected = wanted.dtype, wanted.shape, self._group.device
            found = tensor.dtype, tuple(tensor.shape), tensor.device
            if found != expected:
                raise ValueError(f"expected {expected} for '{wanted.name}', but got {found}")
            if not tensor.is_contiguous():
                raise ValueError(f"expected a contiguous tensor for '{wanted.name}'")
        return (c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors))
