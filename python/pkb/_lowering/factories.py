"""Ops that make a tensor from numbers, and copies and casts."""

from functools import partial
from typing import Any

import torch

from pkb._errors import Unsupported
from pkb._lowering.call import Call, Scalar
from pkb._lowering.dtypes import element_type, math_type
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term, combine, iota


def _constant(number: float, call: Call, *shape: Any, dtype: Any = None) -> Term:
    return call.operand(number, call.dtype)


rule(aten.ones.default, aten.ones_like.default, aten.new_ones.default)(partial(_constant, 1))
rule(
    *(aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default, aten.zero.default),
    *(aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default),
    *(aten.empty_strided.default, aten.new_empty_strided.default, aten.empty_permuted.default),
    aten._efficientzerotensor.default,
)(partial(_constant, 0))


@rule(
    *(aten.full.default, aten.full_like.default, aten.new_full.default),
    *(aten.fill.Scalar, aten.fill.Tensor, aten.scalar_tensor.default),
)
def _full(call: Call, *shape_and_value: Any, dtype: Any = None) -> Term:
    return call.operand(shape_and_value[-1], call.dtype)


@rule(aten.arange.default)
def _count(call: Call, end: Scalar, dtype: Any = None) -> Term:
    return iota(call.g, call.shape, 0, torch.int64 if call.dtype == torch.int64 else torch.int32)


@rule(aten.arange.start, aten.arange.start_step)
def _arange(call: Call, start: Scalar, end: Scalar, step: Scalar = 1, dtype: Any = None) -> Term:
    # PyTorch's CPU kernel has f64 for f32 too, and a step may be far smaller than the start.
    wide = torch.float64 if call.dtype == torch.float32 else math_type(call.dtype)
    return call.operand(start, wide) + _count(call, end).to(wide) * call.operand(step, wide)


@rule(aten.eye.default, aten.eye.m)
def _eye(call: Call, *shape: int, dtype: Any = None) -> Term:
    return iota(call.g, call.shape, 0).equals(iota(call.g, call.shape, 1))


def _check_device(call: Call, position: int) -> None:
    source, target = call.traced(position).device, call.result.device
    if source != target:
        raise Unsupported(f"pkb does not copy from {source} to {target}")


@rule(aten._to_copy.default, torch.ops.prims.convert_element_type.default)
def _convert(call: Call, x: Term, dtype: Any = None) -> Term:
    _check_device(call, 0)
    return x


@rule(aten.copy.default)
def _copy(call: Call, target: Term, source: Term | Scalar, non_blocking: bool = False) -> Term:
    if isinstance(source, Term) and source.ndim:
        _check_device(call, 1)
    return call.operand(source, call.dtype)


@rule(aten.view.dtype, aten.view_copy.dtype)
def _reinterpret(call: Call, x: Term, dtype: torch.dtype) -> Term:
    """Between widths, the parts of an element lie along the last axis, the lowest first."""
    if x.dtype.itemsize == dtype.itemsize:
        return _bitcast(x, dtype)
    words, result = _bitcast(x, _INTEGERS[x.dtype.itemsize]), _INTEGERS[dtype.itemsize]
    if x.dtype.itemsize > dtype.itemsize:
        parts = words.reshape([*x.shape, 1]).expand([*x.shape, x.dtype.itemsize // dtype.itemsize])
        shifts = parts.iota(x.ndim).to(parts.dtype) * (8 * dtype.itemsize)
        return _bitcast(combine(None, "arith.shrui", parts, shifts).to(result), dtype)
    bits = 8 * x.dtype.itemsize
    parts = words.reshape([*call.shape, dtype.itemsize // x.dtype.itemsize]).to(result)
    shifted = combine(
        None, "arith.shli", parts & (2**bits - 1), parts.iota(x.ndim).to(result) * bits
    )
    return _bitcast(shifted.sum([x.ndim]), dtype)


_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _bitcast(x: Term, dtype: torch.dtype) -> Term:
    if x.dtype == torch.bool:
        x = x.to(torch.int8)
    if dtype == torch.bool:
        return _bitcast(x, torch.int8).to(dtype)
    value, element = x.value, element_type(dtype)
    if value.dtype != element:
        value = x.g.convert("arith.bitcast", value, element)
    return Term(x.g, value, dtype)


@rule(aten._assert_tensor_metadata.default)
def _assert_metadata(call: Call, *args: Any, **kwargs: Any) -> list[Term]:
    """Tracing has checked it."""
    return []
