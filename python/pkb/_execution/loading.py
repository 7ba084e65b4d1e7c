"""Gets the same code to every member of a team, with at most one compile."""

import base64
import functools
import hashlib
from collections.abc import Sequence

import torch

from pkb._errors import CompileError, Error
from pkb._execution import cache, compiler, cuda, simulator
from pkb._execution.compiler import Compilation
from pkb._execution.executable import Executable, MakeCall
from pkb._execution.team import Team

_WHAT = "the compile of a function"


def _compile(key: str, module: str, flags: Sequence[str]) -> Compilation:
    compilation = compiler.compile_module(module, flags)
    cache.write(key, compilation)
    return compilation


def _obtain(team: Team, module: str, flags: Sequence[str]) -> tuple[Compilation, bool]:
    """Returns the code, and whether it had to be compiled.

    Members on different hosts have different caches, and may even have different compilers, whose
    protocols need not match. So all take the code of one member.
    """
    key = team.together(lambda: cache.key_of(module, flags), _WHAT)
    own = cache.read(key)
    holdings = team.gather([key, own and hashlib.sha256(own.data).hexdigest()], _WHAT)
    if own and holdings.count(holdings[0]) == len(holdings):
        return own, False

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
            make_call: MakeCall = simulator.Simulator(team, compilation).make_call
        elif device.type == "cuda":
            group = cuda.TeamGroup.of(team, device)
            compilation, compiled = _obtain(team, module, group.flags)
            program = group.load(compilation.code)
            make_call = functools.partial(cuda.make_call, group, program, compilation.manifest)
        else:
            raise CompileError(f"pkb runs CPU and CUDA tensors, but these are on {device.type}")
    return Executable(compilation.manifest, team.place, compiled, make_call)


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
