"""Products of matrices and vectors."""

from typing import Any

from pkb._errors import Unsupported
from pkb._lowering.call import Call, Scalar
from pkb._lowering.dtypes import is_fp8
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term, where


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
