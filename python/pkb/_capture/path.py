"""Traces one way through a function's branches on tensors' values. Most functions have just one."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from pkb._capture import gradients
from pkb._capture.code import Code
from pkb._capture.counted import Calls, counting
from pkb._capture.folds import Board, Folds
from pkb._capture.functional import Replay, choose_device
from pkb._capture.holders import are_same
from pkb._capture.inputs import History, Input, Inputs, Symbolic, require_distinct
from pkb._capture.layouts import choose_operands
from pkb._capture.origins import GraphRunner, current_line
from pkb._capture.outputs import Outputs, require_on_device
from pkb._capture.refusals import HOST_READ
from pkb._capture.results import Results, Wanted
from pkb._capture.state import State
from pkb._capture.tracer import Tracer
from pkb._errors import Unsupported

_ASKS_TYPES = f"it {HOST_READ}, and asks a number for its exact type"


@dataclass(frozen=True)
class Manner:
    """How a function is traced. If one manner fails, the next may not."""

    symbolic: Symbolic = Symbolic.INT_ARGUMENTS
    follows_counts: bool = False
    forks_on_counts: bool = True


class Path:
    def __init__(
        self, history: History, manner: Manner, route: Sequence[bool], board: Board
    ) -> None:
        self.code = Code()
        self.inputs = Inputs(self.code, history, manner.symbolic)
        self.outcomes = [*route]
        self.folds = Folds(board)
        # The variable of the result that says whether the counts are as the trace assumed.
        self.guess: str | None = None
        self._history = history
        self._manner = manner
        self._calls: Calls | None = None
        self._state = State(self.code, self.inputs)
        # The lines that change whether an input requires a gradient.
        self._marks: list[str] = []

    @property
    def forks_on_lengths(self) -> bool:
        """Whether it has forked on a count, and gone on to lengths that depend on data."""
        return bool(self._calls and self._calls.ledger.has_forked > self._calls.ledger.may_fork)

    def trace(
        self,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        names: dict[Hashable, int],
    ) -> None:
        """The first trace. All paths of a call share `names`."""
        code, state, inputs, manner = self.code, self._state, self.inputs, self._manner
        _guard_modes(code)
        function, positional, keywords = state.enter(fn, args, kwargs)
        inputs.guard(inputs.tensors)
        if state.definitions.compares_tensor_types:
            raise Unsupported("it asks a tensor for its exact type; use isinstance()")
        if state.definitions.compares_types:
            if manner.follows_counts:
                raise Unsupported(_ASKS_TYPES)
            if len(inputs.levels) > 1:
                raise TypeError("the function may ask a number for its exact type")
        elif manner.symbolic or manner.follows_counts:
            state.definitions.shadow_builtins()

        count, start = len(inputs.tensors), len(code.match)
        state.enter_gradients()
        if inputs.tensors[count:]:
            inputs.guard(inputs.tensors[count:])
        # The guards on the state, which all paths have.
        self.entry = code.match[:]
        code.share(names)

        tracer = self.tracer = Tracer(code, inputs, self.outcomes, self.folds)
        if isinstance(function, fx.GraphModule):
            function = GraphRunner(function).run
        counts = (
            counting(tracer, manner.forks_on_counts)
            if manner.follows_counts
            else contextlib.nullcontext()
        )
        with apart_from_caller(), state.lent(), tracer.tracing(), counts as self._calls:
            with self._calls or contextlib.nullcontext():
                value = function(*positional, **keywords)
            if self._calls:
                self._calls.ledger.check_uses()
            if tracer.reads_floats and state.definitions.compares_types:
                raise Unsupported(_ASKS_TYPES)
            self.tensors = inputs.tensors
            if not (tracer.touches_gradients or tracer.runs_backward or self.outcomes):
                del code.match[start : len(self.entry)]
                self.tensors = self.tensors[:count]
            self._conclude(value)

    def _conclude(self, value: Any) -> None:
        """Takes stock of all that the function did, before its state is restored."""
        code, holders, tracer, tensors = self.code, self._state.holders, self.tracer, self.tensors
        forks = len(tracer.forks)
        results = self._results = Results(code, self._state, self._calls)
        changes = [holder.changes() for holder in holders]
        changed = [holder for holder, change in zip(holders, changes, strict=True) if change]
        returned = results.describe(value)
        results.repeat_changes(changed, tensors)
        results.lines.append(f"return {returned}")
        ledger = self._calls.ledger if self._calls else None
        guess = ledger.guess if ledger else None
        if ledger and ledger.receipt is not None:
            results.want(ledger.receipt)
        self.guess = None if guess is None else results.want(guess.clone())

        kinds = {type(holder.owner) for holder in changed}
        require_distinct(code, [*{h.name: h for h in holders if type(h.owner) in kinds}])
        require_distinct(code, [tensor.name for tensor in tensors])
        for tensor in tensors:
            if tracer.runs_backward:
                _require_gradient_stays(code, tensor)
            if tensor.fake.is_leaf and tensor.fake.requires_grad != tensor.real.requires_grad:
                self._marks.append(f"{tensor.name}.requires_grad_({tensor.fake.requires_grad})")
                tensor.leaf = tensor.fake if tensor.fake.requires_grad else None

        # An input that is overwritten with something differentiable is a result too.
        rewritten = [t for t in tensors if t.fake.grad_fn not in (None, t.grad_fn)]
        new_values = [Wanted(code.local(), t.layout, t.fake) for t in rewritten]
        joint = self.joint = gradients.trace_backward(
            tracer, [*results.wanted, *new_values], tensors
        )
        if not all(map(are_same, changes, (holder.changes() for holder in holders))):
            raise Unsupported("its backward pass changes Python state")
        if len(tracer.forks) > forks or (ledger and ledger.guess is not guess):
            raise Unsupported("its backward pass branches on a tensor's value")
        for tensor, each in zip(rewritten, new_values, strict=True):
            if joint and each in joint.results:
                results.wanted.append(each)
                results.lines.insert(0, f"{tensor.name}.copy_({each.name})")

    def is_used(self, tensor: Input) -> bool:
        node = self.tracer.nodes[tensor.layout]
        return bool(node.users or (self.joint and node in self.joint.gradients))

    def choose_device(self) -> torch.device:
        return choose_device(self.tracer, [self.tracer.nodes[t.layout] for t in self.tensors])

    def replay(self, paths: Sequence["Path"], device: torch.device) -> None:
        """The second trace. It reads and writes each input that any of `paths` does."""
        code, tracer, results, tensors = self.code, self.tracer, self._results, self.tensors
        used, written, versioned = [], [], []
        for tensor, *same in zip(tensors, *(path.tensors for path in paths), strict=True):
            if any(map(Path.is_used, paths, same)):
                used.append(tensor)
            if any(t.layout.storage in p.tracer.writes for p, t in zip(paths, same, strict=True)):
                written.append(tensor)
            if any(t.fake._version != t.version for t in same):
                versioned.append(tensor)
        tracer.writes_in_inference_mode = any(p.tracer.writes_in_inference_mode for p in paths)
        owned = {tensor.layout.storage for tensor in tensors}
        made = [each for each in results.wanted if each.layout.storage not in owned]
        # Counts go to the host at the end, and not where the code moves them.
        counts = [each for each in made if self._calls and each.fake.device != device]
        results.lines[:0] = [f"{each.name} = {each.name}.cpu()" for each in counts]
        kept = [each.fake for each in made if each not in counts]
        require_on_device(tracer, device, [*kept, *(tensor.fake for tensor in written)])

        operands = choose_operands(code, self._history, used, written)
        replay = Replay(code, tracer, device)
        grads = self.joint.gradients if self.joint else []
        ends = [each.layout for each in results.wanted]
        ends += [node.meta["layout"] for node in (*grads, *tracer.forks)]
        replay.run(operands, {layout.storage for layout in ends})
        self.graph = replay.recorder.graph
        self.outputs = Outputs(code, tracer, replay, results)
        self.outputs.write_back(operands, written, versioned)
        self.outputs.define(results.wanted, tensors)
        self.conditions = [*map(replay.result, tracer.forks)]
        self.gradients = [*map(replay.result, grads)]

        for node in self.conditions:
            node.meta["is_condition"] = True
        numbers = {node: n for n, node in enumerate(self.joint.tangents if self.joint else ())}
        for what, node in replay.placeholders.items():
            if isinstance(what, fx.Node):
                node.meta.update(tangent=numbers.get(what), constant=tracer.constants.get(what))
            else:
                node.meta["is_overwritten"] = not {*what.inputs}.isdisjoint(written)

    @property
    def ending(self) -> list[str]:
        """What a call does with the results of the graph."""
        return [*self._marks, *self.outputs.lines, *self._results.lines]


def _guard_modes(code: Code) -> None:
    queries: list[tuple[Any, ...]] = [
        (torch.is_grad_enabled, "the gradient mode"),
        (torch.get_default_dtype, "the default type"),
        (torch._C._len_torch_function_stack, "the default device"),
    ]
    for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
        queries.append((lambda device=device: torch.get_autocast_dtype(device), "autocast"))
    if torch._C._len_torch_function_stack():
        queries.append((torch.get_default_device, "the default device"))
    for query, what in queries:
        code.require_equal(f"{code.constant(query)}()", query(), what)


@contextlib.contextmanager
def apart_from_caller() -> Iterator[None]:
    """Leaves inference mode, and keeps fake tensors from a checkpoint that is around the call."""
    is_grad_enabled = torch.is_grad_enabled()
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(is_grad_enabled))
        if torch._C._autograd._top_saved_tensors_default_hooks(True):
            hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda x: x)
            stack.enter_context(hooks)
        stack.callback(torch.clear_autocast_cache)
        yield


def _require_gradient_stays(code: Code, tensor: Input) -> None:
    """A backward pass within the function must not reach what only the real tensor has."""
    real, leaf = tensor.real, tensor.leaf
    if leaf is None:
        return
    if not real.is_leaf and leaf.grad is not None:
        cause = f"backward() goes on through {tensor.path}, into ops from before the call"
        raise Unsupported(cause, current_line())
    has_hooks = f"bool({tensor.name}._backward_hooks or {tensor.name}._post_accumulate_grad_hooks)"
    is_hooked = bool(real._backward_hooks or real._post_accumulate_grad_hooks)
    code.require_same(has_hooks, is_hooked, f"the hooks of {tensor.path}")
    if is_hooked:
        raise Unsupported(f"{tensor.path} has a hook on its gradient")
