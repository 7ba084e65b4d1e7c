"""Programs such as users write are compiled whole, and meet the accuracy rule."""

import functools
import math

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

import pkb
from pkb._verdict import find_violations

from . import harness

PROGRAMS = {}


def program(world, make_inputs):
    """Adds a function to the table. `make_inputs()` gives one rank's arguments for one call."""

    def add(function):
        PROGRAMS[function.__name__] = world, function, make_inputs
        return function

    return add


def randn(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device=harness.device()).to(dtype)


def randn32(*shape):
    return randn(*shape, dtype=torch.float32)


def randint(limit, *shape):
    return torch.randint(limit, shape, device=harness.device())


@functools.cache
def mesh():
    """This rank's row and column among 2x2 ranks."""
    rows, columns = [[0, 1], [2, 3]], [[0, 2], [1, 3]]
    return tuple(dist.new_subgroups_by_enumeration(lines)[0] for lines in (rows, columns))


def gathered(x, axis=0, group=None):
    pieces = [torch.empty_like(x) for _ in range(dist.get_world_size(group))]
    dist.all_gather(pieces, x, group=group)
    return torch.cat(pieces, axis)


def scattered(x, group=None):
    own = x.new_empty(len(x) // dist.get_world_size(group), *x.shape[1:])
    dist.reduce_scatter_tensor(own, x, group=group)
    return own


# Collectives and layout


@program(3, lambda: [randn(5, 7, 9, dtype=torch.float16)])
def range_over_ranks(x):
    low, high = x.clone(), x.clone()
    works = [
        dist.all_reduce(low, dist.ReduceOp.MIN, async_op=True),
        dist.all_reduce(high, dist.ReduceOp.MAX, async_op=True),
    ]
    for work in works:
        work.wait()
    return {"low": low, "width": high - low}


@program(3, lambda: [randn(11, 6, 5).transpose(0, 1)])
def transpose_across_ranks(x):
    sent = [piece.contiguous() for piece in x.chunk(3)]
    received = [torch.empty_like(piece) for piece in sent]
    dist.all_to_all(received, sent)
    return torch.stack(received, -1).flip(1)


@program(3, lambda: [randn(3 * dist.get_rank() + 6, 13)])
def uneven_exchange(x):
    rank = dist.get_rank()
    out = x.new_empty(3 + 6 * rank, 13)
    sent, received = [rank, rank + 2, rank + 4], [2 * rank, 2 * rank + 1, 2 * rank + 2]
    dist.all_to_all_single(out, x.tanh(), received, sent)
    return out


@program(3, lambda: [randn32(3, 17, 19)])
def work_handed_out_by_the_last_rank(x):
    is_root = dist.get_rank() == 2
    own = torch.empty_like(x[0])
    dist.scatter(own, list(x.exp().unbind()) if is_root else None, src=2)
    answers = [torch.empty_like(own) for _ in range(3)] if is_root else None
    dist.gather(own.sqrt() + x[1], answers, dst=2)
    return torch.cat(answers, 1) if is_root else own


@program(3, lambda: [randn(9, 33), randint(50, 9, 33)])
def reduce_at_one_rank_and_broadcast(x, counts):
    x = x.square()
    dist.reduce(x, dst=1)
    dist.broadcast(x, src=1)
    dist.all_reduce(counts)
    return x / (counts + 1)


@program(2, lambda: [[randn(7, 41), randn(300), randn(3, 5, 20)]])
def bucketed_average_in_place(gradients):
    bucket = torch.cat([gradient.flatten() for gradient in gradients]).div_(2)
    dist.all_reduce(bucket)
    for gradient, piece in zip(gradients, bucket.split([287, 300, 300]), strict=True):
        gradient.copy_(piece.view_as(gradient))


# GEMMs, norms and the maths around them


@program(3, lambda: [randn(11, 40), randn(56, 40), randn(56, 40), randn(40, 56)])
def sequence_parallel_geglu(x, gate, up, down):
    x = gathered(x) / 6
    hidden = functional.gelu(functional.linear(x, gate), approximate="tanh") * (x @ up.T)
    return scattered(functional.linear(hidden, down))


@program(2, lambda: [randn(3, 7, 24), randn(24, 50), randn(50), randn(3, 7, 50), randn(50)])
def row_parallel_residual_layer_norm(x, weight, bias, residual, gain):
    y = functional.leaky_relu(x, 0.1) @ weight
    dist.all_reduce(y)
    residual += y + bias
    return functional.layer_norm(residual, [50], gain, eps=1e-3)


@program(4, lambda: [randn(24, 16), randn(16, 40), *mesh()])
def product_on_a_mesh(a, b, row, column):
    return functional.softplus(gathered(a, 1, row) @ gathered(b, 0, column) / 4)


@program(4, lambda: [randn(18, 32), randn(32, 20), *mesh()])
def two_level_reduction(x, weight, row, column):
    own = scattered(functional.elu(x) @ weight, row)
    dist.all_reduce(own, group=column)
    return gathered(own * 0.25, 0, row)


@program(3, lambda: [randn32(6, 45, 5), randn32(45), randn32(45), randn32(45).abs()])
def synchronised_batch_norm(x, gain, bias, running_variance):
    moments = torch.stack([x.mean((0, 2)), x.square().mean((0, 2))])
    dist.all_reduce(moments)
    mean, square = moments / 3
    variance = square - mean * mean
    running_variance.lerp_(variance, 0.1)
    normal = (x - mean[:, None]) * (variance[:, None] + 1e-5).rsqrt()
    return functional.hardswish(normal * gain[:, None] + bias[:, None])


@program(3, lambda: [randn(13, 37)])
def softmax_down_the_ranks(x):
    top = x.amax(0, keepdim=True)
    dist.all_reduce(top, dist.ReduceOp.MAX)
    weights = (x - top).float().exp()
    total = weights.sum(0)
    dist.all_reduce(total)
    return (weights / total).to(x.dtype)


@program(2, lambda: [randn(16, 24), randn(16, 24), 1 + float(torch.rand(()))])
def contrastive_losses(queries, keys, temperature):
    queries, keys = (functional.normalize(x, dim=1) for x in (queries, keys))
    labels = torch.arange(16, device=keys.device) + 16 * dist.get_rank()
    logits = queries @ gathered(keys).T * temperature
    return functional.cross_entropy(logits.float(), labels, reduction="none")


@program(2, lambda: [randn(9, 64, dtype=torch.float16), randn(64, 24, dtype=torch.float16)])
def rows_gathered_as_int8(x, weight):
    scales = x.abs().amax(1, keepdim=True).float() / 127
    codes = gathered((x / scales).round().to(torch.int8))
    return (codes * gathered(scales)).half() @ weight


@program(3, lambda: [randn(3, 16, 20)])
def blocks_summed_through_fp8(x):
    scale = x.float().square().mean((1, 2), keepdim=True).sqrt()
    pieces = list(((x / scale).to(torch.float8_e5m2).float() * scale).unbind())
    own = torch.empty_like(pieces[0])
    dist.reduce_scatter(own, pieces)
    return own.bfloat16()


# Training steps


@program(3, lambda: [randn32(300), randn32(100), randn(300), 0.01 + float(torch.rand(())) / 100])
def sharded_lion(weights, momentum, gradient, rate):
    own, gradient = weights.chunk(3)[dist.get_rank()], scattered(gradient).float() / 3
    step = momentum.lerp(gradient, 0.1).sign()
    momentum.mul_(0.99).add_(gradient, alpha=0.01)
    dist.all_gather_into_tensor(weights, own * (1 - rate * 0.1) - rate * step)


@program(2, lambda: [randn32(21, 19), randn32(21, 19), randn32(21).abs(), randn32(19).abs(), 7])
def factored_second_moments(weights, gradient, rows, columns, step):
    dist.all_reduce(gradient)
    decay = 1 - math.pow(step, -0.8)
    rows.mul_(decay).add_(gradient.square().mean(1), alpha=1 - decay)
    columns.mul_(decay).add_(gradient.square().mean(0), alpha=1 - decay)
    weights.addcdiv_(gradient, (torch.outer(rows, columns) / rows.mean()).sqrt(), value=-0.05)


@program(2, lambda: [[randn(17, 23), randn(257)], [randn(17, 23), randn(257)]])
def clipped_nesterov(velocities, gradients):
    square = sum(gradient.float().square().sum() for gradient in gradients)
    dist.all_reduce(square)
    factor = (5 / (square.sqrt() + 1e-6)).clamp(max=1)
    for velocity, gradient in zip(velocities, gradients, strict=True):
        velocity.mul_(0.9).add_(gradient.mul_(factor))
    return [gradient + 0.9 * v for v, gradient in zip(velocities, gradients, strict=True)]


def make_model():
    layers = nn.Linear(24, 48), nn.LayerNorm(48), nn.SiLU(), nn.Linear(48, 32, bias=False)
    return nn.Sequential(*layers).to(harness.device(), torch.bfloat16)


@program(2, lambda: [make_model(), randn(20, 24), randint(32, 20)])
def data_parallel_module(model, x, labels):
    functional.cross_entropy(model(x).float(), labels).backward()
    with torch.no_grad():
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)
            parameter -= 0.5 * parameter.grad


class SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        total = x.clone()
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context, gradient):
        return gradient


@program(3, lambda: [randn(14, 32), randn(32, 24) / 6, randn(24, 32) / 6, randn(14, 32)])
def tensor_parallel_gradients(x, first, second, target):
    weights = [first.detach().requires_grad_(), second.detach().requires_grad_()]
    y = SumOverRanks.apply(torch.tanh(x @ weights[0]) @ weights[1])
    return torch.autograd.grad(functional.smooth_l1_loss(y, target), weights)


# Lookups, sorts and scans


@program(3, lambda: [randn(23, 18), torch.arange(35, device=harness.device()).view(5, 7) * 2])
def sharded_embedding(table, tokens):
    local = tokens - 23 * dist.get_rank()
    is_own = (local >= 0) & (local < 23)
    rows = functional.embedding(local.clamp(0, 22), table) * is_own[..., None]
    dist.all_reduce(rows)
    return rows


@program(2, lambda: [randn(33, 50)])
def best_of_a_sharded_vocabulary(logits):
    values, indices = logits.topk(5)
    values, places = gathered(values, 1).topk(5)
    return values.softmax(1), gathered(indices + 50 * dist.get_rank(), 1).gather(1, places)


@program(3, lambda: [randn32(7, 41)])
def running_sum_across_ranks(x):
    sums = x.abs().cumsum(1)
    totals = gathered(sums[:, -1:].contiguous(), 1)
    return sums + totals[:, : dist.get_rank()].sum(1, keepdim=True)


@program(2, lambda: [randn(40, 16), randn(16, 6)])
def router_statistics(x, router):
    weights, experts = (x @ router).float().sigmoid().topk(2)
    gates = x.new_zeros(40, 6, dtype=torch.float32).scatter(1, experts, weights)
    load = functional.one_hot(experts, 6).sum((0, 1))
    dist.all_reduce(load)
    return gates / gates.sum(1, keepdim=True), load


@program(4, lambda: [randn32(30, 12), randint(25, 30)])
def means_of_segments(x, segments):
    sums = x.new_zeros(25, 12).index_add(0, segments, x)
    counts = x.new_zeros(25).scatter_add(0, segments, x.new_ones(30))
    for total in sums, counts:
        dist.all_reduce(total)
    return sums / counts.clamp(min=1)[:, None]


@program(3, lambda: [randn(9, 31)])
def trimmed_mean_over_ranks(x):
    everyone = gathered(x[None])
    return everyone.sort(0, descending=True).values[:2].mean(0), everyone.argmin(0)


def check(name):
    _, function, make_inputs = PROGRAMS[name]
    fast = pkb.compile(function, strict=True)

    def make_seeded(trial):
        torch.manual_seed(100 * trial + dist.get_rank())
        return make_inputs()

    return find_violations(function, fast, make_seeded), fast.report()


@pytest.mark.parametrize("name", PROGRAMS)
def test_is_whole_and_correct(ranks, name):
    for violations, report in ranks(PROGRAMS[name][0]).run(check, name):
        assert violations == []
        assert report["status"] == "whole"
        assert report["kernels"] and report["collectives"]
