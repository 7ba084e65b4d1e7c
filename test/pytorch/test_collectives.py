"""Every way to call a collective gives what PyTorch documents, on each rank.

The expected values are worked out from all ranks' inputs, which are small integers, so sums are
exact and gloo need not have the collective.
"""

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

import pkb

from . import harness

WORLD = 3


def inputs(*shape, dtype=torch.float32, seed=0):
    """Returns each rank's tensor."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randint(-8, 9, (dist.get_world_size(), *shape), generator=generator)
    return values.to(harness.device(), dtype)


def check(function, arguments, expected):
    fast = pkb.compile(function, strict=True)
    torch.testing.assert_close(fast(*arguments), expected, rtol=0, atol=0)
    assert fast.report()["status"] == "whole"
    return fast


def count_functions(fast):
    return fast.mlir().count("func.func")


def reductions():
    def reduce_in_each_way(x, flags):
        ops = (dist.ReduceOp.SUM, dist.ReduceOp.MAX, dist.ReduceOp.MIN, dist.ReduceOp.PRODUCT)
        results = [x.clone() for _ in ops]
        for work in [
            dist.all_reduce(y, op, async_op=True) for y, op in zip(results, ops, strict=True)
        ]:
            work.wait()
        mean = x * WORLD
        dist.all_reduce(mean, dist.ReduceOp.AVG)
        dist.all_reduce(flags)
        at_root = x.clone()
        dist.reduce(at_root, dst=1)
        dist.barrier()
        return [*results, mean, flags, at_root]

    rank, x = dist.get_rank(), inputs(5, 7)
    flags = x > 5
    expected = [x.sum(0), x.amax(0), x.amin(0), x.prod(0), x.sum(0), flags.any(0)]
    check(
        reduce_in_each_way,
        [x[rank], flags[rank].clone()],
        [*expected, x.sum(0) if rank == 1 else x[rank]],
    )


def rooted():
    def move(x):
        rank = dist.get_rank()
        everywhere, part = x.clone(), torch.empty_like(x[0])
        dist.broadcast(everywhere, src=2)
        dist.scatter(part, list(x) if rank == 1 else None, src=1)
        parts = [torch.empty_like(x) for _ in range(WORLD)] if rank == 0 else None
        dist.gather(x, parts, dst=0)
        return everywhere, part, parts

    rank, x = dist.get_rank(), inputs(WORLD, 10, dtype=torch.bfloat16)
    check(move, [x[rank]], (x[2], x[1, rank], list(x) if rank == 0 else None))


def even_parts():
    def move(x):
        whole, own, swapped = x.new_empty(WORLD, *x.shape), x.new_empty(4), torch.empty_like(x)
        dist.all_gather_into_tensor(whole, x)
        dist.reduce_scatter_tensor(own, x.flatten())
        dist.all_to_all_single(swapped, x)
        parts, summed = [torch.empty_like(x) for _ in range(WORLD)], x.new_empty(4)
        dist.all_gather(parts, x)
        dist.reduce_scatter(summed, list(x))
        columns = x.new_empty(4, WORLD)
        dist.all_to_all(list(columns.T), list(x))
        return whole, own, swapped, torch.cat(parts, 1), summed, columns

    rank, x = dist.get_rank(), inputs(WORLD, 4, dtype=torch.int64)
    own = x[:, rank].sum(0)
    fast = check(move, [x[rank]], (x, own, x[:, rank], torch.cat(list(x), 1), own, x[:, rank].T))
    assert count_functions(fast) == 1


def uneven_parts():
    # Rank 1 sends nothing, and rank 2 receives nothing.
    sizes = [[1, 3, 0], [0, 0, 0], [2, 2, 0]]
    counts = [2, 0, 3]

    def move(x):
        rank = dist.get_rank()
        sent, received = sizes[rank], [row[rank] for row in sizes]
        single = x.new_empty(sum(received), 6)
        dist.all_to_all_single(single, x[: sum(sent)], received, sent)
        listed = [x.new_empty(n, 6) for n in received]
        dist.all_to_all(listed, list(x[: sum(sent)].split(sent)))
        gathered, summed = [x.new_empty(n, 6) for n in counts], x.new_empty(counts[rank], 6)
        dist.all_gather(gathered, x[: counts[rank]])
        dist.reduce_scatter(summed, list(x.split(counts)))
        return single, listed, gathered, summed

    rank, x = dist.get_rank(), inputs(5, 6)
    listed = [x[r, : sum(sizes[r])].split(sizes[r])[rank] for r in range(WORLD)]
    gathered = [x[r, :n] for r, n in enumerate(counts)]
    check(move, [x[rank]], (torch.cat(listed), listed, gathered, x.sum(0).split(counts)[rank]))


def shapes_that_differ():
    def total(x):
        dist.all_reduce(x)
        return x

    rank, x = dist.get_rank(), inputs(12)
    shape = [(12,), (3, 4), (2, 6)][rank]
    check(total, [x[rank].view(shape).clone()], x.sum(0).view(shape))


def ring_and_chain():
    def shift(x):
        rank, y = dist.get_rank(), torch.empty_like(x)
        ops = [
            dist.P2POp(dist.isend, x, (rank + 1) % WORLD),
            dist.P2POp(dist.irecv, y, (rank - 1) % WORLD),
        ]
        for work in dist.batch_isend_irecv(ops):
            work.wait()
        return y

    def accumulate(x):
        rank, before = dist.get_rank(), torch.zeros_like(x)
        if rank > 0:
            dist.recv(before, rank - 1)
        if rank < WORLD - 1:
            dist.send(before + x, rank + 1)
        return before + x

    rank, x = dist.get_rank(), inputs(9, 3)
    assert count_functions(check(shift, [x[rank]], x[rank - 1])) == 1
    check(accumulate, [x[rank]], x.cumsum(0)[rank])


def functional_forms():
    def move(x):
        group = dist.group.WORLD
        return (
            functional.all_reduce(x, "max", group) + 0,
            functional.all_gather_tensor(x, 1, group) + 0,
            functional.reduce_scatter_tensor(x, "sum", 1, group) + 0,
            functional.all_to_all_single(x, None, None, group) + 0,
        )

    rank, x = dist.get_rank(), inputs(WORLD, 6)
    own = x.sum(0).chunk(WORLD, 1)[rank]
    check(move, [x[rank]], (x.amax(0), torch.cat(list(x), 1), own, x[:, rank]))


def details_that_differ():
    def own_share(x):
        rank, y = dist.get_rank(), torch.zeros_like(x)
        y[rank : rank + 2, 1 + rank : 4 + rank] = x[2 * rank : 2 * rank + 4 : 2, 4:] * (rank - 1.0)
        dist.all_reduce(y)
        return y[:, rank] + rank

    rank, x = dist.get_rank(), inputs(8, 7)
    y = torch.zeros_like(x[0])
    for r in range(WORLD):
        y[r : r + 2, 1 + r : 4 + r] += x[r, 2 * r : 2 * r + 4 : 2, 4:] * (r - 1.0)
    assert count_functions(check(own_share, [x[rank]], y[:, rank] + rank)) == 1


def a_rank_outside_the_group():
    pair = dist.new_group([0, 2])

    def total(x):
        if dist.get_rank() != 1:
            dist.all_reduce(x, group=pair)
        return x * 2

    rank, x = dist.get_rank(), inputs(11)
    check(total, [x[rank].clone()], 2 * (x[1] if rank == 1 else x[0] + x[2]))
    if rank != 1:
        fast = pkb.compile(total, group=pair, strict=True)
        assert torch.equal(fast(x[rank].clone()), 2 * (x[0] + x[2]))
        assert fast.report()["world_size"] == 2


def groups_of_different_sizes():
    groups = [dist.new_group([0, 1]), dist.new_group([1, 2]), dist.new_group([0])]

    def totals(x):
        first, second = [[0, 2], [0, 1], [1]][dist.get_rank()], x.clone()
        for group in first:
            dist.all_reduce(second, group=groups[group])
        return second

    rank, x = dist.get_rank(), inputs(11)
    check(totals, [x[rank]], x[0] + x[1] if rank == 0 else x.sum(0))


@pytest.mark.parametrize(
    "case",
    [
        reductions,
        rooted,
        even_parts,
        uneven_parts,
        shapes_that_differ,
        ring_and_chain,
        functional_forms,
        details_that_differ,
        a_rank_outside_the_group,
        groups_of_different_sizes,
    ],
)
def test_three_ranks(ranks, case):
    ranks(WORLD).run(case)


def mesh_made_in_the_function():
    def totals(x):
        rank = dist.get_rank()
        row = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
        column = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])][rank % 2]
        y = x.new_empty(2 * len(x))
        dist.all_gather_into_tensor(y, x, group=column)
        dist.all_reduce(y, group=row)
        return y

    rank, x = dist.get_rank(), inputs(6)
    expected = x.view(2, 2, 6).sum(1).flatten()
    fast = check(totals, [x[rank]], expected)
    assert count_functions(fast) == 1
    # Only rank 3 traces again, so it must not make the groups again.
    assert torch.equal(fast(x[rank].repeat_interleave(2)[::2] if rank == 3 else x[rank]), expected)


def test_mesh_made_in_the_function(ranks):
    ranks(4).run(mesh_made_in_the_function)


def one_rank_skips_a_collective():
    def total(x):
        for _ in range(1 + dist.get_rank()):
            dist.all_reduce(x)

    with pytest.raises(pkb.Error, match=r"rank 1 calls all_reduce .*py:\d+, which rank 0 does not"):
        pkb.compile(total)(inputs(4)[0])


def splits_do_not_fit():
    def exchange(x):
        dist.all_to_all_single(torch.empty_like(x), x, [1, 3], [1, 3])

    with pytest.raises(pkb.Error, match=r"rank 0 calls all_to_all .* sends \[1, 3\].*but rank 1"):
        pkb.compile(exchange)(inputs(4)[0])


@pytest.mark.parametrize("case", [one_rank_skips_a_collective, splits_do_not_fit])
def test_calls_that_cannot_meet_are_an_error_on_all_ranks(ranks, case):
    ranks(2).run(case)
