"""The accuracy rule of include/pkb/Accuracy.h, for PyTorch tensors with finite truths."""

import math
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

_FACTORS = {"RMS": 1.5, "largest": 2.0}
_LEAST_VALUES = 256
_EXPONENT_BITS = 0x7FF << 52


class _Magnitude:
    """The size of a set of errors."""

    def __init__(self) -> None:
        self.norm = 0.0
        self.largest = 0.0

    def add(self, errors: Tensor) -> None:
        norm, largest = (float(torch.linalg.vector_norm(errors, p)) for p in (2, math.inf))
        self.norm = math.hypot(self.norm, norm)
        self.largest = max(self.largest, largest)

    def measure(self, count: int) -> dict[str, float]:
        return {"RMS": self.norm / math.sqrt(count), "largest": self.largest}


def find_units(truth: Tensor, dtype: torch.dtype) -> Tensor:
    """One unit in the last place of `dtype`, at each true value."""
    limits = torch.finfo(dtype)
    binades = (truth.view(torch.int64) & _EXPONENT_BITS).view(torch.float64)
    return binades.clamp_(min=limits.smallest_normal).mul_(limits.eps)


class Pool:
    """Applies the rule to one result, given in pieces or over several calls."""

    def __init__(self) -> None:
        self._size = 0
        self._flaw: str | None = None
        self._ours, self._units = _Magnitude(), _Magnitude()
        self._baselines: defaultdict[int, _Magnitude] = defaultdict(_Magnitude)

    @property
    def is_empty(self) -> bool:
        return not self._size

    @property
    def is_full(self) -> bool:
        """The errors of fewer values vary too much to compare."""
        return self._size >= _LEAST_VALUES

    def add(self, result: Tensor, truth: Tensor, *baselines: Tensor) -> None:
        """`truth` is the program evaluated in f64, and a baseline is the same in its own types.

        The least accurate of the baselines sets the limit.
        """
        self._size += truth.numel()
        for index, baseline in enumerate(baselines):
            self._baselines[index].add(baseline - truth)
            if not math.isfinite(self._baselines[index].norm):
                raise ValueError("the truth and the baseline must be finite")
        expected, found = (f"{t.dtype} {t.shape}" for t in (baselines[0], result))
        if found != expected:
            self._flaw = f"expected {expected}, but got {found}"
        elif count := int((~result.isfinite()).sum()):
            self._flaw = f"{count} of {result.numel()} values are not finite"
        else:
            self._units.add(find_units(truth, result.dtype))
            self._ours.add(result - truth)

    def add_errors(self, ours: Tensor, units: Tensor, *baselines: Tensor) -> None:
        """For a caller that has measured each error against a truth of its own."""
        self._size += ours.numel()
        self._ours.add(ours)
        self._units.add(units)
        for index, errors in enumerate(baselines):
            self._baselines[index].add(errors)

    def add_moved(self, result: Tensor, expected: Tensor) -> None:
        """Data that was only moved gets no allowance."""
        self._size += expected.numel()
        if count := int((result != expected).sum()):
            self._flaw = f"{count} of {result.numel()} moved values changed"

    def find_violation(self) -> str | None:
        """Says how the result breaks the rule, if it does."""
        if not self.is_full:
            raise ValueError(f"pool calls until there are {_LEAST_VALUES} values")
        return self._flaw or self.compare()

    def compare(self, factors: Mapping[str, float] = _FACTORS) -> str | None:
        """Says which measure of the errors so far is above its factor times the baseline's."""
        magnitudes = [self._ours, self._units, *self._baselines.values()]
        for name, factor in factors.items():
            error, unit, *baselines = (m.measure(max(self._size, 1))[name] for m in magnitudes)
            limit = max([unit, *(factor * baseline for baseline in baselines)])
            if error > limit:
                return f"the {name} error is {error:.2e}, above the limit of {limit:.2e}"
        return None


def find_violation(result: Tensor, truth: Tensor, baseline: Tensor) -> str | None:
    """Applies the rule to one whole result, with eager PyTorch as the baseline."""
    pool = Pool()
    pool.add(result, truth, baseline)
    return pool.find_violation()
