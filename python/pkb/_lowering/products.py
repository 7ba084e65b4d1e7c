"""Products of matrices and vectors."""

from typing import Any

from pkb._errors import Unsupported
from pkb._lowering.call import Call, Scalar
from pkb._lowering.dtypes import is_fp8, math_type
from pkb._lowering.registry import aten, rule
from pkb._lowering.terms import Term, where


def gemm(a: Term, b: Term) -> Term:
    if not a.is_float or is_fp8(a.dtype) or a.dtype != b.dtype:
        raise Unsupported(f"pkb has no product of matrices of {a.dtype} and {b.dtype}")
    if not a.numel:
        return a.full(0, [*a.shape[:-1], b.shape[-1]])
    return a.like(a.g.gemm(a.value, b.value, "nn"))


@rule(aten.mm.default, aten.bmm.default, aten.mv.default)
def _product(call: Call, a: Term, b: Term) -> Term:
    return gemm(a, b.reshape([*b.shape, 1]) if b.ndim == 1 else b).reshape(call.shape)


@rule(aten.mm.dtype, aten.bmm.dtype)
def _wide_product(call: Call, a: Term, b: Term, dtype: Any) -> Term:
    return gemm(a.to(dtype), b.to(dtype))


@rule(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def _add_product(
    call: Call, x: Term, a: Term, b: Term, beta: Scalar | None = None, alpha: Scalar | None = None
) -> Term:
    dtype = math_type(call.dtype)
    product = _product(call, a, b).to(dtype)
    if alpha is not None:
        product = product * call.operand(alpha, dtype)
    x = x.to(dtype)
    if beta is not None:
        # With a beta of 0, not even a NaN in `x` counts.
        factor = call.operand(beta, dtype, ())
        x = where(factor.equals(0), 0, x * factor)
    return product + x


@rule(aten.dot.default, aten.vdot.default)
def _dot(call: Call, a: Term, b: Term) -> Term:
    return (a.widened() * b.widened()).sum([0])
