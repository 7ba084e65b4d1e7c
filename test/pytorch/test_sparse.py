"""Products with a COO matrix that the function builds."""

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import pkb

from . import harness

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
