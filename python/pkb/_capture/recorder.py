"""Writes the ATen ops that run on fake tensors into a graph.

Unlike make_fx it knows a tensor by the memory that it views, and not by its identity, so it follows
`p.data = x` and `x.t_()`. And it hands plain numbers to the fake ops, which therefore add no guard
on a symbolic one.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass_type
from torch.utils._pytree import tree_leaves

from pkb._capture.numbers import Symbol, is_symbolic, pinned, stand_in
from pkb._capture.refusals import refuse

# Ops whose numbers decide a shape or an algorithm.
_NEED_CONSTANTS = ("arange", "range", "linspace", "logspace", "histc", "norm", "renorm", "dist")
_CONSTANT_OPERANDS = ("exponent", "ord")

# Turns a tensor without axes into a number for the next op.
ITEM = torch.ops.aten._local_scalar_dense.default


class Layout(NamedTuple):
    storage: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    is_lazy: tuple[bool, bool]

    @staticmethod
    def of(x: Tensor) -> "Layout":
        if x.layout != torch.strided:
            refuse("it uses a sparse tensor")
        storage = torch._C._storage_id(x)
        is_lazy = x.is_conj(), x.is_neg()
        return Layout(storage, x.storage_offset(), tuple(x.shape), x.stride(), x.dtype, is_lazy)

    @property
    def span(self) -> int:
        """The number of elements from the first to the last."""
        if 0 in self.shape:
            return 0
        return 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self.nodes: dict[Layout, fx.Node] = {}
        # Goes into each node that follows.
        self.meta: dict[str, Any] = {}
        # To hold a storage keeps its id from being used again.
        self._storages: dict[int, Any] = {}
        self._numbers: dict[str, fx.Node] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        if any(map(is_traceable_wrapper_subclass_type, types)):
            return NotImplemented
        return self.dispatch(op, args, kwargs)

    def dispatch(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not is_composite(op):
            return self.record(op, args, kwargs)
        with self:
            return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)

    def placeholder(self, value: Any, source: str) -> fx.Node:
        """`source` is the expression that gives it in the code of a call."""
        node = self.graph.placeholder(f"input{len(self.graph.nodes)}")
        node.meta.update(val=value, source=source)
        if isinstance(value, Tensor):
            self._bind(value, node)
        return node

    def node_of(self, x: Tensor) -> fx.Node:
        node = self.nodes.get(Layout.of(x))
        if node is None:
            refuse("it uses a tensor that is not among its arguments or the state that pkb follows")
        return node

    def whole(self, storage: int) -> Layout:
        """The layout of the tensor that a storage was made for."""
        return next(layout for layout in self.nodes if layout.storage == storage)

    def record(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        operands = map_operands(op, args, kwargs, self._operand)
        result = call_plainly(op, args, kwargs)
        tensors = [x for x in tree_leaves(result) if isinstance(x, Tensor)]
        if op._schema.returns and not tensors:
            return result
        if op.is_view and all(Layout.of(x) in self.nodes for x in tensors):
            return result
        if not op.is_view and not op._schema.is_mutable:
            result = fx.node.map_aggregate(result, self._unshared)
            result = [*result] if isinstance(result, list) else result

        node = self._add(op, *operands, result)
        if isinstance(result, Tensor):
            self._bind(result, node)
        for index, item in enumerate(result if isinstance(result, list | tuple) else ()):
            if isinstance(item, Tensor):
                self._bind(item, self._add(operator.getitem, (node, index), {}, item))
        return result

    def _operand(self, x: Any, may_vary: bool) -> Any:
        if isinstance(x, Tensor):
            return self.node_of(x)
        if not is_symbolic(x):
            return x
        symbol: Symbol = x.node
        if not (may_vary and symbol.code and (symbol.is_float() or symbol.varies)):
            return pinned(x)
        if symbol.tensor is not None:
            return self._add(ITEM, [self.node_of(symbol.tensor)], {}, symbol.value)
        if symbol.name not in self._numbers:
            self._numbers[symbol.name] = self.placeholder(stand_in(symbol), symbol.name)
        return self._numbers[symbol.name]

    def _unshared(self, x: Any) -> Any:
        """Some ops return their operand's memory without saying so."""
        if not isinstance(x, Tensor) or torch._C._storage_id(x) not in self._storages:
            return x
        return x.new_empty_strided(x.shape, x.stride())

    def _add(self, target: Any, args: Any, kwargs: Any, value: Any) -> fx.Node:
        node = self.graph.call_function(target, tuple(args), kwargs)
        node.meta.update(self.meta, val=value)
        return node

    def _bind(self, x: Tensor, node: fx.Node) -> None:
        layout = Layout.of(x)
        self._storages.setdefault(layout.storage, x.untyped_storage())
        self.nodes.setdefault(layout, node)
        node.meta["layout"] = layout


def call_plainly(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Finds the shapes of an op's results, which do not depend on its symbolic numbers."""
    args, kwargs = map_operands(
        op, args, kwargs, lambda x, _: x.node.value if is_symbolic(x) else x
    )
    return op(*args, **kwargs)


def name_arguments(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs


def map_operands(
    op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], f: Callable[[Any, bool], Any]
) -> tuple[list[Any], dict[str, Any]]:
    """`f` also gets whether a number in that place may be left open."""
    places = _may_vary(op)

    def apply(x: Any, may_vary: bool) -> Any:
        return [f(item, may_vary) for item in x] if isinstance(x, list | tuple) else f(x, may_vary)

    return [*map(apply, args, places.values())], {k: apply(x, places[k]) for k, x in kwargs.items()}


@functools.cache
def _may_vary(op: OpOverload) -> dict[str, bool]:
    is_open = op.namespace in ("aten", "pkb_triton") and op._opname not in _NEED_CONSTANTS
    return {
        argument.name: is_open
        and argument.name not in _CONSTANT_OPERANDS
        and any(kind in str(argument.type) for kind in ("Tensor", "number"))
        for argument in op._schema.arguments
    }


@functools.cache
def is_composite(op: OpOverload) -> bool:
    """Such ops get here whole where autograd is off, as in inference mode."""
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    is_known = torch._C._dispatch_has_kernel(op.name())
    return is_known and has(DispatchKey.CompositeImplicitAutograd) and not has(DispatchKey.CPU)


def is_collective(node: fx.Node) -> bool:
    return getattr(node.target, "namespace", None) == "pkb"


def ancestors(nodes: Iterable[fx.Node], stop: Callable[[fx.Node], bool]) -> set[fx.Node]:
    """Includes `nodes`, and those at which the search stops."""
    found: set[fx.Node] = set()
    pending = [*nodes]
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += [] if stop(node) else node.all_input_nodes
    return found
