"""The cache on disk, and the runs of the compiler that fill it."""

import errno
import io
import os
import struct
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

import pkb
from pkb import _execution, _tools
from pkb._execution import cache, compiler, simulator

from . import harness


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PKB_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def doubling(world=1):
    return f"""
    module attributes {{pkb.world_size = {world} : i32}} {{
      func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {{
        %y = arith.addf %x, %x : tensor<8xf32>
        return %y : tensor<8xf32>
      }}
    }}"""


def load_and_call():
    """Returns whether it compiled."""
    world = dist.get_world_size() if dist.is_initialized() else 1
    executable = _execution.load(_execution.Team.of(tuple(range(world))), doubling(world), "cpu")
    x = torch.randn(8)
    assert torch.equal(executable(x)[0], 2 * x)
    return executable.compiled


def normalise(members=None, epsilon=1e-2, helper=torch.square):
    """Returns the number of compiles, once the result is found to be PyTorch's."""
    group = members and dist.new_group(members)
    if members and dist.get_rank() not in members:
        return None

    def step(x):
        total = helper(x)
        dist.all_reduce(total, group=group)
        return x * torch.rsqrt(total + epsilon)

    fast, x = pkb.compile(step, group, strict=True), torch.randn(4, 64, device=harness.device())
    torch.testing.assert_close(fast(x), step(x))
    return fast.report()["compiles"]


def test_a_second_process_does_not_compile(ranks, folder):
    assert ranks(2, fresh=True).run(normalise) == [1, 1]
    assert len(list(folder.iterdir())) == 1
    assert ranks(2, fresh=True).run(normalise) == [0, 0]


def test_a_warm_cache_is_not_taken_for_another_function(cpu_ranks):
    cpu_ranks(3, fresh=True).run(normalise, members=[0, 1])
    later = cpu_ranks(3, fresh=True)
    for change in ({"members": [0, 2]}, {"members": None}, {"epsilon": 1.0}, {"helper": torch.abs}):
        later.run(normalise, **{"members": [0, 1], **change})


def compile_alone():
    team, x = _execution.Team.of((dist.get_rank(),)), torch.randn(8)
    dist.barrier()
    return torch.equal(_execution.load(team, doubling(), "cpu")(x)[0], 2 * x)


def test_eight_processes_start_cold_in_one_folder(cpu_ranks, folder):
    assert cpu_ranks(8).run(compile_alone) == [True] * 8
    assert len(list(folder.iterdir())) == 1
    assert not load_and_call()


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data[:-9] + bytes(9)],
    ids=["empty", "truncated", "overwritten"],
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    assert load_and_call()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [load_and_call(), load_and_call()] == [True, False]


def load_with_a_cache_each(parent):
    os.environ["PKB_CACHE_DIR"] = str(parent / str(dist.get_rank()))
    return load_and_call()


def test_members_take_the_code_of_one(cpu_ranks, folder, monkeypatch):
    monkeypatch.setenv("PKB_CACHE_DIR", str(folder / "1"))
    assert _execution.precompile(doubling(3), "cpu")
    key = cache.key_of(doubling(3), simulator.FLAGS)
    # Rank 0 has nothing, and rank 2 a sound entry with other contents.
    monkeypatch.setenv("PKB_CACHE_DIR", str(folder / "2"))
    cache.write(key, compiler.compile_module(doubling(3).replace("addf", "subf"), simulator.FLAGS))
    assert cpu_ranks(3).run(load_with_a_cache_each, folder) == [False] * 3
    assert (folder / "0" / key).read_bytes() == (folder / "1" / key).read_bytes()


def test_a_folder_that_cannot_be_written_warns_once(folder):
    folder.write_text("not a folder")
    with pytest.warns(UserWarning, match="cannot write its cache in .*; set PKB_CACHE_DIR"):
        assert load_and_call()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert load_and_call()


def test_entries_are_private_and_those_of_others_are_not_run(folder, monkeypatch):
    folder.mkdir(mode=0o777)
    assert load_and_call()
    [entry] = folder.iterdir()
    assert entry.stat().st_mode & 0o777 == 0o600
    entry.chmod(0o666)
    assert [load_and_call(), load_and_call()] == [True, False]

    foreign = SimpleNamespace(st_uid=os.geteuid() + 1, st_mode=0o644)
    monkeypatch.setattr(cache, "os", SimpleNamespace(**vars(os) | {"fstat": lambda _: foreign}))
    assert cache.read(entry.name) is None


def test_a_full_disk_leaves_no_part_of_an_entry(folder, monkeypatch):
    def fill_up(path, data):
        with path.open("wb") as file:
            file.write(data[:10])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.warns(UserWarning, match="No space left"):
        assert load_and_call()
    assert not [*folder.iterdir()]


def test_the_folder_follows_the_xdg_convention(monkeypatch):
    monkeypatch.delenv("PKB_CACHE_DIR")
    monkeypatch.setenv("HOME", "/home/user")
    for base, expected in [("/base", "/base/pkb"), ("relative", "/home/user/.cache/pkb")]:
        monkeypatch.setenv("XDG_CACHE_HOME", base)
        assert cache.folder() == Path(expected)


def test_the_key_covers_the_text_the_flags_and_the_tools(tmp_path, monkeypatch):
    def with_build_id(build_id):
        return b"\x7fELF" + struct.pack("=III4s", 4, len(build_id), 3, b"GNU") + build_id

    def replace(path, contents):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = tmp_path / "draft"
        draft.write_bytes(contents)
        draft.chmod(0o755)
        draft.replace(path)

    library, ptxas = tmp_path / "library", tmp_path / "bin/ptxas"
    libdevice = tmp_path / "nvvm/libdevice/libdevice.10.bc"
    for path in (library, ptxas, libdevice):
        replace(path, with_build_id(b"original"))
    compiler.library()
    monkeypatch.setattr(compiler, "_library_path", lambda: library)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))

    keys = [cache.key_of("text", []), cache.key_of("other", []), cache.key_of("text", ["--flag"])]
    replace(library, with_build_id(b"original") + b"as if stripped")
    assert cache.key_of("text", []) == keys[0]
    for path, contents in [(library, with_build_id(b"upgraded")), (ptxas, b"1"), (libdevice, b"2")]:
        replace(path, contents)
        keys.append(cache.key_of("text", []))
    assert len(set(keys)) == len(keys)


@pytest.fixture
def replace_compiler(tmp_path, monkeypatch):
    def replace(script):
        (tmp_path / "lib").symlink_to(_tools.lib_dir())
        tool = tmp_path / "bin/pkb-compile"
        tool.parent.mkdir()
        tool.write_text(f"#!/bin/sh\n{script}\n")
        tool.chmod(0o755)
        monkeypatch.setenv("PKB_BIN_DIR", str(tool.parent))

    return replace


def fail_to_load():
    with pytest.raises(pkb.CompileError) as raised:
        load_and_call()
    return str(raised.value)


def test_a_crash_of_the_compiler_is_an_error_on_all_members(cpu_ranks, replace_compiler, folder):
    replace_compiler("echo 'Assertion failed'; echo 'PLEASE submit'; echo '#0'; kill -KILL $$")
    message = "the compiler crashed (Killed): Assertion failed"
    assert cpu_ranks(2).run(fail_to_load) == [message] * 2
    assert not folder.exists()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_only_a_terminal_sees_progress(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(compiler, "_QUIET_SECONDS", 0)
    assert load_and_call()
    shown = stream.getvalue()
    assert shown.startswith("\rpkb: compiling, 0 s") if is_terminal else shown == ""
