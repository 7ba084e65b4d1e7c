"""Makes one graph and one call of the paths through a function.

Paths with the same collectives are merged, and the device selects. Where they leave different
things to Python, the graph has the results of each such *ending*, and a number that tells the host
which one holds. A path with other collectives is left out, and the graph tells if the data took it.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import torch
from torch import fx

from pkb._capture.code import Code, listed
from pkb._capture.functional import extract
from pkb._capture.gradients import split_backward
from pkb._capture.inputs import History
from pkb._capture.merging import Merger, Pool, Side, indices_of, is_effect, outline
from pkb._capture.path import Path
from pkb._capture.recorder import ancestors, is_collective
from pkb._errors import Unsupported
from pkb._lowering import require

aten = torch.ops.aten
T = TypeVar("T")

# The keys of the results that say whether the data took a path that was merged, and its ending.
_HOLDS, _ENDING = "holds", "ending"


class Assembly(NamedTuple):
    code: Code
    graph: fx.GraphModule
    device: torch.device
    backward: fx.GraphModule | None


def assemble(paths: Sequence[Path], history: History) -> Assembly:
    if any(path.entry != paths[0].entry for path in paths):
        raise Unsupported("it does not run the same way twice")
    device = max((path.choose_device() for path in paths), key=lambda each: each.type == "cuda")
    for path in paths:
        path.replay(paths, device)
    if not paths[0].outcomes:
        return _assemble_one(paths[0], device)

    # The side of a branch that skips work is taken to be the rare one, until the data objects.
    kinds = sorted(_grouped(paths, _kind), key=lambda kind: -max(map(_work, kind)))
    assembly = _assemble_several(kinds[history.wrong_guesses % len(kinds)], device)
    assembly.graph.meta["has_alternatives"] = len(kinds) > 1
    return assembly


def _assemble_one(path: Path, device: torch.device) -> Assembly:
    code, outputs = path.code, path.outputs
    backward = path.joint and split_backward(code, path.joint, path.graph, path.gradients, outputs)
    graph, run = _extract_forward(path.graph, outputs.nodes, outputs.write_backs)
    graph.meta["guess"] = outputs.names.index(path.guess) if path.guess else None
    # Nothing may change before the run, which the ranks can still call off.
    code.call += [f"[{listed(outputs.names)}] = {run}", *path.ending]
    return Assembly(code, graph, device, backward)


def _assemble_several(paths: Sequence[Path], device: torch.device) -> Assembly:
    endings = _grouped(paths, _ending)
    tree, first, code = _Tree(endings, device), paths[0], paths[0].code
    for path in paths[1:]:
        code.absorb(path.code)
    for number, (path, *_) in enumerate(endings):
        path.outputs.nodes = tree.results("output", number)
    joined, gradients = tree.pool.graph, tree.results("gradient", 0)
    backward = first.joint and split_backward(code, first.joint, joined, gradients, first.outputs)

    nodes: list[fx.Node] = []
    lines = ["ending = results[-1].item()"] if len(endings) > 1 else []
    for number, (path, *_) in enumerate(endings):
        start = len(nodes)
        nodes += path.outputs.nodes
        own = [f"[{listed(path.outputs.names)}] = results[{start}:{len(nodes)}]", *path.ending]
        lines += [f"if ending == {number}:", *_indented(own)] if len(endings) > 1 else own
    guess = len(nodes) if tree.guard or any(path.guess for path in paths) else None
    nodes += [tree.side.results[_HOLDS]] * (guess is not None)
    nodes += [tree.side.results[_ENDING]] * (len(endings) > 1)

    graph, run = _extract_forward(joined, nodes, {})
    graph.meta.update(guess=guess, guard=tree.guard)
    code.call += [f"results = {run}", *lines]
    return Assembly(code, graph, device, backward)


def _extract_forward(
    joined: fx.Graph, results: Sequence[fx.Node], write_backs: Mapping[int, fx.Node]
) -> tuple[fx.GraphModule, str]:
    """Also returns the expression that runs it."""
    effects = [n for n in joined.nodes if is_collective(n) and not n.meta.get("is_backward")]
    graph, given = extract(joined, results, effects, lambda n: n.op == "placeholder")
    inputs = dict(zip(given, graph.graph.find_nodes(op="placeholder"), strict=True))
    outputs = graph.graph.output_node().args[0]
    for index, node in write_backs.items():
        outputs[index].meta["replaces"] = inputs.get(node)
    graph.meta["checks_peers"] = _checks_peers(graph.graph)
    return graph, f"run({listed(node.meta['source'] for node in given)})"


class _Tree:
    """Merges the paths of `endings`, from their last branches to their first."""

    def __init__(self, endings: Sequence[Sequence[Path]], device: torch.device) -> None:
        self.pool = Pool()
        # The line of a branch of which one side is left out.
        self.guard: str | None = None
        self._device = device
        self._copies: dict[Path, dict[fx.Node, fx.Node]] = {}
        self._leaves = {
            path: self._take(path, number) for number, each in enumerate(endings) for path in each
        }
        side = self._merge([*self._leaves], 0)
        assert side
        self.side = side
        self.pool.arrange(side.effects, [*side.results.values()])

    def results(self, role: str, ending: int) -> list[fx.Node]:
        found = {k: node for k, node in self.side.results.items() if k[:2] == (role, ending)}
        return [found[key] for key in sorted(found)]

    def _take(self, path: Path, ending: int) -> Side:
        keys = {node: _source(node) for node in path.graph.find_nodes(op="placeholder")}
        copies = self._copies[path] = self.pool.take(path.graph, keys)
        results: dict[Any, fx.Node] = {
            (role, ending, place): copies[node]
            for role, nodes in (("output", path.outputs.nodes), ("gradient", path.gradients))
            for place, node in enumerate(nodes)
        }

        def constant(value: int, dtype: torch.dtype) -> fx.Node:
            like = path.conditions[0].meta
            meta = {"val": like["val"].to(dtype), "line": like["line"]}
            options = {"dtype": dtype, "device": self._device}
            return self.pool.add(aten.full.default, ([], value), options, meta=meta)

        verdicts = {_HOLDS: constant(True, torch.bool), _ENDING: constant(ending, torch.int32)}
        if path.guess:
            verdicts[_HOLDS] = results["output", ending, path.outputs.names.index(path.guess)]
        effects = [*filter(is_effect, copies.values())]
        return Side({**results, **verdicts}, effects, frozenset(copies.values()))

    def _merge(self, paths: Sequence[Path], depth: int) -> Side | None:
        if not paths or depth == len(paths[0].outcomes):
            return self._leaves[paths[0]] if paths else None
        yes, no = (
            self._merge([path for path in paths if path.outcomes[depth] == outcome], depth + 1)
            for outcome in (True, False)
        )
        copies, fork = self._copies[paths[0]], paths[0].conditions[depth]
        before = frozenset([*copies.values()][: [*copies].index(fork) + 1])
        condition = copies[fork]
        side = Merger(self.pool, condition, yes, no, before).merge()
        if yes and no:
            return side
        self.guard = condition.meta["line"] or "a branch"
        op = aten.logical_and.default if yes else aten.gt.Tensor
        holds = self.pool.make(op, side.results[_HOLDS], condition, like=condition)
        return replace(side, results={**side.results, _HOLDS: holds})


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return [*groups.values()]


def _kind(path: Path) -> Hashable:
    """Paths can be merged if this is the same. One backward graph serves only one ending."""
    effects = tuple(outline(node) for node in path.graph.nodes if is_effect(node))
    if not path.joint:
        return effects
    results, inputs = path.joint.results, path.joint.inputs
    return effects, _ending(path), *(x.name for x in results), *(x.name for x in inputs)


def _ending(path: Path) -> Hashable:
    values = (node.meta["val"] for node in (*path.outputs.nodes, *path.gradients))
    return *path.outputs.names, *path.ending, *((x.shape, x.dtype) for x in values)


def _work(path: Path) -> int:
    effects = [*filter(is_effect, path.graph.nodes)]
    needed = ancestors([*effects, *path.outputs.nodes], lambda _: False)
    return len(needed) + 100 * len(effects)


def _source(node: fx.Node) -> Hashable:
    """What a placeholder stands for, in all paths alike."""
    if (real := node.meta.get("constant")) is not None:
        return real.shape, real.dtype, real.cpu().flatten().view(torch.uint8).numpy().tobytes()
    return node.meta["source"], node.meta.get("tangent")


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _checks_peers(graph: fx.Graph) -> bool:
    """Whether what another rank sends could fail the call."""
    checked = [index for node in graph.nodes for index in indices_of(node)]
    checked += [node.args[1] for node in graph.find_nodes(op="call_function", target=require)]
    return any(map(is_collective, ancestors(checked, is_collective)))
