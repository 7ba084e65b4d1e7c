"""Which tensors of a trace are padded, and along which axis."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pkb._capture.counted.counts import Count, Ledger
from pkb._capture.refusals import refuse

DEPENDS = "a length that depends on data"
UNBOUNDED = f"it makes a tensor of {DEPENDS}, with no bound such as torch._check(n <= 4096)"


@dataclass(frozen=True)
class Extent:
    count: Count
    axis: int
    capacity: int

    def used(self, like: Tensor) -> Tensor:
        """Which indices of the axis lie before the count, in a shape that broadcasts to `like`."""
        indices = torch.arange(self.capacity, device=like.device)
        mask = indices < self.count.tensor().to(like.device)
        return mask.reshape(self.capacity, *[1] * (like.dim() - self.axis - 1))


@dataclass(frozen=True)
class _Memory:
    count: Count
    capacity: int
    # From one index of the padded axis to the next.
    stride: int
    # To hold the storage keeps its id from being used again.
    storage: Any


class Extents:
    """A storage is padded, so all views of it are, or else cannot be used."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.is_checking = True
        self._padded: dict[int, _Memory] = {}
        self._frozen: dict[int, Any] = {}
        self._promised: dict[int, tuple[Count, Any]] = {}
        self._hooked: dict[int, Tensor] = {}

    @contextlib.contextmanager
    def unchecked(self) -> Iterator[None]:
        """Within this, padded tensors count as static ones of their capacity."""
        before, self.is_checking = self.is_checking, False
        try:
            yield
        finally:
            self.is_checking = before

    def pad(self, x: Tensor, count: Count | int, axis: int = 0) -> Tensor:
        """Declares that only `count` indices of an axis of the new tensor `x` are real."""
        if not isinstance(count, Count):
            return x if x.shape[axis] == count else x.narrow(axis, 0, count)
        if x.shape[axis] < 2 or not x.stride(axis):
            refuse(f"it has {DEPENDS} and is at most 1, or has empty rows")
        self.ledger.may_fork = False
        memory = _Memory(count, x.shape[axis], x.stride(axis), x.untyped_storage())
        self._padded[torch._C._storage_id(x)] = memory
        return x

    def promise(self, x: Tensor, count: Count) -> Tensor:
        """`x` stands for an empty tensor whose capacity only the exchange that fills it knows."""
        self.ledger.may_fork = False
        self._promised[torch._C._storage_id(x)] = count, x.untyped_storage()
        return x

    def promised(self, x: Any) -> Count | None:
        key = _storage_of(x)
        return self._promised[key][0] if key in self._promised else None

    def pad_gradient(self, x: Tensor) -> None:
        """The gradient of a padded tensor is padded, even if its formula does not show it."""
        extent = self.of(x)
        if not extent or not x.requires_grad or id(x) in self._hooked:
            return

        def pad(gradient: Tensor | None) -> Tensor | None:
            with torch._C.DisableTorchFunction():
                if gradient is None or self.of(gradient):
                    return gradient
                return self.pad(gradient.clone(), extent.count, extent.axis)

        self._hooked[id(x)] = x
        x.register_hook(pad)

    def of(self, x: Any) -> Extent | None:
        if self.promised(x) is not None:
            refuse(UNBOUNDED)
        memory = self._padded.get(_storage_of(x))
        if not memory:
            return None
        sides = [*zip(x.shape, x.stride(), strict=True)]
        if sides.count((memory.capacity, memory.stride)) != 1:
            refuse(f"it cuts or reshapes an axis of {DEPENDS}")
        return Extent(memory.count, sides.index((memory.capacity, memory.stride)), memory.capacity)

    def size(self, x: Tensor, axis: int) -> Count | int:
        extent = self.of(x)
        return extent.count if extent and extent.axis == axis % x.dim() else x.shape[axis]

    def freeze(self, *tensors: Tensor) -> None:
        """PyTorch would have made these views of each other, where we have made copies."""
        self._frozen |= {torch._C._storage_id(x): x.untyped_storage() for x in tensors}

    def require_writable(self, x: Tensor) -> None:
        if torch._C._storage_id(x) in self._frozen:
            refuse("it changes a tensor in place after cutting it at a count")


def _storage_of(x: Any) -> int:
    """Gives 0 for what has none."""
    return torch._C._storage_id(x) if isinstance(x, Tensor) and not x.is_sparse else 0
