"""A graph that is ready to be called."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from pkb._execution import Disagreement, Executable, Numbers, Team
from pkb._lowering import is_bare_transform
from pkb._program.segments import Segment, is_blank
from pkb._program.storage import from_stored, to_stored


@dataclass(frozen=True)
class Stage:
    """`executable` is None if no rank has work in the segment."""

    fallbacks: Sequence[fx.Node]
    segment: Segment
    executable: Executable | None


@dataclass(frozen=True)
class Program:
    # The same on all ranks that may call their programs together, and never 0.
    id: int
    # "whole", "partial" or "eager", as for the rank that fared worst.
    status: str
    # Why the status is not "whole".
    complaint: str | None
    world_size: int
    communicates: bool = True
    # How many of its modules were not in a cache.
    compiles: int = 0
    modules: Sequence[str] = ()
    stages: Sequence[Stage] = ()
    # Takes the graph's inputs, and returns its results as new contiguous tensors.
    run: Callable[..., list[Tensor]] | None = None

    @property
    def mlir(self) -> str:
        return "// -----\n".join(self.modules)

    def report(self) -> dict[str, Any]:
        reports = [stage.executable.report for stage in self.stages if stage.executable]
        theirs = (node for stage in self.stages for node in stage.fallbacks)
        fallbacks = (node.target for node in theirs if not is_bare_transform(node))
        return {
            "status": self.status,
            "world_size": self.world_size,
            "kernels": [kernel for report in reports for kernel in report["kernels"]],
            "collectives": [entry for report in reports for entry in report["collectives"]],
            "fallback_ops": [*{str(op): None for op in fallbacks if op is not operator.getitem}],
            "link_bytes": sum(report["link_bytes"] for report in reports),
            "workspace_bytes": max((report["workspace_bytes"] for report in reports), default=0),
        }


def connect(
    source: fx.Graph, stages: Sequence[Stage], team: Team, device: torch.device, is_final: bool
) -> Callable[..., list[Tensor]]:
    """Returns straight-line code that runs the stages, and frees each value after its last use.

    Each launch concludes an offer, so that no rank waits on the GPU for one that has run out of
    memory. All ranks have the same stages, and so the same rounds.

    Unless it `is_final`, a call may be repeated in PyTorch, and must change no input.
    """
    graph = fx.Graph()
    values = {
        node: graph.placeholder(f"input{n}")
        for n, node in enumerate(source.find_nodes(op="placeholder"))
    }
    theirs = {node for stage in stages for node in stage.fallbacks}

    def value_of(node: fx.Node) -> fx.Node:
        if is_blank(node):
            like = node.meta["val"]
            options = {"dtype": like.dtype, "device": like.device}
            return graph.call_function(torch.empty, (list(like.shape),), options)
        return values[node]

    def as_traced(node: fx.Node) -> fx.Node:
        like = node.meta["val"]
        if node in theirs or not isinstance(like, Tensor) or like.is_contiguous():
            return value_of(node)
        return graph.call_function(_restride, (value_of(node), like.stride()))

    def as_dense(node: fx.Node) -> fx.Node:
        x = graph.call_method("contiguous", (values[node],)) if node in theirs else values[node]
        return to_stored(graph, x, node.meta["val"].dtype)

    def conclude() -> None:
        if not team.conclude():
            raise Disagreement

    for stage in stages:
        for node in stage.fallbacks:
            arguments = fx.map_arg((node.args, node.kwargs), as_traced)
            values[node] = graph.create_node("call_function", node.target, *arguments)
        if stage.executable:
            vectors = [
                graph.call_function(Numbers(dtype, device).__call__, (tuple(map(value_of, nodes)),))
                for dtype, nodes in stage.segment.numbers.items()
            ]
            tensors = map(as_dense, stage.segment.tensors)
            may_overwrite = is_final and len(stages) == 1 and not theirs
            call = stage.executable.overwriting(
                stage.segment.find_write_backs() if may_overwrite else {}
            )
            results = graph.call_function(call, (*vectors, *tensors))
            if stage is not stages[-1]:
                graph.call_function(team.expect)
            for index, node in enumerate(stage.segment.results):
                result = graph.call_function(operator.getitem, (results, index))
                if isinstance(node.meta["val"], Tensor):
                    values[node] = from_stored(graph, result, node.meta["val"].dtype)
                else:
                    values[node] = graph.call_method("item", (result,))

    fresh = {node for stage in stages for node in stage.segment.results}
    outputs = []
    for node in source.output_node().args[0]:
        outputs.append(
            value_of(node) if node in fresh else graph.call_function(_copy, (value_of(node),))
        )
        fresh.discard(node)
    if not stages[-1].executable:
        graph.call_function(conclude)
    graph.output(outputs)

    run: Callable[..., list[Tensor]] = fx.GraphModule({}, graph).forward
    # The graph already holds the casts and the gradients that the user asked for.
    return torch.no_grad()(torch.autocast(device.type, enabled=False)(run)) if theirs else run


class WrongGuess(Exception):
    """The data of some rank does not take the branches that were traced. Nothing has changed."""

    def __init__(self, cause: str, streak: int) -> None:
        super().__init__(cause)
        # For how many calls in a row that has been this rank's.
        self.streak = streak


def verifying(
    run: Callable[..., list[Tensor]], guess: int | None, team: Team, line: str | None
) -> Callable[..., list[Tensor]]:
    """`guess` is the place of the result that says so, on a rank that has one.

    `line` is that of a branch with a side that was left out, unless all guesses are of counts.
    """
    cause = "in this call, a count that it branches on is 0, or bincount() needs more bins"
    if line:
        cause = f"{line}: in this call, a branch on a tensor's value takes a side that is left out"
    streak = 0

    def verify(*inputs: Any) -> list[Tensor]:
        nonlocal streak
        results = run(*inputs)
        streak = 0 if guess is None or results[guess].item() else streak + 1
        if not team.agree(int(not streak), "the end of a call"):
            raise WrongGuess(cause, streak)
        return results

    return verify


def _restride(x: Tensor, strides: Sequence[int]) -> Tensor:
    """PyTorch lays out an op's result after its operands, and a later view may rely on that."""
    once = x[tuple(slice(None if stride else 1) for stride in strides)]
    order = sorted(range(x.dim()), key=strides.__getitem__, reverse=True)
    laid_out = torch.empty_permuted(once.shape, order, dtype=x.dtype, device=x.device)
    return laid_out.copy_(once).expand(x.shape)


def _copy(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format) if x.layout == torch.strided else x
