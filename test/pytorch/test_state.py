"""What a function reaches without being passed it, and what it does to that."""

import functools
import os
import types
from unittest import mock

import pytest
import torch
from torch import nn, randn

from .stories import story

WEIGHT = None
IS_NEGATED = False
CALLS = 0


def activation(x):
    return -x if IS_NEGATED else x * WEIGHT


@story(traces=3)
def test_globals_of_helpers(compile):
    f, x = compile(lambda x: activation(x) + 1), randn(3)
    with mock.patch.dict(globals(), WEIGHT=randn(3)):
        yield f(x)
        WEIGHT.add_(1)
        yield f(x)
        globals()["WEIGHT"] = randn(3)
        yield f(x)
        globals()["IS_NEGATED"] = True
        yield f(x)
        globals()["activation"] = lambda x: x.abs()
        yield f(x)


@story(traces=1)
def test_closures_that_are_made_for_each_call(compile):
    def scaled(w, k):
        return lambda x: x * w * k

    f = compile(lambda x, g: g(x))
    yield [f(randn(3), scaled(randn(3), k)) for k in (0.5, 1.5)]


@story()
def test_modules_and_classes_of_the_user(compile):
    helpers = types.ModuleType("helpers")
    exec("def shift(x): return x + OFFSET * Config.sign", vars(helpers))
    helpers.OFFSET, helpers.Config = randn(2), type("Config", (), {"sign": 1})
    f, x = compile(lambda x: helpers.shift(x)), randn(2)
    yield f(x)
    helpers.OFFSET, helpers.Config.sign = randn(2), -1
    yield f(x)
    helpers.shift = torch.neg
    yield f(x)


@story()
def test_changes_to_a_module(compile):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU())
    f, x = compile(model), randn(8, 4)
    yield f(x), f(x), model.state_dict()
    model.eval()
    yield f(x)
    model[0].weight = nn.Parameter(randn(4, 4))
    model[1].eps = 0.5
    yield f(x)
    model[2] = nn.Tanh()
    yield f(x)
    model[0].register_forward_hook(lambda module, args, y: y * 2)
    yield f(x)
    model[2].forward = torch.sin
    yield f(x), model.state_dict()


@story()
def test_a_compiled_module_has_its_modules_attributes(compile):
    model = compile(nn.BatchNorm1d(4))
    yield model(randn(8, 4)), list(model.parameters())
    model.eval()
    model.eps = 0.5
    yield model(randn(8, 4)), model.state_dict()
    yield compile(lambda x: model(x) + model.bias)(randn(8, 4))


@story(traces=2)
def test_writes_to_attributes(compile):
    class Average:
        def __init__(self):
            self.count, self.history = 0, []

        @property
        def rate(self):
            return 1 / self.count

        @compile
        def update(self, x):
            self.count += 1
            if not hasattr(self, "mean"):
                self.mean = torch.zeros_like(x)
            self.mean = self.mean + (x - self.mean) * self.rate

    average = Average()
    for n in range(5):
        average.update(randn(3))
        # State that the function does not name costs no trace.
        average.history.append(n)
        average.label = str(n)
        yield average.mean, average.count


@story(traces=2)
def test_writes_to_globals_and_cells(compile):
    total = torch.zeros(2)

    @compile
    def f(x):
        global CALLS
        nonlocal total
        CALLS += 1
        total = total + x

    with mock.patch.dict(globals()):
        for _ in range(4):
            f(randn(2))
            yield CALLS, total


@story(traces=2)
def test_a_cache_is_filled_once(compile):
    cache = {}

    @compile
    def f(x):
        if x.shape not in cache:
            cache[x.shape] = torch.zeros_like(x)
        return cache[x.shape].add_(x) * 2

    yield [f(randn(2)) for _ in range(3)], [*cache.values()]


@story()
def test_two_names_for_one_object(compile):
    @compile
    def f(a, b):
        a["x"] = a["x"] + 1
        return b["x"] * 2

    a, b = {"x": randn(2)}, {"x": randn(2)}
    yield f(a, b), f(a, a), f(a, b), a, b


@story(eager="the length of the list losses")
def test_a_growing_list(compile):
    losses = []
    f = compile(lambda x: losses.append(x.sum()))
    for _ in range(20):
        f(randn(2))
    yield losses


@story(eager=".tolist()")
def test_a_failed_trace_leaves_nothing_behind(compile):
    state = types.SimpleNamespace(calls=0, rate=0.5, x=randn(2), log={})

    @compile
    def f():
        state.calls += 1
        state.x.mul_(state.rate)
        state.log[state.calls] = state.x + 1
        return state.x.tolist()

    yield f(), f(), vars(state)


@story(eager="steps, of type")
def test_an_iterator(compile):
    steps = iter(range(9))
    f = compile(lambda x: x + next(steps))
    yield f(randn(2)), f(randn(2))


@story(eager="a cache")
def test_a_cached_function_keeps_no_fake_tensor(compile):
    table = functools.cache(lambda n: torch.arange(n))
    yield compile(lambda x: x + table(len(x)))(randn(2)), table(2)


@story(traces=2)
def test_the_environment(compile):
    f = compile(lambda x: -x if os.environ.get("STORY_SIGN") == "-" else x + 1)
    yield f(randn(2))
    with mock.patch.dict(os.environ, STORY_SIGN="-"):
        yield f(randn(2))


OPTIMISERS = {
    "sgd": lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, weight_decay=0.01, nesterov=True),
    "adam": lambda p: torch.optim.Adam(p, 0.1, amsgrad=True),
    "adamw foreach": lambda p: torch.optim.AdamW(p, 0.1, foreach=True),
    "rmsprop": lambda p: torch.optim.RMSprop(p, 0.01),
}


@pytest.mark.parametrize("name", OPTIMISERS)
@story(traces=2, graphs=2)
def test_a_whole_training_step(compile, name):
    model = nn.Sequential(nn.Linear(4, 5), nn.GELU(), nn.Linear(5, 1))
    optimiser = OPTIMISERS[name](model.parameters())
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.8)

    @compile
    def step(x):
        optimiser.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        return loss

    for _ in range(4):
        loss = step(randn(8, 4))
        schedule.step()
        yield loss, model.state_dict(), optimiser.state_dict(), model[0].weight.grad
