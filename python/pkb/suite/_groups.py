"""Stands in for `new_group`, which takes NCCL a quarter of a second and memory for good."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch.distributed as dist


class GroupMaker:
    """Makes the group of the same ranks once, however many trials ask for it."""

    def __init__(self) -> None:
        self._new_group = dist.new_group
        self._known: dict[tuple[int, ...] | None, Any] = {}
        self._fresh: list[Any] | None = None

    def __call__(self, ranks: Sequence[int] | None = None, *args: Any, **kwargs: Any) -> Any:
        if self._fresh is not None:
            self._fresh.append(self._new_group(ranks, *args, **kwargs))
            return self._fresh[-1]
        if args or kwargs:
            return self._new_group(ranks, *args, **kwargs)
        key = None if ranks is None else tuple(ranks)
        if key not in self._known:
            self._known[key] = self._new_group(ranks)
        return self._known[key]

    @contextlib.contextmanager
    def making_each(self) -> Iterator[list[Any]]:
        """For timing a function as it is written. Yields the groups made, which end with it."""
        groups = self._fresh = []
        try:
            yield groups
        finally:
            self._fresh = None
        for group in groups:
            if group is not dist.GroupMember.NON_GROUP_MEMBER:
                dist.destroy_process_group(group)
