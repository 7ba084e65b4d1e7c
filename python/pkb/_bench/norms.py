"""LayerNorm and RMSNorm in PyTorch, forward and backward."""

import abc
import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pkb._accuracy import Pool
from pkb._bench.cases import Case
from pkb._bench.timing import Run
from pkb._bench.workload import EPSILON, Workload, compile_with_inductor
from pkb._runtime import DTYPES

Sum = Callable[[Tensor, int], Tensor]

_PIECE_ELEMENTS = 1 << 25
_LONGEST_RUN = 4096
_SMALL_ELEMENTS = 1 << 22


def _sum_in_sequence(x: Tensor, axis: int) -> Tensor:
    """Adds a matrix's values one by one, as the accuracy rule's baseline does.

    A GPU takes seconds to add millions so. Long sums are therefore made of runs, which errs a
    little less and makes the rule stricter.
    """
    x = x.movedim(axis, 0)
    if len(x) > _LONGEST_RUN:
        runs = functional.pad(x, (0, 0, 0, -len(x) % _LONGEST_RUN)).unflatten(0, (-1, _LONGEST_RUN))
        x = runs.contiguous().cumsum(1)[:, -1]
    # Along any axis but the last, one thread scans each line.
    return x.contiguous().cumsum(0)[-1]


class _Norm(Workload):
    """Arguments and results are matrices of the case's size, followed by vectors."""

    def __init__(self, case: Case, skipped_peers: Sequence[str]) -> None:
        super().__init__(case, skipped_peers)
        self._centers = case.kind == "layer_norm"
        self._width = case.sizes[1]
        # Two captures of one kernel can differ by half a microsecond, in all their replays.
        self.graphs = 5 if case.sizes[0] * self._width <= _SMALL_ELEMENTS else 1
        types = [(v.dims, DTYPES[v.dtype]) for v in case.graph().arguments.values()]
        types += [((case.sizes[0], 1), torch.float32)] * self._count_saved()
        self._peers = {"aten": self._call_aten}
        if "inductor" not in skipped_peers:
            self._peers["inductor"] = compile_with_inductor(self._call_aten, types)

    def _count_saved(self) -> int:
        return 0

    def _save(self, *arguments: Tensor) -> Sequence[Tensor]:
        """Returns the statistics that PyTorch has kept from an earlier pass."""
        return []

    @abc.abstractmethod
    def _call_aten(self, *tensors: Tensor) -> Sequence[Tensor]:
        """Takes the arguments, and then what was saved."""

    @abc.abstractmethod
    def _evaluate(self, total: Sum, *arguments: Tensor) -> Sequence[Tensor]:
        """Follows the definition, in the arguments' type. For a vector it gives the rows to sum."""

    def _mean(self, total: Sum, x: Tensor) -> Tensor:
        return total(x, 1)[:, None] / self._width

    def _normalize(self, total: Sum, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the normalised rows, and what each was multiplied by."""
        centered = x - self._mean(total, x) if self._centers else x
        scale = (self._mean(total, centered * centered) + EPSILON).rsqrt()
        return centered * scale, scale

    def _forward(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Sequence[Tensor]:
        """Returns the result and the statistics."""
        if self._centers:
            return list(torch.ops.aten.native_layer_norm(x, [self._width], weight, bias, EPSILON))
        return list(torch.ops.aten._fused_rms_norm(x, [self._width], weight, EPSILON))

    def draw(self, arguments: Sequence[Tensor]) -> None:
        """x has a mean and a scale, so that a norm which forgets either is wrong."""
        *gradient, x = (argument for argument in arguments if argument.dim() == 2)
        x.normal_(0.5, 2)
        for dy in gradient:
            dy.normal_()
        for vector in arguments[len(gradient) + 1 :]:
            vector.normal_(1, 0.25)

    def compare(
        self, arguments: Sequence[Tensor], results: Sequence[Tensor], pools: Sequence[Pool]
    ) -> None:
        """Goes by pieces of rows, since the largest tensors take gigabytes in f64."""
        eager = self._call_aten(*arguments, *self._save(*arguments))
        ways = [(torch.sum, torch.float64)]
        if results[0].dtype == torch.float32:  # PyTorch's trees err less than the rule's baseline.
            ways.append((_sum_in_sequence, torch.float32))
        vectors = [[torch.zeros_like(v, dtype=to) for _, to in ways] for v in results[1:]]
        step = max(1, _PIECE_ELEMENTS // self._width)
        for first in range(0, self.case.sizes[0], step):
            rows = slice(first, first + step)
            piece = [t[rows] if t.dim() == 2 else t for t in arguments]
            answers = [self._evaluate(total, *(t.to(to) for t in piece)) for total, to in ways]
            matrices, *parts = zip(*answers, strict=True)
            truth, *in_sequence = matrices
            pools[0].add(results[0][rows], truth, eager[0][rows], *in_sequence)
            for sums, terms in zip(vectors, parts, strict=True):
                for way, (total, _) in enumerate(ways):
                    sums[way] = total(torch.cat([sums[way][None], terms[way]]), 0)
        for index, (truth, *in_sequence) in enumerate(vectors, start=1):
            pools[index].add(results[index], truth, eager[index], *in_sequence)

    def list_peers(self, arguments: Sequence[Tensor]) -> dict[str, Run]:
        tensors = [*arguments, *self._save(*arguments)]
        return {name: functools.partial(peer, *tensors) for name, peer in self._peers.items()}


class Forward(_Norm):
    def _call_aten(self, *tensors: Tensor) -> Sequence[Tensor]:
        return self._forward(*tensors)[:1]

    def _evaluate(self, total: Sum, *arguments: Tensor) -> Sequence[Tensor]:
        x, weight, *bias = arguments
        return [sum(bias, self._normalize(total, x)[0] * weight)]

    def make_floor(self, arguments: Sequence[Tensor]) -> Run:
        return functools.partial(torch.neg, arguments[0])


class Backward(_Norm):
    """The peers are the ops that autograd would call, and get the statistics for nothing."""

    def _count_saved(self) -> int:
        return 1 + self._centers

    def _save(self, *arguments: Tensor) -> Sequence[Tensor]:
        return [saved.float().view(-1, 1) for saved in self._forward(*arguments[1:])[1:]]

    def _call_aten(self, *tensors: Tensor) -> Sequence[Tensor]:
        dy, x, weight, *saved = tensors
        common = dy, x, [self._width], *saved, weight
        if self._centers:  # The weight stands in for the bias, whose values are not read.
            return list(torch.ops.aten.native_layer_norm_backward(*common, weight, [True] * 3))
        return list(torch.ops.aten._fused_rms_norm_backward(*common, [True] * 2))

    def _evaluate(self, total: Sum, *arguments: Tensor) -> Sequence[Tensor]:
        dy, x, weight = arguments
        normal, scale = self._normalize(total, x)
        weighted = dy * weight
        dx = weighted - normal * self._mean(total, weighted * normal)
        if not self._centers:
            return [dx * scale, dy * normal]
        return [(dx - self._mean(total, weighted)) * scale, dy * normal, dy]

    def make_floor(self, arguments: Sequence[Tensor]) -> Run:
        return functools.partial(torch.add, *arguments[:2])
