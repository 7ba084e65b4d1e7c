"""Sizes and other constants that ranks exchange are known at compile time, and never stale."""

import types
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed import broadcast_object_list

import pkb
from pkb import _compiled

from . import harness
from .stories import story

# The rows of each rank, call by call. One rank at a time meets a new shape, or an old one again.
ROWS = [(2, 3), (2, 3), (2, 1), (4, 1), (2, 1), (2, 3), (2, 3)]


def rows(count):
    return torch.randn(count, 4, device=harness.device())


def gathered(x):
    counts = torch.zeros(dist.get_world_size(), dtype=torch.long, device=x.device)
    counts[dist.get_rank()] = len(x)
    dist.all_reduce(counts)
    y = x.new_empty(int(counts.sum()), 4)
    dist.all_to_all_single(y, x.repeat(2, 1), counts.tolist(), [len(x)] * 2)
    return y / counts.float().mean().item()


def handed_on(x):
    """Only one rank reads what is sent."""
    shape = torch.tensor(x.shape, device=x.device)
    if dist.get_rank() == 1:
        dist.send(shape * 1, 0)
        dist.send(x, 0)
        return x + 1
    dist.recv(shape, 1)
    dist.recv(y := x.new_empty(*map(int, shape)), 1)
    return y


def only_sizes(x):
    """No collective and no kernel is left."""
    sizes = [None] * dist.get_world_size()
    dist.all_gather_object(sizes, {"shape": x.shape, "type": x.dtype})
    return sizes


def follow_shapes(function, collectives):
    fast = pkb.compile(function, strict=True)
    with mock.patch.object(_compiled, "capture", wraps=_compiled.capture) as capture:
        for call, counts in enumerate(ROWS):
            capture.reset_mock()
            x = rows(counts[dist.get_rank()])
            ours, theirs = fast(x), function(x)
            assert torch.allclose(ours, theirs) if torch.is_tensor(ours) else ours == theirs
            assert not (capture.called and counts in ROWS[:call])
            assert len(fast.report()["collectives"]) == collectives


@pytest.mark.parametrize(("function", "left"), [(gathered, 1), (handed_on, 1), (only_sizes, 0)])
def test_one_rank_meets_a_new_shape(ranks, function, left):
    ranks(2).run(follow_shapes, function, left)


def every_collective():
    def chain(x):
        rank = dist.get_rank()
        a = torch.arange(4, device=x.device) + len(x)
        dist.broadcast(a[:2], src=1)
        dist.all_to_all_single(b := torch.empty_like(a), a * (rank + 2))
        dist.reduce_scatter_tensor(c := b.new_empty(2), b, op=dist.ReduceOp.MAX)
        dist.scatter(d := torch.empty_like(c), None if rank else [c, -c], src=0)
        dist.gather(d, parts := [d.clone(), d.clone()] if rank else None, dst=1)
        objects = [d.tolist(), parts and parts[0].tolist()]
        broadcast_object_list(objects, src=1)
        dist.scatter_object_list(own := [None], objects if rank else None, src=1)
        dist.gather_object(own, everything := None if rank else [0, 0])
        return x + d[0], str(everything)

    fast, x = pkb.compile(chain, strict=True), rows(dist.get_rank() + 1)
    (y, text), expected = fast(x), chain(x)
    assert torch.equal(y, expected[0]) and text == expected[1]
    assert fast.report()["collectives"] == []


def a_count_is_not_folded():
    def head(x):
        count = (x > 0).sum() if dist.get_rank() else torch.tensor(1, device=x.device)
        dist.all_reduce(count)
        return x * count.item()

    fast = pkb.compile(head, strict=True)
    for x in rows(3), rows(3).abs():
        torch.testing.assert_close(fast(x), head(x))


def a_number_that_changes():
    def scaled(x, scale):
        dist.all_gather_object(scales := [None, None], scale)
        return x * sum(scales)

    fast, x = pkb.compile(scaled, strict=True), rows(2)
    for scale in 1.0, 2.0, 1.0:
        own = scale if dist.get_rank() else 4.0
        assert torch.equal(fast(x, own), x * (scale + 4))


def objects_that_hold_data():
    state = types.SimpleNamespace(step=0)
    for pack in lambda x: x.cpu(), lambda x: x.sum().item(), lambda x: state:

        def send(x, pack=pack):
            dist.all_gather_object(found := [None, None], pack(x) if dist.get_rank() else 0)
            return str(found)

        fast, x = pkb.compile(send), rows(1)
        with pytest.warns(UserWarning, match="as it is written"):
            assert fast(x) == send(x)
        state.step += 1
        assert fast(x + 1) == send(x + 1)


@pytest.mark.parametrize(
    "case", [every_collective, a_count_is_not_folded, a_number_that_changes, objects_that_hold_data]
)
def test_on_ranks(ranks, case):
    ranks(2).run(case)


@story(traces=1)
def test_constants_follow_their_writes(compile):
    def f(x):
        sizes = x.new_ones(2, 2, dtype=torch.long)
        first = sizes[0].tolist()
        sizes.T[1].add_(torch.tensor([1, 2]))
        most, _ = sizes.max(0)
        return x[: most[1]], first, sizes.tolist(), bool(sizes.sum() > 6)

    yield compile(f)(torch.randn(5))


@story(traces=1)
def test_constants_among_counts_follow_their_writes(compile):
    def f(x, counts):
        packed = torch.cat([counts, torch.tensor([3, 4, 2**40, -(2**31)])]).view(3, 2)
        packed[0, 0] = 2
        packed[1, 1:] = counts[:1]
        halves = packed.clone()
        halves.view(torch.int32)[0, :1] = counts[:1]
        [[rows, count], [columns, _], _] = numbers = packed.tolist()
        narrow = packed.int().tolist()
        packed[1].add_(counts)
        return x.view(rows, columns) * count, numbers, narrow, packed.tolist(), halves.tolist()

    fast = compile(f)
    for counts in [5, 6], [7, 0]:
        yield fast(torch.randn(6), torch.tensor(counts))
