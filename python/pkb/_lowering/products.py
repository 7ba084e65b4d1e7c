"""Products of matrices and vectors."""

from typing import Any

import torch

from pkb._builder import Value
from pkb._errors import Unsupported
from pkb._lowering.call import Call, Scalar
from pkb._lowering.dtypes import element_type, is_fp8
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term, concat, where

Scaled = tuple[Term, Term]
"""8-bit floats and their scales."""

_BLOCK = 128


def gemm(a: Term, b: Term, wide: bool = False) -> Term:
    """With `wide`, gives the sums before they are rounded to 16 bits."""
    if not a.is_float or is_fp8(a.dtype) or a.dtype != b.dtype:
        raise Unsupported(f"pkb has no product of matrices of {a.dtype} and {b.dtype}")
    if a.numel:
        unrounded = wide and a.dtype.itemsize == 2
        product = a.like(a.g.gemm(a.value, b.value, "nn", unrounded))
    else:
        product = a.full(0, [*a.shape[:-1], b.shape[-1]])
    return product.widened() if wide else product


def _column(vector: Term) -> Term:
    return vector.reshape([vector.numel, 1])


def _sizes(call: Call, offs: Term, length: int) -> Value:
    starts = concat([offs.full(0, [1]), offs.slice(0, 0, offs.numel - 1)], 0)
    name = call.node.target._opname
    message = f"`offs` of {name}() must not be negative, fall, or pass {length}"
    return call.g.require(
        (offs - starts).value, ((offs >= starts) & (offs <= length)).value, message
    )


@rule(aten._grouped_mm.default)
def _grouped_mm(
    call: Call, a: Term, b: Term, offs: Term | None = None, bias: Any = None, out_dtype: Any = None
) -> Term:
    """Where PyTorch leaves the result past the last group as it finds it, we give zeros."""
    if bias is not None or not a.dtype == b.dtype == call.dtype or is_fp8(a.dtype):
        raise Unsupported("pkb has no grouped product with a bias, or of several types")
    if offs is None or not a.numel:
        return gemm(a, b) if a.numel else a.full(0, call.shape)
    if a.ndim == 3:
        return _grouped_mm(call, b.transpose(), a.transpose(), offs).transpose()
    sizes = _sizes(call, offs, a.shape[b.ndim == 2])
    return a.like(a.g.grouped_gemm(a.value, b.value, sizes, "nn"))


def _scaled(call: Call, a: Scaled, b: Scaled, bias: Term | None, sizes: Value | None) -> Term:
    """Takes scales with their operands' axes. Only a result of bf16 is worth its own kernel."""
    for (x, scales), inner in (a, -1), (b, -2):
        blocks = [{1, -(-size // _BLOCK), size} for size in x.shape]
        blocks[inner] = {1, -(-x.shape[inner] // _BLOCK)}
        fits = scales.ndim == x.ndim and all(map(set.__contains__, blocks, scales.shape))
        if not (fits and is_fp8(x.dtype) and scales.dtype == torch.float32):
            raise Unsupported("pkb has only scales of f32 for a tensor, a row or a block of 128")
    dtype = torch.bfloat16 if call.dtype == torch.bfloat16 else torch.float32
    left, right = ((x.value, scales.value) for x, scales in (a, b))
    product = call.g.scaled_gemm(left, right, element_type(dtype), "nn", sizes, bias is not None)
    result = Term(call.g, product, dtype)
    return result.widened() + bias.to(torch.float32) if bias else result


@rule(aten._scaled_mm.default)
def _scaled_mm(
    call: Call,
    a: Term,
    b: Term,
    scale_a: Term,
    scale_b: Term,
    bias: Term | None = None,
    scale_result: Term | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Term:
    if is_fp8(call.dtype):
        raise Unsupported("pkb has no scaled product that gives 8-bit floats")
    left, right = (x.reshape([1, 1]) if x.numel == 1 else x for x in (scale_a, scale_b))
    return _scaled(call, (a, left), (b, right), bias, None)


@rule(aten._scaled_grouped_mm.default)
def _scaled_grouped_mm(
    call: Call,
    a: Term,
    b: Term,
    scale_a: Term,
    scale_b: Term,
    offs: Term | None = None,
    bias: Term | None = None,
    scale_result: Term | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Term:
    if (a.ndim, b.ndim, scale_a.ndim, scale_b.ndim) != (2, 3, 1, 2) or bias or not offs:
        raise Unsupported("pkb has scaled products only for groups of rows, scaled by row")
    right = scale_b.reshape([b.shape[0], 1, b.shape[2]])
    return _scaled(call, (a, _column(scale_a)), (b, right), None, _sizes(call, offs, a.shape[0]))


rule(aten.mm.default, aten.bmm.default)(lambda call, a, b: gemm(a, b))
rule(aten.mv.default)(lambda call, a, b: gemm(a, _column(b)))
rule(aten.mm.dtype, aten.bmm.dtype)(lambda call, a, b, dtype: gemm(a.to(dtype), b.to(dtype)))


@rule(aten.dot.default, aten.vdot.default)
def _dot(call: Call, a: Term, b: Term) -> Term:
    return (a.widened() * b.widened()).sum([0])


@rule(aten.addmm.default, aten.baddbmm.default)
def _addmm(
    call: Call, x: Term, a: Term, b: Term, beta: Scalar | None = None, alpha: Scalar | None = None
) -> Term:
    product = gemm(a, b, wide=True)
    if alpha is not None:
        product = product * call.operand(alpha, product.dtype, product.shape)
    x = x.to(product.dtype)
    if beta is not None:
        # With a beta of 0, not even a NaN in `x` counts.
        factor = call.operand(beta, x.dtype, x.shape)
        x = where(factor.equals(0), 0, x * factor)
    return product + x


@rule(aten.addmv.default)
def _addmv(call: Call, x: Term, a: Term, b: Term, **factors: Any) -> Term:
    return _addmm(call, _column(x), a, _column(b), **factors)


@rule(aten.addbmm.default)
def _addbmm(call: Call, x: Term, a: Term, b: Term, **factors: Any) -> Term:
    depth = b.count([0, 1])
    a, b = a.transpose(0, 1).reshape([a.shape[1], depth]), b.reshape([depth, b.shape[2]])
    return _addmm(call, x, a, b, **factors)
