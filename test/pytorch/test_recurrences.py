"""A loop that carries a state becomes one op, if each of its rows depends only on itself."""

import random
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import pkb
from pkb._capture.recurrences import rolling
from pkb._verdict import find_violations

from . import harness
from .stories import tell

STEPS = 40


def draw(*shapes, dtype=torch.float32):
    return [(torch.randn(shape) / 4).to(harness.device(), dtype) for shape in shapes]


def delta_rule(q, k, v):
    """The products merge batches and heads, which the other ops keep apart."""
    state, y = q.new_zeros(2, 3, 8, 6), torch.empty_like(v)
    for t in range(STEPS):
        state = state * 0.9
        change = v[:, :, t] - torch.einsum("bhk,bhkv->bhv", k[:, :, t], state)
        state = state + k[:, :, t, :, None] * change[:, :, None]
        y[:, :, t] = (q[:, :, t, None] @ state).squeeze(2)
    return y, state


def selective_scan(x, steps, a, b, c):
    h, rows = x.new_zeros(2, 10, 4, dtype=torch.float32), []
    for xt, dt, bt, ct in zip(*(each.unbind(1) for each in (x, steps, b, c)), strict=True):
        dt = torch.nn.functional.softplus(dt.float())
        h = torch.exp(-dt[..., None] * a.abs()) * h + (dt * xt)[..., None] * bt[:, None]
        rows.append((h * ct[:, None]).sum(-1).to(x.dtype))
    return torch.stack(rows, 1)


def advantages(rewards, values, discount):
    result, running = torch.zeros_like(rewards), torch.zeros_like(rewards[0])
    for t in reversed(range(STEPS)):
        going = rewards[t] > -0.3
        running = rewards[t] + discount * (values[t + 1] + running) * going - values[t]
        result[t] = running
    return result


def in_place(h, x):
    for row in x.transpose(0, 1):
        h.mul_(0.5).add_(row)
        h -= h.amax(1, keepdim=True) / 4
    return h + 1


def two_states(x, first):
    """The first state starts as a broadcast, and one of its middle values is returned."""
    mean, total, seen = first.expand(5, 6), x.new_ones(5, 1), []
    for t in range(2 * STEPS):
        mean = torch.lerp(mean, x[t].view(5, 6), 0.25)
        total = total * 0.5 + mean.sum(1, keepdim=True)
        seen.append(mean.T)
    return seen[7], total


def shared_start(x):
    a, b = x[0], x[1] * 2
    for t in range(STEPS):
        a = b = (a - b / 2).tanh() + x[t]
    return a


def looks_two_back(x):
    a, b = x[0], x[1]
    for t in range(STEPS):
        a, b = b, a / 2 + b / 4 + x[t]
    return a, b


def mixes_its_state(x, w):
    h = x[0]
    for t in range(STEPS):
        h = (h @ w + x[t]).tanh()
    return h


def sums_both_ways(x):
    h = x[0]
    for t in range(STEPS):
        h = (h.sum(0, keepdim=True) + h.sum(1, keepdim=True)) / 16 + x[t]
    return h


def goes_both_ways(x):
    h = x[0]
    for t in range(STEPS):
        h = h * x[-1 - t] + x[t]
    return h


def reads_what_it_wrote(x):
    y, h = x.clone(), x[0]
    for t in range(1, STEPS):
        h = h / 2 + y[t - 1]
        y[t] = h * 0.25
    return y


def turns_its_state(x):
    h = x[0]
    for t in range(STEPS):
        h = h.T / 2 + x[t]
    return h


SQUARES = (STEPS, 4, 4)
ROLLED = {
    delta_rule: lambda: draw((2, 3, STEPS, 8), (2, 3, STEPS, 8), (2, 3, STEPS, 6)),
    selective_scan: lambda: draw(
        *[(2, STEPS, 10)] * 2, (10, 4), *[(2, STEPS, 4)] * 2, dtype=torch.bfloat16
    ),
    advantages: lambda: [*draw((STEPS, 9), (STEPS + 1, 9)), 0.9],
    in_place: lambda: draw((7, 5), (7, STEPS, 5)),
    two_states: lambda: draw((2 * STEPS, 30), (6,)),
    shared_start: lambda: draw(SQUARES),
    looks_two_back: lambda: draw(SQUARES),
}
UNROLLED = {
    mixes_its_state: lambda: draw(SQUARES, (4, 4)),
    **dict.fromkeys(
        (sums_both_ways, goes_both_ways, reads_what_it_wrote, turns_its_state),
        lambda: draw(SQUARES),
    ),
}


def check(function):
    compiled, inputs = pkb.compile(function, strict=True), (ROLLED | UNROLLED)[function]()
    copies = [x.clone() if torch.is_tensor(x) else x for x in inputs]
    assert_close(compiled(*inputs), function(*copies))
    assert_close(inputs, copies)
    assert compiled.mlir().count("pkb.recurrence") == (function in ROLLED)


@pytest.mark.parametrize("function", ROLLED)
def test_is_rolled_up(ranks, function):
    ranks(1).run(check, function)


@pytest.mark.parametrize("function", UNROLLED)
def test_stays_unrolled(function):
    check(function)


def test_a_long_loop_that_is_refused_is_given_up_soon():
    def network(x, w):
        h = x[0]
        for row in x:
            h = (h @ w + row).tanh()
        return h

    def calls(compile):
        yield compile(network)(*draw((300, 4, 4), (4, 4)))

    with mock.patch.object(rolling, "Body", wraps=rolling.Body) as attempts:
        tell(calls)
    assert 0 < sum(len(call.args[0].steps) for call in attempts.call_args_list) < 10 * 300


def test_a_number_may_change_from_call_to_call():
    compiled, (rewards, values, _) = pkb.compile(advantages, strict=True), ROLLED[advantages]()
    for discount in 0.9, 0.5, 0.25:
        assert_close(compiled(rewards, values, discount), advantages(rewards, values, discount))
    assert compiled.report()["compiles"] <= 2
    assert "pkb.recurrence" in compiled.mlir()


def test_gradients():
    def differentiate(function):
        x = sample.clone().requires_grad_()
        return torch.autograd.grad(function(x).square().sum(), x)

    sample = draw(SQUARES)[0]
    assert_close(differentiate(pkb.compile(shared_start, strict=True)), differentiate(shared_start))


def over_all_ranks(k, v):
    keys, values = (x.new_empty(dist.get_world_size() * len(x), *x.shape[1:]) for x in (k, v))
    dist.all_gather_into_tensor(keys, k)
    dist.all_gather_into_tensor(values, v)
    state, y = k.new_zeros(16, 24, dtype=torch.float32), torch.empty_like(values)
    for t in range(len(keys)):
        state = state * keys[t].float().sigmoid()[:, None] + values[t]
        y[t] = keys[t].float() @ state
    dist.all_reduce(y)
    return y


def check_context_parallelism():
    def make(trial):
        torch.manual_seed(10 * trial + dist.get_rank())
        return draw((STEPS // 2, 16), (STEPS // 2, 24), dtype=torch.bfloat16)

    compiled = pkb.compile(over_all_ranks, strict=True)
    assert find_violations(over_all_ranks, compiled, make) == []
    [kernel] = compiled.report()["kernels"]
    assert {"all_gather", "recurrence", "all_reduce"} <= {*kernel["ops"]}


def test_one_kernel_gathers_recurs_and_sums(ranks):
    ranks(2).run(check_context_parallelism)


def make_loop(seed):
    """A random step on matrices and their rows, with views, aliases and changes in place."""
    chance = random.Random(seed)
    rows, columns = chance.choice([(4, 4), (4, 6), (1, 5), (6, 1)])
    steps = [
        lambda s, x: s.update(a=(s["a"] * x + s["b"]).tanh()),
        lambda s, x: s.update(b=s["a"] / 2 - s["b"] / 4),
        lambda s, x: s.update(a=s["b"], b=s["a"]),
        lambda s, x: s.update(b=s["a"]),
        lambda s, x: s["a"].mul_(0.5).add_(x),
        lambda s, x: s["b"].T.sub_(x.T).div_(2),
        lambda s, x: s["b"].copy_(s["a"].sin()),
        lambda s, x: s["a"][0].mul_(0.75),
        lambda s, x: s.update(r=s["a"].sum(1) / 8 + s["r"] / 2),
        lambda s, x: s.update(r=(s["b"] @ x[-1]).tanh()),
        lambda s, x: s.update(a=s["a"] / 2 + s["r"][:, None]),
        lambda s, x: s.update(b=s["b"] / 2 - s["a"].amax(0) / 4),
        lambda s, x: s.update(a=(s["a"].reshape(-1) / 2 + x.flatten()).view(rows, columns)),
        lambda s, x: s.update(b=s["b"].T.contiguous().cos().T),
        lambda s, x: s["seen"].append(s["a"]),
        lambda s, x: s["seen"].append(s["r"][:, None].expand(rows, columns)),
        lambda s, x: s["y"][s["t"]].copy_(s["b"]),
        lambda s, x: s["y"][s["t"]].copy_(s["r"][:, None]),
    ]
    body = chance.choices(steps, k=chance.randint(2, 5))
    times = range(chance.randrange(2), STEPS)[:: chance.choice([1, 1, -1])]
    is_time_first, middle = chance.random() < 0.5, chance.randrange(STEPS - 1)

    def loop(a, b, x):
        s = {"a": a, "b": b + 1, "r": a[:, 0] * 2, "y": x * 3, "seen": []}
        x = x if is_time_first else x.transpose(0, 1).contiguous().transpose(0, 1)
        for s["t"] in times:
            for step in body:
                step(s, x[s["t"]])
        return s["a"] + s["b"], s["r"], s["y"], s["seen"][middle : middle + 2]

    return loop, draw(*[(rows, columns)] * 2, (STEPS, rows, columns), dtype=torch.float64)


def test_random_loops():
    rolled = 0
    for seed in range(16):
        loop, inputs = make_loop(seed)
        compiled, copies = pkb.compile(loop, strict=True), [x.clone() for x in inputs]
        assert_close((compiled(*inputs), inputs), (loop(*copies), copies), msg=f"seed {seed}")
        rolled += "pkb.recurrence" in compiled.mlir()
    assert rolled >= 4
