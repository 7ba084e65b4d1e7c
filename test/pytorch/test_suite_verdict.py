"""The verdict on a PyTorch function accepts rounding and ties, and refuses real errors."""

import functools
import math

import pytest
import torch
import torch.distributed as dist
from torch.nn import functional

from pkb._verdict import Truth, find_violations, judge

from . import harness


def random(*shapes, dtype=torch.bfloat16):
    def make_inputs(trial):
        torch.manual_seed(100 * trial + (dist.get_rank() if dist.is_initialized() else 0))
        return [torch.randn(shape, device=harness.device()).to(dtype) for shape in shapes]

    return make_inputs


def objection(function, candidate, make_inputs):
    return "\n".join(find_violations(function, candidate, make_inputs))


def scaled(function, factor):
    return lambda *inputs: function(*inputs) * factor


def mlp(x, w):
    return functional.gelu(x @ w) @ w.T


def test_the_truth_is_the_function_in_f64():
    def step(x, w):
        w.requires_grad_()
        functional.layer_norm(mlp(x, w).float(), [16])[:, ::2].square().mean().backward()
        x[3:5].mul_(0.3).add_(w.grad.sum(1))
        return x.T

    def step_in_f64(x, w):
        w.requires_grad_()
        functional.layer_norm(mlp(x, w), [16])[:, ::2].square().mean().backward()
        return torch.cat([x[:3], x[3:5] * 0.3 + w.grad.sum(1), x[5:]]).T

    x, w = random([8, 16], [16, 4])(0)
    expected = step_in_f64(x.double(), w.double())
    with Truth() as truth:
        result = step(x, w)
    values, is_moved = truth.read(result)
    torch.testing.assert_close(values, expected, rtol=1e-12, atol=1e-12)
    assert is_moved.all(0).tolist() == [True] * 3 + [False] * 2 + [True] * 3


def test_a_lookup_widens_only_the_rows_that_it_reads():
    table = torch.ones(1, 8, dtype=torch.bfloat16).expand(1 << 40, 8)
    with Truth() as truth:
        result = table[torch.tensor([5, 1 << 39])] / 3
    assert truth.read(result)[0].unique().tolist() == [1 / 3]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_refuses_a_scale_error(dtype):
    inputs = random([32, 16], [16, 24], dtype=dtype)
    assert not objection(mlp, lambda x, w: mlp(x.double(), w.double()).to(dtype), inputs)
    assert "RMS error" in objection(mlp, scaled(mlp, 1.02), inputs)


def test_pools_a_scalar():
    calls = []

    def mean(x):
        return x.square().mean()

    def counted(x):
        calls.append(x)
        return mean(x)

    assert not objection(mean, counted, random([8]))
    assert len(calls) == 256


def test_refuses_zeros_for_tiny_or_rare_values():
    def tiny(x):
        return x.float().softmax(0) / 1000

    def rare(x):
        return (x - 3.3).relu()

    assert "RMS error" in objection(tiny, scaled(tiny, 0), random([512]))
    assert "RMS error" in objection(rare, scaled(rare, 0), random([300]))


def adam(weights, gradient, rate=1e-3):
    mean, square = gradient * 0.1, gradient * gradient * 0.001
    weights.sub_((mean / 0.1) / ((square / 0.001).sqrt() + 1e-8), alpha=rate)


def test_refuses_a_skipped_update_in_place():
    def by_sign(weights, gradient):
        weights.sub_(gradient.sign(), alpha=1e-3)

    inputs = random([4096], [4096])
    assert not objection(adam, by_sign, inputs)
    assert "argument[0] on rank 0: among" in objection(
        adam, functools.partial(adam, rate=0), inputs
    )


def test_moved_data_integers_and_other_inputs_are_exact():
    def gather(x):
        return torch.cat([x.flip(0), x * 3]), (x > 0).sum(0)

    def spoiled(index):
        def candidate(x):
            outputs = [*gather(x), x]
            outputs[index].view(torch.int64 if index == 1 else torch.int16).view(-1)[0] ^= 1
            return outputs[:2]

        return candidate

    for index, name in enumerate(["result[0]", "result[1]", "argument[0]"]):
        found = objection(gather, spoiled(index), random([32, 8]))
        assert found.startswith(f"{name} on rank 0: 1 of "), found


def test_refuses_another_type_shape_or_structure():
    inputs = random([300])
    assert "but got torch.float32[300]" in objection(torch.exp, lambda x: x.exp().float(), inputs)
    assert "but got torch.bfloat16[1, 300]" in objection(torch.exp, lambda x: x.exp()[None], inputs)
    assert "result on rank 0: is missing" in objection(torch.exp, lambda x: [x.exp()], inputs)


def test_values_that_are_not_finite_must_match_in_place():
    def log(x):
        return x.round().log()  # Both NaN and -inf.

    inputs = random([1024])
    assert not objection(log, log, inputs)
    assert "be nan" in objection(log, lambda x: log(x).nan_to_num(0, neginf=-math.inf), inputs)
    assert "is inf, and should be -inf" in objection(log, lambda x: log(x).abs(), inputs)
    assert "is nan" in objection(
        torch.exp, lambda x: x.exp().index_fill(0, x.argmin(), math.nan), inputs
    )


def test_a_sum_in_f32_may_go_in_sequence():
    def in_sequence(x):
        return functools.reduce(torch.add, x.T)

    inputs = random([128, 1024], dtype=torch.float32)
    assert not objection(lambda x: x.sum(1), in_sequence, inputs)
    assert "RMS error" in objection(lambda x: x.sum(1), lambda x: x.half().float().sum(1), inputs)


def test_ties_may_fall_either_way():
    def best(x):
        return x.round().topk(3, 1).indices

    def last_of_equals(x):
        return x.round().sort(stable=True).indices.flip(1)[:, :3]

    inputs = random([64, 8])
    assert not objection(best, last_of_equals, inputs)
    assert objection(best, lambda x: x.round().topk(4, 1).indices[:, 1:], inputs)


@pytest.mark.parametrize(
    "quantise",
    [lambda x: x.to(torch.float8_e4m3fn), lambda x: x.round().clamp(-99, 99).to(torch.int8)],
    ids=["fp8", "int8"],
)
def test_quantisation_is_kept_and_may_flip_within_rounding(quantise):
    def round_trip(x, nudge=1.0):
        return (quantise(x.float() / (1 / 12) * nudge).float() / 12).to(x.dtype)

    inputs = random([4096])
    nudged = functools.partial(round_trip, nudge=1 - 2**-24)
    assert not torch.equal(round_trip(*inputs(0)), nudged(*inputs(0)))
    assert not objection(round_trip, nudged, inputs)
    assert "RMS error" in objection(round_trip, torch.clone, inputs)


def test_a_flipped_mask_hides_no_other_error():
    def masked(x, w, dtype=torch.bfloat16):
        return torch.where(x.to(dtype) * w.to(dtype) > 0.25, x, w) * 3

    inputs = random([8192], [8192])
    precise = functools.partial(masked, dtype=torch.float32)
    assert not torch.equal(masked(*inputs(0)), precise(*inputs(0)))
    assert not objection(masked, precise, inputs)
    assert "RMS error" in objection(masked, scaled(precise, 1.02), inputs)


def test_names_the_ops_that_have_no_truth():
    def noisy(x):
        return x + torch.rand_like(x)

    verdict = judge(noisy, noisy, random([300]))
    assert (verdict.violations, verdict.ops_without_truth) == ([], ["aten.rand_like"])
    assert "RMS error" in objection(noisy, scaled(noisy, 1.02), random([300]))


def judge_collectives():
    rank, world = dist.get_rank(), dist.get_world_size()

    def scattered_sum(x, dropped=None):
        x = x * 0.7 * (rank != dropped)
        total = x.new_empty(x.shape[1:])
        dist.reduce_scatter_tensor(total, x.flatten())
        return total

    def summed_at_root(x, elsewhere=None):
        dist.reduce(x, dst=1)
        return x if elsewhere is None or rank != elsewhere else x.zero_()

    def gathered(x, step=1):
        pieces = [x.new_empty(100 + n) for n in range(world)]
        dist.all_gather(pieces, x[: 100 + rank])
        return torch.cat(pieces[::step])

    def passed_on(x, dtype=torch.bfloat16):
        sent = x.to(dtype).exp()
        received = torch.empty_like(sent)
        sides = (dist.isend, sent, rank + 1), (dist.irecv, received, rank - 1)
        for work in dist.batch_isend_irecv([dist.P2POp(f, t, p % world) for f, t, p in sides]):
            work.wait()
        return (received - x.new_ones(())).to(x.dtype)

    cases = {
        "same sum": (scattered_sum, {}, [world, 256]),
        "dropped rank": (scattered_sum, {"dropped": 2}, [world, 256]),
        "away from the root": (summed_at_root, {"elsewhere": 0}, [256]),
        "at the root": (summed_at_root, {"elsewhere": 1}, [256]),
        "wrong order": (gathered, {"step": -1}, [256]),
        "more precise message": (passed_on, {"dtype": torch.float32}, [4096]),
    }
    return {
        name: objection(function, functools.partial(function, **options), random(shape))
        for name, (function, options, shape) in cases.items()
    }


def test_follows_collectives(ranks):
    found, *others = ranks(3).run(judge_collectives)
    assert others == [found, found]
    assert found["same sum"] == found["away from the root"] == found["more precise message"] == ""
    assert found["dropped rank"].count("RMS error") == 3
    assert "result on rank 1: the RMS error" in found["at the root"]
    assert "no rounding is allowed" in found["wrong order"]
