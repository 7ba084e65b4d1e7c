"""Ops on complex numbers, as formulas on their two parts.

A conjugate or negative view, which PyTorch only marks as such, is computed like any other op.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

# Their rules must be there to be shared.
from pkb._lowering import factories, indexing, strides, subscripts  # noqa: F401
from pkb._lowering.arithmetic import plus_product
from pkb._lowering.call import Call, Scalar
from pkb._lowering.functions import hypot
from pkb._lowering.layouts import positions, shifted, with_copies
from pkb._lowering.reductions import Dims, axes_of
from pkb._lowering.registry import COMPLEX_RULES, RULES, aten, functional_overloads, rule
from pkb._lowering.terms import Term, combine, from_parts, from_reals, where

Parts = tuple[Term, Term]

# Terms move complex numbers as they do any others, so these need no second rule.
_MOVES = """
    alias as_strided as_strided_scatter cat clone constant_pad_nd copy detach diagonal
    diagonal_scatter expand flip gather index index_copy index_select lift_fresh narrow permute
    repeat reshape roll select select_scatter slice slice_scatter split split_with_sizes squeeze
    stack t transpose tril triu unbind unfold unsafe_split unsafe_split_with_sizes unsqueeze view
    where _reshape_alias _to_copy _unsafe_view

    empty empty_like empty_strided fill full full_like new_empty new_empty_strided new_full new_ones
    new_zeros ones ones_like scalar_tensor zero zeros zeros_like _assert_tensor_metadata
"""
COMPLEX_RULES.update(
    (op, RULES[op])
    for name in _MOVES.split()
    for op in functional_overloads(name) + functional_overloads(f"{name}_copy")
    if op in RULES and op._overloadname != "dtype"
)

_rule = partial(rule, table=COMPLEX_RULES)

_rule(*with_copies(aten.view_as_real.default))(lambda call, z: z.as_real())
_rule(*with_copies(aten.view_as_complex.default))(lambda call, x: from_reals(x))
_rule(aten.complex.default)(lambda call, real, imaginary: from_parts(real, imaginary))
_rule(aten.abs.default)(lambda call, z: hypot(*z.parts()))
_rule(aten.angle.default)(lambda call, z: combine("math.atan2", None, *z.parts()[::-1]))
_rule(aten.neg.default)(lambda call, z: from_reals(-z.as_real()))
# The imaginary part of a conjugate is such a view.
rule(*with_copies(aten._neg_view.default))(lambda call, x: -x)


@_rule(aten.polar.default)
def _polar(call: Call, radius: Term, angle: Term) -> Term:
    return from_parts(radius * angle.apply("cos"), radius * angle.apply("sin"))


@_rule(aten.sgn.default)
def _direction(call: Call, z: Term) -> Term:
    length = hypot(*z.parts()).to(z.dtype.to_real())
    return from_parts(*(where(length.equals(0), 0, part / length) for part in z.parts()))


@_rule(aten.sum.default, aten.sum.dim_IntList)
def _sum(call: Call, z: Term, dims: Dims = None, keepdim: bool = False, dtype: Any = None) -> Term:
    return z.to(call.dtype).sum(axes_of(z, dims))


# Arithmetic keeps each row of pairs as one axis. With an axis for the parts, a short row under a
# broadcast, as in a rotary embedding, would get tiles of two columns whose rows lie far apart.


def _is_real_part(row: Term) -> Term:
    return (positions(row, row.ndim - 1) & 1).equals(0)


def _doubled_parts(call: Call, z: Term | Scalar) -> Parts:
    """Each part in both places of its pair. As in PyTorch, a real operand gets zeros."""
    if not isinstance(z, Term) or z.with_axis().shape[-1] == 1:
        return call.operand(z, call.dtype, ()).parts()
    last = z.ndim - 1
    if not z.dtype.is_complex:
        real = z.take(last, positions(z, last, 2 * z.shape[last]) / 2).to(call.dtype.to_real())
        return real, real.full(0, ())
    row = z.to(call.dtype).as_rows()
    before, after = (shifted(row, last, by, row.shape[last]) for by in (1, -1))
    return where(_is_real_part(row), row, before), where(_is_real_part(row), after, row)


def _joined(call: Call, real: Term, imaginary: Term) -> Term:
    shape = call.shape or (1,)
    real = real.expand([*shape[:-1], 2 * shape[-1]])
    return from_reals(where(_is_real_part(real), real, imaginary).reshape([*shape, 2]))


def _arithmetic(
    formula: Callable[..., Parts], call: Call, z: Term | Scalar, w: Term | Scalar
) -> Term:
    return _joined(call, *formula(*_doubled_parts(call, z), *_doubled_parts(call, w)))


def _multiply(a: Term, b: Term, c: Term, d: Term) -> Parts:
    """Rounds as PyTorch's CUDA kernel does. An FFT spreads a last bit over its small results."""
    return plus_product(-(b * d), a, c), plus_product(b * c, a, d)


def _divide(a: Term, b: Term, c: Term, d: Term) -> Parts:
    """Smith's method, which does not overflow where the divisor's square would."""
    is_flat = abs(c) >= abs(d)
    # Otherwise both numbers are turned by a right angle.
    a, b, c, d = (where(is_flat, *each) for each in ((a, b), (b, -a), (c, d), (d, -c)))
    is_zero = c.equals(0) & d.equals(0)
    ratio = where(is_zero, 0, d / c)
    length = where(is_zero, 0, plus_product(c, d, ratio))
    return plus_product(a, b, ratio) / length, plus_product(b, -a, ratio) / length


_FORMULAS: dict[Any, Callable[..., Parts]] = {
    aten.add: lambda a, b, c, d: (a + c, b + d),
    aten.sub: lambda a, b, c, d: (a - c, b - d),
    aten.rsub: lambda a, b, c, d: (c - a, d - b),
    aten.mul: _multiply,
    aten.div: _divide,
}
for _op, _formula in _FORMULAS.items():
    _rule(_op.Tensor, _op.Scalar)(partial(_arithmetic, _formula))
_rule(aten.reciprocal.default)(lambda call, z: _arithmetic(_divide, call, 1, z))


@_rule(*with_copies(aten._conj.default), aten._conj_physical.default)
def _conjugate(call: Call, z: Term) -> Term:
    return _joined(call, z.as_rows(), -z.as_rows())
