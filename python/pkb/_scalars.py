"""The element types of a graph, and their numbers."""

import math

FLOATS = ("f64", "f32", "bf16", "f16")
FP8S = ("f8E4M3FN", "f8E5M2")
INTEGERS = ("i8", "i16", "i32", "i64")
BITS = {
    **dict(zip(FLOATS + FP8S, (64, 32, 16, 16, 8, 8), strict=True)),
    **{dtype: int(dtype[1:]) for dtype in ("i1", *INTEGERS)},
}
_MANTISSA_BITS = {"f64": 52, "f32": 23, "bf16": 7, "f16": 10, "f8E5M2": 2}


def is_float(dtype: str) -> bool:
    return not dtype.startswith("i")


def identity_of(by: str, dtype: str) -> float:
    if by in ("sum", "product"):
        return int(by == "product")
    if dtype == "i1":
        return int(by == "min")
    limit: float = math.inf if is_float(dtype) else 1 << BITS[dtype] - 1
    return -limit if by == "max" else limit - 1


def spell_number(number: float, dtype: str) -> str:
    if not is_float(dtype):
        return str(int(number))
    if math.isfinite(number):
        return f"{number:.17e}"
    # MLIR spells infinities and NaNs by their bits.
    sign, mantissa = 1 << BITS[dtype] - 1, _MANTISSA_BITS[dtype]
    infinity = sign - (1 << mantissa)
    return hex(infinity | (1 << mantissa - 1 if math.isnan(number) else sign * (number < 0)))
