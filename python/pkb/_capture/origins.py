"""Tells the user's code from that of libraries, whose globals are taken never to change."""

import dis
import functools
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

from torch import fx

# pytest rewrites each assertion into calls of its own code.
_PACKAGES = frozenset({"torch", "numpy", "triton", "einops", "pkb", "typing_extensions", "_pytest"})
_STANDARD = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"))


def is_library(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of a library's module."""
    return _is_library(namespace.get("__name__"), namespace.get("__file__"))


def is_library_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    return module is not None and is_library(vars(module))


@functools.cache
def _is_library(module: str | None, file: str | None) -> bool:
    package = (module or "").partition(".")[0]
    if package in _PACKAGES:
        return file is None or f"{package}{os.sep}" in file or file.endswith(f"{package}.py")
    return package in sys.stdlib_module_names and (file is None or file.startswith(_STANDARD))


class GraphRunner(fx.Interpreter):
    """Runs a graph whose nodes know the user's lines, which its generated code does not."""

    def run_node(self, node: fx.Node) -> Any:
        self.extra_traceback = False
        return super().run_node(node)


def current_line() -> str | None:
    """The innermost line of the user's code that is running."""
    return _first_line(traceback.walk_stack(sys._getframe()))


def line_of(error: BaseException) -> str | None:
    """The innermost line of the user's code that `error` came through."""
    return _first_line(reversed([*traceback.walk_tb(error.__traceback__)])) or current_line()


def is_users(error: BaseException) -> bool:
    """Whether the user's own code raised `error`, and not an op of PyTorch that it called."""
    last = error.__traceback__
    assert last is not None
    while last.tb_next:
        last = last.tb_next
    # PyTorch's C++ leaves no frame, and raises this where it would read a fake tensor's data.
    is_raise = last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    is_from_op = type(error) is RuntimeError and not is_raise
    return not is_from_op and not is_library(last.tb_frame.f_globals)


def _first_line(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    for frame, number in frames:
        if frame.f_code is GraphRunner.run_node.__code__:
            return frame.f_locals["node"].meta.get("line")  # type: ignore[no-any-return]
        if not is_library(frame.f_globals) and not frame.f_code.co_filename.startswith("<eval"):
            return f"{frame.f_code.co_filename}:{number}"
    return None
