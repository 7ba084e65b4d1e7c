"""Caches that a call updates where they lie."""

from unittest.mock import create_autospec, patch

import pytest
import torch
from torch.testing import assert_close

import pkb
from pkb._execution import Executable

from . import harness

UPDATES = {
    "index_copy_": lambda cache, at, new: cache.index_copy_(1, at, new),
    "subscript": lambda cache, at, new: cache.__setitem__((slice(None), at), new),
    "one row each": lambda cache, at, new: cache.__setitem__(
        (torch.arange(2, device=at.device), at), new[:, 0]
    ),
    "scatter_": lambda cache, at, new: cache.scatter_(1, at.view(1, 2, 1).expand_as(new), new),
}


def draw(*positions):
    tensors = torch.randn(2, 64, 16), torch.tensor(positions), torch.randn(2, 2, 16)
    return [x.to(harness.device()) for x in tensors]


def make_step(name):
    def step(cache, at, new):
        UPDATES[name](cache, at, new.tanh())
        return cache.sum(1)

    return step


def check_update(name, is_backend):
    step = make_step(name)
    torch.compiler.reset()
    fast = torch.compile(step, backend="pkb") if is_backend else pkb.compile(step, strict=True)
    cache, *_ = draw(0, 0)
    expected = cache.clone()
    spy = create_autospec(Executable.overwriting, side_effect=Executable.overwriting)
    for positions in (5, 63), (0, 5):
        _, at, new = draw(*positions)
        with torch.no_grad(), patch.object(Executable, "overwriting", spy):
            total = fast(cache, at, new)
        assert_close([total, cache], [step(expected, at, new), expected])
    if cache.is_cuda:
        torch.cuda.reset_peak_memory_stats()
        with torch.no_grad():
            fast(cache, at, new)
        assert torch.cuda.max_memory_allocated() < torch.cuda.memory_allocated() + cache.nbytes
    program, wishes = spy.call_args.args
    assert program.overwriting(wishes) is not program.call


@pytest.mark.parametrize("is_backend", [False, True])
@pytest.mark.parametrize("name", UPDATES)
def test_a_cache_is_updated_without_a_copy(ranks, name, is_backend):
    ranks(1).run(check_update, name, is_backend)


def check_old_values():
    def step(cache, at, new):
        before = cache * 2
        cache[:, at] = new + cache[:, :2]
        return before, cache + 1

    cache, at, new = draw(1, 0)
    expected = cache.clone()
    ours = pkb.compile(step, strict=True)(cache, at, new)
    assert_close([*ours, cache], [*step(expected, at, new), expected])


def test_what_reads_the_old_values_gets_them(ranks):
    ranks(1).run(check_old_values)


def check_shared_memory():
    def step(cache, at, new):
        cache[:, at] = new * 2
        return new + 1

    cache, at, _ = draw(1, 7)
    expected, fast = cache.clone(), pkb.compile(step, strict=True)
    fast(cache.clone(), at, cache[:, :2])
    assert_close(
        [fast(cache, at, cache[:, 6:8]), cache], [step(expected, at, expected[:, 6:8]), expected]
    )


def test_an_argument_may_be_a_view_of_the_cache(ranks):
    ranks(1).run(check_shared_memory)
