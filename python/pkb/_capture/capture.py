"""Takes a call through the steps of a capture."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

# A dispatch mode imports this when it is first used, which must not be in the middle of a trace.
import torch._dynamo
from torch import fx

from pkb._capture import gradients
from pkb._capture.code import Code, Match, listed
from pkb._capture.counted import Calls, counting
from pkb._capture.functional import Replay, choose_device, extract
from pkb._capture.holders import are_same
from pkb._capture.inputs import History, Input, Inputs, Symbolic, require_distinct
from pkb._capture.layouts import choose_operands
from pkb._capture.origins import GraphRunner, current_line, is_users, line_of
from pkb._capture.outputs import Outputs, require_on_device
from pkb._capture.recorder import is_collective
from pkb._capture.refusals import HOST_READ, may_be_for_counts, refusing
from pkb._capture.results import Results, Wanted
from pkb._capture.state import State
from pkb._capture.tracer import Tracer
from pkb._errors import Unsupported

# A trace borrows the user's state, and patches modules that all threads share.
_lock = threading.RLock()


@dataclass(frozen=True)
class Capture:
    match: Match
    # Takes the function of the graph's program, that of `backward`, and what `match` returned.
    call: Callable[..., Any]
    graph: fx.GraphModule | Unsupported
    device: torch.device
    backward: fx.GraphModule | None = None
    # What ended the trace, if it was not pkb. PyTorch may well raise the same.
    error: Exception | None = None
    is_users_error: bool = False

    @property
    def communicates(self) -> bool:
        return has_collectives(self.graph)


def has_collectives(graph: fx.GraphModule | Unsupported | None) -> bool:
    return isinstance(graph, fx.GraphModule) and any(map(is_collective, graph.graph.nodes))


def capture(
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], history: History
) -> Capture:
    """Traces `fn(*args, **kwargs)`, which changes nothing that the user can see."""
    symbolic, follows_counts = max(Symbolic), False
    with _lock:
        while True:
            attempt = _Attempt(fn, history, symbolic, follows_counts)
            try:
                return attempt.run(args, kwargs)
            except Unsupported as reason:
                if follows_counts or not may_be_for_counts(reason):
                    line = reason.line or line_of(reason)
                    return attempt.give_up(Unsupported(reason.cause, line))
                follows_counts = True
            except Exception as error:
                # Some code cannot do with a symbolic number, so try again with fewer.
                *fewer, _ = sorted(attempt.inputs.levels)
                if not fewer:
                    summary = str(error).strip().partition("\n")[0]
                    cause = f"tracing it raised {type(error).__name__}: {summary}"
                    return attempt.give_up(Unsupported(cause, line_of(error)), error)
                symbolic = fewer[-1]


class _Attempt:
    def __init__(
        self, fn: Callable[..., Any], history: History, symbolic: Symbolic, follows_counts: bool
    ) -> None:
        self._fn = fn
        self._history = history
        self._symbolic = symbolic
        self._follows_counts = follows_counts
        self._calls: Calls | None = None
        # The variable of the result that says whether the trace took the data's branches.
        self._guess: str | None = None
        self._code = Code()
        self.inputs = Inputs(self._code, history, symbolic)
        self._state = State(self._code, self.inputs)
        # The lines that change whether an input requires a gradient.
        self._marks: list[str] = []

    def give_up(self, reason: Unsupported, error: Exception | None = None) -> Capture:
        """The guards so far tell which other calls would fail in the same way."""
        devices = [tensor.real.device for tensor in self.inputs.tensors]
        device = next((each for each in devices if each.type == "cuda"), torch.device("cpu"))
        is_users_error = error is not None and is_users(error)
        return Capture(*self._code.define(), reason, device, None, error, is_users_error)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Capture:
        code, state, inputs = self._code, self._state, self.inputs
        _guard_modes(code)
        function, positional, keywords = state.enter(self._fn, args, kwargs)
        inputs.guard(inputs.tensors)
        if state.definitions.compares_tensor_types:
            raise Unsupported("it asks a tensor for its exact type; use isinstance()")
        if state.definitions.compares_types:
            if self._follows_counts:
                raise Unsupported(f"it {HOST_READ}, and asks a number for its exact type")
            if len(inputs.levels) > 1:
                raise TypeError("the function may ask a number for its exact type")
        elif self._symbolic or self._follows_counts:
            state.definitions.shadow_builtins()

        count, start = len(inputs.tensors), len(code.match)
        state.enter_gradients()
        if inputs.tensors[count:]:
            inputs.guard(inputs.tensors[count:])
        gradient_guards = slice(start, len(code.match))

        tracer = Tracer(code, inputs)
        if isinstance(function, fx.GraphModule):
            function = GraphRunner(function).run
        counts = counting(tracer) if self._follows_counts else contextlib.nullcontext()
        with _apart_from_caller(), state.lent(), tracer.tracing(), counts as self._calls:
            with self._calls or contextlib.nullcontext():
                value = function(*positional, **keywords)
            if self._calls:
                self._calls.ledger.check_uses()
            tensors = inputs.tensors
            if not (tracer.touches_gradients or tracer.runs_backward):
                del code.match[gradient_guards]
                tensors = tensors[:count]
            results, joint = self._conclude(tracer, value, tensors)
        with _apart_from_caller(), torch.no_grad(), torch._C._DisableAutocast(), refusing():
            taken = self._assemble(tracer, results, joint, tensors)

        found = taken.match(self._fn, args, kwargs)
        if isinstance(found, str):
            code.match.clear()
            raise Unsupported(f"pkb cannot keep track of {found}")
        return taken

    def _conclude(
        self, tracer: Tracer, value: Any, tensors: list[Input]
    ) -> tuple[Results, gradients.Joint | None]:
        """Takes stock of all that the function did, before its state is restored."""
        code, holders = self._code, self._state.holders
        results = Results(code, self._state, self._calls)
        changes = [holder.changes() for holder in holders]
        changed = [holder for holder, change in zip(holders, changes, strict=True) if change]
        returned = results.describe(value)
        results.repeat_changes(changed, tensors)
        results.lines.append(f"return {returned}")
        ledger = self._calls.ledger if self._calls else None
        guess = ledger.guess if ledger else None
        if ledger and ledger.receipt is not None:
            results.want(ledger.receipt)
        self._guess = None if guess is None else results.want(guess.clone())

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
        joint = gradients.trace_backward(tracer, [*results.wanted, *new_values], tensors)
        if not all(map(are_same, changes, (holder.changes() for holder in holders))):
            raise Unsupported("its backward pass changes Python state")
        if ledger and ledger.guess is not guess:
            raise Unsupported("its backward pass branches on a count")
        for tensor, each in zip(rewritten, new_values, strict=True):
            if joint and each in joint.results:
                results.wanted.append(each)
                results.lines.insert(0, f"{tensor.name}.copy_({each.name})")
        return results, joint

    def _assemble(
        self, tracer: Tracer, results: Results, joint: gradients.Joint | None, tensors: list[Input]
    ) -> Capture:
        code = self._code
        used = [tensor for tensor in tensors if tracer.nodes[tensor.layout].users]
        if joint:
            used += [
                t for t in tensors if t not in used and tracer.nodes[t.layout] in joint.gradients
            ]
        written = [tensor for tensor in used if tensor.layout.storage in tracer.writes]
        device = choose_device(tracer, [tracer.nodes[tensor.layout] for tensor in tensors])
        owned = {tensor.layout.storage for tensor in tensors}
        made = [each for each in results.wanted if each.layout.storage not in owned]
        # Counts go to the host at the end, and not where the code moves them.
        counts = [each for each in made if self._calls and each.fake.device != device]
        results.lines[:0] = [f"{each.name} = {each.name}.cpu()" for each in counts]
        kept = [each.fake for each in made if each not in counts]
        require_on_device(tracer, device, [*kept, *(tensor.fake for tensor in written)])

        operands = choose_operands(code, self._history, used, written)
        replay = Replay(code, tracer, device)
        replay.run(operands)
        outputs = Outputs(code, tracer, replay, results)
        outputs.write_back(operands, written)
        outputs.define(results.wanted, tensors)
        backward = None
        if joint:
            changed = [each for each in operands if not {*each.inputs}.isdisjoint(written)]
            backward = gradients.split_backward(code, joint, replay, outputs, changed)

        joined = replay.recorder.graph
        effects = [n for n in joined.nodes if is_collective(n) and not n.meta.get("is_backward")]
        graph, given = extract(joined, outputs.nodes, effects, lambda n: n.op == "placeholder")
        if self._guess:
            graph.meta["guess"] = outputs.names.index(self._guess)
        sources = listed(node.meta["source"] for node in given)
        # Nothing may change before the run, which the ranks can still call off.
        run = f"[{listed(outputs.names)}] = run({sources})"
        code.call += [run, *self._marks, *outputs.lines, *results.lines]
        return Capture(*code.define(), graph, device, backward)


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
def _apart_from_caller() -> Iterator[None]:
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
