"""Arguments, results, layouts, aliases and modes, and what cannot be captured."""

import collections
import dataclasses
import functools
import gc
import numbers
import random
import time
import warnings
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import pkb
from pkb import _capture, _compiled

from .stories import story, tell

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Batch:
    x: torch.Tensor
    name: str = "batch"


@dataclasses.dataclass(slots=True)
class Slotted:
    x: torch.Tensor


@story(traces=1)
def test_nested_arguments_and_results(compile):
    @compile
    def f(pair, items, batch, *, shape, nothing=None):
        y = pair.first + items["a"][0] * batch.x + pair.second.x
        return {"y": Pair(y.view(shape), nothing), "rest": [y.shape, 3, "s", y.max(0), y.dtype]}

    for _ in range(2):
        pair = Pair(randn(6), Slotted(randn(6)))
        yield f(pair, {"a": [randn(6)]}, Batch(randn(6)), shape=torch.Size([2, 3]))


@story(traces=1)
def test_new_objects_are_rebuilt_on_each_call(compile):
    f = compile(lambda x: (Batch(x + 1), Slotted(x * 2), []))
    first, second = f(randn(2)), f(randn(2))
    yield first[0].x, first[1].x, second[0].x, second[0].name, first[2] is second[2]


@story()
def test_methods_partials_and_nested_calls(compile):
    class Layer:
        def __init__(self):
            self.w = randn(3)

        @compile
        def apply(self, x):
            return inner(x) * self.w

    inner = compile(functools.partial(torch.add, other=randn(3)))
    yield inner(randn(3)), Layer().apply(randn(3)), Layer().apply(randn(3))


VIEWS = {
    "transposed": lambda x: x.permute(2, 0, 1),
    "first columns": lambda x: x[..., :3],
    "last columns": lambda x: x[..., 3:],
    "inner block": lambda x: x[1:, 2:4, 1:6].transpose(0, 2),
    "every other": lambda x: x[..., ::2],
    "column": lambda x: x[:, 4, 6],
    "diagonal": lambda x: x.diagonal(0, 1, 2),
    "offset": lambda x: x.flatten()[1:9],
    "0-d": lambda x: x[1, 2, 3],
    "empty": lambda x: x[:, :0],
    "expanded": lambda x: x[:, :1].expand(2, 4, 9, 7),
    "expanded number": lambda x: x[0, 0, 1].expand(3, 2),
    "windows": lambda x: x.unfold(2, 3, 1),
}


@pytest.mark.parametrize("name", VIEWS)
@story(traces=1)
def test_strided_inputs(compile, name):
    f = compile(lambda x: x * 2)
    for _ in range(2):
        y = f(VIEWS[name](randn(4, 5, 7)))
        yield y, y.is_contiguous()


@pytest.mark.parametrize("name", [*VIEWS][:-3])
@story(traces=1)
def test_strided_inputs_changed_in_place(compile, name):
    base = randn(4, 5, 7)
    x = VIEWS[name](base)
    yield compile(lambda x: x.mul_(2))(x) is x, base


@story(graphs=2)
def test_a_moving_window_does_not_compile_for_each_place(compile):
    f, x = compile(lambda x: x + 1), randn(3, 8, 2)
    yield [f(x[:, t]) for t in range(8)]


@story(traces=1)
def test_views_stay_views(compile):
    @compile
    def f(x):
        x[1].add_(1)
        y = x * 2
        return x, x[:, 1:].t(), y, y[0]

    for _ in range(2):
        x = randn(5, 3)[1:]
        same, view, y, row = f(x)
        view.add_(10)
        row.zero_()
        yield same is x, x, view, y


@story()
def test_aliased_arguments(compile):
    @compile
    def f(a, b):
        a.add_(1)
        return a * b, a is b

    x, y = randn(4, 4), randn(4, 4)
    for a, b in [(x, y), (x, x), (x, x.t()), (x, x[:]), (x, y), (x[:3], x[1:]), (x[1:], x[:3])]:
        yield f(a, b), x
    yield f(x[:, :2], x[:, 2:]), f(x[:, 1:], x[:, :3]), f(x[:2], x[2:]), x


@story()
def test_an_alias_among_many_arguments(compile):
    @compile
    def f(xs):
        xs[0].neg_()
        return sum(xs)

    xs = [randn(3) for _ in range(12)]
    yield f(xs), f([*xs[:-1], xs[0][:]]), f(xs)


@story()
def test_changes_of_an_input_that_are_not_ops(compile):
    @compile
    def f(p, x):
        p.data = p.data - 1
        x.unsqueeze_(0)
        return p * x

    p, x = randn(3), randn(3)
    before = p.data
    yield f(p, x), p, x, before


@story(traces=1)
def test_constants(compile):
    @compile
    def f(x):
        y = torch.tensor([1.0, 2.0, 3.0])
        y += x
        y[0] = 5
        return y, torch.tensor([[1, 2]]), torch.tensor(2.0), x[[2, 0]] * torch.tensor(3).item()

    for _ in range(2):
        results = f(randn(3))
        yield results
        results[1].zero_(), results[2].zero_()


@story()
def test_modes(compile):
    layer, x = nn.Linear(4, 4), randn(2, 3, 4)
    f = compile(lambda x: (layer(x), torch.ones(1)))
    for mode in (
        torch.enable_grad(),
        torch.no_grad(),
        torch.inference_mode(),
        torch.autocast("cpu", torch.bfloat16),
        torch.autocast("cpu", torch.float16),
    ):
        with mode:
            y, one = f(x)
        yield y, y.requires_grad, one


@story()
def test_inference_mode_within(compile):
    with torch.inference_mode():
        cache = randn(4, 4)
    f = compile(torch.inference_mode()(lambda x: cache.add_(F.linear(x, x).reshape(4, 4)) * 2))
    yield f(randn(4, 4)), cache


@story()
def test_random_numbers_follow_the_seed(compile):
    f = compile(lambda x: F.dropout(x, 0.5) + torch.rand_like(x))
    yield f(randn(16)), f(randn(16)), randn(1)


def swallow(x):
    try:
        return x * int(x.sum())
    except Exception:
        return x


REFUSED = [
    (".item() reads a tensor's value on the host", lambda x: x * x[0].char().item()),
    ("a conversion such as int() reads", swallow),
    (".tolist() reads", lambda x: x.tolist()),
    (".numpy() reads", lambda x: torch.from_numpy(x.numpy() + 1)),
    ("reads a tensor's value", lambda x: np.asarray(x).sum().item()),
    ("depends on data", lambda x: x[x > 0].mean()),
    (".tolist() reads", lambda x: x if (x > -9).tolist()[0] is True else -x),
    ("a comparison of a count", lambda x: x if (len(x[x > -9]) > 0) is True else -x),
    ("", lambda x: torch.tensor([x[0], x[1]])),
    ("print()", lambda x: print("hello")),
    ("the module random", lambda x: x * random.random()),
    ("the module numpy.random", lambda x: x * np.random.rand()),
    ("the module time", lambda x: x * (time.time() > 0)),
    ("manual_seed()", lambda x: torch.manual_seed(3) and randn(2)),
    ("a generator of its own", lambda x: randn(2, generator=torch.Generator())),
    ("address", lambda x: x.data_ptr() > 0),
    ("a new function", lambda x: [x + 1, lambda: x]),
]


@pytest.mark.parametrize(("cause", "fn"), REFUSED)
def test_refusals_name_the_cause_and_the_line(cause, fn):
    def calls(compile):
        random.seed(0), np.random.seed(0)
        f = compile(fn)
        for _ in range(2):
            result = f(randn(4))
            yield result[0] if isinstance(result, list) else result

    [complaint] = tell(calls, strict=False).complaints
    assert cause in complaint and complaint.startswith(f"{__file__}:")


@pytest.mark.parametrize(
    ("status", "holds"),
    [
        ("whole", lambda x: isinstance(x.argmax().item(), int)),
        ("whole", lambda x: isinstance(x.argmax().item(), numbers.Integral)),
        ("whole", lambda x: isinstance(x, torch.Tensor) and x.device.type == "cpu"),
        ("whole", lambda x: x.dtype == torch.float and type(x[: x.argmax().item()]).__name__),
        ("eager", lambda x: isinstance(x.argmax().item() >= 0, bool)),
        ("eager", lambda x: isinstance(x.tolist()[0], float)),
        ("eager", lambda x: type(x.argmax().item()) is int),
        ("eager", lambda x: type(x) is torch.Tensor),
        ("eager", lambda x: x.__class__ in (torch.Tensor, nn.Parameter, list)),
    ],
)
@pytest.mark.filterwarnings("ignore:pkb runs")
def test_a_test_of_a_type_takes_its_own_branch(status, holds):
    fast, x = pkb.compile(lambda x: x + 1 if holds(x) else -x), randn(4)
    assert torch.equal(fast(x), x + 1)
    assert fast.report()["status"] == status


def test_the_users_errors_come_without_a_warning():
    def f(x):
        if x.dim() != 2:
            raise ValueError("no matrix")
        return x @ x

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for strict in (False, True):
            with pytest.raises(ValueError, match="no matrix"):
                pkb.compile(f, strict=strict)(randn(2))
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            pkb.compile(f)(randn(2, 3))


def test_a_function_that_keeps_missing_goes_eager(monkeypatch):
    def calls(compile):
        f = compile(lambda x, label: x + len(label))
        yield [f(randn(2), "a" * n) for n in range(9)]

    monkeypatch.setattr(_compiled, "_MOST_TRACES", 4)
    costs = tell(calls, strict=False)
    [complaint] = costs.complaints
    assert costs.traces == 4 and "a change in label" in complaint


def test_names_never_become_code():
    key = "'] + 1 / 0 #\n v1"
    holder = nn.Module()
    setattr(holder, key, randn(2))
    taken = _capture.capture(
        lambda d: d[key] + getattr(holder, key), ({key: randn(2)},), {}, _capture.History(), {}
    )
    assert len(taken.graph.graph.find_nodes(op="placeholder")) == 2
    assert isinstance(taken.match(None, ({key: randn(2)},), {}), tuple)


def test_reports_and_compiles():
    f = pkb.compile(lambda x, scale: (x.t() * scale).relu(), strict=True)
    with pytest.raises(pkb.Error, match="has not been called"):
        f.report()
    for rows, scale, compiles in [(3, 0.5, 1), (3, -2.0, 1), (5, 1.0, 2), (3, 4.0, 2)]:
        x = randn(rows, 11)
        torch.testing.assert_close(f(x, scale), (x.t() * scale).relu())
        assert f.report()["compiles"] == compiles and f"{rows}x11xf32" in f.mlir()
    assert [report["compiles"] for report in pkb.reports()[-2:]] == [1, 1]


def fail_when_traced(x):
    if isinstance(x, torch._subclasses.FakeTensor):
        raise TypeError("not a plain tensor")
    return x + 1


@pytest.mark.parametrize(
    ("status", "fn"),
    [
        ("whole", lambda x: x + 1),
        ("partial", lambda x: (x + 1).erfinv()),
        ("whole", lambda x: x[x > 0]),
        ("eager", lambda x: x[x > 0].mean()),
        ("eager", fail_when_traced),
    ],
)
@pytest.mark.filterwarnings("ignore:pkb runs")
def test_the_first_arguments_are_not_kept(status, fn):
    fast, x = pkb.compile(fn), randn(8)
    fast(x)
    assert fast.report()["status"] == status
    memory = weakref.ref(x.untyped_storage())
    del x
    gc.collect()
    assert memory() is None


def gate(x, y):
    return x - torch.sigmoid(y) * (x - y)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
@story()
def test_torchscript_that_has_been_fused(compile):
    torch._C._jit_set_te_must_use_llvm_cpu(False)
    with torch.jit.fuser("fuser1"):
        scripted = torch.jit.script(gate)
        for _ in range(4):
            scripted(randn(8), randn(8))
        yield compile(lambda x, y: scripted(x, y) * 2)(randn(8), randn(8))


@story(eager="counts from before the start of x")
def test_an_offset_into_an_inputs_storage(compile):
    f, whole = compile(lambda x: x.as_strided((2, 2), (1, 2), 3) * 2), randn(12)
    yield f(whole[:10]), f(whole[2:]), f(whole[:10])


def test_a_result_without_elements_needs_no_kernel():
    fast = pkb.compile(lambda x: x.diff(n=3), strict=True)
    assert fast(randn(3)).shape == (0,)
    assert fast.report()["kernels"] == []
