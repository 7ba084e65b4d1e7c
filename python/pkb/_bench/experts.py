"""Grouped GEMMs in PyTorch: alone, in an MLP, and between two exchanges of tokens."""

import abc
import functools
import itertools
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional

from pkb._accuracy import Pool
from pkb._bench.cases import Case
from pkb._bench.timing import Run
from pkb._bench.workload import Workload, compile_with_inductor
from pkb._runtime import DTYPES

Product = Callable[[Tensor, Tensor, Tensor], Tensor]
"""`torch._grouped_mm`, or its like."""

_ALIGNMENT = 8  # The peer needs each run along K to start on 16 bytes.


def _multiply_in_turn(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    """Takes any type, and runs of any length."""
    runs = itertools.starmap(slice, itertools.pairwise([0, *ends.tolist()]))
    if b.dim() == 2:
        return torch.stack([a[:, run] @ b[run] for run in runs])
    return torch.cat([a[run] @ matrix for run, matrix in zip(runs, b, strict=True)])


def list_sizes(groups: int, rows: int, is_skewed: bool) -> list[int]:
    """With skew every fourth group is empty, and the others follow Zipf's law."""
    shares = [(i % 4 != 3) / (i + 1) if is_skewed else 1 for i in range(groups)]
    sizes = [int(rows * each / sum(shares)) // _ALIGNMENT * _ALIGNMENT for each in shares]
    return [rows - sum(sizes[1:]), *sizes[1:]]


def _mlp(product: Product, ends: Tensor, x: Tensor, *weights: Tensor) -> Tensor:
    w_gate, w_up, w_down = (weight.mT for weight in weights)
    h = functional.silu(product(x, w_gate, ends)) * product(x, w_up, ends)
    return product(h, w_down, ends)


class _Experts(Workload):
    """The first argument says where the rows go."""

    @abc.abstractmethod
    def _run(self, product: Product, *arguments: Tensor) -> Sequence[Tensor]: ...

    def _prepare(self, routing: Tensor) -> Tensor:
        """Turns the first argument into what PyTorch takes. This is not timed."""
        return routing.cumsum(0, dtype=torch.int32)

    def _route(self, sizes: Tensor) -> None:
        groups, rows = self.case.sizes[:2]
        sizes.copy_(torch.tensor(list_sizes(groups, groups * rows, self.case.is_skewed)))

    def draw(self, arguments: Sequence[Tensor]) -> None:
        self._route(arguments[0])
        for tensor in arguments[1:]:
            tensor.normal_(0, tensor.shape[-1] ** -0.5 if tensor.dim() == 3 else 1)

    def compare(
        self, arguments: Sequence[Tensor], results: Sequence[Tensor], pools: Sequence[Pool]
    ) -> None:
        routing, tensors = self._prepare(arguments[0]), arguments[1:]
        truths = self._run(_multiply_in_turn, routing, *(tensor.double() for tensor in tensors))
        baselines = self._run(_multiply_in_turn, routing, *tensors)
        for pool, *answers in zip(pools, results, truths, baselines, strict=True):
            pool.add(*answers)

    def list_peers(self, arguments: Sequence[Tensor]) -> dict[str, Run]:
        tensors = self._prepare(arguments[0]), *arguments[1:]
        return {"grouped_mm": functools.partial(self._run, torch._grouped_mm, *tensors)}


class Grouped(_Experts):
    def _run(self, product: Product, *arguments: Tensor) -> Sequence[Tensor]:
        ends, a, b = arguments
        kind = self.case.kind
        return [product(a.T if b.dim() == 2 else a, b.mT if kind == "forward" else b, ends)]


class Mlp(_Experts):
    def __init__(self, case: Case, skipped_peers: Sequence[str]) -> None:
        super().__init__(case, skipped_peers)
        self._compiled = {}
        if "inductor" not in skipped_peers:
            types = [(v.dims, DTYPES[v.dtype]) for v in case.graph().arguments.values()]
            eager = functools.partial(self._run, torch._grouped_mm)
            self._compiled["inductor"] = compile_with_inductor(eager, types)

    def _run(self, product: Product, *arguments: Tensor) -> Sequence[Tensor]:
        if self.case.kind == "mlp_forward":
            return [_mlp(product, *arguments)]
        ends, x, dy, gate, up, h, w_gate, w_up, w_down = arguments
        dh = product(dy, w_down, ends)
        d_gate, d_up = torch.ops.aten.silu_backward(dh * up, gate), dh * functional.silu(gate)
        dx = product(d_gate, w_gate, ends) + product(d_up, w_up, ends)
        return [
            dx,
            *(product(d.T, source, ends) for d, source in ((d_gate, x), (d_up, x), (dy, h))),
        ]

    def list_peers(self, arguments: Sequence[Tensor]) -> dict[str, Run]:
        tensors = self._prepare(arguments[0]), *arguments[1:]
        compiled = {n: functools.partial(peer, *tensors) for n, peer in self._compiled.items()}
        return super().list_peers(arguments) | compiled


def _exchange(rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
    result = rows.new_empty(sum(received), rows.shape[1])
    dist.all_to_all_single(result, rows, received, sent)
    return result


class Layer(_Experts):
    can_capture_peers = False

    def _prepare(self, routing: Tensor) -> Tensor:
        return routing.flatten()

    def _route(self, chosen: Tensor) -> None:
        (tokens, top), experts = chosen.shape, self.case.sizes[0]
        chosen.copy_(torch.rand(tokens, experts, device=chosen.device).topk(top).indices)

    def _run(self, product: Product, *arguments: Tensor) -> Sequence[Tensor]:
        chosen, scores, x, *weights = arguments
        ranks, own, top = self.case.world, len(weights[0]), scores.shape[1]
        leaving = torch.bincount(chosen, minlength=ranks * own).view(ranks, own)
        arriving = torch.empty_like(leaving)
        dist.all_to_all_single(arriving, leaving)
        sent, received = torch.stack([leaving, arriving]).sum(2).tolist()

        order = chosen.argsort(stable=True)
        rows = _exchange(x[order // top], sent, received)
        experts = torch.arange(own, device=x.device).repeat(ranks)
        experts = experts.repeat_interleave(arriving.flatten(), output_size=len(rows))
        regroup = experts.argsort(stable=True)
        y = _mlp(product, arriving.sum(0).cumsum(0, dtype=torch.int32), rows[regroup], *weights)
        y = _exchange(y[regroup.argsort()], received, sent)
        y = y[order.argsort()].view(len(x), top, -1)
        return [(y * scores[..., None]).sum(1).to(x.dtype)]
