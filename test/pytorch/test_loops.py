"""A loop that fills rows by one formula becomes a few ops, unless its rows depend on each other."""

import pytest
import torch

import pkb
from pkb._capture import sparse_product

from . import harness
from .stories import tell

ROWS = 12


def fade(x, y):
    bias = x[0, 0] * 2
    for i in range(ROWS):
        y[:, i] = x[i - ROWS] * (1 - i / ROWS) + y[:, i] * (i / ROWS) - bias
    return y * 2


def shift(x, y):
    for i in range(1, ROWS):
        y[:, i] = (x[:, i - 1] + i).tanh()


def recurrence(x, y):
    for i in range(1, ROWS):
        y[i] = y[i - 1] * 0.5 + x[i]


def watched(x, y):
    sums = []
    for i in range(ROWS):
        y[i] = x[i] * i
        sums.append(y.sum())
    return sums


def kept(x, y):
    rows = []
    for i in range(ROWS):
        rows.append(x[i] * i)
        y[i] = rows[-1]
    return rows


def changed_between(x, y):
    for i in range(ROWS):
        y[i] = x[i] * i
        x += 1


@pytest.mark.parametrize("fn", [fade, shift, recurrence, watched, kept, changed_between])
def test_results_are_those_of_the_loop(fn):
    def calls(compile):
        f, x, y = compile(fn), torch.randn(16, 16, 3), torch.randn(16, 16, 3)
        yield f(x, y), x, y
        yield f(x, x), x
        yield f(y.transpose(0, 1), y), y

    [code, *_] = min(tell(calls).graphs, key=lambda graph: len(graph[0]))
    assert ("select_scatter" in code) == (fn not in (fade, shift))


def fade_in_bf16():
    x, y = torch.randn(2, 16, 16, 8, device=harness.device()).bfloat16().unbind()
    assert torch.equal(pkb.compile(fade, strict=True)(x, y.clone()), fade(x, y))


def test_each_op_rounds_as_in_the_loop(ranks):
    ranks(2).run(fade_in_bf16)


def make_operands():
    """A batch of sparse matrices with repeated positions, its operand, and room for products."""
    at = torch.stack([torch.randint(size, [50]) for size in (2, 5, 12)])
    values, x = (torch.randint(-2, 3, shape).float() for shape in ([50], [2, 3, 4, 6]))
    batch = torch.sparse_coo_tensor(at, values, (2, 5, 12), check_invariants=True)
    return [each.to(harness.device()) for each in (batch, x, torch.zeros(2, 5, ROWS, 6))]


def turning(batch, x, y):
    x = x[:1].expand(2, -1, -1, -1)
    for i in range(ROWS):
        y[:, :, i] = torch.bmm(batch, x.reshape(2, 12, 6))
        x = x.roll(-3, 2)


def turning_all_axes(batch, x, y):
    for i in range(ROWS):
        turned = x.roll((i, i * i, 1), (0, -1, 0)).view(2, 12, 6)
        y[:, :, i] = torch.bmm(batch, turned) * i + y[:, :, i]


def turning_in_two_shapes(batch, x, y):
    x = x.flatten().roll(5).view(x.shape)
    for i in range(ROWS):
        x = x.roll(1, 1)
        y[:, :, i] = torch.bmm(batch, x.view(2, 12, 6)).relu()


def stepping(batch, x, y):
    series = x.view(2, 12, 6, 1) * torch.arange(ROWS + 1, device=x.device)
    for i in range(ROWS):
        y[:, :, i] = torch.bmm(batch, series[..., i + 1])


def stepping_through_vectors(batch, x, y):
    at = torch.arange(40, device=x.device).view(2, 20) % 6
    matrix = torch.sparse_coo_tensor(at, x.flatten()[:20], (6, 6), check_invariants=False)
    series = x.new_zeros(ROWS, 6)
    for i in range(ROWS):
        series[i] = matrix @ x.view(-1, 6)[i]
    return series


def correlation(batch, x, y):
    image = x.flatten()[:60].view(2, 5, 6)
    turned = image
    for i in range(ROWS):
        turned = turned.roll((1, -2), (1, 2))
        y[:, :, i] = image * turned - image.roll(i) * i


def changed_while_turning(batch, x, y):
    for i in range(ROWS):
        y[:, :, i] = torch.bmm(batch, x.view(2, 12, 6))
        x = x.roll(1, 2)
        x[0] += 1


def changed_after_turning(batch, x, y):
    turned = x.roll(1, 2)
    x += 1
    for i in range(ROWS):
        y[:, :, i] = torch.bmm(batch, turned.view(2, 12, 6))
        turned = turned.roll(1, 2)


def turning_its_own_rows(batch, x, y):
    for i in range(ROWS):
        y[:, :, i] = y[:, :, 0].roll(1, 2) + i


def watched_by_rolls(batch, x, y):
    seen = []
    for i in range(ROWS):
        y[:, :, i] = torch.bmm(batch, x.roll(i, 1).view(2, 12, 6))
        seen.append(y.roll(1))
    return seen


ROLLED_UP = [
    turning,
    turning_all_axes,
    turning_in_two_shapes,
    stepping,
    stepping_through_vectors,
    correlation,
    changed_after_turning,
]


@pytest.mark.parametrize(
    "fn", [*ROLLED_UP, changed_while_turning, turning_its_own_rows, watched_by_rolls]
)
def test_loops_of_rolls_and_sparse_products(fn, monkeypatch):
    # There is room for five rows of the loop at a time.
    monkeypatch.setattr(sparse_product, "MOST_PRODUCTS", 5 * 50 * 6)

    def calls(compile):
        f = compile(fn)
        for batch, x, y in make_operands(), make_operands():
            yield f(batch, x, y), x, y

    [(code, *_)] = tell(calls).graphs
    assert ("select_scatter" in code) == (fn not in ROLLED_UP)


def turn_in_kernels():
    for fn in turning, turning_all_axes, correlation:
        batch, x, y = make_operands()
        pkb.compile(fn, strict=True)(batch, x, ours := y.clone())
        fn(batch, x, y)
        assert torch.equal(ours, y)


def test_kernels_read_rolled_tensors_by_index(ranks):
    ranks(1).run(turn_in_kernels)
