"""Meets the code's calls of PyTorch as they are written, where a count can still be an argument."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import FakeWork
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode, wrap_torch_function
from torch.utils._pytree import tree_leaves, tree_map_only

from pkb._capture.collectives import find_peers
from pkb._capture.counted.attention import attend
from pkb._capture.counted.counts import Count, Ledger, as_vector, check, is_integer, refuse_read
from pkb._capture.counted.exchange import Exchanger
from pkb._capture.counted.extents import DEPENDS, Extents
from pkb._capture.counted.ops import Padding
from pkb._capture.counted.reads import Element, Reader
from pkb._capture.counted.rows import Rows
from pkb._capture.elements import WHOLE
from pkb._capture.numbers import pinned
from pkb._capture.peers import Peers
from pkb._capture.refusals import refuse
from pkb._capture.tracer import Tracer
from pkb._lowering.registry import functional_overloads

# What may give a static result for a padded operand. Any other function of PyTorch might have taken
# the capacity for the length.
_KNOWN = """
    sum any all mm matmul __matmul__ _grouped_mm grouped_mm __getitem__ __setitem__ index_select
    gather embedding index_add index_add_ index_copy index_copy_ index_put index_put_ scatter
    scatter_ scatter_add scatter_add_ new_empty new_zeros new_ones new_full type_as to backward
    dim ndim dtype device is_cuda is_cpu layout is_floating_point is_complex is_contiguous
    element_size itemsize requires_grad grad_fn is_leaf is_sparse is_nested
"""
_ALIASES = {"truediv": "div", "floordiv": "div", "mod": "remainder", "and": "bitwise_and"}
_MOST_COMPARISONS = 2**24
# In a sum of counts, which takes time by their square.
_MOST_TERMS = 4096

Handler = Callable[..., Any]
# Each takes the mode, the function and its arguments, and may return NotImplemented.
_HANDLERS: dict[str, Handler] = {}


def _handles(names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


class Calls(TorchFunctionMode):
    """The user's code runs within this."""

    def __init__(self, tracer: Tracer, may_fork: bool) -> None:
        super().__init__()
        self.ledger = Ledger(tracer, may_fork)
        self.extents = Extents(self.ledger)
        self.rows = Rows(self.extents)
        self.reader = Reader(tracer, self.extents)
        self.exchanger = Exchanger(self.extents, self.rows)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in _HANDLERS:
            result = _HANDLERS[name](self, func, *args, **kwargs)
            if result is not NotImplemented:
                return result
        if _is_pointwise(name):
            args = self._aligned(args)
        if _has_counts(operands := _leaves(args, kwargs)):
            refuse_read()
        padded = [*filter(self.extents.of, operands)]
        if not padded:
            return func(*args, **kwargs)
        for x in padded:
            self.extents.pad_gradient(x)
        result = func(*args, **kwargs)
        if name not in _KNOWN.split() and not all(map(self.extents.of, _leaves(result))):
            refuse(f"pkb has no {name}() of a tensor of {DEPENDS}")
        return result

    def _aligned(self, args: Any) -> Any:
        """The operands of a pointwise op, with one capacity, and tensors in place of counts."""
        tensors = [x for x in args if isinstance(x, Tensor)]
        if tensors and all(x.dtype in WHOLE and x.dim() for x in tensors):
            args = tree_map_only(Count, lambda n: n.tensor().to(tensors[0].device), args)
        elif tensors and all(x.is_floating_point() for x in tensors):
            args = tree_map_only(Count, Count.as_float, args)
        args = [*args]
        backs = {e.axis - x.dim() for x in tensors if (e := self.extents.of(x))}
        for back in backs if len(backs) == 1 else ():
            places = [
                place
                for place, x in enumerate(args)
                if isinstance(x, Tensor) and x.dim() >= -back and x.shape[back] > 1
            ]
            aligned = self.rows.align(
                [args[p] for p in places], [args[p].dim() + back for p in places]
            )
            for place, x in zip(places, aligned, strict=True):
                args[place] = x
        return args


@contextlib.contextmanager
def counting(tracer: Tracer, may_fork: bool) -> Iterator[Calls]:
    """Expects to be within the tracer's own context."""
    calls = Calls(tracer, may_fork)
    read_item, run_backward = FakeTensor.item, torch.autograd._engine_run_backward

    def item(x: Tensor) -> Any:
        with torch._C.DisableTorchFunction():
            if calls.extents.of(x):
                refuse_read()
            is_count = x.dtype in WHOLE and x.numel() == 1
            if not is_count:
                return read_item(x)
            return calls.reader.tolist(x.reshape(()))

    def tolist(x: Tensor) -> Any:
        with torch._C.DisableTorchFunction():
            return calls.reader.tolist(x)

    def backward(*args: Any, **kwargs: Any) -> Any:
        """A mode is off within a call that it has met, but the user's code runs in this one."""
        with calls:
            return run_backward(*args, **kwargs)

    def unless_for_counts(wait: Callable[..., None]) -> Callable[..., None]:
        return lambda *args: None if calls.reader.has_copied_to_host else wait(*args)

    # In PyTorch 2.11, a mode does not see this collective by itself.
    meet = wrap_torch_function(lambda *args, **kwargs: _leaves(args, kwargs))
    with contextlib.ExitStack() as stack:
        for owner, name, stand_in in (
            (FakeTensor, "item", item),
            (FakeTensor, "tolist", tolist),
            (torch, "_check", check),
            (dist, "all_to_all", meet(dist.all_to_all)),
            (torch.autograd, "_engine_run_backward", backward),
            (torch.cuda, "synchronize", unless_for_counts(torch.cuda.synchronize)),
            (torch.cuda.Stream, "synchronize", unless_for_counts(torch.cuda.Stream.synchronize)),
        ):
            stack.enter_context(mock.patch.object(owner, name, stand_in))
        stack.enter_context(Padding(calls.extents))
        yield calls


def _leaves(*values: Any) -> list[Any]:
    """Also looks into slices and sizes, and passes by None."""
    found = []
    for leaf in tree_leaves(values):
        if isinstance(leaf, slice | torch.Size):
            found += _leaves(*((leaf.start, leaf.stop, leaf.step) if type(leaf) is slice else leaf))
        elif leaf is not None:
            found.append(leaf)
    return found


def _has_counts(leaves: list[Any]) -> bool:
    return any(isinstance(x, Count | Element) for x in leaves)


@functools.cache
def _is_pointwise(name: str) -> bool:
    """In-place forms do not count, since their target cannot be cut."""
    name = name.removeprefix("__").removesuffix("__")
    overloads = (
        functional_overloads(_ALIASES.get(name, name)) if name not in ("name", "iter") else []
    )
    return any(torch.Tag.pointwise in op.tags for op in overloads)


def _is_mask(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype == torch.bool and x.dim() > 0


# Sizes.


@_handles("shape size")
def _size(calls: Calls, func: Any, x: Tensor, dim: int | None = None) -> Any:
    if not calls.extents.of(x):
        return NotImplemented
    sizes = torch.Size([calls.extents.size(x, axis) for axis in range(x.dim())])
    return sizes if dim is None else sizes[dim]


@_handles("numel nelement")
def _numel(calls: Calls, func: Any, x: Tensor) -> Any:
    extent = calls.extents.of(x)
    return extent.count * (x.numel() // extent.capacity) if extent else NotImplemented


@_handles("view reshape expand")
def _reshape(calls: Calls, func: Any, x: Tensor, *sizes: Any, **options: Any) -> Any:
    extent, sizes = calls.extents.of(x), tuple(_leaves(sizes))
    if not extent or not _has_counts([*sizes]) or options:
        return NotImplemented
    for count in filter(lambda size: isinstance(size, Count), sizes):
        calls.ledger.require_equal(count, extent.count, f"{func.__name__}() gets another length")
    calls.extents.pad_gradient(x)
    result = func(x, [extent.capacity if isinstance(size, Count) else size for size in sizes])
    axes = [axis for axis, size in enumerate(sizes) if isinstance(size, Count)]
    if not (padded := calls.extents.of(result)) or axes != [padded.axis]:
        refuse(f"it cuts or reshapes an axis of {DEPENDS}")
    return result


# New tensors.


@_handles("tensor as_tensor")
def _from_list(calls: Calls, func: Any, data: Any, **options: Any) -> Any:
    if not _has_counts(items := _leaves(data)):
        return NotImplemented
    is_flat = isinstance(data, list | tuple) and len(data) == len(items)
    if not (is_flat or isinstance(data, Count)) or options.keys() - {"dtype", "device"}:
        refuse_read()
    device = torch.empty(0, device=options.get("device")).device
    if all(isinstance(x, Element) for x in items) and options.get("dtype"):
        result = torch.stack([x.tensor() for x in items]).to(device)
    elif all(map(is_integer, items)):
        result = as_vector(items, device)
    else:
        refuse_read()
    return result.to(options.get("dtype")).reshape(-1 if is_flat else ())


@_handles("empty zeros ones full new_empty new_zeros new_ones new_full")
def _fill(calls: Calls, func: Any, *args: Any, **options: Any) -> Any:
    name = func.__name__
    owner, args = args[: name.startswith("new")], args[name.startswith("new") :]
    if "size" in options:
        args = options.pop("size"), *args
    sizes, rest = (args[:1], args[1:]) if name.endswith("full") else (args, ())
    length, *row = _leaves(sizes) or [None]
    length = calls.reader.as_size(length)
    if not isinstance(length, Count) or _has_counts(_leaves(row, rest)):
        return NotImplemented
    calls.ledger.require(length.tensor() >= 0, f"{name}() gets a negative size")
    if name.endswith("empty") and calls.ledger.capacity(length) is None:
        return calls.extents.promise(func(*owner, [1, *row], **options), length)
    result = func(*owner, [calls.rows.capacity(length), *row], *rest, **options)
    return calls.extents.pad(result, calls.ledger.resolve(length))


@_handles("arange")
def _arange(calls: Calls, func: Any, *args: Any, **options: Any) -> Any:
    if len(args) != 1 or not isinstance(args[0], Count):
        return NotImplemented
    return calls.extents.pad(func(calls.rows.capacity(args[0]), **options), args[0])


# Selections.


@_handles("masked_select")
def _masked_select(calls: Calls, func: Any, input: Tensor, mask: Tensor) -> Any:
    if not _is_mask(mask):
        return NotImplemented
    if not (calls.extents.of(input) or calls.extents.of(mask)):
        input, mask = torch.broadcast_tensors(input, mask)
    return calls.rows.select(input, mask) if input.dim() == mask.dim() else NotImplemented


@_handles("nonzero argwhere")
def _nonzero(calls: Calls, func: Any, input: Tensor, as_tuple: bool = False) -> Any:
    if not input.dim():
        return NotImplemented
    columns = calls.rows.nonzero(input)
    return tuple(columns) if as_tuple else torch.stack(columns, 1)


@_handles("where")
def _where(calls: Calls, func: Any, *args: Any, **options: Any) -> Any:
    is_search = len(args) == 1 and not options and func is torch.where
    return _nonzero(calls, func, args[0], as_tuple=True) if is_search else NotImplemented


@_handles("__getitem__")
def _get(calls: Calls, func: Any, x: Tensor, index: Any) -> Any:
    first, *rest = index if type(index) is tuple and index else (index,)
    if not all(each is Ellipsis or (type(each) is slice and not _leaves(each)) for each in rest):
        return NotImplemented
    if _is_mask(first):
        return calls.rows.select(x, first)
    if type(first) is slice and first.step is None and _has_counts(_leaves(first)):
        return calls.rows.slice(x, first.start, first.stop)
    return NotImplemented


@_handles("__setitem__")
def _set(calls: Calls, func: Any, x: Tensor, index: Any, value: Any) -> Any:
    if not (_is_mask(index) and index.dim() == 1 and calls.extents.of(value)):
        return NotImplemented
    calls.rows.align([x, index], [0, 0])
    positions = calls.rows.positions(index)
    if value.dim() == x.dim():
        positions, value = calls.rows.align([positions, value], [0, 0])
    calls.extents.pad_gradient(value)
    return func(x, positions, value)


@_handles("split split_with_sizes")
def _split(
    calls: Calls, func: Any, x: Tensor, sizes: Any = None, dim: int = 0, **options: Any
) -> Any:
    if not isinstance(sizes, list | tuple) or dim % x.dim():
        return NotImplemented
    sizes = [*map(calls.reader.as_size, sizes)]
    if not (_has_counts(sizes) or calls.extents.of(x)):
        return NotImplemented
    return tuple(calls.rows.split(x, [*map(pinned, sizes)]))


@_handles("cat concat concatenate")
def _concat(calls: Calls, func: Any, tensors: Any, dim: int = 0, **options: Any) -> Any:
    extents = [(x, e) for x in tensors if (e := calls.extents.of(x))]
    if options or not any(e.axis == 0 == dim % x.dim() for x, e in extents):
        return NotImplemented
    return calls.rows.concat([x for x in tensors if x.numel()])


@_handles("bincount")
def _bincount(
    calls: Calls, func: Any, input: Tensor, weights: Any = None, minlength: int = 0
) -> Any:
    """Takes `minlength` for the length, as it is unless a value reaches it."""
    bins = pinned(minlength)
    if weights is not None or not bins or input.dim() != 1 or input.is_floating_point():
        return NotImplemented
    calls.ledger.require(input >= 0, "bincount() gets a negative value")
    if (calls.reader.bound(input) or bins + 1) > bins:
        calls.ledger.assume(input < bins)
    if bins * input.numel() <= _MOST_COMPARISONS:
        return (input[:, None] == torch.arange(bins, device=input.device)).sum(0)
    values = input.long().clamp(0, bins - 1)
    return values.new_zeros(bins).index_add(0, values, torch.ones_like(values))


@_handles("repeat_interleave")
def _repeat(
    calls: Calls, func: Any, input: Tensor, repeats: Any = None, dim: Any = None, **options: Any
) -> Any:
    counts, total = input if repeats is None else repeats, options.get("output_size")
    if not isinstance(counts, Tensor) or counts.numel() < 2:
        return NotImplemented
    is_vector = counts.dim() == 1 and counts.dtype in WHOLE
    if total is None and is_vector and counts.numel() <= _MOST_TERMS:
        total = calls.reader.total(counts)
    elif not isinstance(total, Count):
        return NotImplemented
    indices = calls.rows.repeated(counts, total)
    if repeats is None:
        return indices.to(counts.dtype)
    input, dim = (input.flatten(), 0) if dim is None else (input, dim)
    if calls.extents.of(input) or input.shape[dim] != counts.numel():
        return NotImplemented
    return input.index_select(dim, indices)


# Attention.


@_handles("scaled_dot_product_attention")
def _attention(calls: Calls, func: Any, *args: Any, **kwargs: Any) -> Any:
    is_counted = any(map(calls.extents.of, _leaves(args, kwargs)))
    return attend(calls.extents, *args, **kwargs) if is_counted else NotImplemented


# The exchange.


def _is_ragged(calls: Calls, *arguments: Any) -> bool:
    operands = _leaves(arguments)
    is_promised = any(calls.extents.promised(x) is not None for x in operands)
    return is_promised or _has_counts(operands) or any(map(calls.extents.of, operands))


@_handles("all_to_all")
def _all_to_all_list(
    calls: Calls,
    func: Any,
    output_tensor_list: list[Tensor],
    input_tensor_list: list[Tensor],
    group: Any = None,
    async_op: bool = False,
) -> Any:
    if not _is_ragged(calls, output_tensor_list, input_tensor_list):
        return NotImplemented
    peers = Peers(group or dist.group.WORLD)
    calls.exchanger.into_each(output_tensor_list, peers, input_tensor_list)
    return FakeWork() if async_op else None


@_handles("all_to_all_single")
def _all_to_all(calls: Calls, func: Any, *args: Any, **kwargs: Any) -> Any:
    if not _is_ragged(calls, args, kwargs):
        return NotImplemented
    if func is not dist.all_to_all_single:
        x, received, sent, group = args
        calls.extents.pad_gradient(x)
        return calls.exchanger.differentiably(find_peers({"group_name": group}), x, received, sent)

    def exchange(
        output: Tensor,
        input: Tensor,
        output_split_sizes: Any = None,
        input_split_sizes: Any = None,
        group: Any = None,
        async_op: bool = False,
    ) -> Any:
        peers = Peers(group or dist.group.WORLD)
        calls.exchanger.into(output, peers, input, output_split_sizes, input_split_sizes)
        return FakeWork() if async_op else None

    return exchange(*args, **kwargs)
