"""Complex numbers, which a graph holds as pairs of reals."""

import math

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.nn.functional as F
from torch.testing import assert_close

import pkb
from pkb._verdict import find_violations

from . import harness

SHAPE = (6, 5, 9)


def make_inputs(seed, dtype=torch.complex64):
    generator = torch.Generator().manual_seed(seed)
    z, w = torch.randn(2, *SHAPE, dtype=dtype, generator=generator)
    x = torch.randn(SHAPE, dtype=dtype.to_real(), generator=generator)
    return [each.clone().to(harness.device()) for each in (z, w, x)]


def arithmetic(z, w, x):
    return {
        "both": [z + w, z - w, z * w, z / w, z * w.conj(), -z, z.reciprocal()],
        "broadcast": [z * w[0, 0], z / w[..., :1], z[:, :1] - w[0], z * w[0, 0, 0]],
        "reals": [z * x, x / z, z + x[..., :1], x * 0.5j, z / 3, (1 - 2j) - z],
        "parts": [z.abs(), z.angle(), z.sgn(), torch.polar(x.abs(), z.real), z.sum(1)],
    }


def gradients(z, w, x):
    leaves = [each.detach().requires_grad_() for each in (z, w[0], x)]
    a, b, c = leaves
    y = (a * b + torch.complex(c, a.imag)).abs() + torch.view_as_real(a.conj() * c)[..., 1]
    return torch.autograd.grad(y, leaves, x)


def rotary(z, w, x):
    queries = torch.cat([x, w.real], -1).bfloat16()
    pairs = torch.view_as_complex(queries.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * z[:, :1]).flatten(-2).bfloat16()


def violations_of(program):
    return find_violations(program, pkb.compile(program, strict=True), make_inputs)


@pytest.mark.parametrize("program", [arithmetic, gradients, rotary])
def test_ops_meet_the_accuracy_rule(ranks, program):
    assert ranks(1).run(violations_of, program) == [[]]


def moves(z, w, x):
    written, rows = w.clone(), (x[0, 0] > 0).long()
    written[1::2, :, 2:5] = z[:3, :, :3].conj().flip(-1)
    written.imag[0] = x[0]
    written.conj()[2, 0] = z[0, 0]
    written[4, 1] = 2 - 1j
    z[0].real.zero_()
    return {
        "views": [w.permute(2, 0, 1) + 0, w.mH.clone(), w[1, 2, 3].clone(), w.diagonal().clone()],
        "joined": [torch.cat([w, x, w[:0]]), torch.stack([z, w], -1), F.pad(w, (1, -2, 0, 3))],
        "picked": [w[rows], w.index_select(2, rows), w.roll(2, -1), w.where(x > 0, z), w.triu()],
        "parts": [w.conj().imag + 0, w.real + 0, torch.complex(x, x[0]), (w + 0).conj()],
        "casts": [w.to(torch.complex64), w.to(torch.complex128), x.to(w.dtype), w.bool()],
        "gathered": [w.flip(0, 2), w.gather(1, (x > 0).long())],
        "written": written,
    }


def check_moves(dtype):
    ours, theirs = make_inputs(0, dtype), make_inputs(0, dtype)
    result = pkb.compile(moves, strict=True)(*ours)
    assert_close([result, ours], [moves(*theirs), theirs], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
def test_moved_numbers_are_exact(ranks, dtype):
    ranks(1).run(check_moves, dtype)


def test_quotients_and_lengths_do_not_overflow():
    z = torch.tensor([3e30 + 4e30j, 3e-30 - 4e-30j, 1 + 1j, 1 + 1j])
    w = torch.tensor([1e30 + 2e30j, 2e-30 + 1e-30j, 0, complex(math.nan, 0)])
    quotients, lengths = pkb.compile(lambda z, w: (z / w, z.abs()), strict=True)(z, w)
    expected = [[2.2, -0.4], [0.4, -2.2], [math.inf] * 2, [math.nan] * 2]
    assert_close(torch.view_as_real(quotients), torch.tensor(expected), equal_nan=True)
    assert_close(lengths[:2], torch.tensor([5e30, 5e-30]), atol=0, rtol=1e-6)


def check_collectives():
    def exchange(z):
        total, gathered = z.clone(), z.new_empty(2 * len(z), *z.shape[1:])
        dist.all_reduce(total)
        dist.all_gather_into_tensor(gathered, z)
        own = z.new_empty(len(z) // 2, *z.shape[1:])
        dist.reduce_scatter_tensor(own, z)
        arrived = functional.all_to_all_single(z, [2 + 2 * rank] * 2, [2, 4], dist.group.WORLD)
        return total, gathered, own, arrived + 0

    rank, parts = dist.get_rank(), [make_inputs(seed)[0] for seed in range(2)]
    arrived = torch.cat([part.split([2, 4])[rank] for part in parts])
    expected = sum(parts), torch.cat(parts), sum(parts).chunk(2)[rank], arrived
    assert_close(pkb.compile(exchange, strict=True)(parts[rank]), expected, rtol=0, atol=0)


def test_collectives_take_complex_tensors(ranks):
    ranks(2).run(check_collectives)


def check_product_of_ranks():
    def multiplied(z):
        own = z.new_empty(len(z) // 2, *z.shape[1:])
        dist.reduce_scatter_tensor(own, z, dist.ReduceOp.PRODUCT)
        return own

    with pytest.raises(pkb.CompileError, match=r"(?i)product"):
        pkb.compile(multiplied, strict=True)(make_inputs(0)[0])


def test_a_collective_does_not_multiply_the_parts(cpu_ranks):
    cpu_ranks(2).run(check_product_of_ranks)


def test_other_ops_stay_in_pytorch():
    def program(z, w, x):
        return (z.conj() @ w.mH).conj() * 2, z.add(w, alpha=2), z.exp(), z.mean(), z == w, x == 1j

    inputs, compiled = make_inputs(0), pkb.compile(program)
    with pytest.warns(UserWarning, match="complex"):
        assert_close(compiled(*inputs), program(*inputs))
    assert len(compiled.report()["fallback_ops"]) == 6
