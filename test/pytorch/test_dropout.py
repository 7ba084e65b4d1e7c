"""Dropout under the back end, where pkb's kernels make the mask from a seed."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from pkb._lowering.dropout import keeps

from . import harness


def compile(function):
    torch.compiler.reset()
    return torch.compile(function, backend="pkb", fullgraph=True, options={"strict": True})


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_elements_are_dropped_independently(p):
    """Each mean is of 2^18 draws, and so within 0.005 at five standard deviations."""
    first, second = (keeps(torch.tensor(seed), [513, 512], p).float() for seed in (0, 1 << 40))
    assert first.mean().item() == pytest.approx(1 - p, abs=0.005)
    for a, b in (first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1]):
        assert (a * b).mean().item() == pytest.approx((1 - p) ** 2, abs=0.005)


def follow_the_seed():
    drop = compile(lambda x: F.dropout(x, 0.75))
    x = torch.randn(3, 50, 70, device=harness.device(), requires_grad=True)
    torch.manual_seed(7)
    mask = keeps(torch.randint(2**63 - 1, (), device=x.device), x.shape, 0.75)

    torch.manual_seed(7)
    y = drop(x)
    assert torch.equal(y, x * mask * 4)
    assert torch.equal(*torch.autograd.grad(y.sum(), x), mask * 4.0)
    assert not torch.equal(drop(x), y)


def test_the_mask_follows_pytorchs_generator(ranks):
    ranks(1).run(follow_the_seed)


def recompute():
    def layer(x):
        return F.dropout(F.dropout(x, 0.5).sin(), 0.25).square()

    def differentiate(function):
        torch.manual_seed(1)
        return torch.autograd.grad(function(x).sum(), x)

    x = torch.randn(40, 64, device=harness.device(), requires_grad=True)
    expected = differentiate(plain := compile(layer))
    outside = differentiate(lambda x: checkpoint(plain, x, use_reentrant=False))
    inside = differentiate(compile(lambda x: checkpoint(layer, x, use_reentrant=False)))
    torch.testing.assert_close([outside, inside], [expected] * 2)


def test_a_checkpoint_gets_the_same_masks(ranks):
    ranks(1).run(recompute)


@pytest.mark.parametrize(("p", "factor"), [(0.0, 1), (1.0, 0)])
def test_all_or_nothing(p, factor):
    x = torch.randn(5, 3)
    assert torch.equal(compile(lambda x: torch.native_dropout(x, p, True)[0])(x), x * factor)
