"""Makes the results of a compiled call differentiable.

The backward pass is traced along with the call, since only there are custom functions, hooks and
regions without gradients to be seen. It recomputes what it needs from the call's inputs, but for
what cannot be had again: random numbers, the results of collectives, and inputs that were changed.
The products of experts are kept too, since they are most of a layer's work, and the conditions of
branches, which a sum in another order could turn.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx

from pkb._capture.code import Code, listed
from pkb._capture.functional import extract, is_random
from pkb._capture.inputs import Input
from pkb._capture.outputs import Outputs
from pkb._capture.recorder import Layout, ancestors, is_collective
from pkb._capture.results import Wanted
from pkb._capture.tracer import Tracer
from pkb._errors import Error, Unsupported

_GROUPED_PRODUCT = torch.ops.aten._grouped_mm.default


@dataclass
class Joint:
    """The backward pass within the first trace."""

    results: list[Wanted]
    # The placeholder for the gradient of each result.
    tangents: list[fx.Node]
    inputs: list[Input]
    gradients: list[fx.Node]


def trace_backward(
    tracer: Tracer, wanted: Sequence[Wanted], inputs: Sequence[Input]
) -> Joint | None:
    """Returns None if no gradient can flow from a result to an input."""
    results = [each for each in wanted if each.fake.grad_fn is not None]
    sources = [tensor for tensor in inputs if tensor.leaf is not None]
    new_leaves = [each.fake for each in wanted if each.fake.is_leaf and each.fake.requires_grad]
    leaves = [*(tensor.leaf for tensor in sources), *new_leaves]
    results = [each for each in results if leaves and _is_alive(each.fake, tracer.spent)]
    if not results:
        return None

    writes = dict(tracer.writes)
    tracer.meta["is_backward"] = True
    tangents = [tracer.tangent(each.fake) for each in results]
    with torch._C._DisableAutocast():
        found = torch.autograd.grad(
            [each.fake for each in results], leaves, tangents, allow_unused=True
        )
    if any(gradient is not None for gradient in found[len(sources) :]):
        raise Unsupported("it makes a tensor whose gradient is left to a later backward pass")
    for layout in [each.layout for each in inputs] + [each.layout for each in wanted]:
        if tracer.writes.get(layout.storage) != writes.get(layout.storage):
            raise Unsupported("its backward pass changes an input or a result in place")

    pairs = [(t, x) for t, x in zip(sources, found, strict=False) if x is not None]
    nodes = [tracer.nodes[Layout.of(tangent)] for tangent in tangents]
    gradients = [tracer.node_of(gradient) for _, gradient in pairs]
    return Joint(results, nodes, [tensor for tensor, _ in pairs], gradients)


def _is_alive(result: Tensor, spent: set[Any]) -> bool:
    """False if a backward pass within the function has freed a part of what `result` came from."""
    pending, seen = [result.grad_fn], set()
    while spent and pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return seen.isdisjoint(spent)


def split_backward(
    code: Code, joint: Joint, graph: fx.Graph, gradients: Sequence[fx.Node], outputs: Outputs
) -> fx.GraphModule:
    """Also adds what it saves to `outputs`, and the line that attaches it to the results."""
    numbered = {node.meta.get("tangent"): node for node in graph.find_nodes(op="placeholder")}
    tangents = [*map(numbered.get, range(len(joint.tangents)))]

    def is_given(node: fx.Node) -> bool:
        is_kept = is_collective(node) or is_random(node) or node.target is _GROUPED_PRODUCT
        is_kept |= "is_condition" in node.meta
        is_forward = not node.meta.get("is_backward") and isinstance(node.meta["val"], Tensor)
        return node.op == "placeholder" or (is_kept and is_forward)

    effects = [n for n in graph.nodes if is_collective(n) and n.meta.get("is_backward")]
    backward, given = extract(graph, gradients, effects, is_given)
    saved = []
    for node in given:
        source = node.meta.get("source")
        if node in tangents:
            saved.append("None")
        else:
            is_lost = source is None or node.meta.get("is_overwritten")
            saved.append(outputs.add(node) if is_lost else source)

    reached = [ancestors([gradient], is_given) for gradient in gradients]
    plan = _Plan(
        tangents=[given.index(node) if node in given else None for node in tangents],
        needs=[[k for k, node in enumerate(tangents) if node in each] for each in reached],
    )
    results = listed(each.name for each in joint.results)
    arguments = f"({listed(saved)}), ({results}), {listed(t.name for t in joint.inputs)}"
    apply = code.constant(_Differentiate.apply)
    outputs.lines.append(f"{results} = {apply}(backward, {code.constant(plan)}, {arguments})")
    return backward


@dataclass(frozen=True)
class _Plan:
    # Where the gradient of each result goes among the inputs of the backward graph, if anywhere.
    tangents: list[int | None]
    # The results from which each input gets its gradient.
    needs: list[list[int]]


class _Differentiate(torch.autograd.Function):
    """Ties results that are already computed to the inputs that they came from."""

    @staticmethod
    def forward(
        ctx: Any,
        backward: Callable[..., list[Tensor]],
        plan: _Plan,
        saved: tuple[Any, ...],
        results: tuple[Tensor, ...],
        *inputs: Tensor,
    ) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in saved))
        ctx.numbers = [None if isinstance(x, Tensor) else x for x in saved]
        ctx.run, ctx.plan = backward, plan
        ctx.types = [(x.shape, x.dtype, x.device) for x in results]
        return tuple(x.detach() for x in results)

    @staticmethod
    def backward(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise Error("a compiled function has no second derivative; take it within the function")
        pairs = zip(ctx.saved_tensors, ctx.numbers, strict=True)
        inputs = [number if x is None else x.contiguous() for x, number in pairs]
        for place, x, like in zip(ctx.plan.tangents, tangents, ctx.types, strict=True):
            if place is not None:
                shape, dtype, device = like
                x = torch.zeros(shape, dtype=dtype, device=device) if x is None else x
                inputs[place] = x.contiguous()
        gradients = [
            gradient if not needs or any(tangents[k] is not None for k in needs) else None
            for gradient, needs in zip(ctx.run(*inputs), ctx.plan.needs, strict=True)
        ]
        return (None, None, None, None, *gradients)
