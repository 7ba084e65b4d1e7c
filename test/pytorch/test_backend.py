"""torch.compile(backend="pkb"). test_train.py runs a whole model through it."""

import os
import time
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard

import pkb

from . import harness


class Subject:
    """A function through the back end, with the reports that have come since."""

    def __init__(self, function, strict=True, **flags):
        torch.compiler.reset()
        self._earlier = len(pkb.reports())
        flags = {"backend": "pkb", "fullgraph": True, "options": {"strict": strict}, **flags}
        self.eager, self.compiled = function, torch.compile(function, **flags)

    @property
    def reports(self):
        return pkb.reports()[self._earlier :]

    @property
    def collectives(self):
        return [[entry["kind"] for entry in report["collectives"]] for report in self.reports]

    def check(self, *arguments):
        """Compares the results, the gradients, their strides and what became of the arguments."""
        outcomes = []
        for function in (self.eager, self.compiled):
            own = [copy(x) if isinstance(x, torch.Tensor) else x for x in arguments]
            result = function(*own)
            leaves = [x for x in own if isinstance(x, torch.Tensor) and x.requires_grad]
            gradients = torch.autograd.grad(result.square().sum(), leaves) if leaves else ()
            outcomes.append((result, gradients, own))
        torch.testing.assert_close(outcomes[1], outcomes[0], rtol=0, atol=0, check_stride=True)


def copy(x):
    return x.detach().clone().requires_grad_(x.requires_grad)


def small(*shape, grad=False):
    """Small integers, whose sums and products are exact in any order."""
    return torch.randint(-2, 3, shape).float().to(harness.device()).requires_grad_(grad)


def forward_and_backward():
    def layer(x, weight):
        tokens = functional.all_gather_tensor_autograd(x, 0, dist.group.WORLD)
        return (tokens @ weight.T).relu()

    subject = Subject(layer)
    for _ in range(2):
        subject.check(small(4, 8, grad=True), small(6, 8, grad=True))
    assert [*map(sorted, subject.collectives)] == [["all_gather"], ["all_gather", "reduce_scatter"]]


def test_forward_and_backward(ranks):
    ranks(2).run(forward_and_backward)


def plain_calls():
    def step(x, total):
        gathered = x.new_empty(2 * len(x), 4)
        dist.all_gather_into_tensor(gathered, x + 1)
        dist.all_reduce(total, dist.ReduceOp.MAX)
        return gathered * total

    subject = Subject(step)
    subject.check(small(3, 4), small(4))
    assert sorted(*subject.collectives) == ["all_gather", "all_reduce"]


def test_plain_calls_of_torch_distributed(ranks):
    ranks(2).run(plain_calls)


def strides():
    def transposing(x, y):
        saved = x.permute(2, 0, 1) @ y
        return saved.transpose(0, 2) * saved.transpose(0, 2)

    Subject(transposing).check(small(2, 3, 4, grad=True), small(5, 3).T.requires_grad_())


def test_strides_are_eagers(ranks):
    ranks(2).run(strides)


def sizes():
    def mean_of_rows(x):
        return functional.all_reduce(x.view(-1, 2) * x.shape[0], "sum", dist.group.WORLD)

    subject = Subject(mean_of_rows)
    for rows in (4, 6, 10, 6, 4):
        subject.check(small(rows, 3))
    assert sum(report["compiles"] for report in subject.reports) == 3


def test_each_size_compiles_once(ranks):
    ranks(2).run(sizes)


def floats():
    def decay(x, gradient, rate):
        return torch.add(x * (1 - rate), gradient, alpha=-rate) * rate

    subject = Subject(decay)
    # More values than Dynamo would recompile for.
    for step in range(2, 14):
        subject.check(small(8, grad=True), small(8), step / 16)
    assert len(subject.reports) == 2, "one program for each pass"


def test_changed_float_costs_no_compile(ranks):
    ranks(2).run(floats)


def mesh_axes():
    mesh = init_device_mesh(harness.device().type, (2, 2))

    def along_rows(x):
        return functional.all_reduce(x, "sum", (mesh, 1))

    def along_both(x):
        return (
            DTensor.from_local(x, mesh, [Shard(0), Shard(1)])
            .redistribute(placements=[Replicate(), Replicate()])
            .to_local()
            * 2
        )

    # The other row of the mesh takes no part.
    if dist.get_rank() < 2:
        subject = Subject(along_rows)
        subject.check(small(4))
        assert [report["world_size"] for report in subject.reports] == [2]

    subject = Subject(along_both)
    subject.check(small(2, 4))
    assert [report["world_size"] for report in subject.reports] == [4]
    assert subject.collectives == [["all_gather", "all_gather"]]

    # This rank alone makes its graph again, and finds the other three without asking.
    if dist.get_rank() == 3:
        torch.compiler.reset()
    subject.check(small(2, 4))


def test_ranks_are_those_that_the_groups_connect(ranks):
    ranks(4).run(mesh_axes)


def alone():
    if dist.get_rank() == 1:
        subject = Subject(lambda x: x * x)
        subject.check(small(4, grad=True))
        assert [report["world_size"] for report in subject.reports] == [1, 1]


def test_graph_without_collectives_waits_for_no_one(ranks):
    ranks(2).run(alone)


@torch.compiler.assume_constant_result
def sleep_while_tracing(seconds):
    time.sleep(seconds)


def recompile_alone():
    def total(x, is_slow):
        sleep_while_tracing(4 if is_slow else 0)
        return functional.all_reduce(x, "sum", dist.group.WORLD)

    subject = Subject(total)
    subject.check(small(4), False)
    x = torch.ones(4)
    with mock.patch.dict(os.environ, PKB_TIMEOUT="2"):
        assert subject.compiled(x, dist.get_rank() == 1).tolist() == [2] * 4
    subject.check(small(4), False)


def test_rank_may_recompile_alone_for_longer_than_the_timeout(cpu_ranks):
    cpu_ranks(2).run(recompile_alone)


def lacking(x):
    return torch.special.bessel_j0(x + 1) * 2


LACKING_LINE = f"test_backend.py:{lacking.__code__.co_firstlineno + 1}"


def test_op_that_we_lack_warns_with_its_line():
    subject = Subject(lacking, strict=False)
    with pytest.warns(match=LACKING_LINE):
        subject.check(small(3, 3))
    assert [report["status"] for report in subject.reports] == ["partial"]


def test_strict_raises_compile_error():
    with pytest.raises(pkb.CompileError, match=LACKING_LINE):
        Subject(lacking).compiled(small(3, 3))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"options": {"stirct": True}}, "only the options .*, but got 'stirct'"),
        ({"options": {"strict": "no"}}, "must be True or False"),
        ({"options": None, "mode": "max-autotune"}, "has no modes"),
    ],
)
def test_unknown_options_are_refused(flags, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        Subject(lambda x: x + 1, **flags).compiled(small(2))
