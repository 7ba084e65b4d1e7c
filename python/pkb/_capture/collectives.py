"""Rewrites the collectives of torch.distributed as pure ops while a function is traced.

The stock ops write their results in place and stay that way under functionalisation, so no edge
of the graph would lead from a collective to its readers. They are caught in the dispatcher, which
sees them however the user's code spells the call, and below autograd, which ignores them too.
"""

import contextlib
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import FakeWork
from torch.distributed import distributed_c10d
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    is_traceable_wrapper_subclass_type,
)

from pkb._capture.peers import Peers
from pkb._capture.recorder import name_arguments
from pkb._errors import Unsupported

_NAMESPACES = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor")
_REDUCTIONS = {"sum": "sum", "avg": "mean", "product": "product", "min": "min", "max": "max"}

Rewrite = Callable[..., Any]

# A rewrite takes the peers, and then by name the arguments of its op that it needs. That of a
# c10d op writes in place and returns nothing.
_REWRITES: dict[str, Rewrite] = {}

# The groups that traced code has made, for each world.
_made_groups: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def intercept() -> Iterator[None]:
    """Within this, collectives are traced and not run. It raises Unsupported for any we lack."""
    with (
        mock.patch.object(distributed_c10d, "_coalescing_manager", _no_coalescing),
        mock.patch.object(
            distributed_c10d, "_new_group_with_tag", _once(distributed_c10d._new_group_with_tag)
        ),
        _Interceptor(),
    ):
        yield


@contextlib.contextmanager
def _no_coalescing(*args: Any, **kwargs: Any) -> Iterator[Any]:
    """Our sends never block, so a batch of them is the same as each in turn."""
    manager = distributed_c10d._CoalescingManager()
    manager.append(FakeWork())
    yield manager


def _once(new_group: Callable[..., Any]) -> Callable[..., Any]:
    """All ranks must make a group together, but one rank alone may trace a function again."""

    def find_or_make(ranks: Sequence[int] | None = None, *args: Any, **kwargs: Any) -> Any:
        groups = _made_groups.setdefault(dist.group.WORLD, {})
        ranks = None if ranks is None else list(ranks)
        key = repr((ranks, kwargs.get("sort_ranks")))
        if key not in groups:
            with _disable_current_modes():
                groups[key] = new_group(ranks, *args, **kwargs)
        return groups[key]

    return find_or_make


class _Interceptor(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A subclass such as DTensor goes first, so that we see the collectives that it makes.
        if any(map(is_traceable_wrapper_subclass_type, types)):
            return NotImplemented
        if op.namespace not in _NAMESPACES:
            return op(*args, **(kwargs or {}))

        name = op._opname
        named = name_arguments(op, args, kwargs or {})
        if name in ("wait_tensor", "wait_tensors", "_wrap_tensor_autograd"):
            return args[0]
        if op.namespace != "c10d":
            return _find_rewrite(f"functional.{name}")(find_peers(named), **named)
        _find_rewrite(name)(find_peers(named), **named)
        work = FakeWork().boxed()
        return (args[0], work) if len(op._schema.returns) == 2 else work


def _find_rewrite(name: str) -> Rewrite:
    if name not in _REWRITES:
        raise Unsupported(f"pkb has no collective for {name.strip('_')}")
    return _REWRITES[name]


def find_peers(arguments: dict[str, Any]) -> Peers:
    group = arguments.get("process_group", arguments.get("group_name"))
    if isinstance(group, str):
        group = distributed_c10d._resolve_process_group(distributed_c10d.GroupName(group))
    elif isinstance(group, torch.ScriptObject):
        group = dist.ProcessGroup.unbox(group)
    return Peers(group)


def _rewrites(*names: str) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        _REWRITES.update(dict.fromkeys(names, rewrite))
        return rewrite

    return register


def _by(reduce_op: Any) -> str:
    if not isinstance(reduce_op, str):
        kind = reduce_op.op() if isinstance(reduce_op, torch.ScriptObject) else reduce_op.op
        reduce_op = dist.ReduceOp.RedOpType(kind).name
    if reduce_op.lower() not in _REDUCTIONS:
        raise Unsupported(f"pkb has no collective that reduces by {reduce_op.upper()}")
    return _REDUCTIONS[reduce_op.lower()]


def _fill(destination: Tensor, source: Tensor) -> Tensor:
    """A collective minds the number of elements, and not their shape."""
    if source.dtype != destination.dtype:
        raise TypeError(f"a collective of {source.dtype} cannot fill {destination.dtype}")
    return destination.copy_(source.reshape(destination.shape))


def _fill_each(destinations: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for destination, source in zip(destinations, sources, strict=True):
        _fill(destination, source)


def _in_elements(x: Tensor, rows: Sequence[int], parts: int) -> list[int]:
    return [n * math.prod(x.shape[1:]) for n in rows] if rows else [x.numel() // parts] * parts


# The ops behind the functions of torch.distributed.


@_rewrites("allreduce_", "allreduce_coalesced_")
def _all_reduce(peers: Peers, tensors: list[Tensor], reduce_op: Any, **_: Any) -> None:
    _fill_each(tensors, [peers.all_reduce(x, _by(reduce_op)) for x in tensors])


@_rewrites("reduce_")
def _reduce(peers: Peers, tensors: list[Tensor], reduce_op: Any, root_rank: int, **_: Any) -> None:
    results = [peers.reduce(x, _by(reduce_op), root_rank) for x in tensors]
    if peers.place == root_rank:
        _fill_each(tensors, results)


@_rewrites("broadcast_")
def _broadcast(peers: Peers, tensors: list[Tensor], root_rank: int, **_: Any) -> None:
    _fill_each(tensors, [peers.broadcast(x, root_rank) for x in tensors])


@_rewrites("_allgather_base_")
def _all_gather(peers: Peers, output_tensor: Tensor, input_tensor: Tensor, **_: Any) -> None:
    _fill(output_tensor, peers.all_gather(input_tensor))


@_rewrites("allgather_")
def _all_gather_list(
    peers: Peers, output_tensors: list[list[Tensor]], input_tensors: list[Tensor], **_: Any
) -> None:
    for outputs, x in zip(output_tensors, input_tensors, strict=True):
        _fill_each(outputs, peers.all_gather_parts(x, outputs))


@_rewrites("_reduce_scatter_base_")
def _reduce_scatter(
    peers: Peers, output_tensor: Tensor, input_tensor: Tensor, reduce_op: Any, **_: Any
) -> None:
    _fill(output_tensor, peers.reduce_scatter(input_tensor, _by(reduce_op)))


@_rewrites("reduce_scatter_")
def _reduce_scatter_list(
    peers: Peers,
    output_tensors: list[Tensor],
    input_tensors: list[list[Tensor]],
    reduce_op: Any,
    **_: Any,
) -> None:
    results = [peers.reduce_scatter_parts(parts, _by(reduce_op)) for parts in input_tensors]
    _fill_each(output_tensors, results)


@_rewrites("alltoall_base_")
def _all_to_all(
    peers: Peers,
    output: Tensor,
    input: Tensor,
    output_split_sizes: list[int],
    input_split_sizes: list[int],
    **_: Any,
) -> None:
    sent = _in_elements(input, input_split_sizes, peers.size)
    received = _in_elements(output, output_split_sizes, peers.size)
    _fill(output, peers.all_to_all(input, sent, received))


@_rewrites("alltoall_")
def _all_to_all_list(
    peers: Peers, output_tensors: list[Tensor], input_tensors: list[Tensor], **_: Any
) -> None:
    _fill_each(output_tensors, peers.all_to_all_parts(input_tensors, output_tensors))


@_rewrites("gather_")
def _gather(
    peers: Peers,
    output_tensors: list[list[Tensor]],
    input_tensors: list[Tensor],
    root_rank: int,
    **_: Any,
) -> None:
    parts = peers.gather(input_tensors[0], root_rank)
    if peers.place == root_rank:
        _fill_each(output_tensors[0], parts.unbind())


@_rewrites("scatter_")
def _scatter(
    peers: Peers,
    output_tensors: list[Tensor],
    input_tensors: list[list[Tensor]],
    root_rank: int,
    **_: Any,
) -> None:
    [output] = output_tensors
    is_root = peers.place == root_rank
    parts = torch.stack(input_tensors[0]) if is_root else output.expand(peers.size, *output.shape)
    _fill(output, peers.scatter(parts if is_root else torch.zeros_like(parts), root_rank))


@_rewrites("send")
def _send(peers: Peers, tensors: list[Tensor], dst: int, tag: int, **_: Any) -> None:
    for x in tensors:
        peers.send(x, dst, tag)


@_rewrites("recv_")
def _receive(peers: Peers, tensors: list[Tensor], src: int, tag: int, **_: Any) -> None:
    _fill_each(tensors, [peers.receive(x, src, tag) for x in tensors])


@_rewrites("barrier")
def _barrier(peers: Peers, **_: Any) -> None:
    peers.barrier()


# The functional collectives, which TorchDynamo and DTensor use.


def _functional(name: str, rewrite: Rewrite) -> None:
    """Registers an op with its variants, which take lists or write in place."""

    def each(peers: Peers, inputs: list[Tensor], **rest: Any) -> list[Tensor]:
        return [rewrite(peers, x, **rest) for x in inputs]

    def in_place(peers: Peers, input: Tensor, out: Tensor | None = None, **rest: Any) -> Tensor:
        return _fill(input if out is None else out, rewrite(peers, input, **rest))

    def each_in_place(peers: Peers, inputs: list[Tensor], **rest: Any) -> list[Tensor]:
        return [in_place(peers, x, **rest) for x in inputs]

    variants: dict[str, Rewrite] = {"": rewrite, "_": in_place, "_out": in_place}
    variants |= {"_coalesced": each, "_coalesced_": each_in_place}
    _REWRITES.update({f"functional.{name}{suffix}": f for suffix, f in variants.items()})


def _exchange_rows(
    peers: Peers,
    input: Tensor,
    output_split_sizes: list[int],
    input_split_sizes: list[int],
    **_: Any,
) -> Tensor:
    sizes = (input_split_sizes, output_split_sizes)
    return peers.all_to_all(input, *(_in_elements(input, rows, peers.size) for rows in sizes))


def _exchange_axes(
    peers: Peers, input: Tensor, gather_dim: int, shard_dim: int, **_: Any
) -> Tensor:
    parts = input.chunk(peers.size, shard_dim)
    return torch.cat(peers.all_to_all_parts(parts, parts), gather_dim)


_functional(
    "all_reduce", lambda peers, input, reduce_op, **_: peers.all_reduce(input, _by(reduce_op))
)
_functional("broadcast", lambda peers, input, src, **_: peers.broadcast(input, src))
_functional("all_gather_into_tensor", lambda peers, input, **_: peers.all_gather(input))
_functional(
    "reduce_scatter_tensor",
    lambda peers, input, reduce_op, **_: peers.reduce_scatter(input, _by(reduce_op)),
)
_functional("all_to_all_single", _exchange_rows)
_functional("shard_dim_alltoall", _exchange_axes)
