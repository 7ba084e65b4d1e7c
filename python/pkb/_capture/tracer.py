"""The first trace: it runs the user's code, and keeps its views and mutations."""

import contextlib
import functools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from pkb._capture import numbers
from pkb._capture.code import Code
from pkb._capture.collectives import intercept
from pkb._capture.constants import Constants
from pkb._capture.folds import Folds
from pkb._capture.inputs import Input, Inputs
from pkb._capture.numbers import Symbol, is_symbolic
from pkb._capture.objects import EXCHANGE, folding_objects
from pkb._capture.origins import current_line
from pkb._capture.readings import Reading
from pkb._capture.recorder import ITEM, Layout, Recorder, name_arguments
from pkb._capture.refusals import HOST_READ, VARIES, refuse, refusing
from pkb._capture.sparse import trace_sparse
from pkb._lowering import FUSED_STEPS

aten = torch.ops.aten

# Ops that change tensors in ways that their schemas do not tell, or that no view expresses.
_UNTRACEABLE = (
    "set_", "resize_", "resize_as_", "batch_norm_update_stats", "batch_norm_gather_stats",
    "batch_norm_gather_stats_with_counts",
)  # fmt: skip
_SAME_AS = {aten._unsafe_view.default: aten.view.default}
_COUNTING_TYPES = (torch.float32, torch.float64, torch.int64)

# Each way through a function's branches costs a trace.
MOST_PATHS = 16
TOO_MANY_PATHS = f"its branches on tensors' values make more than {MOST_PATHS} paths"


class Tracer(Recorder):
    def __init__(self, code: Code, inputs: Inputs, outcomes: list[bool], folds: Folds) -> None:
        """Branches go as in `outcomes`, to which it adds True for each further one."""
        super().__init__()
        # The condition of each branch on a tensor's value.
        self.forks: list[torch.fx.Node] = []
        self.reads_floats = False
        self._outcomes = outcomes
        # How often each storage has been written.
        self.writes: dict[int, int] = {}
        # The values of the 0-d CPU tensors that the host can keep up with, by their storage: small
        # constants, and the counts of steps on which PyTorch's optimisers call .item().
        self.known: dict[int, Any] = {}
        # The real tensor behind each constant's placeholder.
        self.constants: dict[torch.fx.Node, Tensor] = {}
        self.touches_gradients = self.runs_backward = False
        # The nodes of autograd whose saved tensors a backward pass has freed.
        self.spent: set[Any] = set()
        self.writes_in_inference_mode = False
        self._code = code
        self._callers_task = torch._C._current_graph_task_id()
        self._mode = inputs.mode
        self.inputs = {tensor.layout.storage: tensor for tensor in inputs.tensors}
        self._folds = folds
        self._evaluator = Constants({*self.inputs}, self.constants)
        self._is_random = self._rewinds_generator = False
        for tensor in inputs.tensors:
            self.placeholder(tensor.fake, tensor.name)
            if id(tensor.real) in inputs.counters and _can_count(tensor.real):
                self._follow_counter(tensor)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        def touching(method: Any) -> Any:
            def touch(*args: Any) -> Any:
                self.touches_gradients = True
                return method(*args)

            return touch

        grad: Any = Tensor.grad
        with (
            mock.patch.dict(vars(math), numbers.MATH),
            mock.patch.multiple(
                FakeTensor,
                grad=property(*map(touching, (grad.__get__, grad.__set__, grad.__delete__))),
                item=lambda x: self._item(x),
                __bool__=lambda x: self._truth(x),
            ),
            mock.patch.multiple(
                torch,
                tensor=_from_number(torch.tensor),
                as_tensor=_from_number(torch.as_tensor),
                set_rng_state=self._rewind_generator,
            ),
            refusing(),
            mock.patch.object(
                FakeTensor, "tolist", lambda x: self._read(x, f".tolist() {HOST_READ}")
            ),
            folding_objects(),
            # cuDNN's batch norm and RNNs have results and effects that only cuDNN understands.
            _without_cudnn(),
            torch.autograd.set_multithreading_enabled(False),
            self._mode,
            self,
            intercept(),
        ):
            yield

    def dispatch(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = op._opname
        self.meta["line"] = current_line()
        if is_backward := torch._C._current_graph_task_id() != self._callers_task:
            self.runs_backward = True
            if not torch._C._autograd._get_current_graph_task_keep_graph():
                self.spent.add(torch._C._current_autograd_node())
        if op is aten.lift_fresh.default or op is aten.lift_fresh_copy.default:
            return self._constant(args[0])
        if op is ITEM:
            cause = f"a conversion such as int() {HOST_READ}"
            return numbers.pinned(_unnested(self._read(args[0], cause)))
        if op is EXCHANGE:
            return self._folds.exchange(*args)
        if op.namespace == "pkb":
            return self._communicate(op, args)
        if op is aten._assert_tensor_metadata.default:
            return op(*args, **kwargs)
        if name in _UNTRACEABLE:
            refuse(f"{name}() changes a tensor in a way that a graph cannot express")
        if op is aten.native_batch_norm.default and args[3] is not None and args[5]:
            # The stock op does not say that in training it updates the running statistics.
            op = aten._native_batch_norm_legit.default
        if name.startswith("as_strided") and not is_backward:
            self._check_offset(op, args, kwargs)
        if (result := trace_sparse(self, op, args, kwargs)) is not None:
            return result
        if op in FUSED_STEPS:
            with self:
                return FUSED_STEPS[op](*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in op.tags:
            self._note_randomness([*args, *kwargs.values()])
        if torch.Tag.inplace_view in op.tags:
            self.record(getattr(getattr(aten, name[:-1]), op._overloadname), args, kwargs)
            return op(*map(numbers.pinned, args), **kwargs)
        try:
            if op._schema.is_mutable:
                return self._mutate(op, args, kwargs)
            return super().dispatch(_SAME_AS.get(op, op), args, kwargs)
        except fake_tensor.DynamicOutputShapeException:
            refuse(f"the shape of the result of {name}() {VARIES}")
        except fake_tensor.DataDependentOutputException:
            refuse(f"{name}() {HOST_READ}")
        except fake_tensor.UnsupportedOperatorException:
            refuse(f"PyTorch cannot tell the shape of the result of {op} without running it")

    def record(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not op._schema.returns and not op._schema.is_mutable and op.namespace != "pkb":
            refuse(f"{op._opname}() is a check or an effect that a graph would lose")
        return super().record(op, args, kwargs)

    def tangent(self, result: Tensor) -> Tensor:
        """Returns a new input that stands for the gradient of `result`."""
        with _disable_current_modes(), self._mode:
            tangent = torch.empty(result.shape, dtype=result.dtype, device=result.device)
        self.placeholder(tangent, "")
        return tangent

    def _mutate(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        named = name_arguments(op, args, kwargs)
        written = [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]
        targets = [x for name in written for x in tree_leaves(named.get(name)) if x is not None]
        layouts = [*map(Layout.of, targets)]
        counts = [self._count(op, layout, args, kwargs) for layout in layouts]

        pure = getattr(aten, op._opname[:-1], None) if written == ["self"] else None
        if pure and any(map(is_symbolic, tree_leaves((args, kwargs)))):
            # Functionalisation would run the op on meta tensors, which need plain numbers.
            with self:
                for x, value in zip(targets, tree_leaves(pure(*args, **kwargs)), strict=True):
                    if value.shape != x.shape or not torch.can_cast(value.dtype, x.dtype):
                        raise RuntimeError(f"the result of {op._opname} does not fit its tensor")
                    x.copy_(value)
            result = args[0] if op._schema.returns else None
        else:
            result = super().dispatch(op, args, kwargs)

        if layouts != [*map(Layout.of, targets)]:
            refuse(f"{op._opname}() resizes the tensor that it is given for its result")
        self.writes_in_inference_mode |= torch.is_inference_mode_enabled()
        for layout, count in zip(layouts, counts, strict=True):
            self.writes[layout.storage] = self.writes.get(layout.storage, 0) + 1
            self.known.pop(layout.storage, None)
            if count is not None:
                self.known[layout.storage] = count
        return result

    def _check_offset(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """An offset counts from the start of a storage, at which an input's stand-in begins."""
        tensor = self.inputs.get(Layout.of(args[0]).storage)
        if tensor and name_arguments(op, args, kwargs).get("storage_offset") is not None:
            start = tensor.real.storage_offset()
            what = f"the start of {tensor.path}"
            self._code.require_same(f"({tensor.name}.storage_offset() == 0)", start == 0, what)
            if start:
                refuse(f"{op._opname}() counts from before the start of {tensor.path}")

    def _follow_counter(self, tensor: Input) -> None:
        name = self._code.let(f"{tensor.name}.item()")
        symbol = Symbol(self._code, name, tensor.real.item(), tensor.path, varies=True)
        self.known[tensor.layout.storage] = numbers.stand_in(symbol)

    def _count(self, op: Any, layout: Layout, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The new value of a known tensor, if `op` adds 1 to it."""
        if layout.storage not in self.known or op._opname not in ("add_", "_foreach_add_"):
            return None
        terms = [*args[1:], *kwargs.values()]
        terms = [self.known.get(Layout.of(x).storage) if torch.is_tensor(x) else x for x in terms]
        if not all(type(x) in (int, float) and x == 1 for x in terms):
            return None
        count = self.known[layout.storage] + 1
        return numbers.compute(_round_to_f32, count) if layout.dtype == torch.float32 else count

    def value_of(self, x: Tensor) -> Any:
        """What `x.tolist()` gives if the host can know it, and else None."""
        layout = Layout.of(x)
        if layout.storage not in self.known:
            return self._folds.read(layout, self._last, self._evaluator)
        return functools.reduce(
            lambda inner, n: [inner] * n, x.shape[::-1], self.known[layout.storage]
        )

    def elements_of(self, x: Tensor) -> list[int | None]:
        """The flattened integers of `x`, with None for each that the host cannot know."""
        return self._folds.read_elements(Layout.of(x), self._last, self._evaluator)

    def common_capacity(self, ranks: Sequence[int], own: int) -> int:
        return self._folds.common_capacity(ranks, own)

    def decide(self, x: Tensor) -> bool:
        """Takes one side of a branch on `x`. Another trace takes the other."""
        if len(self.forks) == MOST_PATHS:
            refuse(TOO_MANY_PATHS)
        condition = _only_element(x).to(torch.bool, copy=True)
        self._folds.is_open = False
        self.forks.append(self.node_of(condition))
        self._outcomes += [True] * (len(self.forks) - len(self._outcomes))
        return self._outcomes[len(self.forks) - 1]

    def as_float(self, x: Tensor) -> Any:
        self.reads_floats = True
        value = _only_element(x).to(torch.float64, copy=True)
        return numbers.stand_in(Reading.of(self._code, value, self.decide))

    @property
    def _last(self) -> torch.fx.Node:
        return next(iter(reversed(self.graph.nodes)))

    def _truth(self, x: Tensor) -> bool:
        value = self.value_of(x := _only_element(x))
        return self.decide(x) if value is None else bool(value)

    def _item(self, x: Tensor) -> Any:
        if x.dtype == torch.bool:
            return self._truth(x)
        if (value := self.value_of(x := _only_element(x))) is not None:
            return value
        return self.as_float(x) if x.is_floating_point() else refuse(f".item() {HOST_READ}")

    def _read(self, x: Tensor, cause: str) -> Any:
        value = self.value_of(x)
        return refuse(cause) if value is None else value

    def _communicate(self, op: OpOverload, args: Sequence[Any]) -> Any:
        result, key = self.record(op, args, {}), self._folds.next_key(op._opname, args[0])
        node = self._last
        if not self._folds.board.get(key):
            self._folds.note(key, node, self._evaluator)
            return result
        real = self._folds.fold(key, node, self._evaluator)
        self.graph.erase_node(node)
        if real is None:
            return None
        del self.nodes[Layout.of(result)]
        constant = self._constant(real)
        with self:
            return constant.to(result.device)

    def _constant(self, real: Tensor) -> Tensor:
        if isinstance(real, FakeTensor):
            return real
        with _disable_current_modes():
            real = real.detach().clone(memory_format=torch.contiguous_format)
            value = real.item() if real.numel() == 1 else None
        options = {"dtype": real.dtype, "device": real.device}
        if value is not None:
            result = self.record(aten.full.default, ([*real.shape], value), options)
            if _can_count(real):
                self.known[Layout.of(result).storage] = value
            return result
        fake = torch.empty(real.shape, **options)
        self.constants[self.placeholder(fake, "")] = real
        return self.record(aten.clone.default, (fake,), {})

    def _rewind_generator(self, state: Tensor) -> None:
        """Activation checkpointing does this, to draw the same numbers again."""
        self._rewinds_generator = True
        if self._is_random:
            self._note_randomness([])

    def _note_randomness(self, operands: list[Any]) -> None:
        if any(isinstance(x, torch.Generator) for x in operands):
            refuse("it draws random numbers from a generator of its own")
        if self._rewinds_generator:
            refuse("it draws random numbers, and sets the state of their generator")
        self._is_random = True


@contextlib.contextmanager
def _without_cudnn() -> Iterator[None]:
    was_enabled = torch._C._get_cudnn_enabled()
    torch._C._set_cudnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_cudnn_enabled(was_enabled)


def _only_element(x: Tensor) -> Tensor:
    if isinstance(count := x.numel(), numbers.Unread):
        refuse(f"it {HOST_READ}, and the tensor's length {VARIES}")
    if count != 1:
        raise RuntimeError(f"a tensor of {count} elements has no single value")
    return x.detach().reshape(())


def _unnested(value: Any) -> Any:
    return _unnested(value[0]) if type(value) is list else value


def _can_count(x: Tensor) -> bool:
    return x.dim() == 0 and x.is_cpu and x.dtype in _COUNTING_TYPES and not x.requires_grad


def _round_to_f32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def _from_number(make: Any) -> Any:
    """Keeps torch.tensor(lr) from reading the value."""

    def tensor(data: Any, *args: Any, **kwargs: Any) -> Any:
        is_open = is_symbolic(data) and (data.node.is_float() or data.node.varies)
        if is_open and not args:
            return torch.full((), data, **kwargs)
        return make(numbers.pinned(data), *args, **kwargs)

    return tensor
