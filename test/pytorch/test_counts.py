"""Lengths that depend on data: one program serves every routing, or PyTorch runs the call."""

import warnings

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.nn import functional as nn

import pkb
from pkb._verdict import find_violations, gloo

from . import harness
from .stories import story

ROWS = 24
PROGRAMS = {}
REFUSED = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def refused(function):
    REFUSED[function.__name__] = function
    return function


def make_inputs(trial, share=None):
    """Rows, a weight, and a key for each row. Half of the keys are 0, then all, then none."""
    generator = torch.Generator().manual_seed(100 * trial + dist.get_rank())
    x, w = (torch.randn(rows, 16, generator=generator) for rows in (ROWS, 16))
    keys = torch.randint(1, 6, (ROWS,), generator=generator)
    keys[torch.rand(ROWS, generator=generator) < (share or [0.5, 1, 0][trial % 3])] = 0
    x, w = (each.to(harness.device(), torch.bfloat16) for each in (x, w))
    return [x, w, keys.to(harness.device())]


def splits_by(keys):
    """The order that sorts rows by their target, and the splits of their exchange."""
    targets = keys % dist.get_world_size()
    sent = torch.bincount(targets, minlength=dist.get_world_size())
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent)
    return targets.argsort(stable=True), received.tolist(), sent.tolist()


def exchanged(x, received, sent):
    result = torch.empty((sum(received), *x.shape[1:]), dtype=x.dtype, device=x.device)
    dist.all_to_all_single(result, x, received, sent)
    return result


@program
def selections(x, w, keys):
    chosen = x[keys > 0]
    return chosen, x.masked_select(keys[:, None] == 2), len(chosen), chosen.shape, chosen.numel()


@program
def positions(x, w, keys):
    grid = keys.view(4, 6)
    rows, columns = torch.where(grid > 2)
    return grid.nonzero(), rows, x[columns].T, keys.nonzero(as_tuple=True)[0] * len(rows)


@program
def routing_masks(x, w, keys):
    """They are as full as their ops allow, and the last has been changed since."""
    chosen = torch.stack([keys, (keys + 1) % 6], 1)
    hot = nn.one_hot(chosen, 6).sum(1)
    scattered = torch.zeros_like(hot).scatter(1, chosen, 1)
    wide = (keys[:, None] == torch.arange(6, device=x.device))[..., None].expand(-1, -1, 3)
    filled = nn.one_hot(keys, 6)
    filled[:, ::2] = 1
    return [mask.nonzero() for mask in (hot.T, hot == 0, hot > -1, scattered, wide, filled)]


@program
def a_selection_of_a_selection(x, w, keys):
    rows, left = x[keys > 0], keys[keys > 0]
    return rows[left < 4] @ w, torch.cat([rows[left == 5], x[:3], rows[left == 1]])


@program
def work_on_each_row(x, w, keys):
    rows = x[keys > 0]
    gate, up = nn.linear(nn.layer_norm(rows, (16,)), w, w[0]).chunk(2, -1)
    y = torch.cat([nn.silu(gate) * up, rows[:, 3:7]], 1).view(len(rows), 3, 4)
    return y.softmax(-1).sum(1), y.amax((1, 2)), nn.one_hot(keys[keys > 0], 6)


@program
def sums_over_the_rows(x, w, keys):
    """The padding is infinite here."""
    rows = (x.abs() + 1)[keys > 0]
    inverses = 1 / (rows * keys[keys > 0, ...][:, None])
    return inverses.sum(0), inverses.T @ rows, (keys[keys > 0] > 0).all(), keys[keys > 3].cumsum(0)


@program
def writes_by_index(x, w, keys):
    [places] = torch.nonzero(keys, as_tuple=True)
    rows = x[places] * 2
    kept, masked = x.clone(), x.clone()
    kept[places - ROWS] = rows
    masked[keys > 0] = rows + 1
    sums = torch.zeros(6, 16, device=x.device).index_add_(0, keys[places], rows.float())
    return kept, masked, sums.bfloat16(), x.index_copy(0, places, -rows)


@program
def cuts_at_counts(x, w, keys):
    sizes = torch.bincount(keys % 3, minlength=3).tolist()
    first, second, third = x.split(sizes)
    n = int((keys == 0).sum())
    return (
        torch.cat([third, first, second]),
        torch.cat([third, first]),
        x[:n],
        x[n - 30 : -2],
        sizes,
    )


@program
def joined_slices(x, w, keys):
    """They overlap, are empty, and count from the end."""
    rows, [a, b, c] = x[keys > 0], keys[:3].tolist()
    bounds = [(a, None), (None, b), (-c, a + 20), (b + 3, b), (0, ROWS + a), (c, -1)]
    return [torch.cat([each[start:stop] for start, stop in bounds]) for each in (x, rows)]


@program
def repeats(x, w, keys):
    total = keys.sum().item()
    torch._check(total <= 5 * ROWS)
    copies = x.repeat_interleave(keys, 0, output_size=total)
    return copies, torch.arange(total, device=x.device) + total // 2, x.new_ones(total, 2)


@program
def there_and_back(x, w, keys):
    order, received, sent = splits_by(keys)
    arrived, tags = (exchanged(each[order], received, sent) for each in (x, keys))
    by_tag = tags.argsort(stable=True)
    y = torch.empty_like(arrived)
    y[by_tag] = (arrived[by_tag] @ w).relu()
    return exchanged(y, sent, received).view(2, ROWS // 2, 16), tags[by_tag]


@program
def a_functional_exchange_of_a_selection(x, w, keys):
    rows, left = x[keys > 0], keys[keys > 0]
    order, received, sent = splits_by(left)
    if sum(sent) != rows.shape[0]:
        raise ValueError("a row is lost")
    return functional.all_to_all_single(rows[order], received, sent, dist.group.WORLD) + 1


def exchanged_as_lists(x, received, sent):
    arrived = [x.new_empty(size, *x.shape[1:]) for size in received]
    dist.all_to_all(arrived, list(x.split(sent)))
    return arrived


@program
def exchanges_of_lists(x, w, keys):
    """The sizes are tensors. In the second exchange they already have a capacity."""
    world, rows, left = dist.get_world_size(), x[keys > 0], keys[keys > 0]
    order = (left % world).argsort(stable=True)
    sent = [(left % world == rank).sum() for rank in range(world)]
    received = [torch.empty_like(size) for size in sent]
    dist.all_to_all(received, sent)
    arrived, tags = (exchanged_as_lists(each[order], received, sent) for each in (rows, left))
    senders = torch.arange(world, device=x.device).repeat_interleave(torch.stack(received))
    return (
        arrived[1],
        torch.cat(arrived),
        tags[0] + 1,
        torch.cat(tags[::-1]),
        torch.cat(tags) * senders,
    )


@program
def an_exchange_of_separate_selections(x, w, keys):
    """The replies are as long as the parts that were sent."""
    parts = [x[keys == rank] for rank in range(dist.get_world_size())]
    sizes = torch.tensor([len(part) for part in parts], device=x.device)
    dist.all_to_all_single(received := torch.empty_like(sizes), sizes)
    arrived = [x.new_empty(size, 16) for size in received.tolist()]
    dist.all_to_all(arrived, parts, async_op=True).wait()
    replies = [torch.empty_like(part) for part in parts]
    dist.all_to_all(replies, [-each for each in arrived])
    return replies[0], torch.cat(replies), torch.repeat_interleave(received)


@program
def gradients(x, w, keys):
    x, w = (each.detach().requires_grad_() for each in (x, w))
    rows = x[keys > 0]
    y = (nn.linear(rows, w, w[1]).tanh() * w[2])[:, 2:9]
    torch.cat([y, y[keys[keys > 0] > 2]]).float().square().sum().backward()
    return x.grad, w.grad


@gloo.completed()
def check_program(name):
    function = PROGRAMS[name]
    fast = pkb.compile(function, strict=True)
    assert find_violations(function, fast, make_inputs) == []
    inputs = make_inputs(2)
    torch.testing.assert_close(fast(*inputs), function(*inputs), atol=0.25, rtol=0.05)
    assert fast.report()["compiles"] <= 1


@pytest.mark.parametrize("name", PROGRAMS)
def test_whole_for_any_counts(ranks, name):
    ranks(3).run(check_program, name)


@story(traces=1)
def test_a_mask_has_one_count_until_it_changes(compile):
    def select(x, mask):
        rows, numbers = x[mask], mask.nonzero()
        width = rows.numel() // len(numbers)
        mask[::2] = False
        return rows.view(-1, width // 2, 2), x[mask]

    f = compile(select)
    for _ in range(2):
        yield f(torch.randn(ROWS, 6), torch.rand(ROWS) < 0.5)


@story()
def test_a_mask_may_change_through_another_input(compile):
    def select(x, half):
        before = x.nonzero()
        half.relu_()
        return before, x.nonzero()

    x = torch.randn(ROWS)
    yield compile(select)(x, x[: ROWS // 2])


@story()
def test_repeats_that_are_constants(compile):
    repeats = [2, 0, 3]
    yield compile(lambda x: x.repeat_interleave(torch.tensor(repeats), 1))(torch.randn(2, 3))


@story()
def test_a_part_gets_its_own_gradient(compile):
    def program(x, sizes):
        parts = [part.requires_grad_() for part in x.split(sizes.tolist())]
        return torch.autograd.grad(torch.cat(parts).square().sum(), parts)

    yield compile(program)(torch.randn(7, 3), torch.tensor([3, 4]))


def graph_of_routed_rows():
    def routed(x, w, keys):
        mask = nn.one_hot(keys, 50).T.bool()
        return x[torch.arange(ROWS, device=x.device).expand(50, -1).masked_select(mask)] @ w

    fast = pkb.compile(routed, strict=True)
    fast(*make_inputs(0))
    return fast.mlir()


def test_a_one_hot_mask_selects_into_room_for_its_tokens(cpu_ranks):
    [graph] = cpu_ranks(1).run(graph_of_routed_rows)
    assert f"tensor<{50 * ROWS}x16x" not in graph


def later_backward():
    def selected(x, w, keys):
        return (x[keys > 0] @ w).exp()

    fast = pkb.compile(selected, strict=True)
    for trial in range(3):
        x, w, keys = make_inputs(trial)
        inputs = [(each.float() / 4).requires_grad_() for each in (x, w)]
        found = [torch.autograd.grad(f(*inputs, keys).sum(), inputs) for f in (fast, selected)]
        torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_a_later_backward_pass(ranks):
    ranks(2).run(later_backward)


@refused
def a_mean_of_the_rows(x, w, keys):
    return x[keys > 0].mean(0)


@refused
def the_last_row(x, w, keys):
    return x[keys > 0][-1]


@refused
def a_flattened_selection(x, w, keys):
    return x[keys > 0].T.flatten()


@refused
def a_static_tensor_shaped_like_a_selection(x, w, keys):
    return w[0].expand_as(x[keys > 0])


@refused
def a_loss_that_divides_by_the_rows(x, w, keys):
    rows = x[keys > 0].float()
    return nn.cross_entropy(rows, rows.softmax(1))


@refused
def a_loop_over_a_count(x, w, keys):
    return sum(x[row] for row in range(int(keys.max())))


@refused
def a_branch_on_a_size(x, w, keys):
    return x if len(x[keys > 0]) > 5 else -x


@refused
def a_write_through_a_slice(x, w, keys):
    y = x.clone()
    y[: int(keys.max())].zero_()
    return y


@refused
def an_exchange_into_a_slice(x, w, keys):
    order, received, sent = splits_by(keys)
    room = x.new_zeros(2 * ROWS, 16)
    dist.all_to_all_single(room[: sum(received)], x[order], received, sent)
    return room


@refused
def an_exchange_into_the_parts_of_a_split(x, w, keys):
    order, received, sent = splits_by(keys)
    room = x.new_zeros(2 * ROWS, 16)
    dist.all_to_all(list(room[: sum(received)].split(received)), list(x[order].split(sent)))
    return room


@refused
def repeats_without_a_bound(x, w, keys):
    return x.repeat_interleave(keys, 0)


@refused
def a_quotient_of_two_counts(x, w, keys):
    return x[keys > 0].numel() // len(x[keys > 1])


@refused
def a_count_without_a_bound(x, w, keys):
    return torch.zeros(int(keys.sum()), device=x.device)


@refused
def an_assertion_that_is_caught(x, w, keys):
    try:
        assert len(x[keys > 0]) == 1
    except AssertionError:
        return x
    return -x


@gloo.completed()
def check_refused(name):
    function, inputs = REFUSED[name], make_inputs(0)
    fast = pkb.compile(function)
    with pytest.warns(UserWarning, match=r"written: .*test_counts.py:\d+: .*(data|host|count)"):
        torch.testing.assert_close(fast(*inputs), function(*inputs), atol=0, rtol=0)


@pytest.mark.parametrize("name", REFUSED)
def test_what_padding_would_change_runs_in_pytorch(cpu_ranks, name):
    cpu_ranks(2).run(check_refused, name)


def branches_on_emptiness():
    def total(x, w, keys):
        rows = x[keys > 0]
        y = rows.float().sum(0) if len(rows) > 0 else torch.full((16,), -1.0, device=x.device)
        dist.all_reduce(y)
        w += 1
        return y

    fast, strict = pkb.compile(total), pkb.compile(total, strict=True)
    for is_empty in False, True, False:
        ours, theirs = (make_inputs(0, share=is_empty and dist.get_rank()) for _ in range(2))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.testing.assert_close((fast(*ours), ours), (total(*theirs), theirs))
        assert ["is 0" in str(each.message) for each in caught] == [True] * is_empty
        assert fast.report()["status"] == ("eager" if is_empty else "whole")
    with pytest.raises(pkb.CompileError, match="a count that it branches on is 0"):
        strict(*make_inputs(1))


def more_bins_than_asked_for():
    def count(x, w, keys):
        return torch.bincount(keys, minlength=3)

    fast = pkb.compile(count)
    assert fast(*make_inputs(1)).tolist() == [ROWS, 0, 0]
    with pytest.warns(UserWarning, match="bincount"):
        assert torch.equal(fast(*make_inputs(2)), count(*make_inputs(2)))


def a_rank_without_rows():
    def send(x, keys):
        order, received, sent = splits_by(keys)
        return exchanged(x[order], received, sent)

    x, _, keys = make_inputs(0)
    inputs = [each if dist.get_rank() else each[:0] for each in (x, keys)]
    with pytest.warns(UserWarning, match="as it is written"):
        assert torch.equal(pkb.compile(send)(*inputs), send(*inputs))


@pytest.mark.parametrize(
    "case", [branches_on_emptiness, more_bins_than_asked_for, a_rank_without_rows]
)
def test_data_that_does_not_fit_the_trace(ranks, case):
    ranks(2).run(case)


def ranks_of_different_capacities():
    def round_trip(x, keys):
        order, received, sent = splits_by(keys)
        arrived = functional.all_to_all_single(x[order], received, sent, dist.group.WORLD) * 2
        return arrived, exchanged(arrived.detach(), sent, received)

    fast = pkb.compile(round_trip, strict=True)
    # In the second call all rows go to the rank that has the fewest. Then one rank alone changes.
    for trial, rows in enumerate([(3, 9, 6), (3, 9, 6), (3, 9, ROWS), (3, 9, 6)]):
        x, _, keys = (each[: rows[dist.get_rank()]] for each in make_inputs(trial))
        x.requires_grad_(trial < 2)
        ours, theirs = fast(x, keys), round_trip(x, keys)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        if x.requires_grad:
            [gradient] = torch.autograd.grad(ours[0], x, ours[0].detach())
            assert torch.equal(gradient, 4 * x)


def test_ranks_take_the_largest_of_their_capacities(ranks):
    ranks(3).run(ranks_of_different_capacities)


def sizes_beside_counts():
    def send(x, keys):
        """One exchange tells each peer the width of the rows, and how many it gets."""
        world = dist.get_world_size()
        sent = torch.bincount(keys % world, minlength=world)
        header = torch.stack([torch.full_like(sent, x.shape[1]), sent], 1)
        dist.all_to_all_single(headers := torch.empty_like(header), header)
        widths, received = headers.T.tolist()
        widest = nn.pad(x, (0, max(widths) - x.shape[1]))
        return exchanged(widest[(keys % world).argsort(stable=True)], received, sent.tolist())

    fast = pkb.compile(send, strict=True)
    for trial, widths in enumerate([(2, 3, 4), (2, 3, 4), (2, 3, 1), (2, 3, 4)]):
        x, _, keys = make_inputs(trial)
        x = x[:, : widths[dist.get_rank()]].contiguous()
        assert torch.equal(fast(x, keys), send(x, keys))
        assert fast.report()["compiles"] <= 1 + (trial > 1)


def test_sizes_that_travel_with_counts_stay_constants(ranks):
    ranks(3).run(sizes_beside_counts)


def asserted(x, w, keys):
    if keys.sum().item() < 0:
        raise ValueError("the keys are negative")
    return x + 1


def bounded(x, w, keys):
    order, received, sent = splits_by(keys)
    torch._check(sum(received) <= ROWS + 6)
    return exchanged(x[order], received, sent)


def indexed(x, w, keys):
    return x[keys > 0][keys[:1] * 0]


def divided(x, w, keys):
    rows = x[keys > 0]
    return rows.numel() // len(rows)


def bounded_on_one_rank(x, w, keys):
    order, received, sent = splits_by(keys)
    torch._check(sum(received) <= (2 * ROWS if dist.get_rank() else ROWS + 6))
    return exchanged(x[order], received, sent)


def fail(function, good, bad, message):
    fast = pkb.compile(function, strict=True)
    x, w, keys = make_inputs(0)

    def with_keys(choose):
        return x, w, torch.tensor([choose(row) for row in range(ROWS)], device=keys.device)

    torch.testing.assert_close(fast(*with_keys(good)), function(*with_keys(good)))
    with pytest.raises(pkb.Error, match=message):
        fast(*with_keys(bad))
        pkb.check()


def one(row):
    return 1


def minus_one(row):
    return -1


def full_to_the_brim(row):
    return int(row >= 15)


def one_too_many(row):
    return int(row >= 15 + dist.get_rank())


@pytest.mark.parametrize(
    "case",
    [
        (asserted, one, minus_one, "an assertion on a count has failed|another check"),
        (bounded, full_to_the_brim, one_too_many, "above the 30|capacity of 30|another check"),
        (bounded_on_one_rank, full_to_the_brim, one_too_many, "the 30|of 30|another check"),
        (indexed, one, minus_one, "index out of range"),
        (divided, one, minus_one, "divided by 0"),
    ],
    ids=lambda case: case[0].__name__,
)
def test_what_pytorch_would_refuse_fails_the_call(ranks, case):
    ranks(2, fresh=ranks.device_type == "cuda").run(fail, *case)
