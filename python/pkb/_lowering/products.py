"""Products of matrices and vectors."""

from typing import Any

from pkb._errors import Unsupported
from pkb._lowering.call import Call, Scalar
from pkb._lowering.dtypes import is_fp8
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term, concat, where


def _gemm(a: Term, b: Term, wide: bool = False) -> Term:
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


@rule(aten._grouped_mm.default)
def _grouped_mm(
    call: Call, a: Term, b: Term, offs: Term | None = None, bias: Any = None, out_dtype: Any = None
) -> Term:
    """Where PyTorch leaves the result past the last group as it finds it, we give zeros."""
    if bias is not None or not a.dtype == b.dtype == call.dtype or is_fp8(a.dtype):
        raise Unsupported("pkb has no grouped product with a bias, or of several types")
    if offs is None or not a.numel:
        return _gemm(a, b) if a.numel else a.full(0, call.shape)
    if a.ndim == 3:
        return _grouped_mm(call, b.transpose(), a.transpose(), offs).transpose()
    length = a.shape[b.ndim == 2]
    starts = concat([offs.full(0, [1]), offs.slice(0, 0, offs.numel - 1)], 0)
    message = f"`offs` of _grouped_mm() must not be negative, fall, or pass {length}"
    sizes = a.g.require((offs - starts).value, ((offs >= starts) & (offs <= length)).value, message)
    return a.like(a.g.grouped_gemm(a.value, b.value, sizes, "nn"))


rule(aten.mm.default, aten.bmm.default)(lambda call, a, b: _gemm(a, b))
rule(aten.mv.default)(lambda call, a, b: _gemm(a, _column(b)))
rule(aten.mm.dtype, aten.bmm.dtype)(lambda call, a, b, dtype: _gemm(a.to(dtype), b.to(dtype)))


@rule(aten.dot.default, aten.vdot.default)
def _dot(call: Call, a: Term, b: Term) -> Term:
    return (a.widened() * b.widened()).sum([0])


@rule(aten.addmm.default, aten.baddbmm.default)
def _addmm(
    call: Call, x: Term, a: Term, b: Term, beta: Scalar | None = None, alpha: Scalar | None = None
) -> Term:
    product = _gemm(a, b, wide=True)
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
