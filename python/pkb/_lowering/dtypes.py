"""PyTorch's element types, and those of a graph."""

import functools
import math
from collections.abc import Sequence

import torch
from torch.utils._python_dispatch import _disable_current_modes

from pkb._builder import Shape
from pkb._errors import Unsupported

_ELEMENT_TYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.float8_e5m2: "f8E5M2",
    torch.int64: "i64",
    torch.uint64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.uint8: "i8",
    torch.bool: "i1",
}


def element_type(dtype: torch.dtype) -> str:
    """The type that holds the bits of `dtype`. A graph's i8 is signed, even if it holds a uint8."""
    if dtype not in _ELEMENT_TYPES:
        raise Unsupported(f"pkb has no kernels for {dtype}")
    return _ELEMENT_TYPES[dtype]


def stored_shape(shape: Sequence[int], dtype: torch.dtype) -> Shape:
    """A graph holds a complex number as two reals, along a last axis."""
    return (*shape, 2) if dtype.is_complex else tuple(shape)


def stored_type(x: torch.Tensor) -> tuple[Shape, str]:
    """The shape and the element type that `x` has in a graph."""
    is_pair = x.dtype in (torch.complex64, torch.complex128)
    return stored_shape(x.shape, x.dtype), element_type(x.dtype.to_real() if is_pair else x.dtype)


def is_fp8(dtype: torch.dtype) -> bool:
    return dtype in (torch.float8_e4m3fn, torch.float8_e5m2)


@functools.cache
def saturation(dtype: torch.dtype) -> float | None:
    """The value at which casts to an 8-bit float stop, if they do in this release of PyTorch."""
    with _disable_current_modes():
        beyond = torch.full((), math.inf, device="cpu").to(dtype).item()
    return beyond if math.isfinite(beyond) else None


def number_type(dtype: torch.dtype) -> torch.dtype:
    """`dtype`, or a wider type if the graph's arithmetic would refuse or misread it."""
    if is_fp8(dtype):
        return torch.float32
    return torch.int32 if dtype in (torch.bool, torch.uint8) else dtype


def math_type(dtype: torch.dtype) -> torch.dtype:
    """The type in which an op computes a result of `dtype`, before its one rounding."""
    return torch.float32 if dtype in (torch.bfloat16, torch.float16) else number_type(dtype)
