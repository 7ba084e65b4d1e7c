"""Traces products with a COO matrix, or a batch of them, that the function is given or builds.

No graph holds a sparse tensor. We note its entries in place of an op, and the recorder refuses any
use of it that is not written out here.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.weak import WeakIdKeyDictionary

from pkb._capture.recorder import Recorder
from pkb._capture.refusals import refuse
from pkb._capture.sparse_product import MOST_PRODUCTS, PRODUCT

aten = torch.ops.aten

_BUILD = aten._sparse_coo_tensor_with_dims_and_tensors.default
_PRODUCTS = (
    aten.mm.default, aten.bmm.default, aten.mv.default, aten.addmm.default,
    aten._sparse_addmm.default,
)  # fmt: skip


class _Matrix(NamedTuple):
    """Its entries may repeat a position even if it counts as coalesced."""

    shape: Sequence[int]
    coordinates: Sequence[Tensor]
    values: Tensor
    is_coalesced: bool = False

    def permute(self, order: Sequence[int]) -> "_Matrix":
        shape, coordinates = ([each[axis] for axis in order] for each in self[:2])
        return _Matrix(shape, coordinates, self.values)

    def copy(self, device: torch.device, dtype: torch.dtype) -> "_Matrix":
        def convert(x: Tensor, dtype: torch.dtype) -> Tensor:
            return x.clone().to(device, dtype)

        coordinates = [convert(x, x.dtype) for x in self.coordinates]
        return self._replace(coordinates=coordinates, values=convert(self.values, dtype))

    def times(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        if len(self.values) * x.shape[len(self.shape) - 1 :].numel() > MOST_PRODUCTS:
            refuse("PyTorch needs less memory for a product with so large a sparse tensor")
        return PRODUCT(self.shape, self.coordinates, self.values, x, dtype)


# What gives the matrix of each fake sparse tensor, by ops that it records.
_matrices = WeakIdKeyDictionary()


def is_matrix(value: Any) -> bool:
    """Whether a real value is a sparse tensor that a trace can take as an input."""
    return (
        type(value) in (Tensor, torch.nn.Parameter)
        and value.is_sparse
        and _fits(value.sparse_dim(), value.dense_dim(), value.dtype)
        and not (value.requires_grad or vars(value))
        and value.grad is None
    )


def stand_in_for_matrix(real: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    """Takes the stand-ins for its two parts."""
    options = {"dtype": real.dtype, "layout": real.layout, "device": real.device}
    with values.fake_mode, torch.inference_mode(False):
        fake = _BUILD(real.dim(), 0, real.shape, indices, values, **options)
    if type(real) is torch.nn.Parameter:
        fake._is_param = True
    is_coalesced = real.is_coalesced()
    return _noted(fake, lambda: _Matrix([*fake.shape], indices.unbind(), values, is_coalesced))


def is_untouched(fake: Tensor, values: Tensor) -> bool:
    """Whether a stand-in has escaped the changes that take no op, such as `fake.data = other`."""
    with _disable_current_modes(), values.fake_mode:
        is_same = torch._C._storage_id(fake._values()) == torch._C._storage_id(values)
    return is_same and not fake.requires_grad and fake.grad is None


def trace_sparse(
    recorder: Recorder, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Records dense ops in place of `op` and returns its result, or else returns None."""
    if op is _BUILD:
        sparse_dims, dense_dims, shape, indices, values = args
        if not _fits(sparse_dims, dense_dims, values.dtype) or len(values) < 2:
            return None
        # The tensor shares memory with both, so it sees later changes.
        with recorder:
            built = _Matrix(shape, indices.unbind(), values, bool(kwargs.get("is_coalesced")))
        return _noted(op(*args, **kwargs), lambda: built)

    if not any(isinstance(x, Tensor) and x in _matrices for x in args):
        return None
    if op is aten.detach.default:
        return _noted(op(*args), _matrices[args[0]])
    with recorder:
        operands = [_matrices[x]() if isinstance(x, Tensor) and x in _matrices else x for x in args]
        if op in _PRODUCTS:
            return _multiply(op, *operands, **kwargs)
    matrix = operands[0]
    if op is aten.is_coalesced.default:
        return matrix.is_coalesced
    if op is aten._coalesce.default:
        matrix = matrix._replace(is_coalesced=True)
    elif order := _permutation(op, args):
        matrix = matrix.permute(order)
    elif op is not aten._to_copy.default:
        return None
    fake = op(*args, **kwargs)
    if not (fake.is_sparse and fake.is_floating_point()):
        return None
    with recorder:
        copy = matrix.copy(fake.device, fake.dtype)
    return _noted(fake, lambda: copy)


def _fits(sparse_dims: int, dense_dims: int, dtype: torch.dtype) -> bool:
    return sparse_dims in (2, 3) and not dense_dims and dtype.is_floating_point


def _noted(fake: Tensor, matrix: Callable[[], _Matrix]) -> Tensor:
    _matrices[fake] = matrix
    return fake


def _permutation(op: OpOverload, args: Sequence[Any]) -> list[int] | None:
    """The new order of the axes, if `op` changes that and nothing else."""
    if op not in (aten.t.default, aten.transpose.int, aten.permute.default):
        return None
    axes = [*range(args[0].dim())]
    if op is aten.permute.default:
        order = [axes[axis] for axis in args[1]]
    else:
        order, (one, other) = axes[:], args[1:] or (0, 1)
        order[one], order[other] = axes[other], axes[one]
    return None if order == axes else order


def _multiply(op: OpOverload, *operands: Any, beta: float = 1, alpha: float = 1) -> Tensor | None:
    *addends, a, b = operands
    is_left = isinstance(a, _Matrix)
    matrix, x = (a, b) if is_left else (b, a)
    if not all(isinstance(each, Tensor) and not each.is_sparse for each in (x, *addends)):
        return None
    axes = {aten.bmm.default: (3, 3), aten.mv.default: (2, 1)}.get(op, (2, 2))
    if (len(a.shape), len(b.shape)) != axes or (not is_left and axes != (2, 2)):
        return None
    if [*a.shape[:-2], a.shape[-1]] != [*b.shape[: axes[0] - 1]]:
        return None
    if any(
        (y.dtype, y.device) != (matrix.values.dtype, matrix.values.device) for y in (x, *addends)
    ):
        return None
    adds = addends and beta != 0
    # What follows the product comes before the rounding to 16 bits.
    dtype = torch.promote_types(x.dtype, torch.float32) if adds or alpha != 1 else x.dtype
    total = matrix.times(x, dtype) if is_left else matrix.permute([1, 0]).times(x.t(), dtype).t()
    total = total if alpha == 1 else total * alpha
    if adds:
        total = total.add(addends[0].expand_as(total), alpha=beta)
    return total.to(x.dtype)
