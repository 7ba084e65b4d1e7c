"""Takes what would identify a host or its user out of results."""

import contextlib
import os
import pwd
import re
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _list_secrets(root: Path) -> dict[str, str]:
    """Each text to hide, and what to show in its place."""
    host, home = socket.gethostname(), Path(os.environ.get("HOME") or "/")
    secrets = {host: "<host>", host.partition(".")[0]: "<host>"}
    secrets |= {os.environ.get(name, ""): "<user>" for name in ("LOGNAME", "USER", "SUDO_USER")}
    folders = {home: "<home>", Path(sys.prefix): "<python>", root: "<pkb>"}
    with contextlib.suppress(KeyError):  # A container's user may have no entry.
        account = pwd.getpwuid(os.getuid())
        secrets[account.pw_name] = "<user>"
        folders.setdefault(Path(account.pw_dir), "<home>")
    for folder, label in folders.items():
        secrets |= {str(folder): label, str(folder.resolve()): label}
    return {text: label for text, label in secrets.items() if text.strip("/")}


def make_filter(root: Path) -> Callable[[Any], Any]:
    """Returns a function that cleans each string in a value for JSON, but not the keys."""
    secrets = _list_secrets(root)
    names = "|".join(map(re.escape, sorted(secrets, key=len, reverse=True)))
    # The last is for a path that a message has cut short.
    pattern = re.compile(rf"(?<![A-Za-z0-9])(?:{names})(?![A-Za-z0-9])|/home/[^/\s]+")

    def clean(value: Any) -> Any:
        if isinstance(value, str):
            plain = re.sub(r"\x1b\[[\d;]*m", "", value)
            return pattern.sub(lambda match: secrets.get(match[0], "<home>"), plain)
        if isinstance(value, dict):
            return {key: clean(each) for key, each in value.items()}
        return list(map(clean, value)) if isinstance(value, list) else value

    return clean
