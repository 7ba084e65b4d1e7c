"""The product of a COO matrix, or a batch of them, and a dense tensor.

It is one op in the first trace, so that a loop of them can be rolled up. In the second it becomes a
gather and a scatter. Equal positions are never merged, since the scatter adds them up anyway.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

# Unlike cuSPARSE, we store each product before we sum them.
MOST_PRODUCTS = 2**25

_library = torch.library.Library("pkb_sparse", "DEF")
_library.define(
    "product(int[] shape, Tensor[] coordinates, Tensor values, Tensor x, ScalarType to) -> Tensor"
)
PRODUCT = torch.ops.pkb_sparse.product.default


class Entries(NamedTuple):
    shape: Sequence[int]
    # For each axis, the index of each value.
    coordinates: Sequence[Tensor]
    values: Tensor

    def times(self, take: Callable[[Tensor], Tensor], axes: int, dtype: torch.dtype) -> Tensor:
        """`take` gives rows of the dense operand, counted across its batches, with `axes` axes."""
        *batches, height, _ = self.shape
        rows, columns = map(self._across_batches, (-2, -1))
        wide = torch.promote_types(self.values.dtype, torch.float32)
        factors = self.values.to(wide).view(-1, *[1] * (axes - 1))
        products = take(columns).to(wide) * factors
        sums = products.new_zeros(math.prod(batches) * height, *products.shape[1:])
        return sums.index_add(0, rows, products).unflatten(0, (*batches, height)).to(dtype)

    def times_each(
        self, take: Callable[[slice, Tensor], Tensor], count: int, width: int, dtype: torch.dtype
    ) -> Tensor:
        """Multiplies `count` operands of `width` columns, as many at a time as there is room for.

        They lie along the last axis but one, in the result and in what `take` gives for some.
        """
        rounds = math.ceil(count / (MOST_PRODUCTS // (len(self.values) * width)))
        step = math.ceil(count / rounds)
        parts = (slice(first, first + step) for first in range(0, count, step))
        return torch.cat([self.times(partial(take, part), 3, dtype) for part in parts], -2)

    def _across_batches(self, axis: int) -> Tensor:
        index, size = self.coordinates[axis], self.shape[axis]
        if len(self.shape) == 2:
            return index
        # An index outside its matrix must fail the call, and not reach the next matrix.
        return torch.where((index >= 0) & (index < size), self.coordinates[0] * size + index, -1)


def multiply(
    shape: Sequence[int],
    coordinates: Sequence[Tensor],
    values: Tensor,
    x: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    """Computes PRODUCT. Its sums are rounded once, to `dtype`."""
    rows = x.flatten(0, len(shape) - 2)
    entries = Entries(shape, coordinates, values)
    return entries.times(lambda columns: rows.index_select(0, columns), rows.dim(), dtype)


torch.library.register_fake(PRODUCT, multiply, lib=_library)
