"""One program of the back end for all lengths up to a capacity."""

import random
import warnings
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.nn.functional as F
from torch.testing import assert_close

import pkb
from pkb._backend.padding import growth
from pkb._lowering.attention import written_out
from pkb._lowering.dropout import keeps

from . import harness
from .test_backend import copy

CAPACITY = 32


def compile_for_all_lengths(function, capacity=CAPACITY, strict=True):
    torch.compiler.reset()
    options = {"strict": strict} | ({} if capacity is None else {"capacity": capacity})
    return torch.compile(function, backend="pkb", fullgraph=True, options=options)


def draw(length, dtype=torch.float64):
    """A batch of sequences, and a weight."""
    x, w = (torch.randn(shape).to(harness.device(), dtype) for shape in ((3, length, 8), (40, 8)))
    torch._dynamo.maybe_mark_dynamic(x, 1)
    return x, w


def run(function, x, w):
    """Returns the result, the gradients, and what became of the arguments."""
    leaves = [copy(x.requires_grad_()), copy(w.requires_grad_())]
    torch._dynamo.maybe_mark_dynamic(leaves[0], 1)
    y = function(*leaves)
    if not y.requires_grad:
        return [y]
    dy = torch.arange(y.numel(), device=y.device).cos().view(y.shape).to(y.dtype)
    gradients = torch.autograd.grad(y, leaves, dy, allow_unused=True)
    return [y.detach(), *(each for each in gradients if each is not None)]


def compare(function, lengths, compiled=None):
    """Returns the number of programs."""
    compiled, earlier = compiled or compile_for_all_lengths(function), len(pkb.reports())
    for length in lengths:
        inputs = draw(length)
        ours, expected = run(compiled, *inputs), run(function, *inputs)
        assert_close(ours, expected)
        assert ours[0].stride() == expected[0].stride()
    return len(pkb.reports()) - earlier


def positions(x):
    return torch.arange(x.shape[1], device=x.device)


def twice(x):
    """Two runs along the tokens, so that there is padding between them."""
    return torch.cat([x, x.sin()], 1)


def attend(x, kernel=F.scaled_dot_product_attention, **options):
    heads = x.unflatten(2, (2, 4)).transpose(1, 2)
    return kernel(heads, heads.cos(), heads.sin(), **options)


def attend_by_hand(x):
    is_past = x.new_ones(x.shape[1], x.shape[1]).tril() > 0
    return (x @ x.mT).masked_fill(~is_past, -torch.inf).softmax(-1) @ x


def pick(x, w):
    logits = x.flatten(0, 1) @ w.T
    return logits[torch.arange(len(logits), device=x.device), logits.argmin(1)]


PADDED = {
    "not finite at zero": lambda x, w: (x.square().log() / x @ w.T).sum(1),
    "bias": lambda x, w: F.linear(x, w, w[:, 0]).sigmoid().sum((0, 1)),
    "mean": lambda x, w: x.exp().mean(1) * x.mean() + w[0].expand_as(x).mean(1),
    "size as an operand": lambda x, w: x * x.shape[1] + x.shape[1] ** -0.5,
    "size of a result": lambda x, w: F.mse_loss(twice(x), twice(x).cos()),
    "extremes": lambda x, w: (-x.abs()).amax(1) * x.abs().amin(1) + x.abs().min(),
    "all": lambda x, w: x * (twice(x) > -1).all(1, keepdim=True) * (x != 0).all(2, keepdim=True),
    "softmax": lambda x, w: twice(x).softmax(1) + twice(x).log_softmax(1),
    "norms": lambda x, w: F.rms_norm(F.layer_norm(x, [8], w[0], w[1]), [8], w[2]),
    "positions": lambda x, w: twice(x) * positions(twice(x))[:, None],
    "table": lambda x, w: twice(x) * w.repeat(2, 1)[: 2 * x.shape[1]],
    "embedding": lambda x, w: F.embedding((x.abs() * 4).long(), w).sum(2),
    "halves": lambda x, w: torch.mul(*twice(x).chunk(2, 1)),
    "loss": lambda x, w: F.cross_entropy(x.flatten(0, 1) @ w.T, x.argmax(2).flatten()),
    "pick": pick,
    "fill by a mask": lambda x, w: x.index_put([x[..., 0] <= 0], x.new_ones(())).sum(1),
    "index": lambda x, w: twice(x)[:, -1 - positions(x) * 2 // 3],
    "other losses": lambda x, w: F.mse_loss(x, x.cos()) + F.binary_cross_entropy_with_logits(x, x),
    "activations": lambda x, w: F.glu(F.softplus(x) + F.hardswish(x)).mean(1),
    "vectors": lambda x, w: (x[0].T @ x[1, :, 0].exp()) * (x[0, :, 0] @ x[1, :, 1].cos()),
    "order": lambda x, w: x.topk(3).values.exp().sum(1) * x.sort().values[..., :3].exp().sum(1),
    "deviation": lambda x, w: (x / x.std(2, keepdim=True)).sum(1),
    "gather": lambda x, w: x.gather(2, x.argmax(2, keepdim=True)).exp().sum(),
    "division of integers": lambda x, w: (100 // (1 + positions(x))).sum(),
    "attention": lambda x, w: attend(x),
    "causal attention": lambda x, w: attend(x, is_causal=True),
    "causal attention over runs": lambda x, w: attend(twice(x), is_causal=True),
    "masked attention": lambda x, w: attend(x, attn_mask=positions(x)[:, None] >= positions(x)),
    "attention by hand": lambda x, w: attend_by_hand(twice(x)),
    "view of an input": lambda x, w: x[1:, :, 2:].transpose(0, 1),
    "view of a result": lambda x, w: x.exp().transpose(1, 2)[1],
}


@pytest.mark.parametrize("name", PADDED)
def test_one_program_serves_all_lengths(name):
    assert compare(PADDED[name], [5, CAPACITY, 2, 17]) <= 2


def check_skipping(names):
    for name in names:
        compiled = compile_for_all_lengths(function := PADDED[name], 192)
        assert compare(function, [5, 130], compiled) <= 2, name


def test_padding_that_is_skipped_changes_nothing(ranks):
    """Kernels skip whole granules of 64 tokens, and free memory holds NaN."""
    ranks(1).run(check_skipping, [name for name in PADDED if name != "table"])


EXACT = {
    "shift": lambda x, w: x[:, 1:] * x[:, :-1],
    "last rows": lambda x, w: x[:, -2:] * 2,
    "last row": lambda x, w: x[:, -1] * 2,
    "every other row": lambda x, w: x[:, ::2] * 2,
    "flip": lambda x, w: x.flip(1),
    "tokens outside the batch": lambda x, w: x.transpose(0, 1).flatten(0, 1).sum(1),
    "variance": lambda x, w: x.var(1),
    "band": lambda x, w: (twice(x) @ twice(x).mT).tril(2),
    "constant that equals the count": lambda x, w: torch.cat([x, w[:4].expand(3, 4, 8)], 1),
}


@pytest.mark.parametrize("name", EXACT)
def test_what_padding_would_change_is_compiled_for_each_size(name):
    with pytest.warns(match="for each size"):
        compare(EXACT[name], [4, 6])


def test_the_warning_names_the_op_and_its_line():
    line = EXACT["flip"].__code__.co_firstlineno
    with pytest.warns(match=f"test_padding.py:{line}: aten.flip"):
        compare(EXACT["flip"], [4])


@pytest.mark.parametrize("kernel", ["cudnn", "flash"])
def test_the_attention_kernels_of_cuda(kernel):
    op = getattr(torch.ops.aten, f"_scaled_dot_product_{kernel}_attention")
    options = () if kernel == "flash" else (None, True)

    def by_kernel(*heads, **flags):
        return op(*heads, *options, **flags)[0]

    compiled = compile_for_all_lengths(lambda x, w: attend(twice(x), by_kernel, is_causal=True))
    earlier = len(pkb.reports())
    for length in 5, CAPACITY, 17:
        inputs = draw(length, torch.float32)
        expected = run(lambda x, w: attend(twice(x), is_causal=True), *inputs)
        assert_close(run(compiled, *inputs), expected)
    assert len(pkb.reports()) == earlier + 2


def index_from_the_host():
    def function(x, w):
        return x[:, torch.arange(x.shape[1])].detach()

    with pytest.warns(match="several devices"):
        compare(function, [4], compile_for_all_lengths(function, strict=False))


@pytest.mark.gpu
def test_tensors_on_two_devices_are_not_padded(cuda_ranks):
    cuda_ranks(1).run(index_from_the_host)


def test_a_size_that_depends_on_data_is_not_padded():
    x, _ = draw(4)
    add_up = compile_for_all_lengths(lambda x: x[x > 0].sum(), strict=False)
    with (
        pytest.warns(match="as it is written"),
        pytest.warns(match="for each size: a size does not follow"),
    ):
        assert_close(add_up(x), x[x > 0].sum())


@pytest.mark.parametrize("index", [5, -6, CAPACITY - 1])
def test_an_index_past_the_count_fails(index):
    take, (x, _) = compile_for_all_lengths(lambda x, rows: x[:, rows]), draw(5)
    assert_close(take(x, torch.tensor([4, -5])), x[:, [4, -5]])
    with pytest.raises(pkb.Error, match="index"):
        take(x, torch.tensor([0, index]))
        pkb.check()


def test_an_input_that_is_changed():
    change = compile_for_all_lengths(lambda x: x.add_(x.exp().mean(1, keepdim=True)).sum())
    for length in 5, 9:
        x, _ = draw(length)
        expected = x + x.exp().mean(1, keepdim=True)
        assert_close([change(x), x], [expected.sum(), expected])


def test_each_size_of_batch_has_a_program():
    compiled = compile_for_all_lengths(function := lambda x: x.flatten(0, 1).softmax(0))
    earlier = len(pkb.reports())
    for shape in (2, 5), (3, 7), (4, 9), (4, 6), (3, 20):
        x = torch.randn(*shape, 8)
        assert_close(compiled(x), function(x))
    assert len(pkb.reports()) == earlier + 3


def test_dropout_has_the_mask_that_it_has_without_padding():
    for length in 5, 12:
        x, _ = draw(length)
        drop = compile_for_all_lengths(lambda x: F.dropout(twice(x), 0.75))
        torch.manual_seed(length)
        mask = keeps(torch.randint(2**63 - 1, ()), twice(x).shape, 0.75)
        torch.manual_seed(length)
        assert_close(drop(x), twice(x) * mask * 4)


def exchange(x, w):
    world = dist.group.WORLD
    tokens = functional.all_gather_tensor_autograd(x, 1, world)
    mixed = attend((tokens @ w.T).tanh() @ w, is_causal=True).transpose(1, 2).flatten(2)
    own = functional.reduce_scatter_tensor_autograd(mixed.contiguous(), "sum", 1, world)
    own = own.flatten(0, 1).view(own.shape)  # Over NCCL, PyTorch 2.11 needs a dense gradient.
    rows = twice(own).transpose(0, 1).contiguous()
    return functional.all_to_all_single_autograd(rows, None, None, world).softmax(0)


def check_exchanges():
    assert compare(exchange, [5, CAPACITY, 2, 17]) == 2
    assert compare(exchange, [5, 128, 70], compile_for_all_lengths(exchange, 128)) == 2


def test_collectives_move_whole_runs(ranks):
    ranks(2).run(check_exchanges)


def pool(x, w):
    return functional.all_reduce(x.exp().mean(1), "sum", dist.group.WORLD).detach()


def check_lengths_that_differ():
    assert compare(pool, [[5, 9, 2], [7, 3, 2]][dist.get_rank()]) == 1
    # One rank's length is too small to pad.
    compare(pool, [[5, 1, 6], [7, 3, 1]][dist.get_rank()])


def test_ranks_may_have_different_lengths(ranks):
    ranks(2).run(check_lengths_that_differ)


def pass_the_capacity():
    compiled = compile_for_all_lengths(pool)
    message = f"rank 1 calls pool with a length of 33, above the capacity of {CAPACITY}"
    compare(pool, [4], compiled)
    with pytest.raises(pkb.Error, match=message):
        compare(pool, [CAPACITY + dist.get_rank()], compiled)
    assert compare(pool, [CAPACITY], compiled) == 0


def test_a_length_above_the_capacity_is_an_error_on_all_ranks(cpu_ranks):
    cpu_ranks(2).run(pass_the_capacity)


def gather_unequal_parts():
    compiled = compile_for_all_lengths(
        lambda x: functional.all_gather_tensor(x[0], 0, dist.group.WORLD) + 1
    )
    compiled(draw(4)[0])
    with pytest.raises(pkb.Error, match="all_gather"):
        compiled(draw(4 + dist.get_rank())[0])


def test_padding_does_not_hide_sizes_that_disagree(cpu_ranks):
    cpu_ranks(2).run(gather_unequal_parts)


@pytest.mark.parametrize("capacity", [0, -4, 2.0, True, "8"])
def test_a_capacity_is_a_positive_integer(capacity):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="a positive integer"):
        compile_for_all_lengths(lambda x: x + 1, capacity)(torch.ones(2))


def test_a_capacity_grows_in_leaps():
    compiled = compile_for_all_lengths(function := PADDED["bias"], None)
    assert compare(function, [5, 128, 2], compiled) == 2
    assert compare(function, [129, 1500, 3, 8192], compiled) == 2


def test_a_capacity_makes_no_large_tensor_of_small_ones():
    compiled = compile_for_all_lengths(lambda x, w: (x @ x.mT).detach(), None)
    with mock.patch.object(growth, "_LARGE_BYTES", 3 * 256 * 256 * 8):
        counts = [compare(lambda x, w: (x @ x.mT).detach(), [n], compiled) for n in (130, 256, 257)]
    assert counts == [1, 0, 1]


def test_without_a_capacity_what_cannot_be_padded_is_exact_and_quiet():
    with warnings.catch_warnings(action="error"):
        assert compare(EXACT["flip"], [7, 9], compile_for_all_lengths(EXACT["flip"], None)) >= 2


def test_a_capacity_keeps_attention_in_f64_small_enough_to_compile():
    compiled = compile_for_all_lengths(function := PADDED["causal attention"], None)
    with mock.patch.object(written_out, "_MAX_SCORES", 6 * 300 * 300):
        assert compare(function, [130, 256], compiled) == 2
        assert compare(function, [257], compiled) == 2


def grow_apart():
    """Rank 1 forgets its graphs, and with them their capacity."""

    def gather(x, w):
        return functional.all_gather_tensor((x[0] @ w.T).detach(), 0, dist.group.WORLD).sum(0)

    compiled = compile_for_all_lengths(gather, None)
    compare(gather, [129], compiled)
    if dist.get_rank() == 1:
        torch.compiler.reset()
    compare(gather, [5], compiled)
    assert compare(gather, [6, 7], compiled) == 0


def test_ranks_agree_on_a_capacity_again(cpu_ranks):
    cpu_ranks(2).run(grow_apart)


def train(lengths, is_compiled):
    """Fits a tensor-parallel MLP. Returns the losses, and the number of programs."""
    world, device = dist.group.WORLD, harness.device()

    def find_loss(x, up, down):
        tokens = functional.all_gather_tensor_autograd(F.rms_norm(x, [8]), 0, world)
        y = functional.reduce_scatter_tensor_autograd(F.silu(tokens @ up) @ down, "sum", 0, world)
        return F.mse_loss(y, x.tanh())

    run = compile_for_all_lengths(find_loss, None) if is_compiled else find_loss
    weights = [(torch.randn(8, 8) / 3).to(device).requires_grad_() for _ in range(2)]
    optimizer, earlier, losses = torch.optim.Adam(weights, 0.01), len(pkb.reports()), []
    for length in lengths:
        loss = run(torch.randn(length, 8).to(device), *weights)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return torch.tensor(losses), len(pkb.reports()) - earlier


def test_training_on_random_lengths(ranks):
    lengths = [*random.Random(0).choices(range(1, 8193), k=198), 1, 8192]
    ours, eager = (ranks(2).run(train, lengths, is_compiled) for is_compiled in (True, False))
    for (losses, programs), (expected, _) in zip(ours, eager, strict=True):
        assert_close(losses, expected, atol=0, rtol=1e-4)
        assert losses[-1] < losses[0] / 4
        assert programs == 6, "each pass has one for the first call, for length 1, and for the rest"
