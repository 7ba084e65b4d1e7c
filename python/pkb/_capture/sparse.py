"""Traces products with a COO matrix that the function builds, as a gather and a scatter.

No graph holds a sparse tensor. We note its entries in place of an op, and the recorder refuses any
use of it that is not written out here.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils.weak import WeakIdKeyDictionary

from pkb._capture.recorder import Recorder
from pkb._capture.refusals import refuse

aten = torch.ops.aten

# Unlike cuSPARSE, we store each product before we sum them.
_MAX_PRODUCTS = 2**25

_PRODUCTS = (aten.mm.default, aten.mv.default, aten.addmm.default, aten._sparse_addmm.default)


class _Matrix(NamedTuple):
    """Equal positions are never merged, since a product adds them up anyway."""

    shape: Sequence[int]
    rows: Tensor
    columns: Tensor
    values: Tensor
    is_coalesced: bool = False

    def t(self) -> "_Matrix":
        return _Matrix(self.shape[::-1], self.columns, self.rows, self.values)

    def times(self, x: Tensor) -> Tensor:
        """Gives the sums before they are rounded to 16 bits."""
        if len(self.values) * x.shape[1:].numel() > _MAX_PRODUCTS:
            refuse("PyTorch needs less memory for a product with so large a sparse tensor")
        wide = torch.promote_types(x.dtype, torch.float32)
        factors = self.values.to(wide).view(-1, *[1] * (x.ndim - 1))
        products = x.index_select(0, self.columns).to(wide) * factors
        return products.new_zeros(self.shape[0], *x.shape[1:]).index_add(0, self.rows, products)


_matrices = WeakIdKeyDictionary()


def trace_sparse(
    recorder: Recorder, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Records dense ops in place of `op` and returns its result, or else returns None."""
    if op is aten._sparse_coo_tensor_with_dims_and_tensors.default:
        *dims, shape, indices, values = args
        if dims != [2, 0] or len(values) < 2 or not values.is_floating_point():
            return None
        # The tensor shares memory with both, so it sees later changes.
        with recorder:
            rows, columns = indices.unbind()
        matrix = _Matrix(shape, rows, columns, values, bool(kwargs.get("is_coalesced")))
        return _noted(op(*args, **kwargs), matrix)

    operands = [_matrices.get(x, x) if isinstance(x, Tensor) else x for x in args]
    if not any(isinstance(x, _Matrix) for x in operands):
        return None
    if op in _PRODUCTS:
        with recorder:
            return _multiply(*operands, **kwargs)
    matrix = operands[0]
    if op is aten.is_coalesced.default:
        return matrix.is_coalesced
    if op is aten._coalesce.default:
        matrix = matrix._replace(is_coalesced=True)
    elif op is aten.t.default or (op is aten.permute.default and args[1] == [1, 0]):
        matrix = matrix.t()
    else:
        return None
    with recorder:
        copy = _Matrix(*(x.clone() if isinstance(x, Tensor) else x for x in matrix))
    return _noted(op(*args, **kwargs), copy)


def _noted(fake: Tensor, matrix: _Matrix) -> Tensor:
    _matrices[fake] = matrix
    return fake


def _multiply(*operands: Any, beta: float = 1, alpha: float = 1) -> Tensor | None:
    *addends, a, b = operands
    is_left = isinstance(a, _Matrix)
    matrix, x = (a, b) if is_left else (b, a)
    if not all(isinstance(each, Tensor) and not each.is_sparse for each in (x, *addends)):
        return None
    if a.shape[-1] != b.shape[0] or any(y.dtype != matrix.values.dtype for y in (x, *addends)):
        return None
    total = matrix.times(x) if is_left else matrix.t().times(x.t()).t()
    total = total if alpha == 1 else total * alpha
    if addends and beta != 0:
        total = total.add(addends[0].expand_as(total), alpha=beta)
    return total.to(x.dtype)
