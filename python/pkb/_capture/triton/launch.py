"""The op that launches a kernel. Unlike the kernel, it changes none of its operands.

A kernel may reach all of the memory under a tensor that it is given. So the op takes the tensor
that each argument is a view of, and returns a new one for each that the kernel may write.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pkb._capture.recorder import Layout

Grid = tuple[int, ...]


class Memory(NamedTuple):
    layout: Layout
    is_written: bool
    # Whether nothing has been stored in it yet. It is then no operand of the op.
    is_blank: bool


class Pointer(NamedTuple):
    """An argument that views the memory of this number."""

    memory: int
    layout: Layout


class Open(NamedTuple):
    """An argument that is the op's number at this place."""

    place: int


@dataclass(frozen=True)
class Launch:
    kernel: Any
    memories: tuple[Memory, ...]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # The parameters that an autotuner chooses, and the grid for each of its choices.
    tuned: tuple[str, ...]
    grids: dict[tuple[Any, ...], Grid]

    def register(self, name: str) -> str:
        """Returns what the op knows it by, which equal launches share."""
        key = f"{id(self.kernel)} {self.memories} {self.args} {self.kwargs} {self.grids}"
        known = _names.setdefault(key, f"{name} {len(_names)}")
        _launches.setdefault(known, self)
        return known

    def grid(self, chosen: dict[str, Any]) -> Grid:
        return self.grids[tuple(chosen[name] for name in self.tuned)]


_names: dict[str, str] = {}
_launches: dict[str, Launch] = {}


def _allocate(layout: Layout, device: torch.device) -> Tensor:
    return torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device=device)


def _prepare(memory: Memory, x: Tensor) -> Tensor:
    """The kernel has been told the strides of the trace."""
    layout = memory.layout
    if x.stride() == layout.strides and not memory.is_written:
        return x
    copy = _allocate(layout, x.device)
    once = tuple(slice(None if stride else 1) for stride in layout.strides)
    copy[once] = x[once]
    return copy


def _view(x: Tensor, whole: Layout, layout: Layout) -> Tensor:
    if layout == whole:
        return x
    start = (x.storage_offset() - whole.offset) * x.itemsize // layout.dtype.itemsize
    view = x.new_empty(0, dtype=layout.dtype)
    return view.set_(x.untyped_storage(), start + layout.offset, layout.shape, layout.strides)


def _run(name: str, tensors: list[Tensor], numbers: list[float], *, device: Any) -> list[Tensor]:
    launch, given = _launches[name], iter(tensors)
    bases = [
        _allocate(memory.layout, device) if memory.is_blank else _prepare(memory, next(given))
        for memory in launch.memories
    ]

    def resolve(x: Any) -> Any:
        if type(x) is Pointer:
            return _view(bases[x.memory], launch.memories[x.memory].layout, x.layout)
        return numbers[x.place] if type(x) is Open else x

    kwargs = {key: resolve(x) for key, x in launch.kwargs.items()}
    launch.kernel[launch.grid](*map(resolve, launch.args), **kwargs)
    return [x for x, memory in zip(bases, launch.memories, strict=True) if memory.is_written]


def _results(name: str, *_: Any, device: Any) -> list[Tensor]:
    return [_allocate(each.layout, device) for each in _launches[name].memories if each.is_written]


_library = torch.library.Library("pkb_triton", "DEF")
_library.define(
    "launch(str name, Tensor[] tensors, Scalar[] numbers, *, Device device) -> Tensor[]"
)
_library.impl("launch", _run, "CompositeExplicitAutograd")
torch.library.register_fake("pkb_triton::launch", _results, lib=_library)

LAUNCH = torch.ops.pkb_triton.launch.default
