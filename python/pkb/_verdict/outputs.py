"""What a call leaves behind, and the accuracy rule for each piece of it."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_leaves_with_path

from pkb._accuracy import Pool, find_units

_PIECE_ELEMENTS = 1 << 22  # A dozen copies in f64 must fit beside the other ranks'.

# One unit of a typical weight is more than an optimiser's whole step, so the rule alone would let a
# step be skipped. The step shows in the values near zero, which get a lenient pool of their own.
_NEAR_ZERO = 1 / 8  # Of the mean magnitude.
_FACTORS_NEAR_ZERO = {"RMS": 4.0}

# There is no truth wider than f64. Its results may err by this much of their mean magnitude.
_ERROR_OF_F64 = 2.0**-42
# A pool of exact zeros, as in a masked gradient, says little. Calls go on until enough values are
# not zero, unless so many calls have given none.
_MOST_SILENT_CALLS = 16

# After so many calls, an error so far above the baseline's is no matter of chance.
_CALLS_TO_CONVICT = 8
_HOPELESS_FACTORS = {"RMS": 16.0}


def list_outputs(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yields the tensors and plain values in `tree`, with the state of its modules."""
    for path, leaf in tree_leaves_with_path(tree):
        place = name + keystr(path)
        if isinstance(leaf, torch.nn.Module):
            yield from list_outputs(leaf.state_dict(keep_vars=True), place)
        elif isinstance(leaf, Tensor | int | float | str | torch.Size | None):
            yield place, leaf


@dataclass(frozen=True)
class Expected:
    """One output of one run of the function in PyTorch."""

    baseline: Any
    truth: tuple[Tensor, Tensor] | None  # As `Truth.read` gives it.
    may_be_unspecified: bool


def _split(tensor: Tensor) -> tuple[Tensor, ...]:
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.float()
    return tuple(tensor.flatten().split(_PIECE_ELEMENTS))


def _split_truth(run: Expected) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yields pieces of the baseline, of the truth, and of whether the values were only moved."""
    baselines = _split(run.baseline)
    if run.truth is None:
        return ((b, b.double(), torch.ones_like(b, dtype=torch.bool)) for b in baselines)
    truth, is_moved = run.truth
    if truth.is_complex():
        is_moved = torch.stack([is_moved, is_moved], -1)
    return zip(baselines, _split(truth), _split(is_moved), strict=True)


def _is_same(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | (a.isnan() & b.isnan())


def _clamp(value: Tensor, bounds: Sequence[Tensor]) -> Tensor:
    """The nearest value between the bounds, of which those that are NaN do not count."""
    if len(bounds) == 1:
        return bounds[0]
    low, high = (functools.reduce(pick, bounds) for pick in (torch.fmin, torch.fmax))
    return torch.minimum(torch.fmax(value, low), high)


def _describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype}{list(value.shape)} on {value.device}"
    return repr(value)


class Output:
    """Applies the rule to one output of one rank, over a series of calls."""

    def __init__(self) -> None:
        self.flaw: str | None = None  # A violation that no further call can excuse.
        self._pool, self._near_zero = Pool(), Pool()
        self._calls = self._nonzeros = 0

    def needs_more_calls(self, nonzeros: int) -> bool:
        if self._pool.is_empty:
            return False
        if not self._nonzeros:
            return self._calls < _MOST_SILENT_CALLS or not self._pool.is_full
        return self._nonzeros < nonzeros or not self._pool.is_full

    @property
    def is_hopeless(self) -> bool:
        is_settled = self._calls >= _CALLS_TO_CONVICT
        return bool(self.flaw or (is_settled and self._pool.compare(_HOPELESS_FACTORS)))

    def find_violation(self) -> str | None:
        if violation := self.flaw or self._pool.compare():
            return violation
        if self._near_zero.is_full and (violation := self._near_zero.compare(_FACTORS_NEAR_ZERO)):
            return f"among the values near zero, {violation}"
        return None

    def add(self, ours: Any, runs: Sequence[Expected]) -> None:
        """`runs` differ in their choices, and the first is PyTorch's as it is."""
        self._calls += 1
        expected, found = _describe(runs[0].baseline), _describe(ours)
        runs = [run for run in runs if _describe(run.baseline) == found]
        if not runs:
            self.flaw = f"expected {expected}, but got {found}"
        elif not isinstance(ours, Tensor) or not ours.numel():
            return
        elif all(run.truth is None for run in runs):
            for piece, *baselines in zip(
                _split(ours), *(_split(run.baseline) for run in runs), strict=True
            ):
                self._require(_is_same(piece, _clamp(piece, baselines)), piece, baselines[0])
        else:
            for piece, *others in zip(_split(ours), *map(_split_truth, runs), strict=True):
                self._add_floats(piece, others, runs[0].may_be_unspecified)

    def _require(self, is_right: Tensor, ours: Tensor, expected: Tensor) -> None:
        if not self.flaw and not is_right.all():
            wrong = (~is_right).nonzero().flatten()
            self.flaw = (
                f"{len(wrong)} of {len(ours)} values differ where no rounding is allowed:"
                f" element {int(wrong[0])} is {ours[wrong[0]].item()},"
                f" and should be {expected[wrong[0]].item()}"
            )

    def _add_floats(
        self, ours: Tensor, runs: Sequence[tuple[Tensor, ...]], may_be_unspecified: bool
    ) -> None:
        baselines, truths, moves = zip(*runs, strict=True)
        truth = _clamp(ours.double(), truths)
        is_moved = functools.reduce(torch.logical_and, moves)
        is_rounded = ours.isfinite() & truth.isfinite() & ~is_moved

        is_right = is_rounded | _is_same(ours, truth.to(ours.dtype))
        for baseline in baselines:
            is_right |= _is_same(ours, baseline)
        if may_be_unspecified:
            is_right |= truths[0].isnan() & ~baselines[0].isnan()
        self._require(is_right, ours, baselines[0])

        truth = truth.where(is_rounded, 0)
        sizes = truth.abs()
        self._nonzeros += int(sizes.count_nonzero())
        typical = sizes.sum() / is_rounded.sum()
        rows = [ours - truth, find_units(truth, ours.dtype)]
        rows += [(b - t).nan_to_num(0, 0, 0) for b, t in zip(baselines, truths, strict=True)]
        if ours.dtype == torch.float64:
            rows.append(torch.maximum(sizes, typical) * _ERROR_OF_F64)
        table = torch.stack(rows)
        is_near_zero = is_rounded & (sizes < _NEAR_ZERO * typical)
        for pool, chosen in (self._pool, is_rounded), (self._near_zero, is_near_zero):
            if (errors := table[:, chosen]).numel():
                pool.add_errors(*errors)
