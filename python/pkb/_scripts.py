"""The commands that pip puts on PATH. Each becomes the tool of its name."""

import os
import signal
import sys
from typing import NoReturn

from pkb._tools import bin_dir


def _become(name: str) -> NoReturn:
    # Python ignores these signals, and the tool would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    tool = str(bin_dir() / name)
    try:
        os.execv(tool, [tool, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"{name}: error: cannot run {tool}: {error.strerror}")


def pkb_compile() -> NoReturn:
    _become("pkb-compile")


def pkb_opt() -> NoReturn:
    _become("pkb-opt")


def pkb_run() -> NoReturn:
    _become("pkb-run")
