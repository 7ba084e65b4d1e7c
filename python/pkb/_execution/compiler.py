"""Runs the compiler, in a process of its own so that a crash is only an error."""

import ctypes
import functools
import hashlib
import json
import os
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pkb._errors import CompileError
from pkb._tools import bin_dir, lib_dir

FOR_SIMULATOR = "--for-simulator"

StringCallback = ctypes.CFUNCTYPE(None, ctypes.c_char_p)

_QUIET_SECONDS = 2
_LONGEST_SECONDS = 1800  # Other ranks wait for as long as this one compiles.


@dataclass(frozen=True)
class Compilation:
    """An artifact or the simulator's input, after a line of JSON that describes it."""

    data: bytes

    @property
    def manifest(self) -> dict[str, Any]:
        """Has `report`, `plan`, `plans`, and in `ranks` the kernels and tensors of each."""
        manifest: dict[str, Any] = json.loads(self.data.partition(b"\n")[0])
        return manifest

    @property
    def code(self) -> bytes:
        return self.data.partition(b"\n")[2]


def _library_path() -> Path:
    return lib_dir() / "libpkb-compiler.so"


@functools.cache
def library() -> ctypes.CDLL:
    """The functions of include/pkb/CAPI.h."""
    try:
        loaded = ctypes.CDLL(str(_library_path()))
    except OSError as error:
        raise CompileError(f"cannot load the compiler: {error}") from error
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    signatures: dict[str, tuple[Any, ...]] = {  # The result, then the parameters.
        "pkbFindToolkit": (None, StringCallback),
        "pkbSimulatorCreate": (pointer, ctypes.c_char_p, size, StringCallback),
        "pkbSimulatorCall": (None, pointer, pointer, size, pointer, size, StringCallback),
        "pkbSimulatorDestroy": (None, pointer),
    }
    for name, (result, *parameters) in signatures.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, parameters
    return loaded


def _find_build_id(head: bytes) -> bytes | None:
    """Looks for the linker's note, which is among the first sections of an ELF file."""
    kind = head.find(struct.pack("=I4s", 3, b"GNU"))  # NT_GNU_BUILD_ID
    if not head.startswith(b"\x7fELF") or kind < 8:
        return None
    name_size, id_size = struct.unpack_from("=II", head, kind - 8)
    return head[kind + 8 : kind + 8 + id_size] if name_size == 4 and id_size >= 8 else None


@functools.cache
def _identify_version(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        head = file.read(4096)
        return (_find_build_id(head) or hashlib.sha256(head + file.read()).digest()).hex()


def identify(flags: Sequence[str]) -> list[str]:
    """Stands for the contents of the files that a compile with `flags` runs or reads."""
    paths = [_library_path()]
    if FOR_SIMULATOR not in flags:
        library().pkbFindToolkit(StringCallback(lambda path: paths.append(Path(os.fsdecode(path)))))
    try:
        statuses = [(path, path.stat()) for path in paths]
        return [_identify_version(path, s.st_ino, s.st_size, s.st_mtime_ns) for path, s in statuses]
    except OSError as error:
        raise CompileError(f"cannot read the compiler: {error}") from error


def _wait(process: subprocess.Popen[bytes]) -> bytes:
    """Returns the compiler's messages. A terminal sees the seconds pass."""
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    start, shown = time.monotonic(), False
    try:
        while (seconds := time.monotonic() - start) < _LONGEST_SECONDS:
            if on_terminal and seconds >= _QUIET_SECONDS:
                print(f"\rpkb: compiling, {seconds:.0f} s", end="", file=sys.stderr, flush=True)
                shown = True
            try:
                return process.communicate(timeout=1)[0]
            except subprocess.TimeoutExpired:
                continue
        raise CompileError(f"the compiler was still running after {_LONGEST_SECONDS} s")
    finally:
        process.kill()
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _explain(status: int, messages: bytes) -> str:
    text = messages.decode(errors="replace").strip()
    if status > 0:
        return text or f"the compiler ended with status {status}"
    # A stack trace follows the line that says what went wrong.
    cause = text.partition("PLEASE submit")[0].strip()
    return f"the compiler crashed ({signal.strsignal(-status)})" + (f": {cause}" if cause else "")


def compile_module(module: str, flags: Sequence[str]) -> Compilation:
    try:
        with tempfile.TemporaryDirectory(prefix="pkb-") as folder:
            source, code, manifest = (Path(folder, name) for name in ("graph", "code", "manifest"))
            source.write_text(module, encoding="utf-8")
            outputs = f"-o={code}", f"--manifest={manifest}"
            command = [str(bin_dir() / "pkb-compile"), "-", *outputs, *flags]
            # From standard input, so that no temporary path gets into the code or the errors.
            with (
                source.open("rb") as text,
                subprocess.Popen(
                    command, stdin=text, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
                ) as process,
            ):
                messages = _wait(process)
            if process.returncode != 0:
                raise CompileError(_explain(process.returncode, messages))
            line = json.dumps(json.loads(manifest.read_bytes())).encode()
            return Compilation(line + b"\n" + code.read_bytes())
    except OSError as error:
        raise CompileError(f"cannot run the compiler: {error}") from error
