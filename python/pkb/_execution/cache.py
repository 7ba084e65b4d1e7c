"""Keeps compilations on disk, a file for each.

A file appears whole, by a rename, and starts with a checksum. So processes share the folder
without locks, and anything in it may be deleted at any time.
"""

import contextlib
import hashlib
import json
import os
import secrets
import stat
import warnings
from collections.abc import Sequence
from pathlib import Path

from pkb._execution import compiler
from pkb._execution.compiler import Compilation

_LAYOUT_VERSION = 1
_CHECKSUM_BYTES = 32

_unwritable: set[Path] = set()


def folder() -> Path:
    if chosen := os.environ.get("PKB_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))  # noqa: PTH111 - Path's raises without a home.
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not base.is_absolute():
        base = Path(os.path.expanduser("~/.cache"))  # noqa: PTH111
    return base / "pkb"


def key_of(module: str, flags: Sequence[str]) -> str:
    causes = [_LAYOUT_VERSION, module, list(flags), compiler.identify(flags)]
    return hashlib.sha256(json.dumps(causes).encode()).hexdigest()


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def read(key: str) -> Compilation | None:
    """Returns None for an entry that is missing or damaged, or that another user could have made.

    An entry is code that will run. Root's are trusted, so that an image can bring them.
    """
    try:
        with (folder() / key).open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_uid not in (0, os.geteuid()) or status.st_mode & stat.S_IWOTH:
                return None
            contents = file.read()
    except OSError:
        return None
    checksum, data = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
    return Compilation(data) if checksum == _checksum(key, data) else None


def write(key: str, compilation: Compilation) -> None:
    """Warns, once for a folder, if it cannot."""
    parent, draft = folder(), None
    try:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = parent / f"{key}.{secrets.token_hex(8)}.draft"
        draft.touch(0o600, exist_ok=False)
        draft.write_bytes(_checksum(key, compilation.data) + compilation.data)
        draft.replace(parent / key)
    except OSError as error:
        if draft:
            with contextlib.suppress(OSError):
                draft.unlink()
        if parent not in _unwritable:
            _unwritable.add(parent)
            message = f"pkb cannot write its cache in {parent} ({error.strerror})"
            warnings.warn(f"{message}; set PKB_CACHE_DIR to a folder that it can", stacklevel=1)
