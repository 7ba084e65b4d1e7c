"""The cases of each group, and how they are compiled."""

import contextlib
import fcntl
import itertools
import os
import random
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from pkb import _expert_graphs, _graphs
from pkb._builder import share
from pkb._launch import machine_flags, ranks_per_gpu
from pkb._tools import Artifact, CompileError, compile_graph

Sizes = tuple[int, ...]

NORM_GROUPS = ("norm_forward", "norm_backward")
_EXPERT_GROUPS = ("grouped", "moe")
_ATTENTION_GROUPS = ("attention_forward", "attention_backward", "ring")
GROUPS = (
    *("gemm", "overlap", "paced", "random", "mlp", "collective", *NORM_GROUPS),
    *(*_EXPERT_GROUPS, "fp8", *_ATTENTION_GROUPS, "model"),
)
DTYPES = ("bf16", "f16", "f32")
OURS, UNFUSED = "ours", "no_fuse"

LARGE_GEMMS = [(4096, 4096, 4096), (8192, 8192, 8192), (8192, 3584, 8192), (8192, 8192, 1024)]
_SMALL_GEMMS = [(1024, 1024, 512), (16, 8192, 8192)]
_LLAMA_MLP = (8192, 4096, 14336)
_FUSED_KINDS, _RANDOM_SHAPES = ("ag_gemm", "gemm_rs", "gemm_ar"), 50
_COLLECTIVES = ("all_reduce", "allreduce_rmsnorm", "reduce_scatter", "all_gather", "all_to_all")
_MESSAGES = [(1, 8192), (128, 8192), (4096, 8192)]  # 16 KiB, 2 MiB and 64 MiB in bf16.
_EXPERTS = [(8, 2048, 4096, 4096), (16, 1024, 2048, 5120), (64, 128, 1536, 2048)]
_LAYER, _TOP = (32, 4096, 1536, 4096), 4
_HEADS, _CONTEXT = [(2, 16, 8192, 64), (2, 16, 8192, 128)], (1, 16, 32768, 128)
_TRAINING, _DECODING = [(2, 4096, 4096, 14336)], [(n, 1024, 4096, 14336) for n in (1, 16, 128)]
_HEAD_SIZE, _HEADS_FOR_A_KEY = 128, 4
_NORMS = [
    *itertools.product((200, 1000, 6000, 6272), (256, 512, 1024, 1536, 2048, 3072)),
    *((50432, 384), (50176, 384), (200704, 192), (802816, 64)),
    *((1 << power, 1 << 28 - power) for power in range(7, 16)),
]


@dataclass(frozen=True)
class Case:
    """`sizes` are M, N and K for a lone GEMM, and for others an MLP's tokens, hidden and inner.

    For a norm they are the rows and their width, and for a lone collective likewise those of the
    whole tensor: the result of a gather, and the input of the others.

    For experts they are the groups, the mean rows in each, N (an MLP's inner size) and K. For a
    whole layer the second is instead the tokens on each rank.

    For attention they are the batches, the heads, the tokens of all ranks and a head's size.

    For a model they are the sequences, the tokens in each or in its cache, hidden and inner.
    """

    group: str
    kind: str
    world: int
    sizes: Sizes
    dtype: str = "bf16"
    layout: str = "nt"
    is_skewed: bool = False

    @property
    def name(self) -> str:
        name = f"{self.kind} {'x'.join(map(str, self.sizes))}"
        if self.kind == "gemm":
            return f"{name} {self.dtype} {self.layout}"
        if self.group in NORM_GROUPS:
            return f"{name} {self.dtype}"
        return f"{name} skewed" if self.is_skewed else name

    def heads(self) -> tuple[int, int, int]:
        """A model's heads of queries and of keys, and their size."""
        key_heads = self.sizes[2] // (_HEAD_SIZE * _HEADS_FOR_A_KEY)
        return _HEADS_FOR_A_KEY * key_heads, key_heads, _HEAD_SIZE

    def check(self) -> None:
        """Refuses sizes that do not divide among the ranks."""
        if self.group != "model":
            self.graph()
            return
        _, tokens, hidden, inner = self.sizes
        if hidden % (multiple := _HEAD_SIZE * _HEADS_FOR_A_KEY * self.world):
            raise ValueError(f"on {self.world} ranks, hidden must be a multiple of {multiple}")
        for size in (inner, tokens) if self.kind == "train" else (inner,):
            share(size, self.world)

    def graph(self) -> _graphs.Graph:
        if self.group in ("collective", *NORM_GROUPS):
            return self._graph_of_matrix(*self.sizes)
        if self.group in _EXPERT_GROUPS:
            return self._graph_of_experts(*self.sizes)
        if self.group == "fp8":
            return _expert_graphs.scaled_gemm(self.kind, *self.sizes)
        if self.group == "ring":
            return _graphs.context_attention(self.kind, self.world, self.sizes)
        if self.group in _ATTENTION_GROUPS:
            is_backward = self.group == "attention_backward"
            return _graphs.attention(is_backward, self.sizes, self.kind == "causal")
        return self._graph_of_gemms(*self.sizes)

    def _graph_of_experts(self, groups: int, rows: int, n: int, k: int) -> _graphs.Graph:
        if self.kind == "layer":
            return _expert_graphs.layer(self.world, groups, min(_TOP, groups), rows, n, k)
        if self.group == "grouped":
            return _expert_graphs.grouped_gemm(self.kind, groups, groups * rows, n, k)
        is_forward = self.kind == "mlp_forward"
        family = _expert_graphs.mlp_forward if is_forward else _expert_graphs.mlp_backward
        return family(groups, groups * rows, n, k)

    def _graph_of_matrix(self, rows: int, width: int) -> _graphs.Graph:
        if self.group in NORM_GROUPS:
            family = _graphs.norm if self.group == "norm_forward" else _graphs.norm_backward
            return family(self.kind, rows, width, self.dtype)
        if self.kind == "allreduce_rmsnorm":
            return _graphs.allreduce_rmsnorm(self.world, rows, width, self.dtype)
        size = share(rows * width, self.world if self.kind == "all_gather" else 1)
        return _graphs.collective(self.kind, self.world, (size,), self.dtype)

    def _graph_of_gemms(self, tokens: int, hidden: int, inner: int) -> _graphs.Graph:
        if self.kind == "gemm":
            return _graphs.gemm(tokens, hidden, inner, self.dtype, self.layout)
        if self.kind == "tp_mlp":
            return _graphs.tp_mlp(self.world, tokens, hidden, inner, self.dtype)
        if self.kind == "ag_gemm":
            return _graphs.ag_gemm(self.world, tokens, inner, hidden, self.dtype, self.layout)
        family = _graphs.gemm_rs if self.kind == "gemm_rs" else _graphs.gemm_ar
        return family(self.world, tokens, hidden, inner, self.dtype, self.layout)


def _draw_cases() -> Iterator[Case]:
    """Always the same. Each size is even on a scale of logarithms, in multiples of 64."""
    rng = random.Random(0)
    for _ in range(_RANDOM_SHAPES):
        sizes = tuple(
            64 * round(2 ** rng.uniform(low, high)) for low, high in ((0, 7), (3, 7), (4, 8))
        )
        yield Case("random", rng.choice(_FUSED_KINDS), rng.choice((2, 4, 8)), sizes)


def list_cases(
    group: str,
    worlds: Sequence[int] | None,
    shapes: Sequence[Sizes] | None,
    dtypes: Sequence[str] | None,
    layouts: Sequence[str],
) -> Iterator[Case]:
    """Without `worlds`, `shapes` or `dtypes`, the group's own are used."""
    has_four = group in (*_EXPERT_GROUPS, *_ATTENTION_GROUPS, "model")
    count = 2 if group in ("collective", *NORM_GROUPS) else 4 if has_four else 3
    if any(len(sizes) != count for sizes in shapes or []):
        raise ValueError(f"a shape of the group {group} has {count} sizes")
    if group == "gemm":
        shapes = shapes or LARGE_GEMMS + _SMALL_GEMMS
        for choice in itertools.product(shapes, dtypes or ("bf16", "f16"), layouts):
            yield Case(group, "gemm", 1, *choice)
    elif group in NORM_GROUPS:
        norms = "layer_norm", "rms_norm"
        for dtype, kind, sizes in itertools.product(dtypes or DTYPES, norms, shapes or _NORMS):
            yield Case(group, kind, 1, sizes, dtype)
    elif group == "random" and not shapes:
        yield from (case for case in _draw_cases() if case.world in (worlds or [case.world]))
    elif group == "fp8":
        for kind, sizes in itertools.product(_expert_graphs.SCALINGS, shapes or LARGE_GEMMS):
            yield Case(group, kind, 1, sizes)
    elif group == "model":
        for kind, own in ("decode", _DECODING), ("train", _TRAINING):
            for world, sizes in itertools.product(worlds or [4, 8], shapes or own):
                yield Case(group, kind, world, sizes)
    elif group == "ring":
        forms = "gathered", "ulysses"
        for kind, world, sizes in itertools.product(forms, worlds or [4, 8], shapes or [_CONTEXT]):
            yield Case(group, kind, world, sizes)
    elif group in _ATTENTION_GROUPS:
        for kind, sizes in itertools.product(("full", "causal"), shapes or _HEADS):
            yield Case(group, kind, 1, sizes)
    elif group in _EXPERT_GROUPS:
        passes = _expert_graphs.PASSES if group == "grouped" else ("mlp_forward", "mlp_backward")
        for kind, sizes, skew in itertools.product(passes, shapes or _EXPERTS, (False, True)):
            yield Case(group, kind, 1, sizes, is_skewed=skew)
        if group == "moe":
            for world, sizes in itertools.product(worlds or [4, 8], shapes or [_LAYER]):
                yield Case(group, "layer", world, sizes)
    else:
        own_kinds = {"mlp": ["tp_mlp"], "collective": _COLLECTIVES}
        kinds = own_kinds.get(group, _FUSED_KINDS)
        worlds = worlds or ([4] if group == "mlp" else [2, 4, 8])
        shapes = shapes or (_MESSAGES if group == "collective" else [_LLAMA_MLP])
        for kind, world, sizes in itertools.product(kinds, worlds, shapes):
            yield Case(group, kind, world, sizes)


Builds = dict[str, Artifact | CompileError]
"""What became of compiling one case, for each contender."""


@dataclass(frozen=True)
class Compilers:
    """Ours and its variants: for each, the command that stands in for pkb-compile."""

    commands: Mapping[str, Sequence[str]]
    folder: Path

    def build(self, paces: Mapping[Case, float | None]) -> dict[Case, Builds]:
        """Compiles in parallel. A random case, or one with a pace in GB/s, gets an unfused peer."""
        # The ranks compile a model themselves.
        jobs = [(case, name) for case in paces if case.group != "model" for name in self.commands]
        jobs += [(case, UNFUSED) for case, pace in paces.items() if pace or case.group == "random"]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            futures = {job: pool.submit(self._build, *job, paces[job[0]]) for job in jobs}
        builds: dict[Case, Builds] = {case: {} for case in paces}
        for (case, name), future in futures.items():
            builds[case][name] = future.result()
        return builds

    def _build(self, case: Case, name: str, pace: float | None) -> Artifact | CompileError:
        flags = machine_flags(case.world)
        if ranks_per_gpu(case.world) > 1:
            flags.append("--transport=peer")
        if pace:
            flags.append(f"--pace={pace}")
        if name == UNFUSED:
            flags.append("--no-fuse")
        output = Path(tempfile.mkdtemp(dir=self.folder), f"{case.kind}.pkb")
        try:
            return compile_graph(str(case.graph()), output, flags, self.commands.get(name, ()))
        except CompileError as error:
            return error


@dataclass(frozen=True)
class Tickets:
    """Shares cases out among lone ranks that prepare side by side and take turns on the GPU."""

    folder: Path

    def issue(self, count: int) -> None:
        for index in range(count):
            (self.folder / str(index)).touch()

    def claim(self, index: int) -> bool:
        """Returns whether this process is the first to ask for a case."""
        try:
            (self.folder / str(index)).unlink()
        except FileNotFoundError:
            return False
        return True

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with (self.folder / "gpu.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


@dataclass(frozen=True)
class Plan:
    """The work of the ranks of one world."""

    builds: dict[Case, Builds]
    compilers: Compilers
    rows: Path
    samples: int
    skipped_peers: Sequence[str]
    deadline_seconds: float
    tickets: Tickets | None
