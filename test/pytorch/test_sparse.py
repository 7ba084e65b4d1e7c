"""Products with a COO matrix that the function builds or is given."""

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import pkb

from . import harness
from .stories import story

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant")

ROWS, COLUMNS, ENTRIES = 7, 11, 60


def make_inputs(dtype=torch.float32):
    """Small whole numbers, whose sums are exact in any order. Many positions come twice."""
    at = torch.stack([torch.randint(size - 1, [ENTRIES]) for size in (ROWS, COLUMNS)])
    values, x = (torch.randint(-2, 3, shape).to(dtype) for shape in ([ENTRIES], [COLUMNS, 5]))
    return [each.to(harness.device()) for each in (at, values, x)]


def build(at, values):
    return torch.sparse_coo_tensor(at, values, (ROWS, COLUMNS))


def products(at, values, x):
    values, leaf = values.clone(), x.detach().requires_grad_()
    matrix = build(at, values)
    y = torch.sparse.mm(matrix, leaf)
    [dx] = torch.autograd.grad(y, leaf, y.detach().sign())
    merged, turned = matrix.coalesce(), matrix.t()
    values.neg_()  # Of the three, only `matrix` shares them.
    y = y.detach()
    return {
        "plain": [y, dx, matrix @ x, merged @ x, x.T @ turned, matrix @ x[:, 0]],
        "added": [torch.addmm(y, matrix, x, beta=2, alpha=3), torch.sparse.addmm(y, merged, x)],
    }


def check_products(dtype):
    inputs = make_inputs(dtype)
    at, values, x = (each.cpu() for each in inputs)
    ours, expected = (
        pkb.compile(products, strict=True)(*inputs),
        products(at, values.float(), x.float()),
    )
    assert ours["plain"][0].dtype == dtype
    assert_close(ours, expected, rtol=0, atol=0, check_dtype=False, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_products_are_those_of_pytorch(ranks, dtype):
    ranks(1).run(check_products, dtype)


def check_later_gradient():
    def aggregate(at, values, x):
        total = torch.sparse.mm(build(at, values), x)
        dist.all_reduce(degrees := total.detach().abs())
        return total * degrees

    at, values, x = make_inputs()
    results = [
        f(at, values, x.requires_grad_()) for f in (pkb.compile(aggregate, strict=True), aggregate)
    ]
    assert_close(*([y, *torch.autograd.grad(y.sum(), x)] for y in results), rtol=0, atol=0)


def test_a_later_backward_pass_reaches_the_dense_operand(ranks):
    ranks(2).run(check_later_gradient)


def gradient_of_values(at, values, x):
    leaf = values.detach().requires_grad_()
    return torch.autograd.grad(torch.sparse.mm(build(at, leaf), x).sum(), leaf)


@pytest.mark.parametrize(
    "program",
    [
        lambda at, values, x: build(at, values),
        lambda at, values, x: x * build(at, values).coalesce()._nnz(),
        lambda at, values, x: build(at, values).coalesce().values(),
        lambda at, values, x: build(at, values).mul_(2) @ x,
        lambda at, values, x: torch.sparse_coo_tensor(at, values).t() @ x[: ROWS - 1],
        gradient_of_values,
    ],
)
def test_other_uses_run_as_written(program):
    torch.manual_seed(0)
    inputs, compiled = make_inputs(), pkb.compile(program)
    with pytest.warns(UserWarning, match="pkb runs"):
        ours = compiled(*(x.clone() for x in inputs))
    assert_close(ours, program(*inputs))
    assert compiled.report()["status"] == "eager"


def test_an_entry_outside_the_matrix_fails():
    at, values, x = make_inputs()
    at[0, 3] = ROWS
    with pytest.raises(pkb.Error, match="index"):
        pkb.compile(lambda: build(at, values) @ x, strict=True)()


def make_matrix(*batches, entries=ENTRIES):
    shape = (*batches, ROWS, COLUMNS)
    at = torch.stack([torch.randint(size, [entries]) for size in shape])
    values = torch.randint(-2, 3, [entries]).float()
    return torch.sparse_coo_tensor(at, values, shape).to(harness.device())


def whole_numbers(*shape):
    return torch.randint(-2, 3, shape).float().to(harness.device())


def check_arguments():
    def propagate(matrix, batch, x):
        y = torch.bmm(batch.to(x.device), x) + matrix @ x[0]
        dist.all_reduce(y)
        return y, torch.bmm(batch.transpose(1, 2), y), (matrix.double() @ x[1].double()).float()

    fast = pkb.compile(propagate, strict=True)
    # Only the last call has another shape, and only on two of the ranks.
    for entries, compiles in (ENTRIES, 1), (ENTRIES, 1), ((0, 1, ENTRIES)[dist.get_rank()], 2):
        matrices = make_matrix(entries=entries), make_matrix(2, entries=entries)
        x = whole_numbers(2, COLUMNS, 5)
        assert_close(fast(*matrices, x), propagate(*matrices, x), rtol=0, atol=0)
        assert fast.report()["compiles"] <= compiles


def test_sparse_arguments_on_ranks_with_different_entries(ranks):
    ranks(3).run(check_arguments)


@story(traces=5)
def test_each_call_checks_a_sparse_argument(compile):
    f = compile(lambda a, x: (a @ x, a.is_sparse and a.is_coalesced(), a.shape))
    x, matrix = whole_numbers(COLUMNS, 5), make_matrix()
    yield f(matrix, x)
    matrix._values().neg_()
    yield f(matrix, x)
    yield f(make_matrix(), x)
    yield f(merged := matrix.coalesce(), x)
    yield f(torch.sparse_coo_tensor(merged.indices(), merged.values(), merged.shape), x)
    yield f(torch.sparse_coo_tensor(matrix._indices(), matrix._values(), (ROWS + 1, COLUMNS)), x)
    yield f(matrix.to_dense(), x)


class Convolution(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("edges", make_matrix(2))
        self.weight = torch.nn.Parameter(whole_numbers(5, 3))

    def forward(self, x):
        return torch.bmm(self.edges, x @ self.weight)


@story(traces=2)
def test_a_sparse_buffer_and_the_gradient_behind_it(compile):
    module, x = Convolution(), whole_numbers(2, COLUMNS, 5)
    f = compile(module)
    for _ in range(2):
        yield (y := f(x)), torch.autograd.grad(y.square().sum(), module.weight)
        module.edges = make_matrix(2)
    with torch.inference_mode():
        yield f(x)


@story(traces=1)
def test_a_sparse_argument_sees_a_change_of_its_values(compile):
    matrix, x = make_matrix(), whole_numbers(COLUMNS, 5)

    def double(values):
        before = matrix @ x
        values.mul_(2)
        return before, matrix.detach() @ x, matrix

    *products, same = compile(double)(matrix._values())
    yield products, same is matrix, matrix.to_dense()


@story()
def test_a_sparse_argument_beside_counts(compile):
    def positive(matrix, x):
        y = matrix @ x
        return y[y[:, 0] > 0]

    yield compile(positive)(make_matrix(), whole_numbers(COLUMNS, 5))


def replace_data(matrix, other):
    matrix.data = other


@pytest.mark.parametrize(
    "change",
    [
        replace_data,
        lambda matrix, other: matrix.mul_(2),
        lambda matrix, other: matrix._values().neg_(),
        lambda matrix, other: matrix.requires_grad_(),
        lambda matrix, other: setattr(matrix, "label", 1),
    ],
)
@story(eager="sparse")
def test_a_change_of_a_sparse_argument_runs_as_written(compile, change):
    def program(matrix, other, x):
        change(matrix, other)
        with torch.no_grad():
            return matrix @ x

    matrix = make_matrix()
    yield compile(program)(matrix, make_matrix(), whole_numbers(COLUMNS, 5))
    yield matrix.detach().to_dense(), matrix.requires_grad, getattr(matrix, "label", None)


@pytest.mark.parametrize("axis", [1, 2])
def test_an_entry_cannot_reach_the_next_matrix_of_a_batch(axis):
    batch = make_matrix(2)
    batch._indices()[[0, axis], 3] = torch.tensor([0, batch.shape[axis]])
    with pytest.raises(pkb.Error, match="index"):
        pkb.compile(lambda x: torch.bmm(batch, x), strict=True)(whole_numbers(2, COLUMNS, 5))
