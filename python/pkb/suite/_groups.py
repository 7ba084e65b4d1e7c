"""Stands in for `new_group`. A group costs NCCL a quarter of a second, and much memory."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch.distributed as dist


class GroupMaker:
    """Makes the group of the same ranks once, however many trials ask for it."""

    def __init__(self) -> None:
        self._new_group = dist.new_group
        self._latest: dict[str, Any] = {}
        self.groups: list[Any] = []
        self.may_reuse = True  # Not while a function is timed as it is written.

    def __call__(self, ranks: Sequence[int] | None = None, *args: Any, **kwargs: Any) -> Any:
        key = str((ranks, args, kwargs))
        if key not in self._latest or not self.may_reuse:
            self._latest[key] = self._new_group(ranks, *args, **kwargs)
            self.groups.append(self._latest[key])
        return self._latest[key]


@contextlib.contextmanager
def temporary_groups() -> Iterator[GroupMaker]:
    """The groups that are made within the block end with it."""
    with mock.patch.object(dist, "new_group", GroupMaker()) as maker:
        yield maker
    for group in maker.groups:
        if group in dist.distributed_c10d._world.pg_map:  # This rank is in it, and it still lives.
            dist.destroy_process_group(group)
