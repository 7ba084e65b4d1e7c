"""Gets the same code to every member of a team, with at most one compile."""

import base64
import functools
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import torch

from pkb._errors import CompileError, Error
from pkb._execution import cache, compiler, cuda, simulator, tuning
from pkb._execution.compiler import Compilation
from pkb._execution.executable import Executable
from pkb._execution.team import Team

_WHAT = "the compile of a function"


def _compile(key: str, module: str, flags: Sequence[str]) -> Compilation:
    compilation = compiler.compile_module(module, flags)
    cache.write(key, compilation)
    return compilation


class _Holdings(NamedTuple):
    """This member's key and cache entry, and each member's key and checksum."""

    key: str
    own: Compilation | None
    members: list[list[str | None]]

    @property
    def common(self) -> Compilation | None:
        """The entry, if all members hold the same."""
        return self.own if self.members.count(self.members[0]) == len(self.members) else None


def _look_up(team: Team, module: str, flags: Sequence[str]) -> _Holdings:
    key = team.together(lambda: cache.key_of(module, flags), _WHAT)
    own = cache.read(key)
    members = team.gather([key, own and hashlib.sha256(own.data).hexdigest()], _WHAT)
    return _Holdings(key, own, members)


def _obtain(team: Team, module: str, flags: Sequence[str]) -> tuple[Compilation, bool]:
    """Returns the code, and whether it had to be compiled.

    Members on different hosts have different caches, and may even have different compilers, whose
    protocols need not match. So all take the code of one member.
    """
    found = _look_up(team, module, flags)
    if found.common:
        return found.common, False

    key, own, holdings = found
    holders = [place for place, (_, digest) in enumerate(holdings) if digest]
    source = holders[0] if holders else 0

    def offer() -> str | None:
        if team.place != source:
            return None
        return base64.b64encode((own or _compile(key, module, flags)).data).decode()

    text = team.gather(team.together(offer, _WHAT), _WHAT)[source]
    compilation = Compilation(base64.b64decode(text))
    if team.place != source and key == holdings[source][0] and cache.read(key) is None:
        cache.write(key, compilation)
    return compilation, not holders


def _load_on_gpu(group: cuda.TeamGroup, compilation: Compilation, compiled: bool) -> Executable:
    program, manifest = group.load(compilation.code), compilation.manifest
    make_call = functools.partial(cuda.make_call, group, program, manifest)
    return Executable(manifest, group.team.place, compiled, make_call)


def _load_tuned(group: cuda.TeamGroup, module: str) -> Executable:
    team, gpu = group.team, torch.cuda.get_device_properties(group.runtime.device).name
    tuned = _look_up(team, module, [*group.flags, f"tuned on {gpu}"])
    if tuned.common:
        return _load_on_gpu(group, tuned.common, compiled=False)

    own, compiled = _obtain(team, module, [*group.flags, "--rank-plans"])
    plans = tuning.list_rivals(own)
    if not plans:
        return _load_on_gpu(group, own, compiled)
    rivals = [_obtain(team, module, [*group.flags, f"--plan={plan}"])[0] for plan in plans]

    def keep(winner: Compilation) -> None:
        cache.write(tuned.key, winner)
        executable.describe(winner.manifest)

    tuner = tuning.Tuner(group, [own, *rivals], keep)
    executable = Executable(own.manifest, team.place, compiled, tuner.make_call)
    return executable


def load(team: Team, module: str, device: torch.device | str) -> Executable:
    """Loads a module whose ranks are the places of `team`. All members call this, and all raise."""
    device = torch.device(device)
    with team.busy():
        kinds = team.gather(device.type, _WHAT)
        for rank, kind in zip(team.ranks, kinds, strict=True):
            if kind != kinds[0]:
                raise Error(
                    f"the ranks disagree: rank {team.ranks[0]} has {kinds[0]} tensors, "
                    f"but rank {rank} has {kind} tensors"
                )
        if device.type == "cpu":
            simulator.check_team(team)
            compilation, compiled = _obtain(team, module, simulator.FLAGS)
            make_call = simulator.Simulator(team, compilation).make_call
            return Executable(compilation.manifest, team.place, compiled, make_call)
        if device.type != "cuda":
            raise CompileError(f"pkb runs CPU and CUDA tensors, but these are on {device.type}")
        group = cuda.TeamGroup.of(team, device)
        if any(team.gather(team.together(tuning.is_wanted, _WHAT), _WHAT)):
            return _load_tuned(group, module)
        return _load_on_gpu(group, *_obtain(team, module, group.flags))


def precompile(module: str, device: str = "cuda", *, shared_gpu: bool = False) -> bool:
    """Puts a module's code in the cache, and says if it was missing. Needs no GPU and no team.

    For CUDA it is the code for ranks on one host, some of which share a GPU if `shared_gpu`.
    """
    flags = simulator.FLAGS if device == "cpu" else cuda.compile_flags("peer", shared_gpu)
    key = cache.key_of(module, flags)
    if cache.read(key):
        return False
    _compile(key, module, flags)
    return True
