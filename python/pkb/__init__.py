"""pkb compiles distributed tensor programs into kernels that communicate as they compute."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

from pkb._errors import CompileError, Error

# PyTorch takes seconds to import, and the command-line tools do without it.
if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

    from pkb._compiled import Compiled

__all__ = ["CompileError", "Error", "check", "compile", "reports"]


@overload
def compile(
    fn: Callable[..., Any], group: ProcessGroup | None = None, strict: bool = False
) -> Compiled: ...


@overload
def compile(
    *, group: ProcessGroup | None = None, strict: bool = False
) -> Callable[[Callable[..., Any]], Compiled]: ...


def compile(
    fn: Callable[..., Any] | None = None, group: ProcessGroup | None = None, strict: bool = False
) -> Compiled | Callable[[Callable[..., Any]], Compiled]:
    """Returns a function that does what `fn` does, in fused kernels. It is also a decorator.

    Every rank of `group`, by default the world, must make each call of the result. CUDA tensors
    run on the GPU, and CPU tensors in a simulator. What pkb cannot compile runs in PyTorch after
    one warning, or with `strict` raises CompileError.
    """
    if fn is None:
        return functools.partial(compile, group=group, strict=strict)

    import torch
    import torch.distributed as dist

    from pkb._compiled import Compiled, CompiledModule

    if not callable(fn):
        raise TypeError(f"expected a function or a module, but got {type(fn).__name__}")
    if group is dist.GroupMember.NON_GROUP_MEMBER:
        raise ValueError("this rank is not a member of the group")
    if group is not None and not isinstance(group, dist.ProcessGroup):
        raise TypeError(f"expected a process group, but got {type(group).__name__}")
    ranks = None if group is None else tuple(sorted(dist.get_process_group_ranks(group)))
    return (CompiledModule if isinstance(fn, torch.nn.Module) else Compiled)(fn, ranks, strict)


def reports() -> list[dict[str, Any]]:
    """Returns a report for each program compiled in this process."""
    from pkb._compiled import reports

    return reports()


def check() -> None:
    """Waits for the calls so far, and raises Error if one failed."""
    from pkb._execution import check

    check()
