"""Attention in PyTorch: on one rank, and over tokens that are split among several."""

import functools
import math
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from pkb._accuracy import Pool
from pkb._bench.timing import Run
from pkb._bench.workload import Function, Workload

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]

_PEERS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}


def _by_head(function: Function, *tensors: Tensor) -> list[Tensor]:
    """In f64 a GPU stores the scores, which fit only for one head at a time."""
    heads = [function(*head) for head in zip(*(x.split(1, 1) for x in tensors), strict=True)]
    return [torch.cat(parts, 1) for parts in zip(*heads, strict=True)]


class Forward(Workload):
    def _attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return scaled_dot_product_attention(q, k, v, is_causal=self.case.kind == "causal")

    def _run(self, attend: Attend, *arguments: Tensor) -> Sequence[Tensor]:
        return [attend(*arguments)]

    def _run_by_head(self, *arguments: Tensor) -> Sequence[Tensor]:
        return self._run(
            lambda *all_heads: _by_head(lambda *head: [self._attend(*head)], *all_heads)[0],
            *arguments,
        )

    def draw(self, arguments: Sequence[Tensor]) -> None:
        for tensor in arguments:
            tensor.normal_()

    def compare(
        self, arguments: Sequence[Tensor], results: Sequence[Tensor], pools: Sequence[Pool]
    ) -> None:
        truths = self._run_by_head(*(argument.double() for argument in arguments))
        baselines = self._run(self._attend, *arguments)
        for pool, *answers in zip(pools, results, truths, baselines, strict=True):
            pool.add(*answers)

    def _attend_with(self, backend: SDPBackend, *heads: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            return self._attend(*heads)

    def list_peers(self, arguments: Sequence[Tensor]) -> dict[str, Run]:
        return {
            name: functools.partial(self._run, self._prepare_peer(backend), *arguments)
            for name, backend in _PEERS.items()
        }

    def _prepare_peer(self, backend: SDPBackend) -> Attend:
        return functools.partial(self._attend_with, backend)


class Backward(Forward):
    """The arguments are the query, the key, the value, dy, the output and the log-sum-exp."""

    # Autograd would launch on the stream of the forward pass, which is outside the capture.
    can_capture_peers = False

    def _run(self, attend: Attend, *arguments: Tensor) -> Sequence[Tensor]:
        heads = [x.requires_grad_() for x in arguments[:3]]
        gradients = torch.autograd.grad(attend(*heads), heads, arguments[3], retain_graph=True)
        for x in heads:
            x.requires_grad_(False)
        return list(gradients)

    def _run_by_head(self, *arguments: Tensor) -> Sequence[Tensor]:
        return _by_head(functools.partial(self._run, self._attend), *arguments)

    def _prepare_peer(self, backend: SDPBackend) -> Attend:
        """Only its first call runs the forward pass."""
        return functools.cache(super()._prepare_peer(backend))

    def _sum_scores(self, q: Tensor, k: Tensor) -> list[Tensor]:
        scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
        if self.case.kind == "causal":
            scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
        return [scores.logsumexp(-1)]

    def draw(self, arguments: Sequence[Tensor]) -> None:
        q, k, v, dy, y, log_sum_exp = arguments
        super().draw([q, k, v, dy])
        y.copy_(self._attend(q, k, v))
        log_sum_exp.copy_(*_by_head(self._sum_scores, q, k))


def _join(parts: Tensor, axis: int) -> Tensor:
    """Makes axis 0, which counts ranks, the outer part of an axis of the rest."""
    return parts.movedim(0, axis).flatten(axis, axis + 1)


def _gather_tokens(x: Tensor) -> Tensor:
    parts = x.new_empty(dist.get_world_size(), *x.shape)
    dist.all_gather_into_tensor(parts.flatten(0, 1), x)
    return _join(parts, 2)


def _trade(x: Tensor, split: int, joined: int) -> Tensor:
    sent = x.unflatten(split, (dist.get_world_size(), -1)).movedim(split, 0).contiguous()
    parts = torch.empty_like(sent)
    dist.all_to_all_single(parts, sent)
    return _join(parts, joined)


def _attend_in_a_ring(q: Tensor, *own: Tensor) -> Tensor:
    """The keys and values of the next step travel while cuDNN attends to this one's."""
    rank, world = dist.get_rank(), dist.get_world_size()
    held, y, log_sum_exp = torch.stack(own), None, None
    for step in range(world):
        following = torch.empty_like(held)
        messages = (dist.isend, held, rank + 1), (dist.irecv, following, rank - 1)
        ops = [dist.P2POp(op, x, peer % world) for op, x, peer in messages]
        works = dist.batch_isend_irecv(ops) if step + 1 < world else []
        part, sums, *_ = torch.ops.aten._scaled_dot_product_cudnn_attention(q, *held, None, True)
        sums = sums.reshape(*q.shape[:-1], 1)
        if y is None or log_sum_exp is None:
            y, log_sum_exp = part, sums
        else:
            y.lerp_(part, torch.sigmoid(sums - log_sum_exp).to(y.dtype))
            log_sum_exp = torch.logaddexp(log_sum_exp, sums)
        for work in works:
            work.wait()
        held = following
    return y


class Context(Forward):
    def _attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Even one head's scores in f64 would not fit, on ranks that share a GPU."""
        if q.dtype != torch.float64:
            return super()._attend(q, k, v)
        return torch.cat([Forward._attend(self, part, k, v) for part in q.split(2048, 2)], 2)

    def list_peers(self, arguments: Sequence[Tensor]) -> dict[str, Run]:
        ring = {"cudnn_ring": functools.partial(_attend_in_a_ring, *arguments)}
        return (ring if self.case.kind == "gathered" else {}) | super().list_peers(arguments)

    def _run(self, attend: Attend, *arguments: Tensor) -> Sequence[Tensor]:
        q, k, v = arguments
        if self.case.kind == "gathered":
            return [attend(q, _gather_tokens(k), _gather_tokens(v))]
        return [_trade(attend(*(_trade(x, 1, 2) for x in (q, k, v))), 2, 1)]
