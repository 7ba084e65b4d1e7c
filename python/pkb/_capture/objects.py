"""Stands in for the collectives of Python objects, whose results become constants of a trace."""

import base64
import contextlib
import io
import pickle
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from pkb._capture import kinds
from pkb._capture.numbers import is_symbolic, pinned
from pkb._capture.refusals import refuse

# Through this op the stand-ins reach the tracer. It returns the payload of each member.
_library = torch.library.Library("pkb_objects", "DEF")
_library.define("exchange(int[] ranks, str what, str payload) -> str[]")
_library.impl("exchange", lambda *_: refuse("it sends Python objects"), "CompositeExplicitAutograd")
EXCHANGE = torch.ops.pkb_objects.exchange.default


class _Pickler(pickle.Pickler):
    """Takes only what the guards of a call cover in full: constants, and plain collections."""

    def reducer_override(self, value: Any) -> Any:
        if is_symbolic(value):
            return type(pinned(value)), (pinned(value),)
        if not (kinds.is_constant(value) or issubclass(type(value), type)):
            refuse("it sends Python objects other than constants and plain collections of them")
        return NotImplemented


def _exchange(group: Any, what: str, own: Any) -> list[Any]:
    group, file = group or dist.group.WORLD, io.BytesIO()
    pickler = _Pickler(file)
    # Or the bytes would depend on which equal items are one object.
    pickler.fast = True
    pickler.dump(own)
    ranks = [dist.get_global_rank(group, place) for place in range(group.size())]
    payload = base64.b64encode(file.getvalue()).decode()
    payloads = EXCHANGE(ranks, f"{what} in {group.group_name}", payload)
    return [pickle.loads(base64.b64decode(each)) for each in payloads]


def _place(group: Any, rank: int | None, place: int | None) -> int:
    """A root is given by its global rank, by its place in the group, or not at all."""
    if place is not None:
        return place
    return int(dist.get_group_rank(group or dist.group.WORLD, rank or 0))


def _fill(destination: list[Any], items: list[Any]) -> None:
    if len(destination) != len(items):
        raise ValueError(f"a list of {len(destination)} objects gets {len(items)}")
    destination[:] = items


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    if dist.get_rank(group) >= 0:
        _fill(object_list, _exchange(group, "all_gather_object", obj))


def gather_object(
    obj: Any,
    object_gather_list: Any = None,
    dst: int | None = None,
    group: Any = None,
    group_dst: int | None = None,
) -> None:
    if (own := dist.get_rank(group)) >= 0:
        root = _place(group, dst, group_dst)
        items = _exchange(group, f"gather_object to {root}", obj)
        if own == root:
            _fill(object_gather_list, items)


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Any = None,
    device: Any = None,
    group_src: int | None = None,
) -> None:
    if (own := dist.get_rank(group)) >= 0:
        root = _place(group, src, group_src)
        what = f"broadcast_object_list from {root}"
        items = _exchange(group, what, object_list if own == root else None)[root]
        if own != root:
            _fill(object_list, items)


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: Any = None,
    src: int | None = None,
    group: Any = None,
    group_src: int | None = None,
) -> None:
    if (own := dist.get_rank(group)) >= 0:
        root = _place(group, src, group_src)
        what = f"scatter_object_list from {root}"
        items = _exchange(group, what, scatter_object_input_list if own == root else None)[root]
        scatter_object_output_list[0] = items[own]


# By the function of PyTorch's that each stands for.
STAND_INS: dict[Any, Callable[..., None]] = {
    getattr(dist, each.__name__): each
    for each in (all_gather_object, gather_object, broadcast_object_list, scatter_object_list)
}


@contextlib.contextmanager
def folding_objects() -> Iterator[None]:
    named: dict[str, Any] = {each.__name__: each for each in STAND_INS.values()}
    with mock.patch.multiple(dist, **named), mock.patch.multiple(distributed_c10d, **named):
        yield
